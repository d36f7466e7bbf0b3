/* Values, to and from text. A failure's message names the value and the fix, but not the place. */
#pragma once

#include "common/error.h"
#include "daemon/config/rules.h"

#define VALUE_ROOM 96

/* These three also read "unlimited". */
int value_count(const char *text, uint64_t *ret, struct error *error);
int value_size(const char *text, uint64_t *ret, struct error *error);
int value_rate(const char *text, uint64_t *ret_bytes, struct error *error);

/* "7" or "2-5". */
bool value_range(const char *text, uint64_t max, uint64_t *ret_first, uint64_t *ret_last);

int value_ports(const char *text, struct port_range *ret, struct error *error);
int value_destination(const char *text, struct destination *ret, struct error *error);

/* "127.0.0.1:9574" or "[::1]:9574". */
int value_endpoint(const char *text, struct gpudx_address *ret, struct error *error);

/* Adds to a list with commas, which ends in "..." once an item does not fit. */
void text_append_item(char *list, size_t room, const char *item);
void text_append_range(char *list, size_t room, unsigned first, unsigned last);

/* These return `text`. */
const char *size_format(uint64_t bytes, char text[VALUE_ROOM]);
const char *destination_format(const struct destination *d, char text[VALUE_ROOM]);
