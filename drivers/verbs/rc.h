/*
 * An RMA queue on reliable connections: a protection domain, a completion queue and a shared
 * receive queue, and a *link* to each peer. What the NIC cannot do goes through the relay, over the
 * same links.
 */
#pragma once

#include "common/list.h"
#include "drivers/rma/relay.h"
#include "drivers/verbs/memory.h"
#include "drivers/verbs/wire.h"

#define WORKS 2048     /* of a queue, in flight */
#define LINK_WORKS 128 /* of a link */
#define RECEIVES 128
#define SENDS 64
/* Both ends must agree on it. It carries 64 KiB, at which a GPU's copy engine does well. */
#define MESSAGE_BYTES (68 * KiB)

/* A work request, from when it is queued until it is known to have ended. */
struct work {
	struct work *next; /* of its link, or of the free ones */
	struct link *link; /* NULL while it is free */
	uint32_t size;
	rma_ticket ticket;
	bool ends_operation;
	bool needs_flush;                    /* a get into a GPU that does */
	const struct rma_window *windows[2]; /* that an operation uses */
	struct relay_buffer *buffer;         /* of a message, if it has one */
	struct ibv_sge parts[2];
	struct ibv_send_wr request;
};

struct link {
	struct ibv_qp *qp;
	uint32_t peer;
	uint32_t inline_bytes;
	enum rma_fault end; /* what operations now meet, or 0 */
	bool relays;
	bool is_drained; /* it has stopped, and will take no further receive buffer */

	/* Its works in order. The device has not heard of those from `unposted` on. */
	struct work *oldest, *unposted, *newest;
	uint32_t works, unsignalled_works;
	uint64_t bytes, unsignalled_bytes;
	struct link *next_to_ring;

	/* What is left of an operation that had to wait. Later ones wait behind it. */
	struct rma_op held;
	rma_ticket held_ticket;
	struct list in_holders;

	uint32_t adds;       /* in flight */
	uint64_t added_word; /* the place of the latest */
	bool must_ask_flush; /* puts to a GPU that needs one, since the last message */
	bool is_unflushed;   /* such puts, since the last one whose flush the relay awaits */

	struct list exports; /* with a memory window */
	bool is_watched;     /* by us, since the relay does not */
	uint64_t quiet_ns;   /* since a work or the link ended */
};

/* A window's `state`. Its `address` is that of its first byte, to the NIC that has it. */
struct reach {
	uint32_t key;         /* local for an attachment, and otherwise remote */
	uint32_t flags;       /* enum key_flags; of an attachment, what an export could have */
	struct pinned pinned; /* an attachment */

	/* An export has one of these, or neither. */
	struct registration registration;
	struct ibv_mw *mw;
	struct list in_exports;
};

struct rc_queue {
	struct rma_backend backend;
	struct relay_transport transport;
	struct rma_queue *q;
	struct verbs_port port;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;

	struct relay *relay;
	struct rma_backend *relayed;
	struct registration buffers_registration; /* the relay's */

	struct work *works, *free_works;
	uint32_t free_count;
	char (*payloads)[GPUDX_SLOT_PAYLOAD]; /* one for each work */
	struct registration payloads_registration;
	struct link *to_ring;
	struct list holders;

	struct cuda_context *flushed_gpu; /* if an attachment has needed flushes */
	bool has_staged, is_armed;
	bool never_drains; /* the device has failed to say so of a link */
	uint64_t busy_at, watched_at;
};

static inline struct link *link_of(const struct rc_queue *rc, uint32_t peer)
{
	return rc->q->peers[peer].state;
}

static inline struct reach *reach_of(const struct rma_window *w)
{
	return w->state;
}

static inline bool rc_has_atomics(const struct rc_queue *rc)
{
	return rc->port.limits.atomic_cap != IBV_ATOMIC_NONE;
}

/* works.c: requests on their way to the device, and back. */

int works_create(struct rc_queue *rc, struct error *error);
void works_destroy(struct rc_queue *rc);

/* Operations leave some room, so that the relay's acknowledgements and heartbeats get through. */
static inline bool has_room(const struct rc_queue *rc, const struct link *link, bool is_operation)
{
	return is_operation ? link->works < LINK_WORKS - 16 && rc->free_count > WORKS / 8
			    : link->works < LINK_WORKS && rc->free_count > 0;
}

/* Queues a request that moves `size` bytes, for the caller to finish. There must be room. */
struct work *work_start(struct rc_queue *rc, struct link *link, enum ibv_wr_opcode opcode,
			uint32_t size);

/* Makes the work's own payload its only part, holding `bytes` unless that is NULL. */
void work_use_payload(struct rc_queue *rc, struct work *work, const void *bytes, uint32_t size);

/* Posts all that is queued, with one doorbell for each link. */
void works_ring(struct rc_queue *rc);

/* Rings, and handles a batch of completions. Returns whether there were any. */
bool works_reap(struct rc_queue *rc);

/* Fails an ended link's works without the device's word. */
void works_forsake(struct rc_queue *rc, struct link *link);

/* Asks that the next completion make the queue's descriptor readable. */
void works_arm(struct rc_queue *rc);

/* A link with a work that uses the window, or NULL. */
struct link *works_using(const struct rc_queue *rc, const struct rma_window *w);

/* links.c: a peer's connection, from its offer to its end. */

int link_offer(struct rma_queue *q, uint32_t peer, struct error *error);
int link_connect(struct rma_queue *q, uint32_t peer, struct error *error);
void link_disconnect(struct rma_queue *q, uint32_t peer, bool is_polite);

/* Stops the link and flushes its works. It faults the queue only if that loses an operation. */
void link_stop(struct rc_queue *rc, struct link *link, enum rma_fault why);

/* The same for a link that has failed, which always does. */
void link_break(struct rc_queue *rc, struct link *link, enum rma_fault why);

/* The device has failed. */
void links_break(struct rc_queue *rc);

/* Does nothing until it is time. */
void links_watch(struct rc_queue *rc, uint64_t now);

/* operations.c: the back end. */

extern const struct rma_backend rc_backend;

/* For control calls: makes progress, and pauses if there was none. False after the deadline. */
bool rc_wait(struct rc_queue *rc, uint64_t deadline);

/* Gives up what is left of an ended link's held operation. */
void rc_drop_held(struct rc_queue *rc, struct link *link);

/* Whether a held operation uses the window. */
bool rc_is_holding(struct rc_queue *rc, const struct rma_window *w);

/* messages.c: the relay's transport. */

int messages_start(struct rc_queue *rc, struct error *error);
void messages_stop(struct rc_queue *rc);
void message_arrived(struct rc_queue *rc, const struct ibv_wc *completion);

/* windows.c */

int window_attach(struct rma_queue *q, struct rma_window *w, struct error *error);
int window_export(struct rma_queue *q, struct rma_window *w, struct rma_key *key,
		  struct error *error);
int window_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		  struct error *error);
void window_drop(struct rma_queue *q, struct rma_window *w);

/* Frees the memory windows that are bound to the link's QP, which must not go before them. */
void windows_unbind(struct link *link);
