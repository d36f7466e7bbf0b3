/*
 * What the direct benchmark's kernels need of each NIC: the steps that its baseline and floors are
 * made of, and a stand-in for the device, which reads WQEs without the encoders' help.
 */
#pragma once

#include <gpudx/detail/efa.cuh>
#include <gpudx/detail/mlx5.cuh>

#include "direct.h"

namespace direct
{

namespace detail = gpudx::detail;

struct verdict {
	bool is_right, is_put, is_signalled;
	uint64_t offset;
};

struct entry {
	uint64_t words[8];

	__device__ entry(const gpudx_raw_geometry &g, uint32_t index)
	{
		const auto *at = reinterpret_cast<const ulonglong2 *>(g.ring) +
				 (size_t)(index % (1U << g.entry_bits)) * 4;

#pragma unroll
		for (size_t i = 0; i < 4; i++) {
			ulonglong2 pair = __ldcg(at + i);

			words[2 * i] = pair.x;
			words[2 * i + 1] = pair.y;
		}
	}

	__device__ uint32_t little(int byte) const
	{
		return (uint32_t)(words[byte / 8] >> byte % 8 * 8);
	}

	__device__ uint32_t big(int byte) const
	{
		return __byte_perm(little(byte), 0, 0x0123);
	}

	__device__ uint64_t big64(int byte) const
	{
		return (uint64_t)big(byte) << 32 | big(byte + 4);
	}
};

__device__ inline char *completion_at(const gpudx_raw_geometry &g, uint32_t number)
{
	return g.completions + (size_t)(number % (1U << g.completion_bits)) * g.completion_bytes;
}

struct mlx5 {
	static __device__ int post(gpudx_raw_queue *q, const gpudx_raw_request &r, bool defer,
				   uint64_t timeout_ns, const uint32_t *stop)
	{
		return detail::mlx5::post(q, &r, 1, defer, timeout_ns, stop);
	}

	static __device__ int drain(gpudx_raw_queue *q, uint64_t timeout_ns, const uint32_t *stop)
	{
		return detail::mlx5::drain(q, timeout_ns, stop);
	}

	/* The baseline signals as few WQEs as we do, and shares our reading of completions. */
	static __device__ bool has_room(gpudx_raw_queue *q, const gpudx_raw_geometry &g,
					const direct_lock *, uint64_t end, uint32_t group)
	{
		using namespace detail::mlx5;

		return __any_sync(
			group, gpudx::warp::rank() == 0 &&
				       (fits(g, end,
					     unpack(gpudx_dev_load64(&counters_of(q)->progress))) ||
					fits(g, end, reap(q))));
	}

	static __device__ void write(const gpudx_raw_geometry &g, const gpudx_raw_request &r,
				     uint64_t index)
	{
		detail::mlx5::write_alone(g, r, (uint32_t)index, 0);
	}

	static __device__ void ring(const gpudx_raw_geometry &g, uint64_t next)
	{
		gpudx_mlx5_set_record(&g, (uint32_t)next);
		detail::fence_for(g);
		gpudx_io_store64(g.doorbell, gpudx_mlx5_doorbell(g.number, (uint32_t)next));
	}

	/* How many WQEs have been rung after the first `taken`. */
	static __device__ uint32_t waiting(const gpudx_raw_geometry &g, uint32_t taken)
	{
		uint64_t doorbell = gpudx_dev_load_acquire64(static_cast<uint64_t *>(g.doorbell));

		return ((__byte_perm((uint32_t)doorbell, 0, 0x0123) >> 8) - taken) & 0xffff;
	}

	static __device__ verdict check(const gpudx_raw_geometry &g, uint32_t index)
	{
		const entry e(g, index);
		uint32_t opcode = e.big(0) & 0xff;
		uint64_t offset = e.big64(16) - DIRECT_REMOTE;
		bool is_put = opcode == 8 && e.big(4) == (g.number << 8 | 3) &&
			      e.big(24) == DIRECT_REMOTE_KEY && e.big(32) == DIRECT_PUT_BYTES &&
			      e.big(36) == DIRECT_LOCAL_KEY && e.big64(40) == DIRECT_LOCAL + offset;
		bool is_nop = opcode == 0 && e.big(4) == (g.number << 8 | 1);

		return { (is_put || is_nop) && e.big(0) >> 8 == (index & 0xffff), is_put,
			 (e.big(8) & 8) != 0, offset };
	}

