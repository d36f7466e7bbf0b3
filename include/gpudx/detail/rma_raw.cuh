/*
 * How a kernel's calls reach a NIC's own queues. Use it through <gpudx/rma.cuh>.
 *
 * A call is posted raw if its places lie in windows that allow it. Anything else goes to the proxy,
 * which carries it or says what is wrong with it. Two rules keep a channel's order between the two:
 *   - What goes to the proxy first waits for the raw queues.
 *   - An add follows the channel's earlier operations to the proxy, until those have been answered.
 *
 * The long steps are not inlined, so a kernel has one copy of each. A callee's registers come on
 * top of what its caller still needs, so a step that fails returns, and is tried again from the
 * start. Arguments go by value, since a reference would move the caller's descriptor to its stack.
 */
#ifndef GPUDX_RMA_RAW_CUH
#define GPUDX_RMA_RAW_CUH

#include <gpudx/detail/efa.cuh>
#include <gpudx/detail/mlx5.cuh>

namespace gpudx::detail
{

/* Beside 0 and the statuses. */
constexpr int for_the_proxy = 1;
constexpr int try_again = 2;

/* A wait for the NIC stops to read the header, since a daemon that has died cannot end it. */
constexpr uint64_t first_slice_ns = GPUDX_MS;

constexpr uint32_t every_set = ~0U;
constexpr unsigned queues_a_patrol = 4;

enum raw_use : uint32_t {
	use_get = 1 << 0,
	use_put = 1 << 1,
	use_add = 1 << 2,
};

/* In a site's flags, above the descriptor's. */
enum raw_site_flags : uint32_t {
	site_no_wait = GPUDX_NO_WAIT << 16,
	site_defer = GPUDX_DEFER << 16,
};

constexpr uint32_t known_nics = ((GPUDX_RMA_NICS)&GPUDX_NIC_MLX5 ? GPUDX_RMA_HAS_MLX5 : 0) |
				((GPUDX_RMA_NICS)&GPUDX_NIC_EFA ? GPUDX_RMA_HAS_EFA : 0);

__device__ __forceinline__ bool has_raw(const gpudx_rma_descriptor &q)
{
	return q.flags & known_nics;
}

/* What these functions need of a descriptor and a `how`. */
struct raw_site {
	gpudx_rma_header *header;
	gpudx_rma_state *state;
	uint32_t flags, channel;
	uint64_t timeout_ns;

	__device__ __forceinline__ gpudx_raw_state *raw() const
	{
		return reinterpret_cast<gpudx_raw_state *>(state + 1);
	}

	__device__ __forceinline__ bool is_efa() const
	{
		return known_nics == GPUDX_RMA_HAS_EFA || flags & known_nics & GPUDX_RMA_HAS_EFA;
	}

	__device__ __forceinline__ gpudx_raw_queue *queue_in(uint32_t set) const
	{
		return &raw()->queues[GPUDX_RAW_SET_FIRST(set) +
				      channel % GPUDX_RAW_SET_COUNT(set)];
	}

