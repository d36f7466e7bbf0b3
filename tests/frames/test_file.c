/* A file: queue as a queue. test_file.py has what can be in the file. */
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <gpudx/detail/ring.h>

#include "tests/harness/host.h"
#include "tests/models/cuda/model.h"

#define HEADER 32U

static char path[64], url[80];

static int setup(void **state)
{
	daemon_setup(state);
	snprintf(path, sizeof(path), "%s/file", daemon_folder);
	snprintf(url, sizeof(url), "file:%s", path);
	return 0;
}

static int teardown(void **state)
{
	unlink(path);
	return daemon_teardown(state);
}

/* VDIF frames whose payloads are numbered. Each size has a thread of its own. */
static void write_frame(int fd, uint32_t number, uint32_t size)
{
	uint32_t header[HEADER / 4] = { 0, number, (HEADER + size) / 8, size / 8 % 1024 << 16 };
	uint8_t frame[HEADER + 8 * KiB];

	memcpy(frame, header, HEADER);
	pattern_fill(frame + HEADER, number, size);
	assert_int_equal(write(fd, frame, HEADER + size), HEADER + size);
}

static uint32_t size_of(uint32_t number)
{
	/* Runs of small ones use up the slots, and the others the bytes. */
	return 8 + scramble(number) % (number / 1000 % 2 ? 4 : 1000) * 8;
}

static void write_frames(uint32_t count)
{
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	for (uint32_t n = 0; n < count; n++)
		write_frame(fd, n, size_of(n));
}

static void assert_frame(const struct gpudx_packet *packet, uint32_t number)
{
	assert_int_equal((uintptr_t)packet->data % 16, 0);
	assert_int_equal(packet->size, HEADER + size_of(number));
	assert_true(pattern_matches((uint8_t *)packet->data + HEADER, number, size_of(number)));
}

TEST(a_full_ring_pushes_back_and_spares_loans)
{
	const uint32_t count = 4000, loans = 20;
	struct gpudx_packet held[20];
	struct gpudx_queue *q;

	write_frames(count);
	assert_ok(gpudx_rx_open(NULL, url, OPTIONS(SMALL_RING), &q));
	for (uint32_t n = 0; n < count + loans; n++) {
		if (n >= loans) {
			assert_frame(&held[n % loans], n - loans);
			gpudx_release(q, &held[n % loans], 1);
		}
		if (n < count)
			assert_ok(gpudx_recv(q, &held[n % loans], 1, PATIENCE));
	}
	assert_fails(gpudx_recv(q, held, 1, PATIENCE), ENODATA, "has ended");
	assert_int_equal(stats_of(q).packets, count);
	assert_int_equal(stats_of(q).dropped, 0);
	assert_string_equal(info_of(q).driver, "file");
	assert_string_equal(info_of(q).url, url);
	gpudx_queue_close(q);
}

TEST(a_pipe_is_passed_on_as_it_comes)
{
	struct gpudx_packet packet;
	struct gpudx_queue *q;
	struct pollfd ready;
	int writer;

	assert_errno_ok(mkfifo(path, 0600));
	q = open_rx(url, NULL);
	ready = (struct pollfd){ gpudx_queue_fd(q), POLLIN, 0 };
	assert_fails(gpudx_recv(q, &packet, 1, GPUDX_MS), ETIMEDOUT, "timed out");
	writer = open(path, O_WRONLY | O_CLOEXEC);
	write_frame(writer, 0, size_of(0));
	write_frame(writer, 1, size_of(1));
	assert_int_equal(poll(&ready, 1, PATIENCE / GPUDX_MS), 1);
	for (uint32_t n = 0; n < 2; n++) {
		assert_ok(gpudx_recv(q, &packet, 1, PATIENCE));
		assert_frame(&packet, n);
	}
	assert_fails(gpudx_recv(q, &packet, 1, 0), ETIMEDOUT, "timed out");
	close(writer);
	assert_int_equal(poll(&ready, 1, PATIENCE / GPUDX_MS), 1);
	assert_fails(gpudx_recv(q, &packet, 1, PATIENCE), ENODATA, "has ended");
}

