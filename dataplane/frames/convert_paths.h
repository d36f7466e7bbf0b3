/* What the portable conversions and those for AVX2 share. */
#pragma once

#include <string.h>

#include "common/util.h"
#include "dataplane/frames/convert.h"

#define INLINE static inline __attribute__((always_inline))

typedef void portable_path(const struct converter *c, uint8_t *to, const uint8_t *from,
			   size_t size);
/* Converts as many whole samples from the start as suits it, and returns their bytes. */
typedef size_t vector_path(const struct converter *c, uint8_t *to, const uint8_t *from,
			   size_t size);

struct converter {
	struct coding coding;
	enum gpudx_sample type;
	portable_path *portable;
	vector_path *vector; /* or NULL */

	/* From 3 bits up, a sample's value is (code ^ flip) - bias. */
	int32_t flip, bias;
	uint32_t shift; /* for integer types */

	/* Where samples divide a byte: what each byte becomes, `entry` bytes each. */
	uint32_t entry;
	uint8_t table[256 * 32];

	uint8_t planes[4][16]; /* [n][nibble]: the n-th byte of what a nibble becomes */
	uint8_t gather[32];    /* brings each of 8 samples' bytes into a 32-bit lane */
	uint32_t skip[8];      /* and the bits below it there */
};

/* Sets `vector` if this processor has a faster way. */
void convert_choose_avx2(struct converter *c);

INLINE void look_up(const struct converter *c, uint8_t *restrict to, const uint8_t *restrict from,
		    size_t size, size_t entry)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < size; i++)
		memcpy(to + i * entry, c->table + from[i] * entry, entry);
}

/* Stays within 16 bits, for twice the samples in a vector. */
INLINE void resize_as(const struct converter *c, uint8_t *restrict to, const uint8_t *restrict from,
		      size_t size, uint32_t in, uint32_t out, bool swap, bool is_unsigned)
{
	uint16_t flip = c->coding.offset ? 0x8000 : 0;
	uint32_t down = is_unsigned ? 16 - MIN(8 * in, 8 * out - 1) : 16 - 8 * MIN(in, out);

	for (size_t i = 0; i < size / in; i++) {
		uint16_t high;

		if (in == 1)
			high = (uint16_t)(from[i] << 8);
		else
			memcpy(&high, from + 2 * i, 2);
		if (swap)
			high = (uint16_t)(high << 8 | high >> 8);
		high = (uint16_t)(is_unsigned ? high >> down : (int16_t)(high ^ flip) >> down);
		if (out == 1)
			to[i] = (uint8_t)high;
		else
			memcpy(to + 2 * i, &high, 2);
	}
}

INLINE void resize_from(const struct converter *c, uint8_t *to, const uint8_t *from, size_t size,
			uint32_t in, bool swap)
{
	if (c->type == GPUDX_SAMPLE_I8 && c->coding.is_unsigned)
		resize_as(c, to, from, size, in, 1, swap, true);
	else if (c->type == GPUDX_SAMPLE_I8)
		resize_as(c, to, from, size, in, 1, swap, false);
	else if (c->coding.is_unsigned)
		resize_as(c, to, from, size, in, 2, swap, true);
	else
		resize_as(c, to, from, size, in, 2, swap, false);
}

INLINE void flip_bytes(uint8_t *restrict to, const uint8_t *restrict from, size_t size,
		       uint8_t flip)
{
	for (size_t i = 0; i < size; i++)
		to[i] = from[i] ^ flip;
}

/* Integers of 8 or 16 bits to the same. Each case is a loop that the compiler vectorises. */
INLINE void resize(const struct converter *c, uint8_t *to, const uint8_t *from, size_t size)
{
	if (c->coding.bits == 8 && c->type == GPUDX_SAMPLE_I8 && !c->coding.is_unsigned)
		flip_bytes(to, from, size, c->coding.offset ? 0x80 : 0);
	else if (c->coding.bits == 8)
		resize_from(c, to, from, size, 1, false);
	else if (c->coding.big_endian == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))
		resize_from(c, to, from, size, 2, false);
	else
		resize_from(c, to, from, size, 2, true);
}

INLINE bool is_integer(enum gpudx_sample type)
{
	return type == GPUDX_SAMPLE_I8 || type == GPUDX_SAMPLE_I16;
}

INLINE bool resizes(const struct converter *c)
{
	return is_integer(c->type) && (c->coding.bits == 8 || c->coding.bits == 16);
}
