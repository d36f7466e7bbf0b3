/* Checksums from RFCs 768, 791 and 8200, sharing nothing with the driver's. */
#include <netinet/in.h>

#include "tests/models/verbs/model.h"

struct layout {
	bool v4;
	uint32_t ip, udp, length;
};

static uint32_t half(const uint8_t *p)
{
	return (uint32_t)p[0] << 8 | p[1];
}

static uint32_t add(uint32_t sum, const uint8_t *bytes, uint32_t size)
{
	for (uint32_t i = 0; i < size; i++)
		sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

static bool locate(const uint8_t *frame, uint32_t size, struct layout *l)
{
	l->ip = half(frame + 12) == ETHERTYPE_VLAN ? 18 : 14;
	l->v4 = half(frame + l->ip - 2) == ETHERTYPE_IP;
	l->udp = l->ip + (l->v4 ? (frame[l->ip] & 15U) * 4 : 40);
	if (l->udp + 8 > size || frame[l->ip + (l->v4 ? 9 : 6)] != IPPROTO_UDP)
		return false;
	l->length = half(frame + l->udp + 4);
	return l->length >= 8 && l->udp + l->length <= size;
}

static uint32_t udp_sum(const uint8_t *frame, const struct layout *l)
{
	uint32_t sum =
		add(IPPROTO_UDP + l->length, frame + l->ip + (l->v4 ? 12 : 8), l->v4 ? 8 : 32);

	return add(sum, frame + l->udp, l->length);
}

void sums_fill(uint8_t *frame, uint32_t size)
{
	struct layout l;
	uint32_t sum;

	if (!locate(frame, size, &l))
		return;
	memset(frame + l.udp + 6, 0, 2);
	sum = udp_sum(frame, &l);
	sum = sum == 0xffff ? sum : ~sum;
	frame[l.udp + 6] = (uint8_t)(sum >> 8);
	frame[l.udp + 7] = (uint8_t)sum;
}

bool sums_are_good_v4(const uint8_t *frame, uint32_t size)
{
	struct layout l;

	return locate(frame, size, &l) && l.v4 && add(0, frame + l.ip, l.udp - l.ip) == 0xffff &&
	       udp_sum(frame, &l) == 0xffff;
}
