/*
 * The memory of an RMA queue. Use it through <gpudx/rma.h> or <gpudx/rma.cuh>.
 *
 * The tenant and the daemon share a header and the channels, in host memory. The tenant's threads
 * share a state among themselves, in GPU memory for kernels. This needs no C library.
 */
#ifndef GPUDX_RMA_LAYOUT_H
#define GPUDX_RMA_LAYOUT_H

#include <stdint.h>

/* A place is index:16 | generation:7 | offset:40, so an offset that overflows names nothing. */
#define GPUDX_PLACE_OFFSET_BITS 40
#define GPUDX_PLACE_INDEX_SHIFT 47
#define GPUDX_PLACE_INDEX(place) ((uint32_t)((place) >> GPUDX_PLACE_INDEX_SHIFT) & 0xffff)
#define GPUDX_PLACE_OFFSET(place) ((place) & ((UINT64_C(1) << GPUDX_PLACE_OFFSET_BITS) - 1))

enum gpudx_rma_op {
	GPUDX_OP_PUT = 1,
	GPUDX_OP_PUT_VALUE, /* `local` is the value */
	GPUDX_OP_PUT_COPY,  /* the bytes are in the slot's payload */
	GPUDX_OP_GET,
	GPUDX_OP_ADD,    /* `local` is the addend, and `signal` the word */
	GPUDX_OP_FLUSH,  /* move `done` past this slot */
	GPUDX_OP_NOTIFY, /* the same, and complete with `local` as the id */
};

/*
 * The top bit of each word is the lap's tag, so the words may arrive in any order. `head` is
 * tag:1 | top bit of local:1 | defer:1 | op:3 | addend:27 | size:31. Puts may have a `signal`.
 */
struct __attribute__((aligned(32))) gpudx_rma_slot {
	uint64_t head, local, remote, signal;
};

#define GPUDX_SLOT_TAG (UINT64_C(1) << 63)
#define GPUDX_SLOT_LOCAL_TOP (UINT64_C(1) << 62)
#define GPUDX_SLOT_DEFER (UINT64_C(1) << 61)
#define GPUDX_SLOT_OP_SHIFT 58
#define GPUDX_SLOT_ADDEND_SHIFT 31
#define GPUDX_SLOT_MAX_ADDEND ((UINT64_C(1) << 27) - 1)
#define GPUDX_SLOT_SIZE_MASK 0x7fffffffU
#define GPUDX_SLOT_MAX_SIZE (UINT64_C(1) << 30)
#define GPUDX_SLOT_PAYLOAD 256

/* Just short of wrapping, so that every run crosses that point. */
#define GPUDX_RMA_FIRST_SEQ (UINT32_MAX - 99)
#define GPUDX_RMA_TAG(slot_bits, seq) ((uint64_t)((seq) >> (slot_bits)) << 63)

/*
 * A kernel that waits for a signal offers to store one small put itself, which is several times
 * quicker than the copy engine. Each word of the mail is ticket:32 | half of a field:32, and each
 * pair has its own line, since loads of one line would go one after the other.
 */
enum gpudx_mail_field {
	GPUDX_MAIL_TO,
	GPUDX_MAIL_VALUE, /* up to 8 bytes; more are in the payload */
	GPUDX_MAIL_SIGNAL,
	GPUDX_MAIL_ADDEND, /* size:16 | addend:48 */
	GPUDX_MAIL_FIELDS,
};

struct gpudx_rma_mailbox {
	/* ticket:32 | the last ticket that was taken:32. An odd ticket is an open offer. */
	uint64_t offer;
	uint8_t pad[120];
	uint64_t fields[GPUDX_MAIL_FIELDS][16];
	uint8_t payload[GPUDX_SLOT_PAYLOAD];
};

/* It starts as a struct gpudx_ring_header does, with `fault` for `limit`. */
struct gpudx_rma_header {
	uint32_t fault;  /* 0, or an errno value until the queue is recovered */
	uint32_t status; /* 0, or the errno value with which the queue ended */
	uint8_t pad0[248];
	uint32_t daemon_asleep;
	uint32_t pad1;
	uint64_t raw_failure; /* the tenant's: 0, or a GPUDX_RAW_FAILURE() */
	uint8_t pad2[112];
	struct gpudx_rma_mailbox mailbox;
};

/* The channel's slots follow this, and then, if the queue has them, their payloads. */
struct gpudx_rma_channel {
	uint32_t limit; /* the first slot that the tenant may not take yet */
	uint32_t done;  /* all slots before this have taken effect; a fault freezes it */
	uint8_t pad0[120];
	uint32_t taken; /* how many completions; the tenant's word, which may lag */
	uint8_t pad1[124];
	/* (number + 1):24 | errno value:8 | half of the id:32, low half first */
	uint64_t completions[1024][2];
};

enum gpudx_rma_descriptor_flags {
	GPUDX_RMA_HAS_PAYLOADS = 1 << 0, /* small puts travel in their slots */
	GPUDX_RMA_HAS_MAILBOX = 1 << 1,
	GPUDX_RMA_MAPS_PEERS = 1 << 2, /* the tenant reaches some imports itself */
	/* Kernels post to this NIC, and a struct gpudx_raw_state follows the state. */
	GPUDX_RMA_HAS_MLX5 = 1 << 3,
	GPUDX_RMA_HAS_EFA = 1 << 4,
	GPUDX_RMA_HAS_RAW = GPUDX_RMA_HAS_MLX5 | GPUDX_RMA_HAS_EFA,
	GPUDX_RMA_NEEDS_VERSION_2 = 1 << 5, /* older kernels leave their posting to the proxy */
	GPUDX_RMA_NEVER_RAW = 1 << 6,       /* and with this, all do */
};

/* In the low bits of a mapping's address. */
enum gpudx_mapping_flags {
	GPUDX_MAPPING_IMPORT = 1 << 0,
	GPUDX_MAPPING_NO_ADDS = 1 << 1, /* host memory, to a kernel: atomics need not cross PCIe */
	GPUDX_MAPPING_FLAGS = 15,
};

/* A region that the tenant's threads can reach, until `last` is zeroed. A free one is zeros. */
struct __attribute__((aligned(16))) gpudx_rma_mapping {
	uint64_t address;
	uint64_t last; /* the place of its last byte */
};

struct __attribute__((aligned(128))) gpudx_rma_channel_state {
	uint64_t claim;   /* as a struct gpudx_claim's state */
	uint64_t watched; /* a thread is polling the channel's `done` */
	uint64_t taken;
	uint32_t done;
};

struct gpudx_rma_state {
	uint64_t offer;  /* the mailbox's; whoever makes its ticket odd watches the header */
	uint32_t status; /* the header's fault or status, once a thread has seen it */
	struct gpudx_rma_channel_state channels[256];
	struct gpudx_rma_mapping mappings[65536]; /* by index */
};

#endif
