#include "dataplane/frames/convert_paths.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))

AVX2 INLINE __m128i load16(const void *from)
{
	return _mm_loadu_si128(from);
}

AVX2 INLINE void store32(void *to, __m256i value)
{
	_mm256_storeu_si256(to, value);
}

AVX2 static size_t by_resizing(const struct converter *c, uint8_t *to, const uint8_t *from,
			       size_t size)
{
	resize(c, to, from, size);
	return size;
}

AVX2 static size_t by_wide_table(const struct converter *c, uint8_t *to, const uint8_t *from,
				 size_t size)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < size; i++)
		store32(to + 32 * i, _mm256_loadu_si256((const void *)&c->table[32UL * from[i]]));
	return size;
}

/* A shuffle looks up 32 nibbles at once, for one byte of the `width` that each becomes. */
AVX2 INLINE size_t nibbles(const struct converter *c, uint8_t *to, const uint8_t *from, size_t size,
			   size_t width)
{
	/* Unpacking works within each half, so the input is dealt out to the halves beforehand. */
	__m128i deal =
		width == 2 ? _mm_setr_epi8(0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15)
			   : _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
	bool high_first = c->coding.big_endian;
	__m256i planes[4], bytes[4];
	size_t done = 0;

	for (size_t n = 0; n < width; n++)
		planes[n] = _mm256_broadcastsi128_si256(load16(c->planes[n]));
	for (; done + 16 <= size; done += 16, to += 32 * width) {
		__m128i in = load16(from + done);
		__m256i wide = _mm256_cvtepu8_epi16(width == 1 ? in : _mm_shuffle_epi8(in, deal));
		__m256i index = high_first ? _mm256_srli_epi16(wide, 4) | _mm256_slli_epi16(wide, 8)
					   : wide | _mm256_slli_epi16(wide, 4);

		index &= _mm256_set1_epi8(15);
		for (size_t n = 0; n < width; n++)
			bytes[n] = _mm256_shuffle_epi8(planes[n], index);
		if (width == 1) {
			store32(to, bytes[0]);
		} else if (width == 2) {
			store32(to, _mm256_unpacklo_epi8(bytes[0], bytes[1]));
			store32(to + 32, _mm256_unpackhi_epi8(bytes[0], bytes[1]));
		} else {
			__m256i a = _mm256_unpacklo_epi8(bytes[0], bytes[1]);
			__m256i b = _mm256_unpacklo_epi8(bytes[2], bytes[3]);

			store32(to, _mm256_unpacklo_epi16(a, b));
			store32(to + 32, _mm256_unpackhi_epi16(a, b));
			a = _mm256_unpackhi_epi8(bytes[0], bytes[1]);
			b = _mm256_unpackhi_epi8(bytes[2], bytes[3]);
			store32(to + 64, _mm256_unpacklo_epi16(a, b));
			store32(to + 96, _mm256_unpackhi_epi16(a, b));
		}
	}
	return done;
}

AVX2 static size_t by_nibbles(const struct converter *c, uint8_t *to, const uint8_t *from,
			      size_t size)
{
	if (c->entry == 2)
		return nibbles(c, to, from, size, 1);
	return c->entry == 4 ? nibbles(c, to, from, size, 2) : nibbles(c, to, from, size, 4);
}

struct lanes {
	__m256i gather, skip, mask, flip, bias, shift;
	size_t bits;
	bool levels;
};

/* Eight samples of any width, as `type` in 32 bits each; f16 is left as f32. */
AVX2 INLINE __m256i eight(const struct lanes *l, const uint8_t *from, enum gpudx_sample type)
{
	__m256i v = _mm256_set_m128i(load16(from + l->bits / 2), load16(from));
	__m256 real;

	v = _mm256_srlv_epi32(_mm256_shuffle_epi8(v, l->gather), l->skip) & l->mask;
	v = _mm256_sub_epi32(v ^ l->flip, l->bias);
	if (is_integer(type))
		return _mm256_srav_epi32(v, l->shift);
	real = _mm256_cvtepi32_ps(v);
	if (l->levels)
		real = (real + 0.5F) / SIGMA_8_BITS;
	v = _mm256_castps_si256(real);
	if (type != GPUDX_SAMPLE_BF16)
		return v;
	v = _mm256_add_epi32(v, _mm256_srli_epi32(v, 16) & _mm256_set1_epi32(1));
	return _mm256_srai_epi32(_mm256_add_epi32(v, _mm256_set1_epi32(0x7fff)), 16);
}

