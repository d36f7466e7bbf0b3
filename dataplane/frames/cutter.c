#include "dataplane/frames/cutter.h"

static void close_frame(struct cutter *c)
{
	struct gpudx_frame *frame = &c->open->frame;
	const struct gpudx_frame *blank = &c->frames->blank;
	uint64_t row = blank->bytes / (uint64_t)blank->shape[1];

	frame->bytes = grid_converted(&c->grid, c->filled);
	frame->shape[1] = (int64_t)(frame->bytes / row);
	pool_close(c->frames, c->open);
	c->open = NULL;
}

static void open_frame(struct cutter *c, const struct buffer *packet)
{
	struct gpudx_frame *frame;

	if (packet->frame.flags & GPUDX_FRAME_RESTART)
		c->step = 0;
	c->open = pool_take(c->frames);
	c->open->first = packet->first;
	c->filled = 0;
	frame = &c->open->frame;
	frame->flags |= GPUDX_FRAME_WHOLE | (packet->frame.flags & GPUDX_FRAME_RESTART);
	frame->parts = 0;
	frame->end = 1;
	frame->step = c->step++;
	frame->timestamp = packet->first.time;
}

/* A lost packet's length is unknown, so it takes no room. */
static void add_lost(struct cutter *c, uint64_t count)
{
	struct buffer *open = c->open;

	if (count)
		open->frame.flags &= ~(uint32_t)GPUDX_FRAME_WHOLE;
	for (; count && open->frame.parts + 1 < c->frames->blank.parts; count--) {
		open->mask[open->frame.parts] = 0;
		open->part_sizes[open->frame.parts++] = 0;
	}
}

static void add(struct cutter *c, const struct buffer *packet)
{
	const struct sighting *s = &packet->first;
	uint32_t size = s->size - s->size % c->grid.grain;
	uint64_t lost = packet->frame.lost_steps;
	struct mover *mover = c->frames->mover;
	bool unsure = false;

	if (c->open &&
	    (s->time != c->open->first.time || packet->frame.flags & GPUDX_FRAME_RESTART)) {
		/* No marker ended it, so it lacks its last packet; without markers, either may. */
		add_lost(c, lost > 0);
		unsure = lost && !c->has_marks;
		lost -= lost > 0;
		close_frame(c);
	} else if (c->open && (c->filled + size > c->grid.cell_bytes ||
			       c->open->frame.parts == c->frames->blank.parts)) {
		close_frame(c);
	}
	if (!c->open)
		open_frame(c, packet);
	if (unsure)
		c->open->frame.flags &= ~(uint32_t)GPUDX_FRAME_WHOLE;
	add_lost(c, lost);

	mover->ops->move(mover,
			 (uint8_t *)c->open->frame.data + grid_converted(&c->grid, c->filled),
			 (struct payload){ packet->frame.data, NULL }, size);
	c->filled += size;
	c->open->mask[c->open->frame.parts] = 1;
	c->open->part_sizes[c->open->frame.parts++] = size;
	if (s->marked) {
		c->has_marks = true;
		c->open->frame.flags |= GPUDX_FRAME_MARKED;
		close_frame(c);
	}
}

bool cutter_run(struct cutter *c, uint64_t now)
{
	while (!list_empty(&c->packets->closed)) {
		struct buffer *packet;

		if (!pool_reserve(c->frames, 1))
			return false;
		packet = pool_lend(c->packets);
		add(c, packet);
		pool_give_back(packet, false);
		c->touched = now;
	}
	return true;
}

uint64_t cutter_expire(struct cutter *c, uint64_t time)
{
	if (c->open && c->touched < time)
		close_frame(c);
	return c->open ? c->touched : UINT64_MAX;
}
