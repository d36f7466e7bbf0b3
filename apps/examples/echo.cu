/* A resident kernel sends each packet back to its source, until it is idle for a minute. */
#include <cstdio>
#include <cstdlib>

#include <gpudx/device.cuh>

/* Each warp takes one packet at a time, and all its threads copy it. */
static __global__ void echo(gpudx_descriptor rx, gpudx_descriptor tx, int *status)
{
	using gpudx::warp;
	gpudx_packet in, out;
	int r;

	while ((r = gpudx::recv<warp>(rx, in, 60 * GPUDX_SECOND, 1)) > 0) {
		gpudx_packet request = gpudx::share<warp>(rx, in, 0);

		r = gpudx::reserve<warp>(tx, out, GPUDX_SECOND, 1);
		if (r > 0) {
			gpudx_packet reply = gpudx::share<warp>(tx, out, 0);

			/* IPv6 can bring more than fits: such a reply is dropped and counted. */
			gpudx::copy<warp>(reply.data, request.data, min(request.size, reply.size));
			out.size = request.size;
			out.peer = request.peer;
			gpudx::send<warp>(tx, out, 1);
		}
		gpudx::release<warp>(rx, in, 1);
		if (r < 0)
			break;
	}
	if (warp::rank() == 0 && r != -ETIMEDOUT)
		atomicExch(status, r);
}

static void check(bool ok, const char *why)
{
	if (!ok) {
		fprintf(stderr, "echo: %s\n", why);
		exit(1);
	}
}

static void check(int r)
{
	check(r >= 0, gpudx_last_error());
}

static void check(cudaError_t r)
{
	check(r == cudaSuccess, cudaGetErrorString(r));
}

int main(int argc, char **argv)
{
	gpudx_queue_options options = {};
	gpudx_descriptor rx_descriptor, tx_descriptor;
	gpudx_tenant *tenant;
	gpudx_queue *rx, *tx;
	int status = 0, *gpu_status;

	options.size = sizeof(options);
	options.memory = GPUDX_MEMORY_GPU;
	check(gpudx_connect(nullptr, &tenant));
	check(gpudx_rx_open(tenant, argc > 1 ? argv[1] : "udp://127.0.0.1:4991", &options, &rx));
	options.from = rx;
	check(gpudx_tx_open(tenant, nullptr, &options, &tx));
	check(gpudx_queue_get_descriptor(rx, GPUDX_DESCRIPTOR_VERSION, &rx_descriptor));
	check(gpudx_queue_get_descriptor(tx, GPUDX_DESCRIPTOR_VERSION, &tx_descriptor));

	check(cudaMalloc(&gpu_status, sizeof(status)));
	check(cudaMemset(gpu_status, 0, sizeof(status)));
	echo<<<2, 128>>>(rx_descriptor, tx_descriptor, gpu_status);
	check(cudaGetLastError());
	/* This waits for the kernel. */
	check(cudaMemcpy(&status, gpu_status, sizeof(status), cudaMemcpyDeviceToHost));
	check(cudaFree(gpu_status));
	gpudx_disconnect(tenant);
	check(status == 0, gpudx_strerror(status));
	return 0;
}
