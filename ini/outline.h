/*
 * The devices of a configuration, for programs that lack the daemon's drivers. It has the daemon's
 * syntax, and leaves judging the values to the daemon.
 */
#pragma once

#include <stddef.h>

#define OUTLINE_KEYS 24

struct outline_device {
	char name[32];
	unsigned count;
	struct {
		char key[32]; /* in lower case, with '_' between its words */
		char value[256];
	} lines[OUTLINE_KEYS];
};

/*
 * Stores the first `max` devices that have this driver. Returns how many it stored, or -errno with
 * a sentence in `why`.
 */
int outline_read(const char *path, const char *driver, struct outline_device *devices, int max,
		 char *why, size_t room);

/* NULL if the key is unset. */
const char *outline_value(const struct outline_device *device, const char *key);
