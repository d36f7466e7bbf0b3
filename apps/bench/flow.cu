/* The kernels of udp-rx and udp-tx. Each warp works by itself; blockIdx.y picks the flow. */
#include <gpudx/device.cuh>

#include "launch.h"

namespace
{

using gpudx::warp;

/* 16-byte loads in flight a thread. Thirty-two warps then cover PCIe's latency. */
constexpr unsigned depth = 4;

__device__ unsigned warp_index()
{
	return (blockIdx.x * blockDim.x + threadIdx.x) / 32;
}

template <class T>
__device__ void publish(T &word, T value)
{
	*static_cast<volatile T *>(&word) = value;
}

/*
 * The packets of one claim, seen as one run of 16-byte pieces, so that a warp's loads and stores
 * are whole and adjacent however small the packets are. Every lane makes each call.
 */
struct pieces {
	uint32_t each, total;
	uint32_t number, salt; /* of this lane's packet */
	uintptr_t data;

	__device__ pieces(const gpudx_packet &mine, int count, uint32_t size, uint32_t first,
			  uint32_t period)
	    : each(size / 16), total(each * count), number(mine.seq - first),
	      salt(flow_salt(number, period)), data(reinterpret_cast<uintptr_t>(mine.data))
	{
	}

	__device__ uint8_t *address(uint32_t i) const
	{
		return reinterpret_cast<uint8_t *>(__shfl_sync(~0U, data, i / each)) +
		       (size_t)(i % each) * 16;
	}

