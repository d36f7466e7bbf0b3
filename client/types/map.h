/* What a type is, by MPI's rules: a shape and its bounds. The constructors combine these. */
#pragma once

#include "dataplane/types/shape.h"

/*
 * A step that fails sets `trouble`, and later steps pass it on, so a constructor checks just once.
 * All zeros is the empty map.
 */
struct map {
	struct shape *shape; /* held; NULL if the size is 0 */
	int64_t first;       /* the displacement of the first packed byte */
	int64_t size;
	int64_t true_lb, true_ub; /* 0 if the size is */
	int64_t lb, ub;           /* the markers; without any, map_finish() derives them */
	bool has_markers;
	unsigned alignment;
	int trouble; /* EOVERFLOW or ENOMEM */
};

static inline int64_t map_extent(const struct map *m)
{
	return m->ub - m->lb;
}

/* Whether copies of it add neither bytes nor bounds. */
static inline bool map_is_void(const struct map *m)
{
	return !m->size && !m->has_markers;
}

static inline int64_t map_add(struct map *m, int64_t a, int64_t b)
{
	if (__builtin_add_overflow(a, b, &a))
		m->trouble = EOVERFLOW;
	return a;
}

static inline int64_t map_multiply(struct map *m, int64_t a, int64_t b)
{
	if (__builtin_mul_overflow(a, b, &a))
		m->trouble = EOVERFLOW;
	return a;
}

struct map map_copy(const struct map *of);
void map_release(struct map *m);

/* Counts in the size and bounds, not the shape, of copies whose offsets span `low` to `high`. */
void map_include(struct map *m, const struct map *of, int64_t copies, int64_t low, int64_t high);

/* Each of these replaces the map. */
void map_shift(struct map *m, int64_t offset);
void map_repeat(struct map *m, int64_t count, int64_t stride);
void map_append(struct map *m, const struct map *next);
void map_mark(struct map *m, int64_t lb, int64_t extent);

/* Settles lb and ub, and checks that the extents fit. */
void map_finish(struct map *m);
