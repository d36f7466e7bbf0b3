/* The library's own kernels. They are embedded, and loaded into a context at first use. */
#pragma once

#include "client/gpu.h"

/* Fatbins, as bin2c writes them. In a build without nvcc they are empty. */
extern const unsigned long long frames_kernels[];

/* With the GPU's context current. -ENODEV if the library has no code for this GPU. */
int kernel_find(const struct gpu *gpu, const unsigned long long *image, const char *name,
		struct cuda_function **ret, struct error *error);

static inline int kernel_launch(struct cuda_function *kernel, unsigned blocks, unsigned threads,
				struct cuda_stream *stream, const void *args, struct error *error)
{
	void *parameters[] = { (void *)args };

	return CUDA_CALL(error, cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, stream,
			 parameters, NULL);
}
