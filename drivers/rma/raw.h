/*
 * What the daemon asks of a driver whose send queues kernels may write. The queue keeps its proxy
 * and back end, which carry whatever a kernel cannot post itself and explain its mistakes.
 */
#pragma once

#include <gpudx/detail/raw_layout.h>
#include <gpudx/place.h>

#include "drivers/memory.h"
#include "drivers/rma/doorbell.h"

struct rma_queue;
struct rma_window;

#define RAW_MAX_AREAS 1024
#define RAW_MAX_QUEUES 256 /* of a peer, or of a queue that has one set for all its peers */

enum raw_nic {
	RAW_MLX5 = GPUDX_NIC_MLX5, /* a set of queues for each peer */
	RAW_EFA = GPUDX_NIC_EFA,   /* one set for all peers */
};

enum raw_area_kind {
	RAW_AREA_GPU,       /* `memory`, from the allocator */
	RAW_AREA_HOST,      /* the same in host memory, or else pages of the device's `fd` */
	RAW_AREA_REGISTERS, /* pages of the device's `fd` that are not memory */
};

/* Something that the tenant maps. An fd stays the driver's, and only one may be a device's. */
struct raw_area {
	enum raw_area_kind kind;
	const struct memory *memory;
	int fd;
	uint64_t offset, size; /* whole pages */
};

struct raw_pointer {
	uint32_t area; /* from 1; 0 for NULL */
	uint64_t offset;
};

struct raw_queue {
	struct gpudx_raw_geometry geometry; /* with NULL for pointers */
	struct raw_pointer ring, completions, doorbell, record, scratch;
};

/* Channel c uses queue c modulo the count. The arrays are the driver's, and last with the set. */
struct raw_set {
	const struct raw_area *areas;
	const struct raw_queue *queues;
	uint32_t area_count, queue_count;
};

/* These run as struct rma_driver's do, and only for a queue whose `doorbell` is DOORBELL_GPU. */
struct raw_driver {
	enum raw_nic nic;

	/* After connect() for a peer's set; after open(), with RMA_NO_PEER, for a common one. */
	void (*describe)(struct rma_queue *q, uint32_t peer, struct raw_set *ret);

	/*
	 * After attach() or import(): fills in `address`, `key`, `route` and `uses`. False leaves
	 * the window to the proxy.
	 */
	bool (*window)(struct rma_queue *q, const struct rma_window *w,
		       struct gpudx_raw_window *ret);

	/*
	 * On the worker, for a tenant whose GPU cannot map the registers: rings a queue with what a
	 * kernel stored in their place, which may be anything. Optional.
	 */
	void (*ring)(struct rma_queue *q, uint32_t peer, uint32_t index, uint64_t value);

	/* On the worker: faults the queue for a completion's error, as a kernel reports it. The
	 * peer is a connected one, or RMA_NO_PEER for a common set. */
	void (*failed)(struct rma_queue *q, uint32_t peer, uint32_t error);
};

/*
 * Zeroed memory for rings, on the queue's GPU or on the host, charged to the tenant. The daemon
 * provides both calls through the queue. Free it only when the device has let go of it.
 */
struct raw_allocator {
	int (*allocate)(struct rma_queue *q, uint64_t size, bool on_gpu, struct memory **ret,
			struct error *error);
	void (*free)(struct rma_queue *q, struct memory *memory);
};
