/* One entry of a recvmmsg(), and what came in it. */
#pragma once

#include <netinet/udp.h>

#include "common/address.h"
#include "drivers/socket/socket.h"

#define BATCH_BYTES (128 * KiB) /* more would only delay the first packet, and the neighbours */

struct message {
	union sockaddr_ip source;
	struct iovec iov;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec)) +
					      CMSG_SPACE(sizeof(int))];
};

static inline void message_aim(struct message *m, struct mmsghdr *header, struct iovec buffer)
{
	m->iov = buffer;
	*header = (struct mmsghdr){ { .msg_name = &m->source,
				      .msg_namelen = sizeof(m->source),
				      .msg_iov = &m->iov,
				      .msg_iovlen = 1,
				      .msg_control = m->control,
				      .msg_controllen = sizeof(m->control) },
				    UNTOUCHED };
}

/* One message: datagrams of `segment` bytes back to back, of which the last may be shorter. */
struct train {
	struct gpudx_ring_meta meta;
	uint32_t bytes, segment, count;
};

static inline struct train message_train(const struct message *m, struct mmsghdr *received)
{
	struct msghdr *header = &received->msg_hdr;
	uint32_t bytes = received->msg_len;
	struct train t = { { { address_from_sockaddr(&m->source) }, 0 }, bytes, bytes, 1 };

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

/* Gives a slot from `tail` to each datagram of a train that lies at `offset`. Returns the next. */
static inline uint64_t train_fill(const struct train *t, struct ring *ring, uint64_t tail,
				  uint32_t offset)
{
	/* Counted first: a tenant that has a packet must find it in the counters. */
	counter_add(&ring->counters.packets, t->count);
	counter_add(&ring->counters.bytes, t->bytes);
	for (uint32_t n = 0, at = 0; n < t->count; n++, at += t->segment)
		ring_rx_fill(ring, tail++, offset + at, MIN(t->segment, t->bytes - at), &t->meta);
	return tail;
}
