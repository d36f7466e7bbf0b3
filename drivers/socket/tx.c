/* The kernel copies datagrams straight from the tenant's ring, like ones joined into GSO trains. */
#include <assert.h>
#include <linux/sockios.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "common/address.h"
#include "drivers/socket/socket.h"

#define BATCH 32
#define BATCH_SLOTS 1024
#define BATCH_BYTES (256 * KiB) /* bounds how long a neighbour waits for the worker */
#define MAX_TRAIN 64            /* what every kernel with GSO takes */
#define MAX_SEGMENT (GPUDX_MAX_PACKET / 2)
#define TRIES 3
#define PROBATION 4096

/* It outlives the daemon, and the kernel writes into it: so no crash sends a packet twice. */
struct batch {
	uint64_t sequence; /* the ring's, when the batch went to the kernel */
	uint64_t count;
	struct mmsghdr headers[BATCH];
	struct tally {
		uint64_t end; /* the ring position after the message's last packet */
		uint32_t count, bytes;
	} tallies[BATCH];
};

static_assert(sizeof(struct batch) == 2576, "restart records hold it");

struct message {
	struct gpudx_address peer; /* port 0: the connected one */
	uint32_t segment;
	union sockaddr_ip name;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))];
};

struct socket_tx {
	struct nic_channel base;
	struct gpudx_address destination; /* port 0 if connected, or if there is none */
	uint32_t max_segment; /* the largest packet worth trying in a train; 0 without GSO */
	unsigned probation;   /* batches until a lowered max_segment is raised again */
	unsigned failures;    /* of the message at the head */

	struct batch *batch;
	unsigned count, iov_count;
	struct message messages[BATCH];
	struct iovec iovs[BATCH_SLOTS];
};

int socket_tx_start(struct channel *channel, struct endpoint *endpoint,
		    const struct udp_options *options)
{
	struct socket_tx *tx = calloc(1, sizeof(*tx));
	size_t said = strlen(channel->why);

	if (!tx)
		return -ENOMEM;
	tx->base.endpoint = endpoint;
	tx->batch = channel->saved;
	if (!endpoint->connected)
		tx->destination = options->address;

	/* An old kernel would ignore the control message, and send a train as one datagram. */
	if (options->offload && endpoint_set(endpoint, SOL_UDP, UDP_SEGMENT, 0))
		tx->max_segment = MAX_SEGMENT;
	else if (options->offload)
		snprintf(channel->why + said, sizeof(channel->why) - said,
			 "; this kernel has no UDP GSO");
	channel->state = tx;
	channel->fd = -1;
	return 0;
}

static bool extends_train(const struct socket_tx *tx, const struct tx_entry *e)
{
	const struct message *m = &tx->messages[tx->count - 1];
	const struct tally *t = &tx->batch->tallies[tx->count - 1];

	return e->size && e->size <= m->segment && m->segment <= tx->max_segment &&
	       t->bytes == m->segment * t->count && t->count < MAX_TRAIN &&
	       t->bytes + e->size <= GPUDX_MAX_PACKET &&
	       memcmp(&m->peer, &e->peer, sizeof(m->peer)) == 0;
}

static void begin_message(struct socket_tx *tx, const struct tx_entry *e)
{
	unsigned i = tx->count++;
	struct message *m = &tx->messages[i];
	struct mmsghdr *header = &tx->batch->headers[i];

	m->peer = e->peer;
	m->segment = e->size;
	tx->batch->tallies[i] = (struct tally){ 0 };
	*header = (struct mmsghdr){ { .msg_iov = &tx->iovs[tx->iov_count] }, UNTOUCHED };
	if (e->peer.port) {
		header->msg_hdr.msg_name = &m->name;
		header->msg_hdr.msg_namelen = address_to_sockaddr(&e->peer, &m->name);
	}
}