AVX2 INLINE __m128i halves(__m256i floats)
{
	return _mm256_cvtps_ph(_mm256_castsi256_ps(floats), _MM_FROUND_TO_NEAREST_INT);
}

AVX2 INLINE void sixteen(const struct lanes *l, uint8_t *to, const uint8_t *from,
			 enum gpudx_sample type)
{
	__m256i a = eight(l, from, type), b = eight(l, from + l->bits, type);
	__m256i packed = _mm256_permute4x64_epi64(_mm256_packs_epi32(a, b), 0xd8);

	if (type == GPUDX_SAMPLE_F32) {
		store32(to, a);
		store32(to + 32, b);
	} else if (type == GPUDX_SAMPLE_F16) {
		_mm_storeu_si128((void *)to, halves(a));
		_mm_storeu_si128((void *)(to + 16), halves(b));
	} else if (type == GPUDX_SAMPLE_I8) {
		_mm_storeu_si128((void *)to, _mm_packs_epi16(_mm256_castsi256_si128(packed),
							     _mm256_extracti128_si256(packed, 1)));
	} else {
		store32(to, packed);
	}
}

AVX2 INLINE size_t lanes(const struct converter *c, uint8_t *to, const uint8_t *from, size_t size,
			 enum gpudx_sample type)
{
	struct lanes l = {
		.gather = _mm256_loadu_si256((const void *)c->gather),
		.skip = _mm256_loadu_si256((const void *)c->skip),
		.mask = _mm256_set1_epi32((1 << c->coding.bits) - 1),
		.flip = _mm256_set1_epi32(c->flip),
		.bias = _mm256_set1_epi32(c->bias),
		.shift = _mm256_set1_epi32((int)c->shift),
		.bits = c->coding.bits,
		.levels = c->coding.levels && c->coding.bits == 8,
	};
	/* The last load of a round reaches past its samples. */
	size_t reach = l.bits + l.bits / 2 + 16, done = 0;

	for (; done + reach <= size; done += 2 * l.bits, to += 16UL * sample_size(type))
		sixteen(&l, to, from + done, type);
	return done;
}

AVX2 static size_t by_lanes(const struct converter *c, uint8_t *to, const uint8_t *from,
			    size_t size)
{
	switch (c->type) {
	case GPUDX_SAMPLE_I8:
		return lanes(c, to, from, size, GPUDX_SAMPLE_I8);
	case GPUDX_SAMPLE_I16:
		return lanes(c, to, from, size, GPUDX_SAMPLE_I16);
	case GPUDX_SAMPLE_F16:
		return lanes(c, to, from, size, GPUDX_SAMPLE_F16);
	case GPUDX_SAMPLE_BF16:
		return lanes(c, to, from, size, GPUDX_SAMPLE_BF16);
	default:
		return lanes(c, to, from, size, GPUDX_SAMPLE_F32);
	}
}

static void plan_lanes(struct converter *c)
{
	uint32_t bits = c->coding.bits;

	for (uint32_t i = 0; i < 8; i++) {
		uint32_t first = i * bits / 8 - (i < 4 ? 0 : bits / 2), skip = i * bits % 8;

		for (uint32_t b = 0; b < 4; b++)
			c->gather[4 * i + b] =
				(uint8_t)(first + (c->coding.big_endian ? 3 - b : b));
		c->skip[i] = c->coding.big_endian ? 32 - skip - bits : skip;
	}
}

void convert_choose_avx2(struct converter *c)
{
	/* Every processor with AVX2 has F16C too. */
	if (!__builtin_cpu_supports("avx2"))
		return;
	if (resizes(c)) {
		c->vector = by_resizing;
	} else if (!c->entry || c->coding.bits == 8) {
		plan_lanes(c);
		c->vector = by_lanes;
	} else if (c->entry == 32) {
		c->vector = by_wide_table;
	} else if (c->entry <= 8) {
		for (uint32_t n = 0; n < c->entry / 2; n++)
			for (uint32_t nibble = 0; nibble < 16; nibble++)
				c->planes[n][nibble] = c->table[nibble * 0x11 * c->entry + n];
		c->vector = by_nibbles;
	}
}
#else
void convert_choose_avx2(struct converter *c)
{
	(void)c;
}
#endif
