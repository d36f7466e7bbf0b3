/* The xdp driver's two kinds of channel. */
#pragma once

#include "dataplane/lanes.h"
#include "drivers/driver.h"
#include "drivers/socket/endpoint.h"
#include "drivers/xdp/inbox.h"
#include "drivers/xdp/port.h"

#define MAX_ADDRESSES 64 /* of an interface, that a wildcard stands for */

/* The first member of each state. */
struct xdp_channel {
	struct port *port;
	struct endpoint *endpoint; /* keeps the UDP port from other programs, and joins the group */
};

struct receiver {
	struct xdp_channel base;
	struct receiver *next; /* on the same UDP port */
	struct udp_options options;
	uid_t user;
	int bell; /* an eventfd: the inbox has mail */
	struct inbox *inbox;
	uint64_t drops[DROP_CAUSES]; /* added to with the rx_turn; refresh passes them on */
	uint64_t port_drops_before;
	uint32_t grant_count;
	struct gpudx_address grants[MAX_ADDRESSES];

	/* Its own worker's. Payloads are packed from `start` to `cursor`, in a lane's buffer. */
	struct ring *ring;
	uint64_t tail;
	uint32_t start, cursor, end;
	uint32_t next_queue, busy_polls;
	uint64_t quiet_since, gather_until;
	struct lanes lanes;
	uint64_t pages[];
};

/* Each takes over the caller's reference to `port`, if it succeeds. */
int xdp_rx_open(struct port *port, struct channel *channel, const struct udp_options *options,
		uid_t user, struct error *error);
int xdp_tx_open(struct port *port, struct channel *channel, const struct udp_options *options,
		const struct xdp_channel *from, struct error *error);

int xdp_rx_poll(struct channel *channel);
int xdp_tx_poll(struct channel *channel);
void xdp_rx_refresh(struct channel *channel);
void xdp_rx_close(struct channel *channel);
void xdp_tx_close(struct channel *channel);

/* Adds the port's sockets to an epoll set, or takes them out. Returns whether it could. */
bool xdp_rx_watch(const struct port *port, int epoll, bool on);

/* With the rx_turn, off the workers: sorts what has arrived so far into inboxes. */
void xdp_rx_flush(const struct port *port);

/* The interface's addresses, with no port. Returns how many it stored. */
unsigned xdp_addresses(unsigned iface, struct gpudx_address ret[MAX_ADDRESSES]);
