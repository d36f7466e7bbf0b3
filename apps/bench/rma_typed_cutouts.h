/* The layouts of the typed puts, in an array of 8-byte words. */
#pragma once

#include <gpudx/types.h>

#define CUTOUT_ARRAY_WORDS ((size_t)8000000)
#define CUTOUT_MOST_PARTS 6

enum cutout_kind {
	CUTOUT_SUB_MATRIX, /* 2000 x 2000 of 2000 x 4000: 32 MB */
	CUTOUT_TRIANGLE,   /* the lower one of 2828 x 2828: 32 MB */
	CUTOUT_FACES,      /* the six of a cube of 200, three deep: 5.4 MB */
};

struct cutout_run {
	size_t first, words;
};

struct cutout {
	struct gpudx_type *parts[CUTOUT_MOST_PARTS], *whole; /* committed */
	size_t part_count;
	struct cutout_run *runs; /* from plain loops, to check by; one of no words ends them */
	size_t run_count, bytes;
};

void cutout_make(struct cutout *ret, enum cutout_kind kind, enum gpudx_memory memory);
void cutout_free(struct cutout *cutout);
