#include "tests/direct/stress/stress.h"

#include <gpudx/gpudx.h>

#include "common/cuda.h"
#include "tests/harness/check.h"

#define BLOCKS 128U
#define MEMORY_BYTES (48U << 20)
#define PAGE 4096U

#ifdef HAVE_KERNELS
extern const unsigned long long stress_kernels[];
#else
static const unsigned long long stress_kernels[] = { 0 };
#endif

static const struct stress_nic *nic;
static uint64_t operations;
static struct cuda_module *module;
static struct cuda_stream *stream;

static char *memory;
static size_t used;
static struct stress_args args;
static uint32_t *stop;
static unsigned blocks, threads;

/* A context that has failed fails everything after it. */
static void must(int result, const char *call)
{
	struct error error;

	if (cuda_check(result, call, &error) < 0) {
		fprintf(stderr, "%s\n", error.message);
		_exit(3);
	}
}

#define MUST(function, ...) must(cuda.function(__VA_ARGS__), #function)

void *stress_pages(size_t size)
{
	char *pages = memory + used;

	used += (size + PAGE - 1) / PAGE * PAGE;
	assert_true(used <= MEMORY_BYTES);
	return memset(pages, 0, size);
}

static void launch(const char *name, unsigned block_count, unsigned thread_count)
{
	struct cuda_function *function;

	MUST(cuModuleGetFunction, &function, module, name);
	MUST(cuLaunchKernel, function, block_count, 1, 1, thread_count, 1, 1, 0, stream,
	     (void *[]){ &args }, NULL);
	MUST(cuStreamSynchronize, stream);
}

static void set_up(unsigned grid, unsigned block, unsigned queue_count, unsigned bits)
{
	static struct gpudx_raw_queue queues[STRESS_MOST_QUEUES];
	size_t count = (size_t)grid * block;
	uint64_t *table, address;

	blocks = grid;
	threads = block;
	used = -(uintptr_t)memory % PAGE;
	table = stress_pages(STRESS_TABLE * sizeof(*table));
	for (uint32_t i = 0; i < STRESS_TABLE; i++)
		table[i] = stress_mix(i);
	stop = stress_pages(sizeof(*stop));
	MUST(cuMemAlloc, &address, sizeof(queues));
	args = (struct stress_args){ .queues = (void *)(uintptr_t)address,
				     .queue_count = queue_count,
				     .neighbours = block,
				     .rounds = 1,
				     .deferred = 1,
				     .timeout_ns = 30 * GPUDX_SECOND,
				     .stop = stop,
				     .table = table };
	args.cells = stress_pages(count * STRESS_ROUND * sizeof(*args.cells));
	args.posters = stress_pages(count * sizeof(*args.posters));

	nic->open(memory, MEMORY_BYTES, &args);
	for (unsigned i = 0; i < queue_count; i++)
		nic->add_queue(i, bits, &queues[i].geometry);
	MUST(cuMemcpyHtoDAsync, address, queues, sizeof(queues), stream);
	if (nic->prelude)
		launch(nic->prelude, 1, queue_count);
}

static int tear_down(void **state)
{
	(void)state;
	nic->pause(false);
	nic->close();
	MUST(cuMemFree, (uintptr_t)args.queues);
	return 0;
}

static void run_until(int status)
{
	launch(nic->kernel, blocks, threads);
	for (unsigned i = 0; i < blocks * threads; i++) {
		const struct poster *p = &args.posters[i];

		if (p->status != status)
			failf("thread %u ended with %d (error %#x); it posted %u and checked %u", i,
			      p->status, p->error, p->posted, p->checked);
		if (status == 0) {
			assert_int_equal(p->checked, args.rounds * STRESS_ROUND);
			assert_int_equal(p->sum, p->added);
		}
	}
}

static void run_at_least(uint64_t count)
{
	uint64_t each = (uint64_t)blocks * threads * STRESS_ROUND, start = gpudx_now();

	args.rounds = (uint32_t)((count + each - 1) / each);
	run_until(0);
	print_message("%.3g operations in %.2f s\n", (double)(args.rounds * each),
		      (double)(gpudx_now() - start) / GPUDX_SECOND);
}

