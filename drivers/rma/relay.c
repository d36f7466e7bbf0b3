/* The relay's loop, and how its links end: heartbeats, timeouts and losses. */
#include <gpudx/detail/sync.h>

#include "drivers/rma/relay_state.h"

#define WATCHES_A_TIMEOUT 8
#define LINGER_NS 1000000 /* nothing signals that a transport has room again */

static void fail_operations(struct relay *r, struct link *l, enum rma_fault why)
{
	struct proxy *proxy = &r->q->proxy;

	if (link_is_waiting(l) || l->long_put.size)
		proxy_fault(proxy, why, l->peer);
	link_end_long_put(r, l);
	link_acknowledged(r, l, l->next_seq, WIRE_ACCEPTED);
	for (; l->open_gets; l->open_gets &= l->open_gets - 1)
		proxy_finished(proxy, l->gets[__builtin_ctz(l->open_gets)].ticket, 1);
}

void link_end(struct relay *r, struct link *l, enum rma_fault why, bool faults)
{
	if (l->end)
		return;
	l->end = l->is_leaving ? FAULT_GONE : why;
	if (faults && !l->is_leaving)
		rma_peer_lost(r->q, l->peer, why);
	fail_operations(r, l, l->end);
	link_discard_parcels(r, l);
	list_remove(&l->busy);
	list_remove(&l->unasked);
	for (uint32_t i = r->retired; i != r->arrived; i++)
		if (r->inbox[i & r->inbox_mask].link == l)
			r->inbox[i & r->inbox_mask].link = NULL;
	if (r->transport->abandon)
		r->transport->abandon(r->transport, l->peer,
				      why == FAULT_GONE ? why : FAULT_UNREACHABLE);
}

void relay_lost(struct relay *r, uint32_t peer)
{
	struct link *l = relay_link(r, peer);

	if (l && !l->end)
		r->has_lost = r->has_news = l->is_lost = true;
}

/* A goodbye may be among what has arrived, so that goes first. */
static void end_lost_links(struct relay *r)
{
	if (r->has_news || is_before(r->retired, r->lost_at))
		return;
	r->has_lost = false;
	for (uint32_t peer = 0; peer < r->q->peer_count; peer++)
		if (r->links[peer] && r->links[peer]->is_lost)
			link_end(r, r->links[peer], FAULT_UNREACHABLE, true);
}

void link_ask(struct relay *r, struct link *l)
{
	list_remove(&l->unasked);
	l->asks = true;
	link_wake(r, l);
}

/* A quiet peer is asked to answer, so the two sides need not agree on a timeout. */
static void watch(struct relay *r)
{
	uint64_t timeout = r->q->peer_timeout_ns;

	r->watched = r->now;
	for (uint32_t peer = 0; peer < r->q->peer_count; peer++) {
		struct link *l = r->links[peer];

		if (!l || l->end || !l->is_watched)
			continue;
		if (r->now - l->heard > timeout ||
		    (link_is_waiting(l) && r->now - l->advanced > timeout))
			relay_lost(r, peer);
		else if (r->now - l->heard >= timeout / 4)
			link_ask(r, l);
	}
	for (uint32_t i = 0; i < r->transport->send_buffers; i++)
		if (r->parcels[i].link && r->now - r->parcels[i].since > timeout)
			relay_lost(r, r->parcels[i].link->peer);
}

static void tick(struct relay *r)
{
	uint64_t real_now = gpudx_now(), period = r->q->peer_timeout_ns / WATCHES_A_TIMEOUT;

	r->now += MIN(real_now - r->real_now, period);
	r->real_now = real_now;
	if (r->now - r->watched >= period)
		watch(r);
}

static void break_down(struct relay *r)
{
	r->is_broken = true;
	proxy_fault(&r->q->proxy, FAULT_DEVICE, RMA_NO_PEER);
	for (uint32_t peer = 0; peer < r->q->peer_count; peer++)
		if (r->links[peer])
			link_end(r, r->links[peer], FAULT_DEVICE, false);
}

static void post_receives(struct relay *r)
{
	while (r->unposted_count) {
		int result =
			r->transport->receive(r->transport, r->unposted[r->unposted_count - 1]);

		if (result < 0) {
			if (result != -EAGAIN)
				break_down(r);
			return;
		}
		r->unposted_count--;
	}
}

bool relay_progress(struct rma_backend *backend)
{
	struct relay *r = CONTAINER_OF(backend, struct relay, backend);
	bool has_worked;
	int staging;

	if (r->is_broken) {
		r->transport->poll(r->transport);
		return false;
	}
	post_receives(r);
	has_worked = r->transport->poll(r->transport);
	if (r->has_news)
		r->lost_at = r->arrived;
	r->has_news = false;
	has_worked |= relay_apply(r);
	staging = stager_poll(r->q->stager);
	if (staging < 0)
		break_down(r);
	has_worked |= relay_retire(r);
	if (r->has_lost)
		end_lost_links(r);
	tick(r);
	has_worked |= relay_send(r);
	if (has_worked)
		r->worked = r->now;
	return has_worked || staging > 0 || r->has_lost ||
	       (!list_empty(&r->busy) && r->now - r->worked < LINGER_NS);
}

void relay_ring(struct rma_backend *backend, bool is_awaited)
{
	struct relay *r = CONTAINER_OF(backend, struct relay, backend);

	if (is_awaited)
		list_for_each(struct link, l, &r->unasked, unasked)
			relay_ask(r, l->peer);
	if (relay_send(r))
		r->worked = r->now;
}

bool relay_is_settled(const struct relay *r, uint32_t peer)
{
	const struct link *l = relay_link(r, peer);

	return !l || (l->acked == l->next_seq && !l->long_put.size);
}

void relay_ask(struct relay *r, uint32_t peer)
{
	struct link *l = relay_link(r, peer);

	if (l && !list_empty(&l->unasked) && !relay_is_settled(r, peer))
		link_ask(r, l);
	else if (l)
		list_remove(&l->unasked);
}
