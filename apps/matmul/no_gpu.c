#include "fail.h"
#include "gpu.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

int gpu_open(unsigned blocks, struct gpu **ret)
{
	return matmul_fail(-ENODEV,
			   "this build has no GPU code: nvcc was not found, or CUDA was disabled");
}

uint64_t gpu_free_bytes(const struct gpu *gpu)
{
	return 0;
}

int gpu_prepare(struct gpu *gpu, const struct server *server)
{
	return -ENODEV;
}

int gpu_serve(struct gpu *gpu, uint64_t counters[COUNTERS])
{
	return -ENODEV;
}

void gpu_close(struct gpu *gpu)
{
}

/* NOLINTEND(misc-unused-parameters) */
