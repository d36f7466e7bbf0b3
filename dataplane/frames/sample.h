/* What a sample on the wire means. The host's and the GPU's fast paths must agree with this. */
#pragma once

#include <gpudx/detail/sync.h>
#include <gpudx/frames.h>

#define SAMPLE_MAX_BITS 24

/* A complex sample is two of these, so conversion need not know of it. */
struct coding {
	uint8_t bits;     /* 1 to SAMPLE_MAX_BITS; 0 if unknown */
	bool offset;      /* offset binary, not two's complement */
	bool big_endian;  /* high bytes first, and the first sample in a byte's high bits */
	bool levels;      /* offset binary that stands for VLBI's quantiser levels */
	bool is_unsigned; /* counts from 0, as video does */
};

GPUDX_INLINE uint32_t sample_size(enum gpudx_sample type)
{
	if (type == GPUDX_SAMPLE_F32)
		return 4;
	return type == GPUDX_SAMPLE_RAW || type == GPUDX_SAMPLE_I8 ? 1 : 2;
}

/* The bits of the i-th sample. Reads only bytes that hold some of them. */
GPUDX_INLINE uint32_t sample_code(struct coding c, const uint8_t *payload, uint32_t i)
{
	uint32_t skip = i * c.bits % 8, bytes = (skip + c.bits + 7) / 8, word = 0;
	const uint8_t *p = payload + i * c.bits / 8;

	for (uint32_t b = 0; b < bytes; b++)
		word |= (uint32_t)p[b] << 8 * (c.big_endian ? bytes - 1 - b : b);
	return word >> (c.big_endian ? 8 * bytes - skip - c.bits : skip) & ((1U << c.bits) - 1);
}

/* One bit, and two with levels, have no zero: they are the odd numbers around it. */
GPUDX_INLINE int32_t sample_value(struct coding c, uint32_t code)
{
	int32_t half = 1 << (c.bits - 1);

	if (c.is_unsigned)
		return (int32_t)code;
	if (!c.offset)
		code ^= (uint32_t)half;
	if (c.bits == 1 || (c.bits == 2 && c.levels))
		return 2 * ((int32_t)code - half) + 1;
	return (int32_t)code - half;
}

/* How far a value is shifted down to fit an integer of `bits`. */
GPUDX_INLINE uint32_t sample_shift(struct coding c, uint32_t bits)
{
	uint32_t needed = c.bits + c.is_unsigned;

	return needed > bits ? needed - bits : 0;
}

#define LEVEL_2_BITS 3.316505F /* the outer level of the optimal quantiser */
#define SIGMA_4_BITS 2.95F     /* in steps */
#define SIGMA_8_BITS 35.5F

GPUDX_INLINE float sample_float(struct coding c, uint32_t code)
{
	float value = (float)sample_value(c, code);

	if (c.levels && c.bits == 2 && (code == 0 || code == 3))
		return code ? LEVEL_2_BITS : -LEVEL_2_BITS;
	if (c.levels && c.bits == 4)
		return value / SIGMA_4_BITS;
	if (c.levels && c.bits == 8)
		return (value + 0.5F) / SIGMA_8_BITS;
	return value;
}
