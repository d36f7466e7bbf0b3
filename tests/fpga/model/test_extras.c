/* What only the C model does: older releases, threads, stamps, pacing and aborting. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/fpga/model/rig.h"

static struct rig *rig;
static uint32_t writer, reader;

static void begin(const char *options)
{
	rig = rig_new(NULL, "%s", options);
	writer = rig_engine(rig, 0, BOARD_WRITER);
	reader = rig_engine(rig, 0, BOARD_READER);
	for (unsigned way = 0; way < 2; way++) {
		rig_clear(rig, rig_engine(rig, 0, way));
		rig_set(rig, rig_engine(rig, 0, way) + ENABLE, 1);
	}
}

static int end(void **state __attribute__((unused)))
{
	assert_string_equal(rig->breach, "");
	rig_free(rig);
	return 0;
}

TEST(an_early_writer_counts_a_descriptor_before_its_tail)
{
	begin("held,early_writer");
	rig_push(rig, writer, 0, 1024);
	board_allow(rig->board, 0, BOARD_WRITER, 760);
	rig_settle(rig);
	assert_int_equal(rig_get(rig, writer + STATUS), 0);
	board_allow(rig->board, 0, BOARD_WRITER, 768);
	rig_settle(rig);
	assert_int_equal(rig_get(rig, writer + STATUS), 1);
	assert_int_equal(rig->written_bytes, 768);
}

TEST(an_early_reader_counts_a_descriptor_before_it_is_read)
{
	begin("early_reader");
	rig_push(rig, reader, 0, 1024);
	board_run(rig->board);
	assert_int_equal(rig_get(rig, reader + STATUS), 1);
	assert_int_equal(rig->read_bytes, 0);
	rig_settle(rig);
	assert_int_equal(rig_get(rig, reader + STATUS), 1);
	assert_int_equal(rig->read_bytes, 1024);
}

TEST(the_oldest_have_no_idle_bit_and_a_short_status)
{
	begin("no_idle_bit,short_status,first_status=0xffff");
	rig_push(rig, writer, 0, 8);
	rig_settle(rig);
	assert_int_equal(rig_get(rig, writer + STATUS), 0);
	assert_int_equal(rig_get(rig, writer + ENABLE), 1);
}

TEST(a_packet_lands_after_the_writer_is_disabled)
{
	begin("");
	rig_push(rig, writer, 0, 1024);
	rig_set(rig, writer + ENABLE, 0);
	assert_int_equal(rig->written_bytes, 0);
	assert_int_equal(rig_get(rig, writer + ENABLE), 0);
	assert_int_equal(rig_get(rig, writer + ENABLE), IDLE);
	assert_int_equal(rig->written_bytes, 256);
}

TEST(threads_finish_descriptors_in_order)
{
	const uint64_t bytes = 32768, slots = 64, total = 2000, far = RIG_BYTES / 2;
	uint64_t pushed = 0, done = 0;

	begin("bulk");
	board_start(rig->board, 3);
	while (done < total) {
		for (; pushed < total && pushed - done < slots; pushed++) {
			rig_fill(rig, far + pushed % slots * bytes, bytes, 0, pushed * bytes / 8);
			rig_push(rig, reader, far + pushed % slots * bytes, bytes);
			rig_push(rig, writer, pushed % slots * bytes, bytes);
		}
		await(rig_get(rig, writer + STATUS) > done);
		rig_expect(rig, done % slots * bytes, bytes, 0, done * bytes / 8);
		await(rig_get(rig, reader + STATUS) > done);
		done++;
	}
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).bytes, total * bytes);
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).wrong_words, 0);
}

TEST(stamps_mark_both_ends)
{
	begin("stamps");
	rig_push(rig, writer, 0, 4096);
	rig_push(rig, reader, 8192, 4096);
	rig_fill(rig, 8192, 8, 0, 0);
	rig_settle(rig);
	rig_expect(rig, 0, 8, 0, 0);
	rig_expect(rig, 4088, 8, 0, 511);
	assert_int_equal(rig->written_bytes, 16);
	assert_int_equal(rig_stream(rig, 0, BOARD_READER).wrong_words, 1);
}

TEST(a_paced_source_is_never_early_and_stays_in_bulk)
{
	uint64_t before = gpudx_now();

	begin("rate=1000000,stamps");
	rig_push(rig, writer, 0, 20000);
	board_start(rig->board, 1);
	await(rig_get(rig, writer + STATUS) == 1);
	assert_true(gpudx_now() - before >= GPUDX_SECOND / 50);
	assert_int_equal(rig->written_bytes, 16);
}

TEST(a_breach_that_nobody_hears_aborts)
{
	char said[200] = "";
	int ends[2], status;

	begin("");
	assert_errno_ok(pipe(ends));

	pid_t child = fork();

	if (child == 0) {
		struct board *board =
			board_new(&(struct board_options){ 0 }, &(struct board_host){ 0 });

		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		dup2(ends[1], STDERR_FILENO);
		board_write32(board, writer + PUSH, 0);
		board_write32(board, writer + ENABLE, 1);
		board_run(board);
		_exit(0);
	}
	close(ends[1]);
	assert_errno_ok(read(ends[0], said, sizeof(said) - 1));
	close(ends[0]);
	assert_errno_ok(waitpid(child, &status, 0));
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
	assert_contains(said, "length zero");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(an_early_writer_counts_a_descriptor_before_its_tail, end),
		cmocka_unit_test_teardown(an_early_reader_counts_a_descriptor_before_it_is_read,
					  end),
		cmocka_unit_test_teardown(the_oldest_have_no_idle_bit_and_a_short_status, end),
		cmocka_unit_test_teardown(a_packet_lands_after_the_writer_is_disabled, end),
		cmocka_unit_test_teardown(threads_finish_descriptors_in_order, end),
		cmocka_unit_test_teardown(stamps_mark_both_ends, end),
		cmocka_unit_test_teardown(a_paced_source_is_never_early_and_stays_in_bulk, end),
		cmocka_unit_test_teardown(a_breach_that_nobody_hears_aborts, end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
