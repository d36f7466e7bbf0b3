/* Conversions to IEEE half precision. */
#pragma once

#include "tests/models/simt/intrinsics.h"

struct __half {
	uint16_t bits;
};

struct alignas(4) __half2 {
	__half x, y;
};

inline __half __float2half_rn(float value)
{
	uint32_t sign = __float_as_uint(value) >> 16 & 0x8000, size = __float_as_uint(fabsf(value));

	if (isnan(value))
		return { 0x7fff };
	if (fabsf(value) < 0x1p-14F)
		return { (uint16_t)(sign | lrintf(fabsf(value) * 0x1p24F)) };
	size = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
	return { (uint16_t)(sign | min(size, 0x7c00U)) };
}

inline __half2 __floats2half2_rn(float low, float high)
{
	return { __float2half_rn(low), __float2half_rn(high) };
}

inline uint16_t __half_as_ushort(__half value)
{
	return value.bits;
}
