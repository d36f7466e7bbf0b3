/* The relay's calls that run off the worker, and so may allocate and wait. */
#include <sys/mman.h>

#include <gpudx/detail/sync.h>
#include <gpudx/rma.h>

#include "common/shm.h"
#include "drivers/rma/relay_state.h"

#define PAGE_BYTES 4096U
#define PATIENCE_NS 400000000 /* with a peer, as we leave it */
#define HASTE_NS 2000000
#define NAP_US 20

static_assert(sizeof(struct wire_header) == RELAY_HEADER_BYTES, "as transports are told");
static_assert(sizeof(struct link) <= RELAY_PEER_BYTES, "as quotas are told");

static void deal_buffers(struct relay *r)
{
	const struct relay_transport *t = r->transport;
	char *bytes = r->memory;

	for (; r->free_count < t->send_buffers; r->free_count++, bytes += t->message_bytes) {
		r->parcels[r->free_count].buffer.bytes = bytes;
		list_append(&r->free, &r->parcels[r->free_count].node);
	}
	for (uint32_t i = 0; i < t->receive_buffers; i++, bytes += t->message_bytes) {
		r->receive_buffers[i] =
			(struct relay_buffer){ .bytes = bytes, .is_for_receiving = true };
		r->unposted[r->unposted_count++] = &r->receive_buffers[i];
	}
}

static int allocate(struct relay *r, struct error *error)
{
	const struct relay_transport *t = r->transport;
	void *memory;

	while (r->inbox_mask < t->receive_buffers - 1)
		r->inbox_mask = r->inbox_mask * 2 + 1;
	r->links = calloc(GPUDX_RMA_MAX_PEERS, sizeof(struct link *));
	r->parcels = calloc(t->send_buffers, sizeof(*r->parcels));
	r->inbox = calloc(r->inbox_mask + 1, sizeof(*r->inbox));
	r->receive_buffers = calloc(t->receive_buffers, sizeof(*r->receive_buffers));
	r->unposted = calloc(t->receive_buffers, sizeof(struct relay_buffer *));
	if (!r->links || !r->parcels || !r->inbox || !r->receive_buffers || !r->unposted)
		return fail(error, ENOMEM, "no memory for the queue's peers");

	r->memory_bytes = (size_t)(t->send_buffers + t->receive_buffers) * t->message_bytes;
	memory = mmap(NULL, r->memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		      -1, 0);
	if (memory == MAP_FAILED)
		return fail_errno(error, "cannot map %zu bytes of staging memory", r->memory_bytes);
	r->memory = memory;
	madvise(memory, r->memory_bytes, MADV_HUGEPAGE);
	if (shm_populate(memory, r->memory_bytes, error) < 0)
		return error_result(error);
	return stager_add_buffers(r->q->stager, memory, r->memory_bytes, error);
}

int relay_create(struct rma_queue *q, struct relay_transport *transport, struct relay **ret,
		 struct error *error)
{
	struct relay *r = calloc(1, sizeof(*r));

	if (!r)
		return fail(error, ENOMEM, "no memory for the queue");
	r->backend = (struct rma_backend){ relay_post, relay_ring, relay_progress };
	r->q = q;
	r->transport = transport;
	r->real_now = gpudx_now();
	/* Whole pages, so that a transfer of a round size leaves no scrap. */
	r->fragment_bytes = MAX(transport->message_bytes - PAGE_BYTES, PAGE_BYTES / 2);
	list_init(&r->busy);
	list_init(&r->unasked);
	list_init(&r->free);
	list_init(&r->orphans);
	if (allocate(r, error) < 0) {
		relay_destroy(r);
		return error_result(error);
	}
	deal_buffers(r);
	*ret = r;
	return 0;
}

void relay_destroy(struct relay *r)
{
	if (!r)
		return;
	if (r->memory) {
		stager_drain(r->q->stager);
		munmap(r->memory, r->memory_bytes);
	}
	free(r->links);
	free(r->parcels);
	free(r->inbox);
	free(r->receive_buffers);
	free(r->unposted);
	free(r);
}

void *relay_memory(const struct relay *r, size_t *ret_size)
{
	*ret_size = r->memory_bytes;
	return r->memory;
}

struct rma_backend *relay_backend(struct relay *r)
{
	return &r->backend;
}

/* Through the driver's own back end, if it has one: only that ends the sends of a dead device. */
static void poll_or_nap(struct relay *r)
{
	struct rma_backend *backend = r->q->proxy.backend;
	uint64_t worked = r->worked;

	backend->progress(backend);
	if (r->worked == worked)
		usleep(NAP_US);
}

int relay_connect(struct relay *r, uint32_t peer, struct error *error)
{
	struct link *l;

	if (r->is_broken)
		return fail(error, EIO, "the queue's device or GPU has failed: open it again");
	l = calloc(1, sizeof(*l));
	if (!l)
		return fail(error, ENOMEM, "no memory for another peer");
	l->peer = peer;
	l->next_seq = l->acked = l->expected = l->applied = l->told = WIRE_FIRST_SEQ;
	list_init(&l->busy);
	list_init(&l->unasked);
	list_init(&l->queue);
	r->links[peer] = l;
	return 0;
}