TEST(stopping_and_closing_end_the_reader_wherever_it_waits)
{
	unsigned held = holdings_of(getpid());
	struct gpudx_packet packet;

	for (int round = 0; round < 4; round++) {
		struct gpudx_queue *q;

		unlink(path);
		if (round / 2)
			assert_errno_ok(mkfifo(path, 0600));
		else
			write_frames(200);
		q = open_rx(url, OPTIONS(SMALL_RING));
		if (round % 2) {
			gpudx_queue_stop(q);
			assert_fails(gpudx_recv(q, &packet, 1, PATIENCE), ECANCELED, "stopped");
		}
		gpudx_queue_close(q);
	}
	assert_int_equal(holdings_of(getpid()), held);
}

TEST(stopping_works_after_the_reader_has_ended)
{
	struct gpudx_packet packet;
	struct gpudx_queue *q;

	write_frames(3);
	q = open_rx(url, NULL);
	assert_int_equal(
		poll(&(struct pollfd){ gpudx_queue_fd(q), POLLRDHUP, 0 }, 1, PATIENCE / GPUDX_MS),
		1);
	gpudx_queue_stop(q);
	assert_fails(gpudx_recv(q, &packet, 1, PATIENCE), ECANCELED, "stopped");
}

TEST(it_outlives_the_daemon)
{
	struct gpudx_queue *q, *udp = open_rx(ANY_PORT, NULL);
	struct gpudx_packet packet;

	write_frames(200);
	q = open_rx(url, OPTIONS(SMALL_RING));
	daemon_evict("test");
	assert_fails(gpudx_recv(udp, &packet, 1, PATIENCE), ECONNABORTED, "evicted");
	for (uint32_t n = 0; n < 200; n++) {
		assert_ok(gpudx_recv(q, &packet, 1, PATIENCE));
		assert_frame(&packet, n);
		gpudx_release(q, &packet, 1);
	}
}

TEST(what_a_file_cannot_do_is_refused)
{
	struct gpudx_queue *q;

	write_frames(1);
	assert_fails(gpudx_tx_open(tenant, url, NULL, &q), EINVAL, "only receive");
	assert_fails(gpudx_tx_open(tenant, NULL, OPTIONS(.from = open_rx(url, NULL)), &q), EINVAL,
		     "no address");
	assert_fails(gpudx_rx_open(NULL, url, OPTIONS(.flags = GPUDX_QUEUE_REQUIRE_DIRECT), &q),
		     EOPNOTSUPP, "direct");
	assert_fails(gpudx_rx_open(NULL, ANY_PORT, NULL, &q), EINVAL, "gpudx_connect()");
	assert_fails(gpudx_queue_reopen(open_rx(url, NULL)), EINVAL, "ENETRESET");
}

TEST(a_kernel_can_read_it)
{
	const struct cuda_model *model = load_cuda_model();
	struct gpudx_descriptor d;

	write_frames(200);
	d = descriptor_of(open_rx(url, OPTIONS(SMALL_RING, .memory = GPUDX_MEMORY_GPU)));
	model->run_kernels(true);
	for (uint32_t n = 0; n < 200; n++) {
		struct gpudx_span span = gpudx_ring_claim(&d, false, 1, PATIENCE);
		struct gpudx_packet packet;

		assert_int_equal(span.count, 1);
		packet = gpudx_rx_packet(&d, span.first, gpudx_rx_word(&d, span, 0));
		assert_frame(&packet, n);
		gpudx_ring_release(&d, packet.seq);
	}
	assert_int_equal(gpudx_ring_claim(&d, false, 1, PATIENCE).count, -ENODATA);
	model->run_kernels(false);
}

#define file_test(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		file_test(a_full_ring_pushes_back_and_spares_loans),
		file_test(a_pipe_is_passed_on_as_it_comes),
		file_test(stopping_and_closing_end_the_reader_wherever_it_waits),
		file_test(stopping_works_after_the_reader_has_ended),
		file_test(it_outlives_the_daemon),
		file_test(what_a_file_cannot_do_is_refused),
		file_test(a_kernel_can_read_it),
	};

	(void)argc;
	return run_tests_matching(argv, tests, NULL);
}
