#include "drivers/net/checksum.h"

typedef uint64_t lanes __attribute__((vector_size(16)));

uint64_t checksum_bytes(const void *data, size_t size)
{
	const uint8_t *p = data;
	lanes whole = { 0 }, high = { 0 };
	uint64_t sum;
	uint16_t half;
	uint8_t last[2] = { 0 };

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
	for (; size >= 2; p += 2, size -= 2) {
		memcpy(&half, p, 2);
		sum += half;
	}
	if (size)
		last[0] = *p;
	memcpy(&half, last, 2);
	return sum + half;
}
