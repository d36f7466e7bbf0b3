/* CUDA's vector types, and those of its functions that involve one thread. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <type_traits>

#define SIMT_VECTOR2(name, T)                                                                      \
	struct alignas(2 * sizeof(T)) name {                                                       \
		T x, y;                                                                            \
	};                                                                                         \
	inline name make_##name(T x, T y)                                                          \
	{                                                                                          \
		return { x, y };                                                                   \
	}
#define SIMT_VECTOR4(name, T)                                                                      \
	struct alignas(4 * sizeof(T)) name {                                                       \
		T x, y, z, w;                                                                      \
	};                                                                                         \
	inline name make_##name(T x, T y, T z, T w)                                                \
	{                                                                                          \
		return { x, y, z, w };                                                             \
	}

SIMT_VECTOR2(ushort2, uint16_t)
SIMT_VECTOR2(int2, int32_t)
SIMT_VECTOR2(uint2, uint32_t)
SIMT_VECTOR2(float2, float)
SIMT_VECTOR2(ulonglong2, uint64_t)
SIMT_VECTOR4(uchar4, uint8_t)
SIMT_VECTOR4(ushort4, uint16_t)
SIMT_VECTOR4(int4, int32_t)
SIMT_VECTOR4(uint4, uint32_t)
SIMT_VECTOR4(float4, float)

template <class A, class B, class T = std::common_type_t<A, B>>
T min(A a, B b)
{
	return (T)b < (T)a ? b : a;
}

template <class A, class B, class T = std::common_type_t<A, B>>
T max(A a, B b)
{
	return (T)b > (T)a ? b : a;
}

/* clang-format off */
inline int __popc(uint32_t x) { return __builtin_popcount(x); }
inline int __popcll(uint64_t x) { return __builtin_popcountll(x); }
inline int __ffs(int32_t x) { return __builtin_ffs(x); }
inline int __ffsll(int64_t x) { return __builtin_ffsll(x); }
inline int __clz(uint32_t x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(uint64_t x) { return x ? __builtin_clzll(x) : 64; }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return (uint64_t)a * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }

inline float __uint_as_float(uint32_t x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int32_t x) { return __builtin_bit_cast(float, x); }
inline uint32_t __float_as_uint(float x) { return __builtin_bit_cast(uint32_t, x); }
inline int32_t __float_as_int(float x) { return __builtin_bit_cast(int32_t, x); }
inline float __int2float_rn(int32_t x) { return (float)x; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }

template <class T> T __ldg(const T *p) { return *p; }
template <class T> T __ldcs(const T *p) { return *p; }
template <class T> T __ldcg(const T *p) { return *p; }
template <class T> T __ldcv(const T *p) { return *p; }
template <class T> void __stcs(T *p, std::decay_t<T> value) { *p = value; }
template <class T> void __stcg(T *p, std::decay_t<T> value) { *p = value; }

inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { abort(); }
/* clang-format on */

/* The n-th set bit from bit 0, counting from 1. */
inline uint32_t __fns(uint32_t mask, uint32_t /* base: 0 */, int n)
{
	while (--n > 0)
		mask &= mask - 1;
	return mask ? __builtin_ctz(mask) : ~0U;
}

inline uint32_t __brev(uint32_t x)
{
	x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
	x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
	return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector)
{
	uint64_t bytes = (uint64_t)high << 32 | low;
	uint32_t result = 0;

	for (int i = 0; i < 4; i++)
		result |= (uint32_t)(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
	return result;
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift)
{
	return (uint32_t)(((uint64_t)high << 32 | low) >> shift % 32);
}

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift)
{
	return (uint32_t)(((uint64_t)high << 32 | low) << shift % 32 >> 32);
}

/* Other processes may be adding too. */
template <class T>
T atomicAdd_system(T *word, std::decay_t<T> n)
{
	return __atomic_fetch_add(word, n, __ATOMIC_SEQ_CST);
}

/* Fibers take turns, and no atomic crosses PCIe, so plain loads and stores will do. */
#define SIMT_ATOMIC(name, result)                                                                  \
	template <class T>                                                                         \
	T name(T *word, std::decay_t<T> b)                                                         \
	{                                                                                          \
		T a = *word;                                                                       \
                                                                                                   \
		*word = result;                                                                    \
		return a;                                                                          \
	}

SIMT_ATOMIC(atomicAdd, a + b)
SIMT_ATOMIC(atomicSub, a - b)
SIMT_ATOMIC(atomicAnd, (a & b))
SIMT_ATOMIC(atomicOr, a | b)
SIMT_ATOMIC(atomicXor, a ^ b)
SIMT_ATOMIC(atomicMin, min(a, b))
SIMT_ATOMIC(atomicMax, max(a, b))
SIMT_ATOMIC(atomicInc, a >= b ? 0 : a + 1)
SIMT_ATOMIC(atomicExch, b)

template <class T>
T atomicCAS(T *word, std::decay_t<T> expected, std::decay_t<T> value)
{
	return atomicExch(word, *word == expected ? value : *word);
}
