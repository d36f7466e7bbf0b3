/*
 * Usage: fpga-edges OPTIONS
 *
 * The corners of LitePCIe that a driver must know, each with its result written out. The gateware
 * and the C model pass alike.
 */
#include "tests/fpga/model/rig.h"

static const char *options;
static bool is_gateware;

static struct rig *rig;
static uint32_t writer, reader;

static void begin(const char *more)
{
	rig = rig_new(NULL, "%s,held,%s", options, more);
	writer = rig_engine(rig, 0, BOARD_WRITER);
	reader = rig_engine(rig, 0, BOARD_READER);
	rig_open_up(rig);
	rig_clear(rig, writer);
	rig_clear(rig, reader);
}

static int end(void **state __attribute__((unused)))
{
	rig_free(rig);
	return 0;
}

static void run_to(enum board_direction direction, uint64_t bytes)
{
	board_allow(rig->board, 0, direction, bytes);
	rig_set(rig, (direction == BOARD_WRITER ? writer : reader) + ENABLE, 1);
	rig_settle(rig);
}

TEST(loop_status_names_the_last_finished_descriptor)
{
	static const uint32_t after[] = { 0, 0, 1, 2, 3, 0x10000, 0x10001 };

	begin("");
	for (uint64_t i = 0; i < 4; i++)
		rig_push(rig, writer, i * 512, 512);
	rig_set(rig, writer + LOOP, 1);
	for (uint64_t finished = 0; finished < 7; finished++) {
		run_to(BOARD_WRITER, finished * 512);
		assert_int_equal(rig_get(rig, writer + STATUS), after[finished]);
		assert_int_equal(rig_get(rig, writer + LEVEL), 4);
	}
	/* The second lap has overwritten the first, and nothing says so. */
	rig_expect(rig, 0, 1024, 0, 4 * 64);
	rig_push(rig, writer, 4096, 512);
	assert_int_equal(rig_get(rig, writer + LEVEL), 4);
}

TEST(program_status_counts_through_32_bits)
{
	begin("first_status=0xfffffffe");
	for (uint64_t i = 0; i < 3; i++)
		rig_push(rig, writer, i * 64, 64);
	run_to(BOARD_WRITER, 64);
	assert_int_equal(rig_get(rig, writer + STATUS), 0xffffffff);
	run_to(BOARD_WRITER, 192);
	assert_int_equal(rig_get(rig, writer + STATUS), 1);
}

TEST(a_push_into_a_full_table_vanishes)
{
	begin("");
	for (uint64_t i = 0; i < 257; i++)
		rig_push(rig, writer, i * 8, 8);
	assert_int_equal(rig_get(rig, writer + LEVEL), 256);
	run_to(BOARD_WRITER, BOARD_ENDLESS);
	assert_int_equal(rig_get(rig, writer + STATUS), 256);
	assert_int_equal(rig->memory[256], RIG_UNTOUCHED);
	assert_contains(rig->breach, is_gateware ? "" : "full table");
}

TEST(an_empty_table_holds_the_source_back)
{
	begin("seed=1");
	run_to(BOARD_WRITER, BOARD_ENDLESS);
	assert_in_range(rig_stream(rig, 0, BOARD_WRITER).bytes, 0, 4096);
	rig_push(rig, writer, 0, 16384);
	rig_settle(rig);
	rig_expect(rig, 0, 16384, 0, 0);
}

TEST(a_packet_waits_for_all_of_its_data)
{
	begin("");
	rig_push(rig, writer, 0, 512);
	run_to(BOARD_WRITER, 504);
	assert_int_equal(rig->written_bytes, 256);
	assert_int_equal(rig_get(rig, writer + STATUS), 0);
	assert_int_equal(rig_get(rig, writer + LEVEL), 1);
	/* So the idle bit does not mean that a descriptor is over. */
	assert_int_equal(rig_get(rig, writer + ENABLE), IDLE | 1);
}

TEST(a_partial_word_is_consumed_whole)
{
	begin("");
	rig_push(rig, writer, 0, 12);
	rig_push(rig, writer, 512, 8);
	run_to(BOARD_WRITER, 24);
	assert_int_equal(rig->written_bytes, 20);
	rig_expect(rig, 512, 8, 0, 2);
}

TEST(last_pads_the_packet_and_ends_the_descriptor_unannounced)
{
	begin("last_every=320");
	rig_push(rig, writer, 0, 1024);
	/* The mark alone does not send the packet: a whole packet's worth must follow. */
	run_to(BOARD_WRITER, 504);
	assert_int_equal(rig->written_bytes, 256);
	run_to(BOARD_WRITER, 512);
	assert_int_equal(rig->written_bytes, 512);
	rig_expect(rig, 0, 320, 0, 0);
	assert_int_equal(rig->memory[63], 39);
	assert_int_equal(rig_get(rig, writer + STATUS), 1);
	assert_int_equal(rig->vectors, 0);
}

