/* The constructors as expressions. Each frees the types that it is given, so that they nest. */
#pragma once

#include <gpudx/types.h>

#include "tests/harness/check.h"

typedef struct gpudx_type *type;

#define N(...) ((const int64_t[]){ __VA_ARGS__ })
#define TYPES(...) ((const type[]){ __VA_ARGS__ })
#define I32 GPUDX_INT32
#define F64 GPUDX_FLOAT64

#define RETURN_MADE(constructor, ...)                                                              \
	type made;                                                                                 \
	assert_ok(constructor(__VA_ARGS__, &made));                                                \
	gpudx_type_free(of);                                                                       \
	return made

static inline type contiguous(int64_t count, type of)
{
	RETURN_MADE(gpudx_type_contiguous, count, of);
}

static inline type vector(int64_t count, int64_t block, int64_t stride, type of)
{
	RETURN_MADE(gpudx_type_vector, count, block, stride, of);
}

static inline type hvector(int64_t count, int64_t block, int64_t stride, type of)
{
	RETURN_MADE(gpudx_type_hvector, count, block, stride, of);
}

static inline type indexed(int64_t count, const int64_t *blocks, const int64_t *at, type of)
{
	RETURN_MADE(gpudx_type_indexed, count, blocks, at, of);
}

static inline type indexed_block(int64_t count, int64_t block, const int64_t *at, type of)
{
	RETURN_MADE(gpudx_type_indexed_block, count, block, at, of);
}

static inline type resized(type of, int64_t lb, int64_t extent)
{
	RETURN_MADE(gpudx_type_resized, of, lb, extent);
}

static inline type subarray(int axes, const int64_t *sizes, const int64_t *subsizes,
			    const int64_t *starts, enum gpudx_order order, type of)
{
	RETURN_MADE(gpudx_type_subarray, axes, sizes, subsizes, starts, order, of);
}

/* Cyclic on every axis. */
static inline type darray(int64_t rank, int axes, const int64_t *sizes, const int64_t *blocks,
			  const int64_t *grid, enum gpudx_order order, type of)
{
	enum gpudx_distribution how[GPUDX_TYPE_MAX_AXES];
	int64_t processes = 1;

	for (int i = 0; i < axes; i++) {
		how[i] = GPUDX_DISTRIBUTE_CYCLIC;
		processes *= grid[i];
	}
	RETURN_MADE(gpudx_type_darray, processes, rank, axes, sizes, how, blocks, grid, order, of);
}

/* One of each. */
static inline type members(int64_t count, const int64_t *at, const type *of)
{
	int64_t ones[16];
	type made;

	assert_true(count <= (int64_t)ARRAY_SIZE(ones));
	for (int64_t i = 0; i < count; i++)
		ones[i] = 1;
	assert_ok(gpudx_type_struct(count, ones, at, of, &made));
	for (int64_t i = 0; i < count; i++)
		gpudx_type_free(of[i]);
	return made;
}

static inline type committed(type t)
{
	assert_ok(gpudx_type_commit(t, GPUDX_MEMORY_HOST));
	return t;
}

/* A permutation of the numbers of `bits` bits. */
static inline int64_t scatter(uint64_t i, unsigned bits)
{
	uint64_t mask = (UINT64_C(1) << bits) - 1, x = i * 2654435761U & mask;

	return (int64_t)((x ^ x >> bits / 2) * 2246822519U & mask);
}
