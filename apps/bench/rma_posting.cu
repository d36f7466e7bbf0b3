#include <gpudx/rma.cuh>

#include "launch.h"
#include "rma_posting.h"

namespace
{

__global__ void __launch_bounds__(POSTING_THREADS)
	post(const __grid_constant__ posting p, uint64_t timeout_ns)
{
	const gpudx_how how = { 0, 0, timeout_ns, nullptr };
	unsigned kind = p.is_mixed ? threadIdx.x % POSTING_PEERS : 0;
	int status = 0;

	for (unsigned i = 0; i < p.rounds && status == 0; i++) {
		uint64_t offset = posting_offset(threadIdx.x, i);

		status = gpudx::put<gpudx::thread>(p.q, p.remotes[kind] + offset, p.local + offset,
						   64 + kind, how);
	}
	if (status)
		*p.status = status;
}

__global__ void push(fifo f, unsigned rounds, uint64_t timeout_ns)
{
	uint64_t start = 0;

	for (unsigned i = 0; i < rounds; i++) {
		uint64_t seq = atomicAdd(reinterpret_cast<unsigned long long *>(f.cached), 1);

		for (uint64_t tail = gpudx_dev_load64(f.cached + 1); (seq - tail) >> f.slot_bits;) {
			if (gpudx_expired(&start, timeout_ns))
				return;
			tail = gpudx_sys_load_acquire64(f.tail);
			gpudx_dev_store64(f.cached + 1, tail);
		}
		gpudx::detail::fence_system();
		gpudx::detail::store_pair(f.entries[gpudx_ring_slot(f.slot_bits, (uint32_t)seq)],
					  seq, seq + 1);
	}
}

__global__ void flushes(const __grid_constant__ gpudx_rma_descriptor q, unsigned rounds, int *ret,
			uint64_t timeout_ns)
{
	int status = 0;

	for (unsigned i = 0; i < rounds && status == 0; i++)
		status = gpudx::flush<gpudx::thread>(q, { 0, 0, timeout_ns, nullptr });
	*ret = status;
}

__global__ void calls(uint64_t *call, const uint64_t *answer, unsigned rounds, uint64_t timeout_ns)
{
	uint64_t start = 0;

	for (uint64_t i = 1; i <= rounds; i++) {
		gpudx_sys_store64(call, i);
		gpudx_hold_back();
		while (gpudx_sys_load_acquire64(answer) != i)
			if (gpudx_expired(&start, timeout_ns))
				return;
	}
}

} // namespace

void gpu_start_posting(const posting *p)
{
	post<<<p->blocks, POSTING_THREADS, 0, gpu_stream>>>(*p, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching the posting kernel");
}

void gpu_start_fifo(const fifo *f, unsigned blocks, unsigned threads, unsigned rounds)
{
	push<<<blocks, threads, 0, gpu_stream>>>(*f, rounds, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching the FIFO's kernel");
}

void gpu_start_flushes(gpudx_rma_descriptor q, unsigned rounds, int *status)
{
	flushes<<<1, 1, 0, gpu_stream>>>(q, rounds, status, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching the flushing kernel");
}

void gpu_start_calls(uint64_t *call, const uint64_t *answer, unsigned rounds)
{
	calls<<<1, 1, 0, gpu_stream>>>(call, answer, rounds, kernel_timeout_ns());
	must_cuda(cudaGetLastError(), "launching the calling kernel");
}
