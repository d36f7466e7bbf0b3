/*
 * The relay's way in. Nothing in a message is trusted. A message waits only for the stager, never
 * for a peer or a buffer: what cannot be done yet, an early add or a get, is noted in its link.
 */
#include "drivers/rma/relay_state.h"

enum step {
	STEP_DONE,
	STEP_STALLED, /* the stager is full */
	STEP_ILLEGAL, /* no relay would send this */
};

static const struct stager_spot nowhere;

enum rma_fault fault_of_refusal(enum wire_refusal refusal)
{
	switch (refusal) {
	case WIRE_REVOKED:
		return FAULT_REVOKED;
	case WIRE_NO_RIGHT:
		return FAULT_RIGHTS;
	case WIRE_OUT_OF_RANGE:
		return FAULT_RANGE;
	default:
		return FAULT_INVALID;
	}
}

enum wire_refusal link_resolve(const struct relay *r, const struct link *l, uint64_t place,
			       uint32_t size, enum rma_use use, struct stager_spot *ret)
{
	uint32_t index = GPUDX_PLACE_INDEX(place);
	uint64_t offset = GPUDX_PLACE_OFFSET(place);
	const struct rma_window *w;
	const struct rma_grant *grant;

	if (index >= r->q->proxy.window_count)
		return WIRE_REVOKED;
	w = &r->q->windows[index];
	grant = &r->q->grants[index];
	if (!(w->uses & USE_EXPORT) || w->peer != l->peer || place - offset != w->place ||
	    w == r->dropping)
		return WIRE_REVOKED;
	if (!(grant->rights & use))
		return WIRE_NO_RIGHT;
	if (offset + size > w->size)
		return WIRE_OUT_OF_RANGE;
	if (use == USE_ADD && offset % 8)
		return WIRE_MISALIGNED;
	*ret = (struct stager_spot){ grant->memory, grant->attached + offset };
	return WIRE_ACCEPTED;
}

void relay_received(struct relay *r, struct relay_buffer *buffer, uint32_t size)
{
	r->inbox[r->arrived++ & r->inbox_mask] = (struct arrival){ .buffer = buffer, .size = size };
}

static enum step stage(struct relay *r, struct stager_spot to, const void *bytes, uint32_t size,
		       struct stager_spot signal, uint64_t addend)
{
	uint64_t job = stager_write(r->q->stager, to, bytes, size, signal, addend);

	if (!job)
		return STEP_STALLED;
	r->last_write = job;
	return STEP_DONE;
}

/* `refusal` keeps the first refusal, and no add follows one. */
static enum step put(struct relay *r, const struct link *l, const struct wire_record *record,
		     const void *bytes, uint8_t *refusal)
{
	struct stager_spot to = nowhere, signal = nowhere;
	enum wire_refusal why = WIRE_ACCEPTED;

	if (record->size)
		why = link_resolve(r, l, record->place, record->size, USE_PUT, &to);
	if (record->signal && !why && !*refusal)
		why = link_resolve(r, l, record->signal, 8, USE_ADD, &signal);
	if (why && !*refusal)
		*refusal = (uint8_t)why;
	if (why || (!to.memory && !signal.memory))
		return STEP_DONE;
	return stage(r, to, bytes, record->size, signal, record->addend);
}

static enum step take_put(struct relay *r, const struct arrival *a, struct wire_record record,
			  const void *bytes)
{
	struct link *l = a->link;
	struct early *early = &l->early[a->seq % WIRE_WINDOW];
	uint64_t signal = record.signal;

	if (!(a->flags & WIRE_NUMBERED))
		return STEP_ILLEGAL;
	if (a->seq == l->expected)
		return put(r, l, &record, bytes, &l->refusal);

	if (signal && early->signal)
		return STEP_ILLEGAL;
	record.signal = 0;
	if (put(r, l, &record, bytes, &early->refusal) == STEP_STALLED)
		return STEP_STALLED;
	if (signal) {
		early->signal = signal;
		early->addend = record.addend;
	}
	return STEP_DONE;
}

static enum step take_get(struct relay *r, struct link *l, const struct wire_record *record)
{
	if (l->next_request - l->first_request == WIRE_GETS || record->size == 0)
		return STEP_ILLEGAL;
	l->requests[l->next_request++ % WIRE_GETS] =
		(struct request){ record->place, record->size, 0, record->get };
	link_wake(r, l);
	return STEP_DONE;
}

static enum step take_reply(struct relay *r, struct arrival *a, const struct wire_record *record,
			    const void *bytes)
{
	struct link *l = a->link;
	struct get *get = &l->gets[record->get % WIRE_GETS];

	if (record->get >= WIRE_GETS || !(l->open_gets >> record->get & 1) ||
	    record->size - 1 >= get->left || record->place > get->size - record->size)
		return STEP_ILLEGAL;
	if (record->refusal)
		proxy_fault(&r->q->proxy, fault_of_refusal(record->refusal), l->peer);
	else if (get->local && stage(r, relay_local_spot(r, get->local + record->place), bytes,
				     record->size, nowhere, 0) == STEP_STALLED)
		return STEP_STALLED;
	l->advanced = r->now;
	get->left -= record->size;
	if (get->left == 0)
		a->gets |= 1U << record->get;
	return STEP_DONE;
}

static enum step take_record(struct relay *r, struct arrival *a)
{
	const struct wire_record *at = (const struct wire_record *)(a->buffer->bytes + a->at);
	struct wire_record record;
	enum step step = STEP_ILLEGAL;
	uint32_t size;

