/* Finding the loops that a table of entries spells out. Each search ends at the first misfit. */
#pragma once

#include "dataplane/types/form_graph.h"

bool has_one_part(const struct entries *e);

/* For entries of one part: the most, if they all come in groups of so many with one stride. */
uint64_t inner_loop(const struct entries *e);

/* A prime, if the entries are that many evenly spaced copies of their beginning. Else 1. */
uint64_t outer_loop(const struct entries *e);

/* How many entries from `start` on are one part, evenly spaced. */
uint64_t progression(const struct entries *e, uint64_t start);

/* How many progressions the entries make, or `limit` + 1 if more. */
uint64_t count_progressions(const struct entries *e, uint64_t limit);

static inline uint64_t gcd(uint64_t a, uint64_t b)
{
	while (b) {
		uint64_t rest = a % b;

		a = b;
		b = rest;
	}
	return a;
}
