#include "test_formats.h"

#include "dataplane/frames/grid.h"

static uint8_t *add_rtp(uint32_t size, uint32_t sequence, uint32_t timestamp, bool marked)
{
	uint8_t *p = add_packet(size);

	put_be(p, 4, 0x80600000 | (uint32_t)marked << 23 | (sequence & 0xffff));
	put_be(p + 4, 4, timestamp);
	put_be(p + 8, 4, 0xabcd);
	return p;
}

TEST(equal_packets_on_two_paths_go_by_packet)
{
	const struct geometry *g;
	struct sighting s;

	for (uint32_t i = 0; i < 40; i++)
		add_rtp(30, 65530 + i / 2, i / 2 * 6, i < 2);
	add_rtp(30, 1, 0, false)[1] = 97;
	add_rtp(28, 6, 0, false)[1] = 200; /* RTCP */
	g = learned("rtp,bits=24", NEED_CODING);
	assert_true(!g->by_timestamp && g->one_grain_packets && g->shape[0] == 6);
	assert_true(sight(40).verdict == VERDICT_IGNORED && sight(41).verdict == VERDICT_IGNORED);
	s = sight(14);
	assert_true(s.counter == 1 && s.sender == 0xabcd && !sight(0).marked);
	assert_int_equal(format_stamp(format, &s, -2).timestamp, 30);
}

TEST(sources_extensions_and_padding_are_left_out)
{
	struct gathered gathered;
	struct sighting s;

	for (uint32_t i = 0; i < 10; i++) {
		uint32_t size = 100 + 150 * i;
		uint8_t *p = add_rtp(size, i, i / 2, i % 2);

		p[0] = 0xb2;
		put_be(p + 22, 2, 3);
		p[size - 1] = 5;
	}
	assert_true(learned("rtp", 0)->by_timestamp);
	s = sight(1);
	assert_true(s.start == 36 && s.size == 250 - 41 && s.marked && s.time == 0);
	s = sight(9);
	assert_int_equal(s.verdict, VERDICT_SPECIAL);
	format_special(format, packets[9].data, packets[9].size, &s, &gathered);
	assert_true(s.verdict == VERDICT_DATA && s.size == 1450 - 41 && !gathered.data);
}

TEST(ancillary_data_is_not_video)
{
	for (uint32_t i = 0; i < 20; i++)
		put_be(add_rtp(52, i, i * 1501, true) + 14, 4, 32 << 16 | 0x0180);
	assert_true(learned("rtp", 0)->by_timestamp);
}

struct video {
	uint32_t pgroup, pixels, row_groups, rows, packet_groups;
};

static void add_pictures(struct video v, uint32_t pictures)
{
	uint32_t total = v.row_groups * v.rows, sequence = 0x1fff0;

	for (uint32_t picture = 0; picture < pictures; picture++) {
		for (uint32_t at = 0; at < total; sequence++) {
			uint32_t end = MIN(at + v.packet_groups, total);
			uint32_t segments = (end - 1) / v.row_groups - at / v.row_groups + 1;
			uint8_t *p = add_rtp(14 + 6 * segments + (end - at) * v.pgroup, sequence,
					     picture * 3003 / 2 - 2000, end == total);

			put_be(p + 12, 2, sequence >> 16);
			for (p += 14; segments--; p += 6) {
				uint32_t column = at % v.row_groups;
				uint32_t groups = MIN(end - at, v.row_groups - column);

				put_be(p, 2, (uint64_t)groups * v.pgroup);
				put_be(p + 2, 2, at / v.row_groups);
				put_be(p + 4, 2, (segments ? 0x8000 : 0) | column * v.pixels);
				at += groups;
			}
		}
	}
}

TEST(pictures_tell_their_own_geometry)
{
	const struct geometry *g;
	uint32_t next = 0;

	add_pictures((struct video){ 5, 2, 160, 24, 70 }, 4);
	g = learned("rtp", NEED_CODING);
	assert_contains(format_describe(format), "by=picture,type=96,width=320,height=24,pgroup=5");
	assert_int_equal(steps_between(g, 0, 30030000 << RTP_FRACTION_BITS), 20000); /* 59.94 Hz */
	assert_true(g->grain == 5 && g->part_bytes == 800 && g->coding.bits == 10);
	assert_true(g->axes == 3 && g->shape[1] == 24 && g->shape[2] == 640);
	for (size_t i = 0; i < packet_count; i++) {
		struct sighting s = sight(i);

		assert_true(s.verdict == VERDICT_DATA && s.offset == next && s.time == 0x1fff0 + i);
		assert_int_equal(s.start + s.size, packets[i].size);
		next = s.marked ? 0 : next + s.size;
	}
	((uint8_t *)packets[2].data)[23]++; /* its second segment skips a row */
	assert_int_equal(sight(2).verdict, VERDICT_MALFORMED);
}

TEST(pictures_name_what_they_do_not_tell)
{
	add_pictures((struct video){ 3, 1, 100, 20, 40 }, 2);
	assert_int_equal(learned("rtp", 0)->cell_bytes, 6000);
	assert_refused("rtp", NEED_CODING | LAST_CHANCE, "'depth'");
	assert_int_equal(learned("rtp,depth=8", NEED_CODING)->shape[2], 300);

	forget_packets();
	add_pictures((struct video){ 5, 2, 60, 20, 60 }, 2); /* a row in each packet */
	assert_int_equal(learned("rtp", 0)->part_bytes, 300);
	assert_int_equal(learned("rtp,width=120", NEED_CODING)->coding.bits, 10);

	forget_packets();
	add_pictures((struct video){ 4, 2, 100, 20, 50 }, 1);
	((uint8_t *)packets[packet_count - 1].data)[1] = 96;
	assert_refused("rtp", LAST_CHANCE, "'height'");
	assert_refused("rtp,height=30", LAST_CHANCE, "'period'");
	assert_int_equal(learned("rtp,height=30,period=1800", 0)->cell_bytes, 12000);
}

int run_rtp_tests(void)
{
	const struct CMUnitTest rtp[] = {
		FORMAT_TEST(equal_packets_on_two_paths_go_by_packet),
		FORMAT_TEST(sources_extensions_and_padding_are_left_out),
		FORMAT_TEST(ancillary_data_is_not_video),
		FORMAT_TEST(pictures_tell_their_own_geometry),
		FORMAT_TEST(pictures_name_what_they_do_not_tell),
	};

	return cmocka_run_group_tests(rtp, NULL, NULL);
}