	if (a->size - a->at < sizeof(record))
		return STEP_ILLEGAL;
	record = wire_order_record(*at);
	size = record.kind == WIRE_GET || (record.kind == WIRE_REPLY && record.refusal)
		       ? 0
		       : record.size;
	if (size > a->size - a->at - sizeof(record))
		return STEP_ILLEGAL;

	if (record.kind == WIRE_PUT)
		step = take_put(r, a, record, at + 1);
	else if (record.kind == WIRE_GET)
		step = take_get(r, a->link, &record);
	else if (record.kind == WIRE_REPLY)
		step = take_reply(r, a, &record, at + 1);
	if (step == STEP_DONE)
		a->at += (uint32_t)(sizeof(record) + round_up(size, 8));
	return step;
}

/* A stranger learns nothing, not even from the time that this takes. */
static struct link *authenticate(const struct relay *r, const struct wire_header *h)
{
	struct link *l = relay_link(r, h->peer);
	const uint64_t *secret = l ? r->q->peers[h->peer].ours.secret : NULL;

	if (!l || l->end || ((h->secret[0] ^ secret[0]) | (h->secret[1] ^ secret[1])))
		return NULL;
	return l;
}

static enum step take_header(struct relay *r, struct arrival *a)
{
	struct wire_header h;
	struct link *l;

	a->at = sizeof(h);
	if (a->size < sizeof(h) || a->size > r->transport->message_bytes)
		return STEP_DONE;
	h = wire_order_header(*(const struct wire_header *)a->buffer->bytes);
	l = a->link = authenticate(r, &h);
	if (!l)
		return STEP_DONE;
	/* Serial numbers half a lap apart are each before the other. */
	if (h.version != WIRE_VERSION ||
	    (is_before(l->acked, h.ack) && h.ack - l->acked > l->next_seq - l->acked))
		return STEP_ILLEGAL;
	a->seq = h.seq;
	a->flags = h.flags;
	if (h.flags & WIRE_NUMBERED) {
		if (h.seq - l->expected >= WIRE_WINDOW || l->early[h.seq % WIRE_WINDOW].is_here)
			return STEP_ILLEGAL;
		/* Such a message cannot be early, since all before it were acknowledged. */
		if ((h.flags & WIRE_FRESH) && h.seq == l->expected)
			l->refusal = WIRE_ACCEPTED;
		h.seq++;
	}
	if (h.flags & WIRE_ASKS) {
		if (!l->is_asked || is_before(l->asked, h.seq))
			l->asked = h.seq;
		l->is_asked = true;
	}
	l->heard = r->now;
	l->is_watched = true;
	link_acknowledged(r, l, h.ack, h.refusal);
	return STEP_DONE;
}

/* Passes all messages that no missing one holds back, and applies the adds that they left. */
static enum step catch_up(struct relay *r, struct link *l)
{
	for (struct early *e; (e = &l->early[l->expected % WIRE_WINDOW])->is_here; l->expected++) {
		struct wire_record add = { .signal = e->signal, .addend = e->addend };

		if (!l->refusal)
			l->refusal = e->refusal;
		if (add.signal && put(r, l, &add, "", &l->refusal) == STEP_STALLED)
			return STEP_STALLED;
		*e = (struct early){ 0 };
	}
	return STEP_DONE;
}

/* Goes on from wherever it stalled. */
static enum step take_message(struct relay *r, struct arrival *a)
{
	enum step step = a->at ? STEP_DONE : take_header(r, a);

	if (!a->link)
		return STEP_DONE;
	while (step == STEP_DONE && a->at < a->size)
		step = take_record(r, a);
	if (step != STEP_DONE)
		return step;
	if (a->flags & WIRE_NUMBERED)
		a->link->early[a->seq % WIRE_WINDOW].is_here = true;
	a->flags &= (uint8_t)~WIRE_NUMBERED;
	step = catch_up(r, a->link);
	a->applied = a->link->expected;
	return step;
}

bool relay_apply(struct relay *r)
{
	uint32_t first = r->applying;

	for (; r->applying != r->arrived; r->applying++) {
		struct arrival *a = &r->inbox[r->applying & r->inbox_mask];
		enum step step = take_message(r, a);

		if (step == STEP_STALLED)
			return true;
		if (step == STEP_ILLEGAL)
			link_end(r, a->link, FAULT_UNREACHABLE, false);
		a->job = r->last_write;
	}
	return r->applying != first;
}

static void complete(struct relay *r, const struct arrival *a)
{
	struct link *l = a->link;

	l->open_gets &= ~a->gets;
	for (uint32_t gets = a->gets; gets; gets &= gets - 1)
		proxy_finished(&r->q->proxy, l->gets[__builtin_ctz(gets)].ticket, 1);
	if (l->applied == l->told)
		l->owed_since = r->now;
	l->applied = a->applied;
	if (l->applied != l->told || l->is_asked)
		link_wake(r, l);
	if (a->flags & WIRE_GOODBYE)
		link_end(r, l, a->flags & WIRE_ABRUPT ? FAULT_UNREACHABLE : FAULT_GONE,
			 a->flags & WIRE_ABRUPT);
}

bool relay_retire(struct relay *r)
{
	uint32_t first = r->retired;

	for (; r->retired != r->applying; r->retired++) {
		const struct arrival *a = &r->inbox[r->retired & r->inbox_mask];

		if (a->job > stager_finished(r->q->stager, STAGER_WRITES))
			break;
		if (a->link)
			complete(r, a);
		r->unposted[r->unposted_count++] = a->buffer;
	}
	return r->retired != first;
}
