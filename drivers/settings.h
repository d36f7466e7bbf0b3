/* The keys of a [device] section that belong to its driver. */
#pragma once

#include "common/error.h"
#include "common/text.h"

#define MAX_SETTINGS 16

struct driver_key {
	const char *name;
	/* Judges the text alone, since the hardware may come later. Optional. */
	int (*check)(const char *value, struct error *error);
};

/* The check of a key that is on or off. */
static inline int setting_check_switch(const char *value, struct error *error)
{
	bool on;

	return text_to_bool(value, &on) ? 0
					: fail(error, EINVAL, "'%.40s' is not on or off", value);
}

/* Ends at the first empty key. Keys are spelt as the driver spells them. */
struct settings {
	struct setting {
		char key[32];
		char value[256];
	} list[MAX_SETTINGS];
};
