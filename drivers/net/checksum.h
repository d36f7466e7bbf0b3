/*
 * The Internet checksum (RFC 1071). Words are summed as they lie in memory, so a result is stored
 * without swapping. Sums of parts add up, if each part starts at an even offset.
 */
#pragma once

#include <string.h>

#include "common/util.h"

/* For a few bytes whose number, a multiple of 4, the compiler knows. */
static inline uint64_t checksum_words(const void *data, size_t size)
{
	uint64_t sum = 0;

#pragma GCC unroll 10
	for (size_t at = 0; at < size; at += 4) {
		uint32_t word;

		memcpy(&word, (const uint8_t *)data + at, 4);
		sum += word;
	}
	return sum;
}

uint64_t checksum_bytes(const void *data, size_t size);

/* 0xffff over bytes that hold their own checksum; that field is the complement of the rest. */
static inline uint16_t checksum_fold(uint64_t sum)
{
	/* Adding a number to its rotation leaves both halves, and their carry, in the upper. */
	uint32_t half = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);

	return (uint16_t)((half + (half << 16 | half >> 16)) >> 16);
}
