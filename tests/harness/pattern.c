#include "tests/harness/pattern.h"

#include <string.h>

static uint8_t noise[128 * KiB];

uint32_t scramble(uint32_t n)
{
	uint64_t x = (n + UINT64_C(1)) * 0x9e3779b97f4a7c15;

	return (uint32_t)((x ^ x >> 31) * 0xbf58476d1ce4e5b9 >> 32);
}

__attribute__((constructor)) static void make_noise(void)
{
	for (uint32_t i = 0; i < sizeof(noise); i++)
		noise[i] = (uint8_t)scramble(i);
}

static const uint8_t *noise_for(uint32_t number)
{
	return noise + scramble(number) % (64 * KiB);
}

void pattern_fill(void *data, uint32_t number, size_t size)
{
	size_t head = MIN(size, sizeof(number));

	memcpy(data, &number, head);
	memcpy((uint8_t *)data + head, noise_for(number), size - head);
}

bool pattern_matches(const void *data, uint32_t number, size_t size)
{
	size_t head = MIN(size, sizeof(number));

	return memcmp(data, &number, head) == 0 &&
	       memcmp((const uint8_t *)data + head, noise_for(number), size - head) == 0;
}

uint32_t pattern_number(const void *data)
{
	uint32_t number;

	memcpy(&number, data, sizeof(number));
	return number;
}
