/* Where a user may send. Plain data, so that a worker can keep a copy of its own. */
#pragma once

#include "common/address.h"

#define MAX_DESTINATIONS 64

/* An IPv4 prefix is kept as ::ffff:a.b.c.d, with 96 more bits in its mask. */
struct destination {
	uint64_t ip[2],
		mask[2]; /* as the bytes lie in an address; `ip` has no bit outside `mask` */
	uint16_t first_port, last_port;
	bool v4;
};

/* All zeros allows nothing. */
struct destinations {
	bool any;
	uint32_t count;
	struct destination list[MAX_DESTINATIONS];
};

/*
 * An IPv6 prefix, even ::/0, never covers an IPv4 address. Only `any` covers 0.0.0.0 and ::, which
 * the kernel replaces with an address of this host. `peer` must be a copy that no tenant can write.
 */
static inline bool destinations_allow(const struct destinations *d,
				      const struct gpudx_address *peer)
{
	uint64_t ip[2];
	bool v4;

	if (d->any)
		return true;
	if (address_is_any(peer))
		return false;
	v4 = address_is_v4(peer);
	memcpy(ip, peer->ip, sizeof(ip));
	for (const struct destination *r = d->list; r < d->list + d->count; r++)
		if ((ip[1] & r->mask[1]) == r->ip[1] && (ip[0] & r->mask[0]) == r->ip[0] &&
		    r->v4 == v4 && peer->port >= r->first_port && peer->port <= r->last_port)
			return true;
	return false;
}
