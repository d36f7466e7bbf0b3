/*
 * The tenant's steps on an RMA queue. libgpudx and kernels run this same code. Use it through
 * <gpudx/rma.h> or <gpudx/rma.cuh>.
 *
 * Many threads that poll host memory slow each other forty-fold. So for each thing that threads
 * wait for, one of them watches the shared memory, and copies what it sees into the state.
 */
#ifndef GPUDX_RMA_RING_H
#define GPUDX_RMA_RING_H

#include <gpudx/detail/ring.h>
#include <gpudx/detail/rma_layout.h>
#include <gpudx/place.h>

#define GPUDX_RMA_Q const struct gpudx_rma_descriptor *q

GPUDX_INLINE struct gpudx_rma_channel *gpudx_rma_channel_of(GPUDX_RMA_Q, uint32_t channel)
{
	return (struct gpudx_rma_channel *)(q->channels + channel * q->channel_bytes);
}

GPUDX_INLINE struct gpudx_rma_slot *gpudx_rma_slot_of(GPUDX_RMA_Q, uint32_t channel, uint32_t seq)
{
	return (struct gpudx_rma_slot *)(gpudx_rma_channel_of(q, channel) + 1) +
	       gpudx_ring_slot(q->slot_bits, seq);
}

GPUDX_INLINE char *gpudx_rma_payload_of(GPUDX_RMA_Q, uint32_t channel, uint32_t seq)
{
	return (char *)(gpudx_rma_slot_of(q, channel, 0) + (1U << q->slot_bits)) +
	       (uint64_t)gpudx_ring_slot(q->slot_bits, seq) * GPUDX_SLOT_PAYLOAD;
}

GPUDX_INLINE uint64_t gpudx_how_timeout(const struct gpudx_how *how)
{
	return how->flags & GPUDX_NO_WAIT ? 0
	       : how->timeout_ns          ? how->timeout_ns
					  : GPUDX_RMA_TIMEOUT;
}

GPUDX_INLINE int gpudx_how_status(const struct gpudx_how *how, int status)
{
	return status == -ETIMEDOUT && how->flags & GPUDX_NO_WAIT ? -EAGAIN : status;
}

/* An operation, or what is left of it. */
struct gpudx_rma_request {
	enum gpudx_rma_op op;
	uint64_t local; /* a place, a value or an id */
	gpudx_place remote;
	uint64_t size;
	gpudx_place signal; /* or 0 */
	uint64_t addend;
};

/* A place that the daemon is sure to refuse, for one that a slot cannot carry. */
GPUDX_INLINE gpudx_place gpudx_rma_fitted(gpudx_place place)
{
	return place - 1 < ~GPUDX_SLOT_TAG ? place : ~GPUDX_SLOT_TAG;
}

GPUDX_INLINE struct gpudx_rma_request gpudx_rma_transfer(enum gpudx_rma_op op, uint64_t local,
							 gpudx_place remote, uint64_t size)
{
	struct gpudx_rma_request r = { op,
				       op == GPUDX_OP_PUT_VALUE ? local : gpudx_rma_fitted(local),
				       gpudx_rma_fitted(remote),
				       size,
				       0,
				       0 };

	return r;
}

/* Cuts the next slot, less its tags, from a request. Returns whether that needs more slots. */
GPUDX_INLINE bool gpudx_rma_cut(struct gpudx_rma_request *r, uint32_t flags,
				struct gpudx_rma_slot *ret)
{
	uint64_t size = r->size < GPUDX_SLOT_MAX_SIZE ? r->size : GPUDX_SLOT_MAX_SIZE;
	bool is_add = size == 0 && r->signal;
	bool is_last = size == r->size && (is_add || r->addend <= GPUDX_SLOT_MAX_ADDEND);
	uint64_t local = is_add ? r->addend : r->local, op = is_add ? GPUDX_OP_ADD : r->op;

	ret->head = (local & GPUDX_SLOT_TAG) >> 1 | op << GPUDX_SLOT_OP_SHIFT | size;
	if (flags & GPUDX_DEFER)
		ret->head |= GPUDX_SLOT_DEFER;
	if (is_last && !is_add)
		ret->head |= r->addend << GPUDX_SLOT_ADDEND_SHIFT;
	ret->local = local & ~GPUDX_SLOT_TAG;
	ret->remote = r->remote & ~GPUDX_SLOT_TAG;
	ret->signal = is_last ? r->signal : 0;

	r->local += size;
	r->remote += size;
	r->size -= size;
	return !is_last;
}

/* A copy of the entry that may hold a place. Loading it early hides a trip to the L2 cache. */
GPUDX_INLINE struct gpudx_rma_mapping gpudx_rma_mapping_of(GPUDX_RMA_Q, gpudx_place place)
{
	const struct gpudx_rma_mapping *m = &q->state->mappings[GPUDX_PLACE_INDEX(place)];
	struct gpudx_rma_mapping copy;

	copy.last = gpudx_dev_load64(&m->last);
	copy.address = gpudx_dev_load64(&m->address);
	return copy;
}

