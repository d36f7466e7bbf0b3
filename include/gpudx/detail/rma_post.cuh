/* How a kernel's threads fill a channel's slots. Use it through <gpudx/rma.cuh>. */
#ifndef GPUDX_RMA_POST_CUH
#define GPUDX_RMA_POST_CUH

#include <gpudx/detail/rma_ring.h>
#include <gpudx/device.cuh>

namespace gpudx::detail
{

/* Unlike __threadfence(), these are not sequentially consistent, and so cheaper. */
__device__ __forceinline__ void fence_gpu()
{
#ifdef __CUDA_ARCH__
	asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
}

__device__ __forceinline__ void fence_system()
{
#ifdef __CUDA_ARCH__
	asm volatile("fence.acq_rel.sys;" ::: "memory");
#else
	__threadfence_system();
#endif
}

/* One store, so one PCIe write. Each word has its own tag, so it need not be atomic. */
__device__ __forceinline__ void store_pair(uint64_t *at, uint64_t first, uint64_t second)
{
#ifdef __CUDA_ARCH__
	asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(first),
		     "l"(second)
		     : "memory");
#else
	gpudx_sys_store_release64(at, first);
	gpudx_sys_store_release64(at + 1, second);
#endif
}

__device__ __forceinline__ ulonglong2 load_pair(const uint64_t *at)
{
	ulonglong2 pair;

#ifdef __CUDA_ARCH__
	asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
		     : "=l"(pair.x), "=l"(pair.y)
		     : "l"(at)
		     : "memory");
#else
	pair = { gpudx_sys_load_acquire64(at), gpudx_sys_load_acquire64(at + 1) };
#endif
	return pair;
}

/* 1 to 8 bytes, as the low ones of a word. */
__device__ __forceinline__ uint64_t load_bytes(const char *from, uint32_t size)
{
	uint64_t value = 0;

	if (size == 8 && (uintptr_t)from % 8 == 0)
		return *reinterpret_cast<const uint64_t *>(from);
#pragma unroll
	for (uint32_t i = 0; i < 8; i++)
		if (i < size)
			value |= (uint64_t)(uint8_t)from[i] << 8 * i;
	return value;
}

__device__ __forceinline__ void store_bytes(char *to, uint64_t value, uint32_t size)
{
	if (size == 8 && (uintptr_t)to % 8 == 0) {
		*reinterpret_cast<uint64_t *>(to) = value;
		return;
	}
	for (uint32_t i = 0; i < size; i++)
		to[i] = (char)(value >> 8 * i);
}

/* It may write past the end, up to a multiple of 16. */
__device__ __forceinline__ void fill_payload(char *to, const char *from, uint32_t size)
{
	uint32_t at = 0;

	if ((uintptr_t)from % 16 == 0) {
		copy_wide<thread>(to, from, size);
		at = size / 16 * 16;
	}
#pragma unroll 1
	for (; at < size; at += 8)
		*reinterpret_cast<uint64_t *>(to + at) = load_bytes(from + at, min(size - at, 8U));
}

/*
 * The lanes of a group write the first `count` of their slots. Lanes take consecutive halves, so
 * that whole lines cross PCIe together: writes of 16 bytes each would be several times slower.
 */
__device__ __forceinline__ void write_slots(const gpudx_rma_descriptor &q, uint32_t channel,
					    gpudx_span span, uint32_t group, uint32_t rank,
					    const gpudx_rma_slot &mine)
{
	uint32_t lanes = __popc(group);

#pragma unroll
	for (uint32_t round = 0; round < 2; round++) {
		uint32_t half = round * lanes + rank, seq = span.first + half / 2;
		uint64_t tag = GPUDX_RMA_TAG(q.slot_bits, seq);
		gpudx_rma_slot s = mine;

		if (lanes > 1) {
			int owner =
				(int)(group == ~0U ? half / 2 : __fns(group, 0, (int)half / 2 + 1));

			s = { __shfl_sync(group, s.head, owner), __shfl_sync(group, s.local, owner),
			      __shfl_sync(group, s.remote, owner),
			      __shfl_sync(group, s.signal, owner) };
		}
		if ((int)half / 2 < span.count)
			store_pair(&gpudx_rma_slot_of(&q, channel, seq)->head + (half % 2 ? 2 : 0),
				   (half % 2 ? s.remote : s.head) | tag,
				   (half % 2 ? s.signal : s.local) | tag);
	}
}

