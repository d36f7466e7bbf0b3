/* Making the daemon's memory visible to this process's kernels. */
#pragma once

#include <gpudx/detail/ring.h>
#include <gpudx/gpudx.h>

#include "common/cuda.h"

struct gpu {
	struct cuda_context *context;
	int device;
	struct cuda_uuid uuid;
};

/*
 * Decides what `memory` means here. Returns 1 for the GPU, 0 for the host, or an error. If AUTO
 * found no GPU, `why` says why.
 */
int gpu_choose(uint32_t memory, struct gpu *ret, struct error *why);

/*
 * Makes the GPU's context current until gpu_leave(). It fails only once the driver has shut down.
 */
static inline bool gpu_enter(const struct gpu *gpu)
{
	return cuda.cuCtxPushCurrent(gpu->context) == 0;
}

static inline void gpu_leave(void)
{
	struct cuda_context *ours;

	cuda.cuCtxPopCurrent(&ours);
}

struct pointer_facts {
	bool is_on_gpu;    /* so the CPU cannot use it */
	void *for_kernels; /* NULL for ordinary host memory */
};

/* With a context current. */
int gpu_describe_pointer(const void *pointer, struct pointer_facts *ret, struct error *error);

struct gpu_mapping {
	uint64_t address; /* 0 if there is none */
	size_t size;
};

int gpu_import(const struct gpu *gpu, int fd, size_t size, struct gpu_mapping *ret,
	       struct error *error);
void gpu_unmap(const struct gpu *gpu, struct gpu_mapping *mapping);

struct gpu_ring {
	struct gpu gpu;
	void *registered;
	struct gpu_mapping claim;
	struct gpu_mapping data; /* if the ring's data lies in GPU memory */
	struct gpudx_descriptor descriptor;
};

/* Pins a ring, and puts a copy of its claim state on the GPU. Detach it even if this fails. */
int gpu_ring_attach(struct gpu_ring *ring, const struct gpudx_descriptor *host, size_t size,
		    struct error *error);
void gpu_ring_detach(struct gpu_ring *ring);
