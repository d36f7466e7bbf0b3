/* The keys of a [device] section that belong to its driver. */
#pragma once

#include "common/error.h"

#define MAX_SETTINGS 16

struct driver_key {
	const char *name;
	/* Judges the text alone, since the hardware may come later. Optional. */
	int (*check)(const char *value, struct error *error);
};

/* Ends at the first empty key. Keys are spelt as the driver spells them. */
struct settings {
	struct setting {
		char key[32];
		char value[256];
	} list[MAX_SETTINGS];
};
