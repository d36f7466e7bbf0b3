/* Transposing through shared memory, so that both sides use whole lines: see jobs.h. */
#pragma once

#include "dataplane/types/words.cuh"

/* A thread's column of a tile, and the first of the rows that it takes there. */
struct spot {
	uint32_t word, element, row;
};

__device__ __forceinline__ spot my_spot(const divisor &element, const tile_side &side)
{
	spot s = { threadIdx.x, 0, 0 };

	s.element = divide(s.word, element);
	s.row = divide(s.element, side.length);
	return s;
}

/* Moves to this block's tile on an axis, and returns how much of it lies within the axis. */
template <class Word>
__device__ __forceinline__ uint32_t seek(Word *&to, const Word *&from, uint32_t &block,
					 const tile_axis &axis, uint32_t length)
{
	uint32_t first = block;

	block = divide(first, axis.tiles);
	first *= length;
	to += first * axis.to;
	from += first * axis.from;
	return min(length, axis.count - first);
}

template <class Word>
__device__ __forceinline__ void move_tile(const tiles_args &args, Word *tile)
{
	constexpr unsigned depth = TILE_DEPTH(sizeof(Word));
	auto *to = reinterpret_cast<Word *>(args.to);
	const auto *from = reinterpret_cast<const Word *>(args.from);
	uint32_t block = blockIdx.x, element = args.element.value;
	uint32_t width = seek(to, from, block, args.x, args.read.length.value);
	uint32_t height = seek(to, from, block, args.y, args.write.length.value);
	Word words[depth] = {};

#pragma unroll 1
	for (uint32_t i = 0; i < args.outer_count; i++)
		seek(to, from, block, args.outer[i], 1);

	spot s = my_spot(args.element, args.read);
	uint32_t step = args.read.rows, rows = s.element < width && s.row < step ? height : 0;
	uint32_t slot = s.row * args.pitch + s.element * element + s.word;

	from += s.element * args.x.from + s.row * args.y.from + s.word;
#pragma unroll
	for (unsigned i = 0; i < depth; i++, from += step * args.y.from)
		if (s.row + i * step < rows)
			words[i] = *from;
#pragma unroll
	for (unsigned i = 0; i < depth; i++)
		if (s.row + i * step < rows)
			tile[slot + i * step * args.pitch] = words[i];
	__syncthreads();

	s = my_spot(args.element, args.write);
	step = args.write.rows;
	rows = s.element < height && s.row < step ? width : 0;
	slot = s.element * args.pitch + s.word;
	to += s.element * args.y.to + s.row * args.x.to + s.word;
#pragma unroll 4
	for (uint32_t row = s.row; row < rows; row += step, to += step * args.x.to)
		*to = tile[slot + row * element];
}
