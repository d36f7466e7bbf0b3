/* The host's conversions, on both of their paths, against tests/frames/decoder.c. */
#include <sys/mman.h>

#include "dataplane/frames/convert.h"
#include "tests/frames/decoder.h"
#include "tests/harness/check.h"
#include "tests/harness/pattern.h"

#define ROOM (128 * KiB)
#define GUARD 64
#define UNTOUCHED 0xa5

/* ROOM bytes between two pages that fault. */
static uint8_t *input;

static void check(struct coding c, enum gpudx_sample type, const uint8_t *from, uint32_t size)
{
	static uint8_t want[4 * ROOM], got[4 * ROOM];
	size_t start = GUARD + scramble(size) % 32;
	size_t end = start + decode(c, type, want + start, from, size);
	autofree struct converter *converter = converter_new(c, type);

	assert_non_null(converter);
	memset(want, UNTOUCHED, start);
	memset(want + end, UNTOUCHED, GUARD);
	for (int portable = 0; portable < 2; portable++) {
		if (portable)
			converter_keep_portable(converter);
		memset(got, UNTOUCHED, end + GUARD);
		convert(converter, got + start, from, size);
		if (memcmp(got, want, end + GUARD) != 0)
			failf("%u bytes of %u bits (offset %d, big %d, levels %d, unsigned %d) to "
			      "type %d differ on the %s path",
			      size, c.bits, c.offset, c.big_endian, c.levels, c.is_unsigned, type,
			      portable ? "portable" : "fastest");
	}
}

static void check_all_codings(uint8_t bits, const uint8_t *from, uint32_t size)
{
	for (int i = 0; i < 8; i++) {
		struct coding c = { .bits = bits,
				    .big_endian = i & 1,
				    .offset = i / 2 == 1 || i / 2 == 2,
				    .levels = i / 2 == 2,
				    .is_unsigned = i / 2 == 3 };

		for (int type = GPUDX_SAMPLE_RAW; type <= GPUDX_SAMPLE_F32; type++)
			check(c, type, from, size);
	}
}

TEST(every_coding_type_and_length_agrees)
{
	for (uint32_t i = 0; i < ROOM; i++)
		input[i] = (uint8_t)scramble(i);
	for (uint8_t bits = 1; bits <= SAMPLE_MAX_BITS; bits++) {
		uint32_t unit = bits / MIN(bits & -bits, 8);

		for (uint32_t size = 0; size < 2000; size += unit * (1 + size / unit / 4)) {
			check_all_codings(bits, input + ROOM - size, size);
			if (size < 40)
				check_all_codings(bits, input, size);
		}
	}
}

TEST(every_code_rounds_alike)
{
	for (uint32_t i = 0; i < ROOM; i++)
		input[i] = (uint8_t)(i % 2 ? i >> 9 : i >> 1);
	check_all_codings(16, input, ROOM);
	for (uint8_t bits = 1; bits <= 8; bits *= 2)
		check_all_codings(bits, input, 512);
}

/* From Python's struct module and by hand, in case the decoder shares a mistake. */
TEST(known_values)
{
	static const uint8_t from[] = { 0x08, 0x01, 0x08, 0x03, 0x80, 0x00, 0x01, 0x03 };
	static const uint16_t f16[] = { 0x6800, 0x6802, 0xf800, 0x5c0c };
	static const uint16_t bf16[] = { 0x4500, 0x4500, 0xc700, 0x4382 };
	struct coding c = { .bits = 16, .big_endian = true };
	uint8_t got[8];

	decode(c, GPUDX_SAMPLE_F16, got, from, sizeof(from));
	assert_memory_equal(got, f16, sizeof(got));
	decode(c, GPUDX_SAMPLE_BF16, got, from, sizeof(from));
	assert_memory_equal(got, bf16, sizeof(got));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_coding_type_and_length_agrees),
		cmocka_unit_test(every_code_rounds_alike),
		cmocka_unit_test(known_values),
	};

	input = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (input == MAP_FAILED || mprotect(input += ROOM, ROOM, PROT_READ | PROT_WRITE) < 0)
		return 1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
