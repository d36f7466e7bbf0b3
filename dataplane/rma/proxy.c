#include "dataplane/rma/proxy.h"

#define BATCH 64
#define SLOTS_A_TURN 256 /* of one channel, before the next has its turn */
#define PREFETCH_SLOTS 32
#define LONGEST_EPOCH (1U << 28) /* slots: `done` must stay within half a wrap of the head */

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)
#define PUBLISH(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* A slot's words without their tags. */
struct slot {
	uint64_t head, local, remote, signal;
};

struct batch {
	unsigned count;
	uint32_t ends[BATCH]; /* the slot after each operation's last */
	uint64_t values[BATCH];
	struct rma_op ops[BATCH];
};

/* What a turn asks of the back end when it is over. */
struct wishes {
	bool ring, is_awaited;
};

static struct gpudx_rma_slot *slots_of(const struct proxy_channel *c)
{
	return (struct gpudx_rma_slot *)(c->shared + 1);
}

void proxy_start(struct proxy *p, void *shared)
{
	uint32_t slots = 1U << p->slot_bits;

	for (uint32_t i = 0; i < p->channel_count; i++) {
		struct proxy_channel *c = &p->channels[i];

		c->shared = (void *)((char *)shared +
				     i * proxy_channel_bytes(p->slot_bits, p->has_payloads));
		c->head = c->opened_at = c->shared->done = GPUDX_RMA_FIRST_SEQ;
		c->shared->limit = c->head + slots;
		c->oldest = c->open = c->completions = c->epochs[0].unfinished = 0;
		for (uint32_t seq = c->head - slots; seq != c->head; seq++) {
			uint64_t tag = GPUDX_RMA_TAG(p->slot_bits, seq);

			slots_of(c)[seq & (slots - 1)] =
				(struct gpudx_rma_slot){ tag, tag, tag, tag };
		}
	}
}

void proxy_fault(struct proxy *p, enum rma_fault code, uint32_t peer)
{
	if (p->fault.code)
		return;
	p->fault.code = code;
	p->fault.peer = peer;
	p->fault.place = p->fault.size = 0;
	PUBLISH(p->header->fault, code);
}

/* False if the tenant has left no room for it. */
static bool complete(const struct proxy *p, struct proxy_channel *c, uint64_t id)
{
	uint64_t *words = c->shared->completions[c->completions % COUNT_OF(c->shared->completions)];
	uint64_t mark = (uint64_t)(c->completions + 1) << 40 | (uint64_t)p->fault.code << 32;

	if (c->completions - LOAD(c->shared->taken) >= COUNT_OF(c->shared->completions))
		return false;
	PUBLISH(words[0], mark | (uint32_t)id);
	PUBLISH(words[1], mark | id >> 32);
	c->completions++;
	return true;
}

static void retire(const struct proxy *p, struct proxy_channel *c)
{
	for (; c->oldest != c->open; c->oldest++) {
		const struct epoch *e = &c->epochs[c->oldest % PROXY_EPOCHS];

		if (e->unfinished || (e->notifies && !complete(p, c, e->id)))
			return;
		if (!p->fault.code)
			PUBLISH(c->shared->done, e->end);
	}
}

void proxy_finished(struct proxy *p, rma_ticket ticket, uint32_t count)
{
	struct proxy_channel *c = &p->channels[ticket & 0xff];

	p->unfinished -= count;
	c->epochs[ticket >> 8].unfinished -= count;
	retire(p, c);
}

static inline bool read_slot(const struct gpudx_rma_slot *slots, uint32_t slot_bits, uint32_t seq,
			     struct slot *ret)
{
	const struct gpudx_rma_slot *slot = &slots[seq & ((1U << slot_bits) - 1)];
	uint64_t tag = GPUDX_RMA_TAG(slot_bits, seq);

	/* Acquire pairs with the tenant's fence: its data is there before its slot is. */
	ret->head = __atomic_load_n(&slot->head, __ATOMIC_ACQUIRE) ^ tag;
	ret->local = LOAD(slot->local) ^ tag;
	ret->remote = LOAD(slot->remote) ^ tag;
	ret->signal = LOAD(slot->signal) ^ tag;
	return !((ret->head | ret->local | ret->remote | ret->signal) & GPUDX_SLOT_TAG);
}

static inline enum gpudx_rma_op op_of(const struct slot *s)
{
	return (enum gpudx_rma_op)(s->head >> GPUDX_SLOT_OP_SHIFT & 7);
}

static inline uint64_t value_of(const struct slot *s)
{
	return s->local | (s->head & GPUDX_SLOT_LOCAL_TOP) << 1;
}

/* With its generation above the offset, a stale place lies far outside the window. */
static inline bool allows(const struct proxy *p, uint64_t place, uint64_t size, uint32_t use)
{
	const struct rma_window *w = proxy_window(p, place);

	return GPUDX_PLACE_INDEX(place) < p->window_count && (w->uses & use) &&
	       place - w->place < w->size && size <= w->size - (place - w->place);
}