TEST(requests_are_not_cut_at_4_kib)
{
	begin("");
	rig_push(rig, writer, 4096 - 64, 256);
	run_to(BOARD_WRITER, 256);
	assert_int_equal(rig->packets, 1);
	assert_contains(rig->breach, "crosses a 4 KiB boundary");
	rig_push(rig, reader, 4096 - 64, 256);
	run_to(BOARD_READER, 256);
	assert_int_equal(rig->breaches, 2);
}

TEST(a_32_bit_design_drops_the_upper_half)
{
	begin("");

	bool drops = rig->facts->address_bits == 32;

	rig_push(rig, writer, drops ? 1ull << 32 : 0, 64);
	run_to(BOARD_WRITER, 64);
	rig_expect(rig, 0, 64, 0, 0);
	assert_int_equal(rig->breaches, drops && !is_gateware);
}

TEST(zero_length_hangs_the_writer)
{
	begin("");
	rig_push(rig, writer, 0, 0);
	rig_push(rig, writer, 0, 64);
	run_to(BOARD_WRITER, 64);
	assert_int_equal(rig->written_bytes, 0);
	assert_contains(rig->breach, is_gateware ? "jammed the link" : "length zero");
}

TEST(the_reader_runs_ahead_of_a_stalled_sink)
{
	begin("seed=1");
	rig_fill(rig, 0, 65536, 0, 0);
	for (uint64_t i = 0; i < 16; i++)
		rig_push(rig, reader, i * 4096, 4096);
	run_to(BOARD_READER, 0);
	/* Finished, though the user logic has seen none of it; disabling now would lose it. */
	assert_int_equal(rig_get(rig, reader + STATUS), rig->read_bytes / 4096);
	assert_in_range(rig->read_bytes, 15872, 16896);
	run_to(BOARD_READER, BOARD_ENDLESS);
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).bytes, 65536);
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).wrong_words, 0);
}

TEST(the_readers_status_waits_for_the_data_but_its_level_does_not)
{
	bool was_early = false;

	begin("seed=1");
	board_allow(rig->board, 0, BOARD_READER, BOARD_ENDLESS);
	for (uint64_t i = 0; i < 32; i++)
		rig_push(rig, reader, i * 512, 512);
	rig_set(rig, reader + ENABLE, 1);
	for (uint64_t finished = 0; finished < 32; board_run(rig->board)) {
		finished = rig_get(rig, reader + STATUS);
		assert_true(finished * 512 <= rig->read_bytes);

		uint64_t left_table = 32 - rig_get(rig, reader + LEVEL);

		was_early |= left_table * 512 > rig->read_bytes;
	}
	assert_true(was_early);
}

TEST(a_reset_table_leaves_its_running_descriptor_to_finish)
{
	begin("");
	rig_push(rig, writer, 0, 1024);
	run_to(BOARD_WRITER, 256);
	rig_set(rig, writer + RESET, 1);
	assert_int_equal(rig_get(rig, writer + LEVEL), 0);
	run_to(BOARD_WRITER, 1024);
	rig_expect(rig, 0, 1024, 0, 0);
	assert_int_equal(rig_get(rig, writer + STATUS), 0);
}

TEST(nothing_is_written_once_a_disabled_writer_is_idle)
{
	begin("seed=2");
	rig_push(rig, writer, 0, 1 << 20);
	board_allow(rig->board, 0, BOARD_WRITER, BOARD_ENDLESS);
	for (unsigned i = 0; i < 20; i++) {
		uint64_t before = rig->packets;

		rig_set(rig, writer + ENABLE, 1);
		while (rig->packets == before)
			board_run(rig->board);
		rig_set(rig, writer + ENABLE, 0);
		await(rig_get(rig, writer + ENABLE) == IDLE);
		before = rig->packets;
		rig_settle(rig);
		assert_int_equal(rig->packets, before);
	}
}

TEST(an_event_that_is_disabled_or_masked_is_lost)
{
	uint32_t message;

	begin("");
	message = rig->facts->interrupts == BOARD_MSI ? 1 : 2;
	for (uint64_t i = 0; i < 4; i++)
		rig_push(rig, writer, 0, 64);
	rig_set(rig, rig_msi(rig, "enable"), 0);
	run_to(BOARD_WRITER, 64);
	rig_open_up(rig);
	if (rig->facts->msix_table) {
		rig_set(rig, rig->facts->msix_table + 16 + 12, 1);
		run_to(BOARD_WRITER, 128);
		assert_int_equal(rig_get(rig, rig->facts->msix_pba), 0);
		rig_open_up(rig);
	}
	rig_settle(rig);
	assert_int_equal(rig->vectors, 0);
	/* Each sends a message, though nobody has cleared the first. */
	for (uint64_t bytes = 192; bytes <= 256; bytes += 64) {
		run_to(BOARD_WRITER, bytes);
		assert_int_equal(atomic_exchange(&rig->vectors, 0), message);
	}
}

