/*
 * A stream's frames have nearly the same headers, so one that was parsed and accepted vouches for
 * those that match it. Nothing is taken from a matching frame, so a tenant may be rewriting it.
 */
#pragma once

#include "drivers/net/datagram.h"

#define PRECEDENT_BYTES 64 /* this many can be read of every frame, whatever its size */

typedef uint64_t precedent_part __attribute__((vector_size(16)));

struct precedent {
	uint8_t bytes[PRECEDENT_BYTES], mask[PRECEDENT_BYTES];
	struct datagram d;
};

/*
 * What the NIC vouches for may differ from frame to frame. `headers` is the copy that was parsed.
 */
static inline void precedent_set(struct precedent *p, const uint8_t *headers,
				 const struct datagram *d, bool is_ip_verified,
				 bool is_udp_verified)
{
	uint8_t *ip = p->mask + d->offset - UDP_BYTES - IPV4_BYTES;

	memcpy(p->bytes, headers, PRECEDENT_BYTES);
	memset(p->mask, 0, PRECEDENT_BYTES);
	memset(p->mask, 0xff, d->offset - (is_udp_verified ? 2 : 0));
	if (is_ip_verified && address_is_v4(&d->to))
		ip[4] = ip[5] = ip[10] = ip[11] = 0; /* the id and the checksum */
	p->d = *d;
}

static inline bool precedent_covers(const struct precedent *p, const uint8_t *frame)
{
	precedent_part differ = { 0 }, theirs, ours, mask;

#pragma GCC unroll 4
	for (unsigned at = 0; at < PRECEDENT_BYTES; at += sizeof(differ)) {
		memcpy(&theirs, frame + at, sizeof(theirs));
		memcpy(&ours, p->bytes + at, sizeof(ours));
		memcpy(&mask, p->mask + at, sizeof(mask));
		differ |= (theirs ^ ours) & mask;
	}
	return !(differ[0] | differ[1]);
}
