#include "test_formats.h"

#define PS UINT64_C(1000000000000)
#define SECOND UINT64_C(1740688471)

/* DIFI's data packet, with 1440 bytes of samples. */
static void add_data(uint32_t stream, uint64_t ps)
{
	uint8_t *p = add_packet(28 + 1440);

	put_be(p, 4, 0x18e00000 | (28 + 1440) / 4);
	put_be(p + 4, 4, stream);
	put_be(p + 16, 4, SECOND + ps / PS);
	put_be(p + 20, 8, ps % PS);
}

static void add_context(uint64_t rate, uint32_t bits)
{
	uint8_t *p = add_packet(108);

	put_be(p, 4, 0x49e0001b);
	put_be(p + 28, 4, 0xfbb98000);
	put_be(p + 76, 8, rate << 20);
	put_be(p + 100, 4, 0xa0000000 | (bits - 1) << 6 | (bits - 1));
}

TEST(context_gives_the_rate_and_the_width)
{
	const struct geometry *g;
	struct sighting s;

	for (uint64_t i = 0; i < 20; i++)
		add_data(0, PS - 1000000000 + i * 480000000 / 1024000 * 1024000);
	assert_in_range(learned("vita49", 0)->period, 479900000, 480100000);
	assert_int_equal(try_format("vita49", NEED_CODING), 0);
	assert_refused("vita49", NEED_CODING | LAST_CHANCE, "'bits'");

	add_context(1000000, 12);
	g = learned("vita49", NEED_CODING);
	assert_true(g->period == 480000000 && g->step_ns == 480000 && g->shape[0] == 480);
	assert_true(g->coding.bits == 12 && g->coding.big_endian && g->is_complex);
	assert_int_equal(sight_last().verdict, VERDICT_IGNORED);
	s = sight(0);
	assert_true(s.start == 28 && s.size == 1440);
	assert_int_equal(format_stamp(format, &s, 3).time_ns, (SECOND + 1) * 1000000000 + 440000);
}

TEST(stream_ids_are_channels_and_a_wild_time_sets_no_pace)
{
	const struct geometry *g;

	add_data(7, 99 * PS);
	for (uint64_t i = 0; i < 12; i++)
		if (i != 4)
			add_data(i % 2 ? 7 : 0xf0000000, i / 2 * 29760000);
	g = learned("vita49,bits=8", 0);
	assert_true(g->period == 29760000 && g->channels == 2 && g->is_complex);
	assert_true(sight(1).channel == 1 && sight(2).channel == 0);
}

TEST(without_timestamps_the_count_places)
{
	const struct geometry *g;

	for (uint32_t i = 0; i < 20; i++)
		put_be(add_packet(72), 4, 0x04000000 | i % 16 << 16 | 18); /* with a trailer */
	g = learned("vita49", 0);
	assert_true(g->counter_bits == 4 && g->period == 1 && g->cell_bytes == 64);
	assert_true(sight(17).counter == 1 && sight(17).start == 4);
}

TEST(sample_counts_need_the_rate_to_cross_a_second)
{
	for (uint64_t sample = 960; sample < 1100; sample += 20) {
		uint8_t *p = add_packet(100);

		put_be(p, 4, 0x10500000 | 25);
		put_be(p + 8, 4, 5 + sample / 1000);
		put_be(p + 12, 8, sample % 1000);
	}
	assert_refused("vita49", LAST_CHANCE, "'rate'");
	assert_int_equal(learned("vita49,rate=1000", 0)->period, 20);
	assert_int_equal(sight(3).counter, 6020);
}

int run_vita49_tests(void)
{
	const struct CMUnitTest vita49[] = {
		FORMAT_TEST(context_gives_the_rate_and_the_width),
		FORMAT_TEST(stream_ids_are_channels_and_a_wild_time_sets_no_pace),
		FORMAT_TEST(without_timestamps_the_count_places),
		FORMAT_TEST(sample_counts_need_the_rate_to_cross_a_second),
	};

	return cmocka_run_group_tests(vita49, NULL, NULL);
}
