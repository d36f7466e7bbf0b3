/* What did not arrive of a frame that is closing. */
#pragma once

#include "dataplane/frames/pool.h"

/* In packets: before the frame's first, between that and its last, and after. */
struct holes {
	uint64_t before, between, after;
};

/* How many packets would have brought a range of a cell. */
static inline uint32_t packets_in(const struct geometry *geometry, uint32_t offset, uint32_t size)
{
	return (size + (offset ? 0 : geometry->lead_bytes) + geometry->packet_bytes - 1) /
	       geometry->packet_bytes;
}

static inline uint32_t packets_in_cell(const struct geometry *geometry)
{
	return geometry->grain >= geometry->cell_bytes
		       ? 1
		       : packets_in(geometry, 0, geometry->cell_bytes);
}

/* Writes the mask, and zeroes the holes and the steps outside [frame.begin, frame.end). */
struct holes holes_clear(const struct geometry *geometry, const struct grid *grid,
			 const uint64_t *grains, struct buffer *buffer);
