/*
 * Packing and unpacking inside a kernel, with a layout from gpudx_view_get_layout(). Scopes are as
 * in <gpudx/device.cuh>: all their threads make the call together, with the same arguments. The
 * calls do not synchronise the scope, and ranges must lie within the layouts.
 *
 *	gpudx::pack<gpudx::block>(face, 0, packet.data, face.size);
 */
#ifndef GPUDX_TYPES_CUH
#define GPUDX_TYPES_CUH

#include <gpudx/detail/walk.h>
#include <gpudx/device.cuh>
#include <gpudx/types.h>

namespace gpudx
{

namespace detail
{

/* Both kinds of place say where byte `i` of a move lies, and how many follow it in a row. */
struct in_layout {
	const gpudx_layout &layout;
	uint64_t offset;

	__device__ gpudx_run operator()(uint64_t i) const
	{
		return gpudx_locate(&layout, offset + i);
	}
	__device__ uint32_t alignment() const
	{
		return layout.word | (uint32_t)(uintptr_t)layout.first | (uint32_t)offset;
	}
};

struct in_row {
	char *first;

	__device__ gpudx_run operator()(uint64_t i) const
	{
		return { first + i, ~0ULL };
	}
	__device__ uint32_t alignment() const
	{
		return (uint32_t)(uintptr_t)first;
	}
};

constexpr unsigned move_depth = 4;

__device__ __forceinline__ uint4 from_next_lane(uint4 word, uint32_t lane)
{
	int next = (int)(lane + 1) % 32;

	return make_uint4(__shfl_sync(~0U, word.x, next), __shfl_sync(~0U, word.y, next),
			  __shfl_sync(~0U, word.z, next), __shfl_sync(~0U, word.w, next));
}

/* The 16 bytes that start `skew` bytes into `low`. */
__device__ __forceinline__ uint4 cut(uint4 low, uint4 high, uint32_t skew)
{
	uint32_t w[] = { low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w };

#pragma unroll
	for (unsigned i = 0; i < 6; i++)
		w[i] = skew & 8 ? w[i + 2] : w[i];
#pragma unroll
	for (unsigned i = 0; i < 5; i++)
		w[i] = skew & 4 ? w[i + 1] : w[i];
#pragma unroll
	for (unsigned i = 0; i < 4; i++)
		w[i] = __funnelshift_r(w[i], w[i + 1], 8 * skew);
	return make_uint4(w[0], w[1], w[2], w[3]);
}

/*
 * Moves up to move_depth words of 16 bytes a lane in one trip to memory, however the ends are
 * aligned. gpudx::copy() is quicker for a packet, but this keeps up with the GPU's memory.
 */
__device__ __forceinline__ void move_row(char *to, const char *from, uint32_t size, uint32_t lane)
{
	uint32_t skew = (uint32_t)((uintptr_t)from - (uintptr_t)to) % 16;
	/* The aligned words that skewed ones are cut from must lie in the row too. */
	uint32_t head = min(size, skew + (0 - (uint32_t)(uintptr_t)from) % 16);
	uint32_t count = (size - min(size, head + (0 - skew) % 16)) / 16, tail = head + 16 * count;
	const auto *source = reinterpret_cast<const uint4 *>(from + head - skew);
	char first = 0, last = 0;
	uint4 words[move_depth + 1] = {};

	if (lane < head)
		first = from[lane];
	if (tail + lane < size)
		last = from[tail + lane];
#pragma unroll
	for (unsigned i = 0; i < move_depth; i++)
		if (lane + 32 * i < count + (skew && count))
			words[i] = source[lane + 32 * i];
#pragma unroll
	for (unsigned i = 0; i < move_depth; i++) {
		uint4 word = words[i];

		if (skew)
			word = cut(word, from_next_lane(lane ? word : words[i + 1], lane), skew);
		if (lane + 32 * i < count)
			reinterpret_cast<uint4 *>(to + head)[lane + 32 * i] = word;
	}
	if (lane < head)
		to[lane] = first;
	if (tail + lane < size)
		to[tail + lane] = last;
}

/* Each thread looks up its own words. Returns where they end. */
template <class Word, class To, class From>
__device__ __forceinline__ uint64_t move_words(To to, From from, uint64_t at, uint64_t end,
					       uint32_t rank, uint32_t threads)
{
	uint64_t step = threads * sizeof(Word), mine = at + rank * sizeof(Word);
	Word words[move_depth] = {};

#pragma unroll
	for (unsigned i = 0; i < move_depth; i++)
		if (mine + i * step < end)
			words[i] = *reinterpret_cast<const Word *>(from(mine + i * step).at);
#pragma unroll
	for (unsigned i = 0; i < move_depth; i++)
		if (mine + i * step < end)
			*reinterpret_cast<Word *>(to(mine + i * step).at) = words[i];
	return at + move_depth * step;
}

/* Moves bytes `at` to `end`, by a whole warp or by fewer threads. */
template <class To, class From>
__device__ __forceinline__ void move_span(To to, From from, uint64_t at, uint64_t end,
					  uint32_t rank, uint32_t threads)
{
	constexpr uint64_t longest_row = 32ULL * 16 * move_depth;
	uint32_t alignment = to.alignment() | from.alignment() | (uint32_t)(at | end);
	uint32_t word = alignment % 8 == 0 ? 8 : alignment % 4 == 0 ? 4 : 1;

	while (at < end) {
		gpudx_run t = to(at), f = from(at);
		uint64_t row = min(min(t.size, f.size), end - at);

		/* A row must be worth a trip to memory that could have moved words. */
		if (threads == 32 && row >= 32ULL * move_depth * word) {
			for (at += row; row; t.at += longest_row, f.at += longest_row) {
				uint64_t part = min(row, longest_row);

				move_row(t.at, f.at, (uint32_t)part, rank);
				row -= part;
			}
		} else if (word == 8) {
			at = move_words<uint64_t>(to, from, at, end, rank, threads);
		} else if (word == 4) {
			at = move_words<uint32_t>(to, from, at, end, rank, threads);
		} else {
			at = move_words<uint8_t>(to, from, at, end, rank, threads);
		}
	}
}

/* Deals even shares to the scope's warps. */
template <class Scope, class To, class From>
__device__ __forceinline__ void move(To to, From from, uint64_t size)
{
	uint32_t threads = Scope::size() % 32 ? Scope::size() : 32, teams = Scope::size() / threads;
	uint64_t share = (size / teams + 128) / 128 * 128, at = Scope::rank() / threads * share;

	move_span(to, from, at, min(at + share, size), Scope::rank() % threads, threads);
}

} // namespace detail

/* Packs `size` bytes, which start `offset` bytes into the layout's packed stream. */
template <class Scope>
__device__ void pack(const gpudx_layout &from, uint64_t offset, void *packed, uint64_t size)
{
	detail::move<Scope>(detail::in_row{ static_cast<char *>(packed) },
			    detail::in_layout{ from, offset }, size);
}

template <class Scope>
__device__ void unpack(const gpudx_layout &to, uint64_t offset, const void *packed, uint64_t size)
{
	detail::move<Scope>(detail::in_layout{ to, offset },
			    detail::in_row{ static_cast<char *>(const_cast<void *>(packed)) },
			    size);
}

} // namespace gpudx

#endif
