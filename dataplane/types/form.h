/* A type's normal form, as in <gpudx/detail/walk.h>. Equal layouts get much the same form. */
#pragma once

#include <gpudx/detail/walk.h>

#include "common/error.h"

struct form {
	void *image;
	size_t image_size;
	const struct gpudx_node *root; /* in the image; NULL for an empty type */
	int64_t first;                 /* the displacement of the first packed byte */
	uint32_t word;                 /* as a layout's */
};

struct shape;

/* `shape` is NULL for an empty type. The caller frees the image. It fails only with -ENOMEM. */
int form_create(const struct shape *shape, int64_t first, struct form *ret);

/* Whether form_layout() gives a `body` for any count. Regular types of few loops never do. */
bool form_needs_image(const struct form *form);

/*
 * The layout of `count` items that lie `extent` apart, with displacement 0 at `origin`. It takes
 * as many of the root's loops as fit, and joins the count to them where it can. The caller has
 * checked that nothing overflows. A `body` points into form->image.
 */
void form_layout(const struct form *form, uint64_t count, int64_t extent, char *origin,
		 struct gpudx_layout *ret);

static inline struct gpudx_layout layout_of_bytes(void *first, uint64_t size)
{
	uint64_t bits = size | 16;

	return (struct gpudx_layout){
		.first = first, .body_size = size, .size = size, .word = (uint32_t)(bits & -bits)
	};
}
