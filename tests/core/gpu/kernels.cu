#include "tests/core/gpu/kernels.h"

#include <gpudx/device.cuh>

namespace
{

template <class Scope>
__device__ uint32_t from_first(uint32_t value)
{
	return (uint32_t)Scope::broadcast(make_ulonglong2(value, 0), 0).x;
}

template <class Scope>
__device__ uint32_t take_tickets(const job &j, uint32_t count)
{
	return from_first<Scope>(Scope::rank() == 0 ? atomicAdd(j.ticket, count) : 0);
}

/* Waits until the host raises `*word` to `least`. */
__device__ int await_host(const job &j, const uint32_t *word, uint32_t least)
{
	for (uint64_t start = 0; gpudx_sys_load32(word) < least; __nanosleep(2000)) {
		if (gpudx_sys_load32(&j.board->quit))
			break;
		if (gpudx_expired(&start, j.timeout_ns))
			return -ETIME;
	}
	return 0;
}

template <class Scope>
__device__ int gather(const job &j)
{
	for (;;) {
		gpudx_packet mine;
		int n = gpudx::recv<Scope>(j.rx, mine, j.timeout_ns);

		if (n <= 0)
			return n;
		uint32_t first = take_tickets<Scope>(j, n);
		if (first + n > MOST_PACKETS + 1)
			return -EOVERFLOW;

		record *records = j.board->records + first;
		for (int i = 0; i < n; i++) {
			gpudx_packet packet = gpudx::share<Scope>(j.rx, mine, i);

			gpudx::copy<Scope>(records[i].data, packet.data,
					   min(packet.size, (uint32_t)PACKET_ROOM));
			if (Scope::rank() == Scope::size() - 1)
				records[i].shared = packet;
		}
		gpudx::release<Scope>(j.rx, mine, n);

		if ((int)Scope::rank() < n)
			records[Scope::rank()].held = mine;
		__threadfence_system();
		Scope::sync();
		if ((int)Scope::rank() < n)
			*(volatile uint32_t *)&records[Scope::rank()].ready = 1;
	}
}

template <class Scope>
__device__ int send_records(const job &j, uint32_t next, uint32_t end)
{
	for (int round = next % 7; next < end; round++) {
		const record *records = j.board->records + next;
		gpudx_packet mine;
		int n = gpudx::reserve<Scope>(j.tx, mine, j.timeout_ns, end - next);

		if (n <= 0)
			return n ? n : -EBADE;
		if (round % 7 == 0) {
			gpudx::release<Scope>(j.tx, mine, n);
			continue;
		}
		for (int i = 0; i < n; i++) {
			gpudx_packet packet = gpudx::share<Scope>(j.tx, mine, i);

			gpudx::copy<Scope>(packet.data, records[i].data,
					   min(records[i].held.size, packet.size));
		}
		if ((int)Scope::rank() < n) {
			mine.size = records[Scope::rank()].held.size;
			mine.peer = records[Scope::rank()].held.peer;
		}
		gpudx::send<Scope>(j.tx, mine, n);
		next += n;
	}
	return 0;
}

template <class Scope>
__device__ int scatter(const job &j)
{
	uint32_t batch = Scope::size() == 1 ? 1 : SEND_BATCH;
	int r = 0;

	while (r == 0) {
		uint32_t first = take_tickets<Scope>(j, batch), end = min(first + batch, j.count);

		if (first >= j.count)
			break;
		r = (int)from_first<Scope>(
			Scope::rank() == 0 ? await_host(j, &j.board->may_send, end) : 0);
		if (r == 0)
			r = send_records<Scope>(j, first, end);
	}
	return r;
}

template <class Scope>
__device__ int echo(const job &j)
{
	for (;;) {
		gpudx_packet in, out;
		int n = gpudx::recv<Scope>(j.rx, in, j.timeout_ns);

		if (n <= 0)
			return n;
		for (int i = 0; i < n; i++) {
			gpudx_packet request = gpudx::share<Scope>(j.rx, in, i);
			int r = gpudx::reserve<Scope>(j.tx, out, j.timeout_ns, 1);

			if (r != 1)
				return r;
			gpudx::copy<Scope>(gpudx::share<Scope>(j.tx, out, 0).data, request.data,
					   request.size);
			out.size = request.size;
			out.peer = request.peer;
			out.time_ns = j.count ? request.time_ns + j.count : 0;
			gpudx::send<Scope>(j.tx, out, 1);
		}
		gpudx::release<Scope>(j.rx, in, n);
	}
}

template <class Scope>
__device__ int hoard(const job &j)
{
	gpudx_packet mine;
	int n;

	do
		n = j.kernel == HOARD_RX ? gpudx::recv<Scope>(j.rx, mine, j.timeout_ns)
					 : gpudx::reserve<Scope>(j.tx, mine, j.timeout_ns);
	while (n > 0);
	return n;
}

template <class Scope>
__device__ int copy(const job &j)
{
	unsigned i = blockIdx.x;

	/* The block's last scope, whose ranks are not the block's. */
	if (gpudx::block::rank() >= BLOCK_THREADS - Scope::size())
		gpudx::copy<Scope>(j.board->to[i] + COPY_GUARD + i % 16,
				   j.board->from[i] + COPY_GUARD + i / 16, j.count);
	return 0;
}

__device__ int add(const job &j, uint32_t thread)
{
	for (uint32_t i = thread; i < j.count; i += gridDim.x * BLOCK_THREADS)
		j.words[i] += i;
	return 0;
}

template <class Scope>
__device__ int dispatch(const job &j, uint32_t thread)
{
	switch (j.kernel) {
	case GATHER:
		return gather<Scope>(j);
	case SCATTER:
		return scatter<Scope>(j);
	case ECHO:
		return echo<Scope>(j);
	case HOARD_RX:
	case HOARD_TX:
		return hoard<Scope>(j);
	case COPY:
		return copy<Scope>(j);
	case ADD:
		return add(j, thread);
	default:
		return thread == 0 ? await_host(j, &j.board->quit, 1) : 0;
	}
}

template <class Scope>
__global__ void work(const job j)
{
	uint32_t thread = blockIdx.x * BLOCK_THREADS + gpudx::block::rank();

	if (thread == 0) {
		*(volatile uint32_t *)&j.board->started = 1;
		__threadfence_system();
	}
	int status = dispatch<Scope>(j, thread);
	if (blockIdx.x < MOST_BLOCKS)
		j.board->status[thread] = status;
}

void (*const kernels[])(job) = { work<gpudx::thread>, work<gpudx::warp>, work<gpudx::block> };

/* Three dimensions, since ranks must count them all. */
constexpr uint3 shape = { 16, 3, BLOCK_THREADS / 48 };

} // namespace

#ifdef __CUDACC__
const char *run_kernel(const job *j)
{
	static cudaStream_t stream;
	cudaError_t e = cudaSuccess;

	if (!stream)
		e = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
	if (!e)
		e = cudaMemsetAsync(j->ticket, 0, sizeof(*j->ticket), stream);
	if (!e) {
		kernels[j->scope]<<<j->blocks, shape, 0, stream>>>(*j);
		e = cudaGetLastError();
	}
	if (!e)
		e = cudaStreamSynchronize(stream);
	return e ? cudaGetErrorString(e) : nullptr;
}
#endif
