/*
 * Raw queues: a NIC's own send and completion rings, which kernels, a worker or a DPA thread write.
 * Use them through <gpudx/rma.cuh>. This needs no C library.
 */
#ifndef GPUDX_RAW_LAYOUT_H
#define GPUDX_RAW_LAYOUT_H

#include <stdint.h>

enum gpudx_raw_op {
	GPUDX_RAW_WRITE,
	GPUDX_RAW_WRITE_VALUE, /* `local` holds the 1 to 8 bytes */
	GPUDX_RAW_READ,
	GPUDX_RAW_ADD, /* `local` is the addend */
};

/* One work request, in the NIC's own addresses and keys. Numbers are in host order. */
struct gpudx_raw_request {
	uint32_t op;   /* enum gpudx_raw_op */
	uint32_t size; /* at most the queue's `max_size` */
	uint64_t local, remote;
	uint32_t local_key, remote_key;
	uint64_t route; /* EFA: queue key:32 | queue pair:16 | address handle:16 */
};

enum gpudx_raw_flags {
	/* Rings and doorbell lie on the far side of PCIe, so their fences have system scope. */
	GPUDX_RAW_IS_REMOTE = 1 << 0,
	/* A completion may overtake the data of a read. */
	GPUDX_RAW_MUST_FLUSH_READS = 1 << 1,
	GPUDX_RAW_HAS_WIDE_IDS = 1 << 2, /* EFA */
};

/* What does not change while a queue lasts. Pointers are the poster's. */
struct gpudx_raw_geometry {
	char *ring, *completions;
	void *doorbell;   /* the register, or a word that a worker passes on to it */
	uint32_t *record; /* mlx5's doorbell record, or EFA's completion doorbell; may be NULL */
	/* A word for each entry, which the NIC reaches: for results of adds, and for values. */
	uint64_t *scratch;
	uint64_t scratch_address;
	uint32_t scratch_key;
	uint32_t number; /* of the queue pair */
	uint32_t flags;  /* enum gpudx_raw_flags */
	uint32_t max_size, max_batch;
	uint16_t entry_bytes, completion_bytes, max_inline;
	uint8_t entry_bits, completion_bits;
};

/*
 * In the poster's own memory. Its NIC's header gives `indices` their meaning; they start as zeros.
 */
struct __attribute__((aligned(128))) gpudx_raw_queue {
	struct gpudx_raw_geometry geometry;
	uint32_t is_spent; /* it has failed for good, and the tenant has recovered from that */
	uint64_t indices[3][16] __attribute__((aligned(128)));
};

/* Beside GPUDX_RMA_GET, _PUT and _ADD, which an import has as far as the NIC serves them. */
enum gpudx_raw_uses {
	GPUDX_RAW_LOCAL = 1 << 3,   /* an attachment */
	GPUDX_RAW_IN_HOST = 1 << 4, /* one in host memory */
};

/* What a NIC needs to know of a handle, until `last` is zeroed. A free one is zeros. */
struct __attribute__((aligned(32))) gpudx_raw_window {
	uint64_t last;    /* the place of its last byte */
	uint64_t address; /* of its first byte */
	uint64_t route;   /* EFA: a request's; mlx5: the peer's set */
	uint32_t key;
	uint16_t peer;
	uint16_t uses;
};

#define GPUDX_RAW_QUEUES 8192

/* A set is neighbouring queues, of which channel c uses number c modulo the count. 0 is none. */
#define GPUDX_RAW_SET(first, count) ((uint64_t)(first) << 16 | (count))
#define GPUDX_RAW_SET_FIRST(set) ((uint32_t)(set) >> 16)
#define GPUDX_RAW_SET_COUNT(set) ((uint32_t)(set)&0xffff)

/* What a kernel tells the daemon of a failure. A set that is gone has GPUDX_RAW_SETS as index. */
#define GPUDX_RAW_SETS 16384
#define GPUDX_RAW_FAILURE(index, error) (((uint64_t)(index) + 1) << 32 | (error))

/* It follows a struct gpudx_rma_state in GPU memory. Only the daemon writes sets and windows. */
struct gpudx_raw_state {
	uint64_t set_count;            /* none at or past this is in use */
	uint64_t sets[GPUDX_RAW_SETS]; /* by peer; EFA has one for all */
	uint64_t patrol; /* the set:32 | and queue:32 that a signal's watcher looks at next */
	uint32_t unsettled, zero;               /* the library's */
	struct gpudx_raw_window windows[65536]; /* by index */
	struct gpudx_raw_queue queues[GPUDX_RAW_QUEUES];
};

#endif
