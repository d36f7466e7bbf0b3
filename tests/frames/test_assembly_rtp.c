/* RTP whose frames are the payloads of one timestamp, end to end, over two lossy paths. */
#include "tests/frames/trial.h"
#include "tests/harness/pattern.h"

#define PACKETS 900
#define MOST_IN_FRAME 12
#define LARGEST 300

static struct packet {
	uint32_t picture, size;
	bool last, came;
} packets[PACKETS];

static struct {
	struct gpudx_stream *stream;
	enum gpudx_sample convert;
	uint32_t first_sequence, first_timestamp;
	size_t next; /* the first packet that no frame has covered */
	uint64_t frames;
} run;

static uint32_t timestamp_of(size_t i)
{
	return run.first_timestamp + 3000 * packets[i].picture;
}

static void check_frame(const struct gpudx_frame *frame)
{
	static const struct coding coding = { .bits = 16, .big_endian = true };
	uint8_t payload[LARGEST], want[2 * LARGEST * MOST_IN_FRAME];
	autofree uint8_t *got = frame_bytes(frame);
	size_t first = run.next, size = 0, i;
	uint32_t part = 0;
	bool whole = true;

	while (first < PACKETS && !packets[first].came)
		first++;
	assert_true(first < PACKETS);
	assert_int_equal(frame->timestamp, timestamp_of(first));
	assert_int_equal(frame->step, run.frames++);
	for (i = run.next; i < PACKETS && packets[i].picture <= packets[first].picture; i++) {
		whole &= packets[i].came || packets[i].picture < packets[first].picture;
		if (!packets[i].came)
			continue;
		for (; part < frame->parts && !frame->mask[part]; part++)
			assert_int_equal(frame->part_sizes[part], 0);
		assert_true(part < frame->parts);
		assert_int_equal(frame->part_sizes[part++], packets[i].size);
		pattern_fill(payload, (uint32_t)i, packets[i].size);
		size += decode(coding, run.convert, want + size, payload, packets[i].size);
	}
	assert_int_equal(frame->bytes, size);
	assert_memory_equal(got, want, size);
	assert_int_equal(!!(frame->flags & GPUDX_FRAME_MARKED), packets[i - 1].came);
	/* Nothing tells whose the packets just before a frame were. */
	if (!whole || first == 0 || packets[first - 1].came)
		assert_int_equal(!!(frame->flags & GPUDX_FRAME_WHOLE), whole);
	run.next = i;
}

static void read_until(int status)
{
	const struct gpudx_frame *frame;
	int result;

	while ((result = gpudx_stream_next(run.stream, &frame, PATIENCE)) >= 0) {
		check_frame(frame);
		gpudx_frame_release(frame);
	}
	assert_fails(result, -status, "");
}

static void send_one(size_t i)
{
	uint8_t packet[12 + LARGEST];

	pattern_fill(put_rtp(packet, packets[i].last << 7 | 96, run.first_sequence + i,
			     timestamp_of(i), 5),
		     (uint32_t)i, packets[i].size);
	assert_ok(gpudx_stream_feed(run.stream, packet, 12 + packets[i].size, sizeof(packet), 1));
	read_until(-EAGAIN);
}

static void try(uint32_t seed)
{
	uint32_t rarity, lag, sent = 0, came = 0;
	uint8_t paths[PACKETS];
	struct gpudx_stream_stats stats;

	chance_seed(seed);
	rarity = ONE_OF(3, 10, UINT32_MAX);
	lag = chance(40);
	for (uint32_t i = 0, picture = 0, left = 0; i < PACKETS; i++) {
		left = left ? left : 1 + chance(MOST_IN_FRAME);
		paths[i] = chance(rarity) || i == 0 || i == PACKETS - 1;
		paths[i] |= chance(rarity) ? 2 : 0;
		packets[i] = (struct packet){ picture, 2 * (1 + chance(LARGEST / 2)),
					      --left == 0 || i == PACKETS - 1, paths[i] };
		picture += packets[i].last;
		came += packets[i].came;
	}
	run.next = run.frames = 0;
	run.convert = chance(GPUDX_SAMPLE_F32 + 1);
	run.first_sequence = -chance(PACKETS);
	run.first_timestamp = -chance(300000);
	run.stream = open_fed(.format = "rtp,bits=16", .convert = run.convert, .window = 64);

	for (uint32_t i = 0; i < PACKETS + lag; i++) {
		if (i < PACKETS && paths[i] & 1)
			send_one(i), sent++;
		if (i >= lag && paths[i - lag] & 2)
			send_one(i - lag), sent++;
	}
	gpudx_stream_finish(run.stream, 0);
	read_until(-ENODATA);
	assert_int_equal(run.next, PACKETS);
	stats = stream_stats(run.stream);
	assert_int_equal(stats.packets, sent);
	assert_int_equal(stats.placed, came);
	assert_int_equal(stats.duplicate, sent - came);
	assert_int_equal(stats.missing, PACKETS - came);
	assert_int_equal(stats.frames, run.frames);
	gpudx_stream_close(run.stream);
}

TEST(two_paths_make_one_stream_of_frames)
{
	for (uint32_t seed = 0; seed < 12; seed++)
		try(seed);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(two_paths_make_one_stream_of_frames) };

	trial_setup(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
