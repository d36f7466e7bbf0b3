/* Which way the bytes go between two queues, and that signals keep their order on every mix. */
#include "tests/rma/verbs/rig.h"

#define SIZE (100 * KiB) /* more than one message */
#define HOST GPUDX_MEMORY_HOST
#define GPU GPUDX_MEMORY_GPU

static struct side {
	struct gpudx_queue *q;
	uint32_t peer;
} a, b;

static void meet(unsigned a_traits, unsigned b_traits, uint32_t timeout_ms)
{
	struct gpudx_blob of_a, of_b;

	a.q = open_on("rma://a", a_traits, timeout_ms);
	b.q = open_on("rma://b", b_traits | NIC_GOES_DEAF, timeout_ms);
	assert_ok(gpudx_rma_offer(a.q, &a.peer, &of_a));
	assert_ok(gpudx_rma_offer(b.q, &b.peer, &of_b));
	assert_ok(gpudx_rma_connect(a.q, a.peer, &of_b));
	assert_ok(gpudx_rma_connect(b.q, b.peer, &of_a));
}

/* Returns the place, in `a`, of an area of `b`. */
static gpudx_place share(const struct area *area)
{
	struct gpudx_blob key;
	gpudx_place place;

	assert_ok(gpudx_rma_export(b.q, area->place, b.peer, GPUDX_RMA_ALL, &key, NULL));
	assert_ok(gpudx_rma_import(a.q, a.peer, &key, &place));
	return place;
}

/* There and back between GPUs. Returns whether the bytes went as messages. */
static bool is_relayed(unsigned a_traits, unsigned b_traits)
{
	struct area ours, theirs;
	gpudx_place there;

	meet(a_traits, b_traits, PATIENT_TIMEOUT_MS);
	ours = attach(a.q, GPU, 2 * SIZE);
	theirs = attach(b.q, GPU, SIZE + 8);
	there = share(&theirs);
	fill(ours.bytes, 1, SIZE);
	nic->count.message_bytes = 0;
	assert_ok(gpudx_put_signal(a.q, there + 8, ours.place, SIZE, there, 3, NULL));
	await(word_at(&theirs, 0) == 3);
	assert_true(is_filled(theirs.bytes + 8, 1, SIZE));
	assert_ok(gpudx_get(a.q, ours.place + SIZE, there + 8, SIZE, NULL));
	assert_ok(gpudx_rma_flush(a.q, NULL));
	assert_true(is_filled(ours.bytes + SIZE, 1, SIZE));
	return nic->count.message_bytes >= SIZE;
}

static void assert_path(const struct side *side, const char *data, const char *why)
{
	struct gpudx_queue_info info = info_of(side->q);

	assert_string_equal(info.data, data);
	assert_contains(info.why, why);
	assert_int_equal(!*info.why, !*why);
}

TEST(dma_buf_comes_first)
{
	assert_false(is_relayed(NIC_DMA_BUF | NIC_PEERMEM, NIC_DMA_BUF | NIC_PEERMEM));
	assert_true(nic->count.dma_bufs > 0 && nic->count.peermems == 0);
	assert_path(&a, "direct", "");
}

TEST(peermem_comes_next)
{
	assert_false(is_relayed(NIC_PEERMEM, NIC_PEERMEM));
	assert_true(nic->count.peermems > 0);
	assert_path(&a, "direct", "");
}

TEST(either_end_may_be_staged)
{
	assert_true(is_relayed(0, NIC_DMA_BUF));
	assert_path(&a, "staged", "rxe0 takes no dma-buf");
	assert_path(&b, "direct", "");
	assert_true(is_relayed(NIC_DMA_BUF, 0));
}

TEST(a_gpu_without_rdma_is_staged)
{
	gpus->set_device(1);
	assert_true(is_relayed(NIC_DMA_BUF, NIC_DMA_BUF));
	assert_path(&a, "staged", "the GPU has no GPUDirect RDMA");
}

TEST(a_queue_that_must_be_direct_refuses_to_stage)
{
	struct gpudx_rma_options options = { .size = sizeof(options),
					     .memory = HOST,
					     .flags = GPUDX_QUEUE_REQUIRE_DIRECT };
	struct gpudx_region *region;
	gpudx_place place;

	nic->traits = 0;
	assert_fails(gpudx_rma_open(tenant, "rma://a", &options, &a.q), EOPNOTSUPP, "no dma-buf");
	nic->traits = NIC_DMA_BUF;
	assert_ok(gpudx_rma_open(tenant, "rma://a", &options, &a.q));
	gpus->set_device(1);
	assert_ok(gpudx_region_create(tenant, GPU, SIZE, &region));
	assert_fails(gpudx_rma_attach(a.q, region, &place), EOPNOTSUPP, "no GPUDirect RDMA");
}

