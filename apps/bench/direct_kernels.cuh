/* The direct benchmark's posters, and the threads that play the NIC. */
#pragma once

#include <gpudx/rma.cuh>

#include "direct_nics.cuh"

namespace direct
{

using detail::fence_for;
using detail::fetch_add;

constexpr unsigned rounds_a_look = 8; /* at the clock */

/*
 * The scheme that NVSHMEM and GPUNetIO publish. A warp reserves with one atomic, writes, waits for
 * its turn to move a ready index, and rings under a lock unless a later warp is sure to.
 */
template <class Nic>
__device__ int post_locked(const direct_run &run, uint32_t queue, const gpudx_raw_request &r)
{
	gpudx_raw_queue *q = &run.queues[queue];
	direct_lock *lock = &run.locks[queue];
	const gpudx_raw_geometry g = q->geometry;
	uint32_t group = ~0U >> (32 - run.lanes), lane = gpudx::warp::rank();
	uint64_t first = 0, start = 0;
	int status = 0;

	if (lane == 0)
		first = fetch_add(&lock->reserved, run.lanes);
	first = __shfl_sync(group, first, 0);
	for (; !status && !Nic::has_room(q, g, lock, first + run.lanes, group); gpudx_pause())
		status = __any_sync(group, gpudx_expired(&start, run.timeout_ns)) ? -ETIMEDOUT : 0;
	Nic::write(g, r, first + lane);
	__syncwarp(group);
	if (lane == 0) {
		uint64_t end = first + run.lanes;

		fence_for(g);
		while (gpudx_dev_load64(&lock->ready) != first)
			gpudx_sys_pause();
		gpudx_dev_store64(&lock->ready, end);
		if ((first ^ end) >= run.batch || gpudx_dev_load64(&lock->reserved) == end) {
			while (gpudx_dev_or_acquire64(&lock->is_held, 1))
				gpudx_pause();
			if (gpudx_dev_load64(&lock->rung) < end) {
				Nic::ring(g, end);
				gpudx_dev_store64(&lock->rung, end);
			}
			gpudx_dev_store_release64(&lock->is_held, 0);
		}
	}
	return __shfl_sync(group, status, 0);
}

__device__ inline const uint32_t *stop_of(const direct_run &run)
{
	return &run.descriptor.state->status;
}

/* `index` is for the floors, which do not reserve one. */
template <class Nic, direct_method method>
__device__ __forceinline__ int post_one(const direct_run &run, uint32_t queue, uint64_t offset,
					uint64_t index)
{
	const gpudx_raw_request r = { GPUDX_RAW_WRITE,       DIRECT_PUT_BYTES,
				      DIRECT_LOCAL + offset, DIRECT_REMOTE + offset,
				      DIRECT_LOCAL_KEY,      DIRECT_REMOTE_KEY,
				      DIRECT_ROUTE };

	if constexpr (method == DIRECT_POST) {
		return Nic::post(&run.queues[queue], r, run.defer, run.timeout_ns, stop_of(run));
	} else if constexpr (method == DIRECT_PUT) {
		return gpudx::put<gpudx::thread>(
			run.descriptor, run.remote + offset, run.local + offset, DIRECT_PUT_BYTES,
			{ queue, run.defer ? (uint32_t)GPUDX_DEFER : 0, run.timeout_ns, nullptr });
	} else if constexpr (method == DIRECT_LOCKED) {
		return post_locked<Nic>(run, queue, r);
	} else {
		const gpudx_raw_geometry g = run.queues[queue].geometry;

		Nic::write(g, r, index);
		if (method == DIRECT_FENCED) {
			fence_for(g);
			Nic::ring(g, index + 1);
		}
		return 0;
	}
}

template <class Nic, direct_method method>
__device__ void keep_posting(const direct_run &run, uint32_t block)
{
	uint32_t queue = block % run.queue_count, group = ~0U >> (32 - run.lanes);
	uint64_t index = block * blockDim.x + threadIdx.x, count = 0, sum = 0, start = 0;
	int status = 0;

	if (threadIdx.x / 32 >= run.warps || gpudx::warp::rank() >= run.lanes)
		return;
	do {
#pragma unroll 1
		for (unsigned i = 0; i < rounds_a_look && !__any_sync(group, status); i++) {
			uint64_t offset = index * DIRECT_PUT_BYTES % DIRECT_WINDOW_BYTES;

			status = post_one<Nic, method>(run, queue, offset, index);
			index += (uint64_t)run.blocks * blockDim.x + 32;
			sum += offset;
			count++;
		}
	} while (!__any_sync(group, status || gpudx_expired(&start, run.run_ns)));
	if (status == 0 && (method == DIRECT_POST || method == DIRECT_PUT))
		status = Nic::drain(&run.queues[queue], run.timeout_ns, stop_of(run));
	if (status)
		run.totals->status = status;
	fetch_add(&run.totals->posted, count);
	fetch_add(&run.totals->posted_sum, sum);
	__threadfence();
	__syncwarp(group);
	if (gpudx::warp::rank() == 0)
		fetch_add(&run.totals->finished, 1);
}

/* Returns how many WQEs wait, or 0 once no more will come. */
template <class Nic>
__device__ uint32_t await_doorbell(const direct_run &run, const gpudx_raw_geometry &g,
				   uint32_t taken)
{
	for (uint64_t start = 0;; gpudx_pause()) {
		if (uint32_t count = Nic::waiting(g, taken))
			return count;
		if (gpudx_dev_load_acquire64(&run.totals->finished) ==
			    uint64_t{ run.blocks } * run.warps ||
		    gpudx_expired(&start, run.timeout_ns))
			return Nic::waiting(g, taken);
	}
}

/* Counts the scope's votes, and those of the threads before this one. It is also a barrier. */
template <class Scope>
__device__ uint2 count_votes(bool vote)
{
	__shared__ uint32_t counts[DIRECT_MOST_THREADS / 32];
	uint32_t votes = __ballot_sync(~0U, vote), lane = gpudx::warp::rank();
	uint2 result = make_uint2(__popc(votes), __popc(votes & ((1U << lane) - 1)));

	if (Scope::size() == 32)
		return result;
	if (lane == 0)
		counts[threadIdx.x / 32] = result.x;
	result.x = __syncthreads_count(vote);
	for (uint32_t i = 0; i < threadIdx.x / 32; i++)
		result.y += counts[i];
	__syncthreads();
	return result;
}

/* A scope plays the NIC for one queue: it checks each WQE, and completes those that ask. */
template <class Nic, class Scope>
__device__ void play_nic(const direct_run &run, uint32_t queue)
{
	const gpudx_raw_geometry g = run.queues[queue].geometry;
	uint64_t seen = 0, sum = 0, wrong = 0;

	for (uint32_t taken = 0, completed = 0;;) {
		uint32_t count = Scope::rank() == 0 ? await_doorbell<Nic>(run, g, taken) : 0;

		count = (uint32_t)Scope::broadcast(make_ulonglong2(count, 0), 0).x;
		if (count == 0)
			break;
		Scope::sync();
		for (uint32_t base = 0; base < count; base += Scope::size()) {
			uint32_t at = base + Scope::rank();
			verdict v = at < count ? Nic::check(g, taken + at)
					       : verdict{ true, false, false, 0 };
			uint2 signalled = count_votes<Scope>(v.is_signalled);

			if (v.is_signalled)
				Nic::complete(g, completed + signalled.y, taken + at);
			completed += signalled.x;
			wrong += !v.is_right;
			seen += v.is_put;
			sum += v.is_put ? v.offset : 0;
		}
		taken += count;
	}
	fetch_add(&run.totals->seen, seen);
	fetch_add(&run.totals->seen_sum, sum);
	fetch_add(&run.totals->wrong, wrong);
}

/* A lone queue gets a block, and each of many a warp. */
__host__ __device__ inline uint32_t nic_blocks(const direct_run &run)
{
	uint32_t warps = run.threads / 32;

	return (run.queue_count + warps - 1) / warps;
}

/* The NIC's blocks come first, so that they are resident however many post. */
template <class Nic, direct_method method>
__global__ void __launch_bounds__(DIRECT_MOST_THREADS, 1)
	contest(const __grid_constant__ direct_run run)
{
	uint32_t queue = (blockIdx.x * blockDim.x + threadIdx.x) / 32;

	if (blockIdx.x >= nic_blocks(run))
		keep_posting<Nic, method>(run, blockIdx.x - nic_blocks(run));
	else if (method == DIRECT_STORES || method == DIRECT_FENCED)
		return;
	else if (run.queue_count == 1)
		play_nic<Nic, gpudx::block>(run, 0);
	else if (queue < run.queue_count)
		play_nic<Nic, gpudx::warp>(run, queue);
}

template <class Nic, direct_method method>
__global__ void post_once(const __grid_constant__ direct_run run)
{
	run.totals->status = post_one<Nic, method>(run, blockIdx.x, threadIdx.x, threadIdx.x);
}

} // namespace direct
