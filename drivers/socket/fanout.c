/* An rx channel that copies a stream from its backlog, as other tenants' channels do. */
#include <stdio.h>

#include "dataplane/lanes.h"
#include "drivers/socket/backlog.h"

#define BATCH_PACKETS 256

struct socket_fanout {
	struct nic_channel base;
	struct backlog_reader reader;
	uint32_t drops_before; /* the socket's count when this one joined */
	struct lanes lanes;
	uint64_t pages[];
};

/* Returns POLL_BLOCKED if entries are waiting and none fits, or -EPROTO. */
static int copy_entries(struct socket_fanout *f, struct ring *ring)
{
	uint64_t tail = ring->tail, start = f->reader.next.bytes;
	const struct backlog_entry *entry = backlog_peek(&f->reader);
	int r = entry ? ring_rx_reclaim(ring) : 0;

	if (!entry || r < 0)
		return r < 0 ? r : POLL_IDLE;
	do {
		const struct train *t = &entry->train;
		uint32_t offset;

		if (t->bytes > LANE_PAGE || t->count > ring_slots(ring)) {
			counter_add(&ring->counters.drops[DROP_TOO_LARGE], t->count);
		} else if (tail + t->count - ring->head <= ring_slots(ring) &&
			   lanes_offer(&f->lanes, ring->head, 1, &offset)) {
			memcpy(ring->shared.data + offset, entry->data, t->bytes);
			tail = train_fill(t, ring, tail, offset);
			lanes_use(&f->lanes, offset, t->bytes, tail);
		} else {
			break;
		}
		backlog_advance(&f->reader);
	} while (f->reader.next.bytes - start < BATCH_BYTES && tail - ring->tail < BATCH_PACKETS &&
		 (entry = backlog_peek(&f->reader)));

	if (f->reader.next.bytes == start)
		return POLL_BLOCKED;
	ring_rx_publish(ring, tail);
	return POLL_BUSY;
}

static int copy(struct socket_fanout *f, struct ring *ring)
{
	uint64_t missed = backlog_hold(&f->reader);
	int result;

	if (missed) {
		counter_add(&ring->counters.drops[DROP_RING_FULL], missed);
		ring_checkpoint(ring);
	}
	result = copy_entries(f, ring);
	backlog_let_go(&f->reader);
	return result;
}

/* It pumps with its ring full too, or the socket would overflow and count trains as packets. */
static int poll_fanout(struct channel *channel)
{
	struct socket_fanout *f = channel->state;
	int copied = copy(f, &channel->ring), pumped;

	if (copied < 0 || copied == POLL_BUSY)
		return copied;
	pumped = backlog_pump(f->reader.backlog);
	if (pumped != POLL_BUSY)
		return copied == POLL_BLOCKED ? copied : pumped;
	copied = copy(f, &channel->ring);
	return copied < 0 ? copied : POLL_BUSY;
}

int socket_fanout_open(struct channel *channel, const struct udp_options *options, uid_t user,
		       struct error *error)
{
	uint64_t data_bytes = channel->ring.geometry.data_bytes;
	struct socket_fanout *f =
		calloc(1, sizeof(*f) + lanes_pages(data_bytes) * sizeof(uint64_t));
	int r = f ? backlog_join(&f->reader, options, user, error)
		  : fail(error, ENOMEM, "the daemon is out of memory");

	if (r < 0) {
		free(f);
		return r;
	}
	f->base = (struct nic_channel){ backlog_endpoint(f->reader.backlog), true };
	endpoint_drops(f->base.endpoint, &f->drops_before);
	lanes_init(&f->lanes, data_bytes, f->pages);
	channel->state = f;
	channel->poll = poll_fanout;
	channel->fd = f->reader.fd;
	channel->local = f->base.endpoint->local;
	/* An entry's header is under a sixteenth of the 1 KiB that a packet counts as. */
	channel->burst_bytes = MIN(endpoint_burst_bytes(f->base.endpoint), BACKLOG_KEPT / 8 * 7);
	snprintf(channel->why, sizeof(channel->why), "each taker of a fan-out gets a copy");
	return 0;
}

void socket_fanout_refresh(struct channel *channel)
{
	uint64_t *drops = &channel->ring.counters.drops[DROP_KERNEL];
	struct socket_fanout *f = channel->state;
	uint32_t now;

	if (endpoint_drops(f->base.endpoint, &now))
		counter_add(drops, now - f->drops_before - (uint32_t)counter_read(drops));
}

void socket_fanout_close(struct channel *channel)
{
	struct socket_fanout *f = channel->state;

	counter_add(&channel->ring.counters.drops[DROP_CLOSED], backlog_leave(&f->reader));
	free(f);
}
