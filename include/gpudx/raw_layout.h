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

/* In the poster's own memory. Its NIC's header gives `indices` their meaning; they start as zeros.
 */
struct __attribute__((aligned(128))) gpudx_raw_queue {
	struct gpudx_raw_geometry geometry;
	uint64_t indices[3][16] __attribute__((aligned(128)));
};

/* What a NIC needs to know of a handle, until `last` is zeroed. A free one is zeros. */
struct __attribute__((aligned(32))) gpudx_raw_window {
	uint64_t last;    /* the place of its last byte */
	uint64_t address; /* of its first byte */
	uint64_t route;
	uint32_t key;
	uint16_t peer;
	uint16_t uses; /* GPUDX_RMA_GET, _PUT and _ADD, as far as the NIC serves them; or local */
};

#endif