/* While `b` handles no message, its signal must not pass data that needs one. */
static void check_order(enum gpudx_memory from, enum gpudx_memory to, enum gpudx_memory signal_in)
{
	const uint32_t rounds = 12, size = SIZE / rounds;
	struct area source = attach(a.q, from, SIZE), data = attach(b.q, to, SIZE);
	struct area signal = attach(b.q, signal_in, 8);
	gpudx_place data_there = share(&data), signal_there = share(&signal);
	uint32_t seen = 0;

	/* A lagging NIC reads what a GPU held when it was attached. */
	assert_ok(gpudx_rma_drop(a.q, source.place));
	for (uint32_t i = 0; i < rounds; i++)
		fill(source.bytes + (size_t)i * size, i + 1, size);
	assert_ok(gpudx_rma_attach(a.q, source.region, &source.place));

	nic->is_deaf = true;
	for (uint64_t i = 0, at = 0; i < rounds; i++, at += size) {
		if (i % 2) {
			assert_ok(gpudx_put(a.q, data_there + at, source.place + at, size, NULL));
			assert_ok(gpudx_add(a.q, signal_there, 1, NULL));
		} else {
			assert_ok(gpudx_put_signal(a.q, data_there + at, source.place + at, size,
						   signal_there, 1, NULL));
		}
	}
	for (uint64_t start = gpudx_now(); seen < rounds; usleep(500)) {
		for (uint64_t now = word_at(&signal, 0); seen < now; seen++)
			assert_true(is_filled(data.bytes + (size_t)seen * size, seen + 1, size));
		if (gpudx_now() - start > 100 * GPUDX_MS)
			nic->is_deaf = false;
		assert_ok(gpudx_rma_status(a.q));
		assert_true(gpudx_now() - start < PATIENCE);
	}
	nic->is_deaf = false;
	assert_ok(gpudx_rma_flush(a.q, NULL));
	assert_int_equal(word_at(&signal, 0), rounds);
}

TEST(signals_follow_data_when_nic_and_relay_mix)
{
	meet(0, 0, PATIENT_TIMEOUT_MS);
	check_order(HOST, GPU, HOST);
	check_order(GPU, HOST, HOST);
	check_order(HOST, HOST, GPU);
	check_order(GPU, GPU, GPU);
}

TEST(a_gpu_that_needs_a_flush_gets_one_before_a_signal)
{
	meet(NIC_DMA_BUF | NIC_LAGS, NIC_DMA_BUF | NIC_LAGS, PATIENT_TIMEOUT_MS);
	check_order(GPU, GPU, GPU);
	check_order(HOST, GPU, HOST);
	assert_true(nic->count.flushes > 0 && nic->count.message_bytes < SIZE);
}

TEST(and_before_a_get_completes)
{
	struct area ours, theirs;

	meet(NIC_DMA_BUF | NIC_LAGS, NIC_LAGS, PATIENT_TIMEOUT_MS);
	ours = attach(a.q, GPU, SIZE);
	theirs = attach(b.q, HOST, SIZE);
	fill(theirs.bytes, 1, SIZE);
	assert_ok(gpudx_get(a.q, ours.place, share(&theirs), SIZE, NULL));
	assert_ok(gpudx_rma_flush(a.q, NULL));
	assert_true(is_filled(ours.bytes, 1, SIZE));
}

TEST(adds_are_relayed_if_either_nic_lacks_atomics)
{
	meet(NIC_NO_ATOMICS | NIC_NO_INLINE, 0, PATIENT_TIMEOUT_MS);
	check_order(HOST, HOST, HOST);
	meet(0, NIC_NO_ATOMICS | NIC_NO_WINDOWS, PATIENT_TIMEOUT_MS);
	check_order(HOST, HOST, HOST);
	assert_true(nic->count.message_bytes < SIZE);
}

