/* What a view of a type looks like, to host code and kernels alike. */
#ifndef GPUDX_LAYOUT_H
#define GPUDX_LAYOUT_H

#include <stdint.h>

#define GPUDX_LAYOUT_VERSION 1
#define GPUDX_LAYOUT_LOOPS 6

struct gpudx_loop {
	uint64_t count;
	int64_t stride;
};

/* gpudx_view_get_layout() fills it in; pass it by value. Only `size` is for programs to read. */
struct gpudx_layout {
	char *first;                   /* where the first packed byte lies */
	const struct gpudx_node *body; /* inside the loops; NULL for a block */
	uint64_t body_size;
	uint64_t size; /* packed */
	uint32_t word; /* a power of two up to 16 that divides all sizes and steps, not `first` */
	uint32_t loop_count;
	struct gpudx_loop loops[GPUDX_LAYOUT_LOOPS]; /* innermost first */
};

#endif
