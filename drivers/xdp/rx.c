/*
 * Any rx queue's poll sorts what the hardware queues hold. Its own datagrams go straight to its
 * ring, and the others' to their inboxes: so a ring is only ever written by its own poll.
 */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>

#include "drivers/xdp/xdp.h"

#define BATCH 64U
#define LOOK_AHEAD 8U
#define ALIGNMENT 64
#define BUSY_POLLS 256 /* after which a queue stops watching the sockets */
#define GATHER (GPUDX_MS / 64)
#define QUIET (GPUDX_MS / 10) /* after which it starts again */

struct sorting {
	const struct port *port;
	struct receiver *self; /* may be NULL */
	uint64_t time_ns;
	unsigned bell_count;
	int bells[BATCH];
};

static void close_buffer(struct receiver *r)
{
	if (r->cursor != r->start)
		lanes_use(&r->lanes, r->start, r->cursor - r->start, r->tail);
	r->start = r->cursor = r->end = 0;
}

/* Returns false if the ring is full. */
static bool deliver(struct receiver *r, const struct gpudx_ring_meta *meta, const void *data,
		    uint32_t size)
{
	uint32_t room = (uint32_t)round_up(MAX(size, 1), ALIGNMENT);
	struct ring *ring = r->ring;

	if (r->tail - ring->head == ring_slots(ring))
		return false;
	if (room > r->end - r->cursor) {
		close_buffer(r);
		if (!lanes_offer(&r->lanes, ring->head, 1, &r->start))
			return false;
		r->cursor = r->start;
		r->end = r->start + LANE_PAGE;
	}
	memcpy(ring->shared.data + r->cursor, data, size);
	/* Counted first: a tenant that has a packet must find it in the counters. */
	counter_add(&ring->counters.packets, 1);
	counter_add(&ring->counters.bytes, size);
	ring_rx_fill(ring, r->tail++, r->cursor, size, meta);
	r->cursor += room;
	return true;
}

static void ring_bells(struct sorting *s)
{
	while (s->bell_count)
		eventfd_write(s->bells[--s->bell_count], 1);
}

static void note_bell(struct sorting *s, int bell)
{
	for (unsigned i = 0; i < s->bell_count; i++)
		if (s->bells[i] == bell)
			return;
	if (s->bell_count == ARRAY_SIZE(s->bells))
		ring_bells(s);
	s->bells[s->bell_count++] = bell;
}

static void hand_over(struct sorting *s, struct receiver *r, const struct datagram *d,
		      const uint8_t *frame, enum drop_cause cause)
{
	struct gpudx_ring_meta meta = { d->from, s->time_ns };

	if (cause != DROP_NONE) {
		counter_add(&r->drops[cause], 1);
		return;
	}
	if (d->from.ip[0] == 0xfe && (d->from.ip[1] & 0xc0) == 0x80)
		meta.peer.scope = s->port->iface;
	if (r == s->self && !inbox_peek(r->inbox) && deliver(r, &meta, frame + d->offset, d->size))
		return;
	if (!inbox_put(r->inbox, &meta, frame + d->offset, d->size))
		counter_add(&r->drops[DROP_RING_FULL], 1);
	else if (r != s->self)
		note_bell(s, r->bell);
}

static bool same_ip(const struct gpudx_address *a, const struct gpudx_address *b)
{
	return memcmp(a->ip, b->ip, sizeof(a->ip)) == 0;
}

static bool wants(const struct receiver *r, const struct datagram *d)
{
	if (r->options.has_source && !same_ip(&r->options.source, &d->from))
		return false;
	for (uint32_t i = 0; i < r->grant_count; i++)
		if (same_ip(&r->grants[i], &d->to))
			return true;
	return false;
}

