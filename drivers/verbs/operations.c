/*
 * An operation has up to two halves, its data and its add, and each goes through the NIC or the
 * relay, as its windows allow. The order between them:
 *
 *   - A connection executes writes, atomics and messages in order, and stops at the first failure.
 *     So any add may follow the NIC's puts at once.
 *   - The relay applies a message some time after it arrives. So the NIC's add waits until the
 *     relay's earlier puts and adds have settled.
 *   - Where a GPU needs a flush, the next message asks for it. The NIC's add waits for that too.
 *
 * A word takes all its adds one way, since the NIC's are not atomic with a processor's.
 */
#include <gpudx/detail/sync.h>

#include "drivers/verbs/rc.h"

/* Long transfers go in pieces, so that heartbeats pass them and dropping a window is quick. */
#define PIECE_BYTES MiB
#define LINK_BYTES (4 * MiB)
#define ARM_AFTER_NS 50000 /* idle; well before a worker parks the queue */

static struct rc_queue *rc_of(struct rma_backend *backend)
{
	return CONTAINER_OF(backend, struct rc_queue, backend);
}

static const struct rma_window *window_of(const struct rc_queue *rc, uint64_t place)
{
	return proxy_window(&rc->q->proxy, place);
}

static bool has(const struct rc_queue *rc, uint64_t place, enum key_flags flag)
{
	return reach_of(window_of(rc, place))->flags & flag;
}

static bool nic_copies(const struct rc_queue *rc, const struct rma_op *op)
{
	return op->size && has(rc, op->remote, KEY_COPIES) &&
	       (op->kind == RMA_PUT_BYTES || has(rc, op->local, KEY_COPIES));
}

static bool nic_adds(const struct rc_queue *rc, const struct rma_op *op)
{
	return op->signal && has(rc, op->signal, KEY_ADDS);
}

static struct link *link_for(const struct rc_queue *rc, const struct rma_op *op)
{
	return link_of(rc, window_of(rc, op->size ? op->remote : op->signal)->peer);
}

static bool is_holding(const struct link *link)
{
	return !list_empty(&link->in_holders);
}

static bool can_copy(const struct rc_queue *rc, const struct link *link)
{
	return has_room(rc, link, true) && link->bytes < LINK_BYTES;
}

/* Queues the next piece of the data, and takes it off `op`. */
static void copy_piece(struct rc_queue *rc, struct link *link, struct rma_op *op, rma_ticket ticket)
{
	const struct rma_window *remote = window_of(rc, op->remote), *local;
	uint32_t size = MIN(op->size, PIECE_BYTES);
	bool is_get = op->kind == RMA_GET;
	struct work *work =
		work_start(rc, link, is_get ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, size);

	work->request.wr.rdma.remote_addr = remote->address + GPUDX_PLACE_OFFSET(op->remote);
	work->request.wr.rdma.rkey = reach_of(remote)->key;
	work->windows[0] = remote;
	if (op->kind == RMA_PUT_BYTES) {
		work_use_payload(rc, work, op->bytes, size);
	} else {
		work->windows[1] = local = window_of(rc, op->local);
		work->request.num_sge = 1;
		work->parts[0] = (struct ibv_sge){ local->address + GPUDX_PLACE_OFFSET(op->local),
						   size, reach_of(local)->key };
		work->needs_flush = is_get && has(rc, op->local, KEY_NEEDS_FLUSH);
		op->local += size;
	}
	if (!is_get && has(rc, op->remote, KEY_NEEDS_FLUSH))
		link->must_ask_flush = link->is_unflushed = true;
	op->remote += size;
	op->size -= size;
	work->ticket = ticket;
	work->ends_operation = !op->size && !op->signal;
}

static bool add_by_relay(struct rc_queue *rc, uint64_t word, uint64_t addend, rma_ticket ticket)
{
	struct rma_op add = { .kind = RMA_ADD, .signal = word, .addend = addend };

	return rc->relayed->post(rc->relayed, &add, 1, ticket);
}

static bool add_by_nic(struct rc_queue *rc, struct link *link, const struct rma_op *op,
		       rma_ticket ticket)
{
	const struct rma_window *remote = window_of(rc, op->signal);
	struct work *work;

	/* Adding nothing disturbs no other add, and settles only after the flush. */
	if (link->is_unflushed) {
		if (!add_by_relay(rc, op->signal, 0, ticket))
			return false;
		proxy_split(&rc->q->proxy, ticket);
		link->is_unflushed = false;
	}
	if (link->relays && !relay_is_settled(rc->relay, link->peer)) {
		relay_ask(rc->relay, link->peer);
		return false;
	}
	if (!has_room(rc, link, true) || rc->q->proxy.fault.code)
		return false;

	work = work_start(rc, link, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(uint64_t));
	work->request.wr.atomic.remote_addr = remote->address + GPUDX_PLACE_OFFSET(op->signal);
	work->request.wr.atomic.rkey = reach_of(remote)->key;
	work->request.wr.atomic.compare_add = op->addend;
	work_use_payload(rc, work, NULL, sizeof(uint64_t));
	work->windows[0] = remote;
	work->ticket = ticket;
	work->ends_operation = true;
	/* Verbs order an atomic after writes, but after another word's atomic only by a fence. */
	if (link->adds++ && link->added_word != op->signal)
		work->request.send_flags |= IBV_SEND_FENCE;
	link->added_word = op->signal;
	return true;
}

