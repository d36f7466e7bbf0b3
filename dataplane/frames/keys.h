/* The KEY=VALUE pairs that follow a format's name. */
#pragma once

#include <stdio.h>

#include "common/error.h"

/* Takes a number unless it has `words` or `example`. */
struct key {
	const char *name;
	uint64_t min, max;
	bool hex;            /* how the number is written out */
	const char *words;   /* "a|b": the value is the word's index */
	const char *example; /* of free text, which the key's owner reads */
};

#define KEY_FLAG "no|yes" /* as `words`; the key alone means yes */

struct value {
	const struct key *key;
	const char *text; /* points into what keys_read() was given */
	uint64_t number;
	bool given; /* by the user */
	bool known; /* given or learned */
};

/* Cuts `*text` at the next `separator`, and returns the piece before it; NULL after the last. */
char *keys_next(char **text, char separator);

/* Moves past `word` if the text starts with it. */
bool keys_skip(const char **text, const char *word);

/* Reads a decimal or 0x number, and moves past it. */
bool keys_number(const char **text, uint64_t max, uint64_t *ret);

/* Reads `text`, which is in lower case without spaces, into the values whose keys it names. */
int keys_read(char *text, const char *format, struct value *values, size_t count,
	      struct error *error);

/* Says what the key takes. Returns -EINVAL. */
int keys_refuse(const struct value *value, struct error *error);

/* Writes ",KEY=VALUE" for each value that is known. */
void keys_write(FILE *to, const struct value *values, size_t count);

/* The user's value, or else `learned`, which is then known. */
static inline uint64_t settle(struct value *value, uint64_t learned)
{
	if (!value->given)
		value->number = learned;
	value->known = true;
	return value->number;
}

/* The same where 0 means that nothing was learned. */
static inline uint64_t settle_nonzero(struct value *value, uint64_t learned)
{
	return learned || value->given ? settle(value, learned) : 0;
}
