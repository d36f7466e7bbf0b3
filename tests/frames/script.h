/* What a sender sends, and what the network does to it. */
#pragma once

#include "tests/frames/wire.h"

enum trouble {
	LOSS = 1 << 0,
	BURSTS = 1 << 1,
	DUPLICATES = 1 << 2,
	SHUFFLING = 1 << 3,
	STRAGGLERS = 1 << 4,
	SILENCE = 1 << 5, /* of one channel */
	WILD_TIMES = 1 << 6,
	NOISE = 1 << 7, /* junk, and packets that are not data */
	GAPS = 1 << 8,
	RESTARTS = 1 << 9,
	ALL_TROUBLE = (1 << 10) - 1,
};

struct script {
	struct sent *packets;
	size_t count;
};

/* About `length` packets. Each kind of mishap befalls about one in `rarity`. */
struct script script_write(const struct wire *w, struct grid grid, enum trouble trouble,
			   uint32_t length, uint32_t rarity);
