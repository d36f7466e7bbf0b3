#include "datatype_device.h"

#include "launch.h"

namespace
{

constexpr unsigned threads = 256;
constexpr size_t flush_bytes = 256 * MiB;
constexpr int64_t most_copies = 64;

/* Long enough for the host to queue a run, so that its interval holds only the GPU's time. */
constexpr long long head_start_cycles = 300000;

__device__ struct tally total;

__global__ void nothing()
{
}

__global__ void wait_for_host()
{
	for (long long start = clock64(); clock64() - start < head_start_cycles;)
		continue;
}

__global__ void flush(uint4 *memory)
{
	memory[blockIdx.x * threads + threadIdx.x] = { 1, 1, 1, 1 };
}

__device__ void add(unsigned long long *sum, unsigned long long amount)
{
	if (amount)
		atomicAdd(sum, amount);
}

__global__ void sweep_all(struct sweep sweep, uint64_t steps)
{
	struct tally mine = {};
	unsigned stride = gridDim.x * threads;

	for (uint64_t i = blockIdx.x * threads + threadIdx.x; i < steps; i += stride)
		sweep_step(&sweep, i, &mine);
	add(&total.wrong, mine.wrong);
	add(&total.units, mine.units);
	add(&total.sectors, mine.sectors);
	add(&total.partial, mine.partial);
}

void finish(const char *what)
{
	must_cuda(cudaGetLastError(), what);
	must_cuda(cudaStreamSynchronize(gpu_stream), what);
}

void *allocate(size_t size, bool pinned)
{
	void *memory;

	must_cuda(pinned ? cudaHostAlloc(&memory, size, cudaHostAllocMapped)
			 : cudaMalloc(&memory, size),
		  "allocating memory (try a larger 'shrink')");
	return memory;
}

void release(void *memory, bool pinned)
{
	must_cuda(pinned ? cudaFreeHost(memory) : cudaFree(memory), "freeing memory");
}

void *stream()
{
	return gpu_stream;
}

void copy(void *to, const void *from, size_t size)
{
	must_cuda(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, gpu_stream), "copying");
}

void launch_nothing(const void *)
{
	nothing<<<1, 32, 0, gpu_stream>>>();
}

/* How many of a part's loops one call covers, or 0. */
int loops_in_a_call(const struct part &part)
{
	auto rows = part.loops[0], planes = part.loops[1];

	if (part.entries || rows.stride < part.block || rows.stride > INT32_MAX)
		return 0;
	return planes.stride >= rows.count * rows.stride && planes.stride % rows.stride == 0 ? 2
											     : 1;
}

int64_t bytes_in_a_call(const struct part &part)
{
	return part.block * part.loops[0].count *
	       (loops_in_a_call(part) == 2 ? part.loops[1].count : 1);
}

void copy_box(const struct part &part, char *spread, char *packed, bool unpack)
{
	size_t width = part.block, rows = part.loops[0].count, pitch = part.loops[0].stride;
	bool flat = loops_in_a_call(part) == 1;
	cudaPitchedPtr there = { spread, pitch, width, flat ? rows : part.loops[1].stride / pitch };
	cudaPitchedPtr here = { packed, width, width, rows };
	cudaMemcpy3DParms box = {};

	box.srcPtr = unpack ? here : there;
	box.dstPtr = unpack ? there : here;
	box.extent = { width, rows, static_cast<size_t>(part.loops[1].count) };
	box.kind = cudaMemcpyDeviceToDevice;
	if (flat)
		cudaMemcpy2DAsync(box.dstPtr.ptr, box.dstPtr.pitch, box.srcPtr.ptr,
				  box.srcPtr.pitch, width, rows, box.kind, gpu_stream);
	else
		cudaMemcpy3DAsync(&box, gpu_stream);
}

bool copy_rows(const struct shape *shape, char *buffer, char *packed, bool unpack)
{
	const struct part *end = shape->parts + shape->count;
	int64_t at = 0;

	for (const struct part *part = shape->parts; part < end; part++)
		if (!loops_in_a_call(*part) || part->size / bytes_in_a_call(*part) > most_copies)
			return false;
	for (const struct part *part = shape->parts; part < end; part++)
		for (int64_t last = at + part->size; at < last; at += bytes_in_a_call(*part))
			copy_box(*part, buffer + shape_place(shape, at), packed + at, unpack);
	return cudaGetLastError() == cudaSuccess;
}

struct tally run_sweep(const struct sweep *sweep, uint64_t steps)
{
	struct tally tally = {};

	must_cuda(cudaMemcpyToSymbolAsync(total, &tally, sizeof(tally), 0, cudaMemcpyHostToDevice,
					  gpu_stream),
		  "starting a check");
	sweep_all<<<2048, threads, 0, gpu_stream>>>(*sweep, steps);
	must_cuda(cudaMemcpyFromSymbolAsync(&tally, total, sizeof(tally), 0, cudaMemcpyDeviceToHost,
					    gpu_stream),
		  "checking");
	finish("checking");
	return tally;
}

void time_runs(action *run, const void *arg, bool cold, unsigned runs, double *us)
{
	static cudaEvent_t events[MAX_TIMED][2];
	static uint4 *dirt;

	if (!dirt) {
		dirt = static_cast<uint4 *>(allocate(flush_bytes, false));
		for (auto &pair : events)
			for (auto &event : pair)
				must_cuda(cudaEventCreate(&event), "making an event");
	}
	for (unsigned i = 0; i < runs; i++) {
		wait_for_host<<<1, 1, 0, gpu_stream>>>();
		if (cold)
			flush<<<flush_bytes / sizeof(*dirt) / threads, threads, 0, gpu_stream>>>(
				dirt);
		must_cuda(cudaEventRecord(events[i][0], gpu_stream), "starting a run");
		run(arg);
		must_cuda(cudaEventRecord(events[i][1], gpu_stream), "ending a run");
	}
	finish("running");
	for (unsigned i = 0; i < runs; i++) {
		float ms;

		must_cuda(cudaEventElapsedTime(&ms, events[i][0], events[i][1]), "reading a time");
		us[i] = 1000.0 * ms;
	}
}

} // namespace

const struct device gpu_device = {
	allocate, release, stream, copy, launch_nothing, copy_rows, run_sweep, time_runs,
};
