/* The layouts that are measured. Each is stated twice: by its constructors, and as a shape. */
#pragma once

#include <gpudx/types.h>

#include "bench.h"
#include "datatype_shape.h"

#define LAYOUTS 16
#define MAX_SHRINK 5

/* One constructor's call. It is data, so that another library can build the same type. */
struct recipe {
	enum recipe_kind {
		RECIPE_PRIMITIVE, /* of `block` bytes */
		RECIPE_CONTIGUOUS,
		RECIPE_VECTOR,
		RECIPE_HVECTOR,
		RECIPE_INDEXED,
		RECIPE_INDEXED_BLOCK,
		RECIPE_STRUCT,   /* one of each member */
		RECIPE_RESIZED,  /* to a lower bound of 0 and an extent of `stride` */
		RECIPE_SUBARRAY, /* of `count` axes, in C order */
	} kind;
	int64_t count, block, stride;
	const int64_t *blocks, *displacements;
	int64_t sizes[4], subsizes[4], starts[4];
	const struct recipe *of, *members[MAX_PARTS];
};

struct layout {
	char name[64];
	const struct recipe *recipe;
	int64_t count;
	struct shape shape;
	size_t size, span;  /* of the packed bytes, and of the buffer from displacement 0 */
	size_t index_bytes; /* that a floor allows for lists */
	struct owned *owned;
};

/* Layout 1 to LAYOUTS. Each step of `shrink` leaves about a quarter of its bytes. */
struct layout *layout_standard(unsigned number, unsigned shrink);

/* A large layout that depends only on its arguments, and names no byte twice. */
struct layout *layout_random(unsigned seed, unsigned shrink);

/* For other layouts: add parts to the shape, and finish it. */
struct layout *layout_new(const char *format, ...) PRINTF_LIKE(1, 2);

/* Fills in the sizes and, if there is no recipe, makes one from the shape. */
struct layout *layout_finish(struct layout *layout);

static inline void layout_add(struct layout *layout, struct part part)
{
	layout->shape.parts[layout->shape.count++] = part;
}

/* Zeroed memory that is freed with the layout. */
void *layout_alloc(struct layout *layout, size_t size);
const struct recipe *layout_step(struct layout *layout, struct recipe step);

/* `step` times the first `count` numbers of a fixed permutation of those below 2^`bits`. */
int64_t *layout_scatter(struct layout *layout, int64_t count, unsigned bits, int64_t step);

void layout_free(struct layout *layout);

/* Through the public API. The type is not committed. */
struct gpudx_type *recipe_build(const struct recipe *recipe);
