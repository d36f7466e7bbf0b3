/* The kernel copies datagrams straight from the tenant's ring, like ones joined into GSO trains. */
#include <netinet/udp.h>
#include <stdio.h>

#include "common/address.h"
#include "drivers/socket/socket.h"

#define BATCH 32
#define BATCH_SLOTS 1024
#define BATCH_BYTES (256 * KiB) /* bounds how long a neighbour waits for the worker */
#define MAX_TRAIN 64            /* what every kernel with GSO takes */
#define TRIES 3

struct message {
	struct gpudx_address peer; /* port 0: the connected one */
	uint32_t segment, count, bytes;
	uint64_t end; /* the ring position after its last packet */
	union sockaddr_ip name;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))];
};

struct socket_tx {
	struct socket_channel base;
	struct gpudx_address destination; /* port 0 if connected, or if there is none */
	bool connected;
	uint32_t max_segment; /* the largest packet worth trying in a train; 0 without GSO */
	unsigned failures;    /* of the message at the head */

	unsigned count, iov_count;
	struct mmsghdr headers[BATCH];
	struct message messages[BATCH];
	struct iovec iovs[BATCH_SLOTS];
};

int socket_tx_start(struct channel *channel, struct endpoint *endpoint,
		    const struct udp_options *options, bool connected)
{
	struct socket_tx *tx = calloc(1, sizeof(*tx));
	size_t said = strlen(channel->why);

	if (!tx)
		return -ENOMEM;
	tx->base.endpoint = endpoint;
	tx->connected = connected;
	if (!connected)
		tx->destination = options->address;

	/* An old kernel would ignore the control message, and send a train as one datagram. */
	if (options->offload && endpoint_set(endpoint, SOL_UDP, UDP_SEGMENT, 0))
		tx->max_segment = GPUDX_MAX_PACKET / 2;
	else if (options->offload)
		snprintf(channel->why + said, sizeof(channel->why) - said,
			 "; this kernel has no UDP GSO");
	channel->state = tx;
	channel->fd = -1;
	return 0;
}

static bool extends_train(const struct socket_tx *tx, const struct message *m,
			  const struct tx_entry *e)
{
	return e->size && e->size <= m->segment && m->segment <= tx->max_segment &&
	       m->bytes == m->segment * m->count && m->count < MAX_TRAIN &&
	       m->bytes + e->size <= GPUDX_MAX_PACKET &&
	       memcmp(&m->peer, &e->peer, sizeof(m->peer)) == 0;
}

static void begin_message(struct socket_tx *tx, const struct tx_entry *e)
{
	struct message *m = &tx->messages[tx->count];
	struct msghdr *header = &tx->headers[tx->count++].msg_hdr;

	m->peer = e->peer;
	m->segment = e->size;
	m->count = m->bytes = 0;
	*header = (struct msghdr){ .msg_iov = &tx->iovs[tx->iov_count] };
	if (e->peer.port) {
		header->msg_name = &m->name;
		header->msg_namelen = address_to_sockaddr(&e->peer, &m->name);
	}
}

/* Adds `count` packets that lie back to back, from the entry at `position`. */
static void append(struct socket_tx *tx, const struct tx_entry *e, uint32_t count,
		   uint64_t position)
{
	struct message *m = &tx->messages[tx->count - 1];
	struct msghdr *header = &tx->headers[tx->count - 1].msg_hdr;
	struct iovec *last = m->count ? &tx->iovs[tx->iov_count - 1] : NULL;
	uint32_t bytes = e->size * count;

	if (last && (uint8_t *)last->iov_base + last->iov_len == e->data) {
		last->iov_len += bytes;
	} else {
		tx->iovs[tx->iov_count++] = (struct iovec){ e->data, bytes };
		header->msg_iovlen++;
	}
	m->count += count;
	m->bytes += bytes;
	m->end = position + count;

	if (m->count > 1 && !header->msg_control) {
		struct cmsghdr *c = (struct cmsghdr *)m->control;
		uint16_t segment = (uint16_t)m->segment;

		*c = (struct cmsghdr){ .cmsg_level = SOL_UDP,
				       .cmsg_type = UDP_SEGMENT,
				       .cmsg_len = CMSG_LEN(sizeof(segment)) };
		memcpy(CMSG_DATA(c), &segment, sizeof(segment));
		header->msg_control = c;
		header->msg_controllen = sizeof(m->control);
	}
}

/* The fast way to a long train: how many slots from `position` are full ones just like it. */
static uint32_t run_length(const struct ring *ring, const struct socket_tx *tx,
			   const struct tx_entry *e, uint64_t position)
{
	const struct message *m = &tx->messages[tx->count - 1];
	uint32_t room;

	if (e->kind != GPUDX_TX_DEFAULT || e->size != ring->geometry.stride ||
	    e->size != m->segment || e->size > tx->max_segment)
		return 1;
	room = MIN(MAX_TRAIN, GPUDX_MAX_PACKET / e->size) - m->count;
	return 1 + ring_tx_alike(ring, position + 1, e->size, room - 1);
}