/* Asking makes the peer watch us too. */
void relay_watch(struct relay *r, uint32_t peer)
{
	struct link *l = relay_link(r, peer);

	if (l && !l->is_watched) {
		l->is_watched = true;
		l->heard = r->now;
		link_ask(r, l);
	}
}

void relay_import(struct relay *r, struct rma_window *w, const struct rma_key *key)
{
	w->key = key->place;
	relay_watch(r, w->peer);
}

/* Polls once. False if the link has ended or the time is up. */
static bool bear_with(struct relay *r, const struct link *l, uint64_t deadline)
{
	if (l->end)
		return false;
	if (gpudx_now() > deadline) {
		r->snubbed = gpudx_now();
		return false;
	}
	poll_or_nap(r);
	return true;
}

/* After one peer has kept us waiting in vain, a thousand more may. */
static uint64_t next_deadline(const struct relay *r)
{
	uint64_t now = gpudx_now();

	return now + (now - r->snubbed < PATIENCE_NS ? HASTE_NS : PATIENCE_NS);
}

static void say_goodbye(struct relay *r, struct link *l, bool is_polite)
{
	uint64_t deadline = next_deadline(r);

	relay_ask(r, l->peer);
	while (is_polite && (link_is_waiting(l) || l->long_put.size) && bear_with(r, l, deadline))
		;
	/* The goodbye has the last acknowledgement, so what has been applied does not fail. */
	l->is_leaving = true;
	relay_progress(&r->backend);
	stager_drain(r->q->stager);
	relay_retire(r);
	deadline = next_deadline(r);
	while (!l->end && !link_queue_goodbye(r, l, is_polite) && bear_with(r, l, deadline))
		;
	while (l->parcels && bear_with(r, l, deadline))
		;
}

void relay_disconnect(struct relay *r, uint32_t peer, bool is_polite)
{
	struct link *l = r->links[peer];

	if (!l)
		return;
	if (!l->end && (l->is_watched || r->transport->may_send_early))
		say_goodbye(r, l, is_polite);
	l->is_leaving = true;
	link_end(r, l, is_polite ? FAULT_GONE : FAULT_UNREACHABLE, false);
	r->links[peer] = NULL;
	free(l);
}

/* What is left of it would look the window up again, and might find another. */
static void fail_long_put(struct relay *r, struct link *l, const struct rma_window *w)
{
	struct proxy *proxy = &r->q->proxy;
	const struct rma_op *op = &l->long_put;

	if (op->size &&
	    (proxy_window(proxy, op->local) == w || proxy_window(proxy, op->remote) == w ||
	     (op->signal && proxy_window(proxy, op->signal) == w))) {
		proxy_fault(proxy, FAULT_HANDLE, RMA_NO_PEER);
		link_end_long_put(r, l);
	}
}

static void fail_users(struct relay *r, struct link *l, const struct rma_window *attachment)
{
	struct proxy *proxy = &r->q->proxy;

	fail_long_put(r, l, attachment);
	for (uint32_t open = l->open_gets; open; open &= open - 1) {
		struct get *get = &l->gets[__builtin_ctz(open)];

		if (get->left && get->local && proxy_window(proxy, get->local) == attachment) {
			proxy_fault(proxy, FAULT_HANDLE, RMA_NO_PEER);
			get->local = 0;
		}
	}
}

/* Whether the transport may yet read the window's memory. A peer that stalls it times out. */
static bool is_being_sent(const struct relay *r, const struct rma_window *w)
{
	const struct rma_window *attachment = w;

	if (w->uses & USE_EXPORT)
		attachment = proxy_window(&r->q->proxy,
					  r->q->grants[GPUDX_PLACE_INDEX(w->place)].attached);
	for (const struct parcel *p = r->parcels; p < r->parcels + r->transport->send_buffers; p++)
		if (p->buffer.tail_window == attachment &&
		    (w == attachment || !p->link || p->link->peer == w->peer))
			return true;
	return false;
}

void relay_drop(struct relay *r, struct rma_window *w)
{
	if (!(w->uses & (USE_LOCAL | USE_EXPORT))) {
		if (relay_link(r, w->peer))
			fail_long_put(r, r->links[w->peer], w);
		return;
	}
	for (uint32_t peer = 0; (w->uses & USE_LOCAL) && peer < r->q->peer_count; peer++)
		if (r->links[peer])
			fail_users(r, r->links[peer], w);
	r->dropping = w;
	while (is_being_sent(r, w))
		poll_or_nap(r);
	r->dropping = NULL;
	stager_drain(r->q->stager);
}

int relay_only_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		      struct error *error)
{
	(void)error;
	relay_import(CONTAINER_OF(q->proxy.backend, struct relay, backend), w, key);
	return 0;
}

void relay_only_drop(struct rma_queue *q, struct rma_window *w)
{
	relay_drop(CONTAINER_OF(q->proxy.backend, struct relay, backend), w);
}