	__device__ __forceinline__ uint32_t set(uint32_t index) const
	{
		return (uint32_t)gpudx_dev_load64(&raw()->sets[index]);
	}
};

__device__ __forceinline__ raw_site site_of(const gpudx_rma_descriptor &q, const gpudx_how &how)
{
	return { q.header, q.state, q.flags | (how.flags & (GPUDX_NO_WAIT | GPUDX_DEFER)) << 16,
		 how.channel, how.timeout_ns ? how.timeout_ns : GPUDX_RMA_TIMEOUT };
}

/* For the steps of <gpudx/detail/rma_ring.h> that need no more of a descriptor. */
__device__ __forceinline__ gpudx_rma_descriptor descriptor_of(const raw_site &s)
{
	return { 0, 0, 0, 0, s.header, nullptr, 0, s.state };
}

__device__ __forceinline__ int look_at_header(const raw_site &s)
{
	const gpudx_rma_descriptor q = descriptor_of(s);
	uint32_t fault, ended;

	gpudx_sys_load2x32(&s.header->fault, &fault, &ended);
	return gpudx_rma_heed(&q, fault, ended);
}

/* How long the next try may wait: twice as long as the last, within the timeout. */
__device__ __forceinline__ uint64_t slice_of(const raw_site &s, uint32_t tries)
{
	uint64_t slice = first_slice_ns << tries, waited = slice - first_slice_ns;

	return waited < s.timeout_ns ? min(slice, s.timeout_ns - waited) : 0;
}

/* How a step ended, and unless that is 0, at which set. */
struct raw_outcome {
	int status;
	uint32_t index, set;
};

/*
 * What a status of the NIC's layer means for the call. Only the daemon can tell why a completion
 * failed, as whether the peer had said goodbye, so this tells it and waits for the queue's fault.
 */
template <class = void>
__device__ __noinline__ int raw_setback(raw_site s, raw_outcome o, uint32_t tries)
{
	uint32_t known = gpudx_dev_load32(&s.state->status);
	int ending = known ? -(int)known : look_at_header(s);
	uint64_t start = 0;

	if (ending)
		return ending;

	bool is_gone = s.set(o.index) != o.set;
	const gpudx_raw_queue *queue = s.queue_in(o.set);

	if (o.status == -ETIMEDOUT && !is_gone)
		return s.flags & site_no_wait   ? -EAGAIN
		       : slice_of(s, tries + 1) ? try_again
						: -ETIMEDOUT;
	gpudx_sys_store64(&s.header->raw_failure,
			  GPUDX_RAW_FAILURE(is_gone ? GPUDX_RAW_SETS : o.index,
					    s.is_efa() ? efa::error(queue) : mlx5::error(queue)));
	while (!(ending = look_at_header(s))) {
		if (gpudx_expired(&start, GPUDX_RMA_TIMEOUT)) {
			gpudx_dev_store32(&s.state->status, EIO);
			return -EIO;
		}
		__nanosleep(2000);
	}
	return ending;
}

__device__ __forceinline__ bool has_work(const raw_site &s, const gpudx_raw_queue *queue)
{
	if (s.is_efa())
		return !efa::is_idle(queue);
	return !mlx5::is_idle(queue) && !gpudx_dev_load32(&queue->is_spent);
}

template <class = void>
__device__ __noinline__ int raw_wait(gpudx_raw_queue *queue, bool is_efa, uint64_t timeout_ns,
				     const uint32_t *stop)
{
	/* Kernels of any version wait for what a newer one has posted. */
	return is_efa ? efa::drain<2>(queue, timeout_ns, stop)
		      : mlx5::drain(queue, timeout_ns, stop);
}

/* Waits for the channel's queue in one set, or in each. All are rung before any is waited for. */
template <class = void>
__device__ __noinline__ int raw_drain(raw_site s, uint32_t only)
{
	uint32_t index = only == every_set ? 0 : only, tries = 0;
	uint32_t end =
		only == every_set ? (uint32_t)gpudx_dev_load64(&s.raw()->set_count) : only + 1;
	uint32_t first_busy = end - index > 1 ? end : every_set; /* the latter once all are rung */

	s.flags &= ~site_no_wait;
#pragma unroll 1
	while (index < end) {
		bool is_ringing = first_busy != every_set;
		uint32_t set = s.set(index);
		int status = 0;

		if (set && has_work(s, s.queue_in(set)))
			status = raw_wait(s.queue_in(set), s.is_efa(),
					  is_ringing ? 0 : slice_of(s, tries), &s.state->status);
		if (status && is_ringing) {
			first_busy = min(first_busy, index);
		} else if (status) {
			status = raw_setback(s, { status, index, set }, tries++);
			if (status != try_again)
				return status;
			continue;
		}
		tries = 0;
		if (++index == end && is_ringing) {
			index = first_busy;
			first_busy = every_set;
		}
	}
	return 0;
}

__device__ __forceinline__ gpudx_raw_window window_of(const raw_site &s, gpudx_place place)
{
	const uint64_t *words = &s.raw()->windows[GPUDX_PLACE_INDEX(place)].last;
	ulonglong2 low = load_pair(words), high = load_pair(words + 2);

	return { low.x,
		 low.y,
		 high.x,
		 (uint32_t)high.y,
		 (uint16_t)(high.y >> 32),
		 (uint16_t)(high.y >> 48) };
}

__device__ __forceinline__ bool names(const gpudx_raw_window &w, gpudx_place place)
{
	return w.last && (place ^ w.last) >> GPUDX_PLACE_OFFSET_BITS == 0;
}

__device__ __forceinline__ bool allows(const gpudx_raw_window &w, gpudx_place place, uint64_t size,
				       uint32_t use)
{
	return names(w, place) && place <= w.last && size - 1 <= w.last - place && w.uses & use;
}

/* A request in the NIC's terms. */
struct raw_plan {
	gpudx_raw_request requests[2];
	uint32_t count; /* 0 if it cannot be posted raw */
	uint32_t peer;  /* of its last part, or every_set */
	bool is_from_host;
};

__device__ __forceinline__ raw_plan plan(const raw_site &s, const gpudx_rma_request &r)
{
	bool is_value = r.op == GPUDX_OP_PUT_VALUE, is_get = r.op == GPUDX_OP_GET;
	uint32_t op = is_value ? GPUDX_RAW_WRITE_VALUE : is_get ? GPUDX_RAW_READ : GPUDX_RAW_WRITE;
	gpudx_raw_window local = {}, remote = {}, word = {};
	raw_plan p;

	if (r.size)
		remote = window_of(s, r.remote);
	if (r.size && !is_value)
		local = window_of(s, r.local);
	if (r.signal)
		word = window_of(s, r.signal);

	bool may_move = allows(remote, r.remote, r.size, is_get ? use_get : use_put) &&
			(is_value || allows(local, r.local, r.size, GPUDX_RAW_LOCAL));
	bool may_add = allows(word, r.signal, 8, use_add) && r.signal % 8 == 0 && !s.is_efa();

	p.requests[0] = { op,
			  (uint32_t)r.size,
			  is_value ? r.local : local.address + GPUDX_PLACE_OFFSET(r.local),
			  remote.address + GPUDX_PLACE_OFFSET(r.remote),
			  local.key,
			  remote.key,
			  remote.route };
	p.requests[1] = {
		GPUDX_RAW_ADD, 8,         r.addend, word.address + GPUDX_PLACE_OFFSET(r.signal), 0,
		word.key,      word.route
	};
	if (!r.size)
		p.requests[0] = p.requests[1];
	p.count = !r.signal ? may_move
		  : !r.size ? may_add
			    : 2 * (may_move && may_add && word.peer == remote.peer);
	p.peer = r.signal                  ? names(word, r.signal) ? word.peer : every_set
		 : names(remote, r.remote) ? remote.peer
					   : every_set;
	p.is_from_host = local.uses & GPUDX_RAW_IN_HOST;
	return p;
}

/* Whether the proxy has yet to answer for some of the channel's operations. */
__device__ __forceinline__ bool is_proxy_busy(const raw_site &s, const gpudx_rma_channel *shared)
{
	const gpudx_rma_descriptor q = descriptor_of(s);

	if (!gpudx_rma_is_unflushed(&q, s.channel))
		return false;
	/* Nobody waits for the answer to a notify. */
	gpudx_dev_pass_on32(&s.state->channels[s.channel].done,
			    gpudx_sys_load_acquire32(&shared->done));
	return gpudx_rma_is_unflushed(&q, s.channel);
}

/* One try at a thread's put, get or add. `shared` is its channel. */
template <unsigned Version>
__device__ __noinline__ raw_outcome raw_try(raw_site s, const gpudx_rma_channel *shared,
					    gpudx_rma_request r, uint32_t tries)
{
	const uint32_t *stop = &s.state->status;
	uint32_t known = gpudx_dev_load32(stop), common = s.is_efa() ? s.set(0) : 0;
	const raw_plan p = plan(s, r);
	uint32_t index = s.is_efa() ? 0 : p.peer;
	uint32_t set = s.is_efa() ? common : (uint32_t)p.requests[0].route;
	uint32_t barred = GPUDX_RMA_NEVER_RAW | (Version < 2 ? GPUDX_RMA_NEEDS_VERSION_2 : 0);
	gpudx_raw_queue *queue = p.count && set && !(s.flags & barred) ? s.queue_in(set) : nullptr;
	uint64_t timeout_ns = s.flags & site_no_wait ? 0 : slice_of(s, tries);
	/* Another peer's doorbell would not ring for a signal that is held back. */
	bool defer = s.flags & site_defer && !r.signal;

	if (known)
		return { -(int)known, index, set };
	if (!queue || r.size > queue->geometry.max_size || (r.signal && is_proxy_busy(s, shared)))
		return { for_the_proxy, index, set };
	if (p.is_from_host)
		fence_system();
	return { s.is_efa() ? efa::post<Version>(queue, p.requests, 1, defer, timeout_ns, stop)
			    : mlx5::post(queue, p.requests, p.count, defer, timeout_ns, stop),
		 index, set };
}

/* Returns 0, a status, or for_the_proxy once the raw queues are out of the way. */
template <unsigned Version = GPUDX_RMA_DESCRIPTOR_VERSION>
__device__ __forceinline__ int raw_post(const gpudx_rma_descriptor &q, const gpudx_how &how,
					const gpudx_rma_request &r)
{
#pragma unroll 1
	for (uint32_t tries = 0;; tries++) {
		raw_outcome o = raw_try<Version>(site_of(q, how),
						 gpudx_rma_channel_of(&q, how.channel), r, tries);

		if (o.status == 0)
			return 0;
		if (o.status == for_the_proxy) {
			int status = raw_drain(site_of(q, how), o.index);

			return status ? status : for_the_proxy;
		}
		if (int status = raw_setback(site_of(q, how), o, tries); status != try_again)
			return status;
	}
}

/* The raw half of a flush. Returns 0, a status, or for_the_proxy if that has its half to do. */
__device__ __forceinline__ int raw_flush(const gpudx_rma_descriptor &q, const gpudx_how &how)
{
	const raw_site s = site_of(q, how);
	uint32_t known = gpudx_dev_load32(&s.state->status);
	int status = known ? -(int)known : raw_drain(s, every_set);

	if (status == 0)
		status = look_at_header(s);
	if (status || gpudx_rma_is_unflushed(&q, s.channel))
		return status ? status : for_the_proxy;
	/* Another thread may have been the one to see the gets end. */
	fence_gpu();
	return 0;
}

__device__ __forceinline__ bool has_failed(const raw_site &s, gpudx_raw_queue *queue)
{
	if (!s.is_efa())
		return mlx5::reap(queue).has_failed && !gpudx_dev_load32(&queue->is_spent);
	efa::poll<2>(queue);
	return efa::error(queue);
}

/*
 * For the watcher of signals: reads the completions of the next few queues. A failed put would
 * otherwise stay unseen while every thread waits for the answer to it.
 */
template <class = void>
__device__ __noinline__ int raw_patrol(raw_site s)
{
	uint32_t count = (uint32_t)gpudx_dev_load64(&s.raw()->set_count);
	uint64_t next = gpudx_dev_load64(&s.raw()->patrol);
	uint32_t index = (uint32_t)(next >> 32);

	s.channel = (uint32_t)next;
#pragma unroll 1
	for (unsigned i = 0; i < queues_a_patrol; i++) {
		uint32_t set = s.set(index);

		if (set && has_failed(s, s.queue_in(set)))
			return raw_setback(s, { -EIO, index, set }, 0);
		if (++s.channel < GPUDX_RAW_SET_COUNT(set))
			continue;
		s.channel = 0;
		if (++index >= count) {
			index = 0;
			break;
		}
	}
	gpudx_dev_store64(&s.raw()->patrol, (uint64_t)index << 32 | s.channel);
	return 0;
}

} // namespace gpudx::detail

#endif
