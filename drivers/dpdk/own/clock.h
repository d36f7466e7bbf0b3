/* A NIC's clock, which ticks at a rate of its own, as a line through CLOCK_REALTIME. */
#pragma once

#include "dataplane/ring.h"

struct nic_clock {
	uint16_t port;
	double tick_ns;
	uint64_t ticks, time_ns; /* at the latest reading */
	uint64_t steady_ns;      /* the same moment, on a clock that nobody sets */
};

/* Measures the rate, for some milliseconds. Returns false if the port has no clock to read. */
bool nic_clock_start(struct nic_clock *c, uint16_t port);

/* On a worker, before a batch: reads the clock again if the line has grown old. */
void nic_clock_follow(struct nic_clock *c, uint64_t now_ns);

static inline uint64_t nic_clock_to_time(const struct nic_clock *c, uint64_t ticks)
{
	return c->time_ns + (uint64_t)(int64_t)((double)(int64_t)(ticks - c->ticks) * c->tick_ns);
}

static inline uint64_t nic_clock_to_ticks(const struct nic_clock *c, uint64_t time_ns)
{
	return c->ticks + (uint64_t)(int64_t)((double)(int64_t)(time_ns - c->time_ns) / c->tick_ns);
}
