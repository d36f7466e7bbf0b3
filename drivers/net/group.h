/* Multicast groups. The kernel speaks IGMP and MLD, and opens the NIC's filter, for a socket. */
#pragma once

#include <net/ethernet.h>

#include "common/address.h"
#include "common/error.h"

/*
 * Makes a UDP socket of the group's family a member until it is closed. It need not be bound.
 * `iface` may be 0 for the route's, and `source` NULL for any sender.
 */
int group_join(int fd, unsigned iface, const struct gpudx_address *group,
	       const struct gpudx_address *source, struct error *error);

/* RFC 1112, section 6.4, and RFC 2464, section 7. */
static inline void group_mac(const struct gpudx_address *group, uint8_t mac[ETH_ALEN])
{
	mac[0] = mac[1] = 0x33;
	memcpy(mac + 2, group->ip + 12, 4);
	if (address_is_v4(group)) {
		mac[0] = 0x01;
		mac[1] = 0x00;
		mac[2] = 0x5e;
		mac[3] &= 0x7f;
	}
}
