/*
 * The daemon's part in raw queues, which is the same for every NIC. It tells kernels what they may
 * post, through tables in their GPU's memory that it never reads back. Those are a courtesy: only
 * the NIC's own checks, and the driver's destroying its objects, bind a tenant.
 *
 * But for raw_poll(), these run in a job, with the queue paused.
 */
#pragma once

#include "common/list.h"
#include "drivers/rma/rma.h"

struct handle;
struct rma;

/* Where the tenant has put a set. */
struct raw_use {
	uint32_t first, count; /* 0 unless it is in use */
	struct list link;      /* among the relayed */
};

struct raw {
	uint64_t bells_offset; /* in the queue's memory */
	uint32_t set_count;
	struct list relayed; /* the sets that the worker rings */
	bool is_unused;      /* the tenant could map no set */
	struct error why;
};

/* raw.c */

/* Before the driver's open(). It may lower the doorbell. */
int raw_open(struct rma *rma, struct error *error);

/* Of enum gpudx_rma_descriptor_flags. */
uint32_t raw_flags(const struct rma *rma);

bool raw_has_common_set(const struct rma *rma);
bool raw_may_relay(const struct rma *rma);

/* The peer is connected, or is ignored for a common set. */
struct raw_set raw_set_of(struct rma *rma, uint32_t peer);
int raw_use_set(struct rma *rma, uint32_t peer, uint32_t first, const char *why_relayed,
		struct error *error);
void raw_skip_set(struct rma *rma, const char *why);

/* These four do nothing for a queue with another doorbell. Revoke before telling the driver. */
void raw_window_on(struct rma *rma, const struct rma_window *w);
void raw_window_off(struct handle *handle);
void raw_revoke_peer(struct rma *rma, uint32_t peer);
void raw_revoke_common(struct rma *rma);

/* On the worker: passes on doorbells and failures. Returns whether there were any. */
bool raw_poll(struct rma *rma);

/* raw_memory.c */

extern const struct raw_allocator raw_allocator;

/* It stays the area's. */
int raw_area_fd(const struct raw_area *area);
