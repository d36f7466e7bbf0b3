/* A call of the host API, for the CPU or a kernel in stream order to carry out. */
#pragma once

#include <gpudx/detail/rma_ring.h>

/* Beside the slots' own kinds. It waits until `remote` has reached `local`. */
#define CALL_WAIT_SIGNAL ((enum gpudx_rma_op)0)

struct rma_call_args {
	struct gpudx_rma_descriptor q;
	struct gpudx_how how;
	struct gpudx_rma_request request;
};

/* Waits for all raw queues, whatever has failed. It sets `unsettled` if that takes too long. */
struct rma_settle_args {
	struct gpudx_rma_descriptor q;
	uint64_t timeout_ns;
};

#define CALL_THREADS 256

/* A transfer that kernels may make themselves is spread over blocks if it is larger than this. */
#define CALL_SLICE (UINT64_C(16) * 1024)
