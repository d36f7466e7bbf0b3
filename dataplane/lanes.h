/*
 * Where in an rx ring's data area the next datagrams go.
 *
 * A batched receive needs a 64 KiB buffer for each datagram before any size is known, yet small
 * datagrams should pack tightly and none may be copied again. So the area is cut into lanes, each a
 * byte ring of its own. A batch takes one buffer from each lane, and each lane's cursor then moves
 * by only what arrived there.
 *
 * Space comes back a page at a time: each page remembers the last slot that points into it. A lane
 * that has emptied starts over and is offered first, so a tenant that keeps up uses few pages.
 */
#pragma once

#include "common/util.h"

#define LANES_MAX 16
#define LANE_PAGE 65536U /* also the size of a buffer */

struct lanes {
	uint32_t count;
	uint32_t lane_bytes;
	uint32_t turn;                /* the busy lane to offer first, so that all fill alike */
	uint32_t cursor[LANES_MAX];   /* offsets in the data area */
	uint64_t empty_at[LANES_MAX]; /* once the ring's head has come this far */
	uint64_t *busy_until;         /* by page: free once the ring's head has come this far */
};

static inline size_t lanes_pages(uint64_t data_bytes)
{
	return data_bytes / LANE_PAGE;
}

/* `busy_until` is lanes_pages() zeros. The area has at least four pages. */
void lanes_init(struct lanes *lanes, uint64_t data_bytes, uint64_t *busy_until);

/* Stores the offsets of up to `max` free buffers, and returns how many. Changes nothing. */
unsigned lanes_offer(const struct lanes *lanes, uint64_t head, unsigned max, uint32_t *offsets);

/* Notes that the slots before `tail` use `size` bytes of the buffer at `offset`. */
void lanes_use(struct lanes *lanes, uint32_t offset, uint32_t size, uint64_t tail);
