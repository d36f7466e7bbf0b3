/* The kernels of typed transfers. */
#pragma once

#include <gpudx/rma.cuh>

#include "common/kernel.cuh"
#include "dataplane/rma/typed.h"

struct site {
	const gpudx_rma_descriptor *q;
	gpudx_how how;
};

/* Not inlined, since errands make many calls, each of which is long. */
static __device__ __noinline__ int site_call(const site *site, gpudx_rma_request r)
{
	using gpudx::thread;

	if (r.op == CALL_WAIT_SIGNAL)
		return gpudx::wait_signal<thread>(*site->q, r.remote, r.local, site->how);
	if (r.op == GPUDX_OP_FLUSH)
		return gpudx::flush<thread>(*site->q, site->how);
	return gpudx::detail::perform<thread>(*site->q, site->how, r);
}

static __device__ __noinline__ gpudx_span site_mark(const site *site, uint32_t channel)
{
	gpudx_rma_slot flush = { (uint64_t)GPUDX_OP_FLUSH << GPUDX_SLOT_OP_SHIFT, 0, 0, 0 };
	gpudx_how how = site->how;

	how.channel = channel;
	return gpudx::detail::post_slot(*site->q, how, flush, nullptr);
}

static __device__ int site_await(const site *site, uint32_t channel, uint32_t seq)
{
	return gpudx_rma_await(site->q, channel, seq, gpudx_how_timeout(&site->how));
}

#include "dataplane/rma/errand.h"

static_assert(sizeof(errands_args) <= 4096 && sizeof(carry_args) <= 4096,
	      "the limit before CUDA 12.1");

/*
 * A lane for each errand. All have posted before any waits, since the peers wait for those posts.
 */
GPUDX_KERNEL(rma_errands, errands_args, ERRANDS_A_LAUNCH)
{
	const errand &e = args.errands[threadIdx.x];
	gpudx_rma_descriptor q = args.q;
	const site site = { &q, args.how };

	/* Only the proxy has marks, which let a fragment be waited for without the later ones. */
	if (e.kind == ERRAND_MARKED)
		q.flags |= GPUDX_RMA_NEVER_RAW;

#pragma unroll 1
	for (int waits = 0; waits < 2; waits++) {
		if (threadIdx.x < args.count && (e.kind >= ERRAND_ROOM) == waits) {
			int status = errand_run(&site, &e);

			if (status && !args.is_quiet)
				typed_fault(&args.q, status);
		}
		__syncwarp();
	}
}

/* Straight to the proxy, which keeps the raw path's registers out of the next kernel. */
static __device__ __noinline__ void provoke(const gpudx_rma_descriptor *q, gpudx_how how,
					    gpudx_place scratch, gpudx_place place)
{
	gpudx::detail::post(*q, how, gpudx_rma_transfer(GPUDX_OP_GET, scratch, place, 1));
	gpudx::detail::flush_channel(*q, how);
}

/*
 * Packs or unpacks, unless the queue has faulted. gpudx_pack()'s kernels would run after a failed
 * wait too, and overwrite a fragment that is still on its way, or fill a view with a stale one.
 */
GPUDX_KERNEL(rma_carry, carry_args, CARRY_THREADS)
{
	using namespace gpudx::detail;
	uint32_t i = 0;

	while (blockIdx.x >= args.ends[i])
		i++;

	const load &load = args.loads[i];
	uint64_t block = blockIdx.x - (i ? args.ends[i - 1] : 0);
	uint64_t at = (block * CARRY_THREADS + threadIdx.x) / 32 * args.span;
	uint64_t end = min(at + args.span, load.size);
	uint32_t lane = threadIdx.x % 32;
	in_layout typed = { load.layout, load.offset };
	in_row packed = { nullptr };

	/* One lane decides, since a mapping may be revoked meanwhile. */
	if (lane == 0 && !gpudx_dev_load32(&args.q.state->status))
		packed.first = typed_reach(&args.q, load.packed, load.size);
	packed.first = (char *)__shfl_sync(~0U, (unsigned long long)packed.first, 0);

	if (packed.first && args.is_pack) {
		move_span(packed, typed, at, end, lane, 32);
	} else if (packed.first) {
		move_span(typed, packed, at, end, lane, 32);
	} else if (lane == 0 && !gpudx_dev_load32(&args.q.state->status)) {
		/*
		 * The daemon knows why the bytes are out of reach, and faults the queue with that.
		 */
		provoke(&args.q, args.how, args.scratch, load.packed + load.size - 1);
		typed_fault(&args.q, -EBADF);
	}
}
