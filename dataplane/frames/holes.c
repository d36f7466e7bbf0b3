#include "dataplane/frames/holes.h"

#include <string.h>

#include "dataplane/frames/bits.h"

static void zero(const struct grid *grid, struct buffer *buffer, uint32_t step, uint32_t channel,
		 uint32_t offset, uint32_t size)
{
	struct mover *mover = buffer->pool->mover;
	uint8_t *to = (uint8_t *)buffer->frame.data + grid_offset(grid, step, channel, offset);

	mover->ops->move(mover, to, (struct payload){ 0 }, size);
}

static uint8_t *mask_of(const struct grid *grid, struct buffer *buffer, uint32_t step,
			uint32_t channel)
{
	return buffer->mask + ((size_t)channel * grid->steps + step) * buffer->frame.parts;
}

static void clear_steps(const struct grid *grid, struct buffer *buffer, uint32_t step,
			uint32_t count)
{
	for (uint32_t channel = 0; count && channel < grid->channels; channel++) {
		zero(grid, buffer, step, channel, 0, count * grid->cell_bytes);
		memset(mask_of(grid, buffer, step, channel), 0,
		       (size_t)count * buffer->frame.parts);
	}
}

/* Returns how many packets grains [from, to) are. */
static uint64_t clear_grains(const struct geometry *geometry, const struct grid *grid,
			     struct buffer *buffer, uint32_t from, uint32_t to)
{
	uint64_t packets = 0;

	while (from < to) {
		uint32_t cell = from / grid->cell_grains, first = from % grid->cell_grains;
		uint32_t step = cell / grid->channels, channel = cell % grid->channels;
		uint32_t count = MIN(to - from, grid->cell_grains - first);
		uint32_t offset = first * grid->grain;
		uint32_t end = MIN((first + count) * grid->grain, grid->cell_bytes);
		uint32_t part = offset / geometry->part_bytes;

		zero(grid, buffer, step, channel, offset, end - offset);
		memset(mask_of(grid, buffer, step, channel) + part, 0,
		       (end - 1) / geometry->part_bytes - part + 1);
		packets += grid->cell_grains == 1 ? 1 : packets_in(geometry, offset, end - offset);
		from += count;
	}
	return packets;
}

struct holes holes_clear(const struct geometry *geometry, const struct grid *grid,
			 const uint64_t *grains, struct buffer *buffer)
{
	const struct gpudx_frame *frame = &buffer->frame;
	uint32_t begin = frame->begin * grid->step_grains, end = frame->end * grid->step_grains;
	uint32_t from, to = begin;
	struct holes holes = { 0 };

	memset(buffer->mask, 1, (size_t)grid->channels * grid->steps * frame->parts);
	clear_steps(grid, buffer, 0, frame->begin);
	clear_steps(grid, buffer, frame->end, grid->steps - frame->end);

	while ((from = bits_find(grains, to, end, false)) < end) {
		uint64_t packets;

		to = bits_find(grains, from, end, true);
		packets = clear_grains(geometry, grid, buffer, from, to);
		if (from == begin)
			holes.before = packets;
		else if (to == end)
			holes.after = packets;
		else
			holes.between += packets;
	}
	return holes;
}