/* Settles where an entry goes. Returns the cause for which it cannot, or DROP_CAUSES. */
static enum drop_cause route(const struct socket_tx *tx, struct tx_entry *e)
{
	if (e->kind == GPUDX_TX_TOO_LARGE)
		return DROP_TOO_LARGE;
	if (e->peer.port > UINT16_MAX)
		return DROP_UNREACHABLE;
	if (!e->peer.port)
		e->peer = tx->destination;
	return e->peer.port || tx->connected ? DROP_CAUSES : DROP_UNREACHABLE;
}

/*
 * Builds a batch from the head of the ring. Slots ahead of its first message that need no sending
 * are finished here. Returns how many slots it went over, or -EPROTO.
 */
static int gather(struct ring *ring, struct socket_tx *tx)
{
	uint64_t first = ring->head, position = first, finished = first, bytes = 0;
	int r = 0;

	tx->count = tx->iov_count = 0;
	for (uint32_t step; position - first < BATCH_SLOTS; position += step) {
		enum drop_cause cause;
		struct tx_entry e;

		step = 1;
		r = ring_tx_peek(ring, position, &e);
		if (r <= 0)
			break;
		cause = route(tx, &e);
		if (e.kind == GPUDX_TX_UNUSED && tx->count) {
			tx->messages[tx->count - 1].end = position + 1;
			continue;
		}
		if (e.kind == GPUDX_TX_UNUSED || cause != DROP_CAUSES) {
			if (tx->count)
				break;
			if (e.kind != GPUDX_TX_UNUSED)
				counter_add(&ring->counters.drops[cause], 1);
			finished = position + 1;
			continue;
		}
		if (!tx->count || !extends_train(tx, &tx->messages[tx->count - 1], &e)) {
			if (tx->count == BATCH || bytes >= BATCH_BYTES)
				break;
			begin_message(tx, &e);
		}
		step = run_length(ring, tx, &e, position);
		append(tx, &e, step, position);
		bytes += (uint64_t)e.size * step;
	}
	if (finished != first)
		ring_tx_complete(ring, finished);
	/* What came before a broken slot is still sent. */
	return r < 0 && position == first ? r : (int)(position - first);
}

static enum drop_cause cause_of(int code)
{
	if (code == EMSGSIZE)
		return DROP_TOO_LARGE;
	return code == EPERM || code == EACCES ? DROP_REFUSED : DROP_UNREACHABLE;
}

/* The kernel refused the batch's first message. */
static int refused(struct ring *ring, struct socket_tx *tx, int code)
{
	const struct message *m = &tx->messages[0];

	if (code == EAGAIN || code == ENOBUFS || code == ENOMEM)
		return POLL_BLOCKED;
	if (code == EFAULT)
		return -EIO;
	/* An ICMP report about an earlier packet fails one send, so only repeats are believed. */
	if (code == ECONNREFUSED || ++tx->failures < TRIES)
		return POLL_BUSY;
	tx->failures = 0;

	if (m->count > 1 && code == EIO) { /* the route cannot do GSO */
		tx->max_segment = 0;
	} else if (m->count > 1 && (code == EMSGSIZE || code == EINVAL)) { /* over the MTU */
		tx->max_segment = m->segment - 1;
	} else {
		counter_add(&ring->counters.drops[cause_of(code)], m->count);
		ring_tx_complete(ring, m->end);
	}
	return POLL_BUSY;
}

static void complete(struct ring *ring, struct socket_tx *tx, int sent)
{
	for (int i = 0; i < sent; i++) {
		counter_add(&ring->counters.packets, tx->messages[i].count);
		counter_add(&ring->counters.bytes, tx->messages[i].bytes);
	}
	ring_tx_complete(ring, tx->messages[sent - 1].end);
	tx->failures = 0;
}

int socket_tx_poll(struct channel *channel)
{
	struct socket_tx *tx = channel->state;
	int slots = gather(&channel->ring, tx), sent, code;

	if (slots <= 0)
		return slots < 0 ? slots : POLL_IDLE;
	if (!tx->count)
		return POLL_BUSY;

	for (size_t at = 64; at < MIN(tx->iovs[0].iov_len, RING_PREFETCH); at += 64)
		__builtin_prefetch((uint8_t *)tx->iovs[0].iov_base + at);
	sent = sendmmsg(tx->base.endpoint->fd, tx->headers, tx->count, 0);
	code = errno;
	if (sent < (int)tx->count)
		endpoint_drain_errors(tx->base.endpoint);
	if (sent <= 0)
		return refused(&channel->ring, tx, code);
	complete(&channel->ring, tx, sent);
	return POLL_BUSY;
}
