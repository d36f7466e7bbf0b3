/*
 * Enough of CUDA C++ to run kernels on one CPU thread, a fiber for each GPU thread. It checks
 * their logic and that barriers match up. It says nothing about the GPU's memory ordering.
 */
#pragma once

#include <algorithm>
#include <functional>

/* A thread that waits lets the others run. */
#define gpudx_pause gpudx_cpu_pause
#define gpudx_sys_pause gpudx_cpu_sys_pause
#include <gpudx/sync.h>
#undef gpudx_pause
#undef gpudx_sys_pause
#define gpudx_pause() __nanosleep(0)
#define gpudx_sys_pause() __nanosleep(0)

#define __device__
#define __global__
#define __forceinline__ inline
/* One copy does for all blocks: they take turns only where a thread sleeps. */
#define __shared__ static

using std::min;

struct dim3 {
	unsigned x, y, z;
};

using uint3 = dim3;

struct alignas(16) uint4 {
	uint32_t x, y, z, w;
};

struct ulonglong2 {
	uint64_t x, y;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __nanosleep(unsigned ns);
void __syncthreads();
void __syncwarp();
uint64_t __shfl_sync(unsigned mask, uint64_t value, int lane);

inline ulonglong2 make_ulonglong2(uint64_t x, uint64_t y)
{
	return { x, y };
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift)
{
	return (uint32_t)(((uint64_t)high << 32 | low) >> shift % 32);
}

inline uint32_t atomicAdd(uint32_t *word, uint32_t n)
{
	return __atomic_fetch_add(word, n, __ATOMIC_RELAXED);
}

inline void __threadfence_system()
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

/* Runs the grid to its end. Returns NULL, or what went wrong. */
const char *simt_run(unsigned blocks, dim3 shape, const std::function<void()> &kernel);
