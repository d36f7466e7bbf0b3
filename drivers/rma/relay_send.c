/* The relay's way out: operations and replies become records in messages, which go in turn. */
#include <string.h>

#include "drivers/rma/relay_state.h"

#define ACK_EVERY (WIRE_WINDOW / 4)
#define ACK_DELAY_NS 200000 /* for a message of ours to carry it */
#define RECORD_ALIGN 8

static struct parcel *parcel_of(struct list *node)
{
	return CONTAINER_OF(node, struct parcel, node);
}

/* A link may have as many buffers as are left, so stalled peers never have them all. */
static struct parcel *open_parcel(struct relay *r, struct link *l)
{
	struct parcel *p = parcel_of(r->free.prev); /* the warmest */

	if (l->parcels >= r->free_count)
		return NULL;
	list_remove(&p->node);
	r->free_count--;
	*p = (struct parcel){
		.buffer = { .bytes = p->buffer.bytes, .size = sizeof(struct wire_header) },
		.link = l,
		.since = r->now,
	};
	list_append(&l->queue, &p->node);
	l->parcels++;
	link_wake(r, l);
	return p;
}

static void free_parcel(struct relay *r, struct parcel *p)
{
	if (p->link)
		p->link->parcels--;
	p->link = NULL;
	p->buffer.tail_window = NULL;
	list_remove(&p->node);
	list_append(&r->free, &p->node);
	r->free_count++;
}

void relay_sent(struct relay *r, struct relay_buffer *buffer, bool is_ok)
{
	struct parcel *p = CONTAINER_OF(buffer, struct parcel, buffer);

	if (!is_ok && p->link)
		relay_lost(r, p->link->peer);
	free_parcel(r, p);
}

void link_discard_parcels(struct relay *r, struct link *l)
{
	list_for_each(struct parcel, p, &l->queue, node) {
		p->buffer.tail_window = NULL;
		list_remove(&p->node);
		list_append(&r->orphans, &p->node);
	}
	for (struct parcel *p = r->parcels; p < r->parcels + r->transport->send_buffers; p++)
		if (p->link == l)
			p->link = NULL;
	l->parcels = 0;
}

/* The link's last message, if it has room for a record with that many bytes. */
static struct parcel *last_parcel(const struct relay *r, struct link *l, uint32_t size)
{
	struct parcel *p = parcel_of(l->queue.prev);

	if (list_empty(&l->queue) || p->is_closed ||
	    round_up(p->buffer.size, RECORD_ALIGN) + sizeof(struct wire_record) + size >
		    r->transport->message_bytes)
		return NULL;
	return p;
}

static struct parcel *parcel_for(struct relay *r, struct link *l, uint32_t size)
{
	struct parcel *p = last_parcel(r, l, size);

	return p ? p : open_parcel(r, l);
}

static struct wire_record *next_record(const struct parcel *p)
{
	return (struct wire_record *)(p->buffer.bytes + round_up(p->buffer.size, RECORD_ALIGN));
}

/* Adds a record whose `size` bytes are in place, or on their way. */
static struct wire_record *add_record(struct parcel *p, struct wire_record record, uint32_t size)
{
	struct wire_record *at = next_record(p);

	/* The padding would show what another peer was sent. */
	for (char *pad = p->buffer.bytes + p->buffer.size; pad < (char *)at; pad++)
		*pad = 0;
	*at = wire_order_record(record);
	p->buffer.size = (uint32_t)((char *)(at + 1) - p->buffer.bytes) + size;
	return at;
}

/* Adds a record with bytes of a region. NULL if the stager is full. */
static struct wire_record *add_region(struct relay *r, struct parcel *p, struct wire_record record,
				      struct stager_spot from)
{
	const char *host = from.memory->host;
	uint32_t least = r->transport->tail_bytes;
	uint64_t job;

	if (host && least && record.size >= least) {
		p->buffer.tail = host + GPUDX_PLACE_OFFSET(from.place);
		p->buffer.tail_size = record.size;
		p->buffer.tail_window = proxy_window(&r->q->proxy, from.place);
		p->is_closed = true;
		return add_record(p, record, 0);
	}
	job = stager_read(r->q->stager, from, next_record(p) + 1, record.size);
	if (!job)
		return NULL;
	p->job = job;
	return add_record(p, record, record.size);
}

