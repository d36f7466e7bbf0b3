/*
 * Enough of CUDA C++ to run kernels on one CPU thread, a fiber for each GPU thread. It checks
 * their logic and that barriers match up. It says nothing about the GPU's memory ordering.
 *
 * Blocks start in a shuffled order. A warp runs as far ahead of the others as barriers let it, and
 * so does a lane, so that a missing barrier shows.
 */
#pragma once

#include <type_traits>

/* A thread that waits lets the others run. */
#define gpudx_pause gpudx_cpu_pause
#define gpudx_sys_pause gpudx_cpu_sys_pause
#include <gpudx/detail/sync.h>
#undef gpudx_pause
#undef gpudx_sys_pause
#define gpudx_pause() __nanosleep(0)
#define gpudx_sys_pause() __nanosleep(0)

#include "tests/models/simt/intrinsics.h"

#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
/* One copy does for all blocks: they take turns only where a thread sleeps. */
#define __shared__ static

struct dim3 {
	unsigned x, y, z;
};

using uint3 = dim3;

constexpr int warpSize = 32;
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __nanosleep(unsigned ns);
int __syncthreads_count(int predicate);

/* What the lanes of a warp brought to a meeting. */
struct simt_meeting {
	uint64_t values[warpSize];
	uint32_t present, nonzero;
};

/* Waits for the lanes in `mask` that have not ended. */
const simt_meeting &simt_meet(uint32_t mask, uint64_t value);
unsigned simt_lane();

inline void __syncthreads()
{
	__syncthreads_count(0);
}

inline int __syncthreads_or(int predicate)
{
	return __syncthreads_count(predicate) != 0;
}

inline int __syncthreads_and(int predicate)
{
	return __syncthreads_count(!predicate) == 0;
}

inline void __syncwarp(unsigned mask = ~0U)
{
	simt_meet(mask, 0);
}

/* Lanes that have come to the same call: all of them, some, or each alone, as on a GPU. */
unsigned __activemask();

inline unsigned __ballot_sync(unsigned mask, int predicate)
{
	return simt_meet(mask, predicate != 0).nonzero & mask;
}

inline int __any_sync(unsigned mask, int predicate)
{
	return __ballot_sync(mask, predicate) != 0;
}

inline int __all_sync(unsigned mask, int predicate)
{
	return __ballot_sync(mask, !predicate) == 0;
}

template <class T>
uint64_t simt_bits(T value)
{
	uint64_t bits = 0;

	static_assert(sizeof(T) <= sizeof(bits));
	memcpy(&bits, &value, sizeof(value));
	return bits;
}

/* A lane that is not there gives junk. */
template <class T>
T simt_read(unsigned mask, T value, unsigned lane)
{
	const simt_meeting &m = simt_meet(mask, simt_bits(value));
	uint64_t bits = (m.present & mask) >> lane & 1 ? m.values[lane] : 0xdbdbdbdbdbdbdbdb;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize)
{
	return simt_read(mask, value, (simt_lane() & -width) + (lane & (width - 1)));
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize)
{
	return simt_read(mask, value, simt_lane() - (simt_lane() % width >= by ? by : 0));
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = warpSize)
{
	return simt_read(mask, value,
			 simt_lane() + (simt_lane() % width + by < (unsigned)width ? by : 0));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize)
{
	unsigned self = simt_lane(), other = self ^ bits;

	return simt_read(mask, value, other <= (self | (width - 1)) ? other : self);
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value)
{
	const simt_meeting &m = simt_meet(mask, simt_bits(value));
	unsigned same = 0;

	for (unsigned lane = 0; lane < warpSize; lane++)
		same |= (unsigned)(m.values[lane] == simt_bits(value)) << lane;
	return same & m.present & mask;
}

#define SIMT_REDUCE(name, result)                                                                  \
	template <class T>                                                                         \
	T __reduce_##name##_sync(unsigned mask, T a)                                               \
	{                                                                                          \
		static_assert(sizeof(T) == 4 && std::is_integral_v<T>);                            \
		const simt_meeting &m = simt_meet(mask, (uint32_t)a);                              \
		uint32_t others = m.present & mask & ~(1U << simt_lane());                         \
                                                                                                   \
		for (; others; others &= others - 1) {                                             \
			T b = (T)m.values[__builtin_ctz(others)];                                  \
                                                                                                   \
			a = result;                                                                \
		}                                                                                  \
		return a;                                                                          \
	}

SIMT_REDUCE(min, min(a, b))
SIMT_REDUCE(max, max(a, b))
SIMT_REDUCE(add, a + b)
SIMT_REDUCE(and, (a & b))
SIMT_REDUCE(or, a | b)
SIMT_REDUCE(xor, a ^ b)

/* Runs the grid to its end. Returns NULL, or what went wrong. */
const char *simt_run(unsigned blocks, dim3 shape, void (*kernel)(const void *), const void *args);

template <class Kernel>
const char *simt_run(unsigned blocks, dim3 shape, const Kernel &kernel)
{
	return simt_run(
		blocks, shape, [](const void *k) { (*(const Kernel *)k)(); }, &kernel);
}
