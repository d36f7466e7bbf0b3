/* Converting a piece of a payload, by some lanes of a warp, to what sample.h defines. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "dataplane/frames/sample.h"

struct team {
	uint32_t rank, size;
};

/* A coding as arithmetic: a sample's value is (code ^ flip) * times + plus. */
template <uint32_t Bits>
struct decoder {
	uint32_t flip, shift;
	int32_t times, plus;
	bool levels;

	__device__ __forceinline__ decoder(coding c, uint32_t integer_bits)
	{
		c.bits = Bits;
		flip = c.offset || c.is_unsigned ? 0 : 1U << (Bits - 1);
		plus = sample_value(c, flip);
		times = Bits > 2 ? 1 : sample_value(c, flip ^ 1) - plus;
		shift = sample_shift(c, integer_bits);
		levels = c.levels;
	}

	__device__ __forceinline__ uint32_t integer(uint32_t code) const
	{
		return (uint32_t)(((int32_t)(code ^ flip) * times + plus) >>
				  (Bits < 8 ? 0 : shift));
	}

	/* Exact for these divisors and dividends, and a tenth of a division's cost. */
	static __device__ __forceinline__ float divide(float x, float by)
	{
		float guess = x * (1 / by);

		return fmaf(fmaf(-guess, by, x), 1 / by, guess);
	}

	template <bool Levels>
	__device__ __forceinline__ float real(uint32_t code) const
	{
		/* A code in the low bits of 2^23 saves the conversion unit, which is slow. */
		constexpr float big = 8388608;
		float value = __uint_as_float(code ^ (flip | 0x4b000000));

		value = Bits > 2 ? value + ((float)plus - big)
				 : fmaf(value - big, (float)times, (float)plus);
		if (Levels && Bits == 2)
			return fabsf(value) > 2 ? copysignf(LEVEL_2_BITS, value) : value;
		if (Levels)
			return Bits == 4 ? divide(value, SIGMA_4_BITS)
					 : divide(value + 0.5F, SIGMA_8_BITS);
		return value;
	}
};

template <class Pair>
__device__ __forceinline__ uint32_t pair_bits(Pair pair)
{
	uint32_t bits;

	memcpy(&bits, static_cast<const void *>(&pair), sizeof(bits));
	return bits;
}

/* The codes of the `Count` samples that start at any bit of `words`. */
template <uint32_t Bits, uint32_t Count, bool BigEndian>
__device__ __forceinline__ void read_codes(const uint32_t *words, uint32_t bit,
					   uint32_t (&codes)[Count])
{
	constexpr uint32_t count = (Bits * Count + 31) / 32, mask = (1U << Bits) - 1;
	uint32_t w[count + 1];

#pragma unroll
	for (uint32_t i = 0; i <= count; i++)
		w[i] = BigEndian ? __byte_perm(words[bit / 32 + i], 0, 0x0123)
				 : words[bit / 32 + i];
#pragma unroll
	for (uint32_t i = 0; i < count; i++)
		w[i] = BigEndian ? __funnelshift_l(w[i + 1], w[i], bit)
				 : __funnelshift_r(w[i], w[i + 1], bit);
#pragma unroll
	for (uint32_t i = 0; i < Count; i++) {
		uint32_t word = i * Bits / 32, at = i * Bits % 32;

		if (at + Bits <= 32)
			codes[i] = w[word] >> (BigEndian ? 32 - at - Bits : at) & mask;
		else if (BigEndian)
			codes[i] = __funnelshift_l(w[word + 1], w[word], at) >> (32 - Bits);
		else
			codes[i] = __funnelshift_r(w[word], w[word + 1], at) & mask;
	}
}

/* Four bytes of samples. */
template <gpudx_sample Type, bool Levels, uint32_t Bits>
__device__ __forceinline__ uint32_t encode(const decoder<Bits> &d, const uint32_t *codes)
{
	auto real = [&](int i) { return d.template real<Levels>(codes[i]); };

	if (Type == GPUDX_SAMPLE_I8)
		return __byte_perm(__byte_perm(d.integer(codes[0]), d.integer(codes[1]), 0x40),
				   __byte_perm(d.integer(codes[2]), d.integer(codes[3]), 0x40),
				   0x5410);
	if (Type == GPUDX_SAMPLE_I16)
		return __byte_perm(d.integer(codes[0]), d.integer(codes[1]), 0x5410);
	if (Type == GPUDX_SAMPLE_F16)
		return pair_bits(__floats2half2_rn(real(0), real(1)));
	if (Type == GPUDX_SAMPLE_BF16)
		return pair_bits(__floats2bfloat162_rn(real(0), real(1)));
	return __float_as_uint(real(0));
}

/* Aligned words of output, whose samples start at any bit of shared memory. */
struct body {
	uint4 *to;
	uint32_t count;
	const uint32_t *from;
	uint32_t bit;
};

template <uint32_t Bits, gpudx_sample Type, bool BigEndian, bool Levels>
__device__ __forceinline__ void convert_words(team t, coding c, body b)
{
	constexpr uint32_t each = Type == GPUDX_SAMPLE_F32 ? 1 : Type == GPUDX_SAMPLE_I8 ? 4 : 2;
	decoder<Bits> d(c, 32 / each);

#pragma unroll 2
	for (uint32_t i = t.rank; i < b.count; i += t.size) {
		uint32_t codes[4 * each];

		read_codes<Bits, 4 * each, BigEndian>(b.from, b.bit + i * 4 * each * Bits, codes);
		b.to[i] = make_uint4(encode<Type, Levels>(d, codes),
				     encode<Type, Levels>(d, codes + each),
				     encode<Type, Levels>(d, codes + 2 * each),
				     encode<Type, Levels>(d, codes + 3 * each));
	}
}

