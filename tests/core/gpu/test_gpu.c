/* <gpudx/device.cuh>, GPU queues and GPU regions, on a real GPU or on the models. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/core/gpu/kernels.h"
#include "tests/harness/daemon.h"
#include "tests/harness/udp.h"
#include "tests/models/cuda/model.h"

#define ON_GPU .memory = GPUDX_MEMORY_GPU
#define TRAIN 8
#define WINDOW 96 /* packets under way: few enough that no socket can overflow */

#define assert_cuda(call)                                                                          \
	do {                                                                                       \
		cudaError_t error_ = (call);                                                       \
		if (error_)                                                                        \
			failf("%s: %s", #call, cudaGetErrorString(error_));                        \
	} while (0)

static struct board *board;
static uint32_t *ticket;
static bool slow; /* kernels run under a tool or a model, and are far slower */
static struct gpudx_queue *rx, *tx;
static bool seen[MOST_PACKETS];

/* A thread runs each kernel, since a tool may make a launch wait for the kernel's end. */
static struct {
	struct job job;
	pthread_t thread;
	bool running;
	atomic_bool ended;
	const char *error;
} launched;

static void *launcher(void *unused)
{
	launched.error = run_kernel(&launched.job);
	launched.ended = true;
	return unused;
}

static void launch(struct job job)
{
	job.board = board;
	job.ticket = ticket;
	if (rx && !job.rx.version)
		job.rx = descriptor_of(rx);
	if (tx && !job.tx.version)
		job.tx = descriptor_of(tx);
	board->started = board->quit = 0;
	memset(board->status, 0x55, sizeof(board->status));
	launched.job = job;
	launched.ended = false;
	assert_int_equal(pthread_create(&launched.thread, NULL, launcher, NULL), 0);
	launched.running = true;
}

static void join(void)
{
	if (launched.running)
		pthread_join(launched.thread, NULL);
	launched.running = false;
}

/* Every thread must have ended with `status`. */
static void finish(int status)
{
	join();
	if (launched.error)
		failf("the kernel failed: %s", launched.error);
	for (unsigned i = 0; i < MIN(launched.job.blocks, MOST_BLOCKS) * BLOCK_THREADS; i++)
		if (board->status[i] != status)
			failf("kernel %d, scope %d: thread %u ended with %d, not %d",
			      launched.job.kernel, launched.job.scope, i, board->status[i], status);
}

static void close_queues(void)
{
	gpudx_queue_close(tx);
	gpudx_queue_close(rx);
	rx = tx = NULL;
}

static uint32_t packet_count(void)
{
	return slow ? 1200 : MOST_PACKETS;
}

/* The same for a whole train, whose packets then lie at every alignment. */
static uint32_t size_of(uint32_t number)
{
	return 4 + scramble(number / TRAIN) % (PACKET_ROOM - 3);
}

/* Packets on their way from a socket to the GATHER kernel. */
struct inflow {
	int fd;
	struct gpudx_address to;
	uint64_t since;
	uint32_t sent, checked, oldest, first_seq;
};

static struct inflow open_inflow(void)
{
	rx = open_rx(ANY_PORT, OPTIONS(ON_GPU, SMALL_RING));
	memset(seen, 0, sizeof(seen));
	return (struct inflow){ .fd = udp_open("127.0.0.1"),
				.to = info_of(rx).local,
				.since = realtime_ns() };
}

static void send_train(struct inflow *in)
{
	udp_send_train(in->fd, in->to, in->sent, TRAIN, size_of(in->sent), size_of(in->sent));
	in->sent += TRAIN;
}

static void check_record(struct inflow *in, const struct record *record)
{
	const struct gpudx_packet *packet = &record->held;
	uint32_t number = pattern_number(record->data);

	assert_in_range(number, 0, in->sent - 1);
	assert_false(seen[number]);
	assert_int_equal(packet->size, size_of(number));
	assert_true(pattern_matches(record->data, number, packet->size));
	assert_address(packet->peer, udp_address(in->fd));
	assert_in_range(packet->time_ns, in->since, realtime_ns());
	assert_memory_equal(&record->shared, packet, sizeof(*packet));
	if (in->checked++ == 0)
		in->first_seq = packet->seq - number;
	assert_int_equal(packet->seq, (uint32_t)(in->first_seq + number));

	seen[number] = true;
	while (in->oldest < in->sent && seen[in->oldest])
		in->oldest++;
}

TEST(resident_kernels_receive_each_packet_once)
{
	for (enum scope scope = THREAD; scope <= BLOCK; scope++) {
		struct inflow in = open_inflow();

		memset(board->records, 0, sizeof(board->records));
		launch((struct job){ GATHER, scope, .blocks = 8, .timeout_ns = PATIENCE });
		while (in.checked < packet_count()) {
			const struct record *record = &board->records[in.checked];

			while (in.sent < packet_count() && in.sent + TRAIN <= in.oldest + WINDOW)
				send_train(&in);
			await(gpudx_sys_load_acquire32(&record->ready) || launched.ended);
			if (!record->ready)
				finish(0);
			check_record(&in, record);
		}
		gpudx_queue_stop(rx);
		finish(-ECANCELED);
		assert_false(board->records[in.checked].ready);
		assert_true(in.first_seq + in.checked < in.first_seq); /* it slow */
		assert_int_equal(await_offered(rx, in.sent).dropped, 0);
		close_queues();
	}
}

TEST(ordinary_launches_take_turns_on_a_queue)
{
	struct inflow in = open_inflow();

	for (unsigned turn = 0; turn < 12; turn++) {
		for (unsigned i = 0; i < WINDOW / TRAIN; i++)
			send_train(&in);
		assert_int_equal(await_offered(rx, in.sent).dropped, 0);

		memset(board->records, 0, (WINDOW + 1) * sizeof(struct record));
		launch((struct job){ GATHER, turn % 3, .blocks = 1 + turn % 4,
				     .timeout_ns = 10 * GPUDX_MS });
		finish(-ETIMEDOUT);
		assert_cuda(cudaDeviceSynchronize());
		for (unsigned i = 0; i < WINDOW; i++) {
			assert_true(board->records[i].ready);
			check_record(&in, &board->records[i]);
		}
		assert_false(board->records[WINDOW].ready);
	}
}

static void make_record(uint32_t number, uint32_t size, struct gpudx_address peer)
{
	board->records[number].held = (struct gpudx_packet){ .size = size, .peer = peer };
	pattern_fill(board->records[number].data, number, MIN(size, PACKET_ROOM));
}

static bool goes_to_peer(uint32_t number)
{
	return scramble(number / 5) % 3 == 0;
}

TEST(resident_kernels_send_each_packet_once)
{
	int usual = udp_open("127.0.0.1"), other = udp_open("127.0.0.1");
	struct gpudx_address nowhere = { 0 }, peer = udp_address(other);

	for (uint32_t i = 0; i < packet_count(); i++)
		make_record(i, size_of(i), goes_to_peer(i) ? peer : nowhere);

	for (enum scope scope = THREAD; scope <= BLOCK; scope++) {
		tx = open_tx(udp_url(usual, ""),
			     OPTIONS(ON_GPU, .slots = 64, .max_packet = PACKET_ROOM));
		memset(seen, 0, sizeof(seen));
		board->may_send = WINDOW;
		launch((struct job){ SCATTER, scope, .blocks = scope == THREAD ? 2 : 8,
				     .count = packet_count(), .timeout_ns = PATIENCE });
		for (uint32_t got = 1; got <= packet_count(); got++) {
			const struct datagram *d;
			uint32_t number;
			int fd;

			await(!udp_is_empty(fd = usual) || !udp_is_empty(fd = other));
			d = udp_recv(fd);
			number = pattern_number(d->data);
			assert_in_range(number, 0, packet_count() - 1);
			assert_false(seen[number]);
			assert_int_equal(fd, goes_to_peer(number) ? other : usual);
			assert_int_equal(d->size, size_of(number));
			assert_true(pattern_matches(d->data, number, d->size));
			seen[number] = true;
			__atomic_store_n(&board->may_send, got + WINDOW, __ATOMIC_RELAXED);
		}
		finish(0);
		assert_ok(gpudx_flush(tx, PATIENCE));
		assert_int_equal(await_offered(tx, packet_count()).dropped, 0);
		assert_true(udp_is_empty(usual) && udp_is_empty(other));
		close_queues();
	}
}

TEST(too_large_a_send_is_dropped_and_counted)
{
	static const uint32_t sizes[] = { 100, 101, UINT32_MAX, 0, 99 };
	int fd = udp_open("127.0.0.1");

	tx = open_tx(udp_url(fd, ""), OPTIONS(ON_GPU, .slots = 64, .max_packet = 100));
	for (uint32_t i = 0; i < ARRAY_SIZE(sizes); i++)
		make_record(i, sizes[i], (struct gpudx_address){ 0 });
	board->may_send = ARRAY_SIZE(sizes);
	launch((struct job){ SCATTER, WARP, .blocks = 1, .count = ARRAY_SIZE(sizes),
			     .timeout_ns = PATIENCE });
	finish(0);

	assert_ok(gpudx_flush(tx, PATIENCE));
	assert_int_equal(stats_of(tx).packets, 3);
	assert_int_equal(stats_of(tx).dropped_too_large, 2);
	udp_expect(fd, 0, 100);
	udp_expect(fd, 3, 0);
	udp_expect(fd, 4, 99);
}

TEST(kernels_answer_each_peer)
{
	static const uint32_t sizes[] = { 0, 1, 15, 16, 17, 1472, 8192, GPUDX_MAX_PACKET };
	int clients[] = { udp_open("127.0.0.1"), udp_open("127.0.0.2") };

	for (enum scope scope = THREAD; scope <= BLOCK; scope++) {
		rx = open_rx(ANY_PORT, OPTIONS(ON_GPU, SMALL_RING));
		tx = open_tx(NULL, OPTIONS(ON_GPU, .slots = 4, .from = rx));
		launch((struct job){ ECHO, scope, .blocks = 4, .timeout_ns = PATIENCE });
		for (uint32_t i = 0; i < 3 * ARRAY_SIZE(sizes); i++) {
			uint32_t size = sizes[i % ARRAY_SIZE(sizes)];

			udp_send(clients[i / 3 % 2], info_of(rx).local, i, size);
			assert_address(udp_expect(clients[i / 3 % 2], i, size)->from,
				       info_of(rx).local);
		}
		gpudx_queue_stop(rx);
		finish(-ECANCELED);
		close_queues();
	}
}

TEST(kernels_time_their_answers)
{
	const uint32_t delay = 20 * GPUDX_MS;
	int client = udp_open("127.0.0.1");

	rx = open_rx(ANY_PORT, OPTIONS(ON_GPU, SMALL_RING));
	tx = open_tx(NULL, OPTIONS(ON_GPU, .slots = 4, .from = rx));
	launch((struct job){ ECHO, WARP, .blocks = 1, .count = delay, .timeout_ns = PATIENCE });
	for (uint32_t i = 0; i < 5; i++) {
		uint64_t asked = realtime_ns();

		udp_send(client, info_of(rx).local, i, 64);
		udp_expect(client, i, 64);
		assert_true(realtime_ns() >= asked + delay);
	}
	gpudx_queue_stop(rx);
	finish(-ECANCELED);
}

static void check_copies(enum scope scope, uint32_t size)
{
	size_t span = size + 2 * COPY_GUARD + 16;
	uint8_t expected[COPY_ROOM];

	for (unsigned i = 0; i < COPY_CASES; i++)
		memset(board->to[i], 0xa5, span);
	launch((struct job){ COPY, scope, .blocks = COPY_CASES, .count = size });
	finish(0);
	for (unsigned i = 0; i < COPY_CASES; i++) {
		memset(expected, 0xa5, span);
		memcpy(expected + COPY_GUARD + i % 16, board->from[i] + COPY_GUARD + i / 16, size);
		if (memcmp(board->to[i], expected, span) != 0)
			failf("scope %d miscopied %u bytes from alignment %u to %u", scope, size,
			      i / 16, i % 16);
	}
}

TEST(copy_is_exact_at_every_alignment)
{
	static const uint32_t sizes[] = { 63,   64,   65,   127,  128,  129,  511,  512, 513,
					  1472, 1537, 2047, 2048, 2049, 6143, 6160, 8301 };

	for (unsigned i = 0; i < COPY_CASES; i++)
		pattern_fill(board->from[i], i, COPY_ROOM);
	for (enum scope scope = THREAD; scope <= BLOCK; scope++) {
		for (uint32_t size = 0; size <= 48; size += slow ? 5 : 1)
			check_copies(scope, size);
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i += slow ? 4 : 1)
			check_copies(scope, sizes[i]);
	}
}

