/* Kernels that test the model itself: see tests/frames/test_model.c. */
#include "common/kernel.cuh"
#include "tests/models/cuda/probes.h"

GPUDX_KERNEL(probe_copy, probe_args, 256)
{
	uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < args.count)
		__stcs((uint4 *)args.to + i, __ldg((const uint4 *)args.from + i));
}

/* Running sums within each block, over the threads below `count`. The others leave early. */
GPUDX_KERNEL(probe_scan, probe_args, 1024)
{
	__shared__ uint32_t totals[32];
	uint32_t lane = threadIdx.x % 32, i = blockIdx.x * args.count + threadIdx.x;
	uint32_t mask = __ballot_sync(~0U, threadIdx.x < args.count), sum;

	if (threadIdx.x >= args.count)
		return;
	sum = ((const uint32_t *)args.from)[i];
	totals[threadIdx.x / 32] = __reduce_add_sync(mask, sum);
	for (uint32_t by = 1; by < 32; by *= 2) {
		uint32_t below = __shfl_up_sync(mask, sum, by);

		sum += lane >= by ? below : 0;
	}
	if (__syncthreads_count(1) != (int)args.count)
		__trap();
	for (uint32_t warp = 0; warp < threadIdx.x / 32; warp++)
		sum += totals[warp];
	((uint32_t *)args.to)[i] = sum;
}

GPUDX_KERNEL(probe_deadlock, probe_args, 32)
{
	if (threadIdx.x < args.count)
		__syncwarp();
	else
		__syncthreads();
}
