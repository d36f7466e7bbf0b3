/*
 * How many threads share an mlx5 queue pair. Use it through <gpudx/rma.cuh>.
 *
 * The lanes of a warp that come together for a queue form a group, whose first lane does this:
 *   1. Claims room. Only this step waits for the NIC, and a claim can be given back, so a call
 *      that gives up leaves no hole.
 *   2. Reserves indices, at which the group writes its WQEs.
 *   3. Adds them to a tally, in any order. The tally shows whether what is written has a gap.
 *   4. If it has none, rings for all. Otherwise the group that closes the gap will.
 *
 * The ring is worked in quarters. The last WQE of each is signalled and never deferred, which frees
 * room. A group joins the tally only once the quarters before its own are rung, so that gaps close
 * under any load. That is the only hand-over: four a lap, however many warps post.
 *
 * Fences have the scope that the rings need. A caller whose source bytes lie in host memory while
 * the rings do not must fence at system scope first.
 */
#ifndef GPUDX_MLX5_CUH
#define GPUDX_MLX5_CUH

#include <gpudx/detail/mlx5.h>
#include <gpudx/detail/raw_post.cuh>

namespace gpudx::detail::mlx5
{

/*
 * What struct gpudx_raw_queue's `indices` hold. Those that are polled keep off the others' lines.
 */
struct counters {
	alignas(128) uint64_t claimed; /* entries, with claims that are about to be given back */
	uint64_t progress;             /* struct gpudx_mlx5_progress */
	alignas(128) uint64_t reserved;
	uint64_t tally;
	uint64_t marked;            /* the index after the newest WQE that a drain has posted */
	alignas(128) uint64_t bell; /* the index rung:32 | whether someone is ringing:32 */
};

static_assert(sizeof(counters) == sizeof(gpudx_raw_queue::indices));

__device__ __forceinline__ counters *counters_of(const gpudx_raw_queue *q)
{
	return (counters *)q->indices;
}

__device__ __forceinline__ bool is_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

__device__ __forceinline__ uint32_t quarter_of(const gpudx_raw_geometry &g, uint32_t index)
{
	return index & -(gpudx_mlx5_entries(&g) / 4);
}

__device__ __forceinline__ gpudx_mlx5_progress unpack(uint64_t word)
{
	return { (uint32_t)word, (uint16_t)(word >> 32), (uint8_t)(word >> 48),
		 (uint8_t)(word >> 56) };
}

__device__ __forceinline__ uint64_t pack(gpudx_mlx5_progress p)
{
	return p.finished | (uint64_t)p.taken << 32 | (uint64_t)p.syndrome << 48 |
	       (uint64_t)p.has_failed << 56;
}

/* Reads the completions that have come. Any thread may, at any time. */
__device__ __forceinline__ gpudx_mlx5_progress reap(gpudx_raw_queue *q)
{
	uint64_t *word = &counters_of(q)->progress;
	uint64_t before = gpudx_dev_load_acquire64(word);
	gpudx_mlx5_progress p = unpack(before);

	while (gpudx_mlx5_take(&q->geometry, &p))
		;
	if (pack(p) == before)
		return p;
	fence_gpu();
	/* If another thread came first, the entries read here may have been a later lap's. */
	return gpudx_dev_cas64(word, before, pack(p)) ? p : unpack(gpudx_dev_load_acquire64(word));
}

__device__ __forceinline__ bool fits(const gpudx_raw_geometry &g, uint64_t end,
				     gpudx_mlx5_progress p)
{
	return !p.has_failed && !is_before(p.finished + gpudx_mlx5_entries(&g), (uint32_t)end);
}

__device__ __forceinline__ int claim(gpudx_raw_queue *q, const gpudx_raw_geometry &g,
				     uint32_t count, patience &limit)
{
	counters *c = counters_of(q);
	gpudx_mlx5_progress p = unpack(gpudx_dev_load64(&c->progress));

	while (!fits(g, fetch_add(&c->claimed, count) + count, p)) {
		fetch_add(&c->claimed, -(uint64_t)count);
		for (unsigned ns = 32;; ns = min(2 * ns, longest_nap_ns)) {
			p = reap(q);
			if (fits(g, gpudx_dev_load64(&c->claimed) + count, p))
				break;
			if (int status = limit.wait(p.has_failed, ns))
				return status;
		}
	}
	return 0;
}

__device__ __forceinline__ void write_segment(const gpudx_raw_geometry &g,
					      const gpudx_raw_request &r, uint32_t index,
					      uint32_t flags, uint32_t segment)
{
	if (quarter_of(g, index + 1) == index + 1)
		flags |= GPUDX_MLX5_SIGNAL;

	gpudx_mlx5_segment s = gpudx_mlx5_encode(&g, &r, index, flags, segment);

	store_pair(gpudx_mlx5_entry(&g, index) + (size_t)2 * segment, s.first, s.second);
}

__device__ __forceinline__ void write_alone(const gpudx_raw_geometry &g, const gpudx_raw_request &r,
					    uint32_t index, uint32_t flags)
{
#pragma unroll
	for (uint32_t segment = 0; segment < GPUDX_MLX5_SEGMENTS; segment++)
		write_segment(g, r, index, flags, segment);
}

/*
 * A WQE for each lane. Across PCIe, a whole warp takes consecutive segments, to send whole lines.
 */
__device__ __forceinline__ void write_together(const gpudx_raw_geometry &g,
					       const gpudx_raw_request &mine, uint32_t first,
					       uint32_t group, uint32_t rank)
{
	if (group != ~0U || !(g.flags & GPUDX_RAW_IS_REMOTE))
		return write_alone(g, mine, first + rank, 0);
#pragma unroll 1
	for (int owner = (int)rank / GPUDX_MLX5_SEGMENTS; owner < 32;
	     owner += 32 / GPUDX_MLX5_SEGMENTS) {
		gpudx_raw_request r = { __shfl_sync(~0U, mine.op, owner),
					__shfl_sync(~0U, mine.size, owner),
					__shfl_sync(~0U, mine.local, owner),
					__shfl_sync(~0U, mine.remote, owner),
					__shfl_sync(~0U, mine.local_key, owner),
					__shfl_sync(~0U, mine.remote_key, owner),
					0 };

		write_segment(g, r, first + owner, 0, rank % GPUDX_MLX5_SEGMENTS);
	}
}

/*
 * The tally when just the entries before `index` are written. A group adds the difference between
 * its two ends, so the low half counts entries. The high half is that count's square if there is no
 * gap, and otherwise more, by less than 2^30.
 */
__device__ __forceinline__ uint64_t tally_at(uint32_t index)
{
	return (uint64_t)(index * index) << 32 | index;
}

__device__ __forceinline__ bool has_gap(uint64_t tally)
{
	return tally != tally_at((uint32_t)tally);
}

/* Returns once the NIC has been told of all before `next`. The lock keeps the index from going
 * back. */
__device__ __forceinline__ void ring(counters *c, const gpudx_raw_geometry &g, uint32_t next)
{
	uint64_t bell;

	while ((bell = gpudx_dev_or_acquire64(&c->bell, 1)) & 1) {
		do {
			if (!is_before((uint32_t)(bell >> 32), next))
				return;
			gpudx_pause();
		} while ((bell = gpudx_dev_load64(&c->bell)) & 1);
		if (!is_before((uint32_t)(bell >> 32), next))
			return;

		/* Ring for the others that have waited, too. */
		uint64_t tally = gpudx_dev_load_acquire64(&c->tally);

		if (!has_gap(tally))
			next = (uint32_t)tally;
	}
	if (is_before((uint32_t)(bell >> 32), next)) {
		if (g.record) {
			gpudx_mlx5_set_record(&g, next);
			fence_for(g);
		}
		gpudx_io_store64(g.doorbell, gpudx_mlx5_doorbell(g.number, next));
		bell = (uint64_t)next << 32;
	}
	gpudx_dev_store_release64(&c->bell, bell);
}

/* Steps 3 and 4. They wait only for groups that are past their own waiting. `bell` may be stale. */
__device__ __forceinline__ void publish(counters *c, const gpudx_raw_geometry &g, uint32_t first,
					uint32_t end, bool defer, uint64_t bell)
{
	uint64_t share = tally_at(end) - tally_at(first);

	/*
	 * Each group fences its own WQEs, so all that the tally counts is within the NIC's reach.
	 */
	fence_for(g);
	while (is_before((uint32_t)(bell >> 32), quarter_of(g, first))) {
		gpudx_pause();
		bell = gpudx_dev_load64(&c->bell);
	}

	uint64_t before = gpudx_dev_sub_acquire64(&c->tally, -share);

	if (has_gap(before + share))
		return;
	if (!defer || has_gap(before) || quarter_of(g, first) != quarter_of(g, end))
		ring(c, g, (uint32_t)(before + share));
}

/* The lanes that are here with the same `key` and timeout. */
__device__ __forceinline__ uint32_t group_by(uintptr_t key, uint64_t timeout_ns)
{
	uint32_t here = __activemask();

	if (!(here & (here - 1)))
		return here;
	return __match_any_sync(here, key) & __match_any_sync(here, timeout_ns);
}

/*
 * Posts one request, or two in order, after this thread's earlier reads and writes. `defer` lets
 * the doorbell wait for a later call. Returns 0, or with nothing posted: -ETIMEDOUT, -EIO once a
 * failure has been read, or the negated `*stop` if that turns non-zero while the ring is full.
 */
__device__ __forceinline__ int post(gpudx_raw_queue *q, const gpudx_raw_request *requests,
				    unsigned count, bool defer, uint64_t timeout_ns,
				    const uint32_t *stop)
{
	/* Read once: each fence empties the cache that it would come from. */
	const gpudx_raw_geometry g = q->geometry;
	counters *c = counters_of(q);
	uint32_t group = group_by((uintptr_t)q | count << 1 | defer, timeout_ns);
	uint32_t lanes = __popc(group), rank = __popc(group & ((1U << warp::rank()) - 1));
	int leader = __ffs((int)group) - 1, status = 0;
	uint32_t first = 0;
	uint64_t bell = 0;

	if (rank == 0) {
		patience limit = { timeout_ns, stop, 0 };

		status = claim(q, g, lanes * count, limit);
		if (status == 0) {
			bell = gpudx_dev_load64(&c->bell);
			first = (uint32_t)fetch_add(&c->reserved, (uint64_t)lanes * count);
		}
	}
	status = __shfl_sync(group, status, leader);
	if (status)
		return status;
	first = __shfl_sync(group, first, leader);
	write_together(g, requests[0], first, group, rank);
	if (count == 2)
		write_together(g, requests[1], first + lanes, group, rank);
	__syncwarp(group);
	if (rank == 0)
		publish(c, g, first, first + lanes * count, defer, bell);
	/* So that the lanes come to their next call together. */
	__syncwarp(group);
	return 0;
}

/* Posts a signalled WQE that does nothing, and gives the index after it. */
__device__ __forceinline__ int mark(gpudx_raw_queue *q, patience &limit, uint64_t *ret_end)
{
	const gpudx_raw_geometry g = q->geometry;
	counters *c = counters_of(q);
	bool must_flush = g.flags & GPUDX_RAW_MUST_FLUSH_READS;
	gpudx_raw_request r = {};

	if (int status = claim(q, g, 1, limit))
		return status;

	uint64_t bell = gpudx_dev_load64(&c->bell), index = fetch_add(&c->reserved, 1);

	r.op = must_flush ? GPUDX_MLX5_DUMP : GPUDX_MLX5_NOP;
	write_alone(g, r, (uint32_t)index, GPUDX_MLX5_SIGNAL | (must_flush ? GPUDX_MLX5_FENCE : 0));
	publish(c, g, (uint32_t)index, (uint32_t)index + 1, false, bell);
	*ret_end = index + 1;
	atomicMax(reinterpret_cast<unsigned long long *>(&c->marked), index + 1);
	return 0;
}

__device__ __forceinline__ int drain_alone(gpudx_raw_queue *q, patience limit)
{
	counters *c = counters_of(q);
	uint64_t reserved = gpudx_dev_load64(&c->reserved), end = gpudx_dev_load64(&c->marked);
	int status = end < reserved ? mark(q, limit, &end) : 0;

	while (status == 0) {
		gpudx_mlx5_progress p = reap(q);

		if (!p.has_failed && !is_before(p.finished, (uint32_t)end))
			break;
		status = limit.wait(p.has_failed, 32);
	}
	return status;
}

/* Rings what was deferred, and waits for all that was posted before the call. Statuses as above. */
__device__ __forceinline__ int drain(gpudx_raw_queue *q, uint64_t timeout_ns, const uint32_t *stop)
{
	uint32_t group = group_by((uintptr_t)q, timeout_ns);
	int leader = __ffs((int)group) - 1, status = 0;

	__syncwarp(group);
	if ((int)warp::rank() == leader)
		status = drain_alone(q, { timeout_ns, stop, 0 });
	__syncwarp(group);
	return __shfl_sync(group, status, leader);
}

/* Whether a drain has seen the end of all that was posted. */
__device__ __forceinline__ bool is_idle(const gpudx_raw_queue *q)
{
	const counters *c = counters_of(q);
	uint64_t reserved = gpudx_dev_load64(&c->reserved);

	return gpudx_dev_load64(&c->marked) == reserved &&
	       unpack(gpudx_dev_load_acquire64(&c->progress)).finished == (uint32_t)reserved;
}

/* After -EIO: the syndrome of the first failure. */
__device__ __forceinline__ uint32_t error(const gpudx_raw_queue *q)
{
	return unpack(gpudx_dev_load64(&counters_of(q)->progress)).syndrome;
}

} // namespace gpudx::detail::mlx5

#endif