/* The last two fragments share what is left, since a short copy to a GPU is a slow one. */
static uint32_t next_fragment(const struct relay *r, uint32_t left)
{
	uint32_t most = r->fragment_bytes;

	if (left <= most)
		return left;
	return left - most < most / 2 ? (uint32_t)round_up(left / 2, 256) : most;
}

static uint64_t place_at_peer(const struct relay *r, uint64_t place)
{
	const struct rma_window *w = proxy_window(&r->q->proxy, place);

	return w->key + (place - w->place);
}

static void start_waiting(const struct relay *r, struct link *l)
{
	if (!link_is_waiting(l))
		l->advanced = r->now;
}

static void number_parcel(struct relay *r, struct link *l, struct parcel *p)
{
	start_waiting(r, l);
	p->flags |= WIRE_NUMBERED | (l->acked == l->next_seq ? WIRE_FRESH : 0);
	p->seq = l->next_seq++;
}

/* One more operation ends with the link's last numbered message. There is room. */
static void add_flight(struct relay *r, struct link *l, rma_ticket ticket)
{
	struct flight *last = &l->flights[(l->next_flight - 1) % LINK_FLIGHTS];

	if (l->acked == l->next_seq)
		proxy_finished(&r->q->proxy, ticket, 1);
	else if (l->first_flight != l->next_flight && last->seq == l->next_seq - 1 &&
		 last->ticket == ticket)
		last->count++;
	else
		l->flights[l->next_flight++ % LINK_FLIGHTS] =
			(struct flight){ l->next_seq - 1, ticket, 1 };
}

/* Adds the first `size` bytes of a put, and its signal if they are all. False for no room. */
static bool add_put(struct relay *r, struct link *l, const struct rma_op *op, uint32_t size)
{
	struct wire_record record = { .kind = WIRE_PUT, .size = size }, *added;
	struct parcel *p = last_parcel(r, l, size);
	bool has_one_signal = !r->transport->is_ordered;

	if (size)
		record.place = place_at_peer(r, op->remote);
	if (op->signal && size == op->size) {
		record.signal = place_at_peer(r, op->signal);
		record.addend = op->addend;
	}
	if (p && p->signal && record.signal && has_one_signal &&
	    le64toh(p->signal->signal) != record.signal)
		p = NULL;
	if (!p || !(p->flags & WIRE_NUMBERED)) {
		if (l->next_seq - l->acked == WIRE_WINDOW || !(p = p ? p : open_parcel(r, l)))
			return false;
	}

	if (op->kind == RMA_PUT_BYTES)
		memcpy(next_record(p) + 1, op->bytes, size);
	added = op->kind == RMA_PUT ? add_region(r, p, record, relay_local_spot(r, op->local))
				    : add_record(p, record, size);
	if (!added)
		return false;
	if (!(p->flags & WIRE_NUMBERED))
		number_parcel(r, l, p);
	if (record.signal && p->signal && has_one_signal) {
		/* An add may come late, so this one takes over the one before. */
		added->addend = htole64(record.addend + le64toh(p->signal->addend));
		p->signal->signal = 0;
	}
	if (record.signal)
		p->signal = added;
	return true;
}

static bool add_get(struct relay *r, struct link *l, const struct rma_op *op, rma_ticket ticket)
{
	struct parcel *p = ~l->open_gets ? parcel_for(r, l, 0) : NULL;
	struct wire_record record = { .kind = WIRE_GET, .size = op->size };

	if (!p)
		return false;
	record.get = (uint8_t)__builtin_ctz(~l->open_gets);
	record.place = place_at_peer(r, op->remote);
	add_record(p, record, 0);
	start_waiting(r, l);
	l->open_gets |= 1U << record.get;
	l->gets[record.get] = (struct get){ op->local, op->size, op->size, ticket };
	return true;
}

