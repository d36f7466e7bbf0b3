/* Loads from a packet at any alignment, on either processor. Both are little-endian. */
#pragma once

#include <string.h>

#include "dataplane/frames/sighting.h"

GPUDX_INLINE uint32_t load_le16(const uint8_t *p)
{
#ifdef __CUDA_ARCH__
	return (uintptr_t)p % 2 == 0 ? *(const uint16_t *)p : p[0] | (uint32_t)p[1] << 8;
#else
	uint16_t value;

	memcpy(&value, p, sizeof(value));
	return value;
#endif
}

GPUDX_INLINE uint32_t load_le32(const uint8_t *p)
{
#ifdef __CUDA_ARCH__
	if ((uintptr_t)p % 4 == 0)
		return *(const uint32_t *)p;
	return load_le16(p) | load_le16(p + 2) << 16;
#else
	uint32_t value;

	memcpy(&value, p, sizeof(value));
	return value;
#endif
}

GPUDX_INLINE uint64_t load_le64(const uint8_t *p)
{
#ifdef __CUDA_ARCH__
	if ((uintptr_t)p % 8 == 0)
		return *(const uint64_t *)p;
	return load_le32(p) | (uint64_t)load_le32(p + 4) << 32;
#else
	uint64_t value;

	memcpy(&value, p, sizeof(value));
	return value;
#endif
}

GPUDX_INLINE uint32_t swap32(uint32_t value)
{
#ifdef __CUDA_ARCH__
	return __byte_perm(value, 0, 0x0123);
#else
	return __builtin_bswap32(value);
#endif
}

GPUDX_INLINE uint64_t swap64(uint64_t value)
{
#ifdef __CUDA_ARCH__
	return (uint64_t)swap32((uint32_t)value) << 32 | swap32((uint32_t)(value >> 32));
#else
	return __builtin_bswap64(value);
#endif
}

GPUDX_INLINE uint32_t load_be16(const uint8_t *p)
{
	return swap32(load_le16(p)) >> 16;
}

GPUDX_INLINE uint32_t load_be32(const uint8_t *p)
{
	return swap32(load_le32(p));
}

GPUDX_INLINE uint64_t load_be64(const uint8_t *p)
{
	return swap64(load_le64(p));
}

/* For 1 to 64 bits. */
GPUDX_INLINE uint64_t low_bits(uint64_t value, uint32_t bits)
{
	return value & UINT64_MAX >> (64 - bits);
}

/* A packet as a parser gets it: after any prefix, and readable up to `reach`. */
struct wire {
	const uint8_t *data;
	uint32_t size;
	uint32_t reach; /* all of `size`, or at least MAX_HEADER - MAX_SKIP */
};

#define MAX_SKIP 256U
