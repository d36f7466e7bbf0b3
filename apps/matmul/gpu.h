/* The server on a GPU. In a build without CUDA, gpu_open() fails. */
#ifndef MATMUL_GPU_H
#define MATMUL_GPU_H

#include "core/state.h"

struct gpu;

/* Call it before any thread starts. `blocks` may be 0, for the default. */
int gpu_open(unsigned blocks, struct gpu **ret);

/* GPU memory that was free after gpu_open(). */
uint64_t gpu_free_bytes(const struct gpu *gpu);

/* Before each gpu_serve(), with an empty table. It does all that is slow the first time. */
int gpu_prepare(struct gpu *gpu, const struct server *server);

/* As cpu_serve(). No kernel is left running. */
int gpu_serve(struct gpu *gpu, uint64_t counters[COUNTERS]);

/* Takes NULL. */
void gpu_close(struct gpu *gpu);

#endif
