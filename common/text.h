/* Text that comes from users. */
#pragma once

#include "common/util.h"

/*
 * Copies as many whole characters as fit, and terminates `to`. Control characters, characters that
 * reorder a line, and bytes that are not UTF-8 become '?'.
 */
void text_printable(char *to, size_t room, const void *from, size_t size);

/* Ends `text` at the first `mark`, and returns what follows it, or NULL. */
char *text_cut(char *text, char mark);

/* Reads a whole string as a decimal number of at most `max`. */
bool text_to_number(const char *text, uint64_t max, uint64_t *ret);

/* Reads on, off, yes, no, true, false, 1 or 0, in any case. */
bool text_to_bool(const char *text, bool *ret);
