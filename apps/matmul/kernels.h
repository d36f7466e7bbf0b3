/* The server's kernels, as C functions. */
#ifndef MATMUL_KERNELS_H
#define MATMUL_KERNELS_H

#include <cuda_runtime_api.h>

#include "core/state.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t kernels_load(void);

/* Serves for `lease_ns`, and stores `lease` in the mailbox when it starts. */
cudaError_t launch_serve(const struct server *server, unsigned blocks, uint64_t lease,
			 uint64_t lease_ns, cudaStream_t stream);

/* Starts the answer to a job, and stores the job's number in the mailbox when done. */
cudaError_t launch_finish(const struct server *server, const struct job *job, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
