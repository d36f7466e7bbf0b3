/* Conversions to bfloat16. */
#pragma once

#include "tests/models/simt/intrinsics.h"

struct __nv_bfloat16 {
	uint16_t bits;
};

struct alignas(4) __nv_bfloat162 {
	__nv_bfloat16 x, y;
};

inline __nv_bfloat16 __float2bfloat16_rn(float value)
{
	uint32_t bits = __float_as_uint(value);

	return { (uint16_t)(isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16) };
}

inline __nv_bfloat162 __floats2bfloat162_rn(float low, float high)
{
	return { __float2bfloat16_rn(low), __float2bfloat16_rn(high) };
}

inline uint16_t __bfloat16_as_ushort(__nv_bfloat16 value)
{
	return value.bits;
}
