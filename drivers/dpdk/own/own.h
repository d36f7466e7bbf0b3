/*
 * Tenants' queues that own a hardware queue, so that the NIC reads and writes their rings itself.
 *
 * Locks are taken in this order: the adapter's `owning`, turns, the port's `control`.
 */
#pragma once

#include "drivers/dpdk/dpdk.h"

struct owner {
	struct adapter *adapter;
	struct port *port;
	struct owner *next;
	struct turn turn; /* for the hardware queue and its pools */
	enum direction direction;
	uint16_t queue;
};

/* Whether the port could move that direction's payloads in GPU memory. -EOPNOTSUPP says why not. */
int own_check_gpu(const struct port *port, enum direction direction, struct error *error);

/*
 * These block, and set the channel's `poll`. After -EOPNOTSUPP, which says what is lacking, the
 * queue can still use the shared hardware queues. The first needs `owning`.
 */
int own_rx_open(struct adapter *a, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error);
int own_tx_open(struct adapter *a, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error);
/* These two return the adapter that the channel held. */
struct adapter *own_rx_close(struct channel *channel);
struct adapter *own_tx_close(struct channel *channel);
void own_rx_refresh(struct channel *channel);

static inline bool owns_a_queue(const struct channel *channel)
{
	return channel->poll != NULL;
}

/* For the files beside this one; each needs `owning`. */
int owner_enter(struct owner *o, struct adapter *a, enum direction direction, struct error *error);
void owner_leave(struct owner *o);

/*
 * Gives the hardware queue a plan, or with NULL the shared pool, by a restart that stops everyone's
 * traffic for its length. If the port refuses a plan, it goes on without, or else is gone.
 */
int owner_restart(const struct owner *o, const struct rx_plan *plan);
