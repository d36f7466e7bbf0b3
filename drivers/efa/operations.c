/*
 * An operation's data goes as RDMA, or through the relay if either end is staged. Its add always
 * goes through the relay, which keeps adds behind its own puts and each other.
 *
 * Nothing orders a message after a write, so an add waits at a gate until the writes before it have
 * completed. Later data does not wait for it, so a stream of signalled puts fills the wire.
 */
#include <gpudx/detail/sync.h>

#include "drivers/efa/srd.h"

/* Long transfers go in pieces, so that heartbeats pass them and dropping a window is quick. */
#define PIECE_BYTES MiB
#define LINK_BYTES (8 * MiB)
#define ARM_AFTER_NS 50000 /* idle; well before a worker parks the queue */

static struct srd_queue *srd_of(struct rma_backend *backend)
{
	return CONTAINER_OF(backend, struct srd_queue, backend);
}

static const struct rma_window *window_of(const struct srd_queue *s, uint64_t place)
{
	return proxy_window(&s->q->proxy, place);
}

static bool nic_copies(const struct srd_queue *s, const struct rma_op *op)
{
	return op->size && reach_of(window_of(s, op->remote))->is_direct &&
	       (op->kind == RMA_PUT_BYTES || reach_of(window_of(s, op->local))->is_direct);
}

static struct gate *gate_of(struct link *link, uint32_t number)
{
	return &link->gates[number % LINK_GATES];
}

static void start_waiting(struct srd_queue *s, struct link *link)
{
	if (list_empty(&link->in_waiting))
		list_append(&s->waiting, &link->in_waiting);
}

static bool can_copy(const struct srd_queue *s, const struct link *link)
{
	return has_room(s, link, WORK_WRITE) && link->bytes < LINK_BYTES;
}

/* Queues the next piece of the data, and takes it off `op`. Each piece ends on its own. */
static void copy_piece(struct srd_queue *s, struct link *link, struct rma_op *op, rma_ticket ticket)
{
	const struct rma_window *remote = window_of(s, op->remote), *local;
	uint32_t size = op->size;
	struct work *work;

	if (op->kind != RMA_PUT_BYTES)
		size = (uint32_t)MIN(size, MIN(PIECE_BYTES, s->port.info.max_rdma_size));
	work = work_start(s, link, op->kind == RMA_GET ? WORK_READ : WORK_WRITE, size);
	work->remote = remote->address + GPUDX_PLACE_OFFSET(op->remote);
	work->remote_key = reach_of(remote)->key;
	work->ticket = ticket;
	work->windows[0] = remote;
	if (op->kind == RMA_PUT_BYTES) {
		work_use_payload(s, work, op->bytes);
	} else {
		work->windows[1] = local = window_of(s, op->local);
		work->local.addr = local->address + GPUDX_PLACE_OFFSET(op->local);
		work->local.lkey = reach_of(local)->key;
		work->needs_flush = op->kind == RMA_GET && reach_of(local)->pinned.needs_flush;
		op->local += size;
	}
	op->remote += size;
	op->size -= size;
	if (op->size || op->signal)
		proxy_split(&s->q->proxy, ticket);
}

/* Starts what it can of an operation whose data, if any is left, is the NIC's. True if all. */
static bool start_rest(struct srd_queue *s, struct link *link, struct rma_op *op, rma_ticket ticket)
{
	struct gate *gate = gate_of(link, link->open_gate);

	while (op->size) {
		if (!can_copy(s, link))
			return false;
		copy_piece(s, link, op, ticket);
	}
	if (!op->signal)
		return true;
	if (link->open_gate - link->oldest_gate == LINK_GATES - 1)
		return false;
	*gate = (struct gate){ op->signal, op->addend, ticket, gate->writes };
	link->open_gate++;
	start_waiting(s, link);
	return true;
}

/* Takes an operation in which the NIC has a part, if there is room to begin it. */
static bool begin(struct srd_queue *s, struct link *link, const struct rma_op *op,
		  rma_ticket ticket)
{
	struct rma_op rest = *op;

	if (op->size && !nic_copies(s, op)) {
		struct rma_op data = *op;

		data.signal = 0;
		if (!s->relayed->post(s->relayed, &data, 1, ticket))
			return false;
		proxy_split(&s->q->proxy, ticket);
		rest.size = 0;
	} else if (op->size && !can_copy(s, link)) {
		return false;
	}
	if (!start_rest(s, link, &rest, ticket)) {
		link->is_holding = true;
		link->held = rest;
		link->held_ticket = ticket;
		start_waiting(s, link);
	}
	return true;
}

