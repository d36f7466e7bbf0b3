/*
 * Queues with relays, in one thread and with no daemon. A seeded network delays and reorders their
 * messages, and a seeded stager is as late and as small as a GPU's may be. The rig stands in for
 * the proxy too, so that it sees each operation end. It aborts if a contract is broken.
 */
#pragma once

#include "drivers/rma/relay.h"

#define RIG_NODES 5
#define RIG_WINDOWS 32
#define RIG_MESSAGE_BYTES 8192

struct rig_options {
	uint32_t seed;
	bool is_ordered, has_tails;
	uint32_t timeout_ms; /* of the rig's own clock, on which a poll takes 10 microseconds */
};

struct node {
	struct rma_queue q;
	struct relay_transport transport;
	struct relay *relay;
	bool is_paused;  /* nobody polls it */
	bool is_cut_off; /* messages to it and from it go nowhere, and their sends never end */
	uint64_t sent, writes;
	uint64_t posted, finished;

	struct rma_window windows[RIG_WINDOWS];
	struct rma_grant grants[RIG_WINDOWS];
	struct memory memories[RIG_WINDOWS];
	struct rma_peer peers[RIG_NODES]; /* a peer's number is its node's */
};

extern struct node nodes[RIG_NODES];

/* Connects every node to every node. */
void rig_start(const struct rig_options *options);
void rig_stop(void);
uint32_t rig_random(uint32_t limit);

/* Polls each node that is not paused, once. */
void rig_poll(void);
void rig_skip_ms(uint32_t ms);

/* The region is zeroed. */
uint64_t rig_attach(struct node *n, uint64_t size);
char *rig_bytes(const struct node *n, uint64_t attached);
uint64_t rig_export(struct node *owner, uint64_t attached, const struct node *to, uint32_t rights);
uint64_t rig_import(struct node *n, const struct node *owner, uint64_t exported);
void rig_drop(struct node *n, uint64_t place);

/* Returns whether the relay took it. */
bool rig_try(struct node *n, struct rma_op op);
void rig_ring(struct node *n, bool is_awaited);

/* Puts any bytes on the network. */
void rig_forge(struct node *to, const void *bytes, uint32_t size);
