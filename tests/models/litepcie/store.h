#pragma once

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* A board's writes stay in no core's cache, from which a GPU would read them at half the rate. */
static inline void store_as_device(void *to, const void *from, size_t length)
{
#ifdef __SSE2__
	if (length >= 1024 && ((uintptr_t)to | length) % sizeof(__m128i) == 0) {
		for (size_t i = 0; i < length / sizeof(__m128i); i++)
			_mm_stream_si128((__m128i *)to + i,
					 _mm_loadu_si128((const __m128i *)from + i));
		_mm_sfence();
		return;
	}
#endif
	memcpy(to, from, length);
}
