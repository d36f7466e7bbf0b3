/* The arguments of the kernels in kernels.cu. */
#pragma once

#include <gpudx/detail/ring.h>

#include "dataplane/frames/group.h"
#include "dataplane/frames/parse.h"

/* Consecutive packets: slots of a ring if there are `words`, else evenly spaced. */
struct packets {
	const uint8_t *data;
	const uint64_t *words;
	uint32_t first, slot_bits;
	uint32_t size;
	uint32_t count;
	uint64_t stride;
	uint64_t number; /* of the first, in its source */
};

/* A block a group. */
struct survey_args {
	struct parser parser;
	struct grid grid;
	struct packets packets;
	struct group *groups;
	struct parcel *parcels;
};

#define SIGHT_THREADS 128

/* A thread a packet. */
struct sight_args {
	struct parser parser;
	struct packets packets;
	struct sighting *sightings;
};

struct move {
	uint8_t *to;
	const uint8_t *from; /* NULL for zeros */
	uint32_t size;       /* of the payload, 0 for none; at most pieces * piece */
};

/* A block turns a plan into moves. Further blocks put those in `listed` after them. */
struct plan_args {
	struct grid grid;
	const struct plan *plans;
	const struct move *listed;
	uint32_t plan_count, listed_count;
	struct move *moves;
};

#define MOVE_THREADS 256
#define MOVE_LANE_BYTES 64 /* of payload, that a thread has in flight */

/* A team of `1 << team_bits` lanes takes one piece of a move. */
struct move_args {
	const struct move *moves;
	uint32_t count;
	uint32_t team_bits;
	uint32_t piece, pieces; /* a piece is a multiple of 16 samples */
	struct coding coding;
	enum gpudx_sample type;
};
