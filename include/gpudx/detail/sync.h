/*
 * Atomics, a clock and a pause with one spelling for the CPU and the GPU, so that code that both
 * run is written once. An implementation detail of the other headers.
 *
 * `sys` operations pair with another processor, through pinned host memory; they are loads and
 * stores only, since PCIe hosts need not have atomics. `dev` operations stay on one processor.
 */
#ifndef GPUDX_SYNC_H
#define GPUDX_SYNC_H

#include <stdbool.h>
#include <stdint.h>
#if __STDC_HOSTED__
#include <time.h>
#endif

#ifdef __CUDACC__
#define GPUDX_INLINE static __host__ __device__ __forceinline__
#else
#define GPUDX_INLINE static inline __attribute__((always_inline, unused))
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#ifdef __CUDA_ARCH__

#define GPUDX_NO_UNROLL _Pragma("unroll 1")

#define GPUDX_LOAD_(name, type, order, ptx, reg)                                                   \
	GPUDX_INLINE type name(const type *p)                                                      \
	{                                                                                          \
		type value;                                                                        \
		asm volatile("ld." ptx " %0, [%1];" : "=" reg(value) : "l"(p) : "memory");         \
		return value;                                                                      \
	}
#define GPUDX_STORE_(name, type, order, ptx, reg)                                                  \
	GPUDX_INLINE void name(type *p, type value)                                                \
	{                                                                                          \
		asm volatile("st." ptx " [%0], %1;" ::"l"(p), reg(+value) : "memory");             \
	}

/* Two neighbours in one trip: loads of one line from host memory would go one after the other. */
GPUDX_INLINE void gpudx_sys_load_acquire2x32(const uint32_t *p, uint32_t *first, uint32_t *second)
{
	asm volatile("ld.acquire.sys.global.v2.u32 {%0, %1}, [%2];"
		     : "=r"(*first), "=r"(*second)
		     : "l"(p)
		     : "memory");
}

GPUDX_INLINE void gpudx_sys_load2x32(const uint32_t *p, uint32_t *first, uint32_t *second)
{
	asm volatile("ld.relaxed.sys.global.v2.u32 {%0, %1}, [%2];"
		     : "=r"(*first), "=r"(*second)
		     : "l"(p)
		     : "memory");
}

GPUDX_INLINE uint64_t gpudx_dev_sub_acquire64(uint64_t *p, uint64_t n)
{
	uint64_t old;

	asm volatile("atom.acquire.gpu.global.add.u64 %0, [%1], %2;"
		     : "=l"(old)
		     : "l"(p), "l"(0 - n)
		     : "memory");
	return old;
}

GPUDX_INLINE uint64_t gpudx_dev_or_acquire64(uint64_t *p, uint64_t bits)
{
	uint64_t old;

	asm volatile("atom.acquire.gpu.global.or.b64 %0, [%1], %2;"
		     : "=l"(old)
		     : "l"(p), "l"(bits)
		     : "memory");
	return old;
}

/* Earlier stores reach a device before later ones, whether to memory or to its registers. */
GPUDX_INLINE void gpudx_io_fence(void)
{
	asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* To a device's register: made once, whole, and never merged with another. */
GPUDX_INLINE void gpudx_io_store64(void *p, uint64_t value)
{
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
	asm volatile("st.mmio.relaxed.sys.global.u64 [%0], %1;" ::"l"(p), "l"(value) : "memory");
#else
	asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(p), "l"(value) : "memory");
#endif
}

GPUDX_INLINE bool gpudx_dev_cas64(uint64_t *p, uint64_t expected, uint64_t desired)
{
	return atomicCAS((unsigned long long *)p, expected, desired) == expected;
}

GPUDX_INLINE uint64_t gpudx_now(void)
{
	uint64_t ns;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
	return ns;
}

GPUDX_INLINE void gpudx_pause(void)
{
	__nanosleep(64);
}

/* About as long as a CPU takes to see a store and answer it. */
GPUDX_INLINE void gpudx_hold_back(void)
{
	for (long long start = clock64(); clock64() - start < 350;)
		;
}

/* A load from host memory takes a microsecond, which is pause enough. */
GPUDX_INLINE void gpudx_sys_pause(void)
{
}

#else

#define GPUDX_NO_UNROLL

