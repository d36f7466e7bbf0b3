/* Which GPU an address belongs to, and a pool of pinned buffers. */
#pragma once

#include "common/cuda.h"

/*
 * The per-thread default stream. As with a CUDA-aware MPI's own streams, its work follows what is
 * on the legacy default stream, and does not wait for the program's other streams.
 */
#define STREAM ((struct cuda_stream *)2)

/* Whether the program has started CUDA. This never does so itself. */
bool memory_has_cuda(void);

/* A context for the memory at `address`, or NULL if that is not a GPU's. */
struct cuda_context *memory_context(uintptr_t address);

struct buffer {
	void *data;
	unsigned order; /* of its size */
	struct cuda_context *context;
	uint64_t context_id;
	struct buffer *next;
};

/* With `context` current. */
int buffer_take(struct cuda_context *context, uint64_t size, struct buffer **ret,
		struct error *error);

/* Takes NULL. */
void buffer_give(struct buffer *buffer);

void buffers_free(void);
