/* Finds the payload in a frame from a capture or a NIC. Checksums are not verified. */
#pragma once

#include <endian.h>
#include <string.h>

#include <gpudx/packet.h>

#include "dataplane/counters.h"

#define ETHER_TYPE_IPV4 0x0800
#define ETHER_TYPE_IPV6 0x86dd
#define ETHER_TYPE_ECPRI 0xaefe
#define ETHER_TYPE_VLAN 0x8100

#define ETHERNET_BYTES 14
#define VLAN_BYTES 4
#define IPV4_BYTES 20
#define IPV6_BYTES 40
#define UDP_BYTES 8

#define VLAN_ID 0x0fff
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_OFFSET 0x1fff

/* A capture may have kept fewer bytes than there were. */
struct extent {
	const uint8_t *data;
	uint32_t kept;
	uint32_t size;
};

enum carried {
	CARRIES_OTHER, /* or makes no sense */
	CARRIES_UDP,
	CARRIES_FRAGMENT, /* of what may be a UDP datagram */
	CARRIES_ECPRI,
};

struct headers {
	struct gpudx_address from, to; /* a port that is not known is 0 */
	struct extent payload;         /* only its `kept` bytes may be read */
	struct fragment {
		uint32_t id;
		uint32_t offset; /* bytes */
		uint8_t protocol;
		bool last;
	} fragment;

	/* These two are left alone unless the parser has something to say. */
	const uint8_t *ip;    /* the IP header, once its fixed part and the addresses are read */
	enum drop_cause flaw; /* with CARRIES_OTHER: a runt, or a bad length */
};

static inline uint16_t load_be16(const uint8_t *p)
{
	uint16_t word;

	memcpy(&word, p, sizeof(word));
	return be16toh(word);
}

/* Steps over a header, if all of it was kept. */
static inline bool extent_skip(struct extent *e, uint32_t bytes)
{
	if (bytes > e->kept)
		return false;
	*e = (struct extent){ e->data + bytes, e->kept - bytes, e->size - bytes };
	return true;
}

/* Each starts at another layer, and needs `kept` to be at most `size`. */
enum carried headers_from_ethernet(struct extent frame, struct headers *ret);
enum carried headers_from_ether_type(uint16_t type, struct extent rest, struct headers *ret);
enum carried headers_from_ip(struct extent packet, struct headers *ret);

/* Goes on past the IP header, as after reassembly. `h` holds the addresses. */
enum carried headers_from_protocol(uint8_t protocol, struct extent rest, struct headers *h);