static void open_idle_queues(void)
{
	rx = open_rx(ANY_PORT, OPTIONS(ON_GPU, SMALL_RING));
	tx = open_tx(NULL, OPTIONS(ON_GPU, .slots = 4, .from = rx));
}

TEST(waits_time_out)
{
	open_idle_queues();
	for (enum kernel kernel = HOARD_RX; kernel <= HOARD_TX; kernel++) {
		for (enum scope scope = THREAD; scope <= BLOCK; scope++) {
			uint64_t start = gpudx_now();

			launch((struct job){ kernel, scope, .blocks = 8,
					     .timeout_ns = 30 * GPUDX_MS });
			finish(-ETIMEDOUT);
			/* The GPU's clock is not the host's. */
			assert_true(gpudx_now() - start > 27 * GPUDX_MS);
			launch((struct job){ kernel, scope, .blocks = 8, .timeout_ns = 0 });
			finish(-ETIMEDOUT);
		}
	}
	gpudx_queue_stop(tx);
}

TEST(the_wrong_direction_is_refused)
{
	open_idle_queues();
	for (enum kernel kernel = HOARD_RX; kernel <= HOARD_TX; kernel++) {
		for (enum scope scope = THREAD; scope <= BLOCK; scope++) {
			launch((struct job){ kernel, scope, .blocks = 2, .timeout_ns = PATIENCE,
					     .rx = descriptor_of(tx), .tx = descriptor_of(rx) });
			finish(-EINVAL);
		}
	}
}

