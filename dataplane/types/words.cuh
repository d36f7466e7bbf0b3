/* Moving words whose places follow from their numbers: see jobs.h. */
#pragma once

#include "dataplane/types/jobs.h"

/* Returns the quotient and leaves the remainder. */
template <class Divisor>
__device__ __forceinline__ uint32_t divide(uint32_t &n, const Divisor &by)
{
	uint32_t quotient = (__umulhi(n, by.magic) + n) >> by.shift;

	n -= quotient * by.value;
	return quotient;
}

__device__ __forceinline__ int32_t run_of(const int32_t *table, uint32_t digit)
{
	run_marks marks = *(reinterpret_cast<const run_marks *>(table) - 1 - digit / 32);

	return marks.before + __popc(marks.starts << (31 - digit % 32));
}

template <class Word, unsigned Depth>
__device__ __forceinline__ void place(Word *(&at)[Depth], char *first,
				      const uint32_t (&index)[Depth], uint32_t start,
				      const axis *axes, unsigned axis_count, int32_t last_stride)
{
	uint32_t number[Depth];
	int64_t offset[Depth] = {};

#pragma unroll
	for (unsigned i = 0; i < Depth; i++)
		number[i] = start + index[i];
#pragma unroll 1
	for (const axis *a = axes; a < axes + axis_count; a++) {
		uint32_t digit[Depth];

#pragma unroll
		for (unsigned i = 0; i < Depth; i++) {
			digit[i] = number[i];
			number[i] = divide(digit[i], *a);
		}
		if (a->has_runs) {
#pragma unroll
			for (unsigned i = 0; i < Depth; i++)
				digit[i] += (uint32_t)__ldg(a->table + run_of(a->table, digit[i]));
		} else if (a->table) {
#pragma unroll
			for (unsigned i = 0; i < Depth; i++)
				digit[i] = (uint32_t)__ldg(a->table + digit[i]);
		}
#pragma unroll
		for (unsigned i = 0; i < Depth; i++)
			offset[i] += (int64_t)(int32_t)digit[i] * a->stride;
	}
#pragma unroll
	for (unsigned i = 0; i < Depth; i++)
		at[i] = reinterpret_cast<Word *>(first) + offset[i] +
			(int64_t)(int32_t)number[i] * last_stride;
}

__device__ __forceinline__ void fetch_line([[maybe_unused]] const void *address)
{
#ifdef __CUDA_ARCH__
	asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

template <class Word, bool IsDeep>
__device__ __forceinline__ void move_words(const words_job &job, const axis *axes, uint32_t block)
{
	constexpr unsigned depth = IsDeep ? WORDS_DEPTH(sizeof(Word)) : 1;
	/* A warp's words lie together, so that it fills the sectors that they share at once. */
	uint32_t lane = threadIdx.x % 32, index[depth];
	uint32_t mine = (block * JOB_THREADS + threadIdx.x - lane) * depth + lane;
	Word *at[depth], words[depth];

	if (mine >= job.count)
		return;
		/* Words past the end repeat the last, which spares every load a test. */
#pragma unroll
	for (unsigned i = 0; i < depth; i++)
		index[i] = min(mine + i * 32, job.count - 1);

	place(at, job.from, index, job.from_start, axes + job.to_axes, job.from_axes,
	      job.from_stride);
#pragma unroll
	for (unsigned i = 0; i < depth; i++)
		words[i] = *at[i];

	place(at, job.to, index, job.to_start, axes, job.to_axes, job.to_stride);
	if (job.store == STORE_FETCHED) {
#pragma unroll
		for (unsigned i = 0; i < depth; i++)
			fetch_line(at[i]);
	}
#pragma unroll
	for (unsigned i = 0; i < depth; i++) {
		if (mine + i * 32 >= job.count)
			break;
		if (!IsDeep && job.store == STORE_ONCE)
			__stcs(at[i], words[i]);
		else
			*at[i] = words[i];
	}
}
