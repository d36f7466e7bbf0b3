#include "frames_kernels.h"

#include <cuda_fp16.h>

#include "launch.h"

namespace
{

constexpr unsigned threads = 256;
constexpr unsigned loads = 4; /* that a thread of the baseline has in flight */

__device__ uint32_t wrong_place;

/* A warp for each packet. */
__global__ void write_packets(struct signal signal, uint32_t *packets, uint64_t first,
			      uint32_t count)
{
	uint32_t packet = blockIdx.x * (threads / 32) + threadIdx.x / 32;
	uint32_t words = signal_size(&signal) / 4;
	uint64_t number = signal_arrival(&signal, first + packet);

	for (uint32_t i = threadIdx.x % 32; packet < count && i < words; i += 32)
		packets[size_t{ packet } * words + i] = signal_word(&signal, number, i);
}

/* A block for each place. */
__global__ void check_frame(struct signal signal, const char *frame, uint64_t first, uint32_t steps)
{
	uint64_t number = signal_at(&signal, first, steps, blockIdx.x);
	const char *place = frame + blockIdx.x * signal_output(&signal);

	for (uint32_t i = threadIdx.x; i < signal_elements(&signal); i += blockDim.x)
		if (!signal_holds(&signal, number, place, i))
			wrong_place = blockIdx.x + 1;
}

__device__ uint32_t two_halves(uint32_t bytes)
{
	__half2 pair = __floats2half2_rn(fmaf(bytes & 0xff, 1 / 35.5F, -127.5F / 35.5F),
					 fmaf(bytes >> 8 & 0xff, 1 / 35.5F, -127.5F / 35.5F));

	return *reinterpret_cast<uint32_t *>(&pair);
}

/* Either way a thread stores 16 bytes at once, beside its neighbour's. */
__device__ uint4 convert(uint4 raw)
{
	return raw;
}

__device__ uint4 convert(uint2 bytes)
{
	return { two_halves(bytes.x), two_halves(bytes.x >> 16), two_halves(bytes.y),
		 two_halves(bytes.y >> 16) };
}

/* A payload has 2^`unit_bits` units, and the frame has `steps`. */
template <class unit>
__global__ void __launch_bounds__(threads)
	reorder(uint4 *__restrict__ frame, const char *__restrict__ packets, uint32_t size,
		uint32_t unit_bits, uint32_t steps)
{
	uint32_t first = blockIdx.x * threads * loads + threadIdx.x, mask = (1U << unit_bits) - 1;
	uint4 headers[loads];
	unit units[loads];

#pragma unroll
	for (unsigned i = 0; i < loads; i++) {
		uint32_t index = first + i * threads;
		const char *packet = packets + size_t{ index >> unit_bits } * size;

		headers[i] = *reinterpret_cast<const uint4 *>(packet);
		units[i] = reinterpret_cast<const unit *>(packet + VDIF_HEADER)[index & mask];
	}
#pragma unroll
	for (unsigned i = 0; i < loads; i++) {
		uint32_t step = (headers[i].x - VDIF_START) * VDIF_RATE + (headers[i].y & 0xffffff);
		size_t slot = (headers[i].w >> 16 & 0x3ff) * steps + (step & (steps - 1));

		frame[slot << unit_bits | ((first + i * threads) & mask)] = convert(units[i]);
	}
}

template <class unit>
void launch_reorder(const struct signal *signal, void *frame, const void *packets, uint32_t count)
{
	uint32_t units = signal->payload / sizeof(unit);

	reorder<unit><<<size_t{ count } * units / threads / loads, threads, 0, gpu_stream>>>(
		static_cast<uint4 *>(frame), static_cast<const char *>(packets),
		signal_size(signal), __builtin_ctz(units), count / signal->channels);
}

void finish(const char *what)
{
	must_cuda(cudaGetLastError(), what);
	must_cuda(cudaStreamSynchronize(gpu_stream), what);
}

} // namespace

void *gpu_alloc(size_t size)
{
	void *memory;

	must_cuda(cudaMalloc(&memory, size), "allocating GPU memory (try a smaller 'feed')");
	return memory;
}

void gpu_free(void *memory)
{
	must_cuda(cudaFree(memory), "freeing GPU memory");
}

void gpu_pin(void *memory, size_t size)
{
	must_cuda(cudaHostRegister(memory, size, cudaHostRegisterPortable | cudaHostRegisterMapped),
		  "pinning memory");
}

void gpu_unpin(void *memory)
{
	must_cuda(cudaHostUnregister(memory), "unpinning memory");
}

void gpu_copy(void *to, const void *from, size_t size)
{
	must_cuda(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, gpu_stream), "copying");
	finish("copying");
}

void gpu_write_packets(const struct signal *signal, void *packets, uint64_t first, uint32_t count)
{
	write_packets<<<count / (threads / 32) + 1, threads, 0, gpu_stream>>>(
		*signal, static_cast<uint32_t *>(packets), first, count);
	finish("writing packets");
}

uint32_t gpu_check_frame(const struct signal *signal, const void *frame, uint64_t first,
			 uint32_t steps)
{
	uint32_t places = steps * signal_step_packets(signal), wrong = 0;
	unsigned width = signal->payload < 4 * KiB ? 64 : threads;

	check_frame<<<places, width, 0, gpu_stream>>>(*signal, static_cast<const char *>(frame),
						      first, steps);
	must_cuda(cudaMemcpyFromSymbolAsync(&wrong, wrong_place, sizeof(wrong), 0,
					    cudaMemcpyDeviceToHost, gpu_stream),
		  "checking a frame");
	finish("checking a frame");
	return wrong;
}

void gpu_reorder(const struct signal *signal, void *frame, const void *packets, uint32_t count)
{
	if (signal->convert == GPUDX_SAMPLE_RAW)
		launch_reorder<uint4>(signal, frame, packets, count);
	else
		launch_reorder<uint2>(signal, frame, packets, count);
	finish("running the baseline");
}
