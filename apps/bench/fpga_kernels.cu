/* The kernels of the benchmark `fpga`. */
#include <gpudx/device.cuh>

#include "fpga.h"
#include "launch.h"

namespace
{

/* 16-byte loads in flight a thread. */
constexpr unsigned depth = 4;
constexpr uint32_t most_for_a_warp = 16 * KiB;

/* Whether any of this thread's share of the pairs is not the counter from `first` on. */
__device__ bool differs(const void *data, uint64_t first, uint32_t pairs, uint32_t rank,
			uint32_t threads)
{
	uint64_t wrong = 0;

	for (uint32_t base = rank; base < pairs; base += depth * threads) {
		ulonglong2 found[depth] = {};

#pragma unroll
		for (unsigned d = 0; d < depth; d++)
			if (base + d * threads < pairs)
				found[d] =
					static_cast<const ulonglong2 *>(data)[base + d * threads];
#pragma unroll
		for (unsigned d = 0; d < depth; d++) {
			uint64_t word = first + 2 * uint64_t{ base + d * threads };

			if (base + d * threads < pairs)
				wrong |= (found[d].x ^ word) | (found[d].y ^ (word + 1));
		}
	}
	return wrong;
}

template <class T>
__device__ void publish(T &word, T value)
{
	*static_cast<volatile T *>(&word) = value;
}

template <class Scope>
__global__ __launch_bounds__(1024) void read_counter(gpudx_descriptor rx, uint32_t size,
						     unsigned claim, fpga_tally *tally,
						     uint64_t timeout_ns)
{
	uint32_t checked = 0;
	gpudx_packet mine;
	int count;

	while ((count = gpudx::recv<Scope>(rx, mine, timeout_ns, claim)) > 0) {
		for (int i = 0; i < count; i++) {
			gpudx_packet buffer = gpudx::share<Scope>(rx, mine, i);
			uint32_t number = buffer.fpga.number;

			if (buffer.size != size ||
			    differs(buffer.data, uint64_t{ number } * (size / 8), size / 16,
				    Scope::rank(), Scope::size()))
				publish(tally->wrong, number + 1);
		}
		gpudx::release<Scope>(rx, mine, count);
		checked += count;
		if (Scope::rank() == 0)
			publish(tally->checked[(blockIdx.x * blockDim.x + threadIdx.x) / 32],
				checked);
	}
	if (count != -ECANCELED)
		publish(tally->status, count);
}

__global__ void check_counter(const void *data, uint64_t first, uint32_t pairs, fpga_tally *tally)
{
	if (differs(data, first, pairs, blockIdx.x * blockDim.x + threadIdx.x,
		    gridDim.x * blockDim.x))
		publish(tally->wrong, 1U);
}

} // namespace

void gpu_start_counter_reader(gpudx_descriptor rx, uint32_t size, fpga_tally *tally)
{
	bool is_small = size <= most_for_a_warp;
	auto *kernel = is_small ? read_counter<gpudx::warp> : read_counter<gpudx::block>;
	unsigned claim = settings.claim ? settings.claim : is_small ? most_for_a_warp / size : 1;

	kernel<<<(unsigned)settings.fpga_blocks, (unsigned)settings.threads, 0, gpu_stream>>>(
		rx, size, claim, tally, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching a kernel");
}

void gpu_upload_counter(void *to, const void *from, uint64_t first, uint64_t count,
			fpga_tally *tally)
{
	must_cuda(cudaMemcpyAsync(to, from, count * 8, cudaMemcpyHostToDevice, gpu_stream),
		  "copying to the GPU");
	if (tally)
		check_counter<<<128, 512, 0, gpu_stream>>>(to, first, (uint32_t)(count / 2), tally);
	must_cuda(cudaGetLastError(), "launching a kernel");
}

void gpu_await_upload(void)
{
	must_cuda(cudaStreamSynchronize(gpu_stream), "copying to the GPU");
}

void *gpu_device_alloc(size_t size)
{
	void *memory;

	must_cuda(cudaMalloc(&memory, size), "allocating GPU memory");
	return memory;
}

void gpu_device_free(void *memory)
{
	must_cuda(cudaFree(memory), "freeing GPU memory");
}
