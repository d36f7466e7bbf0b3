#include "tests/frames/trial.h"

#include "tests/frames/gpu.h"
#include "tests/harness/pattern.h"

enum gpudx_memory trial_memory = GPUDX_MEMORY_HOST;

/* Packets of one size, for one call. */
struct feed {
	size_t at, size, stride, count;
};

struct tape {
	uint8_t *bytes;
	size_t size, payloads;
	struct feed *feeds;
	size_t count;
};

struct run {
	const struct trial *t;
	struct expected expected;
	struct gpudx_stream *stream;
	size_t frames;
	/* Checked when they are given back, the last ones after the stream has closed. */
	struct loan {
		const struct gpudx_frame *frame;
		size_t number;
	} loans[32];
	uint32_t lent;
	unsigned shortages;
};

void trial_setup(int argc, char **argv)
{
	if (argc > 1 && strcmp(argv[1], "gpu") == 0) {
		trial_memory = GPUDX_MEMORY_GPU;
		gpu_start();
	}
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
}

struct gpudx_stream *open_stream(struct gpudx_queue *const *queues, unsigned count,
				 struct gpudx_stream_options options)
{
	struct gpudx_stream *stream;

	options.size = sizeof(options);
	options.memory = trial_memory;
	if (!options.deadline_ns)
		options.deadline_ns = 3600 * GPUDX_SECOND;
	assert_ok(gpudx_stream_open(queues, count, &options, &stream));
	return stream;
}

struct gpudx_stream_stats stream_stats(const struct gpudx_stream *stream)
{
	struct gpudx_stream_stats stats = { .size = sizeof(stats) };

	assert_ok(gpudx_stream_get_stats(stream, &stats));
	return stats;
}

uint8_t *frame_bytes(const struct gpudx_frame *frame)
{
	uint8_t *bytes = malloc(frame->bytes + 1);

	assert_non_null(bytes);
	assert_int_equal(!!(frame->flags & GPUDX_FRAME_ON_GPU), trial_memory == GPUDX_MEMORY_GPU);
	if (trial_memory == GPUDX_MEMORY_HOST)
		memcpy(bytes, frame->data, frame->bytes);
	else if (frame->bytes)
		gpu_download(bytes, (uintptr_t)frame->data, frame->bytes);
	return bytes;
}

static struct tape record(const struct trial *t)
{
	struct tape tape = {
		.bytes = malloc(t->script.count * (WIRE_MAX_PACKET + 64)),
		.feeds = calloc(t->script.count, sizeof(*tape.feeds)),
	};
	uint32_t alignment = ONE_OF(1, 1, 4, 16);
	struct feed *feed = NULL;
	size_t most = 0;

	assert_true(tape.bytes && tape.feeds);
	for (size_t i = 0; i < t->script.count; i++) {
		uint8_t packet[WIRE_MAX_PACKET];
		size_t size = wire_write(&t->wire, &t->script.packets[i], packet), at;

		if (!feed || feed->size != size || feed->count == most) {
			feed = &tape.feeds[tape.count++];
			*feed = (struct feed){ round_up(tape.size + chance(16), alignment), size,
					       round_up(size + ONE_OF(0, chance(16)), alignment),
					       0 };
			most = 1 + chance(t->longest_feed);
		}
		at = feed->at + feed->count++ * feed->stride;
		memset(tape.bytes + tape.size, 0xee, at - tape.size);
		memcpy(tape.bytes + at, packet, size);
		tape.size = at + size;
		tape.payloads += size;
	}
	return tape;
}

enum place {
	ON_GPU,
	PINNED,
	PAGEABLE
};

static uint8_t *put(const struct tape *tape, enum place place)
{
	void *pinned;

	if (place == PAGEABLE)
		return tape->bytes;
	if (place == ON_GPU)
		return (uint8_t *)gpu_upload(tape->bytes, tape->size);
	assert_cuda(cuMemHostAlloc, &pinned, tape->size, CUDA_REGISTER_PORTABLE_MAPPED);
	return memcpy(pinned, tape->bytes, tape->size);
}