#define GPUDX_LOAD_(name, type, order, ptx, reg)                                                   \
	GPUDX_INLINE type name(const type *p)                                                      \
	{                                                                                          \
		return __atomic_load_n(p, __ATOMIC_##order);                                       \
	}
#define GPUDX_STORE_(name, type, order, ptx, reg)                                                  \
	GPUDX_INLINE void name(type *p, type value)                                                \
	{                                                                                          \
		__atomic_store_n(p, value, __ATOMIC_##order);                                      \
	}

GPUDX_INLINE void gpudx_sys_load_acquire2x32(const uint32_t *p, uint32_t *first, uint32_t *second)
{
	*first = __atomic_load_n(&p[0], __ATOMIC_ACQUIRE);
	*second = __atomic_load_n(&p[1], __ATOMIC_ACQUIRE);
}

GPUDX_INLINE void gpudx_sys_load2x32(const uint32_t *p, uint32_t *first, uint32_t *second)
{
	gpudx_sys_load_acquire2x32(p, first, second);
}

GPUDX_INLINE uint64_t gpudx_dev_sub_acquire64(uint64_t *p, uint64_t n)
{
	return __atomic_fetch_sub(p, n, __ATOMIC_ACQUIRE);
}

GPUDX_INLINE uint64_t gpudx_dev_or_acquire64(uint64_t *p, uint64_t bits)
{
	return __atomic_fetch_or(p, bits, __ATOMIC_ACQUIRE);
}

GPUDX_INLINE void gpudx_io_fence(void)
{
#if defined(__x86_64__)
	__asm__ volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
	__asm__ volatile("dsb st" ::: "memory");
#elif defined(__riscv)
	__asm__ volatile("fence ow, ow" ::: "memory");
#else
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

GPUDX_INLINE void gpudx_io_store64(void *p, uint64_t value)
{
	__atomic_store_n((volatile uint64_t *)p, value, __ATOMIC_RELEASE);
}

GPUDX_INLINE bool gpudx_dev_cas64(uint64_t *p, uint64_t expected, uint64_t desired)
{
	return __atomic_compare_exchange_n(p, &expected, desired, false, __ATOMIC_RELAXED,
					   __ATOMIC_RELAXED);
}

#if __STDC_HOSTED__
GPUDX_INLINE uint64_t gpudx_now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return (uint64_t)t.tv_sec * 1000000000U + (uint64_t)t.tv_nsec;
}
#endif

GPUDX_INLINE void gpudx_pause(void)
{
#if defined(__x86_64__)
	__asm__ volatile("pause");
#elif defined(__aarch64__)
	__asm__ volatile("isb");
#endif
}

GPUDX_INLINE void gpudx_sys_pause(void)
{
	gpudx_pause();
}

GPUDX_INLINE void gpudx_hold_back(void)
{
}

#endif
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
GPUDX_LOAD_(gpudx_sys_load32,           uint32_t, RELAXED, "relaxed.sys.global.u32", "r")
GPUDX_LOAD_(gpudx_sys_load64,           uint64_t, RELAXED, "relaxed.sys.global.u64", "l")
GPUDX_LOAD_(gpudx_sys_load_acquire32,   uint32_t, ACQUIRE, "acquire.sys.global.u32", "r")
GPUDX_LOAD_(gpudx_sys_load_acquire64,   uint64_t, ACQUIRE, "acquire.sys.global.u64", "l")
GPUDX_LOAD_(gpudx_dev_load32,           uint32_t, RELAXED, "relaxed.gpu.global.u32", "r")
GPUDX_LOAD_(gpudx_dev_load64,           uint64_t, RELAXED, "relaxed.gpu.global.u64", "l")
GPUDX_LOAD_(gpudx_dev_load_acquire64,   uint64_t, ACQUIRE, "acquire.gpu.global.u64", "l")
GPUDX_STORE_(gpudx_sys_store32,         uint32_t, RELAXED, "relaxed.sys.global.u32", "r")
GPUDX_STORE_(gpudx_sys_store64,         uint64_t, RELAXED, "relaxed.sys.global.u64", "l")
GPUDX_STORE_(gpudx_sys_store_release8,  uint8_t,  RELEASE, "release.sys.global.u8",  "r")
GPUDX_STORE_(gpudx_sys_store_release64, uint64_t, RELEASE, "release.sys.global.u64", "l")
GPUDX_STORE_(gpudx_dev_store32,         uint32_t, RELAXED, "relaxed.gpu.global.u32", "r")
GPUDX_STORE_(gpudx_dev_store64,         uint64_t, RELAXED, "relaxed.gpu.global.u64", "l")
GPUDX_STORE_(gpudx_dev_store_release64, uint64_t, RELEASE, "release.gpu.global.u64", "l")
/* Passes on what was just acquired from another processor. A GPU has it in L2 by then. */
GPUDX_STORE_(gpudx_dev_pass_on32,       uint32_t, RELEASE, "relaxed.gpu.global.u32", "r")
/* clang-format on */

#undef GPUDX_LOAD_
#undef GPUDX_STORE_

#endif
