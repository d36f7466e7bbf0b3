/*
 * The loop between a tenant's channels and a back end. It needs no C library and never allocates,
 * so a NIC's own processor can run it.
 *
 * The tenant can rewrite the shared memory at any moment. Indices and geometry here are private,
 * and each word of a slot is loaded once, checked, and used from the copy.
 */
#pragma once

#include "dataplane/rma/backend.h"

#define PROXY_EPOCHS 64

/* The operations between two flushes of a channel. */
struct epoch {
	uint32_t unfinished;
	uint32_t end; /* the slot after its flush */
	bool notifies;
	uint64_t id;
};

struct proxy_channel {
	struct gpudx_rma_channel *shared;
	uint32_t head;         /* the next slot to read */
	uint32_t oldest, open; /* epochs */
	uint32_t opened_at;    /* the open one's first slot */
	uint32_t completions;  /* written so far */
	struct epoch epochs[PROXY_EPOCHS];
};

struct proxy_fault {
	enum rma_fault code; /* or 0 */
	uint32_t peer;
	uint64_t place, size; /* if the proxy's own check failed */
};

struct proxy {
	/* The owner fills these in. It changes windows only between polls. */
	struct rma_backend *backend;
	struct gpudx_rma_header *header;
	struct proxy_channel *channels;
	uint32_t channel_count, slot_bits;
	bool has_payloads;
	const struct rma_window *windows;
	uint32_t window_count;

	/* Any thread may read these three. */
	uint64_t operations, bytes, discarded;
	struct proxy_fault fault;
	uint64_t unfinished;
	uint32_t next_channel;
};

/* A channel's part of the shared memory. */
static inline uint64_t proxy_channel_bytes(uint32_t slot_bits, bool has_payloads)
{
	return sizeof(struct gpudx_rma_channel) +
	       ((sizeof(struct gpudx_rma_slot) + (has_payloads ? GPUDX_SLOT_PAYLOAD : 0))
		<< slot_bits);
}

/* Sets up the channels, which lie one after another in the zeroed memory at `shared`. */
void proxy_start(struct proxy *proxy, void *shared);

/*
 * Takes up to about `budget` slots, and lets the back end make progress. Returns 1 if there was
 * work, 0 if there was none, and -1 if the tenant wrote what no library would.
 */
int proxy_poll(struct proxy *proxy, uint32_t budget);

/* For back ends: that many operations of a post() have ended, in any order. */
void proxy_finished(struct proxy *proxy, rma_ticket ticket, uint32_t count);

/* For back ends: an operation that has not ended is to end in one more part, counted apart. */
static inline void proxy_split(struct proxy *proxy, rma_ticket ticket)
{
	proxy->unfinished++;
	proxy->channels[ticket & 0xff].epochs[ticket >> 8].unfinished++;
}

/* For back ends. The first fault stands. */
void proxy_fault(struct proxy *proxy, enum rma_fault code, uint32_t peer);

/* Faults for a peer's loss. False if the fault that stands does not imply that loss. */
static inline bool proxy_lose_peer(struct proxy *proxy, enum rma_fault why, uint32_t peer)
{
	const struct proxy_fault *fault = &proxy->fault;

	proxy_fault(proxy, why, peer);
	return fault->peer == peer && fault->code != FAULT_RIGHTS && fault->code != FAULT_RANGE &&
	       fault->code != FAULT_INVALID;
}

/* Whether every slot has been taken, and every operation has ended. */
bool proxy_is_settled(const struct proxy *proxy);

/* Clears the fault. False if slots or operations are left: poll, and try again. */
bool proxy_recover(struct proxy *proxy);

static inline const struct rma_window *proxy_window(const struct proxy *proxy, uint64_t place)
{
	return &proxy->windows[GPUDX_PLACE_INDEX(place)];
}
