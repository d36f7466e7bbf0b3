/* The kernels of the echo benchmark. */
#include <gpudx/device.cuh>

#include "launch.h"

namespace
{

using gpudx::warp;

/* Only the copy and the send lie between request and reply; the rest comes before or after. */
__global__ void echo(gpudx_descriptor rx, gpudx_descriptor tx, uint64_t timeout_ns)
{
	gpudx_packet request, reply;

	while (gpudx::reserve<warp>(tx, reply, timeout_ns, 1) == 1) {
		gpudx_packet to = gpudx::share<warp>(tx, reply, 0);
		int count = gpudx::recv<warp>(rx, request, timeout_ns, 1);
		gpudx_packet from = gpudx::share<warp>(rx, request, 0);

		if (count != 1 || from.size == 0 || from.size > to.size) {
			gpudx::release<warp>(rx, request, count);
			gpudx::release<warp>(tx, reply, 1);
			return;
		}
		gpudx::copy<warp>(to.data, from.data, from.size);
		reply.size = request.size;
		reply.peer = request.peer;
		gpudx::send<warp>(tx, reply, 1);
		gpudx::release<warp>(rx, request, 1);
	}
}

__global__ void bounce(bounce_box *box, uint64_t timeout_ns)
{
	uint64_t start = gpudx_now();

	for (uint32_t last = 0; last != BOUNCE_END && gpudx_now() - start < timeout_ns;) {
		uint32_t request = gpudx_sys_load_acquire32(&box->request);

		if (request == last)
			continue;
		box->payload_out = box->payload_in;
		gpudx_sys_store_release64(&box->reply, request);
		last = request;
	}
}

} // namespace

void gpu_start_echo(gpudx_descriptor rx, gpudx_descriptor tx)
{
	echo<<<1, 32, 0, gpu_stream>>>(rx, tx, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching the echo kernel");
}

void gpu_start_bounce(bounce_box *box)
{
	bounce<<<1, 1, 0, gpu_stream>>>(box, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching the bounce kernel");
}
