/*
 * A device of the dpdk driver. Its own thread, the steward, starts the port, carries frames to and
 * from the kernel, follows the link, and watches the shared queues while no worker does.
 */
#pragma once

#include "drivers/dpdk/port.h"
#include "drivers/dpdk/tap.h"
#include "drivers/net/netif.h"
#include "drivers/net/sorter.h"

#define MAX_GROUPS 128 /* multicast addresses in a port's filter; with more, it takes all */

/* Frames for the kernel wait by kind, so that a stream to a closed port cannot starve ARP. */
enum stray_kind {
	STRAY_UDP,
	STRAY_OTHER,
	STRAY_KINDS,
};

struct adapter {
	const struct device *device;
	struct tap tap;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool was_tried, is_ready; /* under `lock`, like the next two */
	struct error failure;
	unsigned holders;
	struct device_status status; /* the steward writes it, and any thread reads */

	/* The rest holds from adapter_hold() to adapter_release(). */
	struct port port;
	struct netif *netif;
	bool is_watched; /* the steward sleeps until the port interrupts, so workers may too */
	unsigned senders;
	struct {
		_Alignas(64) struct turn turn;
	} tx[MAX_SHARED_QUEUES + 1];

	/* Under the port's `control`. */
	struct rule *rules;
	struct rte_ether_addr groups[MAX_GROUPS];
	unsigned group_count;

	pthread_mutex_t owning; /* for queues that own a hardware queue to come and go */
	struct owner *owners;

	/* With the sorter's turn. */
	struct sorter sorter;
	_Alignas(64) uint64_t polls, frames, strays_dropped; /* any thread reads these */
	uint16_t next_queue;
	struct rte_ring *strays[STRAY_KINDS]; /* of mbufs; the steward takes them */
	uint8_t joined[SORTER_BURST][SORTER_MAX_FRAME];
};

/* keys.c */
extern const struct driver_key dpdk_keys[];
int dpdk_check(const struct device *device, struct error *error);
/* With an `mtu` of 0 if none is set. */
struct port_spec dpdk_spec(const struct device *device);

/* steward.c */
/* On the control thread. Returns NULL only for want of memory. */
struct adapter *adapter_start(const struct device *device);
/* Waits for the first try at starting the port, and keeps it from being closed. */
int adapter_hold(struct adapter *a, struct error *error);
void adapter_release(struct adapter *a);

/* filters.c */
int filters_grant(struct sorter *sorter, const struct gpudx_address *to, struct error *error);
void filters_revoke(struct sorter *sorter, const struct gpudx_address *to);
/* Around a restart, with the port's `control`. Restoring returns whether it could. */
void filters_withdraw(struct adapter *a);
bool filters_restore(struct adapter *a);
/* Opens the port to the groups that the kernel has joined on the TAP, and to no others. */
void filters_follow_joins(struct adapter *a);

/* rx.c and tx.c: channels whose payloads are copied. */
int sorted_rx_open(struct adapter *a, struct channel *channel,
		   const struct channel_request *request, const struct udp_options *options,
		   struct error *error);
int sorted_tx_open(struct adapter *a, struct channel *channel,
		   const struct channel_request *request, const struct udp_options *options,
		   struct error *error);
int sorted_rx_poll(struct channel *channel);
int sorted_tx_poll(struct channel *channel);
void sorted_rx_refresh(struct channel *channel);
/* These two return the adapter that the channel held. */
struct adapter *sorted_rx_close(struct channel *channel);
struct adapter *sorted_tx_close(struct channel *channel);
/* With the turn. */
void sorted_rx_flush(struct sorter *sorter);
