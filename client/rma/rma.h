/* The library's side of an RMA queue. */
#pragma once

#include <gpudx/rma.h>
#include <gpudx/rma_ring.h>

#include "client/client.h"

enum rma_kernel {
	RMA_KERNEL_CALL,
	RMA_KERNEL_COPY,
	RMA_KERNEL_COUNT,
};

/* What the data path needs. The control calls fill it in, and keep the state's mappings. */
struct rma {
	struct gpudx_rma_descriptor host; /* on a GPU queue, its `state` has no mappings */
	struct gpudx_rma_descriptor gpu;  /* of a GPU queue */
	struct cuda_function *kernels[RMA_KERNEL_COUNT];
};

/* For a new state, which is all zeros, and after a recovery. It leaves the mappings alone, and the
 * counts of completions, whose shared copies may lag. */
void rma_state_reset(const struct gpudx_rma_descriptor *host, struct gpudx_rma_state *state);

/* With the GPU's context current. Loading later could wait for a kernel that waits for us. */
int rma_load_kernels(struct gpudx_queue *q, struct error *error);