#define differs(r, text, ...)                                                                      \
	failf("seed %u, \"%s\", %u steps, window %u, type %d, trouble %#x: " text, (r)->t->seed,   \
	      (r)->t->wire.format, (r)->t->grid.steps, (r)->t->grid.window, (r)->t->convert,       \
	      (r)->t->trouble, __VA_ARGS__)

#define same(r, number, got, want)                                                                 \
	do {                                                                                       \
		if ((uint64_t)(got) != (uint64_t)(want))                                           \
			differs(r, "at frame %zu, %s is %ld, not %ld", number, #got, (long)(got),  \
				(long)(want));                                                     \
	} while (0)

static size_t converted(const struct trial *t, size_t bytes)
{
	if (t->convert == GPUDX_SAMPLE_RAW)
		return bytes;
	return bytes * 8 / t->wire.coding.bits * sample_size(t->convert);
}

static size_t frame_size(const struct trial *t)
{
	return converted(t, t->wire.cell_bytes) * t->grid.channels * t->grid.steps;
}

static void check_data(const struct run *r, const struct gpudx_frame *frame, size_t number)
{
	const struct trial *t = r->t;
	const struct sent **packets = r->expected.frames[number].packets;
	size_t cells = (size_t)t->grid.channels * t->grid.steps;
	autofree uint8_t *bytes = frame_bytes(frame);
	const uint8_t *got = bytes;

	same(r, number, frame->bytes, frame_size(t));
	for (size_t i = 0; i < cells * t->grid.pieces; i++) {
		uint32_t size = piece_size(&t->wire, i % t->grid.pieces);
		uint8_t payload[WIRE_MAX_PACKET], want[32 * WIRE_MAX_PACKET];

		if (packets[i]) {
			pattern_fill(payload, packets[i]->seed, size);
			decode(t->wire.coding, t->convert, want, payload, size);
		} else {
			memset(want, 0, converted(t, size));
		}
		if (memcmp(got, want, converted(t, size)) != 0)
			differs(r, "frame %zu has wrong data in %s %zu", number,
				packets[i] ? "packet" : "hole", i);
		got += converted(t, size);
	}
}

static bool has_part(const struct wire *w, const struct sent **pieces, uint32_t part)
{
	for (uint32_t i = 0; i < w->pieces; i++)
		if (!pieces[i] && piece_offset(w, i) < (part + 1) * w->part_bytes &&
		    piece_offset(w, i + 1) > part * w->part_bytes)
			return false;
	return true;
}

static void check_mask(const struct run *r, const struct gpudx_frame *frame, size_t number)
{
	const struct wire *w = &r->t->wire;
	const struct expected_frame *want = &r->expected.frames[number];
	bool whole = true;

	same(r, number, frame->parts, w->cell_bytes / w->part_bytes);
	for (size_t cell = 0; cell < (size_t)frame->channels * frame->steps; cell++) {
		for (uint32_t part = 0; part < frame->parts; part++) {
			bool there = has_part(w, want->packets + cell * w->pieces, part);

			same(r, number, frame->mask[cell * frame->parts + part], there);
			whole &= there || cell % frame->steps >= want->end;
		}
	}
	same(r, number, !!(frame->flags & GPUDX_FRAME_WHOLE), whole);
}

static void check_frame(const struct run *r, const struct gpudx_frame *frame, size_t number)
{
	const struct trial *t = r->t;
	const struct expected_frame *want = &r->expected.frames[number];

	if (number >= r->expected.stats.frames)
		differs(r, "frame %zu is one too many", number);
	same(r, number, frame->channels, t->grid.channels);
	same(r, number, frame->steps, t->grid.steps);
	for (uint32_t i = 0; i < frame->channels; i++)
		same(r, number, frame->channel_ids[i], t->wire.channel_ids[i]);
	same(r, number, !!(frame->flags & GPUDX_FRAME_RESTART), want->restart);
	same(r, number, frame->step, want->index * t->grid.steps);
	same(r, number, frame->begin, 0);
	same(r, number, frame->end, want->end);
	same(r, number, frame->lost_steps, want->lost_steps);
	if (t->wire.stamp)
		same(r, number, t->wire.stamps_ns ? frame->time_ns : frame->timestamp,
		     t->wire.stamp(&t->wire, want->origin + (int64_t)frame->step));
	check_mask(r, frame, number);
	check_data(r, frame, number);
}

