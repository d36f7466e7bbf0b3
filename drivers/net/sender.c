#include "drivers/net/sender.h"

#define MAX_SKIPPED 64 /* slots a poll that send nothing */

int sender_open(struct sender *s, struct netif *netif, struct channel *channel,
		const struct channel_request *request, const struct udp_options *options,
		uint32_t max_frame, struct error *error)
{
	const struct nic_channel *from = request->from ? request->from->state : NULL;

	*s = (struct sender){ .channel = channel,
			      .destination = options->address,
			      .max_frame = max_frame,
			      .next = channel->ring.head };
	if (endpoint_for_sending(options, from ? from->endpoint : NULL, &s->base.endpoint, error) <
	    0)
		return error_result(error);
	if (hops_open(netif, &s->base.endpoint->local, options->ttl, &s->hops, error) < 0) {
		endpoint_put(s->base.endpoint);
		return error_result(error);
	}
	channel->local = s->base.endpoint->local;
	channel->fd = -1;
	return 0;
}

void sender_close(struct sender *s)
{
	hops_close(s->hops);
	endpoint_put(s->base.endpoint);
}

/* Settles where an entry goes. Returns the cause for which it cannot, or DROP_NONE. */
static enum drop_cause judge(const struct sender *s, struct tx_entry *e)
{
	if (e->refusal != DROP_NONE)
		return e->refusal;
	if (e->peer.port > UINT16_MAX)
		return DROP_UNREACHABLE;
	if (e->peer.port)
		return destinations_allow(&s->channel->destinations, &e->peer) ? DROP_NONE
									       : DROP_REFUSED;
	e->peer = s->destination;
	return e->peer.port ? DROP_NONE : DROP_UNREACHABLE;
}

static enum drop_cause judge_path(const struct sender *s, const struct hop *hop, uint32_t size)
{
	if (hop->refusal != DROP_NONE)
		return hop->refusal;
	return size > MIN(hop->max_payload, s->max_frame - hop->envelope.size) ? DROP_TOO_LARGE
									       : DROP_NONE;
}

/* Lists the slots after `d`, which went to the queue's own destination, that are just like it. */
static uint32_t repeat(const struct ring *ring, struct departure *d, uint32_t max)
{
	uint32_t count = ring_tx_alike(ring, d->position + 1, d->size, max);

	for (uint32_t i = 1; i <= count; i++) {
		d[i] = *d;
		d[i].position += i;
		d[i].data += (size_t)i * ring->geometry.stride;
		d[i].time_ns = 0;
	}
	return count;
}

/* A drop is counted only ahead of the list, so that listing again never counts it twice. */
uint32_t sender_gather(struct sender *s, struct departure *list, uint32_t max)
{
	struct ring *ring = &s->channel->ring;
	uint64_t position = s->next, end;
	uint32_t count = 0;

	max = MIN(max, s->channel->budget);
	end = position + max + MAX_SKIPPED;
	s->result = POLL_IDLE;
	for (; position < end; position++) {
		const struct hop *hop = NULL;
		enum drop_cause cause;
		struct tx_entry e;
		int r = ring_tx_peek(ring, position, &e);

		if (r < 0 && !count)
			s->result = r;
		if (r <= 0)
			break;
		s->result = s->result == POLL_BUSY ? POLL_BUSY : POLL_BLOCKED;
		if (count == max)
			break;
		cause = e.kind == GPUDX_TX_UNUSED ? DROP_NONE : judge(s, &e);
		if (cause == DROP_NONE && e.kind != GPUDX_TX_UNUSED) {
			/* Asking could replace a hop that the list points to. */
			hop = (count ? hops_known : hops_find)(s->hops, &e.peer);
			if (!hop)
				break;
			cause = judge_path(s, hop, e.size);
		}
		if (hop && cause == DROP_NONE) {
			struct departure *d = &list[count++];
			uint32_t alike;

			*d = (struct departure){ &hop->envelope, e.data, position,
						 e.time_ns,      e.size, (uint16_t)e.peer.port };
			alike = e.kind == GPUDX_TX_DEFAULT ? repeat(ring, d, max - count) : 0;
			count += alike;
			position += alike;
		} else if (!count) {
			if (cause != DROP_NONE)
				counter_add(&ring->counters.drops[cause], 1);
			s->next = position + 1;
			s->result = POLL_BUSY;
		} else if (cause != DROP_NONE) {
			break;
		}
	}
	return count;
}

void sender_posted(struct sender *s, const struct departure *list, uint32_t count, uint32_t refused)
{
	struct counters *counters = &s->channel->ring.counters;
	uint64_t bytes = 0;

	if (!count)
		return;
	/* An interface does not say which it refused, so they are taken to be the last. */
	refused = MIN(refused, count);
	for (uint32_t i = 0; i < count - refused; i++)
		bytes += list[i].size;
	counter_add(&counters->drops[DROP_REFUSED], refused);
	counter_add(&counters->packets, count - refused);
	counter_add(&counters->bytes, bytes);
	s->next = list[count - 1].position + 1;
	s->result = POLL_BUSY;
}

int sender_finish(struct sender *s, uint64_t done)
{
	struct ring *ring = &s->channel->ring;
	int result = s->result;

	s->result = POLL_IDLE;
	if (done > ring->head) {
		ring_tx_complete(ring, done);
		return result < 0 ? result : POLL_BUSY;
	}
	return result == POLL_IDLE && ring->head != s->next ? POLL_BLOCKED : result;
}
