/*
 * How the GPU assembles without the CPU seeing each packet. A kernel parses a group of packets and
 * tells which grains they fill. If their order cannot matter, the window takes them in at once, and
 * answers with a plan, from which another kernel places them. Any other group goes through the CPU
 * packet by packet, so there is one set of rules and both ways give the same frames.
 */
#pragma once

#include "dataplane/frames/grid.h"

#define MIN_GROUP 32 /* packets; a stream's groups are as large as fits one of its frames */
#define MAX_GROUP 512
#define GROUP_GRAINS 2048
#define GROUP_WORDS (GROUP_GRAINS / 64 + 1)
#define GROUP_FRAMES 4

struct group {
	struct sighting first; /* of the data packets: places count from the start of its step */
	uint64_t newest_counter;
	int32_t low, high; /* the first grain and the last */
	uint32_t counts[VERDICT_MALFORMED + 1];
	uint32_t bytes;
	uint32_t irregular;           /* if not 0, the rest is void */
	uint64_t grains[GROUP_WORDS]; /* from `low` on */
};

/* What the parsing kernel leaves for the placing one. */
struct parcel {
	const uint8_t *payload; /* NULL if there is nothing to place */
	uint32_t grain;         /* from `low` */
};

struct __attribute__((aligned(64))) plan {
	const struct parcel *parcels;
	uint8_t *frames[GROUP_FRAMES];
	uint32_t low; /* in the first of the frames */
	bool any_taken;
	uint64_t taken[GROUP_WORDS]; /* if so: the grains that an earlier packet has filled */
};
