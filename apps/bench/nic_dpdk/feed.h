/* A numbered flow of packets, as gpudx-bench shares it with the port that makes them. */
#pragma once

#include <netinet/in.h>

#include "../flow.h"
#include "../frames_signal.h"

/* Names the file that holds the feed, for the card. It is set only if the ports are virtual. */
#define FEED_VARIABLE "GPUDX_BENCH_FEED"

#define NIC_UDP_PORT 4991 /* at both ends */

#define SMALL_BYTES 64
#define SMALL_PERIOD 32
#define LARGE_BYTES 8192

/* A large packet is a header of this signal, and then a flow's packet with a period of 1. */
static const struct signal large_signal = {
	.wire = WIRE_VDIF, .payload = LARGE_BYTES, .bits = 8, .channels = 1, .parts = 1
};

struct feed {
	in_addr_t from, to;
	bool is_large;
	_Alignas(128) uint32_t next;  /* the port's, unless it has reached `limit` */
	_Alignas(128) uint32_t limit; /* packets before this one may be made */
};

static inline uint32_t feed_packet_bytes(const struct feed *feed)
{
	return feed->is_large ? VDIF_HEADER + LARGE_BYTES : SMALL_BYTES;
}

/* Packet `number` of a flow. */
static inline void feed_fill(void *packet, uint32_t size, uint32_t number, uint32_t period)
{
	uint32_t salt = flow_salt(number, period);

	for (uint32_t i = 0; i < size / sizeof(uint32_t); i++)
		memcpy((char *)packet + i * sizeof(uint32_t),
		       &(uint32_t){ i ? flow_word(salt, i) : number }, sizeof(uint32_t));
}
