/* The model of libcuda runs kernels rightly, and catches the mistakes that it is there to catch. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/frames/gpu.h"
#include "tests/harness/daemon.h"
#include "tests/harness/pattern.h"
#include "tests/models/cuda/probes.h"

static uint32_t numbers[7 * 1000];
static uint64_t on_gpu;

static void launch(const char *name, unsigned blocks, unsigned threads, struct probe_args args)
{
	struct cuda_function *function;
	struct cuda_module *module;

	assert_cuda(cuModuleLoadData, &module, "");
	assert_cuda(cuModuleGetFunction, &function, module, name);
	assert_cuda(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, NULL,
		    (void *[]){ &args }, NULL);
}

TEST(warps_and_blocks_work_together)
{
	uint32_t *sums, sum = 0;

	assert_cuda(cuMemHostAlloc, (void **)&sums, sizeof(numbers), 0);
	launch("probe_scan", 7, 1024, (struct probe_args){ (uintptr_t)sums, on_gpu, 1000 });
	assert_int_equal(cuda.cuCtxSynchronize(), 0);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		sum = (i % 1000 ? sum : 0) + numbers[i];
		assert_int_equal(sums[i], sum);
	}
	assert_cuda(cuMemFreeHost, sums);
}

TEST(work_runs_late_and_in_order)
{
	struct cuda_event *event;
	unsigned waits = 0;
	uint64_t middle;
	uint32_t *out;

	assert_cuda(cuEventCreate, &event, CUDA_EVENT_NO_TIMING);
	assert_cuda(cuMemHostAlloc, (void **)&out, 16, 0);
	assert_cuda(cuMemAlloc, &middle, 16);
	gpu_download(out, middle, 16);
	assert_int_not_equal(*out, 0);
	for (uint64_t i = 0; i < 20; i++) {
		launch("probe_copy", 1, 32, (struct probe_args){ middle, on_gpu + 16 * i, 1 });
		assert_cuda(cuMemcpyDtoHAsync, out, middle, 16, NULL);
		assert_cuda(cuEventRecord, event, NULL);
		for (; cuda.cuEventQuery(event) == CUDA_NOT_READY; waits++)
			assert_int_not_equal(*out, numbers[4 * i]);
		assert_memory_equal(out, &numbers[4 * i], 16);
	}
	assert_true(waits > 0);
	assert_cuda(cuMemFree, middle);
	assert_cuda(cuMemFreeHost, out);
	assert_cuda(cuEventDestroy, event);
}

/* The signal that ends a child which runs the kernel or, without one, reads `from` itself. */
static int fate(const char *kernel, struct probe_args args)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		for (int number = 1; number < SIGSYS; number++)
			signal(number, SIG_DFL);
		if (!kernel)
			_exit(*(volatile char *)args.from);
		launch(kernel, 1, 32, args);
		_exit(cuda.cuCtxSynchronize());
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

TEST(mistakes_are_fatal)
{
	uint64_t last = on_gpu + sizeof(numbers) - 16;
	autofree void *pageable = aligned_alloc(16, 16);

	assert_int_equal(fate("probe_copy", (struct probe_args){ on_gpu, last, 1 }), 0);
	assert_int_equal(fate("probe_copy", (struct probe_args){ on_gpu, last, 2 }), SIGABRT);
	assert_int_equal(fate("probe_copy", (struct probe_args){ (uintptr_t)pageable, last, 1 }),
			 SIGABRT);
	assert_int_not_equal(fate("probe_copy", (struct probe_args){ on_gpu + 8, last, 1 }), 0);
	assert_int_equal(fate("probe_deadlock", (struct probe_args){ .count = 32 }), 0);
	assert_int_equal(fate("probe_deadlock", (struct probe_args){ .count = 5 }), SIGABRT);
	assert_int_equal(fate(NULL, (struct probe_args){ .from = on_gpu }), SIGSEGV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(warps_and_blocks_work_together),
		cmocka_unit_test(work_runs_late_and_in_order),
		cmocka_unit_test(mistakes_are_fatal),
	};
	int failed;

	load_cuda_model();
	gpu_start();
	for (uint32_t i = 0; i < ARRAY_SIZE(numbers); i++)
		numbers[i] = scramble(i + 1);
	on_gpu = gpu_upload(numbers, sizeof(numbers));
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	cuda.cuMemFree(on_gpu);
	return failed;
}
