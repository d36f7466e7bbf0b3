#include "drivers/net/envelope.h"

#define IPV4_DONT_FRAGMENT 0x4000

static void store_sum(uint8_t *p, uint16_t sum)
{
	memcpy(p, &sum, 2);
}

static void store_be16(uint8_t *p, uint32_t value)
{
	store_sum(p, htobe16((uint16_t)value));
}

void envelope_init(struct envelope *e, const struct envelope_spec *spec)
{
	uint8_t *ip = e->bytes + ETHERNET_BYTES, *udp;

	*e = (struct envelope){ .v4 = address_is_v4(&spec->to) };
	memcpy(e->bytes, spec->to_mac, ETH_ALEN);
	memcpy(e->bytes + ETH_ALEN, spec->from_mac, ETH_ALEN);
	if (spec->vlan) {
		store_be16(ip - 2, ETHER_TYPE_VLAN);
		store_be16(ip, spec->vlan);
		ip += VLAN_BYTES;
	}
	store_be16(ip - 2, e->v4 ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6);
	if (e->v4) {
		/* What cannot be fragmented needs no identification (RFC 6864). */
		ip[0] = 0x45;
		store_be16(ip + 6, IPV4_DONT_FRAGMENT);
		ip[8] = spec->ttl;
		ip[9] = IPPROTO_UDP;
		memcpy(ip + 12, spec->from.ip + 12, 4);
		memcpy(ip + 16, spec->to.ip + 12, 4);
		e->ip_sum = checksum_fold(checksum_words(ip, IPV4_BYTES));
		udp = ip + IPV4_BYTES;
	} else {
		ip[0] = 0x60;
		ip[6] = IPPROTO_UDP;
		ip[7] = spec->ttl;
		memcpy(ip + 8, spec->from.ip, 16);
		memcpy(ip + 24, spec->to.ip, 16);
		udp = ip + IPV6_BYTES;
	}
	store_be16(udp, spec->from.port);
	e->address_sum = checksum_fold(checksum_words(spec->from.ip, 16) +
				       checksum_words(spec->to.ip, 16) + htobe16(IPPROTO_UDP));
	e->size = (uint8_t)(udp + UDP_BYTES - e->bytes);
}

void envelope_write(const struct envelope *e, uint8_t *headers, uint16_t port, uint32_t size)
{
	uint8_t *udp = headers + e->size - UDP_BYTES;
	size_t tail = e->size - 34U;

	/* Two copies of a fixed size, which overlap, cover any envelope with no call. */
	memcpy(headers, e->bytes, 32);
	memcpy(headers + tail, e->bytes + tail, 34);
	store_be16(udp + 2, port);
	store_be16(udp + 4, size + UDP_BYTES);
	if (e->v4) {
		uint8_t *ip = udp - IPV4_BYTES;
		uint16_t length = htobe16((uint16_t)(size + IPV4_BYTES + UDP_BYTES));

		store_sum(ip + 2, length);
		store_sum(ip + 10, (uint16_t)~checksum_fold((uint64_t)e->ip_sum + length));
	} else {
		store_be16(udp - IPV6_BYTES + 4, size + UDP_BYTES);
	}
}

static uint64_t word_at(const uint8_t *p)
{
	uint16_t word;

	memcpy(&word, p, 2);
	return word;
}

void envelope_seal(const struct envelope *e, uint8_t *headers, uint64_t payload_sum)
{
	uint8_t *udp = headers + e->size - UDP_BYTES;
	uint16_t sum = (uint16_t)~checksum_fold(payload_sum + e->address_sum + word_at(udp) +
						word_at(udp + 2) + 2 * word_at(udp + 4));

	store_sum(udp + 6, sum ? sum : 0xffff);
}

void envelope_seal_for_offload(const struct envelope *e, uint8_t *headers)
{
	uint8_t *udp = headers + e->size - UDP_BYTES;

	store_sum(udp + 6, checksum_fold(e->address_sum + word_at(udp + 4)));
}
