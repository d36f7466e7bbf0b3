/*
 * Queues in CUDA kernels, resident or not. Needs sm_70 or later, and a descriptor from
 * gpudx_queue_get_descriptor(). Any number of blocks and kernels may share a queue.
 *
 * Each call names its scope: gpudx::thread, gpudx::warp or gpudx::block. All threads of the scope
 * make the call together, with the same arguments but for their own packet, and get the same
 * result. A call deals packets out by rank: of n packets, thread i < n holds the i-th.
 *
 *	gpudx_packet mine;
 *	int n = gpudx::recv<gpudx::warp>(rx, mine, GPUDX_SECOND);
 *
 *	for (int i = 0; i < n; i++)
 *		use(gpudx::share<gpudx::warp>(rx, mine, i));
 *	gpudx::release<gpudx::warp>(rx, mine, n);
 *
 * Waits end with the statuses that <gpudx/gpudx.h> lists. The warp scope needs full warps.
 */
#ifndef GPUDX_DEVICE_CUH
#define GPUDX_DEVICE_CUH

#include <gpudx/detail/ring.h>
#include <gpudx/gpudx.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "gpudx needs sm_70 or later: pass nvcc -arch=sm_80, or set CMAKE_CUDA_ARCHITECTURES"
#endif

namespace gpudx
{

struct thread {
	static __device__ unsigned rank()
	{
		return 0;
	}
	static __device__ unsigned size()
	{
		return 1;
	}
	static __device__ void sync()
	{
	}
	static __device__ ulonglong2 broadcast(ulonglong2 value, unsigned /* root */)
	{
		return value;
	}
};

struct block {
	static __device__ unsigned rank()
	{
		return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
	}
	static __device__ unsigned size()
	{
		return blockDim.x * blockDim.y * blockDim.z;
	}
	static __device__ void sync()
	{
		__syncthreads();
	}
	static __device__ ulonglong2 broadcast(ulonglong2 value, unsigned root)
	{
		__shared__ ulonglong2 shared;

		if (rank() == root)
			shared = value;
		sync();
		value = shared;
		sync();
		return value;
	}
};

struct warp {
	static __device__ unsigned rank()
	{
		return block::rank() % 32;
	}
	static __device__ unsigned size()
	{
		return 32;
	}
	static __device__ void sync()
	{
		__syncwarp();
	}
	static __device__ ulonglong2 broadcast(ulonglong2 value, unsigned root)
	{
		/* A shuffle alone would not pass on what the root has acquired. */
		sync();
		return make_ulonglong2(__shfl_sync(~0U, value.x, (int)root),
				       __shfl_sync(~0U, value.y, (int)root));
	}
};

namespace detail
{

template <class Scope>
__device__ __forceinline__ gpudx_span claim(const gpudx_descriptor &q, bool tx, unsigned max,
					    uint64_t timeout_ns)
{
	gpudx_span span = gpudx_span_of(-EINVAL, 0, 0);

	if (Scope::rank() == 0 && tx == (q.stride != 0) && max > 0)
		span = gpudx_ring_claim(&q, tx, min(max, Scope::size()), timeout_ns);

	ulonglong2 all = Scope::broadcast(
		make_ulonglong2((uint64_t)span.first << 32 | (uint32_t)span.count, span.word), 0);
	return gpudx_span_of((int32_t)all.x, (uint32_t)(all.x >> 32), all.y);
}

/* Keeps several loads in flight a thread: a round trip to host memory takes a microsecond. */
template <class Scope, class Word, class Load>
__device__ __forceinline__ void copy_words(Word *to, uint32_t count, Load load)
{
	constexpr unsigned depth = 4;

#pragma unroll 1
	for (uint32_t base = Scope::rank(); base < count; base += depth * Scope::size()) {
		Word words[depth] = {};

#pragma unroll
		for (unsigned i = 0; i < depth; i++)
			if (base + i * Scope::size() < count)
				words[i] = load(base + i * Scope::size());
#pragma unroll
		for (unsigned i = 0; i < depth; i++)
			if (base + i * Scope::size() < count)
				to[base + i * Scope::size()] = words[i];
	}
}

template <class Scope>
__device__ __forceinline__ void copy_wide(void *to, const void *from, uint32_t size)
{
	copy_words<Scope>(static_cast<uint4 *>(to), size / 16,
			  [=](uint32_t i) { return static_cast<const uint4 *>(from)[i]; });
}

} // namespace detail

/* Borrows up to `max` received packets, one a thread at most. Returns how many, or a status. */
template <class Scope>
__device__ __forceinline__ int recv(const gpudx_descriptor &rx, gpudx_packet &mine,
				    uint64_t timeout_ns, unsigned max = GPUDX_CLAIM_MAX)
{
	gpudx_span span = detail::claim<Scope>(rx, false, max, timeout_ns);
	unsigned i = Scope::rank();

	mine = gpudx_packet{};
	if ((int)i < span.count)
		mine = gpudx_rx_packet(&rx, span.first + i, gpudx_rx_word(&rx, span, i));
	return span.count;
}

/* Borrows up to `max` empty buffers, one a thread at most. Returns how many, or a status. */
template <class Scope>
__device__ __forceinline__ int reserve(const gpudx_descriptor &tx, gpudx_packet &mine,
				       uint64_t timeout_ns, unsigned max = GPUDX_CLAIM_MAX)
{
	gpudx_span span = detail::claim<Scope>(tx, true, max, timeout_ns);

	mine = gpudx_packet{};
	if ((int)Scope::rank() < span.count)
		mine = gpudx_tx_packet(&tx, span.first + Scope::rank());
	return span.count;
}

/*
 * Shows thread `i`'s packet to the whole scope, to work on it together. Thread `i` still holds it,
 * and so sets `size`, `peer` and `time_ns` of a packet to send.
 */
template <class Scope>
__device__ __forceinline__ gpudx_packet share(const gpudx_descriptor &q, const gpudx_packet &mine,
					      unsigned i)
{
	/* The peer is read again, not broadcast, so that no load of the payload waits for it. */
	uint32_t offset = (uint32_t)((uintptr_t)mine.data - (uintptr_t)q.data);
	ulonglong2 it =
		Scope::broadcast(make_ulonglong2(gpudx_word(0, mine.size, offset), mine.seq), i);

	return q.stride ? gpudx_tx_packet(&q, (uint32_t)it.y)
			: gpudx_rx_packet(&q, (uint32_t)it.y, it.x);
}

/*
 * Sends the first `count` threads' reserved packets, with all that the scope wrote to them. One
 * whose `size` exceeds its room is dropped and counted. One with a `time_ns` waits until then.
 */
template <class Scope>
__device__ __forceinline__ void send(const gpudx_descriptor &tx, const gpudx_packet &mine,
				     int count)
{
	Scope::sync();
	if ((int)Scope::rank() < count)
		gpudx_tx_send(&tx, &mine);
}

/* Gives back the first `count` threads' packets: received ones, or reserved ones unsent. */
template <class Scope>
__device__ __forceinline__ void release(const gpudx_descriptor &q, const gpudx_packet &mine,
					int count)
{
	Scope::sync();
	if ((int)Scope::rank() < count)
		gpudx_ring_release(&q, mine.seq);
}

/*
 * Copies with the widest words that the two alignments allow, and touches nothing outside either
 * range. It does not synchronise the scope.
 */
template <class Scope>
__device__ __forceinline__ void copy(void *destination, const void *source, uint32_t size)
{
	auto *to = static_cast<uint8_t *>(destination);
	const auto *from = static_cast<const uint8_t *>(source);
	uint32_t rank = Scope::rank();

	if (((uint32_t)(uintptr_t)to | (uint32_t)(uintptr_t)from | size) % 16 == 0) {
		detail::copy_wide<Scope>(to, from, size);
		return;
	}

	/* A skewed word is cut from two aligned ones; a word's margin keeps both in range. */
	uint32_t skew = (uint32_t)((uintptr_t)from - (uintptr_t)to) % 16, width = skew ? 4 : 16;
	uint32_t shift = skew % 4, margin = shift ? 4 : 0;
	uint32_t head = min(size, ((uint32_t)(0 - (uintptr_t)to) & (width - 1)) + margin);
	uint32_t body = (size - min(size, head + margin)) & ~(width - 1);
	auto edge = [=](uint32_t i) { return i < head ? i : i + body; };

	/* Under 32 bytes lie outside the body. Loaded now, they share its trip. */
	uint8_t early = rank < size - body ? from[edge(rank)] : 0;

	if (skew == 0) {
		detail::copy_wide<Scope>(to + head, from + head, body);
	} else {
		const auto *words = reinterpret_cast<const uint32_t *>(from + head - shift);

		detail::copy_words<Scope>(
			reinterpret_cast<uint32_t *>(to + head), body / 4, [=](uint32_t i) {
				return __funnelshift_r(words[i], words[i + (shift != 0)],
						       8 * shift);
			});
	}
	for (uint32_t i = rank; i < size - body; i += Scope::size())
		to[edge(i)] = i == rank ? early : from[edge(i)];
}

} // namespace gpudx

#endif