static void check_waits_end(int status)
{
	uint64_t slowest = 0;

	for (enum kernel kernel = HOARD_RX; kernel <= HOARD_TX; kernel++) {
		for (enum scope scope = THREAD; scope <= BLOCK; scope++) {
			struct job job = { kernel, scope, .blocks = slow ? 4 : MOST_BLOCKS,
					   .timeout_ns = PATIENCE };
			uint64_t start;

			open_idle_queues();
			launch(job);
			await(gpudx_sys_load32(&board->started));
			usleep(10000);
			assert_false(launched.ended);

			start = gpudx_now();
			if (status == -ECANCELED)
				gpudx_queue_stop(kernel == HOARD_RX ? rx : tx);
			else if (status == -ECONNABORTED)
				daemon_evict("test");
			else
				daemon_signal(status == -ESHUTDOWN ? SIGTERM : SIGKILL);
			finish(status);
			slowest = MAX(slowest, gpudx_now() - start);

			launch(job);
			finish(status);
			close_queues();
			daemon_restart(1, NULL);
		}
	}
	print_message("the slowest wait ended after %.1f ms\n", (double)slowest / GPUDX_MS);
	assert_true(slow || slowest < GPUDX_SECOND);
}

TEST(stopping_ends_every_wait)
{
	check_waits_end(-ECANCELED);
}

