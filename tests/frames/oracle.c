#include "tests/frames/oracle.h"

#include "tests/harness/check.h"

#define GAP_AFTER 8
#define GAP_AT_END_AFTER 2
#define LONGEST_GAP (1 << 20)
#define REWIND_AFTER 64
#define NEW_SENDER_AFTER 8

enum position {
	INSIDE,
	AHEAD,
	BEHIND,
	STRANGER,
};

struct oracle {
	struct grid g;
	struct expected e;

	/* Since the last restart. */
	size_t first_frame;
	int64_t origin, newest;
	int64_t first, last, placed; /* in packets from the origin */
	uint32_t sender;

	/* Packets in a row from outside the window. */
	const struct sent *held[REWIND_AFTER];
	size_t holding;
	enum position held_at;
};

static int64_t frame_of(const struct oracle *o, const struct sent *p)
{
	int64_t step = p->step - o->origin;

	return (step < 0 ? step - o->g.steps + 1 : step) / o->g.steps;
}

static int64_t rank_of(const struct oracle *o, const struct sent *p)
{
	return ((p->step - o->origin) * o->g.channels + p->channel) * o->g.pieces + p->piece;
}

static size_t frame_packets(struct grid g)
{
	return (size_t)g.channels * g.steps * g.pieces;
}

static struct expected_frame *open_frame(struct oracle *o, int64_t index)
{
	struct expected_frame *frames = o->e.frames;
	size_t at = o->e.stats.frames;

	while (at > o->first_frame && frames[at - 1].index > index)
		at--;
	if (at > o->first_frame && frames[at - 1].index == index)
		return &frames[at - 1];
	memmove(frames + at + 1, frames + at, (o->e.stats.frames++ - at) * sizeof(*frames));
	frames[at] = (struct expected_frame){
		.origin = o->origin,
		.index = index,
		.end = o->g.steps,
		.packets = calloc(frame_packets(o->g), sizeof(void *)),
	};
	return &frames[at];
}

static void place(struct oracle *o, const struct sent *p)
{
	struct expected_frame *f = open_frame(o, frame_of(o, p));
	size_t cell = (size_t)p->channel * o->g.steps + (size_t)(p->step - o->origin) % o->g.steps;
	const struct sent **slot = &f->packets[cell * o->g.pieces + p->piece];

	if (*slot) {
		o->e.stats.duplicate++;
		return;
	}
	*slot = p;
	o->placed++;
	o->newest = MAX(o->newest, f->index);
	o->first = MIN(o->first, rank_of(o, p));
	o->last = MAX(o->last, rank_of(o, p));
}

static void begin_run(struct oracle *o, int64_t origin, uint32_t sender)
{
	o->first_frame = o->e.stats.frames;
	o->origin = origin;
	o->sender = sender;
	o->newest = o->placed = o->last = 0;
	o->first = INT64_MAX;
}

static void end_run(struct oracle *o)
{
	struct expected_frame *first = o->e.frames + o->first_frame;
	struct expected_frame *last = o->e.frames + o->e.stats.frames - 1;

	first->restart = o->first_frame > 0;
	for (struct expected_frame *f = first; f < last; f++)
		f[1].lost_steps = (uint64_t)(f[1].index - f->index - 1) * o->g.steps;
	last->end = (uint32_t)(o->last / o->g.pieces / o->g.channels % o->g.steps + 1);
	o->e.stats.placed += (uint64_t)o->placed;
	o->e.stats.missing += (uint64_t)(o->last - o->first + 1 - o->placed);
}

static void believe_held(struct oracle *o)
{
	const struct sent *earliest = o->held[0];

	for (size_t i = 1; i < o->holding; i++)
		if (rank_of(o, o->held[i]) < rank_of(o, earliest))
			earliest = o->held[i];
	if (o->held_at != AHEAD || rank_of(o, earliest) - o->last > LONGEST_GAP) {
		end_run(o);
		begin_run(o, earliest->step, earliest->sender);
		o->e.stats.restarts++;
	}
	for (size_t i = 0; i < o->holding; i++)
		place(o, o->held[i]);
	o->holding = 0;
}

static void reject_held(struct oracle *o)
{
	if (o->held_at == BEHIND) {
		o->e.stats.late += o->holding;
	} else {
		o->e.stats.malformed += o->holding;
		o->e.stats.wild += o->holding;
	}
	o->holding = 0;
}

static enum position position_of(const struct oracle *o, const struct sent *p)
{
	int64_t frame = frame_of(o, p);

	if (p->sender != o->sender)
		return STRANGER;
	if (frame < 0 || frame <= o->newest - o->g.window)
		return BEHIND;
	return frame >= o->newest + o->g.window ? AHEAD : INSIDE;
}

static bool agrees(const struct oracle *o, const struct sent *p)
{
	const struct sent *before = o->held[o->holding - 1];

	return position_of(o, p) == o->held_at && p->sender == before->sender &&
	       labs(p->step - before->step) <= (int64_t)o->g.window * o->g.steps;
}

static void take(struct oracle *o, const struct sent *p)
{
	static const size_t enough[] = {
		[AHEAD] = GAP_AFTER,
		[BEHIND] = REWIND_AFTER,
		[STRANGER] = NEW_SENDER_AFTER,
	};

	if (o->holding && !agrees(o, p))
		reject_held(o);
	o->held_at = position_of(o, p);
	if (o->held_at == INSIDE) {
		place(o, p);
		return;
	}
	o->held[o->holding++] = p;
	if (o->holding == enough[o->held_at])
		believe_held(o);
}

struct expected expect(struct grid grid, const struct sent *packets, size_t count)
{
	struct oracle o = { .g = grid, .e.frames = calloc(count, sizeof(*o.e.frames)) };
	struct sent earliest = { .step = INT64_MAX };

	assert_non_null(o.e.frames);
	for (const struct sent *p = packets; p < packets + MIN(count, START_AMONG); p++)
		if (p->sort == DATA && p->step < earliest.step)
			earliest = *p;
	begin_run(&o, earliest.step, earliest.sender);

	for (const struct sent *p = packets; p < packets + count; p++) {
		o.e.stats.packets++;
		o.e.stats.malformed += p->sort == JUNK;
		o.e.stats.ignored += p->sort == CHATTER || p->sort == FOREIGN;
		o.e.stats.unknown_channel += p->sort == FOREIGN;
		if (p->sort == DATA)
			take(&o, p);
	}
	if (o.held_at == AHEAD && o.holding >= GAP_AT_END_AFTER)
		believe_held(&o);
	reject_held(&o);
	end_run(&o);
	return o.e;
}

void expected_free(struct expected *expected)
{
	for (size_t i = 0; i < expected->stats.frames; i++)
		free(expected->frames[i].packets);
	free(expected->frames);
}
