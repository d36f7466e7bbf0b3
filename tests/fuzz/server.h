/* The matrix server that both protocols' targets talk to, on a clock of their own. */
#pragma once

#include "fuzz.h"
#include "tests/core/matmul/plain.h"

/* Room for two or three of the smallest requests that need the heap. */
#define SERVER_HEAP (256 * KiB)

/* Returns an empty server. A `reply_port` of 0 means the native protocol. */
struct plain *server_begin(uint16_t reply_port);

/* Whether this input has had its share of time. */
bool server_tired(void);

/*
 * The float at `position` of a stream. Packets carry no others, so every answer can be checked.
 * They are small integers, whose sums are exact, and differ from those that the last input left
 * behind.
 */
float server_float(uint64_t stream, uint32_t position);

/* Hands over a datagram of `size` bytes: the header, then a stream's floats from `position` on. */
void server_packet(uint16_t port, const void *header, size_t header_size, size_t size,
		   uint64_t stream, uint32_t position);

/* Lets time pass, sweeps the table, and checks it. */
void server_tick(uint64_t ns);

/* Checks that all that the input made expires. */
void server_end(void);
