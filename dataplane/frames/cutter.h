/*
 * Frames of varying length: the payloads that share a timestamp, end to end. A payload's place
 * depends on all before it, so they are first put in order by a window whose frames are one packet.
 */
#pragma once

#include "dataplane/frames/pool.h"

struct cutter {
	struct pool *packets, *frames;
	struct grid grid;
	struct buffer *open;
	uint32_t filled; /* payload bytes */
	uint64_t step, touched;
	bool has_marks;
};

/* Takes the packets that are in line. Returns false if it ran out of frames. */
bool cutter_run(struct cutter *cutter, uint64_t now);

/* As window_expire(). */
uint64_t cutter_expire(struct cutter *cutter, uint64_t time);
