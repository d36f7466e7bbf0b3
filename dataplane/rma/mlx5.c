/*
 * A connection executes writes and atomics in order and stops at the first failure, so an add may
 * follow its puts at once. Only some WQEs are signalled: a completion speaks for the earlier ones.
 */
#include "dataplane/rma/mlx5.h"

/* Long transfers go in pieces, whose completions show that the peer is alive. */
#define LEAST_PIECE (1U << 20)
#define MOST_PIECES 64
#define LINK_BYTES (4U << 20) /* in flight, before a link takes no further operation */
#define SIGNAL_WORKS 32
#define SIGNAL_BYTES (256U << 10)
#define REAP_BATCH 16
#define LONGEST_PERIOD_NS 50000000

#define LEAST(a, b) ((a) < (b) ? (a) : (b))

_Static_assert(GPUDX_SLOT_MAX_SIZE / MOST_PIECES <= 1U << MLX5_LEAST_MESSAGE_BITS &&
		       MOST_PIECES + 2 <= 1U << GPUDX_MLX5_MIN_ENTRY_BITS,
	       "an operation and a goodbye fit");
_Static_assert(GPUDX_PLACE_INDEX(UINT64_MAX) <= UINT16_MAX, "a work has 16 bits for a window");

enum syndrome {
	LOCAL_PROTECTION = 0x04,
	FLUSHED = 0x05,
	REMOTE_INVALID_REQUEST = 0x12,
	REMOTE_ACCESS = 0x13,
	RETRIES_USED_UP = 0x15,
	RNR_RETRIES_USED_UP = 0x16,
};

static struct mlx5_work *work_at(struct mlx5_link *link, uint32_t index)
{
	return &link->works[index % (1U << MLX5_LINK_ENTRY_BITS)];
}

static uint32_t room(const struct mlx5_link *link)
{
	return gpudx_mlx5_room(&link->geometry, &link->sender);
}

/* The NIC has not heard of that WQE yet. */
static void signal_newest(struct mlx5_link *link)
{
	gpudx_mlx5_entry(&link->geometry, link->sender.next - 1)[1] |=
		gpudx_mlx5_fields(GPUDX_MLX5_SIGNAL, 0);
	link->unsignalled_works = 0;
	link->unsignalled_bytes = 0;
}

static struct mlx5_work *push(struct mlx5_backend *b, struct mlx5_link *link,
			      const struct gpudx_raw_request *request, uint32_t flags)
{
	struct mlx5_work *work = work_at(link, link->sender.next);

	gpudx_mlx5_push(&link->geometry, &link->sender, request, flags);
	work->size = request->size;
	work->is_operation = work->ends_operation = false;
	link->bytes += request->size;
	link->unsignalled_bytes += request->size;
	if (++link->unsignalled_works == SIGNAL_WORKS || link->unsignalled_bytes >= SIGNAL_BYTES)
		signal_newest(link);
	if (!link->is_listed) {
		link->is_listed = true;
		link->next_busy = b->busy;
		b->busy = link;
	}
	return work;
}

/* Fills in the request's remote half, and notes which places it uses. */
static void push_part(struct mlx5_backend *b, struct mlx5_link *link,
		      struct gpudx_raw_request *request, uint64_t remote, uint64_t local,
		      uint32_t flags)
{
	const struct rma_window *w = proxy_window(b->proxy, remote);
	struct mlx5_work *work;

	request->remote = w->address + GPUDX_PLACE_OFFSET(remote);
	request->remote_key = (uint32_t)w->key;
	work = push(b, link, request, flags);
	work->is_operation = true;
	work->windows[0] = (uint16_t)GPUDX_PLACE_INDEX(remote);
	work->windows[1] = (uint16_t)GPUDX_PLACE_INDEX(local);
}

static uint32_t piece_size(const struct rma_op *op)
{
	if (op->kind == RMA_PUT_BYTES)
		return sizeof(uint64_t);
	return op->size <= LEAST_PIECE * MOST_PIECES ? LEAST_PIECE
						     : GPUDX_SLOT_MAX_SIZE / MOST_PIECES;
}

static void push_bytes(struct mlx5_backend *b, struct mlx5_link *link, const struct rma_op *op)
{
	const uint8_t *bytes = op->bytes;
	struct gpudx_raw_request request;

	request.op = GPUDX_RAW_WRITE_VALUE;
	request.local_key = 0;
	for (uint32_t at = 0; at < op->size; at += request.size) {
		request.size = LEAST(op->size - at, piece_size(op));
		request.local = 0;
		for (uint32_t i = 0; i < request.size; i++)
			request.local |= (uint64_t)bytes[at + i] << 8 * i;
		push_part(b, link, &request, op->remote + at, op->remote, 0);
	}
}