	static __device__ void complete(const gpudx_raw_geometry &g, uint32_t number,
					uint32_t index)
	{
		uint32_t tail = index << 16 | (number >> g.completion_bits & 1);

		gpudx_dev_store64(reinterpret_cast<uint64_t *>(completion_at(g, number) + 56),
				  (uint64_t)__byte_perm(tail, 0, 0x0123) << 32 |
					  __byte_perm(g.number, 0, 0x0123));
	}
};

struct efa {
	static constexpr unsigned version = GPUDX_RMA_DESCRIPTOR_VERSION;

	static __device__ int post(gpudx_raw_queue *q, const gpudx_raw_request &r, bool defer,
				   uint64_t timeout_ns, const uint32_t *stop)
	{
		return detail::efa::post(q, &r, 1, defer, timeout_ns, stop);
	}

	static __device__ int drain(gpudx_raw_queue *q, uint64_t timeout_ns, const uint32_t *stop)
	{
		return detail::efa::drain(q, timeout_ns, stop);
	}

	/* The whole group reaps, as ours does, and those far down the line sleep. */
	static __device__ bool has_room(gpudx_raw_queue *q, const gpudx_raw_geometry &g,
					const direct_lock *lock, uint64_t end, uint32_t group)
	{
		uint64_t retired = __shfl_sync(group, gpudx_dev_load64(GPUDX_EFA_RETIRED(q)), 0);
		uint64_t rung = __shfl_sync(group, gpudx_dev_load64(&lock->rung), 0);

		if (end > retired + gpudx_efa_span(&g))
			detail::efa::reap<version>(q, { group });
		else if (end <= rung + g.max_batch)
			return true;
		if (end > rung + uint64_t{ 2 } * g.max_batch)
			__nanosleep(min((uint32_t)(end - rung) * 8, 65536U));
		return false;
	}

	static __device__ void write(const gpudx_raw_geometry &g, const gpudx_raw_request &r,
				     uint64_t index)
	{
		gpudx_efa_entry e = gpudx_efa_prepare(&g, version, index, r);

#pragma unroll
		for (int i = 0; i < 8; i += 2)
			detail::store_pair(gpudx_efa_entry_of(&g, version, index) + i, e.words[i],
					   e.words[i + 1]);
	}

	static __device__ void ring(const gpudx_raw_geometry &g, uint64_t next)
	{
		gpudx_sys_store32(static_cast<uint32_t *>(g.doorbell), (uint32_t)next);
	}

	static __device__ uint32_t waiting(const gpudx_raw_geometry &g, uint32_t taken)
	{
		return (uint32_t)gpudx_dev_load_acquire64(static_cast<uint64_t *>(g.doorbell)) -
		       taken;
	}

	static __device__ verdict check(const gpudx_raw_geometry &g, uint32_t index)
	{
		const entry e(g, index);
		uint32_t phase = index >> g.entry_bits & 1;
		uint64_t offset = e.words[5] - DIRECT_REMOTE;
		bool is_right =
			e.little(0) == ((0x1c | phase) << 24 | 0x82 << 16 | (index & 0xffff)) &&
			e.little(16) == DIRECT_ROUTE >> 32 && e.little(32) == DIRECT_PUT_BYTES &&
			e.little(36) == DIRECT_REMOTE_KEY && e.little(48) == DIRECT_PUT_BYTES &&
			e.little(52) == DIRECT_LOCAL_KEY && e.words[7] == DIRECT_LOCAL + offset;

		return { is_right, true, true, offset };
	}

	static __device__ void complete(const gpudx_raw_geometry &g, uint32_t number,
					uint32_t index)
	{
		gpudx_dev_store32(reinterpret_cast<uint32_t *>(completion_at(g, number)),
				  (~number >> g.completion_bits & 1) << 24 | (index & 0xffff));
	}
};

} // namespace direct