/*
 * Posts this thread's slot, together with any lanes that are here for the same channel. `payload`
 * is for GPUDX_OP_PUT_COPY. Returns a count of 1 and the slot's number, or a status.
 */
__device__ __forceinline__ gpudx_span post_slot(const gpudx_rma_descriptor &q, const gpudx_how &how,
						const gpudx_rma_slot &slot, const char *payload)
{
	uint64_t timeout_ns = gpudx_how_timeout(&how);
	uint32_t below = (1U << warp::rank()) - 1, group = __activemask();

	if (group & (group - 1))
		group = __match_any_sync(group, (uintptr_t)&q.state->channels[how.channel] |
							(timeout_ns == 0));
	for (;;) {
		uint32_t rank = __popc(group & below);
		int leader = __ffs((int)group) - 1;
		gpudx_span span = {};

		if (rank == 0)
			span = gpudx_rma_claim(&q, how.channel, __popc(group), timeout_ns);
		span.count = __shfl_sync(group, span.count, leader);
		span.first = __shfl_sync(group, span.first, leader);
		if (span.count < 0)
			return span;

		bool is_served = (int)rank < span.count;

		if (payload && is_served) {
			fill_payload(gpudx_rma_payload_of(&q, how.channel, span.first + rank),
				     payload, (uint32_t)slot.head & GPUDX_SLOT_SIZE_MASK);
			fence_system();
		}
		/*
		 * Served lanes must not wait for the rest: those may need these slots to be read.
		 */
		__syncwarp(group);
		write_slots(q, how.channel, span, group, rank, slot);
		group = __ballot_sync(group, !is_served);
		if (is_served)
			return gpudx_span_of(1, span.first + rank, 0);
	}
}

/* Hands a request to the daemon, after this thread's earlier reads and writes. */
__device__ __forceinline__ int post(const gpudx_rma_descriptor &q, const gpudx_how &how,
				    gpudx_rma_request r)
{
	gpudx_rma_mapping source = {};
	gpudx_rma_slot slot;
	bool has_more;

	/* The daemon would need the copy engine for these, and that takes 7 microseconds. */
	if (q.flags & GPUDX_RMA_HAS_PAYLOADS && r.op == GPUDX_OP_PUT &&
	    r.size - 1 < GPUDX_SLOT_PAYLOAD)
		source = gpudx_rma_mapping_of(&q, r.local);
	fence_system();

	const char *payload = gpudx_mapping_reach(source, r.local, r.size, GPUDX_MAPPING_IMPORT, 0);

	if (payload && r.size <= 8) {
		r.op = GPUDX_OP_PUT_VALUE;
		r.local = load_bytes(payload, (uint32_t)r.size);
		payload = nullptr;
	} else if (payload) {
		r.op = GPUDX_OP_PUT_COPY;
	}

#pragma unroll 1
	do {
		has_more = gpudx_rma_cut(&r, how.flags, &slot);

		int count = post_slot(q, how, slot, payload).count;

		if (count < 0)
			return gpudx_how_status(&how, count);
		payload = nullptr;
	} while (has_more);
	return 0;
}

__device__ __forceinline__ int flush_channel(const gpudx_rma_descriptor &q, gpudx_how how)
{
	gpudx_rma_slot slot = { (uint64_t)GPUDX_OP_FLUSH << GPUDX_SLOT_OP_SHIFT, 0, 0, 0 };

	how.flags = 0;

	gpudx_span span = post_slot(q, how, slot, nullptr);

	return span.count < 0
		       ? span.count
		       : gpudx_rma_await(&q, how.channel, span.first, gpudx_how_timeout(&how));
}

} // namespace gpudx::detail

#endif
