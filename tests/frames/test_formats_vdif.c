#include "test_formats.h"

#define SECOND 14363767 /* of epoch 28: 2014-06-16 05:56:07 UTC */
#define UNIX_NS UINT64_C(1402898167000000000)

/* 2-bit real samples in 4 channels, 1000 of each. Returns the header. */
static uint8_t *add_prefixed(uint32_t prefix, uint32_t second, uint32_t frame, uint32_t thread)
{
	uint8_t *p = add_packet(prefix + 1032) + prefix;

	put_le(p, 4, second);
	put_le(p + 4, 4, 28 << 24 | frame);
	put_le(p + 8, 4, 2 << 24 | 1032 / 8);
	put_le(p + 12, 4, 1 << 26 | thread << 16);
	return p;
}

static void add_frames(uint32_t second, uint32_t from, uint32_t to)
{
	for (uint32_t frame = from; frame < to; frame++)
		add_prefixed(0, second, frame, 0);
}

TEST(threads_are_channels_and_strays_are_not)
{
	const struct geometry *g;

	add_prefixed(0, SECOND + 999, 5000, 9);
	add_packet(100);
	for (uint32_t i = 0; i < 12; i++) {
		add_prefixed(0, SECOND, i / 3, 1 + i % 3 * 2);
		if (i < 5)
			assert_int_equal(try_format("vdif", 0), 0);
	}
	add_prefixed(0, SECOND, 4, 1)[3] |= 0x80;
	g = learned("vdif,rate=100", NEED_CODING);
	assert_true(g->channels == 3 && g->first_channel == 1 && g->channel_stride == 2);
	assert_true(g->axes == 2 && g->shape[0] == 1000 && g->shape[1] == 4);
	assert_true(g->coding.bits == 2 && g->coding.levels && !g->coding.big_endian);
	assert_true(sight(0).verdict == VERDICT_MALFORMED && sight(1).verdict == VERDICT_MALFORMED);
	assert_true(sight(7).channel == 2 && sight(7).counter == sight(2).counter + 1);
	assert_int_equal(sight_last().verdict, VERDICT_BLANK);
	learned("vdif,channels=5:3", 0);
	assert_true(sight(2).verdict == VERDICT_UNKNOWN_CHANNEL && sight(4).channel == 1);
}

TEST(the_rate_comes_from_an_extended_header)
{
	struct sighting s;

	for (uint32_t frame = 0; frame < 4; frame++) {
		uint8_t *p = add_prefixed(8, SECOND, frame, 0);

		put_le(p + 16, 8, UINT64_C(0xacabfeed) << 32 | 1 << 24 | 1 << 23 | 16);
	}
	assert_int_equal(learned("vdif", 0)->step_ns, 31250); /* 1000 samples at 32 MS/s */
	assert_contains(format_describe(format), "rate=32000");
	s = sight(2);
	assert_int_equal(s.start, 40);
	assert_int_equal(format_stamp(format, &s, 0).time_ns, UNIX_NS + 62500);
	assert_int_equal(format_stamp(format, &s, -3).time_ns, UNIX_NS - 31250);
}

TEST(epochs_and_leap_seconds_join_up)
{
	struct sighting s;

	add_frames(SECOND, 0, 2);
	/* The same instant from epoch 0: 5114 days and three leap seconds earlier. */
	add_prefixed(0, SECOND + 5114 * 86400 + 3, 2, 0)[7] = 0;
	learned("vdif,rate=10", 0);
	s = sight_last();
	assert_int_equal(s.counter, sight(0).counter + 2);
	assert_int_equal(format_stamp(format, &s, -2).time_ns, UNIX_NS);
}

TEST(a_rollover_among_the_first_packets_gives_the_rate)
{
	add_frames(SECOND, 45, 50);
	add_prefixed(0, SECOND, 70000, 0);
	add_frames(SECOND + 1, 0, 9);
	learned("vdif", 0);
	assert_contains(format_describe(format), "rate=50,");
	assert_int_equal(sight(6).counter, sight(4).counter + 1);
}

TEST(an_unknown_rate_is_learned_and_then_corrected)
{
	uint64_t first;

	add_frames(SECOND, 0, 10);
	learned("vdif", 0);
	first = sight(0).counter;

	/* A wild second teaches nothing. */
	forget_packets();
	add_frames(SECOND + 1, 11, 12);
	add_frames(SECOND, 11, 20);
	assert_int_equal(sight(0).verdict, VERDICT_RELEARN);
	learn_again(first + 10);
	assert_true(sight(0).verdict == VERDICT_RELEARN && sight(1).counter == first + 11);

	/* Frames 98 and 99 are lost, so the rate looks like 98. */
	forget_packets();
	add_frames(SECOND + 1, 0, 5);
	learn_again(first + 97);
	assert_int_equal(sight(0).counter, first + 98);

	forget_packets();
	add_frames(SECOND + 1, 98, 100);
	add_frames(SECOND + 2, 0, 5);
	assert_int_equal(sight(0).verdict, VERDICT_RELEARN);
	learn_again(first + 98 + 97);
	for (size_t i = 0; i < packet_count; i++)
		assert_int_equal(sight(i).counter, first + 98 + 98 + i);
	assert_contains(format_describe(format), "rate=100,");
}

int run_vdif_tests(void)
{
	const struct CMUnitTest vdif[] = {
		FORMAT_TEST(threads_are_channels_and_strays_are_not),
		FORMAT_TEST(the_rate_comes_from_an_extended_header),
		FORMAT_TEST(epochs_and_leap_seconds_join_up),
		FORMAT_TEST(a_rollover_among_the_first_packets_gives_the_rate),
		FORMAT_TEST(an_unknown_rate_is_learned_and_then_corrected),
	};

	return cmocka_run_group_tests(vdif, NULL, NULL);
}
