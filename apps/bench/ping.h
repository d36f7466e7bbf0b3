/* Round trips, one at a time: the client in seat 0, the server or the worker in seat 1. */
#pragma once

#include "report.h"

#define MAX_PING 4096

struct latency {
	struct series p50, p99; /* microseconds */
	uint64_t checked;
};

/* Times calls of `once`, which checks its own reply and returns nanoseconds, and adds one run. */
void time_round_trips(uint64_t (*once)(void *arg, uint32_t number), void *arg,
		      struct latency *latency);

/* Each adds one run against its kind of echo server. */
void ping_plain(uint32_t size, bool blocking, struct latency *latency);
void ping_tenant(uint32_t size, bool gpu, struct latency *latency);
