/* test_peers.py has the streams that spead2 writes, with their descriptors. */
#include "test_formats.h"

#define DIRECT(id, offset) ((uint64_t)(id) << 48 | (offset))
#define IMMEDIATE(id, value) (UINT64_C(1) << 63 | DIRECT(id, value))
#define ITEMS(...) ((const uint64_t[]){ __VA_ARGS__, 0 })

/* The usual pointers come last and backwards. Each byte of a heap is its offset. */
static void add_piece(uint64_t heap, uint32_t bytes, uint32_t offset, uint32_t size,
		      const uint64_t *items)
{
	const uint64_t usual[] = { IMMEDIATE(4, size), IMMEDIATE(3, offset), IMMEDIATE(2, bytes),
				   IMMEDIATE(1, heap) };
	uint32_t count = 0;
	uint8_t *p;

	while (items && items[count])
		count++;
	p = add_packet(40 + 8 * count + size);
	put_be(p, 8, UINT64_C(0x53040206) << 32 | (count + 4));
	for (uint32_t i = 0; i < count + 4; i++)
		put_be(p += 8, 8, i < count ? items[i] : usual[i - count]);
	for (uint32_t i = 0; i < size; i++)
		p[8 + i] = (uint8_t)(offset + i);
}

static void add_heap(uint64_t heap, uint32_t bytes, const uint64_t *items)
{
	add_piece(heap, bytes, 0, MIN(bytes, 88), items);
	for (uint32_t at = 88; at < bytes; at += 96)
		add_piece(heap, bytes, at, MIN(bytes - at, 96), NULL);
}

static struct sighting special(size_t packet, struct gathered *gathered)
{
	struct sighting s = sight(packet);

	assert_int_equal(s.verdict, VERDICT_SPECIAL);
	format_special(format, packets[packet].data, packets[packet].size, &s, gathered);
	return s;
}

TEST(the_largest_item_is_cut_from_each_heap)
{
	const struct geometry *g;

	for (uint64_t heap = 3; heap < 20; heap += 4)
		add_heap(heap, 400, ITEMS(DIRECT(0x1001, 16), DIRECT(0x1000, 0)));
	add_heap(23, 1, ITEMS(IMMEDIATE(6, 2)));
	g = learned("spead", 0);
	assert_true(g->period == 4 && g->cell_bytes == 384 && g->grain == 8 && !g->raw_dtype[0]);
	assert_true(g->packet_bytes == 96 && g->lead_bytes == 24 && !g->one_grain_packets);
	assert_true(sight(0).start == 72 && sight(0).size == 72 && sight(0).counter == 3);
	assert_true(sight(1).start == 40 && sight(1).offset == 72);
	assert_int_equal(sight_last().verdict, VERDICT_IGNORED);

	assert_int_equal(learned("spead,item=0x1000", 0)->cell_bytes, 16);
	assert_int_equal(sight(1).verdict, VERDICT_IGNORED);
	assert_refused("spead,item=0x2000", LAST_CHANCE, "most have 0x1001");
}

TEST(irregular_heaps_are_gathered)
{
	struct gathered gathered;
	struct sighting s;

	add_heap(1, 250, ITEMS(DIRECT(5, 0), DIRECT(0x1000, 50)));
	add_heap(2, 50, ITEMS(DIRECT(5, 0)));
	add_heap(3, 200, ITEMS(DIRECT(0x1000, 0)));
	assert_int_equal(learned("spead", 0)->period, 1);
	assert_int_equal(special(2, &gathered).verdict, VERDICT_IGNORED);
	assert_int_equal(special(2, &gathered).verdict, VERDICT_IGNORED);
	assert_int_equal(special(0, &gathered).verdict, VERDICT_IGNORED);
	s = special(1, &gathered);
	assert_true(s.verdict == VERDICT_DATA && s.counter == 1 && s.size == 200);
	assert_int_equal(gathered.earlier, 2);
	for (uint32_t i = 0; i < 200; i++)
		assert_int_equal(gathered.data[s.start + i], 50 + i);
	s = special(3, &gathered);
	assert_true(s.verdict == VERDICT_VOID && s.counter == 2);

	add_piece(9, UINT32_MAX, 0, 8, NULL);
	assert_int_equal(special(packet_count - 1, &gathered).verdict, VERDICT_MALFORMED);
}

TEST(heaps_that_only_their_first_packet_tells_apart_are_gathered)
{
	struct gathered gathered;

	for (uint64_t heap = 0; heap < 6; heap++)
		add_heap(heap, 120, ITEMS(DIRECT(0x1000 + heap % 2, 0)));
	learned("spead,item=0x1001", 0);
	special(0, &gathered);
	assert_int_equal(special(1, &gathered).verdict, VERDICT_VOID);
	special(2, &gathered);
	assert_int_equal(special(3, &gathered).verdict, VERDICT_DATA);
}

TEST(meerkat_goes_by_timestamp_engine_and_frequency)
{
	const struct geometry *g;

	for (uint32_t i = 0; i < 32; i++)
		add_piece(i / 2 * UINT64_C(7919) % 1000, 128, i % 2 * 64, 64,
			  ITEMS(IMMEDIATE(0x1600, 500 + i / 8 * 4096), IMMEDIATE(0x4101, i / 4 % 2),
				IMMEDIATE(0x4103, i / 2 % 2 << 8), DIRECT(0x4300, 0)));
	g = learned("spead,bits=8,complex", NEED_CODING);
	assert_true(g->period == 4096 && g->grain == 64 && g->one_grain_packets);
	assert_true(g->channels == 4 && g->channel_ids[3] == 0x10100 && g->shape[0] == 64);
	assert_true(sight(13).counter == 4596 && sight(13).channel == 2 && sight(13).offset == 64);
}

int run_spead_tests(void)
{
	const struct CMUnitTest spead[] = {
		FORMAT_TEST(the_largest_item_is_cut_from_each_heap),
		FORMAT_TEST(irregular_heaps_are_gathered),
		FORMAT_TEST(heaps_that_only_their_first_packet_tells_apart_are_gathered),
		FORMAT_TEST(meerkat_goes_by_timestamp_engine_and_frequency),
	};

	return cmocka_run_group_tests(spead, NULL, NULL);
}
