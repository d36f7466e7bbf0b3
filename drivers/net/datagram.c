#include "drivers/net/datagram.h"

static bool is_v4(const uint8_t *ip)
{
	return ip[0] >> 4 == 4;
}

static uint32_t ip_header_bytes(const uint8_t *ip)
{
	return is_v4(ip) ? (ip[0] & 0xfU) * 4 : IPV6_BYTES;
}

/* Where a packet that was not followed as far as UDP would have its port, or 0. */
static uint16_t likely_port(const struct headers *h, enum carried carried, const uint8_t *end)
{
	const uint8_t *ip = h->ip, *udp = ip;
	uint32_t skip = ip_header_bytes(ip);
	bool has_udp = is_v4(ip) ? ip[9] == IPPROTO_UDP && !(load_be16(ip + 6) & IPV4_OFFSET) &&
					   skip >= IPV4_BYTES
				 : ip[6] == IPPROTO_UDP;

	if (carried == CARRIES_FRAGMENT) {
		has_udp = h->fragment.protocol == IPPROTO_UDP && !h->fragment.offset;
		udp = h->payload.data;
		skip = 0;
	}
	return has_udp && end - udp >= skip + 4 ? load_be16(udp + skip + 2) : 0;
}

/* Captures hold all sorts of framing, which the parser follows and a queue does not take. */
static bool is_framed_plainly(const uint8_t *frame, const struct headers *h)
{
	ptrdiff_t at = h->ip - frame;

	if (at != ETHERNET_BYTES && (at != ETHERNET_BYTES + VLAN_BYTES ||
				     load_be16(frame + ETHERNET_BYTES - 2) != ETHER_TYPE_VLAN))
		return false;
	if (is_v4(h->ip))
		return load_be16(h->ip - 2) == ETHER_TYPE_IPV4;
	return load_be16(h->ip - 2) == ETHER_TYPE_IPV6 && !address_is_v4(&h->from) &&
	       !address_is_v4(&h->to);
}

enum drop_cause datagram_parse_any(const uint8_t *frame, uint32_t kept, uint32_t size,
				   struct datagram *ret)
{
	struct headers h = { .flaw = DROP_STRAY };
	enum carried carried = headers_from_ethernet((struct extent){ frame, kept, size }, &h);
	uint32_t at;

	*ret = (struct datagram){ 0 };
	if (!h.ip)
		return carried == CARRIES_OTHER ? h.flaw : DROP_STRAY;
	if (!is_framed_plainly(frame, &h))
		return DROP_STRAY;
	at = (uint32_t)(h.ip - frame);
	ret->vlan = at > ETHERNET_BYTES ? load_be16(frame + ETHERNET_BYTES) & VLAN_ID : 0;
	ret->from = h.from;
	ret->to = h.to;
	if (!h.to.port)
		ret->to.port = likely_port(&h, carried, frame + kept);

	if (carried == CARRIES_OTHER)
		return h.flaw;
	if (is_v4(h.ip) && checksum_fold(checksum_bytes(h.ip, ip_header_bytes(h.ip))) != 0xffff)
		return DROP_BAD_CHECKSUM;
	if (carried == CARRIES_FRAGMENT)
		return DROP_FRAGMENT;
	if (is_v4(h.ip) ? ip_header_bytes(h.ip) != IPV4_BYTES : h.ip[6] != IPPROTO_UDP)
		return DROP_IP_OPTIONS;
	at += ip_header_bytes(h.ip);
	if (kept < at + UDP_BYTES)
		return DROP_RUNT;
	datagram_read_udp(frame, at, ret);
	return ret->checksum || is_v4(h.ip) ? DROP_NONE : DROP_BAD_CHECKSUM;
}

bool datagram_is_intact(const struct datagram *d, const void *payload, bool unfinished)
{
	uint16_t length = htobe16((uint16_t)(d->size + UDP_BYTES));
	uint64_t sum;

	if (!d->checksum)
		return true;
	/* The words before an IPv4 address sum to 0xffff, which is zero in this arithmetic. */
	sum = checksum_words(d->from.ip, 16) + checksum_words(d->to.ip, 16) + htobe16(IPPROTO_UDP) +
	      length;
	if (unfinished && checksum_fold(sum) == d->checksum)
		return true;
	sum += (uint64_t)htobe16((uint16_t)d->from.port) + htobe16((uint16_t)d->to.port) + length +
	       d->checksum;
	return checksum_fold(sum + checksum_bytes(payload, d->size)) == 0xffff;
}
