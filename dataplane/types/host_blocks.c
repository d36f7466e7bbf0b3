#include "dataplane/types/host_blocks.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/util.h"

#define INLINE static inline __attribute__((always_inline))

#define LINE 64
#define BLOCKS_AHEAD 64
#define BYTES_AHEAD 1024
#define TILE_BYTES (16 * KiB)

/* Any size from `width` to twice that takes two moves, which overlap. 0 stands for any size. */
INLINE void copy_block(char *to, const char *from, uint64_t size, uint64_t width)
{
	if (width == 0) {
		memcpy(to, from, size);
		return;
	}
	memcpy(to, from, width);
	if (!__builtin_constant_p(size) || size != width)
		memcpy(to + size - width, from + size - width, width);
}

/* Calls loop(..., size, width) with a constant width, and for the commonest a constant size. */
#define FOR_SIZE(size, loop, ...)                                                                  \
	do {                                                                                       \
		if ((size) == 8)                                                                   \
			loop(__VA_ARGS__, 8, 8);                                                   \
		else if ((size) == 4)                                                              \
			loop(__VA_ARGS__, 4, 4);                                                   \
		else if ((size) == 16)                                                             \
			loop(__VA_ARGS__, 16, 16);                                                 \
		else if ((size) == 2)                                                              \
			loop(__VA_ARGS__, 2, 2);                                                   \
		else if ((size) == 1)                                                              \
			loop(__VA_ARGS__, 1, 1);                                                   \
		else if ((size) < 4)                                                               \
			loop(__VA_ARGS__, size, 2);                                                \
		else if ((size) < 8)                                                               \
			loop(__VA_ARGS__, size, 4);                                                \
		else if ((size) < 16)                                                              \
			loop(__VA_ARGS__, size, 8);                                                \
		else if ((size) <= 32)                                                             \
			loop(__VA_ARGS__, size, 16);                                               \
		else if ((size) <= 64)                                                             \
			loop(__VA_ARGS__, size, 32);                                               \
		else if ((size) <= 128)                                                            \
			loop(__VA_ARGS__, size, 64);                                               \
		else                                                                               \
			loop(__VA_ARGS__, size, 0);                                                \
	} while (0)

/* Into the second cache, which has room for more misses at once. Any address will do. */
INLINE void prefetch(const char *base, uint64_t distance)
{
	__builtin_prefetch((const void *)((uintptr_t)base + distance), 0, 2);
}

INLINE void prefetch_block(const char *base, uint64_t distance, uint64_t size, uint64_t width)
{
	prefetch(base, distance);
	if (size != width && width != 0)
		prefetch(base, distance + size - 1);
}

INLINE void near_loop(char *to, int64_t to_stride, const char *from, int64_t from_stride,
		      uint64_t count, uint64_t size, uint64_t width)
{
#pragma GCC unroll 4
	for (int64_t i = 0; i < (int64_t)count; i++)
		copy_block(to + i * to_stride, from + i * from_stride, size, width);
}

/* The processor's own prefetcher stops at each page, which here is every few blocks. */
INLINE void far_loop(char *to, int64_t to_stride, const char *from, int64_t from_stride,
		     uint64_t count, uint64_t size, uint64_t width)
{
	bool reads_far = llabs(from_stride) > llabs(to_stride);
	const char *far = reads_far ? from : to;
	uint64_t step = (uint64_t)(reads_far ? from_stride : to_stride);

	for (int64_t i = 0; i < (int64_t)count; i++) {
		prefetch_block(far, (i + BLOCKS_AHEAD) * step, size, width);
		copy_block(to + i * to_stride, from + i * from_stride, size, width);
	}
}

static void copy_near(char *to, int64_t to_stride, const char *from, int64_t from_stride,
		      uint64_t count, uint64_t size)
{
	FOR_SIZE(size, near_loop, to, to_stride, from, from_stride, count);
}

void copy_strided(char *to, int64_t to_stride, const char *from, int64_t from_stride,
		  uint64_t count, uint64_t size)
{
	if (count > 2 * BLOCKS_AHEAD && MAX(llabs(to_stride), llabs(from_stride)) >= LINE)
		FOR_SIZE(size, far_loop, to, to_stride, from, from_stride, count);
	else
		copy_near(to, to_stride, from, from_stride, count, size);
}