/* Adds `count` packets that lie back to back, from the entry at `position`. */
static void append(struct socket_tx *tx, const struct tx_entry *e, uint32_t count,
		   uint64_t position)
{
	struct message *m = &tx->messages[tx->count - 1];
	struct tally *t = &tx->batch->tallies[tx->count - 1];
	struct msghdr *header = &tx->batch->headers[tx->count - 1].msg_hdr;
	struct iovec *last = &tx->iovs[tx->iov_count - (t->count != 0)];
	uint32_t bytes = e->size * count;

	if (t->count && (uint8_t *)last->iov_base + last->iov_len == e->data) {
		last->iov_len += bytes;
	} else {
		tx->iovs[tx->iov_count++] = (struct iovec){ e->data, bytes };
		header->msg_iovlen++;
	}
	*t = (struct tally){ position + count, t->count + count, t->bytes + bytes };

	if (t->count > 1 && !header->msg_control) {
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
			   const struct tx_entry *e, uint64_t position, uint32_t max)
{
	uint32_t room;

	if (e->kind != GPUDX_TX_DEFAULT || !e->size || e->size != ring->geometry.stride ||
	    e->size != tx->messages[tx->count - 1].segment || e->size > tx->max_segment)
		return 1;
	room = MIN(MAX_TRAIN, GPUDX_MAX_PACKET / e->size) - tx->batch->tallies[tx->count - 1].count;
	return 1 + ring_tx_alike(ring, position + 1, e->size, MIN(room, max) - 1);
}

/* Settles where an entry goes. Returns the cause for which it cannot, or DROP_CAUSES. */
static enum drop_cause route(const struct channel *channel, struct tx_entry *e)
{
	const struct socket_tx *tx = channel->state;

	if (e->refusal != DROP_NONE)
		return e->refusal;
	if (e->peer.port > UINT16_MAX)
		return DROP_UNREACHABLE;
	if (e->peer.port)
		return destinations_allow(&channel->destinations, &e->peer) ? DROP_CAUSES
									    : DROP_REFUSED;
	e->peer = tx->destination;
	return e->peer.port || tx->base.endpoint->connected ? DROP_CAUSES : DROP_UNREACHABLE;
}

/*
 * Builds a batch from the head of the ring. Slots ahead of its first message that need no sending
 * are finished here. Returns how many slots it went over, or -EPROTO.
 */
static int gather(struct channel *channel)
{
	struct socket_tx *tx = channel->state;
	struct ring *ring = &channel->ring;
	uint64_t first = ring->head, position = first, finished = first, bytes = 0;
	uint64_t end = first + MIN(channel->budget, BATCH_SLOTS);
	int r = 0;

	/* A refused batch is still current, and a half-written header would look sent. */
	__atomic_store_n(&tx->batch->sequence, 0, __ATOMIC_RELAXED);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	tx->count = tx->iov_count = 0;
	for (uint32_t step; position < end; position += step) {
		enum drop_cause cause;
		struct tx_entry e;

		step = 1;
		r = ring_tx_peek(ring, position, &e);
		if (r <= 0)
			break;
		cause = route(channel, &e);
		if (e.kind == GPUDX_TX_UNUSED && tx->count) {
			tx->batch->tallies[tx->count - 1].end = position + 1;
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
		if (!tx->count || !extends_train(tx, &e)) {
			if (tx->count == BATCH || bytes >= BATCH_BYTES)
				break;
			begin_message(tx, &e);
		}
		step = run_length(ring, tx, &e, position, (uint32_t)(end - position));
		append(tx, &e, step, position);
		bytes += (uint64_t)e.size * step;
	}
	if (finished != first)
		ring_tx_complete(ring, finished);
	/* What came before a broken slot is still sent. */
	return r < 0 && position == first ? r : (int)(position - first);
}

/* If not, waiting will not make room: an egress filter may be dropping this packet. */
static bool has_packets_queued(const struct socket_tx *tx)
{
	int bytes = 0;

	return ioctl(tx->base.endpoint->fd, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

static enum drop_cause cause_of(int code)
{
	if (code == EMSGSIZE)
		return DROP_TOO_LARGE;
	return code == EPERM || code == EACCES || code == ENOBUFS ? DROP_REFUSED : DROP_UNREACHABLE;
}

/* The kernel refused the batch's first message. */
static int refused(struct ring *ring, struct socket_tx *tx, int code)
{
	const struct tally *t = &tx->batch->tallies[0];

	if (code == EAGAIN || code == ENOMEM || (code == ENOBUFS && has_packets_queued(tx)))
		return POLL_BLOCKED;
	if (code == EFAULT)
		return -EIO;
	/* An ICMP report about an earlier packet fails one send, so only repeats are believed. */
	if (code == ECONNREFUSED || ++tx->failures < TRIES)
		return POLL_BUSY;
	tx->failures = 0;

	/* EIO: the route cannot do GSO. The others: over its MTU. Later peers may have other
	 * routes. */
	if (t->count > 1 && (code == EIO || code == EMSGSIZE || code == EINVAL)) {
		tx->max_segment = code == EIO ? 0 : tx->messages[0].segment - 1;
		tx->probation = PROBATION;
	} else {
		counter_add(&ring->counters.drops[cause_of(code)], t->count);
		ring_tx_complete(ring, t->end);
	}
	return POLL_BUSY;
}

static void complete(struct ring *ring, const struct batch *b, int sent)
{
	for (int i = 0; i < sent; i++) {
		counter_add(&ring->counters.packets, b->tallies[i].count);
		counter_add(&ring->counters.bytes, b->tallies[i].bytes);
	}
	ring_tx_complete(ring, b->tallies[sent - 1].end);
}

int socket_tx_poll(struct channel *channel)
{
	struct socket_tx *tx = channel->state;
	int slots = gather(channel), sent, code;

	if (slots <= 0)
		return slots < 0 ? slots : POLL_IDLE;
	if (!tx->count)
		return POLL_BUSY;

	for (size_t at = 64; at < MIN(tx->iovs[0].iov_len, RING_PREFETCH); at += 64)
		__builtin_prefetch((uint8_t *)tx->iovs[0].iov_base + at);
	tx->batch->count = tx->count;
	__atomic_store_n(&tx->batch->sequence, channel->ring.saved->sequence, __ATOMIC_RELEASE);
	sent = sendmmsg(tx->base.endpoint->fd, tx->batch->headers, tx->count, MSG_DONTWAIT);
	code = errno;
	if (sent < (int)tx->count)
		endpoint_drain_errors(tx->base.endpoint);
	if (sent <= 0)
		return refused(&channel->ring, tx, code);

	complete(&channel->ring, tx->batch, sent);
	tx->failures = 0;
	if (tx->probation == 1)
		tx->max_segment = MAX_SEGMENT;
	tx->probation -= tx->probation > 0;
	return POLL_BUSY;
}

bool socket_tx_replay(struct channel *channel)
{
	const struct batch *b = channel->saved;
	struct ring *ring = &channel->ring;
	bool current = b->sequence == ring->saved->sequence;
	int sent = current ? messages_moved(b->headers, (unsigned)MIN(b->count, BATCH)) : 0;

	if (sent && b->tallies[sent - 1].end - ring->head > ring_slots(ring))
		return false;
	if (sent)
		complete(ring, b, sent);
	return true;
}
