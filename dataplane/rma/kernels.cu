/* The calls of <gpudx/rma.h>, in stream order. */
#include <gpudx/rma.cuh>

#include "common/kernel.cuh"
#include "dataplane/rma/call.h"
#include "dataplane/rma/settle.cuh"
#include "dataplane/rma/typed.cuh"

namespace
{

/* Nobody is here to get a status, so one that is not the queue's own becomes its fault. */
__device__ void report(const gpudx_rma_descriptor &q, int status)
{
	uint32_t fault = status == -ETIMEDOUT || status == -EAGAIN ? ETIME
			 : status == -EINVAL                       ? EINVAL
								   : EBADF;

	if (status == 0 || gpudx::block::rank() != 0 || gpudx_dev_load32(&q.state->status))
		return;
	gpudx_dev_store32(&q.state->status, fault);
	gpudx_sys_store32(&q.header->fault, fault);
}

/* Whether the daemon has ended a mapping, which other threads may still have found whole. */
__device__ bool is_recalled(const gpudx_rma_descriptor &q, gpudx_place place)
{
	const gpudx_rma_mapping *m = &q.state->mappings[GPUDX_PLACE_INDEX(place)];

	return gpudx_dev_load64(&m->address) && !gpudx_dev_load64(&m->last);
}

} // namespace

GPUDX_KERNEL(rma_call, rma_call_args, CALL_THREADS)
{
	using gpudx::block;
	const gpudx_rma_request &r = args.request;

	if (r.op == CALL_WAIT_SIGNAL)
		report(args.q, gpudx::wait_signal<block>(args.q, r.remote, r.local, args.how));
	else if (r.op == GPUDX_OP_FLUSH)
		report(args.q, gpudx::flush<block>(args.q, args.how));
	else if (r.op == GPUDX_OP_NOTIFY)
		report(args.q, gpudx::notify<block>(args.q, r.local, args.how));
	else
		report(args.q, gpudx::detail::perform<block>(args.q, args.how, r));
}

/* A transfer with no signal, on a queue that maps its peers. */
GPUDX_KERNEL(rma_copy, rma_call_args, CALL_THREADS)
{
	constexpr uint64_t row = CALL_SLICE / (CALL_THREADS / 32);
	uint64_t at = blockIdx.x * CALL_SLICE + threadIdx.x / 32 * row;
	char *to, *from;

	if (gpudx_rma_reach_both(&args.q, &args.request, &to, &from)) {
		if (at < args.request.size)
			gpudx::detail::move_row(to + at, from + at,
						(uint32_t)min(args.request.size - at, row),
						threadIdx.x % 32);
	} else if ((blockIdx.x == 0 && threadIdx.x == 0) ||
		   is_recalled(args.q, args.request.remote)) {
		/* The daemon carries out what was never mapped, and refuses what is no longer. */
		report(args.q, gpudx::detail::post(args.q, args.how, args.request));
	}
}
