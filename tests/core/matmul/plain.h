/* The server's core on plain buffers: one thread, no daemon, and a clock that the caller sets. */
#ifndef MATMUL_PLAIN_H
#define MATMUL_PLAIN_H

#include <stddef.h>

#include "apps/matmul/core/state.h"

struct plain {
	struct server server;
	uint64_t now; /* starts at the real clock, by which a finished product is stamped */
	uint64_t jobs;
	uint32_t replies;                                /* to the latest call */
	uint64_t reply_bytes;                            /* in all of them */
	_Alignas(16) uint8_t reply[MATMUL_MAX_DATAGRAM]; /* the last */
};

/* A `reply_port` of 0 means the native protocol. Aborts if memory runs out. */
struct plain *plain_open(uint64_t heap_bytes, uint16_t reply_port);
void plain_close(struct plain *p);

/* Handles a datagram from `port`, and any large product that it completes. */
void plain_packet(struct plain *p, uint16_t port, const void *bytes, size_t size);

void plain_tick(struct plain *p);

#endif