static __attribute__((cold)) bool refuse(struct proxy *p, uint64_t place, uint64_t size,
					 uint32_t use)
{
	const struct rma_window *w = proxy_window(p, place);
	uint32_t side = use == USE_LOCAL ? USE_LOCAL : USE_GET | USE_PUT | USE_ADD;
	enum rma_fault code = FAULT_INVALID;

	if (GPUDX_PLACE_INDEX(place) >= p->window_count || !(w->uses & side) ||
	    (place ^ w->place) >> GPUDX_PLACE_OFFSET_BITS)
		code = FAULT_HANDLE;
	else if (!(w->uses & use))
		code = FAULT_RIGHTS;
	else if (!allows(p, place, size, use))
		code = FAULT_RANGE;
	proxy_fault(p, code, code == FAULT_HANDLE || use == USE_LOCAL ? RMA_NO_PEER : w->peer);
	p->fault.place = place;
	p->fault.size = size;
	return false;
}

/* With `faults`, it also says why not. */
static inline bool check(struct proxy *p, const struct rma_op *op, bool faults)
{
	uint32_t use = op->kind == RMA_GET ? USE_GET : USE_PUT;

	if ((op->kind == RMA_PUT || op->kind == RMA_GET) &&
	    !allows(p, op->local, op->size, USE_LOCAL))
		return faults && refuse(p, op->local, op->size, USE_LOCAL);
	if (op->kind != RMA_ADD && !allows(p, op->remote, op->size, use))
		return faults && refuse(p, op->remote, op->size, use);
	if (!op->signal && op->kind != RMA_ADD)
		return true;
	if (!allows(p, op->signal, 8, USE_ADD) || op->signal % 8 ||
	    (op->kind != RMA_ADD &&
	     proxy_window(p, op->signal)->peer != proxy_window(p, op->remote)->peer))
		return faults && refuse(p, op->signal, 8, USE_ADD);
	return true;
}

/* Fills in the batch's next operation. False for a flush, and for what no library writes. */
static inline bool decode(const struct proxy *p, const struct proxy_channel *c, uint32_t seq,
			  const struct slot *s, struct batch *b, struct rma_op *op)
{
	uint32_t size = (uint32_t)s->head & GPUDX_SLOT_SIZE_MASK, most = GPUDX_SLOT_MAX_SIZE;
	uint32_t slots = 1U << p->slot_bits;

	op->kind = RMA_PUT;
	op->size = size;
	op->local = s->local;
	op->remote = s->remote;
	op->signal = s->signal;
	op->addend = s->head >> GPUDX_SLOT_ADDEND_SHIFT & GPUDX_SLOT_MAX_ADDEND;
	if (__builtin_expect(op_of(s) == GPUDX_OP_PUT, 1))
		return size - 1 < most;

	switch (op_of(s)) {
	case GPUDX_OP_PUT_VALUE:
		op->kind = RMA_PUT_BYTES;
		b->values[b->count] = value_of(s);
		op->bytes = &b->values[b->count];
		return size - 1 < 8;
	case GPUDX_OP_PUT_COPY:
		op->kind = RMA_PUT_BYTES;
		op->bytes = (const char *)(slots_of(c) + slots) +
			    (size_t)(seq & (slots - 1)) * GPUDX_SLOT_PAYLOAD;
		return size - 1 < GPUDX_SLOT_PAYLOAD && p->has_payloads;
	case GPUDX_OP_GET:
		op->kind = RMA_GET;
		return size - 1 < most && !s->signal;
	case GPUDX_OP_ADD:
		op->kind = RMA_ADD;
		op->addend = value_of(s);
		return size == 0;
	default:
		return false;
	}
}

/* Both are checked, so if they touch, they lie in the same windows. */
static inline bool merge(struct rma_op *last, const struct rma_op *op)
{
	if (last->remote + last->size != op->remote || last->local + last->size != op->local ||
	    last->kind != op->kind || (op->kind != RMA_PUT && op->kind != RMA_GET) ||
	    last->signal || last->size + op->size > GPUDX_SLOT_MAX_SIZE)
		return false;
	last->size += op->size;
	last->signal = op->signal;
	last->addend = op->addend;
	return true;
}

/* Gathers good operations from the head on. Returns whether any wants the doorbell. */
static bool gather(struct proxy *p, const struct proxy_channel *c, uint32_t most, struct batch *b)
{
	const struct gpudx_rma_slot *slots = slots_of(c);
	uint32_t slot_bits = p->slot_bits, mask = (1U << slot_bits) - 1;
	uint64_t deferred = GPUDX_SLOT_DEFER;
	struct slot s;

	b->count = 0;
	for (uint32_t seq = c->head, end = seq + most; seq != end && b->count < BATCH; seq++) {
		struct rma_op *op = &b->ops[b->count];

		if (!read_slot(slots, slot_bits, seq, &s) || !decode(p, c, seq, &s, b, op) ||
		    !check(p, op, false))
			break;
		__builtin_prefetch(&slots[(seq + PREFETCH_SLOTS) & mask]);
		deferred &= s.head;
		if (b->count == 0 || !merge(op - 1, op))
			b->count++;
		b->ends[b->count - 1] = seq + 1;
	}
	return !deferred;
}

