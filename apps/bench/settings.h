/* The knobs of --set. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Applies "KEY=VALUE,...". On bad input, prints why and returns false. */
bool settings_parse(const char *list);

void settings_print_help(void);
json_t *settings_json(void);
