/* Control requests that an input spells out: well formed, but for what it puts in their fields. */
#pragma once

#include "fuzz.h"

/* The ids that a request may name, whoever's they are. */
struct ids {
	uint64_t tenant, queue, region; /* the latest of each */
};

/* Returns the size of the message. It may be damaged, or any bytes at all. */
size_t choose_request(struct input *in, const struct ids *latest, uint8_t message[2048]);
