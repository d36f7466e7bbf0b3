/* A tenant that sends on every packet that it receives. */
#pragma once

#include <pthread.h>

#include "bench.h"

struct relay {
	struct gpudx_tenant *tenant;
	struct gpudx_queue *rx, *tx;
	uint16_t port;
	bool gpu, echo;
	pthread_t thread;
};

/* Packets have `size` bytes at most. They go to port `to`, or back if it is 0, as on a GPU. */
void relay_open(struct relay *relay, bool gpu, uint32_t size, uint16_t to);

/* Starts a resident kernel, or a thread in seat 2. */
void relay_start(struct relay *relay);

/* Fails the case if a queue dropped anything. */
void relay_stop(struct relay *relay);

void relay_close(struct relay *relay);

/* The far end of an echo. Packet `number` has its number first, and other bytes that follow it. */
void numbered_send(int fd, uint32_t number, uint32_t size);

/* Returns false if nothing has come, and fails the case if it is not this packet. */
bool numbered_poll(int fd, uint32_t number, uint32_t size);