static unsigned wide_block(void)
{
	return operations < 1000000 ? 32 : 256;
}

static void a_queue_for_each_block(void **state)
{
	(void)state;
	set_up(BLOCKS, wide_block(), BLOCKS, 10);
	run_at_least(operations);
}

/* Long enough for a 16-bit index to wrap. */
static void one_queue_for_all(void **state)
{
	(void)state;
	set_up(BLOCKS, wide_block(), 1, 12);
	run_at_least(MAX(operations / 50, 100000));
}

static void warps_split_among_small_queues(void **state)
{
	(void)state;
	set_up(16, 96, 4, 7);
	args.neighbours = 5;
	run_at_least(operations / 200 + 1);
}

static void deferred_work_overfills_a_ring(void **state)
{
	(void)state;
	set_up(4, 64, 2, 7);
	args.deferred = 4;
	run_at_least(10000);
}

static void giving_up_leaves_no_hole(void **state)
{
	uint64_t patience, posted = 0;

	(void)state;
	set_up(8, 80, 1, 8);
	patience = args.timeout_ns;
	nic->pause(true);
	for (args.timeout_ns = 0; args.timeout_ns <= GPUDX_MS; args.timeout_ns += GPUDX_MS)
		run_until(-ETIMEDOUT);
	args.timeout_ns = patience;
	*stop = ECONNABORTED;
	run_until(-ECONNABORTED);
	for (unsigned i = 0; i < blocks * threads; i++)
		posted += args.posters[i].posted;
	assert_in_range(posted, 64, 256);

	*stop = 0;
	nic->pause(false);
	run_until(0);
}

/* Some wait for room and some for a drain. None could finish its rounds. */
static void an_error_ends_every_waiter(void **state)
{
	(void)state;
	set_up(8, 64, 1, 8);
	args.rounds = 1000000;
	args.bad_step = STRESS_ROUND + 3;
	run_until(-EIO);
	for (unsigned i = 0; i < blocks * threads; i++)
		assert_int_equal(args.posters[i].error & nic->error_mask, nic->bad_key_error);
	assert_int_equal(args.posters[0].checked, STRESS_ROUND);
}

int stress_main(const struct stress_nic *chosen, int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(deferred_work_overfills_a_ring, tear_down),
		cmocka_unit_test_teardown(giving_up_leaves_no_hole, tear_down),
		cmocka_unit_test_teardown(an_error_ends_every_waiter, tear_down),
		cmocka_unit_test_teardown(warps_split_among_small_queues, tear_down),
		cmocka_unit_test_teardown(one_queue_for_all, tear_down),
		cmocka_unit_test_teardown(a_queue_for_each_block, tear_down),
	};
	struct cuda_context *context;
	struct error error;
	int failures;

	operations = argc == 2 || argc == 3 ? strtoull(argv[1], NULL, 10) : 0;
	if (!operations) {
		fprintf(stderr, "Usage: %s OPERATIONS [PATTERN]\n", argv[0]);
		return 2;
	}
	if (cuda_load(&error) < 0) {
		fprintf(stderr, "%s\n", error.message);
		return 3;
	}
	nic = chosen;
	setlinebuf(stdout);
	MUST(cuDevicePrimaryCtxRetain, &context, 0);
	MUST(cuCtxPushCurrent, context);
	MUST(cuModuleLoadData, &module, stress_kernels);
	MUST(cuStreamCreate, &stream, CUDA_STREAM_NON_BLOCKING);
	MUST(cuMemHostAlloc, (void **)&memory, MEMORY_BYTES, 0);

	cmocka_set_test_filter(argv[2]);
	failures = cmocka_run_group_tests_name(nic->kernel, tests, NULL, NULL);

	MUST(cuMemFreeHost, memory);
	MUST(cuStreamDestroy, stream);
	return failures != 0;
}
