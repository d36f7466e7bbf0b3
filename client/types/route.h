/* One side of a move as a block inside steps, and the kernels' jobs that two of them make. */
#pragma once

#include "client/types/plan.h"

#define ROUTE_STEPS (PART_STEPS + GPUDX_LAYOUT_LOOPS)

struct route {
	char *first;
	uint64_t start; /* the first byte to move, counted along the route */
	uint64_t block;
	unsigned step_count;
	struct step steps[ROUTE_STEPS]; /* innermost first */
};

/* A part of a layout's body, inside the layout's loops. It starts at 0. */
void route_of_part(const struct gpudx_layout *layout, const struct part *part, struct route *ret);

/* The same bytes where they are packed, the first of them at `first`. */
void route_of_packed(const struct route *route, char *first, struct route *ret);

/* How many of the route's bytes are packed within `size` bytes of its first. */
uint64_t route_bytes_before(const struct route *route, uint64_t size);

/* Makes a route and its packed one unpack a scattered list by address. False if it has none. */
bool route_sort(struct route *route, struct route *packed);

/* Folds steps into the block, and into each other, where that names the same bytes. */
void route_join(struct route *route);

/* The widest word, up to 16 bytes, in which `size` bytes go from one route to the other. */
uint32_t route_width(const struct route *to, const struct route *from, uint64_t size);

/* False if the job's numbers would not fit. */
bool words_job_make(const struct route *to, const struct route *from, uint64_t size,
		    struct words_args *ret);

/* For whole routes with the same counts. Returns the blocks to launch; 0 if it is no transpose. */
uint32_t tiles_job_make(const struct route *to, const struct route *from, struct tiles_args *ret);

/*
 * Makes whole routes pack a scattered list by address, if it has an order for that. Returns the
 * blocks that must then settle it, or 0.
 */
uint32_t settle_job_make(struct route *packed, struct route *from, struct settle_args *ret);