	__device__ uint4 contents(uint32_t i) const
	{
		uint32_t its_number = __shfl_sync(~0U, number, i / each);
		uint32_t its_salt = __shfl_sync(~0U, salt, i / each);
		uint32_t word = i % each * 4;

		return make_uint4(word ? flow_word(its_salt, word) : its_number,
				  flow_word(its_salt, word + 1), flow_word(its_salt, word + 2),
				  flow_word(its_salt, word + 3));
	}
};

template <bool Aligned>
__device__ uint4 load(const uint8_t *from)
{
	uint4 piece;

	if (Aligned)
		return *reinterpret_cast<const uint4 *>(from);
	memcpy(&piece, from, sizeof(piece));
	return piece;
}

/* Returns 0, or 1 + the index of a packet in which this lane found a wrong byte. */
template <bool Aligned>
__device__ uint32_t find_wrong(const pieces &all)
{
	uint32_t wrong = 0;

	for (uint32_t base = 0; base < all.total; base += 32 * depth) {
		uint4 found[depth] = {};

#pragma unroll
		for (unsigned d = 0; d < depth; d++) {
			uint32_t i = base + 32 * d + warp::rank();
			const uint8_t *from = all.address(i);

			if (i < all.total)
				found[d] = load<Aligned>(from);
		}
#pragma unroll
		for (unsigned d = 0; d < depth; d++) {
			uint32_t i = base + 32 * d + warp::rank();
			uint4 a = found[d], b = all.contents(i);

			if (i < all.total &&
			    ((a.x ^ b.x) | (a.y ^ b.y) | (a.z ^ b.z) | (a.w ^ b.w)))
				wrong = 1 + i / all.each;
		}
	}
	return wrong;
}

/* A queue's numbering starts anywhere. One slot, taken and given back, shows where. */
template <bool Rx>
__global__ void find_first(flow_launch launch, uint64_t timeout_ns)
{
	const gpudx_descriptor q = launch.queues[blockIdx.x];
	flow *shared = launch.flows[blockIdx.x];
	gpudx_packet packet;
	int count = Rx ? gpudx::recv<gpudx::thread>(q, packet, timeout_ns)
		       : gpudx::reserve<gpudx::thread>(q, packet, timeout_ns);

	shared->first = packet.seq + 1;
	shared->status = min(count, 0);
	gpudx::release<gpudx::thread>(q, packet, count);
}

__global__ __launch_bounds__(1024) void read_flow(flow_launch launch, uint64_t timeout_ns)
{
	const gpudx_descriptor rx = launch.queues[blockIdx.y];
	flow *shared = launch.flows[blockIdx.y];
	const uint32_t size = shared->size, period = shared->period, first = shared->first;
	uint32_t checked = 0;
	gpudx_packet mine;
	int count;

	while ((count = gpudx::recv<warp>(rx, mine, timeout_ns, launch.claim)) > 0) {
		pieces all(mine, count, size, first, period);
		uint32_t base = __shfl_sync(~0U, all.number, 0), wrong;

		warp::sync(); /* each lane goes on to read packets that others acquired */
		if (__any_sync(~0U, (int)warp::rank() < count && mine.size != size))
			wrong = 1;
		else if (__any_sync(~0U, all.data % 16 != 0))
			wrong = find_wrong<false>(all);
		else
			wrong = find_wrong<true>(all);
		if (wrong)
			publish(shared->wrong, base + wrong);
		if (__any_sync(~0U, wrong))
			return;

		gpudx::release<warp>(rx, mine, count);
		checked += count;
		if (warp::rank() == 0)
			publish(shared->checked[warp_index()], checked);
	}
	if (count != -ECANCELED)
		publish(shared->status, count);
}

/* Waits until packets before `end` fit the window. Reads the host only when `limit` is used up. */
__device__ bool wait_window(const flow *shared, uint32_t window, uint32_t end, uint32_t &limit,
			    bool &stop, uint64_t timeout_ns)
{
	uint64_t start = 0;

	while (end > limit) {
		uint32_t checked = 0, stopped = 0;
		bool expired = false;

		if (warp::rank() == 0) {
			if (start)
				__nanosleep(5000);
			checked = gpudx_sys_load32(&shared->checked[0]);
			stopped = gpudx_sys_load32(&shared->stop);
			start = start ? start : gpudx_now();
			expired = gpudx_now() - start > timeout_ns;
		}
		if (__any_sync(~0U, expired))
			return false;
		limit = __shfl_sync(~0U, checked, 0) + window;
		stop = __any_sync(~0U, stopped) || end >= MAX_FLOW_PACKETS;
	}
	return true;
}

/* A warp sends whatever it has reserved before it ends, so the numbers have no gap. */
__global__ __launch_bounds__(1024) void write_flow(flow_launch launch, uint64_t timeout_ns)
{
	const gpudx_descriptor tx = launch.queues[blockIdx.y];
	flow *shared = launch.flows[blockIdx.y];
	const uint32_t size = shared->size, period = shared->period, first = shared->first;
	const uint32_t window = shared->window;
	uint32_t sent = 0, limit = 0;
	bool stop = false;

	while (!stop) {
		gpudx_packet mine;
		int count = gpudx::reserve<warp>(tx, mine, timeout_ns, launch.claim);

		if (count < 0) {
			publish(shared->status, count);
			break;
		}
		pieces all(mine, count, size, first, period);
		uint32_t end = __shfl_sync(~0U, all.number, 0) + count;

		if (!wait_window(shared, window, end, limit, stop, timeout_ns)) {
			publish(shared->status, -ETIMEDOUT);
			break;
		}
		for (uint32_t base = 0; base < all.total; base += 32) {
			uint32_t i = base + warp::rank();
			uint8_t *to = all.address(i);
			uint4 piece = all.contents(i);

			if (i < all.total)
				*reinterpret_cast<uint4 *>(to) = piece;
		}
		gpudx::send<warp>(tx, mine, count);
		sent += count;
	}
	if (warp::rank() == 0)
		shared->sent[warp_index()] = sent;
}

template <bool Rx>
void start(const flow_launch &launch)
{
	dim3 grid((unsigned)settings.blocks, launch.count);
	auto *kernel = Rx ? read_flow : write_flow;

	find_first<Rx><<<launch.count, 1, 0, gpu_stream>>>(launch, PATIENCE / 2);
	must_cuda(cudaGetLastError(), "launching a kernel");
	gpu_finish();
	for (unsigned i = 0; i < launch.count; i++)
		if (launch.flows[i]->status)
			fail("a kernel got no first slot: %s",
			     gpudx_strerror(launch.flows[i]->status));

	kernel<<<grid, (unsigned)settings.threads, 0, gpu_stream>>>(launch, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching a kernel");
}

} // namespace

void gpu_start_flow_reader(const flow_launch *launch)
{
	start<true>(*launch);
}

void gpu_start_flow_writer(const flow_launch *launch)
{
	start<false>(*launch);
}
