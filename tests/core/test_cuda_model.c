/*
 * The GPU code of gpudxd and libgpudx, against a model of NVIDIA's driver. CPU threads stand in for
 * kernels: they run the steps of <gpudx/detail/ring.h> over a descriptor.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include <gpudx/detail/ring.h>

#include "tests/harness/host.h"
#include "tests/models/cuda/model.h"

#define ON_GPU .memory = GPUDX_MEMORY_GPU

static const struct cuda_model *model;

/* Sleeps between tries, where a kernel would spin. */
static struct gpudx_span claim(const struct gpudx_descriptor *q, uint32_t max)
{
	uint64_t deadline = gpudx_now() + PATIENCE;
	struct gpudx_span span;

	while ((span = gpudx_ring_claim(q, q->stride != 0, max, 20000)).count == -ETIMEDOUT &&
	       gpudx_now() < deadline)
		usleep(100);
	return span;
}

static struct gpudx_packet claimed_packet(const struct gpudx_descriptor *q, struct gpudx_span span,
					  uint32_t i)
{
	return gpudx_rx_packet(q, span.first + i, gpudx_rx_word(q, span, i));
}

TEST(a_kernel_echoes_through_gpu_queues)
{
	struct gpudx_queue *in = open_rx(ANY_PORT, OPTIONS(ON_GPU, SMALL_RING));
	struct gpudx_queue *out = open_tx(NULL, OPTIONS(ON_GPU, .slots = 4, .from = in));
	struct gpudx_descriptor rx = descriptor_of(in), tx = descriptor_of(out);
	int fd = udp_open("127.0.0.1");

	assert_int_equal(info_of(in).memory, GPUDX_MEMORY_GPU);
	assert_int_equal(model->device_of(rx.claim), 0);
	model->run_kernels(true);
	for (uint32_t i = 0; i < 600; i++) {
		uint32_t size = scramble(i) % (2U << i % 15);
		struct gpudx_packet request, reply;
		struct gpudx_span span;

		/* A kernel cannot wake the worker, who must come back unasked. */
		udp_send(fd, info_of(in).local, i, size);
		if (i % 100 == 0)
			usleep(10000);
		assert_int_equal((span = claim(&rx, 32)).count, 1);
		request = claimed_packet(&rx, span, 0);
		if (i % 100 == 1)
			usleep(10000);
		assert_int_equal((span = claim(&tx, 1)).count, 1);
		reply = gpudx_tx_packet(&tx, span.first);
		memcpy(reply.data, request.data, reply.size = request.size);
		reply.peer = request.peer;
		gpudx_tx_send(&tx, &reply);
		gpudx_ring_release(&rx, request.seq);
		assert_address(udp_expect(fd, i, size)->from, info_of(in).local);
	}
	model->run_kernels(false);
	assert_int_equal(flushed_stats(out).packets, 600);
}

#define PACKETS 12000

static struct {
	struct gpudx_descriptor rx;
	atomic_uchar seen[PACKETS];
	atomic_uint wrong, kernels;
} grid;

static void *receiving_kernel(void *unused)
{
	uint32_t max = 1U << 2 * grid.kernels++;
	struct gpudx_span span;

	while ((span = claim(&grid.rx, max)).count > 0) {
		grid.wrong += (uint32_t)span.count > max;
		for (uint32_t i = 0; i < (uint32_t)span.count; i++) {
			struct gpudx_packet packet = claimed_packet(&grid.rx, span, i);
			uint32_t number = pattern_number(packet.data) % PACKETS;

			grid.wrong += !pattern_matches(packet.data, number, 77);
			gpudx_ring_release(&grid.rx, packet.seq);
			grid.seen[number]++;
		}
	}
	grid.wrong += span.count != -ECANCELED;
	return unused;
}

TEST(claims_of_every_size_share_out_each_packet_once)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, OPTIONS(ON_GPU, SMALL_RING));
	int fd = udp_open("127.0.0.1");
	pthread_t threads[6];

	grid.rx = descriptor_of(rx);
	model->run_kernels(true);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_create(&threads[i], NULL, receiving_kernel, NULL);
	for (uint32_t sent = 0, oldest = 0; oldest < PACKETS; oldest++) {
		for (; sent < PACKETS && sent < oldest + 200; sent += 50)
			udp_send_train(fd, info_of(rx).local, sent, 50, 77, 77);
		await(grid.seen[oldest]);
	}
	gpudx_queue_stop(rx);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(grid.wrong, 0);
	for (uint32_t i = 0; i < PACKETS; i++)
		assert_int_equal(grid.seen[i], 1);
}

/* No thread of the program is in the library meanwhile. */
TEST(a_killed_daemon_ends_a_kernels_waits)
{
	struct gpudx_queue *in = open_rx(ANY_PORT, OPTIONS(ON_GPU));
	struct gpudx_descriptor rx = descriptor_of(in);
	struct gpudx_descriptor tx = descriptor_of(open_tx(NULL, OPTIONS(ON_GPU, .from = in)));
	struct gpudx_packet packet;
	struct gpudx_span span;
	uint64_t start;

	model->run_kernels(true);
	assert_int_equal(gpudx_ring_claim(&rx, false, 1, GPUDX_MS).count, -ETIMEDOUT);
	assert_int_equal(claim(&tx, GPUDX_CLAIM_MAX).count, 256);
	udp_send(udp_open("127.0.0.1"), info_of(in).local, 5, 50);
	await(gpudx_ring_look(&rx, false, gpudx_claim_limit(rx.claim->state)).count == 1);

	start = gpudx_now();
	daemon_signal(SIGKILL);
	assert_int_equal(gpudx_ring_claim(&tx, true, 1, PATIENCE).count, -ECONNRESET);
	assert_int_equal((span = claim(&rx, 8)).count, 1);
	assert_int_equal(gpudx_ring_claim(&rx, false, 1, PATIENCE).count, -ECONNRESET);
	assert_true(gpudx_now() - start < GPUDX_SECOND);
	packet = claimed_packet(&rx, span, 0);
	assert_packet(&packet, 5, 50);
}

