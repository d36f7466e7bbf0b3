#include "dataplane/types/host.h"

#include <string.h>

#include "dataplane/types/form.h"

static void move(const struct gpudx_layout *to, uint64_t to_offset, const struct gpudx_layout *from,
		 uint64_t from_offset, uint64_t size)
{
	for (uint64_t done = 0, step; done < size; done += step) {
		struct gpudx_run a = gpudx_locate(to, to_offset + done);
		struct gpudx_run b = gpudx_locate(from, from_offset + done);

		step = MIN(MIN(a.size, b.size), size - done);
		memmove(a.at, b.at, step);
	}
}

void host_pack(const struct gpudx_layout *from, uint64_t offset, void *packed, uint64_t size)
{
	struct gpudx_layout bytes = layout_of_bytes(packed, size);

	move(&bytes, 0, from, offset, size);
}

void host_unpack(const struct gpudx_layout *to, uint64_t offset, const void *packed, uint64_t size)
{
	struct gpudx_layout bytes = layout_of_bytes((void *)packed, size);

	move(to, offset, &bytes, 0, size);
}

void host_copy(const struct gpudx_layout *to, const struct gpudx_layout *from)
{
	move(to, 0, from, 0, from->size);
}

int layout_iovec(const struct gpudx_layout *layout, uint64_t *offset, struct iovec *runs, int max)
{
	int count = 0;

	while (*offset < layout->size) {
		struct gpudx_run run = gpudx_locate(layout, *offset);

		if (count && (char *)runs[count - 1].iov_base + runs[count - 1].iov_len == run.at)
			runs[count - 1].iov_len += run.size;
		else if (count < max)
			runs[count++] = (struct iovec){ run.at, run.size };
		else
			break;
		*offset += run.size;
	}
	return count;
}
