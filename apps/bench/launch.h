/* For code that calls CUDA itself. */
#pragma once

#include <cuda_runtime_api.h>

#include "gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

extern cudaStream_t gpu_stream;

void must_cuda(cudaError_t error, const char *what);

/* Fails the case if the stream's work has failed. */
bool gpu_stream_idle(cudaStream_t stream);

#ifdef __cplusplus
}
#endif