static bool post_one(struct relay *r, const struct rma_op *op, rma_ticket ticket)
{
	struct proxy *proxy = &r->q->proxy;
	uint32_t peer = proxy_window(proxy, op->kind == RMA_ADD ? op->signal : op->remote)->peer;
	struct link *l = relay_link(r, peer);

	if (!l || l->end) {
		proxy_fault(proxy, l ? l->end : FAULT_GONE, peer);
		proxy_finished(proxy, ticket, 1);
		return true;
	}
	if (op->kind == RMA_GET)
		return add_get(r, l, op, ticket);
	if (l->long_put.size || l->next_flight - l->first_flight == LINK_FLIGHTS)
		return false;
	if (op->size > r->fragment_bytes) {
		l->long_put = *op;
		l->long_ticket = ticket;
		link_wake(r, l);
	} else if (add_put(r, l, op, op->size)) {
		add_flight(r, l, ticket);
	} else {
		return false;
	}
	if (list_empty(&l->unasked))
		list_append(&r->unasked, &l->unasked);
	return true;
}

unsigned relay_post(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
		    rma_ticket ticket)
{
	struct relay *r = CONTAINER_OF(backend, struct relay, backend);
	unsigned taken = 0;

	while (taken < count && !r->q->proxy.fault.code && post_one(r, &ops[taken], ticket))
		taken++;
	return taken;
}

void link_end_long_put(struct relay *r, struct link *l)
{
	if (l->long_put.size)
		add_flight(r, l, l->long_ticket);
	l->long_put.size = 0;
}

void link_acknowledged(struct relay *r, struct link *l, uint32_t ack, enum wire_refusal refusal)
{
	if (!is_before(l->acked, ack))
		return;
	l->acked = ack;
	l->advanced = r->now;
	if (refusal) {
		proxy_fault(&r->q->proxy, fault_of_refusal(refusal), l->peer);
		link_end_long_put(r, l);
	}
	for (; l->first_flight != l->next_flight; l->first_flight++) {
		const struct flight *f = &l->flights[l->first_flight % LINK_FLIGHTS];

		if (!is_before(f->seq, ack))
			break;
		proxy_finished(&r->q->proxy, f->ticket, f->count);
	}
}

static bool continue_long_put(struct relay *r, struct link *l)
{
	struct rma_op *op = &l->long_put;
	uint32_t size = next_fragment(r, op->size);

	if (!size || !add_put(r, l, op, size))
		return false;
	if (size == op->size) {
		link_end_long_put(r, l);
	} else {
		op->local += size;
		op->remote += size;
		op->size -= size;
	}
	return true;
}

/* The export is checked for each fragment, since it may be withdrawn between two. */
static bool continue_replies(struct relay *r, struct link *l)
{
	struct request *request = &l->requests[l->first_request % WIRE_GETS];
	uint32_t left = request->size - request->done;
	struct wire_record record;
	struct stager_spot from;
	struct parcel *p;

	if (l->first_request == l->next_request)
		return false;
	record = (struct wire_record){
		.kind = WIRE_REPLY,
		.refusal = link_resolve(r, l, request->place + request->done, left, USE_GET, &from),
		.get = request->get,
		.place = request->done,
	};
	record.size = record.refusal ? left : next_fragment(r, left);
	p = parcel_for(r, l, record.refusal ? 0 : record.size);
	if (!p || !(record.refusal ? add_record(p, record, 0) : add_region(r, p, record, from)))
		return false;
	request->done += record.size;
	l->first_request += request->done == request->size;
	return true;
}

bool link_queue_goodbye(struct relay *r, struct link *l, bool is_polite)
{
	struct parcel *p = open_parcel(r, l);

	if (!p)
		return false;
	p->flags = WIRE_GOODBYE | (is_polite ? 0 : WIRE_ABRUPT);
	p->buffer.is_last = true;
	p->is_closed = true;
	return true;
}

static struct wire_header make_header(const struct relay *r, const struct link *l, uint8_t flags,
				      uint32_t seq)
{
	const struct rma_contact *theirs = &r->q->peers[l->peer].theirs;

	return wire_order_header((struct wire_header){
		.version = WIRE_VERSION,
		.flags = flags,
		.refusal = l->refusal,
		.peer = theirs->peer,
		.seq = flags & WIRE_NUMBERED ? seq : l->next_seq,
		.ack = l->applied,
		.secret = { theirs->secret[0], theirs->secret[1] },
	});
}