TEST(the_synchronizer_discards_until_it_is_bypassed)
{
	begin("");
	rig_set(rig, rig_part(rig, 0, "synchronizer_bypass"), 0);
	rig_push(rig, writer, 0, 64);
	rig_push(rig, reader, 4096, 64);
	run_to(BOARD_WRITER, 800);
	run_to(BOARD_READER, 64);
	assert_int_equal(rig->written_bytes, 0);
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).bytes, 0);
	rig_open_up(rig);
	run_to(BOARD_WRITER, 864);
	rig_expect(rig, 0, 64, 0, 100);
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).bytes, 64);
}

TEST(a_status_record_on_an_interrupt_lags_by_one)
{
	begin("");

	const uint32_t *record = (uint32_t *)&rig->memory[512];

	rig_set(rig, rig_part(rig, 0, "status_address_lsb"), (uint32_t)(rig->bus + 4096));
	rig_set(rig, rig_part(rig, 0, "status_address_msb"), (uint32_t)(rig->bus >> 32));
	rig_set(rig, rig_part(rig, 0, "status_control"), 0x11);
	for (uint64_t finished = 1; finished < 4; finished++) {
		rig_push(rig, writer, 0, 64);
		run_to(BOARD_WRITER, finished * 64);
		assert_int_equal(record[0], 0x5aa55aa5);
		assert_int_equal(record[1], finished - 1);
	}
	rig_set(rig, rig_part(rig, 0, "status_control"), 0x31);
	rig_settle(rig);
	assert_int_equal(record[1], 3);
}

/* A host may end a completion at any multiple of 64 bytes, and the Reader does not repack it. */
TEST(a_read_that_starts_inside_a_word_is_garbled)
{
	begin("seed=1");
	rig_fill(rig, 4, 4088, 0, 0);
	rig_push(rig, reader, 4, 4088);
	run_to(BOARD_READER, BOARD_ENDLESS);
	if (is_gateware)
		assert_true(rig_stream(rig, 0, BOARD_READER).wrong_words > 0);
	else
		assert_contains(rig->breach, "starts inside a word");
}

TEST(a_reader_that_is_disabled_at_full_speed_starts_cleanly_again)
{
	begin("seed=3,max_request=128");
	rig_fill(rig, 0, 1 << 20, 0, 0);
	board_allow(rig->board, 0, BOARD_READER, BOARD_ENDLESS);
	for (uint64_t i = 1; i < 20; i++) {
		rig_push(rig, reader, 0, 1 << 20);
		rig_set(rig, reader + ENABLE, 1);
		await((board_run(rig->board), rig_stream(rig, 0, BOARD_READER).bytes >= i * 200));
		rig_clear(rig, reader);
		rig_settle(rig);
		assert_int_equal(rig_get(rig, reader + ENABLE), IDLE);
	}
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).wrong_words, 0);
}

TEST(a_vanished_board_is_silent)
{
	begin("");
	rig_push(rig, writer, 0, 1024);
	run_to(BOARD_WRITER, 256);
	board_vanish(rig->board);
	run_to(BOARD_WRITER, 1024);
	assert_int_equal(rig->written_bytes, 256);
	assert_int_equal(rig_get(rig, writer + LEVEL), UINT32_MAX);
}

#define EDGE(name) cmocka_unit_test_teardown(name, end)

int main(int argc, char **argv)
{
	const struct CMUnitTest of_any_design[] = {
		EDGE(loop_status_names_the_last_finished_descriptor),
		EDGE(program_status_counts_through_32_bits),
		EDGE(a_push_into_a_full_table_vanishes),
		EDGE(an_empty_table_holds_the_source_back),
		EDGE(a_packet_waits_for_all_of_its_data),
		EDGE(a_partial_word_is_consumed_whole),
		EDGE(last_pads_the_packet_and_ends_the_descriptor_unannounced),
		EDGE(requests_are_not_cut_at_4_kib),
		EDGE(a_32_bit_design_drops_the_upper_half),
		EDGE(zero_length_hangs_the_writer),
		EDGE(the_reader_runs_ahead_of_a_stalled_sink),
		EDGE(the_readers_status_waits_for_the_data_but_its_level_does_not),
		EDGE(a_reset_table_leaves_its_running_descriptor_to_finish),
		EDGE(nothing_is_written_once_a_disabled_writer_is_idle),
		EDGE(an_event_that_is_disabled_or_masked_is_lost),
		EDGE(a_read_that_starts_inside_a_word_is_garbled),
		EDGE(a_reader_that_is_disabled_at_full_speed_starts_cleanly_again),
		EDGE(a_vanished_board_is_silent),
	};
	const struct CMUnitTest of_optional_blocks[] = {
		EDGE(the_synchronizer_discards_until_it_is_bypassed),
		EDGE(a_status_record_on_an_interrupt_lags_by_one),
	};

	options = argc > 1 ? argv[1] : "";
	is_gateware = strstr(options, "gateware=");
	begin("");

	bool has_blocks = rig_part(rig, 0, "status_control") >= 0;

	end(NULL);
	return cmocka_run_group_tests(of_any_design, NULL, NULL) ||
	       (has_blocks && cmocka_run_group_tests(of_optional_blocks, NULL, NULL));
}
