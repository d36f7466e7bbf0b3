/*
 * How a kernel's threads share an EFA send queue. Use it through <gpudx/rma.cuh>.
 *
 * A request is admitted, numbered, written, rung and retired. Only admission waits for the device,
 * so only it times out: a request that has a number waits for earlier ones' threads alone.
 */
#ifndef GPUDX_EFA_CUH
#define GPUDX_EFA_CUH

#include <gpudx/efa.h>
#include <gpudx/rma_post.cuh>

namespace gpudx::detail::efa
{

__device__ __forceinline__ uint64_t add(uint64_t *word, uint64_t n)
{
	return atomicAdd(reinterpret_cast<unsigned long long *>(word), n);
}

__device__ __forceinline__ void fence_device(const gpudx_raw_geometry &g)
{
	if (g.flags & GPUDX_RAW_IS_REMOTE)
		fence_system();
	else
		fence_gpu();
}

__device__ __forceinline__ void store_doorbell(const gpudx_raw_geometry &g, uint32_t count)
{
#if defined(__CUDA_ARCH__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
	asm volatile("st.mmio.relaxed.sys.global.u32 [%0], %1;" ::"l"(g.doorbell), "r"(count)
		     : "memory");
#else
	gpudx_sys_store32(static_cast<uint32_t *>(g.doorbell), count);
#endif
}

/* Returns once the device has been told of `count` requests. One ring serves all that are written.
 */
__device__ __forceinline__ void ring(gpudx_raw_queue *q, uint64_t count)
{
	for (;; gpudx_pause()) {
		uint64_t rung = gpudx_dev_load64(GPUDX_EFA_RUNG(q));
		uint64_t written = gpudx_dev_load64(GPUDX_EFA_WRITTEN(q));

		if (rung / 2 >= count)
			return;
		if (rung % 2 || written < count ||
		    !gpudx_dev_cas64(GPUDX_EFA_RUNG(q), rung, rung + 1))
			continue;
		/* Each writer has fenced its own entry for the device. */
		fence_gpu();
		store_doorbell(q->geometry, (uint32_t)written);
		/* Neither the next doorbell nor the next batch's entries may overtake this one. */
		fence_device(q->geometry);
		gpudx_dev_store64(GPUDX_EFA_RUNG(q), 2 * written);
		return;
	}
}

/* Retires what has completed, unless another thread is at it. It never waits. */
template <unsigned Version = GPUDX_RMA_DESCRIPTOR_VERSION>
__device__ __noinline__ void poll(gpudx_raw_queue *q)
{
	const gpudx_raw_geometry &g = q->geometry;
	uint64_t word = gpudx_dev_load64(GPUDX_EFA_REAPED(q)), reaped = word / 2;

	if (word % 2 ||
	    !gpudx_efa_has_come(&g, reaped,
				gpudx_sys_load32(gpudx_efa_completion_of(&g, reaped))) ||
	    !gpudx_dev_cas64(GPUDX_EFA_REAPED(q), word, word + 1))
		return;
	fence_gpu();

	uint64_t retired = gpudx_efa_reap(q, Version, &reaped);

	/* Acquires what reads have fetched, and releases that and any error. */
	fence_device(g);
	gpudx_dev_store64(GPUDX_EFA_RETIRED(q), retired);
	gpudx_dev_store_release64(GPUDX_EFA_REAPED(q), 2 * reaped);
}

/* After -EIO: gpudx_efa_tag() of the route, above 8 bits of status. */
__device__ __forceinline__ uint32_t error(const gpudx_raw_queue *q)
{
	return (uint32_t)gpudx_dev_load64(GPUDX_EFA_ERROR(q));
}

/* A queue that has failed is never idle, so that nobody takes its work for done. */
__device__ __forceinline__ bool is_idle(const gpudx_raw_queue *q)
{
	uint64_t numbered = gpudx_dev_load64(GPUDX_EFA_NUMBERED(q));

	if (numbered == 0)
		return true;
	return gpudx_sys_load_acquire64(GPUDX_EFA_RETIRED(q)) >= numbered && !error(q);
}

/* One step of a wait for the device, after its first. */
__device__ __forceinline__ int keep_waiting(uint64_t *start, uint64_t timeout_ns,
					    const uint32_t *stop)
{
	uint32_t status = stop ? gpudx_dev_load32(stop) : 0;

	if (status)
		return -(int)status;
	if (gpudx_expired(start, timeout_ns))
		return -ETIMEDOUT;
	gpudx_pause();
	return 0;
}

/* Returns how many of `wanted` requests have room, from 1, or a status. */
template <unsigned Version>
__device__ __forceinline__ int admit(gpudx_raw_queue *q, uint32_t wanted, uint64_t timeout_ns,
				     const uint32_t *stop)
{
	uint32_t span = gpudx_efa_span(&q->geometry);
	uint64_t start = 0;

	for (bool has_polled = false;; has_polled = true) {
		uint64_t limit = gpudx_dev_load64(GPUDX_EFA_RETIRED(q)) + span;
		uint64_t admitted = gpudx_dev_load64(GPUDX_EFA_ADMITTED(q));

		if (error(q))
			return -EIO;
		if (admitted < limit) {
			/* Unlike a number, room can be handed back. */
			int64_t room = (int64_t)(limit - add(GPUDX_EFA_ADMITTED(q), wanted));
			uint32_t got = room <= 0 ? 0 : room < wanted ? (uint32_t)room : wanted;

			if (got < wanted)
				add(GPUDX_EFA_ADMITTED(q), (uint64_t)got - wanted);
			if (got)
				return (int)got;
		}
		if (int status = has_polled ? keep_waiting(&start, timeout_ns, stop) : 0)
			return status;
		ring(q, gpudx_dev_load64(GPUDX_EFA_WRITTEN(q)));
		poll<Version>(q);
	}
}

/*
 * The lanes of a group write the first `count` of their entries. Lanes take consecutive 16 bytes,
 * so that whole entries cross PCIe together.
 */
template <unsigned Version>
__device__ __forceinline__ void write_entries(const gpudx_raw_geometry &g, uint64_t first,
					      uint32_t count, uint32_t group, uint32_t rank,
					      const gpudx_efa_entry &mine)
{
	uint32_t lanes = __popc(group);

#pragma unroll 1
	for (uint32_t base = 0; base < 4 * count; base += lanes) {
		uint32_t index = (base + rank) / 4, part = (base + rank) % 4;
		int owner = (int)(group == ~0U ? index
					       : __fns(group, 0, (int)min(index, count - 1) + 1));
		uint64_t low = 0, high = 0;

#pragma unroll
		for (uint32_t i = 0; i < 4; i++) {
			uint64_t a = mine.words[2 * i], b = mine.words[2 * i + 1];

			if (lanes > 1) {
				a = __shfl_sync(group, a, owner);
				b = __shfl_sync(group, b, owner);
			}
			low = i == part ? a : low;
			high = i == part ? b : high;
		}
		if (index >= count)
			continue;

		uint64_t *at = gpudx_efa_entry_of(&g, Version, first + index) + 2 * part;

		store_pair(at, low, high);
		if (gpudx_efa_entry_bytes(&g, Version) > 64)
			store_pair(at + 8, 0, 0);
	}
}

/*
 * Posts one read or write, together with any lanes that are here for the same queue. Returns 0,
 * -ETIMEDOUT with nothing posted, -EIO once a completion has failed, or the negated `*stop`.
 */
template <unsigned Version = GPUDX_RMA_DESCRIPTOR_VERSION>
__device__ __forceinline__ int post(gpudx_raw_queue *q, const gpudx_raw_request *requests,
				    unsigned count, bool defer, uint64_t timeout_ns,
				    const uint32_t *stop)
{
	if (count != 1 || requests->op == GPUDX_RAW_ADD)
		return -EOPNOTSUPP;

	const gpudx_raw_geometry &g = q->geometry;
	uint32_t below = (1U << warp::rank()) - 1, group = __activemask();

	/* The leader waits for them all, so they must be as patient as it is. */
	if (group & (group - 1))
		group = __match_any_sync(group, (uintptr_t)q) & __match_any_sync(group, timeout_ns);
	for (;;) {
		uint32_t rank = __popc(group & below);
		int leader = __ffs((int)group) - 1, served = 0;
		uint64_t first = 0;

		if (rank == 0) {
			served = admit<Version>(q, min((uint32_t)__popc(group), g.max_batch),
						timeout_ns, stop);
			if (served > 0)
				first = add(GPUDX_EFA_NUMBERED(q), (uint64_t)served);
			/* The device takes only so many entries between two rings. */
			if (served > 0 && first + served > g.max_batch)
				ring(q, first + served - g.max_batch);
		}
		served = __shfl_sync(group, served, leader);
		first = __shfl_sync(group, first, leader);
		if (served < 0)
			return served;

		bool is_served = (int)rank < served;
		gpudx_efa_entry entry = {};

		if (is_served)
			entry = gpudx_efa_prepare(&g, Version, first + rank, *requests);
		write_entries<Version>(g, first, (uint32_t)served, group, rank, entry);
		/* This covers the thread's earlier writes too, which the device may be about to
		 * read. */
		fence_device(g);
		__syncwarp(group);

		bool is_urgent = __any_sync(group, is_served && !defer);

		if (rank == 0) {
			while (gpudx_dev_load64(GPUDX_EFA_WRITTEN(q)) != first)
				gpudx_pause();
			gpudx_dev_store64(GPUDX_EFA_WRITTEN(q), first + served);
			if (is_urgent)
				ring(q, first + served);
		}
		group = __ballot_sync(group, !is_served);
		if (is_served)
			return 0;
	}
}

/* Rings what was deferred, and waits for every request posted before the call. */
template <unsigned Version = GPUDX_RMA_DESCRIPTOR_VERSION>
__device__ __forceinline__ int drain(gpudx_raw_queue *q, uint64_t timeout_ns, const uint32_t *stop)
{
	uint64_t posted = gpudx_dev_load64(GPUDX_EFA_NUMBERED(q)), start = 0;

	ring(q, posted);
	for (;;) {
		poll<Version>(q);

		bool is_done = gpudx_sys_load_acquire64(GPUDX_EFA_RETIRED(q)) >= posted;

		if (error(q))
			return -EIO;
		if (is_done)
			return 0;
		if (int status = keep_waiting(&start, timeout_ns, stop))
			return status;
	}
}

} // namespace gpudx::detail::efa

#endif