/* Starts what it can of an operation whose data, if any is left, is the NIC's. True if all. */
static bool advance(struct rc_queue *rc, struct link *link, struct rma_op *op, rma_ticket ticket)
{
	while (op->size) {
		if (!can_copy(rc, link))
			return false;
		copy_piece(rc, link, op, ticket);
	}
	if (!op->signal)
		return true;
	return nic_adds(rc, op) ? add_by_nic(rc, link, op, ticket)
				: add_by_relay(rc, op->signal, op->addend, ticket);
}

/* Takes an operation in which the NIC has a part, if there is room to begin it. */
static bool begin(struct rc_queue *rc, struct link *link, const struct rma_op *op,
		  rma_ticket ticket)
{
	struct rma_op rest = *op;

	if (op->size && !nic_copies(rc, op)) {
		struct rma_op data = *op;

		data.signal = 0;
		if (!rc->relayed->post(rc->relayed, &data, 1, ticket))
			return false;
		proxy_split(&rc->q->proxy, ticket);
		rest.size = 0;
	} else if (!can_copy(rc, link)) {
		return false;
	}
	if (!advance(rc, link, &rest, ticket)) {
		link->held = rest;
		link->held_ticket = ticket;
		list_append(&rc->holders, &link->in_holders);
	}
	return true;
}

static bool is_relays_alone(const struct rc_queue *rc, const struct rma_op *op)
{
	const struct link *link = link_for(rc, op);

	return !nic_copies(rc, op) && !nic_adds(rc, op) && link->relays && !link->end &&
	       !is_holding(link);
}

/* Returns how many it took, of the first and those like it. */
static unsigned post_some(struct rc_queue *rc, const struct rma_op *ops, unsigned count,
			  rma_ticket ticket)
{
	struct link *link = link_for(rc, ops);
	unsigned run = 0;

	while (run < count && is_relays_alone(rc, &ops[run]))
		run++;
	if (run)
		return rc->relayed->post(rc->relayed, ops, run, ticket);
	if (is_holding(link))
		return 0;
	if (!link->end && (link->relays || !ops->size || nic_copies(rc, ops)))
		return begin(rc, link, ops, ticket);

	/* The link has ended, or staged memory would need a relay that the peer lacks. */
	proxy_fault(&rc->q->proxy, link->end ? link->end : FAULT_INVALID, link->peer);
	proxy_finished(&rc->q->proxy, ticket, 1);
	return 1;
}

static unsigned rc_post(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
			rma_ticket ticket)
{
	struct rc_queue *rc = rc_of(backend);
	unsigned taken = 0, more = 1;

	/* After a fault the proxy discards the rest, so that no add covers what was lost. */
	for (; taken < count && more && !rc->q->proxy.fault.code; taken += more)
		more = post_some(rc, ops + taken, count - taken, ticket);
	return taken;
}

static void rc_ring(struct rma_backend *backend, bool is_awaited)
{
	struct rc_queue *rc = rc_of(backend);

	rc->relayed->ring(rc->relayed, is_awaited);
	works_ring(rc);
}

void rc_drop_held(struct rc_queue *rc, struct link *link)
{
	if (!is_holding(link))
		return;
	list_remove(&link->in_holders);
	proxy_fault(&rc->q->proxy, link->end ? link->end : FAULT_GONE, link->peer);
	/* Pieces may be in flight, and then the operation ends with the last work. */
	if (link->oldest && !link->newest->ends_operation) {
		link->newest->ends_operation = true;
		link->newest->ticket = link->held_ticket;
	} else {
		proxy_finished(&rc->q->proxy, link->held_ticket, 1);
	}
}

bool rc_is_holding(struct rc_queue *rc, const struct rma_window *w)
{
	list_for_each(struct link, link, &rc->holders, in_holders)
		if (rma_op_uses(rc->q, &link->held, w))
			return true;
	return false;
}

static void advance_holders(struct rc_queue *rc)
{
	list_for_each(struct link, link, &rc->holders, in_holders) {
		if (link->end || rc->q->proxy.fault.code)
			rc_drop_held(rc, link);
		else if (advance(rc, link, &link->held, link->held_ticket))
			list_remove(&link->in_holders);
	}
	rc->relayed->ring(rc->relayed, true);
}

static bool rc_progress(struct rma_backend *backend)
{
	struct rc_queue *rc = rc_of(backend);
	bool is_busy = rc->relayed->progress(rc->relayed); /* which reaps */
	uint64_t now = gpudx_now();

	if (!list_empty(&rc->holders))
		advance_holders(rc);
	links_watch(rc, now);
	works_ring(rc);

	if (is_busy) {
		rc->busy_at = now;
	} else if (!rc->is_armed && now - rc->busy_at > ARM_AFTER_NS) {
		works_arm(rc);
		is_busy = works_reap(rc);
	}
	return is_busy;
}

bool rc_wait(struct rc_queue *rc, uint64_t deadline)
{
	if (!rc_progress(&rc->backend) && rc->is_armed)
		usleep(50);
	return gpudx_now() < deadline;
}

const struct rma_backend rc_backend = { rc_post, rc_ring, rc_progress };
