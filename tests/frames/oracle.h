/*
 * What a stream should make of a list of packets, by the rules of assembly and in the plainest way.
 * It knows nothing of formats, batches or the library's code.
 */
#pragma once

#include <gpudx/frames.h>

#include "common/util.h"

#define START_AMONG 256 /* packets, of which the earliest is step 0 */

enum sort {
	DATA,
	JUNK,    /* malformed */
	CHATTER, /* well formed, but not data */
	FOREIGN, /* data of a channel that is not the stream's */
};

/* A packet before it has a format. Steps do not wrap. */
struct sent {
	enum sort sort;
	int64_t step;
	uint32_t channel, piece; /* a cell is sent in pieces, a packet each */
	uint32_t sender;
	uint32_t seed; /* of the payload; the same in duplicates */
};

struct grid {
	uint32_t channels, pieces, steps, window;
};

struct expected_frame {
	int64_t origin, index; /* it starts at step origin + index * steps */
	uint32_t end;
	uint64_t lost_steps;
	bool restart;
	const struct sent **packets; /* [channels][steps][pieces], NULL in holes */
};

struct expected {
	struct gpudx_stream_stats stats;
	struct expected_frame *frames; /* stats.frames of them */
};

struct expected expect(struct grid grid, const struct sent *packets, size_t count);
void expected_free(struct expected *expected);
