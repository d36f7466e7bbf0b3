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

/* Fills in `d` and returns true, or gives the cause for which not: DROP_NONE if it must wait. */
static bool route(struct sender *s, struct tx_entry *e, bool is_first, struct departure *d,
		  enum drop_cause *cause)
{
	const struct hop *hop;

	*cause = judge(s, e);
	if (*cause != DROP_NONE)
		return false;
	/* Asking could replace a hop that the list points to. */
	hop = is_first ? hops_find(s->hops, &e->peer) : hops_known(s->hops, &e->peer);
	if (!hop)
		return false;
	*cause = judge_path(s, hop, e->size);
	*d = (struct departure){ .envelope = &hop->envelope,
				 .data = e->data,
				 .time_ns = e->time_ns,
				 .size = e->size,
				 .port = (uint16_t)e->peer.port };
	return *cause == DROP_NONE;
}

/* A drop is counted only ahead of the list, so that listing again never counts it twice. */
uint32_t sender_gather(struct sender *s, struct departure *list, uint32_t max)
{
	struct ring *ring = &s->channel->ring;
	uint64_t first = s->next, position = first;
	uint32_t count = 0;
	struct tx_entry e;
	int r;

	max = MIN(max, s->channel->budget);
	for (; (r = ring_tx_peek(ring, position, &e)) > 0 && count < max &&
	       position - first < max + MAX_SKIPPED;
	     position++) {
		enum drop_cause cause;

		if (e.kind == GPUDX_TX_UNUSED) {
			s->next += !count;
		} else if (route(s, &e, !count, &list[count], &cause)) {
			list[count++].position = position;
			if (e.kind == GPUDX_TX_DEFAULT)
				count += repeat(ring, &list[count - 1], max - count);
			position = list[count - 1].position;
		} else if (cause != DROP_NONE && !count) {
			counter_add(&ring->counters.drops[cause], 1);
			s->next++;
		} else {
			break;
		}
	}
	/* What came before a broken slot is still sent. */
	if (s->next != first)
		s->result = POLL_BUSY;
	else
		s->result = count || r > 0 ? POLL_BLOCKED : r < 0 ? r : POLL_IDLE;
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
