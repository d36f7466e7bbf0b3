/* What posting to any NIC's own queue needs. Use it through <gpudx/rma.cuh>. */
#ifndef GPUDX_RAW_POST_CUH
#define GPUDX_RAW_POST_CUH

#include <gpudx/detail/raw_layout.h>
#include <gpudx/detail/rma_post.cuh>

namespace gpudx::detail
{

__device__ __forceinline__ uint64_t fetch_add(uint64_t *word, uint64_t n)
{
	return atomicAdd(reinterpret_cast<unsigned long long *>(word), n);
}

__device__ __forceinline__ void fence_for(const gpudx_raw_geometry &g)
{
	if (g.flags & GPUDX_RAW_IS_REMOTE)
		fence_system();
	else
		fence_gpu();
}

/* A full ring keeps the NIC busy for longer, and a crowd that polled would slow those who post. */
constexpr unsigned longest_nap_ns = 1024;

/* How long a call may wait for the NIC. */
struct patience {
	uint64_t timeout_ns;
	const uint32_t *stop;
	uint64_t start;

	/* Pauses and returns 0, or says why to give up. */
	__device__ __forceinline__ int wait(bool has_failed, unsigned ns)
	{
		if (has_failed)
			return -EIO;
		if (uint32_t status = stop ? gpudx_dev_load32(stop) : 0)
			return -(int)status;
		if (gpudx_expired(&start, timeout_ns))
			return -ETIMEDOUT;
		__nanosleep(ns);
		return 0;
	}
};

} // namespace gpudx::detail

#endif
