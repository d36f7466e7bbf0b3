/* What a packet and a queue look like, to host code and kernels alike. */
#ifndef GPUDX_PACKET_H
#define GPUDX_PACKET_H

#include <errno.h>
#include <stdint.h>

/* The largest UDP payload that IPv4 carries, and so the largest that every tx queue can send. */
#define GPUDX_MAX_PACKET 65507

/* Timeouts are in nanoseconds. */
#define GPUDX_MS UINT64_C(1000000)
#define GPUDX_SECOND UINT64_C(1000000000)

/* How far ahead a tx packet's time may be. One that is further is dropped, and counted. */
#define GPUDX_SEND_HORIZON (10 * GPUDX_SECOND)

/* Made of whole words: a kernel that had to unpack it would stall until it had arrived. */
struct gpudx_address {
	union { /* IPv6, or IPv4 as ::ffff:a.b.c.d; network byte order */
		uint32_t ip_words[4];
		uint8_t ip[16];
	};
	uint32_t scope; /* a link-local IPv6 address's interface, else 0 */
	uint32_t port;  /* host byte order */
};

/* What a packet from an FPGA has in place of an address. Read as one, it has port 0. */
struct gpudx_fpga_origin {
	uint32_t reserved[4];
	uint32_t number; /* of the buffer in the board's stream; it wraps, and a gap is a loss */
	uint32_t no_port;
};

/*
 * A loan of one slot of a queue. Receiving or reserving fills it in; releasing or sending ends the
 * loan. A reserved packet comes with `size` set to the room at `data`, and all after `seq` zeroed.
 */
struct gpudx_packet {
	void *data;       /* rx: any alignment; tx: aligned to 16 bytes */
	uint32_t size;    /* payload bytes */
	uint32_t seq;     /* position in the queue; starts anywhere and wraps; do not change it */
	uint64_t time_ns; /* on CLOCK_REALTIME. rx: arrival; tx: not to leave before, or 0 */
	union {
		/* rx: the source; tx: the destination, or port 0 for the queue's own */
		struct gpudx_address peer;
		struct gpudx_fpga_origin fpga; /* rx from "fpga://" */
	};
};

#define GPUDX_DESCRIPTOR_VERSION 1

/*
 * A queue as a kernel sees it. gpudx_queue_get_descriptor() fills it in; pass it by value, and
 * leave its fields alone.
 */
struct gpudx_descriptor {
	uint32_t version;
	uint32_t slot_bits;  /* the ring has 1 << slot_bits slots */
	uint32_t stride;     /* tx: bytes from one slot's buffer to the next; rx: 0 */
	uint32_t max_packet; /* tx: the most that one slot sends */
	struct gpudx_ring_header *header;
	uint64_t *words;
	struct gpudx_ring_meta *meta;
	uint8_t *done;
	uint8_t *data;
	struct gpudx_claim *claim;
};

#endif
