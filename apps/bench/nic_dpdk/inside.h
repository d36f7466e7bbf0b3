/* What the library's files share. */
#pragma once

#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include "calls.h"

#define EXPORTED __attribute__((visibility("default")))

struct headers {
	struct rte_ether_hdr ethernet;
	struct rte_ipv4_hdr ip;
	struct rte_udp_hdr udp;
} __attribute__((packed, aligned(2)));

/* packets.c */

/* All but the MAC addresses. IPv4 lets a datagram go without a checksum, and these do. */
void headers_write(struct headers *headers, in_addr_t from, in_addr_t to, size_t payload);

/* How many packets may be made now, from number `*next` on. */
unsigned feed_allows(const struct feed *feed, unsigned most, uint32_t *next);

/* Makes packets in fresh mbufs, and moves the feed on. */
void feed_make(struct feed *feed, uint32_t next, const struct rte_ether_hdr *ethernet,
	       struct rte_mbuf **mbufs, unsigned count);

/* port.c */

uint32_t port_mtu(const struct port *port);
unsigned port_receive(struct port *port, struct iovec *payloads);
void port_queue(struct port *port, const struct iovec *parts, unsigned count);
void port_flush(struct port *port);

/* link.c */

int client_open(struct port *port, const struct matmul_options *options,
		struct matmul_client **ret);
