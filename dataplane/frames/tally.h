/* Reading a stream's habits from its first packets, so that no single one decides. */
#pragma once

#include "common/util.h"

/* Each of the calls below may reorder its input. */

struct vote {
	uint64_t value;
	size_t votes; /* 0 if there were no values */
};

/* The most common value; of several, the lowest. */
struct vote tally_mode(uint64_t *values, size_t count);

/* The highest value that has another, or its twin, at most `gap` below it. Else the lowest. */
uint64_t tally_top(uint64_t *values, size_t count, uint64_t gap);

uint64_t greatest_divisor(uint64_t a, uint64_t b);

/* Where a packet belongs. */
struct spot {
	uint64_t counter;
	uint32_t channel;
};

/* Sorts by channel and counter, and returns how many differ. Those come first. */
size_t tally_distinct(struct spot *spots, size_t count);

/* How the counter advances. All are 0 if it never does. */
struct pace {
	uint64_t usual;
	uint64_t mean;    /* of the advances near that, for clocks that jitter */
	uint64_t divisor; /* of the advances that are common, for exact counters */
};

/* `scratch` has room for `count`. */
struct pace tally_pace(struct spot *spots, size_t count, uint64_t *scratch);

/*
 * Writes up to `room` channel ids, ascending, and returns how many there are. Returns 0 while some
 * may not have shown themselves, unless this is the last chance.
 */
size_t tally_channels(struct spot *spots, size_t count, bool last_chance, uint32_t *ids,
		      size_t room);