TEST(eviction_ends_every_wait)
{
	check_waits_end(-ECONNABORTED);
}

TEST(a_stopped_daemon_ends_every_wait)
{
	check_waits_end(-ESHUTDOWN);
}

TEST(a_killed_daemon_ends_every_wait)
{
	check_waits_end(-ECONNRESET);
}

/* Each word must be zero before the kernel adds to it. That leaves it dirty for the next owner. */
static void use_new_region(struct gpudx_tenant *owner, uint32_t count, uint32_t *copy)
{
	struct gpudx_region *region;

	assert_ok(gpudx_region_create(owner, GPUDX_MEMORY_AUTO, count * sizeof(*copy), &region));
	assert_int_equal(gpudx_region_memory(region), GPUDX_MEMORY_GPU);
	assert_int_equal(daemon_usage().regions, 1);
	assert_in_range(daemon_usage().gpu_bytes, count * sizeof(*copy),
			count * sizeof(*copy) + 2 * MiB);

	launch((struct job){ ADD, .blocks = MOST_BLOCKS, .count = count,
			     .words = gpudx_region_data(region) });
	finish(0);
	assert_cuda(cudaMemcpy(copy, gpudx_region_data(region), count * sizeof(*copy),
			       cudaMemcpyDeviceToHost));
	for (uint32_t i = 0; i < count; i++)
		if (copy[i] != i)
			failf("word %u of a new region held %#x", i, copy[i] - i);

	gpudx_region_destroy(region);
	assert_int_equal(daemon_usage().gpu_bytes, 0);
}

