/* The conventional way to a product: copy in from pinned memory, cuBLAS, copy out. */
#pragma once

#include "bench.h"

/* A stream, and room on the GPU for `capacity` requests: `header` bytes, then A, then B. */
struct gemm *gemm_open(uint32_t side, size_t header, unsigned capacity);
void gemm_close(struct gemm *gemm);

/* Requests lie back to back, and so will their products. */
void gemm_start(struct gemm *gemm, const void *requests, void *products, unsigned count);

bool gemm_done(const struct gemm *gemm);

/* Spins. */
void gemm_wait(const struct gemm *gemm);
