/*
 * The headers of outgoing datagrams, made once for each destination address. They must be written
 * to memory that no tenant maps, from a port and a size that were copied out of the ring and
 * checked.
 */
#pragma once

#include <net/ethernet.h>

#include "drivers/net/datagram.h"

struct envelope {
	uint8_t bytes[DATAGRAM_MAX_HEADERS]; /* with no lengths, checksums or destination port */
	uint8_t size;
	bool v4;
	uint16_t ip_sum, address_sum;
};

struct envelope_spec {
	uint8_t from_mac[ETH_ALEN], to_mac[ETH_ALEN];
	struct gpudx_address from, to; /* of one family; the port of `to` is ignored */
	uint16_t vlan;                 /* 0 for no tag */
	uint8_t ttl;
};

void envelope_init(struct envelope *e, const struct envelope_spec *spec);

/*
 * Writes `e->size` bytes of headers for a payload of `size` bytes, which must fit the path's MTU.
 * The UDP checksum is left 0, which IPv4 takes as none. IPv6 needs one of the next two, or a NIC.
 */
void envelope_write(const struct envelope *e, uint8_t *headers, uint16_t port, uint32_t size);

/* Fills in the UDP checksum, given checksum_bytes() of the payload. */
void envelope_seal(const struct envelope *e, uint8_t *headers, uint64_t payload_sum);

/* Fills in the sum of the pseudo-header, for a NIC that goes on from there. */
void envelope_seal_for_offload(const struct envelope *e, uint8_t *headers);
