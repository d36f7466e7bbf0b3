/* Moving layouts on the GPU. jobs.h describes the ways, and client/types/launch.c chooses. */
#include <gpudx/types.cuh>

#include "common/kernel.cuh"
#include "dataplane/types/settle.cuh"
#include "dataplane/types/tiles.cuh"
#include "dataplane/types/words.cuh"

/* Sparse words gain from every thread that an SM can hold, and the walk from half. */
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define FULL_SM JOB_THREADS, 8
#define HALF_SM JOB_THREADS, 4
#else
#define FULL_SM JOB_THREADS
#define HALF_SM JOB_THREADS
#endif

namespace
{

/* Calls `use` with a word of that width. */
template <class Use>
__device__ __forceinline__ void with_word(unsigned width, Use use)
{
	if (width == 16)
		use(uint4{});
	else if (width == 8)
		use(0ULL);
	else if (width == 4)
		use(0U);
	else if (width == 2)
		use(uint16_t{});
	else
		use(uint8_t{});
}

template <bool IsDeep>
__device__ __forceinline__ void run_batch(const batch_args &batch)
{
	uint32_t i = 0;

#pragma unroll
	for (uint32_t half = BATCH_JOBS / 2; half; half /= 2)
		if (blockIdx.x >= batch.starts[i + half])
			i += half;

	const words_job &job = batch.jobs[i];

	with_word(job.width, [&](auto word) {
		move_words<decltype(word), IsDeep>(job, batch.axes + job.first_axis,
						   blockIdx.x - batch.starts[i]);
	});
}

} // namespace

/* A kernel for each width takes fewer registers, and fewer misses of a cold instruction cache. */
#define WORDS_KERNELS(width, Word)                                                                 \
	GPUDX_KERNEL(types_words##width, words_args, FULL_SM)                                      \
	{                                                                                          \
		move_words<Word, false>(args.job, args.axes, blockIdx.x);                          \
	}                                                                                          \
	GPUDX_KERNEL(types_deep##width, words_args, JOB_THREADS)                                   \
	{                                                                                          \
		move_words<Word, true>(args.job, args.axes, blockIdx.x);                           \
	}

WORDS_KERNELS(1, uint8_t)
WORDS_KERNELS(2, uint16_t)
WORDS_KERNELS(4, uint32_t)
WORDS_KERNELS(8, uint2)
WORDS_KERNELS(16, uint4)

GPUDX_KERNEL(types_batch, batch_args, FULL_SM)
{
	run_batch<false>(args);
}

GPUDX_KERNEL(types_deep_batch, batch_args, JOB_THREADS)
{
	run_batch<true>(args);
}

GPUDX_KERNEL(types_tiles, tiles_args, JOB_THREADS)
{
	__shared__ uint4 room[TILE_ROOM / 16];
	void *tile = room;

	with_word(args.width,
		  [&](auto word) { move_tile(args, static_cast<decltype(word) *>(tile)); });
}

GPUDX_KERNEL(types_settle, settle_args, SETTLE_THREADS)
{
	__shared__ uint64_t room[SETTLE_BYTES / 8];

	if (args.width == 8)
		settle_window(args, room);
	else
		settle_window(args, reinterpret_cast<uint32_t *>(room));
}

GPUDX_KERNEL(types_walk, walk_args, HALF_SM)
{
	using gpudx::detail::in_layout;
	/*
	 * From both ends inwards: short runs are slow, and a triangle's would otherwise come last.
	 */
	uint64_t block = blockIdx.x % 2 ? gridDim.x - 1 - blockIdx.x / 2 : blockIdx.x / 2;
	uint64_t at = (block * JOB_THREADS + threadIdx.x) / 32 * args.span;

	gpudx::detail::move_span(in_layout{ args.to, args.to_offset },
				 in_layout{ args.from, args.from_offset }, at,
				 min(at + args.span, args.size), threadIdx.x % 32, 32);
}