TEST(descriptors_have_the_version_asked_for_or_none)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, OPTIONS(.memory = GPUDX_MEMORY_AUTO));
	struct gpudx_descriptor descriptor = { .version = 99 };
	struct gpudx_packet packet;

	assert_fails(gpudx_queue_get_descriptor(rx, 0, &descriptor), EPROTONOSUPPORT, "version");
	assert_fails(gpudx_queue_get_descriptor(rx, 2, &descriptor), EPROTONOSUPPORT, "version");
	assert_int_equal(descriptor.version, 99);
	assert_int_equal(descriptor_of(rx).version, 1);
	assert_fails(gpudx_recv(rx, &packet, 1, 0), EINVAL, "");
}

TEST(memory_goes_on_the_calling_threads_gpu)
{
	for (int device = -1; device < 2; device++) {
		struct gpudx_region *region;
		struct gpudx_queue *rx;

		model->set_device(device);
		rx = open_rx(ANY_PORT, OPTIONS(ON_GPU, SMALL_RING));
		assert_ok(gpudx_region_create(tenant, GPUDX_MEMORY_AUTO, 1, &region));
		assert_int_equal(model->device_of(gpudx_region_data(region)), MAX(device, 0));
		assert_int_equal(model->device_of(descriptor_of(rx).claim), MAX(device, 0));
		assert_int_equal(model->current_device(), device);

		model->set_device(-1);
		gpudx_queue_close(rx);
		gpudx_region_destroy(region);
		assert_int_equal(model->current_device(), -1);
	}
}

TEST(gpu_regions_are_accounted_and_outlive_the_daemon)
{
	struct gpudx_region *region, *other;

	assert_fails(gpudx_region_create(tenant, GPUDX_MEMORY_GPU, MODEL_GPU_BYTES + 1, &other),
		     ENOMEM, "1026 MiB");
	assert_ok(gpudx_region_create(tenant, GPUDX_MEMORY_GPU, 2 * MiB + 1, &region));
	assert_ok(gpudx_region_create(tenant, GPUDX_MEMORY_GPU, 1, &other));
	assert_int_equal(gpudx_region_memory(region), GPUDX_MEMORY_GPU);
	assert_int_equal(daemon_usage().gpu_bytes, 6 * MiB);
	gpudx_region_destroy(other);
	assert_int_equal(daemon_usage().gpu_bytes, 4 * MiB);
	assert_int_equal(daemon_usage().host_bytes, 0);

	daemon_signal(SIGTERM);
	model->run_kernels(true);
	assert_int_equal(((uint8_t *)gpudx_region_data(region))[2 * MiB], 0);
}

TEST(a_failure_at_any_step_leaks_nothing)
{
	for (int queue = 0; queue < 2; queue++) {
		struct gpudx_region *region = NULL;
		struct gpudx_queue *q = NULL;
		unsigned step = 0;
		int r;

		do {
			assert_int_equal(model->live_objects(), 0);
			assert_int_equal(daemon_usage().queues + daemon_usage().regions, 0);
			model->fail_call(++step);
			r = queue ? gpudx_rx_open(tenant, ANY_PORT, OPTIONS(ON_GPU, SMALL_RING), &q)
				  : gpudx_region_create(tenant, GPUDX_MEMORY_GPU, 1, &region);
			if (r < 0)
				assert_fails(r, ENOMEM, "out of memory");
			assert_int_equal(model->current_device(), -1);
		} while (r < 0);
		model->fail_call(0);
		assert_true(step > 4);
		gpudx_queue_close(q);
		gpudx_region_destroy(region);
	}
}

TEST(the_daemon_lists_its_gpus)
{
	autoreply Gpudx__V1__Reply *reply =
		daemon_ask(REQUEST(LIST_DEVICES, .list_devices = MESSAGE(Empty, empty)),
			   GPUDX__V1__REPLY__KIND_DEVICES);
	unsigned gpus = 0;

	for (size_t i = 0; i < reply->devices->n_devices; i++) {
		const Gpudx__V1__Device *device = reply->devices->devices[i];

		if (strcmp(device->driver, "cuda") == 0)
			assert_contains(device->description,
					gpus++ ? "Model GPU 0" : "Model GPU 1");
	}
	assert_int_equal(gpus, 2);
	assert_string_equal(reply->devices->no_gpu, "");
}

static int load_model(void **state)
{
	(void)state;
	model = load_cuda_model();
	return 0;
}

static int teardown(void **state)
{
	model->run_kernels(false);
	return daemon_teardown(state) || model->live_objects();
}

#define model_test(name) cmocka_unit_test_setup_teardown(name, daemon_setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		model_test(a_kernel_echoes_through_gpu_queues),
		model_test(claims_of_every_size_share_out_each_packet_once),
		model_test(a_killed_daemon_ends_a_kernels_waits),
		model_test(descriptors_have_the_version_asked_for_or_none),
		model_test(memory_goes_on_the_calling_threads_gpu),
		model_test(gpu_regions_are_accounted_and_outlive_the_daemon),
		model_test(a_failure_at_any_step_leaks_nothing),
		model_test(the_daemon_lists_its_gpus),
	};

	(void)argc;
	return run_tests_matching(argv, tests, load_model);
}
