/*
 * The far end of a tenant that sends every packet back. It prints "ready" once the first has come
 * back, goes on until standard input closes, and prints how many there were.
 */
#pragma once

#include "tests/harness/daemon.h"
#include "tests/harness/udp.h"

#define FAR_MAX_PACKET 1504

struct far {
	int fd;
	unsigned train;  /* packets in one send */
	unsigned window; /* packets under way, if the socket buffers hold as many */
	struct gpudx_queue *rx, *tx;
	bool from_rx; /* answers must come from the address of rx */
};

uint32_t far_size(uint32_t number);

/* Every packet must come back once, in order and unchanged, and both queues must count as much. */
void far_run(const struct far *far);
