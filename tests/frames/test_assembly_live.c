/* Streams that come through the daemon: deadlines, pauses, and queues that run apart. */
#include <netinet/in.h>

#include "tests/frames/trial.h"
#include "tests/harness/host.h"

#define PAYLOAD 40
#define SOON (10 * GPUDX_MS)

/* A queue, and a socket that sends to it. */
struct path {
	struct gpudx_queue *rx;
	int fd;
	uint64_t sent;
};

static struct wire wire;

static struct path open_path(void)
{
	uint32_t memory = daemon_is_direct() ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST;
	struct path path = { open_rx(ANY_PORT, OPTIONS(.memory = memory, .slots = 4096)),
			     udp_open("127.0.0.1"), 0 };
	struct sockaddr_in to = {
		AF_INET, htons(info_of(path.rx).local.port), { htonl(INADDR_LOOPBACK) }, { 0 }
	};

	assert_string_equal(info_of(path.rx).data, daemon_is_direct() ? "direct" : "staged");
	assert_errno_ok(connect(path.fd, (struct sockaddr *)&to, sizeof(to)));
	return path;
}

static uint32_t seed_of(uint64_t step, uint32_t channel)
{
	return (uint32_t)step * 8 + channel + 1;
}

/* Returns once they are all in the ring, so that no deadline can fall between them. */
static void send_steps(struct path *path, uint32_t channel, uint32_t from, uint32_t to)
{
	for (uint32_t step = from; step < to; step++) {
		struct sent p = { DATA, step, channel, .seed = seed_of(step, channel) };
		uint8_t packet[WIRE_MAX_PACKET];

		assert_errno_ok(send(path->fd, packet, wire_write(&wire, &p, packet), 0));
		if (++path->sent % 100 == 0 || step + 1 == to)
			assert_int_equal(await_offered(path->rx, path->sent).packets, path->sent);
	}
}

/* `picture` has a letter for each cell: 'x' came, '.' is a hole, ' ' is outside [begin, end). */
static uint32_t expect_frame(struct gpudx_stream *stream, uint64_t step, const char *picture)
{
	const struct gpudx_frame *frame;
	autofree uint8_t *bytes = NULL;
	uint32_t flags;

	assert_ok(gpudx_stream_next(stream, &frame, PATIENCE));
	bytes = frame_bytes(frame);
	assert_int_equal(frame->step, step);
	assert_int_equal(frame->bytes, strlen(picture) * PAYLOAD);
	assert_int_equal(!(frame->flags & GPUDX_FRAME_WHOLE), strchr(picture, '.') != NULL);
	for (size_t i = 0; picture[i]; i++) {
		uint32_t at = i % frame->steps;
		uint8_t want[PAYLOAD] = { 0 };

		if (picture[i] == 'x')
			pattern_fill(want, seed_of(step + at, i / frame->steps), PAYLOAD);
		assert_int_equal(at >= frame->begin && at < frame->end, picture[i] != ' ');
		assert_int_equal(frame->mask[i], picture[i] == 'x');
		assert_memory_equal(bytes + i * PAYLOAD, want, PAYLOAD);
	}
	flags = frame->flags;
	gpudx_frame_release(frame);
	return flags;
}

static struct gpudx_stream *open_one(struct path *path, uint64_t deadline_ns)
{
	wire_plain(&wire, 1, PAYLOAD);
	*path = open_path();
	return open_stream(&path->rx, 1,
			   (struct gpudx_stream_options){ .format = wire.format,
							  .steps = 4,
							  .window = 4,
							  .deadline_ns = deadline_ns });
}

static struct gpudx_stream_stats end_after(struct gpudx_stream *stream, uint64_t packets)
{
	const struct gpudx_frame *frame;
	struct gpudx_stream_stats stats;

	gpudx_stream_finish(stream, packets);
	assert_int_equal(gpudx_stream_next(stream, &frame, PATIENCE), -ENODATA);
	stats = stream_stats(stream);
	gpudx_stream_close(stream);
	return stats;
}

TEST(a_frame_with_a_hole_closes_at_its_deadline)
{
	struct path path;
	struct gpudx_stream *stream = open_one(&path, SOON);
	struct gpudx_stream_stats stats;

	send_steps(&path, 0, 0, 5);
	send_steps(&path, 0, 6, 12);
	expect_frame(stream, 0, "xxxx");
	expect_frame(stream, 4, "x.xx");
	expect_frame(stream, 8, "xxxx");
	send_steps(&path, 0, 5, 6);
	send_steps(&path, 0, 12, 16);
	expect_frame(stream, 12, "xxxx");
	stats = end_after(stream, path.sent);
	assert_int_equal(stats.placed, 15);
	assert_int_equal(stats.late, 1);
	assert_int_equal(stats.missing, 1);
}

