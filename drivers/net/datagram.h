/*
 * Judges a frame from a NIC: a queue takes whole UDP datagrams with no IP options or extension
 * headers, under one VLAN tag at most. Only datagram_is_intact() reads a payload.
 */
#pragma once

#include <endian.h>

#include "common/address.h"
#include "dataplane/counters.h"
#include "dataplane/headers.h"
#include "drivers/net/checksum.h"

/* A frame that a queue takes has no more than this before its payload. */
#define DATAGRAM_MAX_HEADERS (ETHERNET_BYTES + VLAN_BYTES + IPV6_BYTES + UDP_BYTES)

struct datagram {
	struct gpudx_address from, to; /* with no scope */
	uint32_t offset;               /* of the payload in the frame */
	uint32_t size;                 /* of the payload, without the frame's padding */
	uint16_t vlan;                 /* 0 if there is no tag */
	uint16_t checksum;             /* as it lies in the UDP header */
};

/* datagram_parse() without its short cuts. */
enum drop_cause datagram_parse_any(const uint8_t *frame, uint32_t kept, uint32_t size,
				   struct datagram *ret);

static inline void datagram_read_udp(const uint8_t *frame, uint32_t at, struct datagram *d)
{
	d->from.port = load_be16(frame + at);
	d->to.port = load_be16(frame + at + 2);
	d->size = load_be16(frame + at + 4) - (uint32_t)UDP_BYTES;
	memcpy(&d->checksum, frame + at + 6, 2);
	d->offset = at + UDP_BYTES;
}

static inline void datagram_read_v4(const uint8_t *bytes, struct gpudx_address *a)
{
	memcpy(a->ip, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
	memcpy(a->ip + 12, bytes, 4);
	a->scope = 0;
}

static inline bool datagram_is_plain_v4(const uint8_t *ip, uint32_t room)
{
	uint32_t length = load_be16(ip + 2);

	return ip[0] == 0x45 && ip[9] == IPPROTO_UDP &&
	       !(load_be16(ip + 6) & (IPV4_MORE_FRAGMENTS | IPV4_OFFSET)) && length <= room &&
	       length >= IPV4_BYTES + UDP_BYTES &&
	       length - IPV4_BYTES == load_be16(ip + IPV4_BYTES + 4) &&
	       checksum_fold(checksum_words(ip, IPV4_BYTES)) == 0xffff;
}

static inline bool datagram_is_plain_v6(const uint8_t *ip, uint32_t room)
{
	uint32_t length = load_be16(ip + 4);

	/* An IPv4 address in an IPv6 header would pass for one that came by IPv4. */
	return ip[0] >> 4 == 6 && ip[6] == IPPROTO_UDP && length >= UDP_BYTES &&
	       length + IPV6_BYTES <= room && length == load_be16(ip + IPV6_BYTES + 4) &&
	       load_be16(ip + IPV6_BYTES + 6) && load_be16(ip + 8) && load_be16(ip + 24);
}

/*
 * The frame has `size` bytes, of which the first `kept`, at most `size`, may be read. Returns
 * DROP_NONE, or the cause of refusal. Even then `to` holds as much as the frame told and zeros for
 * the rest, so that the drop can be put down to a queue.
 */
static inline enum drop_cause datagram_parse(const uint8_t *frame, uint32_t kept, uint32_t size,
					     struct datagram *ret)
{
	uint32_t at = ETHERNET_BYTES;
	const uint8_t *ip;
	uint16_t type;

	if (kept < ETHERNET_BYTES + IPV4_BYTES + UDP_BYTES)
		return datagram_parse_any(frame, kept, size, ret);
	type = load_be16(frame + at - 2);
	ret->vlan = 0;
	if (type == ETHER_TYPE_VLAN) {
		ret->vlan = load_be16(frame + at) & VLAN_ID;
		type = load_be16(frame + at + 2);
		at += VLAN_BYTES;
	}
	ip = frame + at;

	if (type == ETHER_TYPE_IPV4 && kept >= at + IPV4_BYTES + UDP_BYTES &&
	    datagram_is_plain_v4(ip, size - at)) {
		datagram_read_v4(ip + 12, &ret->from);
		datagram_read_v4(ip + 16, &ret->to);
		datagram_read_udp(frame, at + IPV4_BYTES, ret);
		return DROP_NONE;
	}
	if (type == ETHER_TYPE_IPV6 && kept >= at + IPV6_BYTES + UDP_BYTES &&
	    datagram_is_plain_v6(ip, size - at)) {
		memcpy(ret->from.ip, ip + 8, 16);
		memcpy(ret->to.ip, ip + 24, 16);
		ret->from.scope = ret->to.scope = 0;
		datagram_read_udp(frame, at + IPV6_BYTES, ret);
		return DROP_NONE;
	}
	return datagram_parse_any(frame, kept, size, ret);
}

/*
 * Verifies the UDP checksum, for a NIC that does not; a failure is DROP_BAD_CHECKSUM. A kernel
 * leaves the sum for hardware to finish, and over veth or virtio none does: `unfinished` takes
 * that.
 */
bool datagram_is_intact(const struct datagram *d, const void *payload, bool unfinished);
