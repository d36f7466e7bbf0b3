/*
 * What libefa has gained since rdma-core 44, whose header lacks it. Each call takes the size of its
 * structure, so these serve for every version.
 */
#pragma once

#include <assert.h>
#include <infiniband/efadv.h>

#include "common/error.h"

enum efa_capability {
	EFA_READS = 1 << 0,
	EFA_COUNTS_RETRIES = 1 << 1, /* of a message that finds no buffer */
	EFA_WRITES = 1 << 3,
	EFA_TAKES_DMA_BUF_CQ = 1 << 5,
};

struct efa_device_info {
	uint64_t mask;
	uint32_t max_sends, max_receives;
	uint16_t max_send_parts, max_receive_parts;
	uint16_t max_inline, max_wide_inline; /* the latter is 0 before rdma-core 63 */
	uint32_t capabilities;                /* enum efa_capability */
	uint32_t max_rdma_size;
};

#define EFA_QP_INLINE_WRITES (1 << 1)

struct efa_qp_shape {
	uint64_t mask;
	uint32_t type;
	uint16_t flags;
	uint8_t service_level, reserved;
};

#define EFA_DEPTH_INLINE_WRITES (1 << 0)

struct efa_depth_question {
	uint64_t mask;
	uint32_t flags, send_parts, rdma_parts, inline_bytes;
};

#define EFA_CQ_IN_DMA_BUF (1 << 0)

struct efa_cq_shape {
	uint64_t mask, completion_flags, flags;
	void *buffer;
	uint64_t size, offset;
	int32_t dma_buf;
	uint32_t reserved;
};

#define EFA_RING_WIDE_IDS (1 << 0)

/* A completion queue's ends with the doorbell. */
struct efa_ring {
	uint64_t mask;
	char *buffer;
	uint32_t entry_bytes, entries;
	void *doorbell;
	uint32_t max_batch;
	uint16_t capabilities, reserved;
};

static_assert(sizeof(struct efa_device_info) == 32 && sizeof(struct efa_qp_shape) == 16 &&
		      sizeof(struct efa_cq_shape) == 56 && sizeof(struct efa_ring) == 40,
	      "as libefa has them");

struct efa_library {
	int (*query_rings)(struct ibv_qp *qp, struct efa_ring *send, struct efa_ring *receive,
			   uint32_t size);
	int (*query_cq)(struct ibv_cq *cq, struct efa_ring *ring, uint32_t size);
	/* NULL where the library has no wide entries. */
	int (*max_depth)(struct ibv_context *context, struct efa_depth_question *question,
			 uint32_t size);
};

/* -ELIBBAD if the loaded library is too old for this driver. */
int efa_library_find(struct efa_library *ret, struct error *error);
