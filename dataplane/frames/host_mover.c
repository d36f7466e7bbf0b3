#include <string.h>
#include <sys/mman.h>

#include "dataplane/frames/convert.h"
#include "dataplane/frames/mover.h"

#define HUGE_PAGE (2 * MiB)

struct host_mover {
	struct mover mover;
	struct converter *converter;
	struct grid grid;
};

static struct host_mover *host_of(struct mover *mover)
{
	return CONTAINER_OF(mover, struct host_mover, mover);
}

static int prepare(struct mover *mover, const struct geometry *geometry, const struct grid *grid,
		   enum gpudx_sample type, struct error *error)
{
	struct host_mover *host = host_of(mover);

	host->grid = *grid;
	host->converter = converter_new(geometry->coding, type);
	return host->converter ? 0 : fail(error, ENOMEM, "no memory for conversion tables");
}

static void move(struct mover *mover, uint8_t *to, struct payload from, uint32_t size)
{
	struct host_mover *host = host_of(mover);

	if (from.host)
		convert(host->converter, to, from.host, size);
	else
		memset(to, 0, grid_converted(&host->grid, size));
}

/* With small pages, the faults of a new frame would take longer than filling it. */
static void *alloc(struct mover *mover, size_t size)
{
	size_t unit = size >= HUGE_PAGE ? HUGE_PAGE : 256;
	void *data = aligned_alloc(unit, round_up(size, unit));

	(void)mover;
	if (data && unit == HUGE_PAGE)
		madvise(data, size, MADV_HUGEPAGE);
	return data;
}

static void free_data(struct mover *mover, void *data, void *fence)
{
	(void)mover;
	(void)fence;
	free(data);
}

static void destroy(struct mover *mover)
{
	free(host_of(mover)->converter);
	free(host_of(mover));
}

struct mover *host_mover_new(void)
{
	static const struct mover_ops ops = {
		.prepare = prepare,
		.move = move,
		.alloc = alloc,
		.free = free_data,
		.destroy = destroy,
	};
	struct host_mover *host = calloc(1, sizeof(*host));

	if (!host)
		return NULL;
	host->mover = (struct mover){ .ops = &ops, .device = -1 };
	return &host->mover;
}
