/* Words as people type them. */
#pragma once

#include "common/util.h"

/* Cuts off spaces, and then one pair of quotes and the spaces inside it. Works in place. */
char *word_trim(char *text);

/* Ignores letter case, and takes '-' and ' ' for '_'. */
bool word_is(const char *text, const char *word);

/* Returns the next item of a list with commas or spaces, or NULL. "1 - 2" is the item "1-2". */
char *word_next(char **list);

/* Gathers the words that `wrong` might have been. Set `wrong`, and zero the rest. */
struct hint {
	const char *wrong, *nearest;
	unsigned distance;
	char choices[160], text[192];
};

void hint_offer(struct hint *hint, const char *word);

/* "did you mean 'x'?" if one was near, and otherwise "use one of: x, y". */
const char *hint_text(struct hint *hint);

/* The last 127 bytes of a path at most, so that a message has room for what follows it. */
const char *path_tail(const char *path);
