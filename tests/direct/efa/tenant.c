/*
 * A tenant of a daemon whose EFA model has been told how to misbehave, made of the conformance
 * suite's parts. It prints its queue's path, and then expects what its last argument says.
 */
#include "tests/rma/conformance/conformance.h"

struct settings settings = { .devices = { "a", "b" }, .percent = 1, .patience_ns = PATIENCE };
static int expected;

uint32_t scaled(uint32_t count)
{
	return MAX(count / 100, 1);
}

static struct pair open_and_describe(void)
{
	struct pair p = open_pair((struct shape){ 0 });
	struct gpudx_queue_info info = { .size = sizeof(info) };

	assert_ok(gpudx_queue_get_info(p.out.self->q, &info));
	printf("path: %s %s %s: %s\n", info.driver, info.doorbell, info.data, info.why);
	poster = settings.queues == GPUDX_MEMORY_GPU ? BY_WARP : BY_HOST;
	return p;
}

static CASE(works)
{
	struct pair p = open_and_describe();

	exercise(&p.out);
	exercise(&p.back);
}

/* A kernel posts each of these itself: 10 puts, 10 gets and 10 values. */
static CASE(copies)
{
	struct pair p = open_and_describe();

	for (unsigned i = 0; i < 10; i++) {
		plan_transfer(&p.out, PUT, 1 + 777 * i, i, 0);
		plan_transfer(&p.out, GET, 1 + 777 * i, 0, i);
		plan_transfer(&p.out, PUT_VALUE, 1 + i % 8, i, 0);
	}
	settle(&p.out);
}

static void assert_recovers(const struct link *l)
{
	uint32_t peer;

	assert_int_equal(gpudx_rma_status(l->self->q), expected);
	assert_ok(gpudx_rma_recover(l->self->q, &peer));
	assert_int_equal(peer, l->peer);
}

/* The model fails one write. Those around it succeed, and may be reported before it or after. */
static CASE(one_write_fails)
{
	struct pair p = open_and_describe();
	struct link *l = &p.out;
	uint64_t word;

	for (unsigned i = 0; i < 40; i++)
		plan(PUT, l->data, l->self->data.place, 1000);
	plan(ADD, .word = l->words, .value = 1);
	plan(FLUSH);
	assert_run(l->self, expected);
	assert_recovers(l);

	/* What failed may have been overwritten, so make it certain. The add must be the first. */
	rejoin(&p);
	area_read(l->other, &l->other->words, 0, &word, sizeof(word));
	assert_int_equal(word, 0);
	plan(PUT, l->data, l->self->data.place, 1000);
	memcpy(l->other->data.expected, l->self->data.expected, 1000);
	settle(l);
	exercise(l);
}

/* Nobody flushes, and the signal never comes. */
static CASE(a_failure_ends_a_wait)
{
	struct pair p = open_and_describe();
	struct link *l = &p.out;

	for (unsigned i = 0; i < 40; i++)
		plan(GET, l->self->data.place + DATA_BYTES / 2, l->data, 1000);
	plan(WAIT, .word = l->self->words.place, .value = 1);
	assert_run(l->self, expected);
	assert_recovers(l);
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(works, close_ends),
		cmocka_unit_test_teardown(copies, close_ends),
		cmocka_unit_test_teardown(one_write_fails, close_ends),
		cmocka_unit_test_teardown(a_failure_ends_a_wait, close_ends),
	};
	static struct board plain_board;
	int failures;

	if (argc != 5) {
		fputs("Usage: efa-tenant SOCKET host|gpu TEST ERRNO\n", stderr);
		return 2;
	}
	setlinebuf(stdout);
	board = &plain_board;
	settings.sockets[NEAR] = settings.sockets[FAR] = argv[1];
	settings.queues = settings.regions = *argv[2] == 'g' ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST;
	expected = -(int)strtol(argv[4], NULL, 10);
	if (settings.queues == GPUDX_MEMORY_GPU)
		gpu_start();
	cmocka_set_test_filter(argv[3]);
	failures = cmocka_run_group_tests_name("efa", tests, NULL, NULL);
	gpu_end();
	return failures != 0;
}