/* Returns whether the back end took them all. */
static bool post(struct proxy *p, struct proxy_channel *c, const struct batch *b)
{
	uint32_t epoch = c->open % PROXY_EPOCHS;
	uint64_t bytes = 0;
	unsigned taken;

	/* Counted first, since they may finish within the call. */
	c->epochs[epoch].unfinished += b->count;
	p->unfinished += b->count;
	taken = p->backend->post(p->backend, b->ops, b->count,
				 epoch << 8 | (uint32_t)(c - p->channels));
	c->epochs[epoch].unfinished -= b->count - taken;
	p->unfinished -= b->count - taken;
	if (taken == 0)
		return false;

	for (unsigned i = 0; i < taken; i++)
		bytes += b->ops[i].size;
	STORE(p->bytes, p->bytes + bytes);
	STORE(p->operations, p->operations + (b->ends[taken - 1] - c->head));
	c->head = b->ends[taken - 1];
	return taken == b->count;
}

static bool close_epoch(const struct proxy *p, struct proxy_channel *c, uint32_t end, bool notifies,
			uint64_t id)
{
	struct epoch *e = &c->epochs[c->open % PROXY_EPOCHS];

	if (c->open - c->oldest == PROXY_EPOCHS - 1)
		return false;
	e->end = c->head = c->opened_at = end;
	e->notifies = notifies;
	e->id = id;
	c->epochs[++c->open % PROXY_EPOCHS].unfinished = 0;
	retire(p, c);
	return true;
}

/* Deals with a slot that gather() would not take. Returns as proxy_poll() does. */
static int take_odd_slot(struct proxy *p, struct proxy_channel *c, struct batch *b,
			 struct wishes *wishes)
{
	struct slot s;

	if (!read_slot(slots_of(c), p->slot_bits, c->head, &s))
		return 0;
	if (op_of(&s) >= GPUDX_OP_FLUSH) {
		bool is_closed =
			close_epoch(p, c, c->head + 1, op_of(&s) == GPUDX_OP_NOTIFY, value_of(&s));

		if (c->oldest != c->open)
			*wishes = (struct wishes){ true, true };
		return is_closed;
	}
	b->count = 0;
	if (!decode(p, c, c->head, &s, b, b->ops))
		return -1;
	/* It may have arrived only now. */
	if (!p->fault.code && check(p, b->ops, true))
		return 0;
	STORE(p->discarded, p->discarded + 1);
	c->head++;
	wishes->ring = true;
	return 1;
}

/* Returns how many slots it took, or -1. */
static int take_turn(struct proxy *p, struct proxy_channel *c, uint32_t most, struct wishes *wishes)
{
	uint32_t first = c->head;
	struct batch b;
	int r = 1;

	retire(p, c);
	if (first - c->opened_at > LONGEST_EPOCH && !close_epoch(p, c, first, false, 0))
		return 0;
	while (r > 0 && c->head - first < most) {
		b.count = 0;
		if (!p->fault.code)
			wishes->ring |= gather(p, c, most - (c->head - first), &b);
		if (b.count == 0)
			r = take_odd_slot(p, c, &b, wishes);
		else if (!(r = post(p, c, &b)))
			wishes->ring = true;
	}
	if (c->head != first)
		PUBLISH(c->shared->limit, c->head + (1U << p->slot_bits));
	return r < 0 ? r : (int)(c->head - first);
}

int proxy_poll(struct proxy *p, uint32_t budget)
{
	struct wishes wishes = { false, false };
	uint32_t taken = 0;

	/* A kernel in stream order has nobody else to tell that it gave up. */
	if (LOAD(p->header->fault) == FAULT_TIMEOUT)
		proxy_fault(p, FAULT_TIMEOUT, RMA_NO_PEER);

	for (uint32_t i = 0; i < p->channel_count && taken < budget; i++) {
		uint32_t most = budget - taken < SLOTS_A_TURN ? budget - taken : SLOTS_A_TURN;
		int r = take_turn(p, &p->channels[p->next_channel], most, &wishes);

		if (r < 0)
			return r;
		taken += (uint32_t)r;
		if (++p->next_channel == p->channel_count)
			p->next_channel = 0;
	}
	if (wishes.ring)
		p->backend->ring(p->backend, wishes.is_awaited);
	return p->backend->progress(p->backend) || taken;
}

bool proxy_recover(struct proxy *p)
{
	struct slot s;

	if (p->unfinished)
		return false;
	for (struct proxy_channel *c = p->channels; c < p->channels + p->channel_count; c++)
		if (c->oldest != c->open || read_slot(slots_of(c), p->slot_bits, c->head, &s))
			return false;
	for (struct proxy_channel *c = p->channels; c < p->channels + p->channel_count; c++)
		PUBLISH(c->shared->done, c->head);
	p->fault.code = 0;
	PUBLISH(p->header->fault, 0);
	return true;
}