TEST(regions_are_zeroed_usable_and_accounted)
{
	const uint32_t count = 2 * MiB + 3;
	autofree uint32_t *copy = malloc(count * sizeof(*copy));
	struct gpudx_region *region;

	for (int i = 0; i < 4; i++) {
		struct gpudx_tenant *owner;

		assert_ok(gpudx_connect("owner", &owner));
		use_new_region(owner, count, copy);
		gpudx_disconnect(owner);
	}
	assert_fails(gpudx_region_create(tenant, GPUDX_MEMORY_GPU, 1000 * GiB, &region), ENOMEM,
		     "");
}

TEST(open_queues_leave_the_gpu_free)
{
	void *memory;

	rx = open_rx(ANY_PORT, OPTIONS(.memory = GPUDX_MEMORY_AUTO));
	tx = open_tx(NULL, OPTIONS(.memory = GPUDX_MEMORY_AUTO, .from = rx));
	assert_int_equal(info_of(rx).memory, GPUDX_MEMORY_GPU);
	assert_int_equal(info_of(tx).memory, GPUDX_MEMORY_GPU);
	assert_string_equal(info_of(rx).data, daemon_is_direct() ? "direct" : "staged");

	alarm(PATIENCE / GPUDX_SECOND);
	assert_cuda(cudaDeviceSynchronize());
	assert_cuda(cudaMalloc(&memory, MiB));
	assert_cuda(cudaFree(memory));
	alarm(0);
}

/* Whether these wait for the kernel is up to CUDA, so it is reported and not judged. */
TEST(queues_open_and_close_beside_a_resident_kernel)
{
	struct job idle = { IDLE, .blocks = 1, .timeout_ns = GPUDX_SECOND };
	uint64_t start;

	for (int opening = 1; opening >= 0; opening--) {
		launch(idle);
		await(gpudx_sys_load32(&board->started));
		start = gpudx_now();
		if (opening)
			rx = open_rx(ANY_PORT, OPTIONS(ON_GPU));
		else
			close_queues();
		print_message("%s took %.1f ms beside a kernel that stays for 1000 ms\n",
			      opening ? "opening" : "closing",
			      (double)(gpudx_now() - start) / GPUDX_MS);
		__atomic_store_n(&board->quit, 1, __ATOMIC_RELAXED);
		join();
		assert_null(launched.error);
		assert_int_equal(daemon_usage().queues, opening);
	}
}

static int start_cuda(void **state)
{
	const char *wrapper = getenv("GPUDX_GPU_WRAPPER");

	(void)state;
	slow = wrapper && wrapper[0];
#ifdef ON_MODELS
	load_cuda_model()->run_kernels(true);
	slow = true;
#endif
	assert_cuda(cudaHostAlloc((void **)&board, sizeof(*board), cudaHostAllocMapped));
	assert_cuda(cudaMalloc((void **)&ticket, sizeof(*ticket)));
	memset(board, 0, sizeof(*board));
	return 0;
}

/* After a failure, a kernel may still be running. */
static int teardown(void **state)
{
	if (launched.running) {
		if (rx)
			gpudx_queue_stop(rx);
		if (tx)
			gpudx_queue_stop(tx);
		__atomic_store_n(&board->quit, 1, __ATOMIC_RELAXED);
		join();
		print_error("the kernel's thread 0 ended with %d; CUDA said: %s\n",
			    board->status[0], launched.error ? launched.error : "no error");
	}
	close_queues();
	return daemon_teardown(state);
}

#define gpu_test(name) cmocka_unit_test_setup_teardown(name, daemon_setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		gpu_test(open_queues_leave_the_gpu_free),
		gpu_test(copy_is_exact_at_every_alignment),
		gpu_test(waits_time_out),
		gpu_test(the_wrong_direction_is_refused),
		gpu_test(ordinary_launches_take_turns_on_a_queue),
		gpu_test(resident_kernels_receive_each_packet_once),
		gpu_test(resident_kernels_send_each_packet_once),
		gpu_test(too_large_a_send_is_dropped_and_counted),
		gpu_test(kernels_answer_each_peer),
		gpu_test(kernels_time_their_answers),
		gpu_test(stopping_ends_every_wait),
		gpu_test(eviction_ends_every_wait),
		gpu_test(a_stopped_daemon_ends_every_wait),
		gpu_test(a_killed_daemon_ends_every_wait),
		gpu_test(regions_are_zeroed_usable_and_accounted),
		gpu_test(queues_open_and_close_beside_a_resident_kernel),
	};

	(void)argc;
	return run_tests_matching(argv, tests, start_cuda);
}
