/* Numbered packets through host queues. */
#pragma once

#include "tests/harness/daemon.h"
#include "tests/harness/udp.h"

#define OWN_DESTINATION ((struct gpudx_address){ .port = 0 })

void assert_packet(const struct gpudx_packet *packet, uint32_t number, size_t size);

/* The next packet must be this one. It stays on loan. */
struct gpudx_packet hold_packet(struct gpudx_queue *rx, uint32_t number, size_t size);

/* The same, but it is given back. */
struct gpudx_packet expect_packet(struct gpudx_queue *rx, uint32_t number, size_t size);

void assert_no_packet(struct gpudx_queue *rx);

/* Reserves and fills a packet. */
struct gpudx_packet make_packet(struct gpudx_queue *tx, uint32_t number, size_t size);

void send_packet(struct gpudx_queue *tx, uint32_t number, size_t size, struct gpudx_address peer);

/* Sends packets numbered from 0 so that the daemon finds them all at once. */
void send_together(struct gpudx_queue *tx, const uint32_t *sizes, unsigned count);

/* Flushes, and returns the counts. */
struct gpudx_queue_stats flushed_stats(struct gpudx_queue *tx);
