/* The suite's kernels. Ends that wait for each other share one, so that a GPU needs no MPS. */
#include <gpudx/rma.cuh>

#include "dataplane/kernel.cuh"
#include "tests/rma/conformance/kernels.h"

namespace
{

/* One copy of each, out of line, or the compiler would take minutes. */
#define OUT_OF_LINE(call)                                                                          \
	template <class Scope, class... Args>                                                      \
	__device__ __noinline__ int call(const gpudx_rma_descriptor &q, const gpudx_how &how,      \
					 Args... args)                                             \
	{                                                                                          \
		return gpudx::call<Scope>(q, args..., how);                                        \
	}

OUT_OF_LINE(put)
OUT_OF_LINE(put_value)
OUT_OF_LINE(put_signal)
OUT_OF_LINE(get)
OUT_OF_LINE(add)
OUT_OF_LINE(flush)
OUT_OF_LINE(wait_signal)

template <class Scope>
__device__ int perform(const gpudx_rma_descriptor &q, const step &s, gpudx_completion &completion)
{
	switch (s.call) {
	case PUT:
		return put<Scope>(q, s.how, s.to, s.from, s.size);
	case PUT_VALUE:
		return put_value<Scope>(q, s.how, s.to, s.value, (unsigned)s.size);
	case PUT_SIGNAL:
		return put_signal<Scope>(q, s.how, s.to, s.from, s.size, s.word, s.value);
	case GET:
		return get<Scope>(q, s.how, s.to, s.from, s.size);
	case ADD:
		return add<Scope>(q, s.how, s.word, s.value);
	case FLUSH:
		return flush<Scope>(q, s.how);
	case WAIT:
		return wait_signal<Scope>(q, s.how, s.word, s.value);
	case NOTIFY:
		return gpudx::notify<Scope>(q, s.value, s.how);
	default:
		return gpudx::next_completion<Scope>(q, completion, s.how);
	}
}

template <class Scope>
__device__ void follow(const script_args &args, uint32_t first, uint32_t stride)
{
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
	gpudx_how deferred = role.how;
	int status = 0;

	if (number >= role.window)
		status = wait_signal<Scope>(role.q, role.how, role.my_word,
					    uint64_t{ number - role.window + 1 });
	if (status)
		return status;
	if (r.is_delayed)
		__nanosleep(5000);
	for (uint32_t i = Scope::rank(); i < r.size; i += Scope::size())
		role.bytes[r.at + i] = round_byte(&r, i);
	if (!r.is_split)
		return put_signal<Scope>(role.q, role.how, to, from, uint64_t{ r.size },
					 role.their_word, r.addend);
	deferred.flags = GPUDX_DEFER;
	status = put<Scope>(role.q, deferred, to + 2, from + 2, uint64_t{ r.size - 2 });
	if (status == 0)
		status = put<Scope>(role.q, role.how, to, from, uint64_t{ 2 });
	return status ? status : add<Scope>(role.q, role.how, role.their_word, r.addend);
}

template <class Scope>
__device__ int receive_round(const role &role, uint32_t number, uint64_t &sum, uint32_t *stale)
{
	const struct round r = round_of(&role, number);
	gpudx_how glance = role.how;
	int status = -EAGAIN;

	sum += r.addend;
	glance.flags = GPUDX_NO_WAIT;
	for (int tries = 0; r.is_polled && status == -EAGAIN && tries < 200; tries++) {
		status = wait_signal<Scope>(role.q, glance, role.my_word, sum);
		__nanosleep(100);
	}
	if (status == -EAGAIN)
		status = wait_signal<Scope>(role.q, role.how, role.my_word, sum);
	if (status)
		return status;
	/* Plain loads, as a user's would be: the L1 cache holds this place's last contents. */
	for (uint32_t i = Scope::rank(); i < r.size; i += Scope::size())
		if (role.bytes[r.at + i] != round_byte(&r, i))
			atomicMax(stale, i + 1);
	Scope::sync();
	if (gpudx_dev_load32(stale))
		return -EILSEQ;
	return add<Scope>(role.q, role.how, role.their_word, uint64_t{ 1 });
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
		status = flush<Scope>(role.q, role.how);
	if (Scope::rank() == 0)
		*ret = { status, number, *stale };
}

} // namespace

GPUDX_KERNEL(conformance_script, script_args, BLOCK_THREADS)
{
	if (args.poster == BY_BLOCK)
		follow<gpudx::block>(args, 0, 1);
	else if (args.poster == BY_WARP)
		follow<gpudx::warp>(args, 0, 1);
	else
		follow<gpudx::thread>(args, blockIdx.x * blockDim.x + threadIdx.x,
				      gridDim.x * blockDim.x);
}

GPUDX_KERNEL(conformance_rounds, rounds_args, BLOCK_THREADS)
{
	const role &role = args.roles[blockIdx.x];

	if (args.poster == BY_BLOCK)
		play<gpudx::block>(role, &args.outcomes[blockIdx.x]);
	else if (args.poster == BY_WARP)
		play<gpudx::warp>(role, &args.outcomes[blockIdx.x]);
	else
		play<gpudx::thread>(role, &args.outcomes[blockIdx.x]);
}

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
