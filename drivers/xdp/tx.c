/* Payloads are copied into the daemon's frames, behind headers that the tenant can never reach. */
#include "drivers/xdp/xdp.h"

#define BATCH 64U
#define KICKS 4 /* without zero-copy, the kernel sends 32 frames a call */

struct sender {
	struct xdp_channel base;
	struct hardware_queue *queue; /* always the same, which keeps its packets in order */
	struct hops *hops;
	struct gpudx_address destination; /* port 0 if there is none */
};

int xdp_tx_open(struct port *port, struct channel *channel, const struct udp_options *options,
		const struct xdp_channel *from, struct error *error)
{
	autofree struct sender *s = calloc(1, sizeof(*s));
	uint32_t number = __atomic_fetch_add(&port->senders, 1, __ATOMIC_RELAXED);

	if (!s)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (endpoint_for_sending(options, from ? from->endpoint : NULL, &s->base.endpoint, error) <
	    0)
		return error_result(error);
	if (hops_open(port->netif, &s->base.endpoint->local, options->ttl, &s->hops, error) < 0) {
		endpoint_put(s->base.endpoint);
		return error_result(error);
	}
	s->base.port = port;
	s->queue = &port->queues[number % port->tx_queue_count];
	s->destination = options->address;
	channel->local = s->base.endpoint->local;
	channel->fd = -1;
	channel->state = s;
	s = NULL;
	return 0;
}

static bool has_unsent(const struct hardware_queue *q)
{
	return __atomic_load_n(q->tx.consumer, __ATOMIC_RELAXED) !=
	       __atomic_load_n(q->tx.producer, __ATOMIC_RELAXED);
}

/* Returns how many frames the interface refused. */
static uint32_t kick(struct hardware_queue *q)
{
	uint32_t refused = 0;

	for (int tries = 0;
	     tries < KICKS && has_unsent(q) && xsk_ring_prod__needs_wakeup(&q->tx);) {
		if (send(q->fd, NULL, 0, MSG_DONTWAIT) == 0)
			break;
		if (errno == EBUSY && refused < BATCH)
			refused++;
		else
			tries++;
	}
	return refused;
}

static void collect(struct hardware_queue *q)
{
	uint32_t at = 0, count = xsk_ring_cons__peek(&q->completions, TX_FRAMES, &at);

	for (uint32_t i = 0; i < count; i++)
		q->spare[q->spare_count++] =
			(uint32_t)*xsk_ring_cons__comp_addr(&q->completions, at + i);
	xsk_ring_cons__release(&q->completions, count);
}

/* Settles where an entry goes. Returns the cause for which it cannot, or DROP_NONE. */
static enum drop_cause judge(const struct channel *channel, struct tx_entry *e)
{
	const struct sender *s = channel->state;

	if (e->kind == GPUDX_TX_TOO_LARGE)
		return DROP_TOO_LARGE;
	if (e->peer.port > UINT16_MAX)
		return DROP_UNREACHABLE;
	if (e->peer.port)
		return destinations_allow(&channel->destinations, &e->peer) ? DROP_NONE
									    : DROP_REFUSED;
	e->peer = s->destination;
	return e->peer.port ? DROP_NONE : DROP_UNREACHABLE;
}

static void build(struct hardware_queue *q, const struct envelope *envelope,
		  const struct tx_entry *e)
{
	uint32_t offset = q->spare[--q->spare_count], at = 0;
	uint8_t *frame = q->frames + offset, *payload = frame + envelope->size;

	memcpy(payload, e->data, e->size);
	envelope_write(envelope, frame, (uint16_t)e->peer.port, e->size);
	envelope_seal(envelope, frame, checksum_bytes(payload, e->size));
	/* The ring has a place for every frame. */
	xsk_ring_prod__reserve(&q->tx, 1, &at);
	*xsk_ring_prod__tx_desc(&q->tx, at) =
		(struct xdp_desc){ .addr = offset, .len = envelope->size + e->size };
}

struct batch {
	uint32_t count;
	uint64_t bytes;
};

/* Returns false if the entry must wait for its next hop. */
static bool take(struct channel *channel, struct tx_entry *e, struct batch *batch)
{
	struct sender *s = channel->state;
	enum drop_cause cause = judge(channel, e);

	if (cause == DROP_NONE) {
		const struct hop *hop = hops_find(s->hops, &e->peer);

		if (!hop)
			return false;
		cause = hop->refusal;
		if (cause == DROP_NONE &&
		    e->size > MIN(hop->max_payload, s->base.port->frame_bytes - hop->envelope.size))
			cause = DROP_TOO_LARGE;
		if (cause == DROP_NONE) {
			build(s->queue, &hop->envelope, e);
			batch->count++;
			batch->bytes += e->size;
			return true;
		}
	}
	counter_add(&channel->ring.counters.drops[cause], 1);
	return true;
}

static int send_batch(struct channel *channel, struct hardware_queue *q)
{
	struct ring *ring = &channel->ring;
	uint64_t position = ring->head, end;
	struct batch batch = { 0 };
	uint32_t refused;
	int r = 1;

	collect(q);
	end = position + MIN(MIN(channel->budget, BATCH), q->spare_count);
	for (; position < end; position++) {
		struct tx_entry e;

		r = ring_tx_peek(ring, position, &e);
		if (r <= 0 || (e.kind != GPUDX_TX_UNUSED && !take(channel, &e, &batch)))
			break;
	}
	xsk_ring_prod__submit(&q->tx, batch.count);
	refused = kick(q);
	if (position == ring->head)
		return r < 0 ? r : POLL_BLOCKED;

	/* The kernel does not say which it refused, so their bytes are taken to be average. */
	refused = MIN(refused, batch.count);
	if (refused)
		batch.bytes -= batch.bytes * refused / batch.count;
	counter_add(&ring->counters.drops[DROP_REFUSED], refused);
	counter_add(&ring->counters.packets, batch.count - refused);
	counter_add(&ring->counters.bytes, batch.bytes);
	ring_tx_complete(ring, position);
	return POLL_BUSY;
}

int xdp_tx_poll(struct channel *channel)
{
	struct sender *s = channel->state;
	struct tx_entry first;
	int r = ring_tx_peek(&channel->ring, channel->ring.head, &first);

	if (__atomic_load_n(&s->base.port->is_gone, __ATOMIC_RELAXED))
		return -EIO;
	if (r == 0 && !has_unsent(s->queue))
		return POLL_IDLE;
	if (!turn_try(&s->queue->tx_turn))
		return POLL_BLOCKED;
	r = send_batch(channel, s->queue);
	turn_end(&s->queue->tx_turn);
	return r;
}

void xdp_tx_close(struct channel *channel)
{
	struct sender *s = channel->state;

	turn_wait(&s->queue->tx_turn);
	for (unsigned i = 0; i < TX_FRAMES / BATCH; i++)
		kick(s->queue);
	turn_end(&s->queue->tx_turn);
	hops_close(s->hops);
	endpoint_put(s->base.endpoint);
	port_put(s->base.port);
	free(s);
}