TEST(a_frame_waits_until_its_deadline)
{
	struct path path;
	struct gpudx_stream *stream = open_one(&path, 0);
	const struct gpudx_frame *frame;

	send_steps(&path, 0, 0, 301);
	send_steps(&path, 0, 302, 304);
	for (uint64_t step = 0; step < 300; step += 4)
		expect_frame(stream, step, "xxxx");
	assert_int_equal(gpudx_stream_next(stream, &frame, SOON), -ETIMEDOUT);
	send_steps(&path, 0, 301, 302);
	expect_frame(stream, 300, "xxxx");
	assert_int_equal(end_after(stream, path.sent).missing, 0);
}

TEST(one_early_packet_does_not_time_out_the_frames_before_it)
{
	struct path path;
	struct gpudx_stream *stream = open_one(&path, 30 * SOON);
	const struct gpudx_frame *frame;

	send_steps(&path, 0, 0, 301);
	send_steps(&path, 0, 311, 312);
	for (uint64_t step = 0; step < 300; step += 4)
		expect_frame(stream, step, "xxxx");
	for (uint32_t step = 301; step < 304; step++) {
		assert_int_equal(gpudx_stream_next(stream, &frame, 11 * SOON), -ETIMEDOUT);
		send_steps(&path, 0, step, step + 1);
	}
	expect_frame(stream, 300, "xxxx");
	assert_int_equal(gpudx_stream_next(stream, &frame, SOON), -ETIMEDOUT);
	send_steps(&path, 0, 304, 311);
	expect_frame(stream, 304, "xxxx");
	expect_frame(stream, 308, "xxxx");
	assert_int_equal(end_after(stream, path.sent).late, 0);
}

TEST(a_sender_that_pauses_loses_nothing)
{
	struct path path;
	struct gpudx_stream *stream = open_one(&path, SOON);
	struct gpudx_stream_stats stats;

	send_steps(&path, 0, 0, 9);
	expect_frame(stream, 0, "xxxx");
	expect_frame(stream, 4, "xxxx");
	expect_frame(stream, 8, "x   ");
	send_steps(&path, 0, 9, 11);
	expect_frame(stream, 8, " xx ");
	send_steps(&path, 0, 11, 16);
	expect_frame(stream, 8, "   x");
	expect_frame(stream, 12, "xxxx");
	stats = end_after(stream, path.sent);
	assert_int_equal(stats.placed, 16);
	assert_int_equal(stats.missing + stats.restarts, 0);
}

TEST(a_sender_that_pauses_and_starts_over_loses_nothing)
{
	struct path path;
	struct gpudx_stream *stream = open_one(&path, SOON);

	for (int run = 0; run < 3; run++) {
		send_steps(&path, 0, 0, 10);
		assert_int_equal(!!(expect_frame(stream, 0, "xxxx") & GPUDX_FRAME_RESTART),
				 run > 0);
		expect_frame(stream, 4, "xxxx");
		expect_frame(stream, 8, "xx  ");
		usleep(2 * SOON / 1000);
	}
	assert_int_equal(end_after(stream, path.sent).placed, 30);
}

/* Each ring holds hundreds of windows of its channel before the other has any. */
TEST(queues_that_run_far_apart_are_merged)
{
	struct path paths[] = { open_path(), open_path() };
	struct gpudx_stream *stream;
	struct gpudx_stream_stats stats;

	wire_plain(&wire, 2, PAYLOAD);
	stream = open_stream(
		(struct gpudx_queue *[]){ paths[0].rx, paths[1].rx }, 2,
		(struct gpudx_stream_options){ .format = wire.format, .steps = 3, .window = 2 });
	for (uint32_t round = 0; round < 2; round++) {
		send_steps(&paths[round], round, 1500 * round, 1500 * (round + 1));
		send_steps(&paths[!round], !round, 1500 * round, 1500 * (round + 1));
		for (uint32_t step = 1500 * round; step < 1500 * (round + 1); step += 3)
			expect_frame(stream, step, "xxxxxx");
	}
	stats = end_after(stream, 6000);
	assert_int_equal(stats.placed, 6000);
	assert_int_equal(stats.missing, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		daemon_test(a_frame_with_a_hole_closes_at_its_deadline),
		daemon_test(a_frame_waits_until_its_deadline),
		daemon_test(one_early_packet_does_not_time_out_the_frames_before_it),
		daemon_test(a_sender_that_pauses_loses_nothing),
		daemon_test(a_sender_that_pauses_and_starts_over_loses_nothing),
		daemon_test(queues_that_run_far_apart_are_merged),
	};

	trial_setup(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
