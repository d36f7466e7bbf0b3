/* The kernel copies datagrams straight into the tenant's ring; we only write their slots. */
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <stdio.h>

#include "common/address.h"
#include "dataplane/lanes.h"
#include "drivers/socket/socket.h"

#define BATCH LANES_MAX
#define BATCH_BYTES (128 * KiB) /* more would only delay the first packet, and the neighbours */
#define MAX_TRAIN 128           /* datagrams that the kernel puts in one GRO message */
#define SMALL_BUFFER (4 * MiB)

struct message {
	union sockaddr_ip source;
	struct iovec iov;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec)) +
					      CMSG_SPACE(sizeof(int))];
};

struct socket_rx {
	struct socket_channel base;
	unsigned slots_a_message;
	uint32_t kernel_drops; /* the control thread's latest reading */
	uint32_t last_bytes;   /* of the latest message: the best guess at the next */
	bool was_empty;
	struct lanes lanes;

	/* The next batch. A receive that finds nothing leaves it ready for the next. */
	unsigned ready;
	uint32_t offsets[BATCH];
	struct mmsghdr headers[BATCH];
	struct message messages[BATCH];

	uint64_t pages[];
};

static bool read_meminfo(const struct socket_rx *rx, uint32_t info[SK_MEMINFO_VARS])
{
	socklen_t size = SK_MEMINFO_VARS * sizeof(*info);

	return getsockopt(rx->base.endpoint->fd, SOL_SOCKET, SO_MEMINFO, info, &size) == 0;
}

int socket_rx_start(struct channel *channel, struct endpoint *endpoint,
		    const struct udp_options *options)
{
	uint64_t data_bytes = channel->ring.geometry.data_bytes;
	struct socket_rx *rx = calloc(1, sizeof(*rx) + lanes_pages(data_bytes) * sizeof(uint64_t));
	size_t said = strlen(channel->why);
	socklen_t size = sizeof(int);
	int buffer = 0;
	bool gro;

	if (!rx)
		return -ENOMEM;
	gro = options->offload && endpoint_set(endpoint, SOL_UDP, UDP_GRO, 1);
	rx->base.endpoint = endpoint;
	rx->slots_a_message = gro ? MAX_TRAIN : 1;
	lanes_init(&rx->lanes, data_bytes, rx->pages);

	/* The kernel reports double, to allow for its own overhead. */
	getsockopt(endpoint->fd, SOL_SOCKET, SO_RCVBUF, &buffer, &size);
	channel->burst_bytes = (uint64_t)buffer / 2;
	channel->state = rx;
	channel->fd = endpoint->fd;
	snprintf(channel->why + said, sizeof(channel->why) - said, "%s%s",
		 options->offload && !gro ? "; this kernel has no UDP GRO" : "",
		 channel->burst_bytes < SMALL_BUFFER ? "; net.core.rmem_max keeps the buffer small"
						     : "");
	return 0;
}

static void aim(struct socket_rx *rx, unsigned i, void *buffer, size_t size)
{
	struct message *m = &rx->messages[i];

	m->iov = (struct iovec){ buffer, size };
	rx->headers[i].msg_hdr = (struct msghdr){ .msg_name = &m->source,
						  .msg_namelen = sizeof(m->source),
						  .msg_iov = &m->iov,
						  .msg_iovlen = 1,
						  .msg_control = m->control,
						  .msg_controllen = sizeof(m->control) };
}

/* Returns how many messages came, 0 if none, or -EIO. Their lengths are the untruncated ones. */
static int receive(struct socket_rx *rx, unsigned max)
{
	int count = recvmmsg(rx->base.endpoint->fd, rx->headers, max, MSG_TRUNC, NULL);

	if (count < 0 && errno != EAGAIN && errno != EFAULT) {
		/* An ICMP report about something that a tx queue sent from this socket. */
		endpoint_drain_errors(rx->base.endpoint);
		count = recvmmsg(rx->base.endpoint->fd, rx->headers, max, MSG_TRUNC, NULL);
	}
	if (count < 0)
		return errno == EFAULT ? -EIO : 0;
	return count;
}

/* One message: datagrams of `segment` bytes back to back, of which the last may be shorter. */
struct train {
	struct gpudx_ring_meta meta;
	uint32_t bytes, segment, count;
};

static struct train train_of(struct socket_rx *rx, int i)
{
	struct msghdr *header = &rx->headers[i].msg_hdr;
	uint32_t bytes = rx->headers[i].msg_len;
	struct train t = { { address_from_sockaddr(&rx->messages[i].source), 0 }, bytes, bytes, 1 };

