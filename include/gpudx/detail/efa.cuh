/*
 * How a kernel's threads share an EFA send queue. Use it through <gpudx/rma.cuh>.
 *
 * A request is admitted, numbered, written, rung and retired. Only admission waits for the device,
 * so only it times out: a request that has a number waits for earlier ones' threads alone.
 */
#ifndef GPUDX_EFA_CUH
#define GPUDX_EFA_CUH

#include <gpudx/detail/efa.h>
#include <gpudx/detail/raw_post.cuh>

namespace gpudx::detail::efa
{

__device__ __forceinline__ void store_doorbell(const gpudx_raw_geometry &g, uint32_t count)
{
#if defined(__CUDA_ARCH__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
	asm volatile("st.mmio.relaxed.sys.global.u32 [%0], %1;" ::"l"(g.doorbell), "r"(count)
		     : "memory");
#else
	gpudx_sys_store32(static_cast<uint32_t *>(g.doorbell), count);
#endif
}

/* Tells the device of `written` requests, unless another thread is ringing. Returns whether. */
__device__ __forceinline__ bool try_to_ring(gpudx_raw_queue *q, const gpudx_raw_geometry &g,
					    uint64_t written)
{
	uint64_t rung = gpudx_dev_or_acquire64(GPUDX_EFA_RUNG(q), 1);

	if (rung % 2)
		return false;
	if (rung / 2 < written) {
		/* Each writer has fenced its own entry for the device. */
		store_doorbell(g, (uint32_t)written);
		/* Neither the next doorbell nor the next batch's entries may overtake this one. */
		fence_for(g);
		rung = 2 * written;
	}
	gpudx_dev_store64(GPUDX_EFA_RUNG(q), rung);
	return true;
}

/* Returns once the device knows of `count` requests. One ring serves all that are written. */
__device__ __forceinline__ void ring(gpudx_raw_queue *q, const gpudx_raw_geometry &g,
				     uint64_t count)
{
	for (uint64_t rung; (rung = gpudx_dev_load64(GPUDX_EFA_RUNG(q))) / 2 < count;) {
		/* Those far down the line leave the words to the few whose turn is near. */
		if (count - rung / 2 > uint64_t{ 2 } * g.max_batch) {
			__nanosleep(longest_nap_ns);
		} else if (rung % 2 == 0) {
			uint64_t written = gpudx_dev_load_acquire64(GPUDX_EFA_WRITTEN(q));

			if (written >= count && try_to_ring(q, g, written))
				return;
		}
		gpudx_sys_pause();
	}
}

/* The lanes of a warp that act together. The first is their leader. */
struct team {
	uint32_t lanes;

	__device__ __forceinline__ uint32_t size() const
	{
		return __popc(lanes);
	}

	__device__ __forceinline__ uint32_t rank() const
	{
		return __popc(lanes & ((1U << warp::rank()) - 1));
	}

	template <class T>
	__device__ __forceinline__ T leaders(T value) const
	{
		return __shfl_sync(lanes, value, __ffs((int)lanes) - 1);
	}

