/*
 * All that gpudx-bench does with DPDK, in a library that it loads if it can. A port carries UDP
 * over IPv4 to one peer, for one thread at a time. Calls that fail return why, and else NULL.
 */
#pragma once

#include <net/ethernet.h>
#include <sys/uio.h>

#include "apps/matmul/client.h"
#include "feed.h"

#define PORT_BURST 64
#define PORT_DESCRIPTORS 4096

struct port;

struct port_setup {
	const char *devargs;
	uint32_t mtu;
	in_addr_t address, peer;
	const struct ether_addr *peer_mac; /* or NULL, to ask by ARP */
};

struct dpdk_calls {
	/* Once. */
	const char *(*start)(int argc, char **argv);

	const char *(*open)(const struct port_setup *setup, struct port **ret);
	void (*close)(struct port *port);

	/* Repeat it until the link is up and the peer has answered. */
	bool (*reach)(struct port *port);

	/* Lends up to PORT_BURST payloads until the next call, and answers ARP. */
	unsigned (*receive)(struct port *port, struct iovec *payloads);

	/* Copies a datagram into the next burst. */
	void (*queue)(struct port *port, const struct iovec *parts, unsigned count);
	void (*flush)(struct port *port);

	/* Sends a burst of what the feed allows. */
	void (*send_feed)(struct port *port, struct feed *feed);

	/* gpudx-matmul's own client, with a port in place of its socket. One at a time. */
	int (*client_open)(struct port *port, const struct matmul_options *options,
			   struct matmul_client **ret);
	__typeof__(matmul_close) *client_close;
	__typeof__(matmul_submit) *client_submit;
	__typeof__(matmul_wait) *client_wait;
	__typeof__(matmul_stats) *client_stats;
	__typeof__(matmul_last_error) *client_error;
};

/* What a port holds for certain, as gpudx-matmul's windows count it. */
static inline uint32_t port_window(uint32_t mtu)
{
	return 400 * (mtu + 1024);
}
