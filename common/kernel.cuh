/*
 * The library's kernels are launched by name, on a 1-D grid, with one struct for their arguments
 * and static shared memory only. That lets tests/models/cuda run the same files on a CPU.
 */
#pragma once

/* The head of a definition, whose parameter is `args`. The model has its own. */
#ifndef GPUDX_KERNEL
#define GPUDX_KERNEL(name, args_type, launch_bounds)                                               \
	extern "C" __global__ void __launch_bounds__(launch_bounds)                                \
		name(const __grid_constant__ args_type args)
#endif