static bool post_one(struct srd_queue *s, const struct rma_op *op, rma_ticket ticket)
{
	struct link *link = link_of(s, window_of(s, op->size ? op->remote : op->signal)->peer);
	bool must_wait =
		link->oldest_gate != link->open_gate || gate_of(link, link->open_gate)->writes;

	if (link->end) {
		proxy_fault(&s->q->proxy, link->end, link->peer);
		proxy_finished(&s->q->proxy, ticket, 1);
		return true;
	}
	if (link->is_holding)
		return false;
	if (nic_copies(s, op) || (op->signal && must_wait))
		return begin(s, link, op, ticket);
	return s->relayed->post(s->relayed, op, 1, ticket);
}

static unsigned srd_post(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
			 rma_ticket ticket)
{
	struct srd_queue *s = srd_of(backend);
	unsigned taken = 0;

	/* After a fault the proxy discards the rest, so that no add covers what was lost. */
	while (taken < count && !s->q->proxy.fault.code && post_one(s, &ops[taken], ticket))
		taken++;
	return taken;
}

static void srd_ring(struct rma_backend *backend, bool is_awaited)
{
	struct srd_queue *s = srd_of(backend);

	s->relayed->ring(s->relayed, is_awaited);
	works_ring(s);
}

/* A write that fails faults the queue before it leaves its gate, so no add passes after it. */
void srd_advance(struct srd_queue *s, struct link *link)
{
	struct proxy *proxy = &s->q->proxy;

	if (link->end && !list_empty(&link->in_waiting))
		proxy_fault(proxy, link->end, link->peer);
	for (; link->oldest_gate != link->open_gate; link->oldest_gate++) {
		const struct gate *gate = gate_of(link, link->oldest_gate);
		struct rma_op add = { RMA_ADD, .signal = gate->signal, .addend = gate->addend };

		if (gate->writes)
			break;
		if (proxy->fault.code)
			proxy_finished(proxy, gate->ticket, 1);
		else if (!s->relayed->post(s->relayed, &add, 1, gate->ticket))
			break;
	}
	if (link->is_holding && proxy->fault.code)
		proxy_finished(proxy, link->held_ticket, 1);
	if (link->is_holding)
		link->is_holding =
			!proxy->fault.code && !start_rest(s, link, &link->held, link->held_ticket);
	if (!link->is_holding && link->oldest_gate == link->open_gate)
		list_remove(&link->in_waiting);
}

bool srd_is_holding(struct srd_queue *s, const struct rma_window *w)
{
	list_for_each(struct link, link, &s->waiting, in_waiting) {
		if (link->is_holding && rma_op_uses(s->q, &link->held, w))
			return true;
		for (uint32_t i = link->oldest_gate; i != link->open_gate; i++)
			if (rma_place_is_in(s->q, gate_of(link, i)->signal, w))
				return true;
	}
	return false;
}

static bool srd_progress(struct rma_backend *backend)
{
	struct srd_queue *s = srd_of(backend);
	bool is_busy = s->relayed->progress(s->relayed); /* which reaps */
	uint64_t now = gpudx_now();

	is_busy |= works_settle(s);
	links_watch(s, now);
	if (!list_empty(&s->waiting)) {
		list_for_each(struct link, link, &s->waiting, in_waiting)
			srd_advance(s, link);
		s->relayed->ring(s->relayed, true);
	}
	works_ring(s);

	if (is_busy) {
		s->busy_at = now;
	} else if (!s->is_armed && now - s->busy_at > ARM_AFTER_NS) {
		works_arm(s);
		is_busy = works_reap(s);
	}
	return is_busy;
}

bool srd_wait(struct srd_queue *s, uint64_t deadline)
{
	if (!srd_progress(&s->backend) && s->is_armed)
		usleep(50);
	return gpudx_now() < deadline;
}

const struct rma_backend srd_backend = { srd_post, srd_ring, srd_progress };
