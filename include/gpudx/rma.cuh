/*
 * Remote memory access in kernels, with a descriptor from gpudx_rma_get_descriptor(). <gpudx/rma.h>
 * has the meaning of each call, the ordering and the statuses. Any number of blocks and kernels
 * may share a queue, and a channel.
 *
 * Scopes are as in <gpudx/device.cuh>: all their threads make the call together, with the same
 * arguments, and get the same result. A call comes after all that its scope has read and written.
 *
 *	fill(mine + 64);
 *	gpudx::put_signal<gpudx::block>(q, theirs + 64, mine + 64, size, theirs, 1);
 *	int status = gpudx::wait_signal<gpudx::block>(q, mine, round);
 *
 * Threads of a warp that each make their own gpudx::thread call on one channel post together, which
 * is the quickest way to post many operations. Keep signals in GPU memory if many threads wait.
 *
 * These calls can take over 64 registers, so give a kernel with large blocks __launch_bounds__.
 */
#ifndef GPUDX_RMA_CUH
#define GPUDX_RMA_CUH

#include <gpudx/detail/rma_wait.cuh>
#include <gpudx/rma.h>
#include <gpudx/types.cuh>

namespace gpudx
{

namespace detail
{

/* The scope's first thread makes the call for all. */
template <class Scope, class Call>
__device__ __forceinline__ int as_one(const gpudx_rma_descriptor &q, const gpudx_how &how,
				      Call call)
{
	int status = 0;

	if (how.channel >= q.channel_count)
		return -EINVAL;
	Scope::sync();
	if (Scope::rank() == 0)
		status = call();
	return (int)Scope::broadcast(make_ulonglong2((uint32_t)status, 0), 0).x;
}

/* Moves a request's bytes if both ends are mapped, and takes them off it. */
template <class Scope>
__device__ __forceinline__ void move_mapped(const gpudx_rma_descriptor &q, gpudx_rma_request &r)
{
	char *to = nullptr, *from = nullptr;

	/* One thread decides, since a mapping may be revoked meanwhile. */
	if (Scope::rank() == 0 && r.op == GPUDX_OP_PUT_VALUE) {
		to = gpudx_rma_reach(&q, r.remote, r.size, GPUDX_MAPPING_IMPORT);
		if (to && !gpudx_dev_load32(&q.state->status))
			store_bytes(to, r.local, (uint32_t)r.size);
		else
			to = nullptr;
	} else if (Scope::rank() == 0 && !gpudx_rma_reach_both(&q, &r, &to, &from)) {
		to = nullptr;
	}

	ulonglong2 ends = Scope::broadcast(make_ulonglong2((uintptr_t)to, (uintptr_t)from), 0);

	if (ends.x && ends.y)
		move<Scope>(in_row{ (char *)ends.x }, in_row{ (char *)ends.y }, r.size);
	if (ends.x)
		r.size = 0;
}

/* One thread's part. On a queue that maps its peers, each half may go either way. */
__device__ __forceinline__ int finish(const gpudx_rma_descriptor &q, gpudx_how how,
				      gpudx_rma_request r)
{
	uint64_t *word = nullptr;
	int status = 0;

	if (q.flags & GPUDX_RMA_MAPS_PEERS) {
		word = r.signal ? gpudx_rma_reach_word(&q, r.signal) : nullptr;
		status = -(int)gpudx_dev_load32(&q.state->status);
	} else if (has_raw(q) && (r.size || r.signal)) {
		if ((status = raw_post(q, how, r)) != for_the_proxy)
			return status;
		/* The peer's next operation may be raw, and would not ring for this one. */
		how.flags &= ~GPUDX_DEFER;
	}

	uint64_t addend = r.addend;

	if (word)
		r.signal = r.addend = 0;
	if (r.size || r.signal)
		status = post(q, how, r);
	if (status || !word)
		return status;
	if (gpudx_rma_is_unflushed(&q, how.channel))
		status = flush_channel(q, how);
	if (status == 0) {
		fence_system();
		atomicAdd_system(reinterpret_cast<unsigned long long *>(word), addend);
	}
	return status;
}

template <class Scope>
__device__ __forceinline__ int perform(const gpudx_rma_descriptor &q, const gpudx_how &how,
				       gpudx_rma_request r)
{
	if (q.flags & GPUDX_RMA_MAPS_PEERS && r.size && how.channel < q.channel_count)
		move_mapped<Scope>(q, r);
	return as_one<Scope>(q, how, [&] { return finish(q, how, r); });
}

} // namespace detail

template <class Scope>
__device__ __forceinline__ int put(const gpudx_rma_descriptor &q, gpudx_place to, gpudx_place from,
				   uint64_t size, const gpudx_how &how = {})
{
	return detail::perform<Scope>(q, how, gpudx_rma_transfer(GPUDX_OP_PUT, from, to, size));
}

template <class Scope>
__device__ __forceinline__ int put_value(const gpudx_rma_descriptor &q, gpudx_place to,
					 uint64_t value, unsigned size, const gpudx_how &how = {})
{
	if (size - 1 >= 8)
		return -EINVAL;
	return detail::perform<Scope>(q, how,
				      gpudx_rma_transfer(GPUDX_OP_PUT_VALUE, value, to, size));
}

template <class Scope>
__device__ __forceinline__ int put_signal(const gpudx_rma_descriptor &q, gpudx_place to,
					  gpudx_place from, uint64_t size, gpudx_place signal,
					  uint64_t addend, const gpudx_how &how = {})
{
	gpudx_rma_request r = gpudx_rma_transfer(GPUDX_OP_PUT, from, to, size);

	r.signal = gpudx_rma_fitted(signal);
	r.addend = addend;
	return detail::perform<Scope>(q, how, r);
}

template <class Scope>
__device__ __forceinline__ int get(const gpudx_rma_descriptor &q, gpudx_place to, gpudx_place from,
				   uint64_t size, const gpudx_how &how = {})
{
	return detail::perform<Scope>(q, how, gpudx_rma_transfer(GPUDX_OP_GET, to, from, size));
}

template <class Scope>
__device__ __forceinline__ int add(const gpudx_rma_descriptor &q, gpudx_place word, uint64_t addend,
				   const gpudx_how &how = {})
{
	return put_signal<Scope>(q, 0, 0, 0, word, addend, how);
}

template <class Scope>
__device__ __forceinline__ int flush(const gpudx_rma_descriptor &q, const gpudx_how &how = {})
{
	return detail::as_one<Scope>(q, how, [&] {
		int status = detail::for_the_proxy;

		if (q.flags & GPUDX_RMA_MAPS_PEERS)
			detail::fence_system();
		if (detail::has_raw(q))
			status = detail::raw_flush(q, how);
		return status == detail::for_the_proxy ? detail::flush_channel(q, how) : status;
	});
}

template <class Scope>
__device__ __forceinline__ int wait_signal(const gpudx_rma_descriptor &q, gpudx_place word,
					   uint64_t value, const gpudx_how &how = {})
{
	return detail::as_one<Scope>(q, how, [&] {
		return gpudx_how_status(
			&how, detail::await_signal(q, word, value, gpudx_how_timeout(&how)));
	});
}

template <class Scope>
__device__ __forceinline__ int notify(const gpudx_rma_descriptor &q, uint64_t id,
				      const gpudx_how &how = {})
{
	return detail::as_one<Scope>(q, how, [&] {
		int status = 0;

		if (detail::has_raw(q))
			status = detail::raw_drain(detail::site_of(q, how), detail::every_set);
		return status ? status : detail::post(q, how, { GPUDX_OP_NOTIFY, id, 0, 0, 0, 0 });
	});
}

template <class Scope>
__device__ __forceinline__ int next_completion(const gpudx_rma_descriptor &q, gpudx_completion &ret,
					       const gpudx_how &how = {})
{
	gpudx_completion mine = {};
	int status = detail::as_one<Scope>(q, how, [&] {
		return gpudx_rma_take(&q, how.channel, &q.state->channels[how.channel].taken, &mine,
				      gpudx_how_timeout(&how));
	});
	ulonglong2 all = Scope::broadcast(make_ulonglong2(mine.id, (uint32_t)mine.status), 0);

	if (status == 0)
		ret = { all.x, (int32_t)all.y, 0 };
	return gpudx_how_status(&how, status);
}

} // namespace gpudx

#endif
