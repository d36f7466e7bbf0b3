#include "drivers/net/checksum.h"

#include <endian.h>

typedef uint64_t lanes __attribute__((vector_size(16)));

uint64_t checksum_bytes(const void *data, size_t size)
{
	const uint8_t *p = data;
	lanes whole = { 0 }, high = { 0 };
	uint64_t sum;
	uint16_t half;

	/* `whole` may wrap, but less its upper words it is the sum of the lower, which does not. */
#pragma GCC unroll 4
	for (; size >= sizeof(lanes); p += sizeof(lanes), size -= sizeof(lanes)) {
		lanes words;

		memcpy(&words, p, sizeof(words));
		whole += words;
		high += words >> 32;
	}
	whole += high - (high << 32);
	sum = whole[0] + whole[1];
	for (; size >= 4; p += 4, size -= 4)
		sum += checksum_words(p, 4);
	if (size & 2) {
		memcpy(&half, p, 2);
		sum += half;
	}
	return size & 1 ? sum + le16toh(p[size - 1]) : sum;
}
