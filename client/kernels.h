/* The library's own kernels. They are embedded, and loaded into a context at first use. */
#pragma once

#include "client/gpu.h"

/* Fatbins, as bin2c writes them. In a build without nvcc they are empty. */
extern const unsigned long long frames_kernels[];
extern const unsigned long long rma_kernels[];
extern const unsigned long long types_kernels[];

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

/* Its blocks start ahead of those that other kernels still have waiting. */
static inline int kernel_launch_first(struct cuda_function *kernel, unsigned blocks,
				      unsigned threads, struct cuda_stream *stream,
				      const void *args, struct error *error)
{
	struct cuda_launch_attribute priority = { CUDA_LAUNCH_PRIORITY, .value = -1 };
	struct cuda_launch how = { { blocks, 1, 1 }, { threads, 1, 1 }, 0, stream, &priority, 1 };
	void *parameters[] = { (void *)args };

	return CUDA_CALL(error, cuLaunchKernelEx, &how, kernel, parameters, NULL);
}
