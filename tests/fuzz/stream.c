/*
 * A stream on the host, fed the packets of well-behaved senders that the input bends and breaks.
 * Every packet is counted once, memory stays bounded, and a frame holds nothing foreign.
 */
#include <gpudx/frames.h>

#include "fuzz.h"
#include "tests/frames/wire.h"

#define POOL_BYTES (4 * MiB)
#define OVERHEAD (96 * MiB) /* held packets, gathered heaps, masks */
#define MOST_PACKETS 1500
#define STALE 0xdb

size_t allocated_bytes(void) __asm__("__sanitizer_get_current_allocated_bytes");

struct rig {
	struct wire wire;
	struct gpudx_stream *stream;
	bool raw, refused;
	uint64_t packets, bytes, frames, next_step;
	size_t baseline;
};

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return size == 0 || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void check_frame(struct rig *rig, const struct gpudx_frame *frame)
{
	size_t cells = (size_t)frame->channels * frame->steps, cell = frame->bytes / cells;
	const uint8_t *data = frame->data;

	REQUIRE(frame->bytes <= POOL_BYTES && frame->begin < frame->end &&
		frame->end <= frame->steps);
	REQUIRE(frame->flags & GPUDX_FRAME_RESTART || frame->step + frame->begin >= rig->next_step);
	rig->next_step = frame->step + frame->end;
	/* No packet has this byte, and every frame was full of it before. */
	REQUIRE(!rig->raw || !memchr(data, STALE, frame->bytes));
	for (size_t i = 0; i < cells && !frame->part_sizes; i++) {
		bool inside = i % frame->steps >= frame->begin && i % frame->steps < frame->end;
		bool whole = !memchr(frame->mask + i * frame->parts, 0, frame->parts);

		REQUIRE(whole || !inside || !(frame->flags & GPUDX_FRAME_WHOLE));
		REQUIRE(inside || (!whole && is_zero(data + i * cell, cell)));
	}
	memset(frame->data, STALE, frame->bytes);
	rig->frames++;
}

static void read_until(struct rig *rig, int status)
{
	const struct gpudx_frame *frame;
	int result;

	while ((result = gpudx_stream_next(rig->stream, &frame, GPUDX_SECOND)) >= 0) {
		check_frame(rig, frame);
		gpudx_frame_release(frame);
	}
	REQUIRE(result == status || result == -EINVAL);
	rig->refused = result == -EINVAL;
	if (rig->refused)
		require_sentence(gpudx_last_error());
}

/* From the heap and of just its size, so that a read beyond it or after its time is caught. */
static void feed(struct rig *rig, const uint8_t *bytes, size_t size)
{
	autofree uint8_t *packet = allocate(size);

	for (size_t i = 0; i < size; i++)
		packet[i] = bytes[i] - (rig->raw && bytes[i] == STALE);
	REQUIRE(gpudx_stream_feed(rig->stream, packet, size, size, 1) == 0);
	rig->packets++;
	rig->bytes += size;
	read_until(rig, -EAGAIN);
}

static void move_on(const struct wire *w, struct sent *p)
{
	p->seed++;
	if (++p->piece < w->pieces)
		return;
	p->piece = 0;
	p->channel = (p->channel + 1) % w->channels;
	p->step += p->channel == 0;
}

static void act(struct rig *rig, struct input *in, struct sent *p)
{
	uint8_t packet[WIRE_MAX_PACKET] = { 0 };
	size_t size = wire_write(&rig->wire, p, packet);
	uint32_t action = below(in, 8), n = below(in, 256);

	if (action < 3) {
		for (; n && !rig->refused; n--, move_on(&rig->wire, p))
			if (action)
				feed(rig, packet, wire_write(&rig->wire, p, packet));
	} else if (action == 3) {
		p->step = MAX(p->step + (int8_t)n * (INT64_C(1) << below(in, 24)), 0);
	} else if (action == 4) {
		p->sender += n;
	} else if (action == 5) {
		feed(rig, packet, 1 + below(in, size + 8));
	} else {
		take_bytes(in, packet + n % 64, action == 6 ? 1 : 1 + below(in, 64));
		for (n = 1 + n / 64 * 3; n && !rig->refused; n--)
			feed(rig, packet, size);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static wire_maker *const makers[] = {
		wire_vdif, wire_vita49, wire_spead, wire_rtp, wire_st2110, wire_declared,
	};
	struct input in = { data, size };
	struct rig rig = { .baseline = allocated_bytes() };
	struct gpudx_stream_options options = {
		.size = sizeof(options),
		.memory = GPUDX_MEMORY_HOST,
		.deadline_ns = 3600 * GPUDX_SECOND,
		.pool_bytes = POOL_BYTES,
	};
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };
	struct sent next = { .sort = DATA };

	chance_seed(below(&in, 256));
	makers[below(&in, ARRAY_SIZE(makers))](&rig.wire);
	next.step = rig.wire.wrap - 100;
	options.format = (const char *[]){ rig.wire.format, rig.wire.format, "auto",
					   "rtp,by=timestamp,bits=8" }[below(&in, 4)];
	options.convert = below(&in, 2) ? below(&in, GPUDX_SAMPLE_F32 + 1) : GPUDX_SAMPLE_RAW;
	options.steps = below(&in, 9);
	options.window = below(&in, 2) ? 2 + below(&in, 7) : 0;
	rig.raw = options.convert == GPUDX_SAMPLE_RAW;
	REQUIRE(gpudx_stream_open(NULL, 0, &options, &rig.stream) == 0);

	while (in.left && !rig.refused && rig.packets < MOST_PACKETS) {
		act(&rig, &in, &next);
		REQUIRE(allocated_bytes() < rig.baseline + POOL_BYTES + OVERHEAD);
	}
	gpudx_stream_finish(rig.stream, 0);
	read_until(&rig, -ENODATA);
	REQUIRE(gpudx_stream_get_stats(rig.stream, &stats) == 0);
	if (!rig.refused) {
		REQUIRE(stats.packets == rig.packets && stats.bytes == rig.bytes);
		REQUIRE(stats.frames == rig.frames);
		REQUIRE(stats.packets == stats.placed + stats.duplicate + stats.late +
						 stats.ignored + stats.malformed);
		REQUIRE(stats.ignored <= stats.packets && stats.unknown_channel <= stats.ignored);
		REQUIRE(stats.wild <= stats.malformed && stats.missing <= INT64_MAX);
	}
	gpudx_stream_close(rig.stream);
	return 0;
}