/* Takes what the transport said of a message, and returns whether it went. */
static bool note_result(struct relay *r, struct link *l, int result)
{
	if (result < 0) {
		if (result != -EAGAIN)
			relay_lost(r, l->peer);
		return false;
	}
	l->told = l->applied;
	l->is_asked &= is_before(l->applied, l->asked);
	return true;
}

/* Returns its size, or 0 if none went. */
static uint32_t send_first(struct relay *r, struct link *l)
{
	struct relay_transport *t = r->transport;
	struct parcel *p = parcel_of(l->queue.next);
	struct relay_buffer *b = &p->buffer;
	bool is_injected;
	uint32_t size;
	int result;

	if (list_empty(&l->queue))
		return 0;
	if (p->job > stager_finished(r->q->stager, STAGER_READS)) {
		p->is_closed = true;
		return 0;
	}
	*(struct wire_header *)b->bytes = make_header(r, l, p->flags, p->seq);
	size = b->size + b->tail_size;
	is_injected = size <= t->inject_bytes && !b->tail_size && !b->is_last;
	list_remove(&p->node);
	result = is_injected ? t->inject(t, l->peer, b->bytes, b->size) : t->send(t, l->peer, b);
	if (result < 0)
		list_append(l->queue.next, &p->node); /* back to the front */
	else if (is_injected)
		free_parcel(r, p);
	return note_result(r, l, result) ? size : 0;
}

static bool owes_ack(const struct relay *r, const struct link *l)
{
	return (l->is_asked && !is_before(l->applied, l->asked)) ||
	       l->applied - l->told >= ACK_EVERY ||
	       (l->applied != l->told && r->now - l->owed_since >= ACK_DELAY_NS);
}

/* A bare header needs no buffer, so nothing can hold up acknowledgements and heartbeats. */
static bool send_bare(struct relay *r, struct link *l, bool asks)
{
	struct wire_header h = make_header(r, l, asks ? WIRE_ASKS : 0, 0);

	if (!note_result(r, l, r->transport->inject(r->transport, l->peer, &h, sizeof(h))))
		return false;
	l->asks &= !asks;
	return true;
}

static bool serve_link(struct relay *r, struct link *l)
{
	bool has_worked = false, asks;

	/* Each kind goes first in turn, for there may be one buffer between them. */
	for (bool has_added = !l->is_leaving; has_added; has_worked |= has_added) {
		has_added = (l->puts_first && continue_long_put(r, l)) || continue_replies(r, l) ||
			    continue_long_put(r, l);
		l->puts_first ^= has_added;
	}
	asks = l->asks && !l->long_put.size;
	if (asks && !list_empty(&l->queue)) {
		parcel_of(l->queue.prev)->flags |= WIRE_ASKS;
		asks = l->asks = false;
	}
	/* A send may take as long as a copy, and the worker has other things to do. */
	for (uint32_t bytes = 0, size; bytes < r->fragment_bytes && (size = send_first(r, l));
	     bytes += size)
		has_worked = true;
	if ((asks || owes_ack(r, l)) && !l->is_leaving)
		has_worked |= send_bare(r, l, asks);

	if (list_empty(&l->queue) && !l->long_put.size && l->first_request == l->next_request &&
	    !l->asks && l->told == l->applied && !owes_ack(r, l))
		list_remove(&l->busy);
	return has_worked;
}

bool relay_send(struct relay *r)
{
	struct list *first = r->busy.next;
	bool has_worked = false;

	list_for_each(struct parcel, p, &r->orphans, node)
		if (p->job <= stager_finished(r->q->stager, STAGER_READS))
			free_parcel(r, p);
	/* The first has the pick of the buffers. */
	if (first != r->busy.prev) {
		list_remove(first);
		list_append(&r->busy, first);
	}
	list_for_each(struct link, l, &r->busy, busy)
		if (!l->is_lost)
			has_worked |= serve_link(r, l);
	return has_worked;
}
