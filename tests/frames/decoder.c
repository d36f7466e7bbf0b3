#include "tests/frames/decoder.h"

#include <math.h>
#include <string.h>

static long value_at(struct coding c, const uint8_t *from, size_t first_bit)
{
	long code = 0, range = 1L << c.bits, value;

	for (size_t n = 0; n < c.bits; n++) {
		size_t at = first_bit + n;

		if (c.big_endian)
			code = 2 * code + (from[at / 8] >> (7 - at % 8) & 1);
		else
			code += (long)(from[at / 8] >> at % 8 & 1) << n;
	}
	if (c.is_unsigned)
		return code;
	if (c.offset)
		value = code - range / 2;
	else
		value = code < range / 2 ? code : code - range;
	return c.bits == 1 || (c.bits == 2 && c.levels) ? 2 * value + 1 : value;
}

/* The levels that VLBI's software agrees on. */
static float level_of(struct coding c, long value)
{
	if (c.levels && c.bits == 2 && (value == 3 || value == -3))
		return copysignf(3.316505F, (float)value);
	if (c.levels && c.bits == 4)
		return (float)value / 2.95F;
	if (c.levels && c.bits == 8)
		return ((float)value + 0.5F) / 35.5F;
	return (float)value;
}

/* A 16-bit float with that many bits of fraction. rint() takes ties to even. */
static uint16_t narrow(float real, int fraction)
{
	int bias = (1 << (14 - fraction)) - 1, exponent;
	long digits = lrint(ldexp(frexp(fabs((double)real), &exponent), fraction + 1));
	long size = ((long)(exponent - 2 + bias) << fraction) + digits;
	long infinity = (2L * bias + 1) << fraction;

	if (real == 0)
		return 0;
	return (uint16_t)((real < 0 ? 0x8000 : 0) | (size < infinity ? size : infinity));
}

static long high_bits(struct coding c, long value, int room)
{
	int excess = c.bits + c.is_unsigned - room;

	return excess > 0 ? lrint(floor(ldexp((double)value, -excess))) : value;
}

size_t decode(struct coding coding, enum gpudx_sample type, uint8_t *to, const uint8_t *from,
	      size_t size)
{
	size_t width = type == GPUDX_SAMPLE_I8 ? 1 : type == GPUDX_SAMPLE_F32 ? 4 : 2, done = 0;

	if (type == GPUDX_SAMPLE_RAW) {
		memcpy(to, from, size);
		return size;
	}
	for (size_t bit = 0; bit + coding.bits <= 8 * size; bit += coding.bits, done += width) {
		long value = value_at(coding, from, bit);
		union {
			int8_t i8;
			int16_t i16;
			uint16_t half;
			float f32;
		} out;

		if (type == GPUDX_SAMPLE_I8)
			out.i8 = (int8_t)high_bits(coding, value, 8);
		else if (type == GPUDX_SAMPLE_I16)
			out.i16 = (int16_t)high_bits(coding, value, 16);
		else if (type == GPUDX_SAMPLE_F32)
			out.f32 = level_of(coding, value);
		else
			out.half =
				narrow(level_of(coding, value), type == GPUDX_SAMPLE_F16 ? 10 : 7);
		memcpy(to + done, &out, width);
	}
	return done;
}
