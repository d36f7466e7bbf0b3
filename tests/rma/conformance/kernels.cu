/* The suite's kernels. Ends that wait for each other share one, so that a GPU needs no MPS. */
#include <gpudx/rma.cuh>

#include "common/kernel.cuh"
#include "tests/rma/conformance/kernels.h"

namespace
{

template <class Scope>
__device__ int perform(const gpudx_rma_descriptor &q, const step &s, gpudx_completion &completion)
{
	switch (s.call) {
	case PUT:
		return gpudx::put<Scope>(q, s.to, s.from, s.size, s.how);
	case PUT_VALUE:
		return gpudx::put_value<Scope>(q, s.to, s.value, (unsigned)s.size, s.how);
	case PUT_SIGNAL:
		return gpudx::put_signal<Scope>(q, s.to, s.from, s.size, s.word, s.value, s.how);
	case GET:
		return gpudx::get<Scope>(q, s.to, s.from, s.size, s.how);
	case ADD:
		return gpudx::add<Scope>(q, s.word, s.value, s.how);
	case FLUSH:
		return gpudx::flush<Scope>(q, s.how);
	case WAIT:
		return gpudx::wait_signal<Scope>(q, s.word, s.value, s.how);
	case NOTIFY:
		return gpudx::notify<Scope>(q, s.value, s.how);
	default:
		return gpudx::next_completion<Scope>(q, completion, s.how);
	}
}

template <class Scope>
__device__ void follow(const script_args &args)
{
	uint32_t first = (blockIdx.x * blockDim.x + threadIdx.x) / Scope::size();
	uint32_t stride = gridDim.x * blockDim.x / Scope::size();
	int status = 0;

	for (uint32_t i = first; i < args.count && status == 0; i += stride) {
		gpudx_completion completion = {};

		status = perform<Scope>(args.q, step(args.steps[i]), completion);
		if (Scope::rank() == Scope::size() - 1) {
			args.steps[i].status = status;
			args.steps[i].completion = completion;
		}
	}
}

template <class Scope>
__device__ int send_round(const role &role, uint32_t number)
{
	const struct round r = round_of(&role, number);
	gpudx_place to = role.theirs + r.at, from = role.mine + r.at;
	gpudx_how how = role.how;
	int status = 0;

	if (number >= role.window)
		status = gpudx::wait_signal<Scope>(role.q, role.my_word, number - role.window + 1,
						   role.how);
	if (status)
		return status;
	if (r.is_delayed)
		__nanosleep(5000);
	for (uint32_t i = Scope::rank(); i < r.size; i += Scope::size())
		role.bytes[r.at + i] = round_byte(&r, i);
		/* Few calls, and loops kept whole: each inlined copy takes a second to compile. */
#pragma unroll 1
	for (uint32_t end = r.size; r.is_split && end && status == 0; end = (end - 1) / 200 * 200) {
		uint32_t at = (end - 1) / 200 * 200;

		how.flags = at ? GPUDX_DEFER : 0;
		status = gpudx::put<Scope>(role.q, to + at, from + at, end - at, how);
	}
	return status ? status
		      : gpudx::put_signal<Scope>(role.q, to, from, r.is_split ? 0 : r.size,
						 role.their_word, r.addend, role.how);
}

template <class Scope>
__device__ int receive_round(const role &role, uint32_t number, uint64_t &sum, uint32_t *stale)
{
	const struct round r = round_of(&role, number);
	gpudx_how how = role.how;
	int status = -EAGAIN;

	sum += r.addend;
#pragma unroll 1
	for (int tries = 0; status == -EAGAIN; tries++) {
		if (tries)
			__nanosleep(100);
		how.flags = r.is_polled && tries < 200 ? GPUDX_NO_WAIT : 0;
		status = gpudx::wait_signal<Scope>(role.q, role.my_word, sum, how);
	}
	if (status)
		return status;
	/* Plain loads, as a user's would be: the L1 cache holds this place's last contents. */
	for (uint32_t i = Scope::rank(); i < r.size; i += Scope::size())
		if (role.bytes[r.at + i] != round_byte(&r, i))
			atomicMax(stale, i + 1);
	Scope::sync();
	if (gpudx_dev_load32(stale))
		return -EILSEQ;
	return gpudx::add<Scope>(role.q, role.their_word, 1, role.how);
}

__device__ uint32_t stale_bytes[MOST_ROLES];

template <class Scope>
__device__ void play(const role &role, outcome *ret)
{
	uint32_t *stale = &stale_bytes[blockIdx.x], number = 0;
	uint64_t sum = 0;
	int status = 0;

	if (Scope::rank() == 0)
		*stale = 0;
	for (; number < role.rounds && status == 0; number += status == 0)
		status = role.sends ? send_round<Scope>(role, number)
				    : receive_round<Scope>(role, number, sum, stale);
	if (status == 0)
		status = gpudx::flush<Scope>(role.q, role.how);
	if (Scope::rank() == 0)
		*ret = { status, number, *stale };
}

} // namespace

/* A pair for each scope: the compiler takes far longer over one kernel that has them all. */
#define KERNELS_OF(scope)                                                                          \
	GPUDX_KERNEL(conformance_script_##scope, script_args, BLOCK_THREADS)                       \
	{                                                                                          \
		follow<gpudx::scope>(args);                                                        \
	}                                                                                          \
	GPUDX_KERNEL(conformance_rounds_##scope, rounds_args, BLOCK_THREADS)                       \
	{                                                                                          \
		play<gpudx::scope>(args.roles[blockIdx.x], &args.outcomes[blockIdx.x]);            \
	}

KERNELS_OF(thread)
KERNELS_OF(warp)
KERNELS_OF(block)

GPUDX_KERNEL(conformance_vigil, vigil_args, 32)
{
	uint64_t start = gpudx_now(), last = start;
	uint32_t stalls = 0;

	gpudx_sys_store32(&args.vigil->has_started, 1);
	while (!gpudx_sys_load32(&args.vigil->should_end) && last - start < args.timeout_ns) {
		uint64_t now = gpudx_now();

		stalls += now - last > STALL_NS;
		last = now;
	}
	args.vigil->stalls = stalls;
}
