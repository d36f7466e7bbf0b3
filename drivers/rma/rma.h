/*
 * What the daemon asks of a driver that has RMA queues. But for cost(), these calls run in the
 * thread pool and may block, and no worker has the queue meanwhile, so a queue's state needs no
 * lock. On the worker, only the back end's three functions run.
 */
#pragma once

#include <gpudx/packet.h>

#include "common/error.h"
#include "dataplane/rma/proxy.h"
#include "drivers/memory.h"
#include "drivers/rma/raw.h"

struct device;
struct stager;

/* A window's cold half, under the same index. */
struct rma_grant {
	const struct memory *memory; /* of an attachment or an export, until after drop() */
	uint64_t attached;           /* of an export: its attachment's place */
	uint32_t rights;             /* of an export: USE_GET, USE_PUT and USE_ADD */
};

/* One end of a pair of peers. It travels in an address. */
struct rma_contact {
	uint64_t queue; /* its id */
	uint32_t peer;
	uint64_t secret[2];        /* random; whoever shows it is the other end */
	struct gpudx_address host; /* offer() sets it, and policy judges it; zeros on this host */
	uint8_t bytes[96];         /* the driver's, in a byte order that it fixes */
};

/* What travels in a key. The owner enforces it; to the importer it is only advice. */
struct rma_key {
	uint64_t place; /* of the export, in the owner's queue */
	uint64_t size;
	uint32_t rights;
	uint8_t bytes[48]; /* the driver's */
};

struct rma_peer {
	bool is_in_use, is_connected;
	struct rma_contact ours, theirs;
	void *state;           /* the driver's */
	enum rma_fault untold; /* its loss, if another fault stood then */
};

/* The daemon fills it in and keeps the tables, which never move. */
struct rma_queue {
	struct proxy proxy; /* open() sets its `backend` */
	uint64_t id, tenant;
	uint64_t peer_timeout_ns;
	struct rma_window *windows; /* the proxy's */
	struct rma_grant *grants;
	struct rma_peer *peers;
	uint32_t peer_count; /* none at or past this is in use */
	struct stager *stager;
	bool must_be_direct; /* attach() refuses what it would have to stage */
	const struct raw_allocator *allocator;
	/* The device's, as far as the tenant may have it. open() may lower it, with a `why`. */
	enum doorbell doorbell;
	/* With DOORBELL_GPU, the newest that the tenant's kernels know. open() may lower it. */
	uint32_t descriptor_version;

	/* open() fills in the rest, and attach() may revise `is_direct` and `why`. */
	void *state;
	const struct rma_offload *offload; /* NULL if a worker runs the proxy */
	/*
	 * Readable, to edge-triggered epoll, when a peer has made work; or -1. Either way the
	 * queue is polled at least every few milliseconds.
	 */
	int fd;
	bool is_direct;  /* the device reaches GPU memory itself */
	bool maps_peers; /* tenants map what is exported with all rights */
	char why[192];   /* why no better path was taken */
};

static inline const struct rma_grant *rma_grant_of(const struct rma_queue *q,
						   const struct rma_window *w)
{
	return &q->grants[w - q->windows];
}

/* `place` may be 0, for none. */
static inline bool rma_place_is_in(const struct rma_queue *q, uint64_t place,
				   const struct rma_window *w)
{
	return place && proxy_window(&q->proxy, place) == w;
}

static inline bool rma_op_uses(const struct rma_queue *q, const struct rma_op *op,
			       const struct rma_window *w)
{
	return rma_place_is_in(q, op->signal, w) ||
	       (op->size &&
		(rma_place_is_in(q, op->local, w) || rma_place_is_in(q, op->remote, w)));
}

/* A proxy that runs on the device. Each call copies its counters and its fault to the queue's. */
struct rma_offload {
	/* Once the header and the channels, of that many bytes, are ready. */
	int (*start)(struct rma_queue *q, uint64_t shared_bytes, struct error *error);
	/* Control calls come between these two, while it takes no slots. */
	void (*pause)(struct rma_queue *q);
	void (*resume)(struct rma_queue *q);
	/*
	 * On the worker: lets it take `budget` more slots, or with UINT32_MAX any number. Returns
	 * 0, or the negated errno value with which the queue is to end.
	 */
	int (*supervise)(struct rma_queue *q, uint32_t budget);
	/* As the proxy's functions of these names. recover() tells of an untold loss itself. */
	bool (*is_settled)(struct rma_queue *q);
	bool (*recover)(struct rma_queue *q);
};

/* Faults the queue now, or else after recovery from a fault that does not imply the loss. */
static inline void rma_peer_lost(struct rma_queue *q, uint32_t peer, enum rma_fault why)
{
	if (!proxy_lose_peer(&q->proxy, why, peer))
		q->peers[peer].untold = why;
}

/* The host memory that a queue, and each of its peers, takes of the daemon and the kernel. */
struct rma_cost {
	uint64_t queue_bytes, peer_bytes;
};

struct rma_driver {
	/* On the control thread, so it does not block. */
	struct rma_cost (*cost)(const struct device *device);

	int (*open)(struct device *device, struct rma_queue *q, struct error *error);
	/* All peers have been disconnected, and all windows dropped. */
	void (*close)(struct rma_queue *q);

	/* Fills in `host` and `bytes` of the peer's `ours`. */
	int (*offer)(struct rma_queue *q, uint32_t peer, struct error *error);
	/* The peer's `theirs` is whole and allowed, but may be forged: it must name that `host`. */
	int (*connect)(struct rma_queue *q, uint32_t peer, struct error *error);
	/*
	 * Ends the peer's operations in flight, with FAULT_GONE, before its windows are dropped.
	 * The other side must not fault for a polite end, and must for any other, as for a crash.
	 * A call may be for a peer that never connected. It takes a bounded time.
	 */
	void (*disconnect)(struct rma_queue *q, uint32_t peer, bool is_polite);

	/* The window and its grant are filled in, but for the back end's fields. All optional. */
	int (*attach)(struct rma_queue *q, struct rma_window *w, struct error *error);
	int (*export)(struct rma_queue *q, struct rma_window *w, struct rma_key *key,
		      struct error *error);
	int (*import)(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		      struct error *error);
	/*
	 * For a window of any kind; exports go before their attachment. Operations in flight on it
	 * finish or fail, within a bounded time. Afterwards nothing touches its memory.
	 */
	void (*drop)(struct rma_queue *q, struct rma_window *w);

	const struct raw_driver *raw; /* NULL unless kernels can post to its devices */
};
