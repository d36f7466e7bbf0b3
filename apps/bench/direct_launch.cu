#include "direct_kernels.cuh"
#include "launch.h"

namespace
{

struct kernels {
	void (*contest)(direct_run);
	void (*once)(direct_run);
};

template <class Nic, direct_method method>
constexpr kernels pair = { direct::contest<Nic, method>, direct::post_once<Nic, method> };

template <class Nic>
kernels kernels_of(direct_method method)
{
	const kernels all[] = { pair<Nic, DIRECT_POST>, pair<Nic, DIRECT_PUT>,
				pair<Nic, DIRECT_LOCKED>, pair<Nic, DIRECT_STORES>,
				pair<Nic, DIRECT_FENCED> };

	return all[method];
}

kernels kernels_of(direct_nic nic, direct_method method)
{
	return nic == DIRECT_MLX5 ? kernels_of<direct::mlx5>(method)
				  : kernels_of<direct::efa>(method);
}

__global__ void __launch_bounds__(DIRECT_MOST_THREADS, 1)
	keep_putting(const __grid_constant__ direct_puts p)
{
	const gpudx_how how = { blockIdx.x % p.q.channel_count, 0, p.timeout_ns, nullptr };
	uint64_t offset = (uint64_t)(blockIdx.x * blockDim.x + threadIdx.x) * DIRECT_PUT_BYTES;
	uint32_t group = ~0U >> (32 - min(blockDim.x, 32U));
	uint64_t count = 0, start = 0;
	int status;

	do {
		status = gpudx::put<gpudx::thread>(p.q, p.remote + offset, p.local + offset,
						   DIRECT_PUT_BYTES, how);
		if (status == 0 && p.flushes_each)
			status = gpudx::flush<gpudx::thread>(p.q, how);
		count++;
	} while (!__any_sync(group, status || gpudx_expired(&start, p.run_ns)));
	if (status == 0)
		status = gpudx::flush<gpudx::thread>(p.q, how);
	if (status)
		p.totals->status = status;
	direct::fetch_add(&p.totals->posted, count);
}

template <class Args>
cudaFuncAttributes attributes_of(void (*kernel)(Args))
{
	cudaFuncAttributes attributes;

	must_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
	return attributes;
}

template <class Args>
double timed(void (*kernel)(Args), unsigned blocks, const Args &args)
{
	cudaEvent_t start, end;
	float ms;

	/* Or the first launch would load it, inside the timed part. */
	attributes_of(kernel);
	must_cuda(cudaEventCreate(&start), "making an event");
	must_cuda(cudaEventCreate(&end), "making an event");
	must_cuda(cudaEventRecord(start, gpu_stream), "recording an event");
	kernel<<<blocks, args.threads, 0, gpu_stream>>>(args);
	must_cuda(cudaGetLastError(), "launching the posting kernel");
	must_cuda(cudaEventRecord(end, gpu_stream), "recording an event");
	must_cuda(cudaEventSynchronize(end), "running the posting kernel");
	must_cuda(cudaEventElapsedTime(&ms, start, end), "reading the time");
	cudaEventDestroy(start);
	cudaEventDestroy(end);
	return ms / 1e3;
}

} // namespace

double gpu_run_direct(direct_nic nic, direct_method method, const direct_run *run)
{
	return timed(kernels_of(nic, method).contest, direct::nic_blocks(*run) + run->blocks, *run);
}

int gpu_direct_registers(direct_nic nic, direct_method method)
{
	return attributes_of(kernels_of(nic, method).once).numRegs;
}

double gpu_run_puts(const direct_puts *puts)
{
	return timed(keep_putting, puts->blocks, *puts);
}
