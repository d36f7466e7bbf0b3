/* fpga-echo URL GPU: a resident kernel sends back what it receives, until the input ends. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>

#include "tests/core/gpu/kernels.h"
#include "tests/harness/daemon.h"
#include "tests/models/cuda/model.h"

static void must(bool ok)
{
	if (!ok) {
		fprintf(stderr, "fpga-echo: %s\n", gpudx_last_error());
		exit(1);
	}
}

static void *stop_at_the_end(void *rx)
{
	while (getchar() != EOF)
		;
	gpudx_queue_stop(rx);
	return NULL;
}

static struct gpudx_descriptor announce(struct gpudx_queue *q)
{
	struct gpudx_queue_info info = info_of(q);

	printf("%s: %s\n", info.data, info.why);
	fflush(stdout);
	return descriptor_of(q);
}

#ifdef ON_MODELS
static const struct cuda_model *model;

static void prepare(struct job *job, int ordinal)
{
	static struct board board;
	static uint32_t ticket;

	model = load_cuda_model();
	model->set_device(ordinal);
	job->board = &board;
	job->ticket = &ticket;
}

static const char *run(const struct job *job)
{
	const char *error;

	model->run_kernels(true);
	error = run_kernel(job);
	model->run_kernels(false);
	return error;
}
#else
static void prepare(struct job *job, int ordinal)
{
	must(!cudaSetDevice(ordinal) &&
	     !cudaHostAlloc((void **)&job->board, sizeof(*job->board), cudaHostAllocMapped) &&
	     !cudaMalloc((void **)&job->ticket, sizeof(*job->ticket)));
}

#define run run_kernel
#endif

int main(int argc, char **argv)
{
	/* One block, so that the packets stay in order. */
	struct job job = { ECHO, BLOCK, .blocks = 1, .timeout_ns = 60 * GPUDX_SECOND };
	struct gpudx_queue *rx, *tx;
	pthread_t stopper;
	const char *error;

	must(argc == 3);
	prepare(&job, (int)strtol(argv[2], NULL, 10));
	must(gpudx_connect("echo", &tenant) == 0);
	must(gpudx_rx_open(tenant, argv[1], OPTIONS(.memory = GPUDX_MEMORY_GPU, SMALL_RING), &rx) ==
	     0);
	must(gpudx_tx_open(tenant, NULL,
			   OPTIONS(.memory = GPUDX_MEMORY_GPU, .slots = 32, .from = rx), &tx) == 0);
	job.rx = announce(rx);
	job.tx = announce(tx);
	must(pthread_create(&stopper, NULL, stop_at_the_end, rx) == 0);

	error = run(&job);
	if (error || job.board->status[0] != -ECANCELED) {
		fprintf(stderr, "fpga-echo: %s\n",
			error ? error : gpudx_strerror(job.board->status[0]));
		return 1;
	}
	pthread_join(stopper, NULL);
	gpudx_disconnect(tenant);
	return 0;
}
