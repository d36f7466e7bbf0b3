/*
 * Sorts the frames of a port whose hardware queues carry every tenant's packets, and copies their
 * payloads into rings. Any rx queue's poll sorts for all. Its own datagrams go straight to its ring
 * and the others' to their inboxes, so a ring is only ever written by its own poll:
 *
 *	if (receiver_begin(r) < 0)
 *		return -EPROTO;
 *	if (turn_try(&sorter->turn)) {
 *		count = ...take frames from the NIC...;
 *		unclaimed = sorter_sort(sorter, r, frames, count);
 *		turn_end(&sorter->turn);
 *	}
 *	return receiver_end(r) || count ? POLL_BUSY : POLL_BLOCKED;
 */
#pragma once

#include <pthread.h>

#include "dataplane/lanes.h"
#include "drivers/net/inbox.h"
#include "drivers/net/nic.h"
#include "drivers/net/turn.h"

#define SORTER_BURST 64U
#define SORTER_MAX_FRAME INBOX_LARGEST /* a datagram in a longer one is DROP_TOO_LARGE */

/* As it was on the wire, with any VLAN tag, in memory that no tenant maps. */
struct nic_frame {
	const uint8_t *data;
	uint32_t size;    /* of the whole frame */
	uint16_t missing; /* how much of its end is not at `data`; any is DROP_TOO_LARGE */
	bool is_verified; /* the NIC found the IP and UDP checksums good */
	uint64_t time_ns; /* the NIC's, on CLOCK_REALTIME, or 0 for now */
};

struct sorter;

/* Each is optional, and is called off the workers, by one thread at a time. */
struct sorter_ops {
	/* Has frames for an address and port come here. Queues may hold the same grant. */
	int (*grant)(struct sorter *sorter, const struct gpudx_address *to, struct error *error);
	void (*revoke)(struct sorter *sorter, const struct gpudx_address *to);
	/* With the turn: sorts, for no `self`, what has arrived so far. A sender need not stop. */
	void (*flush)(struct sorter *sorter);
};

/* Part of a driver's port. It starts as zeros, and the driver sets the first four. */
struct sorter {
	const struct sorter_ops *ops;
	unsigned iface;
	bool is_virtual; /* a peer on this host leaves its checksums unfinished */
	bool is_polled;  /* no queue sleeps on a descriptor, so receivers have no bells */

	/* To change the chains, hold both locks; to read them, either. */
	struct turn turn; /* also for the hardware queues, and for putting into inboxes */
	pthread_mutex_t changing;
	uint32_t serial;
	struct receiver *receivers[UINT16_MAX + 1]; /* chains, by UDP port */
};

/* The first member of an rx channel's state. */
struct receiver {
	struct nic_channel base;
	struct sorter *sorter;
	struct receiver *next; /* on the same UDP port */
	struct udp_options options;
	uid_t user;
	uint32_t serial;
	int bell; /* an eventfd that says that the inbox has mail, or -1 */
	struct inbox *inbox;
	uint64_t drops[DROP_CAUSES]; /* added to with the turn; refreshing passes them on */
	uint32_t grant_count;
	struct gpudx_address grants[MAX_ADDRESSES];

	/* Its own worker's. Payloads are packed from `start` to `cursor`, in a lane's buffer. */
	struct ring *ring;
	uint64_t tail;
	uint32_t start, cursor, end;
	uint32_t usual_v4; /* the last IPv4 destination that it took, or 0 */
	struct lanes lanes;
};

/*
 * These two block. `r` starts as zeros. Opening sets the channel's `local` and `burst_bytes`, the
 * latter for a NIC that holds `nic_frames`; `state` and `fd` are the driver's to set.
 */
int receiver_open(struct receiver *r, struct sorter *sorter, struct channel *channel,
		  const struct udp_options *options, uid_t user, uint32_t nic_frames,
		  struct error *error);
void receiver_close(struct receiver *r);

/* For refresh(). `nic_drops` is how many frames the port has lost since this queue opened. */
void receiver_refresh(struct receiver *r, uint64_t nic_drops);

static inline bool receiver_has_mail(const struct receiver *r)
{
	return inbox_peek(r->inbox);
}

/* Takes back released slots, and moves mail into them. Returns 0 or -EPROTO. */
int receiver_begin(struct receiver *r);

/* Publishes what has been delivered, and returns whether there was any. */
bool receiver_end(struct receiver *r);

/*
 * With the turn: sorts up to SORTER_BURST frames, which are then the driver's again. `self` is the
 * queue being polled, or NULL. Returns a bit for each frame that was meant for no queue.
 */
uint64_t sorter_sort(struct sorter *sorter, struct receiver *self, const struct nic_frame *frames,
		     uint32_t count);