static void push_copy(struct mlx5_backend *b, struct mlx5_link *link, const struct rma_op *op)
{
	const struct rma_window *local = proxy_window(b->proxy, op->local);
	struct gpudx_raw_request request;

	request.op = op->kind == RMA_GET ? GPUDX_RAW_READ : GPUDX_RAW_WRITE;
	request.local_key = (uint32_t)local->key;
	for (uint32_t at = 0; at < op->size; at += request.size) {
		request.size = LEAST(op->size - at, piece_size(op));
		request.local = local->address + GPUDX_PLACE_OFFSET(op->local) + at;
		push_part(b, link, &request, op->remote + at, op->local, 0);
	}
}

static void push_add(struct mlx5_backend *b, struct mlx5_link *link, const struct rma_op *op)
{
	/* An atomic comes after another word's only by a fence. */
	bool needs_fence = link->added_word && link->added_word != op->signal;
	struct gpudx_raw_request request;

	request.op = GPUDX_RAW_ADD;
	request.size = sizeof(uint64_t);
	request.local = op->addend;
	request.local_key = 0;
	push_part(b, link, &request, op->signal, op->signal, needs_fence ? GPUDX_MLX5_FENCE : 0);
	link->added_word = op->signal;
}

/* False if there is no room for all of it. An entry stays free for a goodbye. */
static bool post_one(struct mlx5_backend *b, const struct rma_op *op, rma_ticket ticket)
{
	uint32_t peer = proxy_window(b->proxy, op->size ? op->remote : op->signal)->peer;
	uint32_t piece = piece_size(op);
	struct mlx5_link *link = b->links[peer];
	struct mlx5_work *last;

	if (link->end || mlx5_link_has_left(link)) {
		proxy_fault(b->proxy, link->end ? link->end : FAULT_GONE, peer);
		proxy_finished(b->proxy, ticket, 1);
		return true;
	}
	if (link->bytes >= LINK_BYTES || room(link) < (op->size > piece ? op->size / piece : 0) + 3)
		return false;
	if (op->kind == RMA_PUT_BYTES)
		push_bytes(b, link, op);
	else if (op->size)
		push_copy(b, link, op);
	if (op->signal)
		push_add(b, link, op);
	last = work_at(link, link->sender.next - 1);
	last->ticket = ticket;
	last->ends_operation = true;
	return true;
}

static unsigned post(struct rma_backend *backend, const struct rma_op *ops, unsigned count,
		     rma_ticket ticket)
{
	struct mlx5_backend *b = (struct mlx5_backend *)backend;
	unsigned taken = 0;

	/* After a fault the proxy discards the rest, so that no add covers what was lost. */
	while (taken < count && !b->proxy->fault.code && post_one(b, &ops[taken], ticket))
		taken++;
	return taken;
}

static void ring_link(struct mlx5_link *link)
{
	if (link->sender.rung == link->sender.next)
		return;
	signal_newest(link);
	mlx5_link_ring(link);
}

static void ring(struct rma_backend *backend, bool is_awaited)
{
	(void)is_awaited;
	for (struct mlx5_link *link = ((struct mlx5_backend *)backend)->busy; link;
	     link = link->next_busy)
		ring_link(link);
}

/* They have failed if the link has ended. */
static void retire_until(struct mlx5_backend *b, struct mlx5_link *link, uint32_t index)
{
	for (; link->retired != index; link->retired++) {
		const struct mlx5_work *work = work_at(link, link->retired);

		link->bytes -= work->size;
		if (link->end && work->is_operation)
			proxy_fault(b->proxy, link->end, link->peer);
		if (work->ends_operation)
			proxy_finished(b->proxy, work->ticket, 1);
	}
}

static void stop(struct mlx5_backend *b, struct mlx5_link *link, enum rma_fault why)
{
	link->end = why;
	mlx5_link_halt(b, link);
	link->sender.rung = link->sender.next;
	retire_until(b, link, link->sender.next);
}

enum rma_fault mlx5_link_fault(const struct mlx5_link *link, uint32_t syndrome)
{
	if (link->end)
		return link->end;
	if (mlx5_link_has_left(link))
		return FAULT_GONE;
	switch (syndrome) {
	case REMOTE_ACCESS:
	case REMOTE_INVALID_REQUEST:
		return FAULT_REVOKED;
	case RETRIES_USED_UP:
	case RNR_RETRIES_USED_UP:
	case FLUSHED: /* first, only if the NIC broke the link over a peer's request */
		return FAULT_UNREACHABLE;
	case LOCAL_PROTECTION: /* an attachment went while a kernel's request used it */
		return FAULT_HANDLE;
	default:
		return FAULT_DEVICE;
	}
}

