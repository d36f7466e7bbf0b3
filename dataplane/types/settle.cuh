/* Putting a window of packed words in order: see jobs.h. */
#pragma once

#include "dataplane/types/jobs.h"

template <class Word>
__device__ __forceinline__ void settle_window(const settle_args &args, Word *room)
{
	constexpr uint32_t window = SETTLE_BYTES / sizeof(Word), depth = window / SETTLE_THREADS;
	/* The last windows first, as those were written last. */
	uint32_t block = gridDim.x - 1 - blockIdx.x;
	uint32_t first = block % args.windows * window, count = min(window, args.count - first);
	Word *words =
		reinterpret_cast<Word *>(args.first + block / args.windows * args.stride) + first;
	uint16_t sources[depth] = {};

#pragma unroll
	for (uint32_t i = 0, at = threadIdx.x; i < depth; i++, at += SETTLE_THREADS) {
		/* Past the end it reads the last word again, which lets all loads go at once. */
		room[at] = words[min(at, count - 1)];
		sources[i] = __ldg(args.sources + first + min(at, count - 1));
	}
	__syncthreads();
#pragma unroll
	for (uint32_t i = 0, at = threadIdx.x; i < depth; i++, at += SETTLE_THREADS)
		if (at < count)
			words[at] = room[sources[i]];
}
