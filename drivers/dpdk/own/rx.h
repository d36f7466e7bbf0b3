/* An rx queue that owns a hardware queue. */
#pragma once

#include "drivers/dpdk/own/area.h"
#include "drivers/dpdk/own/clock.h"
#include "drivers/dpdk/own/own.h"
#include "drivers/dpdk/own/pool.h"
#include "drivers/net/lender.h"
#include "drivers/net/precedent.h"

#define RX_BURST 64U

/* An accepted frame, and its mbuf. All zeros match nothing. */
struct usual {
	struct precedent headers;
	const struct rte_mempool *pool;
	uint64_t flags;
	uint32_t size, first_size;
};

struct own_rx {
	struct nic_channel base;
	struct owner owner;
	struct udp_options options;
	unsigned iface;
	uint32_t grant_count;
	struct gpudx_address grants[MAX_ADDRESSES];
	struct rte_flow *rules[MAX_ADDRESSES]; /* by grant; of sharers, one has them for all */
	bool is_steered;                       /* rules name its hardware queue */
	bool has_rules, is_broken;             /* the latter if a restart has lost them */
	uint64_t port_drops_before;

	struct area area;
	struct pool payloads; /* mbuf i has the lender's buffer i */
	struct pool headers;  /* only with a split */
	union rte_eth_rxseg segments[2];
	struct rx_plan plan;
	uint16_t split;    /* the bytes of headers that go to the daemon's memory, or 0 */
	uint32_t capacity; /* of the tenant: the NIC needs the other buffers to keep going */

	uint64_t stamp_flag; /* 0 without hardware timestamps */
	int stamp_offset;
	struct nic_clock clock;
	struct lender lender;
	struct usual usual;
	bool wants_precedent;
};

static inline struct own_rx *own_rx_of(struct owner *o)
{
	return (struct own_rx *)((char *)o - offsetof(struct own_rx, owner));
}

int own_rx_poll(struct channel *channel);

/*
 * Flow rules; each call needs `owning` and `control`. Joining steers the queue's grants to it,
 * or spreads them over all that share them. After leaving, no rule names its hardware queue.
 */
int rules_join(struct own_rx *rx, struct error *error);
void rules_leave(struct own_rx *rx);
/* Around a restart, which a rule need not survive. */
void rules_withdraw(struct own_rx *rx);
void rules_restore(struct own_rx *rx);

/* With `owning`: a steered queue that shares this address with those options, or NULL. */
struct own_rx *rules_sharer(const struct adapter *a, const struct udp_options *options);
