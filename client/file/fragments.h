/* Puts IP fragments together again, in any order and in bounded memory. */
#pragma once

#include "dataplane/headers.h"

#define FRAGMENTS_DATAGRAMS 64 /* under way at once */
#define FRAGMENTS_BYTES 65536U

struct datagram {
	struct headers first;     /* the addresses, id and protocol */
	uint64_t packet, time_ns; /* of the latest fragment */
	uint32_t size;            /* 0 until the last fragment has come */
	uint32_t reach;           /* the furthest end of any fragment */
	uint32_t blocks;          /* how many are present, of 8 bytes each */
	bool in_use, cut;
	uint8_t present[FRAGMENTS_BYTES / 8];
	uint8_t data[FRAGMENTS_BYTES];
};

/* Zeroed at the start, but for the callback. */
struct fragments {
	/* Told of each datagram that will never be whole. The port may be 0, for unknown. */
	void (*lost)(struct fragments *fragments, const struct gpudx_address *to);
	unsigned used;
	struct datagram *datagrams[FRAGMENTS_DATAGRAMS]; /* allocated as they are needed */
};

/*
 * Takes the fragment in `h`, the capture's `packet`-th. If that completes a UDP datagram, returns
 * true with it in `h`, valid until the next call.
 */
bool fragments_add(struct fragments *fragments, struct headers *h, uint64_t packet,
		   uint64_t time_ns);

/* Gives up on all that are under way. */
void fragments_flush(struct fragments *fragments);

void fragments_free(struct fragments *fragments);
