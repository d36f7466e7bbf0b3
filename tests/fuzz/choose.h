/* Control requests that an input spells out: well formed, but for what it puts in their fields. */
#pragma once

#include <gpudx/rma.h>

#include "fuzz.h"

/* The ids that a request may name, whoever's they are. */
struct ids {
	uint64_t tenant, queue, region; /* the latest of each */
	uint64_t rma_queue, places[4];  /* newest first, as are the blobs */
	struct gpudx_blob blobs[2];
	/* While these differ, requests go on setting up `rma_queue` as its own peer. */
	unsigned set_up, set_up_end;
};

#define SET_UP_STEPS 7

/* Returns the size of the message. It may be damaged, or any bytes at all. */
size_t choose_request(struct input *in, const struct ids *latest, uint8_t message[2048]);