/* The sharer with the highest weight takes a flow, so few flows move when one comes or goes. */
static uint64_t weight(const struct receiver *r, const struct datagram *d)
{
	uint64_t x = checksum_words(d->from.ip, sizeof(d->from.ip)) << 16 ^ d->from.port ^
		     (uint64_t)r->bell << 48;

	x *= UINT64_C(0x9e3779b97f4a7c15);
	return (x ^ x >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

static void sort_frame(struct sorting *s, const uint8_t *frame, uint32_t size)
{
	struct receiver *sharer = NULL;
	struct datagram d;
	enum drop_cause cause = datagram_parse(frame, size, size, &d);

	if (cause == DROP_NONE && d.checksum &&
	    !datagram_is_intact(&d, frame + d.offset, s->port->is_virtual))
		cause = DROP_BAD_CHECKSUM;
	for (struct receiver *r = s->port->receivers[(uint16_t)d.to.port]; r; r = r->next) {
		if (!wants(r, &d))
			continue;
		if (!r->options.share)
			hand_over(s, r, &d, frame, cause);
		else if (!sharer || weight(r, &d) > weight(sharer, &d))
			sharer = r;
	}
	if (sharer)
		hand_over(s, sharer, &d, frame, cause);
}

static void fetch(const struct hardware_queue *q, uint32_t at)
{
	const uint8_t *frame = q->frames + xsk_ring_cons__rx_desc(&q->rx, at)->addr;

	__builtin_prefetch(frame);
	__builtin_prefetch(frame + 64);
}

static uint32_t sort_batch(const struct port *port, struct hardware_queue *q, struct receiver *self)
{
	uint32_t at = 0, fill_at = 0, count = xsk_ring_cons__peek(&q->rx, BATCH, &at);
	struct sorting s;
	struct timespec now;

	if (!count)
		return 0;
	for (uint32_t i = 0; i < MIN(count, LOOK_AHEAD); i++)
		fetch(q, at + i);
	clock_gettime(CLOCK_REALTIME, &now);
	s.port = port;
	s.self = self;
	s.time_ns = (uint64_t)now.tv_sec * GPUDX_SECOND + (uint64_t)now.tv_nsec;
	s.bell_count = 0;

	xsk_ring_prod__reserve(&q->fill, count, &fill_at);
	for (uint32_t i = 0; i < count; i++) {
		const struct xdp_desc *frame = xsk_ring_cons__rx_desc(&q->rx, at + i);

		if (i + LOOK_AHEAD < count)
			fetch(q, at + i + LOOK_AHEAD);
		sort_frame(&s, q->frames + frame->addr, frame->len);
		*xsk_ring_prod__fill_addr(&q->fill, fill_at + i) = frame->addr;
	}
	xsk_ring_cons__release(&q->rx, count);
	xsk_ring_prod__submit(&q->fill, count);
	if (xsk_ring_prod__needs_wakeup(&q->fill))
		recv(q->fd, NULL, 0, MSG_DONTWAIT);
	ring_bells(&s);
	return count;
}

void xdp_rx_flush(const struct port *port)
{
	/* Bounded by what a ring can hold, since a sender need not stop. */
	for (uint32_t i = 0; i < port->queue_count; i++)
		for (uint32_t left = port->rx_frames / BATCH + 1; left; left--)
			if (!sort_batch(port, &port->queues[i], NULL))
				break;
}

/* The next hardware queue that has frames, or NULL. It takes no lock, so idle polls share lines. */
static struct hardware_queue *next_ready(struct receiver *r)
{
	const struct port *port = r->base.port;

	for (uint32_t i = 0; i < port->queue_count; i++) {
		struct hardware_queue *q = &port->queues[r->next_queue];

		if (++r->next_queue == port->queue_count)
			r->next_queue = 0;
		if (__atomic_load_n(q->rx.producer, __ATOMIC_RELAXED) !=
		    __atomic_load_n(q->rx.consumer, __ATOMIC_RELAXED))
			return q;
	}
	return NULL;
}

static void empty_inbox(struct receiver *r)
{
	for (unsigned i = 0; i < 2 * BATCH; i++) {
		const struct letter *letter = inbox_peek(r->inbox);

		if (!letter || !deliver(r, &letter->meta, letter->data, (uint32_t)letter->size))
			return;
		inbox_take(r->inbox, letter);
	}
}

static int receive(struct receiver *r)
{
	struct port *port = r->base.port;
	struct hardware_queue *q;
	uint32_t sorted = 0;

	if (r->gather_until && gpudx_now() < r->gather_until)
		return POLL_BLOCKED;
	r->gather_until = 0;
	q = next_ready(r);
	if (!q && !inbox_peek(r->inbox))
		return __atomic_load_n(&port->is_gone, __ATOMIC_RELAXED) ? -EIO : POLL_IDLE;
	if (ring_rx_reclaim(r->ring) < 0)
		return -EPROTO;

	empty_inbox(r);
	if (q && turn_try(&port->rx_turn)) {
		sorted = sort_batch(port, q, r);
		turn_end(&port->rx_turn);
	}
	/* Keeping right behind a stream takes the rings' lines from its CPU for every packet. */
	if (sorted > 1 && sorted < BATCH / 2 && r->busy_polls == BUSY_POLLS)
		r->gather_until = gpudx_now() + GATHER / port->queue_count;
	if (r->tail == r->ring->tail)
		return sorted ? POLL_BUSY : POLL_BLOCKED;
	close_buffer(r);
	ring_rx_publish(r->ring, r->tail);
	return POLL_BUSY;
}

bool xdp_rx_watch(const struct port *port, int epoll, bool on)
{
	struct epoll_event event = { .events = EPOLLIN };
	bool done = true;

	for (uint32_t i = 0; i < port->queue_count; i++)
		if (epoll_ctl(epoll, on ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, port->queues[i].fd,
			      &event) < 0)
			done &= errno == EEXIST;
	return done;
}

/* A watched socket slows the CPU that fills it, so a busy queue has the worker poll it instead. */
int xdp_rx_poll(struct channel *channel)
{
	struct receiver *r = channel->state;
	int result = receive(r);

	if (result == POLL_BUSY) {
		r->quiet_since = 0;
		if (r->busy_polls == BUSY_POLLS - 1)
			xdp_rx_watch(r->base.port, channel->fd, false);
		r->busy_polls = MIN(r->busy_polls + 1, BUSY_POLLS);
	}
	if (result == POLL_BUSY || result < 0 || r->busy_polls < BUSY_POLLS)
		return result;
	if (!r->quiet_since)
		r->quiet_since = gpudx_now();
	else if (gpudx_now() - r->quiet_since > QUIET &&
		 xdp_rx_watch(r->base.port, channel->fd, true))
		r->busy_polls = 0;
	return POLL_BLOCKED;
}
