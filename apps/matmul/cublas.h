/* cuBLAS, loaded at run time so that one build runs with or without it. */
#ifndef MATMUL_CUBLAS_H
#define MATMUL_CUBLAS_H

#include <cuda_runtime_api.h>

#include "core/state.h"

struct cublas;

/* Changes the environment, so call it before any thread starts. */
void cublas_keep_float32(void);

int cublas_load(void);

/* Products will run in `stream`, tuned for `sms` multiprocessors. */
int cublas_open(cudaStream_t stream, int sms, void *workspace, size_t workspace_bytes,
		struct cublas **ret);

/* Takes NULL. */
void cublas_close(struct cublas *handle);

int cublas_multiply(struct cublas *handle, const struct job *job);

#endif
