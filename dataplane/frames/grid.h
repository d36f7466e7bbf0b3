/* Where a packet lies: in a stream's time, and in a frame's memory. Both processors use this. */
#pragma once

#include "dataplane/frames/sighting.h"

/*
 * A frame's grains are numbered in the order in which they are sent: by step, then by channel. Its
 * memory is by channel first, so that a payload is one piece and a channel one signal.
 */
struct grid {
	uint32_t steps, channels;
	uint32_t cell_bytes, grain;
	uint32_t cell_grains, step_grains, frame_grains;
	uint32_t bits, sample_bytes; /* a sample on the wire, and in a frame; raw: 8 and 1 */
	uint64_t frame_bytes;
};

/* What `bytes` of payload become. */
GPUDX_INLINE uint64_t grid_converted(const struct grid *grid, uint32_t bytes)
{
	return (uint64_t)(grid->bits == 8 ? bytes : bytes * 8 / grid->bits) * grid->sample_bytes;
}

GPUDX_INLINE uint64_t grid_offset(const struct grid *grid, uint32_t step, uint32_t channel,
				  uint32_t offset)
{
	return grid_converted(grid, (channel * grid->steps + step) * grid->cell_bytes + offset);
}

/* The shorter way round from one value of a counter to another. */
GPUDX_INLINE int64_t ticks_between(uint64_t from, uint64_t to, uint32_t bits)
{
	return (int64_t)((to - from) << (64 - bits)) >> (64 - bits);
}

/* Rounds, since real timestamps jitter. Far distances are capped, so that sums cannot overflow. */
GPUDX_INLINE int64_t steps_between(const struct geometry *geometry, uint64_t from, uint64_t to)
{
	int64_t ticks = ticks_between(from, to, geometry->counter_bits);
	uint64_t steps = ticks < 0 ? 0 - (uint64_t)ticks : (uint64_t)ticks;

	if (geometry->period != 1)
		steps = (steps + geometry->period / 2) / geometry->period;
	if (steps > UINT64_C(1) << 40)
		steps = UINT64_C(1) << 40;
	return ticks < 0 ? -(int64_t)steps : (int64_t)steps;
}
