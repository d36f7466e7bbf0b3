/*
 * A tx queue that goes past the kernel. This judges, routes and counts its packets, and the driver
 * only builds and posts frames:
 *
 *	count = sender_gather(s, list, room in the NIC);
 *	...envelope_write() and post each...
 *	sender_posted(s, list, posted, 0);
 *	return sender_finish(s, s->next);
 *
 * If the NIC reads payloads from the ring itself, finish with the `position` of the oldest packet
 * that it still has, and with `s->next` only when it has none.
 */
#pragma once

#include "drivers/net/netif.h"
#include "drivers/net/nic.h"

/* The first member of a tx channel's state. */
struct sender {
	struct nic_channel base;
	struct channel *channel;
	struct hops *hops;
	struct gpudx_address destination; /* port 0 if there is none */
	uint32_t max_frame;
	uint64_t next; /* the first slot that is neither posted nor dropped */
	int result;    /* of this poll so far */
};

/* A packet that may go. Nothing here but the bytes at `data` is within the tenant's reach. */
struct departure {
	const struct envelope *envelope; /* lasts until the next sender_gather() */
	uint8_t *data;                   /* as in struct tx_entry */
	uint64_t position;               /* in the ring */
	uint64_t time_ns; /* 0, or, only if the ring has a `lead_ns`, when it is to leave */
	uint32_t size;
	uint16_t port;
};

/*
 * These two block. `max_frame` is the most that the driver can post, with headers; the path's MTU
 * applies besides. Opening sets the channel's `local` and `fd`; `state` is the driver's to set.
 */
int sender_open(struct sender *s, struct netif *netif, struct channel *channel,
		const struct channel_request *request, const struct udp_options *options,
		uint32_t max_frame, struct error *error);
void sender_close(struct sender *s);

/* Whether a packet is ready, for a driver that must take a lock before it gathers. */
static inline bool sender_has_work(const struct sender *s)
{
	struct tx_entry first;

	return ring_tx_peek(&s->channel->ring, s->next, &first) != 0;
}

/* Lists the next packets, up to `max`, which may be 0, and the channel's budget. */
uint32_t sender_gather(struct sender *s, struct departure *list, uint32_t max);

/*
 * The first `count` of the list were posted, and the rest will be listed again. The interface
 * threw `refused` of those away.
 */
void sender_posted(struct sender *s, const struct departure *list, uint32_t count,
		   uint32_t refused);

/* Gives the tenant back the slots before `done`, and returns what poll() should. */
int sender_finish(struct sender *s, uint64_t done);
