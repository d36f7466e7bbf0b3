/*
 * The CPU's inner loops: blocks of one size, copied in either direction. Each writes the bytes of
 * its blocks and no others.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Block (row, column) lies at first + row * row_stride + column * stride. */
struct grid {
	char *first;
	int64_t stride, row_stride;
};

void copy_strided(char *to, int64_t to_stride, const char *from, int64_t from_stride,
		  uint64_t count, uint64_t size);

void copy_gather(char *packed, const char *base, const int64_t *displacements, uint64_t count,
		 uint64_t size);
void copy_scatter(char *base, const int64_t *displacements, const char *packed, uint64_t count,
		  uint64_t size);

#define TRANSPOSE_MAX_BLOCK 64

/* For a `from` whose columns lie close together, and a `to` whose rows do. */
void copy_transposed(struct grid to, struct grid from, uint64_t rows, uint64_t columns,
		     uint64_t size);

#define STREAM_MIN_BLOCK 1024

/*
 * Writes past the cache, so it does not read what it overwrites. End with copy_stream_fence().
 * `next` is a guess at where the next call will read.
 */
void copy_stream(char *to, const char *from, uint64_t size, const char *next);
void copy_stream_fence(void);
