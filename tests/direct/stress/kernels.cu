#include <gpudx/detail/efa.cuh>
#include <gpudx/detail/mlx5.cuh>

#include "common/kernel.cuh"
#include "tests/direct/stress/kernels.h"

namespace
{

struct operation {
	gpudx_raw_request requests[2];
	unsigned count;
	bool defer;
	uint64_t *cell; /* NULL for an add to the thread's sum */
	uint64_t value; /* that it leaves there, or adds */
};

__device__ uint32_t thread_number()
{
	return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ operation operation_at(const stress_args &args, uint32_t step)
{
	uint32_t me = thread_number();
	uint64_t own = stress_mix((uint64_t)me << 32 | step);
	uint64_t warps = stress_mix(~((uint64_t)(me / 32) << 32 | step));
	/* Mostly a warp agrees, and posts as one. Otherwise it falls into groups that race. */
	uint64_t choice = warps % 8 ? warps : own;
	uint32_t kind = (uint32_t)(choice >> 8) % (args.has_adds ? 5 : 3);
	uint64_t *cell = &args.cells[(uint64_t)(step % STRESS_ROUND) * gridDim.x * blockDim.x + me];
	uint64_t to = (uintptr_t)cell + args.nic_offset, row = (own >> 40) % STRESS_TABLE;
	uint64_t from = (uintptr_t)&args.table[row] + args.nic_offset;
	auto request = [&](uint32_t op, uint64_t local, uint64_t remote) {
		return gpudx_raw_request{ op, 8, local, remote, args.key, args.key, args.route };
	};
	operation o = { {}, 1, (choice >> 48) % 4 < args.deferred, cell, stress_mix(row) };

	if (kind == 0) {
		o.requests[0] = request(GPUDX_RAW_WRITE, from, to);
	} else if (kind == 1) {
		o.requests[0] = request(GPUDX_RAW_READ, to, from);
	} else if (kind == 2) {
		o.requests[0] = request(GPUDX_RAW_WRITE_VALUE, own, to);
		o.value = own;
	} else if (kind == 3) {
		/* The cell shows whether the two kept their order. */
		o.requests[0] = request(GPUDX_RAW_WRITE, from, to);
		o.requests[1] = request(GPUDX_RAW_ADD, own, to);
		o.count = 2;
		o.value += own;
	} else {
		o.requests[0] = request(GPUDX_RAW_ADD, own,
					(uintptr_t)&args.posters[me].sum + args.nic_offset);
		o.cell = nullptr;
		o.value = own;
	}
	if (me == 0 && step + 1 == args.bad_step)
		o.requests[0].remote_key ^= 0x400000;
	return o;
}

__device__ int check(const stress_args &args, poster &p)
{
	for (; p.checked < p.posted; p.checked++) {
		operation o = operation_at(args, p.checked);

		if (!o.cell)
			p.added += o.value;
		else if (gpudx_sys_load64(o.cell) != o.value)
			return STRESS_WRONG;
	}
	return gpudx_sys_load64(&args.posters[thread_number()].sum) == p.added ? 0 : STRESS_WRONG;
}

template <auto post, auto drain, auto error>
__device__ void stress(const stress_args &args)
{
	gpudx_raw_queue *q =
		&args.queues[(blockIdx.x + threadIdx.x / args.neighbours) % args.queue_count];
	poster *shared = &args.posters[thread_number()], p = *shared;
	int status = 0;

	while (status == 0 && p.checked < args.rounds * STRESS_ROUND) {
		while (status == 0 && p.posted < p.checked + STRESS_ROUND) {
			operation o = operation_at(args, p.posted);

			status = post(q, o.requests, o.count, o.defer, args.timeout_ns, args.stop);
			p.posted += status == 0;
		}
		if (status == 0)
			status = drain(q, args.timeout_ns, args.stop);
		if (status == 0)
			status = check(args, p);
	}
	shared->posted = p.posted;
	shared->checked = p.checked;
	shared->added = p.added;
	shared->status = status;
	shared->error = status == -EIO ? error(q) : 0;
}

namespace efa = gpudx::detail::efa;
namespace mlx5 = gpudx::detail::mlx5;

/* Queues with 16-bit ids get the first version's code. */
__device__ int post_to_efa(gpudx_raw_queue *q, const gpudx_raw_request *requests, unsigned count,
			   bool defer, uint64_t timeout_ns, const uint32_t *stop)
{
	if (q->geometry.flags & GPUDX_RAW_HAS_WIDE_IDS)
		return efa::post<2>(q, requests, count, defer, timeout_ns, stop);
	return efa::post<1>(q, requests, count, defer, timeout_ns, stop);
}

__device__ int drain_efa(gpudx_raw_queue *q, uint64_t timeout_ns, const uint32_t *stop)
{
	return q->geometry.flags & GPUDX_RAW_HAS_WIDE_IDS ? efa::drain<2>(q, timeout_ns, stop)
							  : efa::drain<1>(q, timeout_ns, stop);
}

} // namespace

GPUDX_KERNEL(stress_efa, stress_args, 256)
{
	stress<post_to_efa, drain_efa, efa::error>(args);
}

GPUDX_KERNEL(stress_mlx5, stress_args, 256)
{
	stress<mlx5::post, mlx5::drain, mlx5::error>(args);
}

/* As if nearly 2^32 WQEs had gone by. To the NIC, which counts in 16 bits, none have. */
GPUDX_KERNEL(stress_mlx5_age, stress_args, 256)
{
	constexpr uint32_t age = 0xffff0000;

	*mlx5::counters_of(&args.queues[threadIdx.x]) = { age, mlx5::pack({ age, 0, 0, 0 }),
							  age, mlx5::tally_at(age),
							  age, (uint64_t)age << 32 };
}