/* For a link that has works. Returns whether any has ended. */
static bool reap(struct mlx5_backend *b, struct mlx5_link *link)
{
	struct gpudx_mlx5_progress *p = &link->sender.progress;
	unsigned count = 0;

	while (count < REAP_BATCH && gpudx_mlx5_take(&link->geometry, p))
		count++;
	if (count == 0)
		return false;
	link->quiet_ns = 0;
	if (p->finished - link->retired > link->sender.rung - link->retired) {
		stop(b, link, FAULT_DEVICE);
		return true;
	}
	retire_until(b, link, p->finished);
	if (p->has_failed)
		stop(b, link, mlx5_link_fault(link, p->syndrome));
	return true;
}

static void unlist_idle(struct mlx5_backend *b)
{
	for (struct mlx5_link **at = &b->busy, *link; (link = *at);) {
		if (mlx5_link_is_idle(link)) {
			link->is_listed = false;
			link->added_word = 0;
			*at = link->next_busy;
		} else {
			at = &link->next_busy;
		}
	}
}

static bool progress(struct rma_backend *backend)
{
	struct mlx5_backend *b = (struct mlx5_backend *)backend;
	bool has_reaped = false;

	for (struct mlx5_link *link = b->busy; link; link = link->next_busy) {
		ring_link(link);
		has_reaped |= reap(b, link);
	}
	if (has_reaped)
		unlist_idle(b);
	return has_reaped;
}

void mlx5_backend_start(struct mlx5_backend *b, struct proxy *proxy, struct mlx5_link **links,
			uint64_t timeout_ns)
{
	b->calls.post = post;
	b->calls.ring = ring;
	b->calls.progress = progress;
	b->proxy = proxy;
	b->links = links;
	b->timeout_ns = timeout_ns;
}

void mlx5_link_end(struct mlx5_backend *b, struct mlx5_link *link, enum rma_fault why)
{
	if (link->end)
		return;
	stop(b, link, why);
	unlist_idle(b);
}

void mlx5_link_greet(struct mlx5_backend *b, struct mlx5_link *link, enum mlx5_greeting greeting)
{
	struct gpudx_raw_request request;

	if (link->end || room(link) == 0)
		return;
	request.op = GPUDX_RAW_WRITE_VALUE;
	request.size = sizeof(uint64_t);
	request.local = greeting;
	request.local_key = 0;
	request.remote = link->their_word;
	request.remote_key = link->their_key;
	push(b, link, &request, 0);
	ring_link(link);
}

uint64_t mlx5_backend_period(const struct mlx5_backend *b)
{
	return LEAST(b->timeout_ns / 16, LONGEST_PERIOD_NS);
}

/* The deadline is ours, since NICs round their own timeouts up to seconds. */
static void watch(struct mlx5_backend *b, struct mlx5_link *link, uint64_t passed_ns)
{
	uint64_t heard = gpudx_sys_load64(link->heard);

	if (heard == MLX5_GOODBYE) {
		/* The completions of what the peer served last may still be on their way. */
		if (link->left_ns > LONGEST_PERIOD_NS)
			mlx5_link_end(b, link, FAULT_GONE);
		link->left_ns += passed_ns;
		return;
	}
	link->is_watched |= heard == MLX5_HELLO;
	if (!link->is_watched)
		return;
	link->quiet_ns += passed_ns;
	if (!mlx5_link_is_idle(link)) {
		if (link->quiet_ns > b->timeout_ns / 8 * 7)
			mlx5_link_end(b, link, FAULT_UNREACHABLE);
	} else if (link->quiet_ns > b->timeout_ns / 4) {
		link->quiet_ns = b->timeout_ns / 4;
		mlx5_link_greet(b, link, MLX5_HELLO);
	}
}

void mlx5_backend_watch(struct mlx5_backend *b, uint64_t passed_ns)
{
	/* A long pause of ours says nothing of the peers. */
	passed_ns = LEAST(passed_ns, 2 * mlx5_backend_period(b));
	for (uint32_t peer = 0; peer < b->link_count; peer++)
		if (b->links[peer] && !b->links[peer]->end)
			watch(b, b->links[peer], passed_ns);
}

struct mlx5_link *mlx5_backend_user(const struct mlx5_backend *b, const struct rma_window *w)
{
	uint16_t index = (uint16_t)GPUDX_PLACE_INDEX(w->place);

	for (struct mlx5_link *link = b->busy; link; link = link->next_busy) {
		for (uint32_t i = link->retired; i != link->sender.next; i++) {
			const struct mlx5_work *work = work_at(link, i);

			if (work->is_operation &&
			    (work->windows[0] == index || work->windows[1] == index))
				return link;
		}
	}
	return NULL;
}
