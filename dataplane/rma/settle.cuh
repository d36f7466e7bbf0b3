/* Before a recovery or a close: waits until the NIC is done with all raw queues, and forgets
 * errors. */
#pragma once

#include <gpudx/rma.cuh>

#include "common/kernel.cuh"
#include "dataplane/rma/call.h"

/* An EFA queue outlives its failed requests. An mlx5 queue does not, and then does nothing more. */
static __device__ bool settle_queue(const gpudx::detail::raw_site &s, gpudx_raw_queue *queue,
				    uint64_t *start)
{
	using namespace gpudx::detail;
	const uint32_t *never = &s.raw()->zero;

	while (has_work(s, queue)) {
		int status = raw_wait(queue, s.is_efa(), first_slice_ns, never);

		if (status == -EIO && s.is_efa())
			gpudx_dev_store64(GPUDX_EFA_ERROR(queue), 0);
		else if (status == -EIO)
			gpudx_dev_store32(&queue->is_spent, 1);
		else if (status && gpudx_expired(start, s.timeout_ns))
			return false;
	}
	return true;
}

GPUDX_KERNEL(rma_settle, rma_settle_args, 32)
{
	const auto s = gpudx::detail::site_of(args.q, { 0, 0, args.timeout_ns, nullptr });
	uint32_t count = (uint32_t)gpudx_dev_load64(&s.raw()->set_count);
	bool is_settled = true;
	uint64_t start = 0;

	for (uint32_t index = 0; index < count; index++) {
		uint32_t set = s.set(index);

		for (uint32_t i = threadIdx.x; is_settled && i < GPUDX_RAW_SET_COUNT(set); i += 32)
			is_settled = settle_queue(s, &s.raw()->queues[GPUDX_RAW_SET_FIRST(set) + i],
						  &start);
	}
	s.raw()->unsettled = __any_sync(~0U, !is_settled);
}
