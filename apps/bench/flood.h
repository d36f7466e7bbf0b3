/* A tenant that takes all that the daemon will give, in a process of its own in seat 4. */
#pragma once

#include "bench.h"

#define MAX_FLOOD_QUEUES 16

struct flood_kind {
	enum {
		FLOOD_PACKETS,
		FLOOD_STATS,
		FLOOD_OPENS
	} what;
	unsigned queues;
	uint32_t size;
	bool gso;
};

/* Returns once it is under way. Call it while this process is no tenant. */
struct flood *flood_start(const struct flood_kind *kind);

/* Returns its packets or calls a second. Fails the case if one was lost, or failed. */
double flood_stop(struct flood *flood);