static void give_back_one(struct run *r)
{
	struct loan *slot = &r->loans[chance(r->lent)], loan = *slot;

	if (!loan.frame)
		failf("no frame is on loan");
	*slot = r->loans[--r->lent];
	check_frame(r, loan.frame, loan.number);
	if (trial_memory == GPUDX_MEMORY_HOST)
		memset(loan.frame->data, 0xdb, loan.frame->bytes);
	if (loan.number % 2)
		gpudx_frame_release_after(loan.frame, NULL);
	else
		gpudx_frame_release(loan.frame);
}

static void read_until(struct run *r, int status)
{
	uint32_t pool = r->t->pool_frames;
	const struct gpudx_frame *frame;
	int result;

	while ((result = gpudx_stream_next(r->stream, &frame, PATIENCE)) != status) {
		/* Only loans may be to blame: the window has its own frames, and one to open. */
		if (result == -ENOBUFS && pool && r->lent + r->t->grid.window >= pool) {
			r->shortages++;
			give_back_one(r);
			continue;
		}
		if (result < 0)
			differs(r, "gpudx_stream_next() gave %d with %u frames on loan: %s", result,
				r->lent, gpudx_last_error());
		r->loans[r->lent++] = (struct loan){ frame, r->frames++ };
		if (pool && r->lent > pool)
			differs(r, "%u frames are on loan from a pool of %u", r->lent, pool);
		if (!pool && r->lent > ONE_OF(0, 0, 0, 3))
			give_back_one(r);
	}
}

static void check_stats(const struct run *r, uint64_t bytes)
{
	struct gpudx_stream_stats got = stream_stats(r->stream), want = r->expected.stats;

	same(r, r->frames, r->frames, want.frames);
	same(r, r->frames, got.frames, want.frames);
	same(r, r->frames, got.packets, want.packets);
	same(r, r->frames, got.bytes, bytes);
	same(r, r->frames, got.restarts, want.restarts);
	same(r, r->frames, got.placed, want.placed);
	same(r, r->frames, got.wild, want.wild);
	same(r, r->frames, got.malformed, want.malformed);
	same(r, r->frames, got.ignored, want.ignored);
	same(r, r->frames, got.unknown_channel, want.unknown_channel);
	same(r, r->frames, got.late, want.late);
	same(r, r->frames, got.duplicate, want.duplicate);
	same(r, r->frames, got.missing, want.missing);
	same(r, r->frames, got.window, r->t->grid.window);
}

unsigned trial_run(const struct trial *trial)
{
	struct run r = {
		.t = trial,
		.expected = expect(trial->grid, trial->script.packets, trial->script.count),
		.stream = open_fed(.format = trial->wire.format, .convert = trial->convert,
				   .steps = trial->grid.steps, .window = trial->grid.window,
				   .pool_bytes = trial->pool_frames * frame_size(trial)),
	};
	struct tape tape = record(trial);
	enum place place = trial_memory == GPUDX_MEMORY_GPU ? trial->seed % 3 : PAGEABLE;
	uint8_t *base = put(&tape, place);

	for (const struct feed *f = tape.feeds; f < tape.feeds + tape.count; f++) {
		assert_ok(gpudx_stream_feed(r.stream, base + f->at, f->size, f->stride, f->count));
		read_until(&r, -EAGAIN);
		/* They are ours again. */
		if (place != ON_GPU)
			memset(base + f->at, 0xdb, (f->count - 1) * f->stride + f->size);
	}
	gpudx_stream_finish(r.stream, 0);
	read_until(&r, -ENODATA);
	check_stats(&r, tape.payloads);

	gpudx_stream_close(r.stream);
	while (r.lent)
		give_back_one(&r);
	if (place == ON_GPU)
		assert_cuda(cuMemFree, (uintptr_t)base);
	if (place == PINNED)
		assert_cuda(cuMemFreeHost, base);
	expected_free(&r.expected);
	free(tape.bytes);
	free(tape.feeds);
	return r.shortages;
}
