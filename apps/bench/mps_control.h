/*
 * A private MPS control daemon, in the folders that CUDA_MPS_PIPE_DIRECTORY and
 * CUDA_MPS_LOG_DIRECTORY name. It leaves the GPU's compute mode alone.
 */
#pragma once

#include <sys/types.h>

#include "bench.h"

#define MPS_CONTROL "nvidia-cuda-mps-control"

struct mps {
	pid_t keeper;
	int leash;
};

bool mps_is_installed(void);

/* MPS also stops if this process dies. */
struct mps mps_start(void);
void mps_stop(struct mps mps);

/* MPS starts a server only for a client. A client that cannot reach it runs on without a word. */
bool mps_has_server(void);
