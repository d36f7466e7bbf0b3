/* Payloads are copied into the daemon's frames, behind headers that the tenant can never reach. */
#include "drivers/xdp/xdp.h"

#define BATCH 64U
#define KICKS 4 /* without zero-copy, the kernel sends 32 frames a call */

struct xdp_sender {
	struct sender base;
	struct port *port;
	struct hardware_queue *queue; /* always the same, which keeps its packets in order */
};

int xdp_tx_open(struct port *port, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error)
{
	struct xdp_sender *s = calloc(1, sizeof(*s));
	uint32_t number = __atomic_fetch_add(&port->senders, 1, __ATOMIC_RELAXED);

	if (!s)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (sender_open(&s->base, port->netif, channel, request, options, port->frame_bytes,
			error) < 0) {
		free(s);
		return error_result(error);
	}
	s->port = port;
	s->queue = &port->queues[number % port->tx_queue_count];
	channel->state = s;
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

static struct xdp_desc build(struct hardware_queue *q, const struct departure *d)
{
	uint32_t offset = q->spare[--q->spare_count];
	uint8_t *frame = q->frames + offset, *payload = frame + d->envelope->size;

	memcpy(payload, d->data, d->size);
	envelope_write(d->envelope, frame, d->port, d->size);
	envelope_seal(d->envelope, frame, checksum_bytes(payload, d->size));
	return (struct xdp_desc){ .addr = offset, .len = d->envelope->size + d->size };
}

static void send_batch(struct sender *s, struct hardware_queue *q)
{
	struct departure list[BATCH];
	uint32_t count, at = 0;

	collect(q);
	count = sender_gather(s, list, MIN(BATCH, q->spare_count));
	/* The ring has a place for every frame. */
	xsk_ring_prod__reserve(&q->tx, count, &at);
	for (uint32_t i = 0; i < count; i++)
		*xsk_ring_prod__tx_desc(&q->tx, at + i) = build(q, &list[i]);
	xsk_ring_prod__submit(&q->tx, count);
	sender_posted(s, list, count, kick(q));
}

int xdp_tx_poll(struct channel *channel)
{
	struct xdp_sender *s = channel->state;
	int result;

	if (__atomic_load_n(&s->port->is_gone, __ATOMIC_RELAXED))
		return -EIO;
	if (!sender_has_work(&s->base) && !has_unsent(s->queue))
		return POLL_IDLE;
	if (!turn_try(&s->queue->tx_turn))
		return POLL_BLOCKED;
	send_batch(&s->base, s->queue);
	turn_end(&s->queue->tx_turn);
	result = sender_finish(&s->base, s->base.next);
	return result == POLL_IDLE ? POLL_BLOCKED : result;
}

void xdp_tx_refresh(struct channel *channel)
{
	port_exists(((struct xdp_sender *)channel->state)->port);
}

void xdp_tx_close(struct channel *channel)
{
	struct xdp_sender *s = channel->state;

	turn_wait(&s->queue->tx_turn);
	for (unsigned i = 0; i < TX_FRAMES / BATCH; i++)
		kick(s->queue);
	turn_end(&s->queue->tx_turn);
	sender_close(&s->base);
	port_put(s->port);
	free(s);
}