	for (struct cmsghdr *c = CMSG_FIRSTHDR(header); c; c = CMSG_NXTHDR(header, c)) {
		if (c->cmsg_level == SOL_SOCKET && c->cmsg_type == SCM_TIMESTAMPNS) {
			struct timespec at;

			memcpy(&at, CMSG_DATA(c), sizeof(at));
			t.meta.time_ns = (uint64_t)at.tv_sec * GPUDX_SECOND + (uint64_t)at.tv_nsec;
		} else if (c->cmsg_level == SOL_UDP && c->cmsg_type == UDP_GRO) {
			memcpy(&t.segment, CMSG_DATA(c), sizeof(t.segment));
		}
	}
	if (t.segment && t.segment < bytes)
		t.count = (bytes + t.segment - 1) / t.segment;
	return t;
}

static void deliver(struct ring *ring, struct socket_rx *rx, int count)
{
	uint64_t tail = ring->tail;

	for (int i = 0; i < count; i++) {
		struct train t = train_of(rx, i);

		if (t.bytes > LANE_PAGE) {
			counter_add(&ring->counters.drops[DROP_TOO_LARGE], t.count);
			continue;
		}
		if (tail + t.count - ring->head > ring_slots(ring)) { /* longer than MAX_TRAIN */
			counter_add(&ring->counters.drops[DROP_RING_FULL], t.count);
			continue;
		}
		/* Counted first: a tenant that has a packet must find it in the counters. */
		counter_add(&ring->counters.packets, t.count);
		counter_add(&ring->counters.bytes, t.bytes);
		for (uint32_t n = 0, at = 0; n < t.count; n++, at += t.segment)
			ring_rx_fill(ring, tail++, rx->offsets[i] + at,
				     MIN(t.segment, t.bytes - at), &t.meta);
		lanes_use(&rx->lanes, rx->offsets[i], t.bytes, tail);
		rx->last_bytes = t.bytes;
	}
	ring_rx_publish(ring, tail);
}

/*
 * With the ring full, the socket's buffer extends it. But the kernel would count a dropped train as
 * one packet, so discard before the buffer overflows, and count exactly.
 */
static int shed(struct ring *ring, struct socket_rx *rx)
{
	uint32_t info[SK_MEMINFO_VARS];
	int count;

	if (!read_meminfo(rx, info))
		return POLL_BLOCKED;
	if (info[SK_MEMINFO_RMEM_ALLOC] <= info[SK_MEMINFO_RCVBUF] / 2)
		return info[SK_MEMINFO_RMEM_ALLOC] ? POLL_BLOCKED : POLL_IDLE;

	for (unsigned i = 0; i < BATCH; i++)
		aim(rx, i, NULL, 0);
	count = receive(rx, BATCH);
	for (int i = 0; i < count; i++)
		counter_add(&ring->counters.drops[DROP_RING_FULL], train_of(rx, i).count);
	return count < 0 ? count : POLL_BUSY;
}

int socket_rx_poll(struct channel *channel)
{
	struct socket_rx *rx = channel->state;
	struct ring *ring = &channel->ring;
	int count;

	if (!rx->ready) {
		int free_slots = ring_rx_reclaim(ring);
		unsigned enough = BATCH_BYTES / MAX(rx->last_bytes, 1);

		if (free_slots < 0)
			return free_slots;
		rx->ready = lanes_offer(&rx->lanes, ring->head,
					MIN((unsigned)free_slots / rx->slots_a_message, enough),
					rx->offsets);
		if (!rx->ready)
			return shed(ring, rx);
		for (unsigned i = 0; i < rx->ready; i++)
			aim(rx, i, ring->shared.data + rx->offsets[i], LANE_PAGE);
	}

	/* A lone packet should not wait while the kernel looks for a second. */
	count = receive(rx, rx->was_empty ? 1 : rx->ready);
	if (count == 0 && !rx->was_empty)
		ring_rx_expect(ring, rx->offsets[0], rx->last_bytes);
	rx->was_empty = count == 0;
	if (count <= 0)
		return count < 0 ? count : POLL_IDLE;
	deliver(ring, rx, count);
	rx->ready = 0;
	return POLL_BUSY;
}

void socket_rx_refresh(struct channel *channel)
{
	struct socket_rx *rx = channel->state;
	uint32_t info[SK_MEMINFO_VARS];

	if (!read_meminfo(rx, info))
		return;
	/* The kernel's counter wraps at 32 bits. */
	counter_add(&channel->ring.counters.drops[DROP_KERNEL],
		    info[SK_MEMINFO_DROPS] - rx->kernel_drops);
	rx->kernel_drops = info[SK_MEMINFO_DROPS];
}
