/* restart-gpu: a resident kernel sends numbered packets back, and a GPU region keeps its words. */
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "tests/core/gpu/kernels.h"
#include "tests/models/cuda/model.h"
#include "tests/service/restart/far.h"

#define WORDS (256 * KiB)

static struct job blank;

static void check_cuda(cudaError_t error)
{
	if (error)
		failf("CUDA: %s", cudaGetErrorString(error));
}

static void run(const struct job *job, int status)
{
	const char *error = run_kernel(job);

	if (error)
		failf("the kernel failed: %s", error);
	if (job->board->status[0] != status)
		failf("the kernel ended with %d, not %d", job->board->status[0], status);
}

/* One block that works as one, so the packets stay in order. */
static void *echo(void *arg)
{
	const struct far *far = arg;
	struct job job = blank;

	job.kernel = ECHO;
	job.scope = BLOCK;
	job.rx = descriptor_of(far->rx);
	job.tx = descriptor_of(far->tx);
	run(&job, -ECANCELED);
	return NULL;
}

/* Adds each word's index to it, which must make `times` the index. */
static void add_and_check(struct gpudx_region *region, uint32_t times)
{
	static uint32_t copy[WORDS];
	struct job job = blank;

	job.kernel = ADD;
	job.count = WORDS;
	job.words = gpudx_region_data(region);
	run(&job, 0);
	check_cuda(cudaMemcpy(copy, job.words, sizeof(copy), cudaMemcpyDeviceToHost));
	for (uint32_t i = 0; i < WORDS; i++)
		if (copy[i] != times * i)
			failf("word %u of the region is %u, not %u", i, copy[i], times * i);
}

static struct gpudx_region *new_region(void)
{
	struct gpudx_region *region;

	assert_ok(gpudx_region_create(tenant, GPUDX_MEMORY_GPU, WORDS * sizeof(uint32_t), &region));
	add_and_check(region, 1);
	return region;
}

int main(void)
{
	struct far far = { udp_open("127.0.0.1"), .train = 8, .window = 96, .from_rx = true };
	struct gpudx_region *region;
	uint64_t gpu_bytes;
	pthread_t thread;

#ifdef ON_MODELS
	load_cuda_model()->run_kernels(true);
#endif
	blank = (struct job){ .blocks = 1, .timeout_ns = PATIENCE };
	check_cuda(cudaHostAlloc((void **)&blank.board, sizeof(*blank.board), cudaHostAllocMapped));
	check_cuda(cudaMalloc((void **)&blank.ticket, sizeof(*blank.ticket)));
	assert_ok(gpudx_connect("kernel", &tenant));
	region = new_region();
	gpu_bytes = daemon_usage().gpu_bytes;
	far.rx = open_rx(ANY_PORT, OPTIONS(.memory = GPUDX_MEMORY_GPU, .ring_bytes = MiB));
	far.tx = open_tx(NULL, OPTIONS(.memory = GPUDX_MEMORY_GPU, .slots = 256,
				       .max_packet = FAR_MAX_PACKET, .from = far.rx));
	if (pthread_create(&thread, NULL, echo, &far))
		failf("cannot start a thread");

	far_run(&far);

	gpudx_queue_stop(far.rx);
	pthread_join(thread, NULL);
	add_and_check(region, 2);
	if (gpu_bytes == 0 || daemon_usage().gpu_bytes != gpu_bytes)
		failf("the daemon has lost count of the region");
	gpudx_region_destroy(region);
	if (daemon_usage().gpu_bytes != 0)
		failf("the daemon still counts the region");
	new_region();
	gpudx_disconnect(tenant);
	return 0;
}
