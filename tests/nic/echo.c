/* nic-echo URL DELAY_NS: a resident kernel, on the models, answers until its input ends. */
#include <pthread.h>
#include <stdio.h>

#include "tests/core/gpu/kernels.h"
#include "tests/harness/daemon.h"
#include "tests/models/cuda/model.h"

static void must(bool ok)
{
	if (!ok) {
		fprintf(stderr, "nic-echo: %s\n", gpudx_last_error());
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

int main(int argc, char **argv)
{
	static struct board board;
	static uint32_t ticket;
	struct gpudx_queue_options options = { .size = sizeof(options),
					       .memory = GPUDX_MEMORY_GPU,
					       .ring_bytes = MiB };
	struct job job = { ECHO,
			   WARP,
			   .blocks = 1,
			   .timeout_ns = 60 * GPUDX_SECOND,
			   .board = &board,
			   .ticket = &ticket };
	const struct cuda_model *model = load_cuda_model();
	struct gpudx_queue *rx, *tx;
	pthread_t stopper;

	must(argc == 3 && gpudx_connect("echo", &tenant) == 0);
	job.count = (uint32_t)strtoul(argv[2], NULL, 10);
	must(gpudx_rx_open(tenant, argv[1], &options, &rx) == 0);
	options.from = rx;
	options.max_packet = 2048;
	must(gpudx_tx_open(tenant, NULL, &options, &tx) == 0);
	must(gpudx_queue_get_descriptor(rx, GPUDX_DESCRIPTOR_VERSION, &job.rx) == 0);
	must(gpudx_queue_get_descriptor(tx, GPUDX_DESCRIPTOR_VERSION, &job.tx) == 0);
	must(pthread_create(&stopper, NULL, stop_at_the_end, rx) == 0);

	model->run_kernels(true);
	must(!run_kernel(&job) && board.status[0] == -ECANCELED);
	model->run_kernels(false);
	pthread_join(stopper, NULL);
	gpudx_disconnect(tenant);
	return 0;
}
