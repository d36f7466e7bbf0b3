/* The kernels of the rma benchmark that post, and what they share with its threads. */
#pragma once

#include <gpudx/rma.h>

#include "gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

#define POSTING_THREADS 1024
#define POSTING_PEERS 8U

struct posting {
	struct gpudx_rma_descriptor q;
	gpudx_place local, remotes[POSTING_PEERS];
	unsigned blocks, rounds; /* each thread posts once a round */
	bool is_mixed;           /* neighbouring threads differ in peer and size */
	int *status;
};

/* No two of a round's puts touch, so none is merged. */
GPUDX_INLINE uint64_t posting_offset(unsigned thread, unsigned round)
{
	return thread * UINT64_C(256) + round % 64;
}

void gpu_start_posting(const struct posting *posting);

/* A ring of 16-byte entries that trusts its producers, as MSCCL++'s does. */
struct fifo {
	uint64_t (*entries)[2];
	uint64_t *tail;   /* in host memory, like the entries */
	uint64_t *cached; /* in GPU memory: the head, and the tail as last seen */
	unsigned slot_bits;
};

void gpu_start_fifo(const struct fifo *fifo, unsigned blocks, unsigned threads, unsigned rounds);

/* These make `rounds` round trips: flushes, or a word that the CPU echoes. */
void gpu_start_flushes(struct gpudx_rma_descriptor q, unsigned rounds, int *status);
void gpu_start_calls(uint64_t *call, const uint64_t *answer, unsigned rounds);

#ifdef __cplusplus
}
#endif
