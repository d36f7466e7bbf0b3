/*
 * The frames that are open: the `size` up to the newest that has a packet. It places payloads by
 * step, and closes frames in order. A closed frame's grains are remembered while it is in the
 * window, to tell a duplicate from a late packet.
 */
#pragma once

#include "dataplane/frames/format.h"
#include "dataplane/frames/group.h"
#include "dataplane/frames/pool.h"

struct slot {
	uint64_t *grains;
	struct buffer *buffer; /* NULL until it is needed */
	uint32_t filled;       /* grains, since the frame first opened */
	uint32_t wanted;       /* those that can still come */
	uint32_t begin;        /* the steps before this have closed */
	uint32_t blank_end;    /* one past the last step that had a blank packet */
	bool is_void;
	uint64_t touched;
};

struct window {
	const struct format *format;
	const struct geometry *geometry;
	struct grid grid;
	struct pool *pool;
	struct gpudx_stream_stats *stats;
	uint64_t now; /* the owner keeps this up to date */

	uint32_t size, slot_mask;
	struct slot *slots;
	int64_t oldest; /* frame that is open */
	int64_t newest;

	bool restarted;
	bool has_begun;      /* a closed frame has had a packet */
	uint64_t lost_steps; /* since the last frame that had one */
	uint64_t trailing;   /* packets missing since then; they count once another has come */
	uint64_t missing;
};

/* A payload with its place. */
struct piece {
	struct sighting sighting;
	struct payload payload;
	uint32_t packets; /* that it came in */
};

enum side {
	BEHIND,
	INSIDE,
	AHEAD
};

/* The caller has set the fields up to `size`. */
bool window_init(struct window *window);
void window_free(struct window *window);

static inline int64_t window_steps(const struct window *window)
{
	return (int64_t)window->size * window->grid.steps;
}

static inline enum side window_side(const struct window *window, int64_t step)
{
	int64_t steps = window->grid.steps;

	if (step < 0 || step < (window->newest + 1) * steps - window_steps(window))
		return BEHIND;
	return step < window->newest * steps + window_steps(window) ? INSIDE : AHEAD;
}

/* Whether a packet of this step would close a frame that still has holes. */
static inline bool window_would_evict(const struct window *window, int64_t step)
{
	return step >= window->oldest * window->grid.steps + window_steps(window);
}

/* Whether any of the payload's place has been filled. */
bool window_has(const struct window *window, int64_t step, const struct sighting *sighting);

/* Counts a piece, and places it if it may. Not BEHIND, and the pool has a frame in reserve. */
void window_place(struct window *window, int64_t step, const struct piece *piece);

/* Makes ready for grains [low, high] of the stream, unless the order of their packets matters. */
bool window_admit_group(struct window *window, int64_t low, int64_t high);

/* Takes in an admitted group whose first packet is of `step`, and fills in the plan. */
void window_place_group(struct window *window, int64_t step, const struct group *group,
			struct plan *plan);

/* Closes the frames last touched before `time`. Returns the next one's touch, or UINT64_MAX. */
uint64_t window_expire(struct window *window, uint64_t time);

/* Closes every frame. The next packets are a new stream, from step 0. */
void window_restart(struct window *window);
