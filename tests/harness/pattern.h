/* Numbered payloads, in which a byte out of place shows. Any thread may use these. */
#pragma once

#include "common/util.h"

/* A well-mixed function of `n`: the tests' seeded source of randomness. */
uint32_t scramble(uint32_t n);

/* The payload starts with its number, as far as that fits. */
void pattern_fill(void *data, uint32_t number, size_t size);
bool pattern_matches(const void *data, uint32_t number, size_t size);
uint32_t pattern_number(const void *data);