/*
 * The address of some bytes, if they lie in the mapping and its `flags` are as `wanted`; or NULL.
 */
GPUDX_INLINE char *gpudx_mapping_reach(struct gpudx_rma_mapping m, gpudx_place place, uint64_t size,
				       uint32_t flags, uint32_t wanted)
{
	bool holds = m.last && (place ^ m.last) >> GPUDX_PLACE_OFFSET_BITS == 0 &&
		     place <= m.last && size - 1 <= m.last - place && (m.address & flags) == wanted;
	uint64_t address = (m.address & ~(uint64_t)GPUDX_MAPPING_FLAGS) + GPUDX_PLACE_OFFSET(place);

	return (char *)(uintptr_t)(holds ? address : 0);
}

/*
 * Bytes that the tenant's threads can reach. `wanted` is GPUDX_MAPPING_IMPORT, or 0 for their own.
 */
GPUDX_INLINE char *gpudx_rma_reach(GPUDX_RMA_Q, gpudx_place place, uint64_t size, uint32_t wanted)
{
	return gpudx_mapping_reach(gpudx_rma_mapping_of(q, place), place, size,
				   GPUDX_MAPPING_IMPORT, wanted);
}

/* A peer's word that the tenant's threads can add to themselves, or NULL. */
GPUDX_INLINE uint64_t *gpudx_rma_reach_word(GPUDX_RMA_Q, gpudx_place place)
{
	char *word = gpudx_mapping_reach(gpudx_rma_mapping_of(q, place), place, 8,
					 GPUDX_MAPPING_FLAGS, GPUDX_MAPPING_IMPORT);

	return place % 8 ? NULL : (uint64_t *)word;
}

/* Where a request's bytes come from and go, if the tenant's threads can move them. */
GPUDX_INLINE bool gpudx_rma_reach_both(GPUDX_RMA_Q, const struct gpudx_rma_request *r, char **to,
				       char **from)
{
	char *remote = gpudx_rma_reach(q, r->remote, r->size, GPUDX_MAPPING_IMPORT);
	char *local = gpudx_rma_reach(q, r->local, r->size, 0);

	*to = r->op == GPUDX_OP_GET ? local : remote;
	*from = r->op == GPUDX_OP_GET ? remote : local;
	return !gpudx_dev_load32(&q->state->status) && local && remote;
}

GPUDX_INLINE bool gpudx_has_reached(uint64_t word, uint64_t value)
{
	return (int64_t)(word - value) >= 0;
}

/* Takes what a watcher has read in the header, and returns 0 or a status. */
GPUDX_INLINE int gpudx_rma_heed(GPUDX_RMA_Q, uint32_t fault, uint32_t status)
{
	if (!(fault | status))
		return 0;
	gpudx_dev_store32(&q->state->status, status ? status : fault);
	return -(int)(status ? status : fault);
}

/* Reads a channel and the header in one trip. Every look keeps the state's `done` from wrapping. */
GPUDX_INLINE int gpudx_rma_look(GPUDX_RMA_Q, uint32_t channel, uint32_t *limit, uint32_t *done)
{
	uint32_t fault, status;

	gpudx_sys_load2x32(&q->header->fault, &fault, &status);
	gpudx_sys_load_acquire2x32(&gpudx_rma_channel_of(q, channel)->limit, limit, done);
	gpudx_dev_pass_on32(&q->state->channels[channel].done, *done);
	return gpudx_rma_heed(q, fault, status);
}

GPUDX_INLINE struct gpudx_span gpudx_rma_share(uint64_t state, uint32_t max)
{
	int32_t left = gpudx_claim_left(state);

	return gpudx_span_of(left < (int32_t)max ? left : (int32_t)max,
			     gpudx_claim_limit(state) - (uint32_t)left, 0);
}

/* The watcher's job: wait for free slots from `next`, keep `max`, and offer the rest. */
GPUDX_INLINE struct gpudx_span gpudx_rma_watch(GPUDX_RMA_Q, uint32_t channel, uint32_t next,
					       uint32_t max, uint64_t start, uint64_t timeout_ns)
{
	uint64_t *claim = &q->state->channels[channel].claim;
	uint32_t limit, done, kept;
	int status;

	while (!(status = gpudx_rma_look(q, channel, &limit, &done)) && limit == next &&
	       !gpudx_expired(&start, timeout_ns))
		gpudx_sys_pause();
	if (limit - next > 1U << q->slot_bits)
		status = -EPROTO;
	if (status)
		limit = next;
	kept = limit - next < max ? limit - next : max;
	gpudx_dev_store_release64(claim, gpudx_claim_state(limit, limit - next - kept));
	return gpudx_span_of(status ? status : kept ? (int32_t)kept : -ETIMEDOUT, next, 0);
}