/* Returns false if there is no fast way. */
template <uint32_t Bits, gpudx_sample Type>
__device__ __forceinline__ bool convert_coded(team t, coding c, body b)
{
	constexpr bool has_levels =
		(Bits == 2 || Bits == 4 || Bits == 8) && Type >= GPUDX_SAMPLE_F16;
	bool big_endian = Bits != 8 && c.big_endian;

	if (has_levels && c.levels) {
		if (big_endian || !c.offset || c.is_unsigned)
			return false;
		convert_words<Bits, Type, false, has_levels>(t, c, b);
	} else if (big_endian) {
		convert_words<Bits, Type, Bits != 8, false>(t, c, b);
	} else {
		convert_words<Bits, Type, false, false>(t, c, b);
	}
	return true;
}

template <gpudx_sample Type>
__device__ __forceinline__ bool convert_to(team t, coding c, body b)
{
	switch (c.bits) {
	case 1:
		return convert_coded<1, Type>(t, c, b);
	case 2:
		return convert_coded<2, Type>(t, c, b);
	case 4:
		return convert_coded<4, Type>(t, c, b);
	case 8:
		return convert_coded<8, Type>(t, c, b);
	case 10:
		return convert_coded<10, Type>(t, c, b);
	case 12:
		return convert_coded<12, Type>(t, c, b);
	case 16:
		return convert_coded<16, Type>(t, c, b);
	default:
		return false;
	}
}

/* NOLINTBEGIN(bugprone-implicit-widening-*): offsets into shared memory are 32 bits */
__device__ __forceinline__ void copy_body(team t, body b)
{
	const uint32_t *w = b.from + b.bit / 32 + 4 * t.rank;

#pragma unroll 2
	for (uint32_t i = t.rank; i < b.count; i += t.size, w += 4 * t.size)
		b.to[i] = b.bit % 128 == 0 ? *reinterpret_cast<const uint4 *>(w)
					   : make_uint4(__funnelshift_r(w[0], w[1], b.bit),
							__funnelshift_r(w[1], w[2], b.bit),
							__funnelshift_r(w[2], w[3], b.bit),
							__funnelshift_r(w[3], w[4], b.bit));
}
/* NOLINTEND(bugprone-implicit-widening-*) */

/* NOLINTBEGIN(clang-analyzer-core.*): without min(), it misses that an empty move is skipped */
__device__ __forceinline__ bool convert_body(team t, coding c, gpudx_sample type, body b)
{
	if (!b.from) {
		for (uint32_t i = t.rank; i < b.count; i += t.size)
			b.to[i] = make_uint4(0, 0, 0, 0);
		return true;
	}
	switch (type) {
	case GPUDX_SAMPLE_I8:
		return convert_to<GPUDX_SAMPLE_I8>(t, c, b);
	case GPUDX_SAMPLE_I16:
		return convert_to<GPUDX_SAMPLE_I16>(t, c, b);
	case GPUDX_SAMPLE_F16:
		return convert_to<GPUDX_SAMPLE_F16>(t, c, b);
	case GPUDX_SAMPLE_BF16:
		return convert_to<GPUDX_SAMPLE_BF16>(t, c, b);
	case GPUDX_SAMPLE_F32:
		return convert_to<GPUDX_SAMPLE_F32>(t, c, b);
	default:
		copy_body(t, b);
		return true;
	}
}

__device__ __forceinline__ uint32_t convert_sample(coding c, gpudx_sample type, uint32_t code)
{
	switch (type) {
	case GPUDX_SAMPLE_RAW:
		return code;
	case GPUDX_SAMPLE_F16:
		return __half_as_ushort(__float2half_rn(sample_float(c, code)));
	case GPUDX_SAMPLE_BF16:
		return __bfloat16_as_ushort(__float2bfloat16_rn(sample_float(c, code)));
	case GPUDX_SAMPLE_F32:
		return __float_as_uint(sample_float(c, code));
	default:
		return (uint32_t)(sample_value(c, code) >> sample_shift(c, 8 * sample_size(type)));
	}
}

/*
 * Converts bytes [at, at + size) of a payload, which lie `skew` bytes into `staged`, or are to be
 * zeros if that is NULL. The payload as a whole goes to `frame`. Raw bytes have a coding of 8 bits.
 */
__device__ __forceinline__ void convert_piece(team t, coding c, gpudx_sample type, uint8_t *frame,
					      uint32_t at, const uint32_t *staged, uint32_t skew,
					      uint32_t size)
{
	uint32_t wide = sample_size(type) / 2; /* its logarithm */
	uint8_t *to = frame + ((at * 8 / c.bits) << wide);
	uint32_t samples = size * 8 / c.bits;
	uint32_t head = min(samples, ((uint32_t)(0 - (uintptr_t)to) % 16) >> wide);
	body b = { reinterpret_cast<uint4 *>(to + (head << wide)), ((samples - head) << wide) / 16,
		   staged, skew * 8 + head * c.bits };
	uint32_t done = convert_body(t, c, type, b) ? b.count * 16 >> wide : 0;

	for (uint32_t edge = t.rank; edge < samples - done; edge += t.size) {
		uint32_t i = edge < head ? edge : edge + done, value = 0;

		if (staged)
			value = convert_sample(
				c, type,
				sample_code(c, reinterpret_cast<const uint8_t *>(staged) + skew,
					    i));
		if (wide == 0)
			to[i] = (uint8_t)value;
		else if (wide == 1)
			reinterpret_cast<uint16_t *>(to)[i] = (uint16_t)value;
		else
			reinterpret_cast<uint32_t *>(to)[i] = value;
	}
}
/* NOLINTEND(clang-analyzer-core.*) */
