/*
 * Passes over whole buffers, which either processor can run. Memory holds noise that follows from
 * its offset, so a check needs no second copy: it puts the noise back wherever a byte was due to
 * change, and then any byte that differs is one that should not have.
 */
#pragma once

#include "datatype_shape.h"

struct noisy {
	uint8_t *bytes;
	uint64_t seed;
};

enum sweep_kind {
	SWEEP_FILL,     /* each word of `buffer` */
	SWEEP_COMPARE,  /* each word of `buffer`: counts those that are not noise */
	SWEEP_PACKED,   /* each packed byte: counts wrong ones, and restores `packed` */
	SWEEP_UNPACKED, /* each packed byte: counts wrong ones, and restores `buffer` */
	SWEEP_MARK,     /* each packed byte: changes it in `buffer` */
	SWEEP_CENSUS,   /* each 64 bytes of `buffer`: counts the marked ones */
};

struct sweep {
	enum sweep_kind kind;
	struct noisy buffer, packed;
	uint64_t guard; /* bytes before the data, in both */
	const struct shape *shape;
};

struct tally {
	unsigned long long wrong;
	unsigned long long units, sectors, partial; /* of 64 bytes, of 32, and of 32 not covered */
};

/* SplitMix64's. */
GPUDX_INLINE uint64_t noise(uint64_t n)
{
	n = (n + 1) * 0x9e3779b97f4a7c15;
	n = (n ^ n >> 30) * 0xbf58476d1ce4e5b9;
	n = (n ^ n >> 27) * 0x94d049bb133111eb;
	return n ^ n >> 31;
}

GPUDX_INLINE uint8_t noise_byte(struct noisy memory, uint64_t at)
{
	return (uint8_t)(noise(memory.seed + at / 8) >> at % 8 * 8);
}

GPUDX_INLINE uint64_t word_change(struct noisy memory, uint64_t word)
{
	return ((const uint64_t *)memory.bytes)[word] ^ noise(memory.seed + word);
}

GPUDX_INLINE void sweep_byte(const struct sweep *s, uint64_t i, struct tally *tally)
{
	uint64_t at = s->guard + i, place = s->guard + (uint64_t)shape_place(s->shape, (int64_t)i);

	if (s->kind == SWEEP_MARK) {
		s->buffer.bytes[place] = (uint8_t)~noise_byte(s->buffer, place);
		return;
	}
	tally->wrong += s->packed.bytes[at] != s->buffer.bytes[place];
	if (s->kind == SWEEP_PACKED)
		s->packed.bytes[at] = noise_byte(s->packed, at);
	else
		s->buffer.bytes[place] = noise_byte(s->buffer, place);
}

GPUDX_INLINE void sweep_unit(const struct sweep *s, uint64_t i, struct tally *tally)
{
	int touched = 0;

	for (uint64_t sector = 2 * i; sector < 2 * i + 2; sector++) {
		uint64_t any = 0, all = UINT64_MAX;

		for (uint64_t word = 4 * sector; word < 4 * sector + 4; word++) {
			any |= word_change(s->buffer, word);
			all &= word_change(s->buffer, word);
		}
		touched |= any != 0;
		tally->sectors += any != 0;
		tally->partial += any != 0 && all != UINT64_MAX;
	}
	tally->units += (unsigned)touched;
}

GPUDX_INLINE void sweep_step(const struct sweep *s, uint64_t i, struct tally *tally)
{
	if (s->kind == SWEEP_FILL)
		((uint64_t *)s->buffer.bytes)[i] = noise(s->buffer.seed + i);
	else if (s->kind == SWEEP_COMPARE)
		tally->wrong += word_change(s->buffer, i) != 0;
	else if (s->kind == SWEEP_CENSUS)
		sweep_unit(s, i, tally);
	else
		sweep_byte(s, i, tally);
}
