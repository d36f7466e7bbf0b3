#include "dataplane/headers.h"

#include "common/address.h"

#define EXTENSION_BYTES 8 /* the least */

/* Leaves out what follows a packet in its frame: padding, a checksum, a switch's trailer. */
static bool trim(struct extent *e, uint32_t size)
{
	if (size > e->size)
		return false;
	*e = (struct extent){ e->data, MIN(e->kept, size), size };
	return true;
}

static enum carried flawed(struct headers *h, enum drop_cause flaw)
{
	h->flaw = flaw;
	return CARRIES_OTHER;
}

static enum carried from_udp(struct extent e, struct headers *h)
{
	if (e.size < UDP_BYTES)
		return flawed(h, DROP_RUNT);
	if (e.kept < UDP_BYTES) {
		h->payload = (struct extent){ e.data, 0, e.size };
		return CARRIES_UDP;
	}
	h->from.port = load_be16(e.data);
	h->to.port = load_be16(e.data + 2);
	if (!trim(&e, load_be16(e.data + 4)) || !extent_skip(&e, UDP_BYTES))
		return flawed(h, DROP_BAD_LENGTH);
	h->payload = e;
	return CARRIES_UDP;
}

/* The length of an extension header, or 0 if the protocol is not one that we can step over. */
static uint32_t extension_bytes(uint8_t protocol, uint8_t length, const struct headers *h)
{
	if (protocol == IPPROTO_AH)
		return (length + 2U) * 4;
	if (address_is_v4(&h->to))
		return 0;
	if (protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	    protocol == IPPROTO_DSTOPTS)
		return (length + 1U) * 8;
	return protocol == IPPROTO_FRAGMENT ? EXTENSION_BYTES : 0;
}

static enum carried from_fragment(struct fragment fragment, struct extent e, struct headers *h)
{
	if (fragment.protocol != IPPROTO_UDP && !extension_bytes(fragment.protocol, 0, h))
		return CARRIES_OTHER;
	h->fragment = fragment;
	h->payload = e;
	return CARRIES_FRAGMENT;
}

enum carried headers_from_protocol(uint8_t protocol, struct extent rest, struct headers *h)
{
	while (protocol != IPPROTO_UDP) {
		const uint8_t *p = rest.data;
		uint32_t bytes =
			rest.kept < EXTENSION_BYTES ? 0 : extension_bytes(protocol, p[1], h);

		if (!bytes || !extent_skip(&rest, bytes))
			return CARRIES_OTHER;
		if (protocol == IPPROTO_FRAGMENT) {
			struct fragment f = { .id = (uint32_t)load_be16(p + 4) << 16 |
						    load_be16(p + 6),
					      .offset = load_be16(p + 2) & ~7U,
					      .protocol = p[0],
					      .last = !(p[3] & 1) };

			if (f.offset || !f.last)
				return from_fragment(f, rest, h);
		}
		protocol = p[0];
	}
	return from_udp(rest, h);
}

static enum carried from_ipv4(struct extent e, struct headers *h)
{
	const uint8_t *p = e.data;
	uint32_t bytes = (p[0] & 0xfU) * 4;
	uint16_t place = load_be16(p + 6);

	h->ip = p;
	h->from = h->to = (struct gpudx_address){ .ip = { [10] = 0xff, 0xff } };
	memcpy(h->from.ip + 12, p + 12, 4);
	memcpy(h->to.ip + 12, p + 16, 4);
	if (bytes < IPV4_BYTES || !trim(&e, load_be16(p + 2)) || !extent_skip(&e, bytes))
		return flawed(h, DROP_BAD_LENGTH);
	if (!(place & (IPV4_MORE_FRAGMENTS | IPV4_OFFSET)))
		return headers_from_protocol(p[9], e, h);
	return from_fragment((struct fragment){ .id = load_be16(p + 4),
						.offset = (place & IPV4_OFFSET) * 8U,
						.protocol = p[9],
						.last = !(place & IPV4_MORE_FRAGMENTS) },
			     e, h);
}

static enum carried from_ipv6(struct extent e, struct headers *h)
{
	const uint8_t *p = e.data;

	if (!extent_skip(&e, IPV6_BYTES))
		return flawed(h, DROP_RUNT);
	h->ip = p;
	h->from = h->to = (struct gpudx_address){ 0 };
	memcpy(h->from.ip, p + 8, 16);
	memcpy(h->to.ip, p + 24, 16);
	if (!trim(&e, load_be16(p + 4)))
		return flawed(h, DROP_BAD_LENGTH);
	return headers_from_protocol(p[6], e, h);
}

enum carried headers_from_ip(struct extent packet, struct headers *ret)
{
	if (packet.kept < IPV4_BYTES)
		return flawed(ret, DROP_RUNT);
	if (packet.data[0] >> 4 == 4)
		return from_ipv4(packet, ret);
	return packet.data[0] >> 4 == 6 ? from_ipv6(packet, ret) : CARRIES_OTHER;
}

/* 802.1Q, 802.1ad, and what switches used for QinQ before that. */
static bool is_vlan(uint16_t type)
{
	return type == ETHER_TYPE_VLAN || type == 0x88a8 || type == 0x9100;
}

enum carried headers_from_ether_type(uint16_t type, struct extent rest, struct headers *ret)
{
	while (is_vlan(type) && extent_skip(&rest, VLAN_BYTES))
		type = load_be16(rest.data - 2);
	if (type == ETHER_TYPE_IPV4 || type == ETHER_TYPE_IPV6)
		return headers_from_ip(rest, ret);
	if (type != ETHER_TYPE_ECPRI)
		return CARRIES_OTHER;
	*ret = (struct headers){ .payload = rest };
	return CARRIES_ECPRI;
}

enum carried headers_from_ethernet(struct extent frame, struct headers *ret)
{
	if (!extent_skip(&frame, ETHERNET_BYTES))
		return flawed(ret, DROP_RUNT);
	return headers_from_ether_type(load_be16(frame.data - 2), frame, ret);
}
