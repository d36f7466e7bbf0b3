/* What remote memory access looks like, to host code and kernels alike. */
#ifndef GPUDX_PLACE_H
#define GPUDX_PLACE_H

#include <gpudx/packet.h>

/*
 * A handle and an offset in one word, valid on one queue. Add to it as to a pointer to bytes. 0 is
 * no place.
 */
typedef uint64_t gpudx_place;

enum gpudx_how_flags {
	/* Return -EAGAIN rather than wait. A put that had begun may be posted again, whole. */
	GPUDX_NO_WAIT = 1 << 0,
	/* More follows: this may wait for a flush, or an operation to its peer without the flag. */
	GPUDX_DEFER = 1 << 1,
};

#define GPUDX_RMA_TIMEOUT (30 * GPUDX_SECOND)

/* Zero means the default in every field. A later field is read only under a flag of its own. */
struct gpudx_how {
	uint32_t channel;
	uint32_t flags;      /* enum gpudx_how_flags */
	uint64_t timeout_ns; /* of each wait; 0 means GPUDX_RMA_TIMEOUT */
	void *cuda_stream;   /* for host calls on a GPU queue */
};

#define GPUDX_RMA_COMPLETIONS 1024

struct gpudx_completion {
	uint64_t id;
	int32_t status; /* 0, or the queue's fault */
	uint32_t reserved;
};

/* Define it as 1 to post to EFA only in entries of 64 bytes with 16-bit ids. */
#ifndef GPUDX_RMA_DESCRIPTOR_VERSION
#define GPUDX_RMA_DESCRIPTOR_VERSION 2
#endif

#define GPUDX_NIC_MLX5 1
#define GPUDX_NIC_EFA 2

/* The NICs that this program's kernels post to themselves. Fewer, or 0, take fewer registers. */
#ifndef GPUDX_RMA_NICS
#define GPUDX_RMA_NICS (GPUDX_NIC_MLX5 | GPUDX_NIC_EFA)
#endif

/*
 * An RMA queue as a kernel sees it. gpudx_rma_get_descriptor() fills it in; pass it by value, and
 * leave its fields alone.
 */
struct gpudx_rma_descriptor {
	uint32_t version;
	uint32_t flags;
	uint32_t channel_count;
	uint32_t slot_bits;
	struct gpudx_rma_header *header;
	char *channels;
	uint64_t channel_bytes;
	struct gpudx_rma_state *state;
};

#endif
