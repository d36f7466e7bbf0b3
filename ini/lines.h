/* The syntax of the file: sections, keys and values, with no meaning yet. */
#pragma once

#include "common/error.h"

#define CONFIG_MAX_BYTES (1 * MiB)
#define CONFIG_MAX_LINE 8000

/* Each returns 0, or fails with a message that does not say where. It may change its text. */
struct line_handlers {
	int (*section)(void *context, char *title, struct error *error);
	int (*key)(void *context, const char *key, struct error *error);
	/* Follows key(): once for each line on which the key has some of its value. */
	int (*value)(void *context, char *value, struct error *error);
};

/* Keeps `*line` at the number of the line in hand, and stops at the first failure. */
int lines_read(const char *text, size_t size, const struct line_handlers *handlers, void *context,
	       uint32_t *line, struct error *error);
