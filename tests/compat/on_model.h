/* Included ahead of a release's kernel.cu, to run it on the GPU's model. */
#pragma once

#include <cstdlib>

#include "tests/models/cuda/kernel.h"

extern "C" {
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuCtxSynchronize(void);
int cuLaunchKernel(cuda_function *kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
		   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
		   void *stream, void **args, void **extra);
}

/* As kernel<<<1, threads>>>(args), and then waits. */
template <class Args, void (*kernel)(const Args &)>
void launch_and_wait(unsigned threads, Args args)
{
	cuda_function function = { "kernel", sizeof(args), threads, run_on_simt<Args, kernel>, {} };
	void *context, *list[] = { &args };

	if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context) ||
	    cuLaunchKernel(&function, 1, 1, 1, threads, 1, 1, 0, nullptr, list, nullptr) ||
	    cuCtxSynchronize())
		abort();
}
