/* Raw VDIF: frames back to back, each of which gives its own length. */
#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "client/file/reader.h"

#define LEGACY_HEADER_BYTES 16U /* all that is read here */
#define HEADER_BYTES 32U

struct frame {
	uint32_t size;
	uint32_t stream; /* the legacy bit, the version and the station */
	uint32_t thread;
	bool plausible;
};

static struct frame frame_at(const uint8_t *data)
{
	uint32_t w[4], legacy, size;

	memcpy(w, data, sizeof(w));
	for (size_t i = 0; i < ARRAY_SIZE(w); i++)
		w[i] = le32toh(w[i]);
	legacy = w[0] >> 30 & 1;
	size = (w[2] & 0xffffff) * 8;
	return (struct frame){ .size = size,
			       .stream = legacy << 31 | w[2] >> 29 << 16 | (w[3] & 0xffff),
			       .thread = w[3] >> 16 & 0x3ff,
			       .plausible = w[2] >> 29 <= 1 && size <= READER_MAX_PACKET &&
					    size > (legacy ? LEGACY_HEADER_BYTES : HEADER_BYTES) };
}

/* Only another thread of the same station may have frames of another size. */
static bool follows(struct frame first, struct frame next)
{
	return next.plausible && (next.size == first.size ||
				  (next.stream == first.stream && next.thread != first.thread));
}

bool vdif_file_recognise(struct reader *r)
{
	struct frame first;
	size_t two;

	if (reader_peek(r, LEGACY_HEADER_BYTES) < LEGACY_HEADER_BYTES)
		return false;
	first = frame_at(reader_data(r));
	if (!first.plausible)
		return false;
	two = first.size + LEGACY_HEADER_BYTES;
	return reader_peek(r, two) < two || follows(first, frame_at(reader_data(r) + first.size));
}

int vdif_file_run(struct reader *r)
{
	struct frame first = frame_at(reader_data(r));

	for (uint64_t number = 1;; number++) {
		size_t got = reader_peek(r, LEGACY_HEADER_BYTES);
		struct frame frame = got == LEGACY_HEADER_BYTES ? frame_at(reader_data(r)) : first;
		int result;

		if (got == 0)
			return fail(&r->ending, ENODATA, "%s has ended", r->name);
		if (!follows(first, frame))
			return fail(&r->ending, EBADMSG,
				    "%s is damaged at byte %" PRIu64 ": frame %" PRIu64
				    " has no VDIF header like the first's",
				    r->name, r->offset, number);
		if (frame.size > r->max_packet)
			return fail(&r->ending, EMSGSIZE,
				    "%s has a frame of %u bytes, and the ring holds %u: raise "
				    "ring_bytes",
				    r->name, frame.size, r->max_packet);
		got = reader_peek(r, frame.size);
		if (got < frame.size)
			return fail(&r->ending, EBADMSG,
				    "%s is cut short at byte %" PRIu64 ": VDIF frame %" PRIu64
				    " has %zu of its %u bytes",
				    r->name, r->offset + got, number, got, frame.size);
		result = r->deliver(r, reader_data(r), frame.size, &(struct gpudx_ring_meta){ 0 });
		if (result < 0)
			return fail(&r->ending, -result, "%s", "");
		reader_consume(r, frame.size);
	}
}
