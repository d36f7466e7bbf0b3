/* Paced senders, and the search for the highest rate at which a receiver loses nothing. */
#pragma once

#include "bench.h"
#include "flow.h"
#include "frames_signal.h"

/*
 * One stream, sent once. Each channel has a sender, in seat 2i, and a port. Every payload starts
 * with its packet's number, in 64 bits.
 */
struct trial {
	const struct signal *signal;
	uint32_t steps;  /* the stream ends on a multiple of this */
	bool every_byte; /* is checked, at a low rate; otherwise the numbers are enough */

	uint16_t ports[MAX_FLOWS];

	uint64_t start;    /* on gpudx_now()'s clock */
	uint64_t checksum; /* the sum of all payloads' 64-bit words */
	uint64_t sent;     /* packets; stored last, when the senders have ended */

	uint64_t received; /* packets that got as far as the receiver */
	uint64_t checked;  /* of those, found right in whole frames */
	uint64_t end;      /* when the last of those was in hand */
};

struct receiver {
	void (*start)(struct trial *trial, void *arg);  /* fills in the ports */
	void (*finish)(struct trial *trial, void *arg); /* and the last three fields */
	void *arg;
};

/* A receiver gives up on the rest of a stream after this long. */
#define TRIAL_IDLE (50 * GPUDX_MS)

/*
 * Returns the best of the trials that lost nothing, in Gb/s of payload, or NAN. A trial's time runs
 * until the receiver has caught up, so that buffers add nothing to the figure.
 */
double loss_free_rate(const struct signal *signal, uint32_t steps, uint64_t trial_ns,
		      const struct receiver *receiver, uint64_t *checked);

/* The same for the floor: a thread in seat 2i + 1 polls each socket, and checks the numbers. */
double bare_loss_free_rate(const struct signal *signal, uint64_t trial_ns);

/* Fails the case unless this payload starts with `number`. */
void check_stamp(const void *payload, uint64_t number);