	/* How many lanes say yes before the first that does not. */
	__device__ __forceinline__ uint32_t leading(bool is_so) const
	{
		uint32_t others = __ballot_sync(lanes, !is_so);

		return __popc(lanes & (others - 1) & ~others);
	}
};

/* The lanes that are here for a queue. Their leader waits for all, so they are equally patient. */
__device__ __forceinline__ team team_for(const gpudx_raw_queue *q, uint64_t timeout_ns)
{
	uint32_t here = __activemask();

	if (!(here & (here - 1)))
		return { here };
	return { __match_any_sync(here, (uintptr_t)q) & __match_any_sync(here, timeout_ns) };
}

/* Marks its request as done, in whatever order the device has finished them. */
template <unsigned Version>
__device__ __forceinline__ void take(gpudx_raw_queue *q, uint64_t number, uint32_t head,
				     uint64_t retired, uint32_t span)
{
	bool is_stray = (uint16_t)(head - retired) >= span;

	if (is_stray || gpudx_efa_status(head))
		gpudx_efa_fail(q, Version, number,
			       is_stray ? GPUDX_EFA_STRAY : gpudx_efa_status(head));
	if (!is_stray)
		atomicOr(reinterpret_cast<unsigned long long *>(GPUDX_EFA_DONE(q)) +
				 head % GPUDX_EFA_MAX_SPAN / 64,
			 1ULL << head % 64);
}

/* Retires what has completed, unless another team is at it. It never waits. */
template <unsigned Version>
__device__ __forceinline__ void reap(gpudx_raw_queue *q, team t)
{
	constexpr uint32_t at_once = 4; /* loads that a lane has in flight */
	const gpudx_raw_geometry g = q->geometry;
	uint32_t rank = t.rank(), span = gpudx_efa_span(&g), count;
	uint64_t word = 1, retired = 0;

	/* The lock comes first: completions may lie across PCIe, where a crowd's polls are dear. */
	if (rank == 0 && gpudx_dev_load64(GPUDX_EFA_REAPED(q)) % 2 == 0) {
		word = gpudx_dev_or_acquire64(GPUDX_EFA_REAPED(q), 1);
		retired = gpudx_dev_load64(GPUDX_EFA_RETIRED(q));
	}
	__syncwarp(t.lanes);
	word = t.leaders(word);
	if (word % 2)
		return;
	retired = t.leaders(retired);

	uint64_t next = word / 2;

	do {
		uint32_t heads[at_once];

#pragma unroll
		for (uint32_t i = 0; i < at_once; i++)
			heads[i] = gpudx_sys_load32(
				gpudx_efa_completion_of(&g, next + (i * t.size() + rank)));
		count = t.size();
#pragma unroll
		for (uint32_t i = 0; i < at_once; i++) {
			if (count < t.size())
				break;
			/* Any further, and a load could be of the lap before last. */
			count = t.leading(next + rank - retired < span &&
					  gpudx_efa_has_come(&g, next + rank, heads[i]));
			if (rank < count)
				take<Version>(q, next + rank, heads[i], retired, span);
			next += count;
		}
	} while (count == t.size());

	if (next == word / 2) {
		if (rank == 0)
			gpudx_dev_store_release64(GPUDX_EFA_REAPED(q), word);
		return;
	}
	/* Acquires what reads have fetched, and releases that, the marks and any error. */
	fence_for(g);
	__syncwarp(t.lanes);
	if (rank)
		return;
	if (g.record)
		gpudx_sys_store32(g.record, (uint32_t)next & 0xffff);
	gpudx_dev_store_release64(GPUDX_EFA_RETIRED(q),
				  gpudx_efa_retire(GPUDX_EFA_DONE(q), retired));
	gpudx_dev_store_release64(GPUDX_EFA_REAPED(q), 2 * next);
}

/* The same for a thread alone. */
template <unsigned Version = GPUDX_RMA_DESCRIPTOR_VERSION>
__device__ __forceinline__ void poll(gpudx_raw_queue *q)
{
	reap<Version>(q, { 1U << warp::rank() });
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
	return gpudx_dev_load_acquire64(GPUDX_EFA_RETIRED(q)) >= numbered && !error(q);
}

/* Returns how many of `wanted` requests have room now, or -EIO. */
__device__ __forceinline__ int try_to_admit(gpudx_raw_queue *q, uint32_t span, uint32_t wanted)
{
	uint64_t limit = gpudx_dev_load64(GPUDX_EFA_RETIRED(q)) + span;
	uint64_t admitted = gpudx_dev_load64(GPUDX_EFA_ADMITTED(q));

	if (error(q))
		return -EIO;
	if (admitted >= limit)
		return 0;

	/* Unlike a number, room can be handed back. */
	int64_t room = (int64_t)(limit - fetch_add(GPUDX_EFA_ADMITTED(q), wanted));
	uint32_t got = room <= 0 ? 0 : room < wanted ? (uint32_t)room : wanted;

	if (got < wanted)
		fetch_add(GPUDX_EFA_ADMITTED(q), (uint64_t)got - wanted);
	return (int)got;
}

/*
 * Returns for how many of the team's lanes there is room, from 1, or a status. While other teams
 * make room and take it, this one keeps out of their way: a crowd's polls would halve their rate.
 */
template <unsigned Version>
__device__ __forceinline__ int admit(gpudx_raw_queue *q, const gpudx_raw_geometry &g, team t,
				     patience &limit)
{
	constexpr unsigned crowded_nap_ns = 65536;
	uint32_t retired = 0;

	for (unsigned ns = 0;;) {
		int result = 0;
		bool is_crowded = false;

		if (t.rank() == 0) {
			result = try_to_admit(q, gpudx_efa_span(&g), min(t.size(), g.max_batch));
			if (result == 0) {
				uint32_t before = retired;

				retired = (uint32_t)gpudx_dev_load64(GPUDX_EFA_RETIRED(q));
				is_crowded = ns && retired != before;
				/* Even a call that may not wait looks for completions once. */
				if (ns)
					result = limit.wait(false, ns);
				if (result == 0 && !is_crowded &&
				    (ns == 0 ? limit.timeout_ns == 0 : ns >= longest_nap_ns))
					ring(q, g, gpudx_dev_load64(GPUDX_EFA_WRITTEN(q)));
				ns = is_crowded ? min(4 * ns, crowded_nap_ns)
						: min(2 * ns + 32, max(ns, longest_nap_ns));
			}
		}
		if ((result = t.leaders(result)))
			return result;
		reap<Version>(q, t);
	}
}

/*
 * The lanes of a group write the first `count` of their entries. Across PCIe, lanes take
 * consecutive 16 bytes, so that whole entries go together.
 */
template <unsigned Version>
__device__ __forceinline__ void write_entries(const gpudx_raw_geometry &g, uint64_t first,
					      uint32_t count, uint32_t group, uint32_t rank,
					      const gpudx_efa_entry &mine)
{
	uint32_t lanes = __popc(group);

	if (lanes == 1 || !(g.flags & GPUDX_RAW_IS_REMOTE)) {
		uint64_t *at = gpudx_efa_entry_of(&g, Version, first + rank);

		if (rank >= count)
			return;
#pragma unroll
		for (uint32_t i = 0; i < 8; i += 2)
			store_pair(at + i, mine.words[i], mine.words[i + 1]);
		for (uint32_t i = 8; i < gpudx_efa_entry_bytes(&g, Version) / 8; i += 2)
			store_pair(at + i, 0, 0);
		return;
	}
#pragma unroll 1
	for (uint32_t base = 0; base < 4 * count; base += lanes) {
		uint32_t index = (base + rank) / 4, part = (base + rank) % 4;
		int owner = (int)(group == ~0U ? index
					       : __fns(group, 0, (int)min(index, count - 1) + 1));
		uint64_t low = 0, high = 0;

#pragma unroll
		for (size_t i = 0; i < 4; i++) {
			uint64_t a = mine.words[2 * i], b = mine.words[2 * i + 1];

			a = __shfl_sync(group, a, owner);
			b = __shfl_sync(group, b, owner);
			low = i == part ? a : low;
			high = i == part ? b : high;
		}
		if (index >= count)
			continue;

		uint64_t *at = gpudx_efa_entry_of(&g, Version, first + index) + size_t{ 2 } * part;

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
	patience limit = { timeout_ns, stop, 0 };
	const team all = team_for(q, timeout_ns);
	int status = 0;

	for (team t = all;;) {
		int served = admit<Version>(q, g, t, limit);
		uint32_t rank = t.rank();
		uint64_t first = 0;

		if (served < 0) {
			status = served;
			break;
		}
		if (rank == 0)
			first = fetch_add(GPUDX_EFA_NUMBERED(q), (uint64_t)served);
		first = t.leaders(first);

		bool is_served = (int)rank < served;
		bool is_urgent = __any_sync(t.lanes, is_served && !defer);
		gpudx_efa_entry entry = {};

		if (is_served)
			entry = gpudx_efa_prepare(&g, Version, first + rank, *requests);
		/* The device takes only so many entries between two rings. */
		if (rank == 0 && first + served > g.max_batch)
			ring(q, g, first + served - g.max_batch);
		__syncwarp(t.lanes);
		write_entries<Version>(g, first, (uint32_t)served, t.lanes, rank, entry);

		uint64_t written = rank == 0 ? gpudx_dev_load64(GPUDX_EFA_WRITTEN(q)) : 0;

		/* This also covers the thread's earlier writes, which the device may read. */
		fence_for(g);
		__syncwarp(t.lanes);
		if (rank == 0) {
			while (written != first &&
			       (written = gpudx_dev_load64(GPUDX_EFA_WRITTEN(q))) != first)
				gpudx_sys_pause();
			gpudx_dev_store64(GPUDX_EFA_WRITTEN(q), first + served);
			if (is_urgent && !try_to_ring(q, g, first + served))
				ring(q, g, first + served);
		}
		t.lanes = __ballot_sync(t.lanes, !is_served);
		if (is_served)
			break;
	}
	/* So that the lanes come to their next call together. */
	__syncwarp(all.lanes);
	return status;
}

/* Rings what was deferred, and waits for every request posted before the call. */
template <unsigned Version = GPUDX_RMA_DESCRIPTOR_VERSION>
__device__ __forceinline__ int drain(gpudx_raw_queue *q, uint64_t timeout_ns, const uint32_t *stop)
{
	constexpr int not_yet = 1;
	const team t = team_for(q, timeout_ns);
	patience limit = { timeout_ns, stop, 0 };
	uint64_t posted = 0;
	int status = not_yet;

	__syncwarp(t.lanes);
	if (t.rank() == 0) {
		posted = gpudx_dev_load64(GPUDX_EFA_NUMBERED(q));
		ring(q, q->geometry, posted);
	}
	while (status == not_yet) {
		reap<Version>(q, t);
		if (t.rank() == 0) {
			uint64_t retired = gpudx_dev_load_acquire64(GPUDX_EFA_RETIRED(q));
			bool has_failed = error(q);

			if (retired >= posted && !has_failed)
				status = 0;
			else if (int r = limit.wait(has_failed,
						    retired + 32 < posted ? longest_nap_ns : 32))
				status = r;
		}
		status = t.leaders(status);
	}
	/* The leader has acquired for them all. */
	__syncwarp(t.lanes);
	return status;
}

} // namespace gpudx::detail::efa

#endif
