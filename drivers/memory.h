/* Host or GPU memory as the daemon has it, and what a device needs in order to reach the latter. */
#pragma once

#include "common/error.h"

struct memory {
	uint64_t size;
	char *host;   /* NULL in GPU memory */
	uint64_t gpu; /* its address in the GPU's context in the daemon; 0 in host memory */
	struct cuda_context *context;
	int device;
};

/*
 * Whether a device may write this GPU memory while kernels run: -EOPNOTSUPP says why not. Returns 1
 * if memory_flush() must come between a device's writes and the word that announces them, else 0.
 */
int memory_check_peer_writes(const struct memory *memory, struct error *error);

/* Returns a dma-buf of the first `size` bytes of GPU memory, or -EOPNOTSUPP. */
int memory_dma_buf(const struct memory *memory, uint64_t size, struct error *error);

/* Makes what devices have written visible to running kernels. A worker may call it. */
bool memory_flush(struct cuda_context *context);

/* The same, but not skipped by a GPU that orders such writes for its own kernels. */
bool memory_flush_widely(struct cuda_context *context);