/* Takes 1 to `max` consecutive slots, as gpudx_ring_claim() does. Every one must be filled. */
GPUDX_INLINE struct gpudx_span gpudx_rma_claim(GPUDX_RMA_Q, uint32_t channel, uint32_t max,
					       uint64_t timeout_ns)
{
	uint64_t *claim = &q->state->channels[channel].claim, start = 0;

	for (;;) {
		/*
		 * Subtracting unseen saves a trip to the L2 cache when there is room, as is usual.
		 */
		uint32_t status = gpudx_dev_load32(&q->state->status);
		uint64_t state = gpudx_dev_sub_acquire64(claim, max);

		if (!status && gpudx_claim_left(state) > 0)
			return gpudx_rma_share(state, max);
		while (!status && gpudx_claim_left(state = gpudx_dev_load64(claim)) <= 0) {
			if (state & GPUDX_CLAIM_WATCHED) {
				if (gpudx_expired(&start, timeout_ns))
					return gpudx_span_of(-ETIMEDOUT, 0, 0);
				gpudx_pause();
			} else if (gpudx_dev_cas64(claim, state, state | GPUDX_CLAIM_WATCHED)) {
				return gpudx_rma_watch(q, channel, gpudx_claim_limit(state), max,
						       start, timeout_ns);
			}
			status = gpudx_dev_load32(&q->state->status);
		}
		if (status)
			return gpudx_span_of(-(int32_t)status, 0, 0);
	}
}

/* Whether the channel has slots that no flush is known to have covered. */
GPUDX_INLINE bool gpudx_rma_is_unflushed(GPUDX_RMA_Q, uint32_t channel)
{
	const struct gpudx_rma_channel_state *c = &q->state->channels[channel];
	uint64_t state = gpudx_dev_load64(&c->claim);
	int32_t left = gpudx_claim_left(state);

	return gpudx_claim_limit(state) - (uint32_t)(left > 0 ? left : 0) !=
	       gpudx_dev_load32(&c->done);
}

/* Waits until the flush in slot `seq` has been answered. */
GPUDX_INLINE int gpudx_rma_await(GPUDX_RMA_Q, uint32_t channel, uint32_t seq, uint64_t timeout_ns)
{
	struct gpudx_rma_channel_state *c = &q->state->channels[channel];
	uint64_t start = 0;
	uint32_t limit, done;
	int status;

	while (!gpudx_dev_cas64(&c->watched, 0, 1)) {
		do {
			status = -(int)gpudx_dev_load32(&q->state->status);
			if ((int32_t)(gpudx_sys_load_acquire32(&c->done) - seq) > 0)
				return 0;
			if (status || gpudx_expired(&start, timeout_ns))
				return status ? status : -ETIMEDOUT;
			gpudx_pause();
		} while (gpudx_dev_load64(&c->watched));
	}
	/* A look that just misses the answer costs a whole trip, so let the slot get ahead. */
	gpudx_hold_back();
	for (;;) {
		status = gpudx_rma_look(q, channel, &limit, &done);
		if ((int32_t)(done - seq) > 0 || status || gpudx_expired(&start, timeout_ns))
			break;
		gpudx_sys_pause();
	}
	gpudx_dev_store64(&c->watched, 0);
	return (int32_t)(done - seq) > 0 ? 0 : status ? status : -ETIMEDOUT;
}

/*
 * Takes the channel's next completion, counting in `*taken`. After a fault, those of discarded
 * operations still come, so only the queue's end cuts the wait short.
 */
GPUDX_INLINE int gpudx_rma_take(GPUDX_RMA_Q, uint32_t channel, uint64_t *taken,
				struct gpudx_completion *ret, uint64_t timeout_ns)
{
	struct gpudx_rma_channel *c = gpudx_rma_channel_of(q, channel);
	uint64_t start = 0;

	for (;;) {
		uint64_t number = gpudx_dev_load64(taken), mark = (number + 1) & 0xffffff;
		const uint64_t *words = c->completions[number % GPUDX_RMA_COMPLETIONS];
		uint64_t low = gpudx_sys_load_acquire64(&words[0]), high;
		uint32_t fault, status;

		if (low >> 40 == mark &&
		    (high = gpudx_sys_load_acquire64(&words[1])) >> 40 == mark) {
			if (!gpudx_dev_cas64(taken, number, number + 1))
				continue;
			gpudx_sys_store32(&c->taken, (uint32_t)number + 1);
			ret->id = high << 32 | (uint32_t)low;
			ret->status = -(int32_t)(uint8_t)(low >> 32);
			ret->reserved = 0;
			return 0;
		}
		/* A slower thread may have stored an older count. */
		gpudx_sys_store32(&c->taken, (uint32_t)number);
		gpudx_sys_load2x32(&q->header->fault, &fault, &status);
		if (status)
			return -(int)status;
		if (gpudx_dev_load64(taken) == number && gpudx_expired(&start, timeout_ns))
			return fault ? -(int)fault : -ETIMEDOUT;
		gpudx_sys_pause();
	}
}

#undef GPUDX_RMA_Q

#endif