TEST(the_nics_add_never_follows_a_relayed_put_that_failed)
{
	struct area data, signal;
	gpudx_place data_there, signal_there;

	meet(0, 0, PATIENT_TIMEOUT_MS);
	data = attach(b.q, GPU, SIZE);
	signal = attach(b.q, HOST, 8);
	data_there = share(&data);
	signal_there = share(&signal);
	assert_ok(gpudx_rma_drop(b.q, data.place));
	assert_ok(gpudx_put_signal(a.q, data_there, attach(a.q, HOST, 8).place, 8, signal_there, 1,
				   NULL));
	assert_int_equal(gpudx_rma_flush(a.q, NULL), -EKEYREVOKED);
	assert_ok(gpudx_rma_recover(a.q, NULL));
	assert_ok(gpudx_add(a.q, signal_there, 2, NULL));
	assert_ok(gpudx_rma_flush(a.q, NULL));
	assert_int_equal(word_at(&signal, 0), 2);
}

TEST(a_dropped_source_is_no_longer_read)
{
	const size_t size = 6 * MiB; /* more than a link has in flight */
	struct area ours, theirs;
	int status;

	meet(0, 0, PATIENT_TIMEOUT_MS);
	ours = attach(a.q, HOST, size);
	theirs = attach(b.q, HOST, size);
	memset(ours.bytes, 1, size);
	assert_ok(gpudx_put(a.q, share(&theirs), ours.place, size, NULL));
	await(nic->count.writes > 0);
	assert_ok(gpudx_rma_drop(a.q, ours.place));
	memset(ours.bytes, 2, size);
	status = gpudx_rma_flush(a.q, NULL);
	assert_true(status == -EBADF || (status == 0 && !memchr(theirs.bytes, 0, size)));
	assert_ok(gpudx_rma_recover(a.q, NULL));
	assert_null(memchr(theirs.bytes, 2, size));
}

TEST(a_goodbye_faults_only_who_goes_on)
{
	struct area theirs;
	gpudx_place there;

	meet(0, 0, BRIEF_TIMEOUT_MS);
	theirs = attach(b.q, HOST, 8);
	there = share(&theirs);
	assert_ok(gpudx_add(a.q, there, 1, NULL));
	assert_ok(gpudx_rma_flush(a.q, NULL));
	assert_ok(gpudx_rma_disconnect(b.q, b.peer));
	usleep(BRIEF_TIMEOUT_MS * 1500);
	assert_ok(gpudx_rma_status(a.q));
	assert_ok(gpudx_add(a.q, there, 1, NULL));
	assert_int_equal(gpudx_rma_flush(a.q, NULL), -ENOTCONN);
	assert_int_equal(word_at(&theirs, 0), 1);
}

TEST(a_connection_is_drained_before_it_is_destroyed)
{
	meet(0, 0, PATIENT_TIMEOUT_MS);
	assert_ok(gpudx_rma_disconnect(a.q, a.peer));
	/* The other end, on the same device, may have heard the goodbye by now. */
	assert_in_range(nic->count.drains, 1, 2);
}

TEST(a_fatal_event_faults_the_queue)
{
	meet(0, 0, PATIENT_TIMEOUT_MS);
	nic->dies = true;
	await(gpudx_rma_status(b.q) == -EIO);
}

TEST(a_device_that_is_not_there_says_so)
{
	assert_fails(gpudx_rma_open(tenant, "rma://absent", NULL, &a.q), ENODEV, "named mlx5_9");
	assert_fails(gpudx_rma_open(tenant, "rma://no-gid", NULL, &a.q), ENETDOWN, "GID");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(dma_buf_comes_first),
		rig_test(peermem_comes_next),
		rig_test(either_end_may_be_staged),
		rig_test(a_gpu_without_rdma_is_staged),
		rig_test(a_queue_that_must_be_direct_refuses_to_stage),
		rig_test(signals_follow_data_when_nic_and_relay_mix),
		rig_test(a_gpu_that_needs_a_flush_gets_one_before_a_signal),
		rig_test(and_before_a_get_completes),
		rig_test(adds_are_relayed_if_either_nic_lacks_atomics),
		rig_test(the_nics_add_never_follows_a_relayed_put_that_failed),
		rig_test(a_dropped_source_is_no_longer_read),
		rig_test(a_goodbye_faults_only_who_goes_on),
		rig_test(a_connection_is_drained_before_it_is_destroyed),
		rig_test(a_fatal_event_faults_the_queue),
		rig_test(a_device_that_is_not_there_says_so),
	};

	(void)argc;
	return run_tests_matching(argv, tests, rig_start);
}
