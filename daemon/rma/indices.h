/* Gives out a table's indices, low ones first, and takes the longest free one when it reuses. */
#pragma once

#include "common/util.h"

struct indices {
	uint16_t *next; /* `most` links between the free ones */
	uint32_t most;
	uint32_t held_back; /* so many stay free while there are fresh ones */

	uint32_t fresh; /* none at or past this was ever given out */
	uint32_t used;
	uint16_t oldest, newest;
};

/* There must be one left. */
static inline uint32_t index_take(struct indices *x)
{
	uint32_t index = x->oldest;

	if (x->fresh - x->used++ <= x->held_back && x->fresh < x->most)
		return x->fresh++;
	x->oldest = x->next[index];
	return index;
}

static inline void index_give_back(struct indices *x, uint32_t index)
{
	if (x->used-- == x->fresh)
		x->oldest = (uint16_t)index;
	else
		x->next[x->newest] = (uint16_t)index;
	x->newest = (uint16_t)index;
}
