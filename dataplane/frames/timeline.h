/*
 * Turns a format's counter into steps, and decides what a packet from outside the window means.
 *
 * One such *stray* proves nothing, so strays are held. A run of them that agree with one another is
 * a gap or a restart, and all are placed. A packet that fits the window shows them to be wild or
 * late.
 */
#pragma once

#include "dataplane/frames/window.h"

#define MAX_STRAYS 64

/* A counter's value, and the step that it stands for. */
struct anchor {
	uint64_t counter;
	int64_t step;
	uint32_t sender;
};

struct timeline {
	struct window window;
	uint64_t silence_ns;
	struct anchor anchor;      /* the newest packet */
	int64_t leader, runner_up; /* the two highest steps among the packets placed */
	uint64_t last_arrival;

	struct piece strays[MAX_STRAYS]; /* each owns its payload */
	uint32_t count;
	uint32_t adopted; /* how many of the last strays are to be placed */
	uint64_t stray_bytes;
	uint64_t held_at; /* the last of them, by the window's clock */
	bool after_silence;

	/* Where packets are numbered: the range and count of those placed since a restart. */
	struct {
		uint64_t newest, placed, missing;
		int64_t low, high;
	} serial;
};

enum outcome {
	TAKEN,
	NO_ROOM, /* the pool has no frame */
	EARLY,   /* taking it would close a frame that has holes */
	STRAY,   /* it is from outside the window */
	RELEARN,
	UNSEEN, /* the CPU needs its bytes, and has none */
};

/* Picks step 0 from a stream's first packets. Returns how many steps they cover. */
int64_t timeline_start(struct timeline *timeline, const struct sighting *sightings, size_t count);
void timeline_free(struct timeline *timeline);

/* Places adopted strays, and reserves a frame. Returns false if the pool has none. */
bool timeline_ready(struct timeline *timeline);

static inline int64_t timeline_step(const struct timeline *timeline, uint64_t counter)
{
	const struct anchor *anchor = &timeline->anchor;

	return anchor->step + steps_between(timeline->window.geometry, anchor->counter, counter);
}

/* After timeline_ready(). If `patient`, it returns EARLY or STRAY and leaves such a piece. */
enum outcome timeline_take(struct timeline *timeline, const struct piece *piece, uint64_t arrival,
			   bool patient);

/*
 * Makes ready for a group that arrived by `arrival`. Returns false if its packets must come one by
 * one; otherwise timeline_take_group() follows.
 */
bool timeline_admit_group(struct timeline *timeline, const struct group *group, uint64_t arrival,
			  bool patient);
void timeline_take_group(struct timeline *timeline, const struct group *group, struct plan *plan);

/* No more packets are in sight: two strays will do for a run. If `final`, drops a lone one. */
void timeline_settle(struct timeline *timeline, bool final);

/* The newest counter, passing over one packet that lies alone far ahead of the rest. */
uint64_t timeline_reached(const struct timeline *timeline);

uint64_t timeline_missing(const struct timeline *timeline);
