/*
 * Questions to the kernel about links, routes and neighbours. Each blocks, and gives 0 or -errno.
 */
#pragma once

#include <net/ethernet.h>

#include "common/address.h"

struct nl_sock;

struct link_facts {
	uint8_t mac[ETH_ALEN];
	uint32_t mtu;
	bool ethernet, up;
	unsigned parent; /* of an 802.1Q interface, else 0 */
	uint16_t vlan;
	uint64_t missed; /* frames that the NIC had no room for */
};

struct route_facts {
	uint8_t type; /* RTN_ */
	unsigned iface;
	uint32_t mtu; /* 0 for the link's */
	struct gpudx_address source, next;
};

struct neighbour_facts {
	uint16_t state; /* NUD_ */
	bool known;
	uint8_t mac[ETH_ALEN];
};

int rtnl_ask_link(struct nl_sock *line, unsigned iface, struct link_facts *ret);

/* For questions that are rare. Free it with nl_socket_free(), which also takes a failure's NULL. */
struct nl_sock *rtnl_open(void);

/* rtnl_ask_link(), on a line of its own. */
int rtnl_ask_link_once(unsigned iface, struct link_facts *ret);

/* `from` may be NULL, and `iface` 0. */
int rtnl_ask_route(struct nl_sock *line, const struct gpudx_address *from,
		   const struct gpudx_address *to, unsigned iface, struct route_facts *ret);

/* One that the kernel has never heard of is in the state NUD_NONE. */
struct neighbour_facts rtnl_ask_neighbour(struct nl_sock *line, unsigned iface,
					  const struct gpudx_address *address);

/* Has the kernel act as if it had a packet for the neighbour: find it, or confirm it. */
int rtnl_use_neighbour(struct nl_sock *line, unsigned iface, const struct gpudx_address *address);