INLINE void list_loop(bool gathers, char *base, const int64_t *displacements, char *packed,
		      uint64_t count, uint64_t size, uint64_t width)
{
	for (uint64_t i = 0; i < count; i++, packed += size) {
		if (i + BLOCKS_AHEAD < count)
			prefetch_block(base, displacements[i + BLOCKS_AHEAD], size, width);
		if (gathers)
			copy_block(packed, base + displacements[i], size, width);
		else
			copy_block(base + displacements[i], packed, size, width);
	}
}

void copy_gather(char *packed, const char *base, const int64_t *displacements, uint64_t count,
		 uint64_t size)
{
	FOR_SIZE(size, list_loop, true, (char *)base, displacements, packed, count);
}

void copy_scatter(char *base, const int64_t *displacements, const char *packed, uint64_t count,
		  uint64_t size)
{
	FOR_SIZE(size, list_loop, false, base, displacements, (char *)packed, count);
}

static void copy_row(char *to, int64_t to_stride, const char *from, int64_t from_stride,
		     uint64_t count, uint64_t size)
{
	if (to_stride == (int64_t)size && from_stride == (int64_t)size)
		memcpy(to, from, count * size);
	else
		copy_near(to, to_stride, from, from_stride, count, size);
}

static void prefetch_row(const char *base, uint64_t distance, int64_t stride, uint64_t count)
{
	uint64_t span = count * llabs(stride);

	for (uint64_t at = 0; at < span + LINE; at += LINE)
		prefetch(base, stride < 0 ? distance - at : distance + at);
}

/*
 * A tile goes through a buffer, so that both sides are touched in long rows, once. Without it, rows
 * that lie a power of two apart would evict one another.
 */
static void copy_tile(struct grid to, struct grid from, int64_t rows, int64_t columns, int64_t size)
{
	enum {
		ROWS_AHEAD = 8
	};
	_Alignas(LINE) char tile[TILE_BYTES];
	int64_t pitch = columns * size;

	for (int64_t r = 0; r < rows; r++) {
		prefetch_row(from.first, (uint64_t)(r + ROWS_AHEAD) * from.row_stride, from.stride,
			     columns);
		copy_row(tile + r * pitch, size, from.first + r * from.row_stride, from.stride,
			 columns, size);
	}
	for (int64_t c = 0; c < columns; c++) {
		prefetch_row(to.first, (uint64_t)(c + ROWS_AHEAD) * to.stride, to.row_stride, rows);
		copy_near(to.first + c * to.stride, to.row_stride, tile + c * size, pitch, rows,
			  size);
	}
}

static struct grid grid_from(struct grid grid, int64_t row, int64_t column)
{
	grid.first += row * grid.row_stride + column * grid.stride;
	return grid;
}

void copy_transposed(struct grid to, struct grid from, uint64_t rows, uint64_t columns,
		     uint64_t size)
{
	uint64_t blocks = TILE_BYTES / size, side = 1;
	uint64_t height, width;

	if (rows == 0 || columns == 0)
		return;
	while (4 * side * side <= blocks)
		side *= 2;
	/* What a narrow matrix leaves of the tile goes to its other axis. */
	height = MIN(rows, blocks / MIN(columns, side));
	width = MIN(columns, blocks / height);

	for (uint64_t c = 0; c < columns; c += width)
		for (uint64_t r = 0; r < rows; r += height)
			copy_tile(grid_from(to, (int64_t)r, (int64_t)c),
				  grid_from(from, (int64_t)r, (int64_t)c),
				  (int64_t)MIN(height, rows - r), (int64_t)MIN(width, columns - c),
				  (int64_t)size);
}

void copy_stream(char *to, const char *from, uint64_t size, const char *next)
{
	uint64_t done = 0;

#ifdef __SSE2__
	done = MIN(size, -(uintptr_t)to % LINE);
	memcpy(to, from, done);
	for (; done + LINE <= size; done += LINE) {
		uint64_t ahead = done + MIN(size, BYTES_AHEAD);

		if (ahead < size)
			prefetch(from, ahead);
		else
			prefetch(next, ahead - size);
#pragma GCC unroll 4
		for (uint64_t i = 0; i < LINE; i += sizeof(__m128i))
			_mm_stream_si128((__m128i *)(to + done + i),
					 _mm_loadu_si128((const __m128i_u *)(from + done + i)));
	}
#else
	(void)next;
#endif
	memcpy(to + done, from + done, size - done);
}

void copy_stream_fence(void)
{
#ifdef __SSE2__
	_mm_sfence();
#endif
}
