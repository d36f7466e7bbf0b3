#include "drivers/dpdk/own/clock.h"

#include <rte_ethdev.h>

#define FIRST_SPAN_US 5000
#define SPAN (50 * GPUDX_MS)
#define TRIES 4

/* The quickest of a few readings is the one that nothing interrupted. */
static bool take_reading(struct nic_clock *c)
{
	uint64_t best = UINT64_MAX;

	for (int i = 0; i < TRIES; i++) {
		uint64_t before = gpudx_now(), time_ns = ring_clock(), ticks, took;

		if (rte_eth_read_clock(c->port, &ticks) != 0)
			return false;
		took = gpudx_now() - before;
		if (took < best) {
			best = took;
			c->ticks = ticks;
			c->time_ns = time_ns + took / 2;
			c->steady_ns = before + took / 2;
		}
	}
	return true;
}

static bool advance(struct nic_clock *c)
{
	struct nic_clock next = *c;

	if (!take_reading(&next))
		return false;
	/* A NIC's clock that was set meanwhile says nothing of its rate. */
	if (next.ticks > c->ticks) {
		double rate =
			(double)(next.steady_ns - c->steady_ns) / (double)(next.ticks - c->ticks);

		if (c->tick_ns == 0 || (rate > 0.99 * c->tick_ns && rate < 1.01 * c->tick_ns))
			next.tick_ns = rate;
	}
	*c = next;
	return c->tick_ns > 0;
}

bool nic_clock_start(struct nic_clock *c, uint16_t port)
{
	*c = (struct nic_clock){ .port = port };
	if (!take_reading(c))
		return false;
	usleep(FIRST_SPAN_US);
	return advance(c);
}

void nic_clock_follow(struct nic_clock *c, uint64_t now_ns)
{
	if (now_ns - c->time_ns > SPAN)
		advance(c);
}
