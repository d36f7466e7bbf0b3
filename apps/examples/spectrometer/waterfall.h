#pragma once

#include <stdint.h>

#include "spectra.h"

#define ROWS 300

/* The latest ROWS rows of power: row number n lies at n % ROWS. */
struct waterfall {
	float rows[ROWS][COLUMNS];
	uint64_t count;
};

/* Replaces a PNG file in one step, so that a viewer can watch it. The oldest row is on top. */
void waterfall_save(const struct waterfall *waterfall, const char *path);
