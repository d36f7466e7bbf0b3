/* The control calls for kernels, on the model of libcuda. */
#include <gpudx/detail/rma_ring.h>

#include "tests/models/cuda/model.h"
#include "tests/rma/control_ends.h"

#define HOST GPUDX_MEMORY_HOST
#define GPU GPUDX_MEMORY_GPU

static const struct cuda_model *model;

static int load_model(void **state)
{
	(void)state;
	model = load_cuda_model();
	return 0;
}

/* The address that a kernel would find, with its flags. */
static uint64_t find(const struct end *e, gpudx_place place, uint64_t size)
{
	struct gpudx_rma_descriptor d;
	uint64_t address;
	struct gpudx_rma_mapping mapping;

	assert_ok(gpudx_rma_get_descriptor(e->q, GPUDX_RMA_DESCRIPTOR_VERSION, &d));
	assert_int_equal(d.flags, GPUDX_RMA_MAPS_PEERS);
	model->run_kernels(true);
	mapping = gpudx_rma_mapping_of(&d, place);
	model->run_kernels(false);
	address = (uintptr_t)gpudx_mapping_reach(mapping, place, size, 0, 0);
	return address ? address | (mapping.address & GPUDX_MAPPING_FLAGS) : 0;
}

static uint64_t load(uint64_t address)
{
	const uint64_t *word = (uint64_t *)(uintptr_t)(address & ~(uint64_t)GPUDX_MAPPING_FLAGS);
	uint64_t value;

	if (!word)
		failf("the place is not mapped");
	model->run_kernels(true);
	value = *word;
	model->run_kernels(false);
	return value;
}

TEST(kernels_reach_both_kinds_of_region_until_they_are_dropped)
{
	for (enum gpudx_memory memory = HOST; memory <= GPU; memory++) {
		autoend struct end a = end_open("a", GPU, memory);
		autoend struct end b = end_open("b", GPU, memory);
		autoend struct end cpu = end_open("cpu", HOST, HOST);
		uint64_t adds = memory == HOST ? GPUDX_MAPPING_NO_ADDS : 0;
		gpudx_place export, theirs;

		ends_connect(&a, &cpu);
		assert_ok(end_put(&cpu, end_share(&a, &cpu, GPUDX_RMA_ALL, NULL), 42));
		assert_int_equal(stats_of(cpu.q).packets > 0, memory == GPU);
		assert_int_equal(load(find(&a, a.mine, END_BYTES)), 42);
		assert_int_equal(find(&a, a.mine, 8) & GPUDX_MAPPING_FLAGS, adds);
		assert_int_equal(find(&a, a.mine, END_BYTES + 1), 0);

		ends_connect(&a, &b);
		assert_int_equal(find(&b, end_share(&a, &b, GPUDX_RMA_PUT, NULL), 8), 0);
		theirs = end_share(&a, &b, GPUDX_RMA_ALL, &export);
		assert_int_equal(load(find(&b, theirs, END_BYTES)), 42);
		assert_int_equal(find(&b, theirs, 8) & GPUDX_MAPPING_FLAGS,
				 adds | GPUDX_MAPPING_IMPORT);
		assert_ok(gpudx_rma_drop(a.q, export));
		assert_int_equal(find(&b, theirs, 8), 0);
		gpudx_region_destroy(a.region);
		assert_int_equal(find(&a, a.mine, 8), 0);
	}
	await(daemon_usage().gpu_bytes == 0);
}

TEST(a_region_on_a_gpu_out_of_reach_is_not_mapped)
{
	autoend struct end a = end_open("a", GPU, GPU);
	autoend struct end b = (model->set_device(1), end_open("b", GPU, GPU));

	model->set_device(-1);
	ends_connect(&a, &b);
	assert_int_equal(find(&b, end_share(&a, &b, GPUDX_RMA_ALL, NULL), 8), 0);
	assert_true(find(&b, b.mine, 8));
}

TEST(recovering_clears_the_fault_that_kernels_saw)
{
	autoend struct end a = end_open("a", GPU, GPU);
	struct gpudx_rma_descriptor d;

	assert_ok(gpudx_rma_get_descriptor(a.q, GPUDX_RMA_DESCRIPTOR_VERSION, &d));
	model->run_kernels(true);
	d.header->fault = d.state->status = ETIME;
	model->run_kernels(false);
	assert_fails(gpudx_rma_status(a.q), ETIME, "timed out");
	assert_ok(gpudx_rma_recover(a.q, NULL));
	assert_ok(gpudx_rma_status(a.q));
	model->run_kernels(true);
	assert_int_equal(d.state->status, 0);
	model->run_kernels(false);
	assert_true(find(&a, a.mine, 8));
}

TEST(running_out_of_memory_at_any_call_leaves_nothing)
{
	autoend struct end first = end_open("first", GPU, HOST);
	unsigned objects = model->live_objects(), failures = 0;

	for (int r = -1; r < 0; failures += r < 0) {
		struct gpudx_region *region;
		struct gpudx_queue *q = NULL;
		gpudx_place place;

		assert_ok(gpudx_region_create(tenant, HOST, 1, &region));
		model->fail_call(failures + 1);
		r = gpudx_rma_open(tenant, "rma://", RMA_OPTIONS(.memory = GPU), &q);
		if (r == 0)
			r = gpudx_rma_attach(q, region, &place);
		model->fail_call(0);
		assert_true(r == 0 || r == -ENOMEM);
		gpudx_queue_close(q);
		gpudx_region_destroy(region);
		assert_int_equal(model->live_objects(), objects);
		assert_int_equal(daemon_usage().queues, 1);
	}
	assert_true(failures >= 8);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		daemon_test(kernels_reach_both_kinds_of_region_until_they_are_dropped),
		daemon_test(a_region_on_a_gpu_out_of_reach_is_not_mapped),
		daemon_test(recovering_clears_the_fault_that_kernels_saw),
		daemon_test(running_out_of_memory_at_any_call_leaves_nothing),
	};

	(void)argc;
	return run_tests_matching(argv, tests, load_model);
}
