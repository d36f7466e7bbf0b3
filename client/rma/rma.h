/* The library's side of an RMA queue. */
#pragma once

#include <gpudx/detail/rma_ring.h>
#include <gpudx/rma.h>

#include "client/client.h"

enum rma_kernel {
	RMA_KERNEL_CALL,
	RMA_KERNEL_COPY,
	RMA_KERNEL_SETTLE,
	RMA_KERNEL_COUNT,
};

/* What the data path needs. The control calls fill it in, and keep the state's mappings. */
struct rma {
	struct gpudx_rma_descriptor host; /* on a GPU queue, its `state` has no mappings */
	struct gpudx_rma_descriptor gpu;  /* of a GPU queue */
	struct cuda_function *kernels[RMA_KERNEL_COUNT];
	struct raw *raw; /* NULL unless kernels post to the NIC */
};

#define RMA_CALL(KIND, ...)                                                                        \
	(&(Gpudx__V1__RmaCall){ .base = PROTOBUF_C_MESSAGE_INIT(&gpudx__v1__rma_call__descriptor), \
				.kind = GPUDX__V1__RMA_CALL__KIND__##KIND,                         \
				__VA_ARGS__ })

/* Sends an RMA_CALL(), as tenant_call() does. */
int rma_ask(struct gpudx_queue *q, Gpudx__V1__RmaCall *body, Gpudx__V1__Reply **ret,
	    struct wire_fds *fds);

void rma_note_path(struct gpudx_queue *q, const Gpudx__V1__RmaResult *result);
int rma_check_version(uint32_t descriptor_version);

/* For a new state, which is all zeros, and after a recovery. It leaves the mappings alone, and the
 * counts of completions, whose shared copies may lag. */
void rma_state_reset(const struct gpudx_rma_descriptor *host, struct gpudx_rma_state *state);

/* With the GPU's context current. Loading later could wait for a kernel that waits for us. */
int rma_load_kernels(struct gpudx_queue *q, struct error *error);
