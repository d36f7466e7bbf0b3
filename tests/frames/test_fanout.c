/* Several tenants on one unicast port. */
#include <signal.h>
#include <sys/wait.h>

#include "tests/harness/host.h"

#define TAKERS 3

static struct gpudx_tenant *tenants[TAKERS];
static struct gpudx_queue *takers[TAKERS];
static struct gpudx_address port;
static char url[128];
static int far;

static void join(unsigned i, const struct gpudx_queue_options *options)
{
	assert_ok(gpudx_connect((char[]){ (char)('a' + i), 0 }, &tenants[i]));
	assert_ok(gpudx_rx_open(tenants[i], url, options, &takers[i]));
	port = info_of(takers[i]).local;
	snprintf(url, sizeof(url), "%s", info_of(takers[i]).url);
}

static void leave(unsigned i)
{
	gpudx_disconnect(tenants[i]);
	tenants[i] = NULL;
}

/* Two workers, so that takers meet both on one thread and across threads. */
static int setup(void **state)
{
	daemon_setup(state);
	daemon_restart(2, NULL);
	far = udp_open("127.0.0.1");
	snprintf(url, sizeof(url), ANY_PORT "?fanout=on");
	return 0;
}

static int teardown(void **state)
{
	for (unsigned i = 0; i < TAKERS; i++)
		leave(i);
	return daemon_teardown(state);
}

static void pass_to_all(uint32_t number, size_t size)
{
	udp_send(far, port, number, size);
	for (unsigned i = 0; i < TAKERS; i++)
		if (tenants[i])
			assert_address(expect_packet(takers[i], number, size).peer,
				       udp_address(far));
}

TEST(each_taker_gets_every_packet)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < TAKERS; i++)
		join(i, OPTIONS(SMALL_RING));
	/* More than once round the backlog, with pauses in which the takers are parked. */
	for (uint32_t n = 0; n < 700; n++) {
		size_t size = n < 2 ? n * GPUDX_MAX_PACKET : scramble(n) % GPUDX_MAX_PACKET;

		pass_to_all(n, size);
		bytes += size;
		if (n % 16 == 0)
			usleep(1000);
	}
	for (unsigned i = 0; i < TAKERS; i++) {
		assert_int_equal(await_offered(takers[i], 700).dropped, 0);
		assert_int_equal(stats_of(takers[i]).bytes, bytes);
	}
}

TEST(a_slow_taker_loses_only_its_own)
{
	const uint32_t train = 40, size = 1400, total = 600 * train;
	struct gpudx_queue_stats slow;
	uint32_t taken = 0;

	join(0, OPTIONS(SMALL_RING));
	join(1, OPTIONS(SMALL_RING));
	for (uint32_t n = 0; n < total; n += train) {
		udp_send_train(far, port, n, train, size, size);
		for (uint32_t i = 0; i < train; i++)
			expect_packet(takers[1], n + i, size);
	}
	assert_int_equal(await_offered(takers[1], total).dropped, 0);

	/* It has the start, which filled its ring, and the end, which waited in the backlog. */
	for (uint32_t least = 0; least < total; taken++) {
		struct gpudx_packet packet;
		uint32_t number;

		assert_ok(gpudx_recv(takers[0], &packet, 1, PATIENCE));
		number = pattern_number(packet.data);
		assert_in_range(number, least, total - 1);
		assert_packet(&packet, number, size);
		gpudx_release(takers[0], &packet, 1);
		least = number + 1;
	}
	slow = await_offered(takers[0], total);
	assert_int_equal(slow.packets, taken);
	assert_int_equal(slow.dropped_ring_full, total - taken);
	assert_in_range(taken * size, 11 * MiB, 13 * MiB);
}

TEST(takers_come_and_go)
{
	struct gpudx_packet packet;
	unsigned held = holdings_of(daemon_pid);

	join(0, NULL);
	pass_to_all(0, 100);
	join(1, NULL);
	pass_to_all(1, 100);
	leave(0);
	pass_to_all(2, 100);
	join(2, NULL);
	daemon_evict("b");
	assert_fails(gpudx_recv(takers[1], &packet, 1, PATIENCE), ECONNABORTED, "evicted");
	leave(1);
	pass_to_all(3, 100);
	assert_int_equal(await_offered(takers[2], 1).packets, 1);

	assert_int_equal(udp_try_bind(port), -EADDRINUSE);
	leave(2);
	assert_int_equal(udp_try_bind(port), 0);
	await(holdings_of(daemon_pid) == held);
}

TEST(the_first_taker_may_be_killed)
{
	int ready[2];
	pid_t child;

	/* ThreadSanitizer lets a child start threads only if its parent had none. */
	gpudx_disconnect(tenant);
	tenant = NULL;
	assert_errno_ok(pipe(ready));
	child = fork();
	assert_errno_ok(child);
	if (child == 0) {
		join(0, NULL);
		alarm(60);
		if (write(ready[1], url, sizeof(url)) == sizeof(url))
			pause();
		_exit(1);
	}
	close(ready[1]);
	assert_int_equal(read(ready[0], url, sizeof(url)), sizeof(url));
	close(ready[0]);
	join(1, NULL);
	for (uint32_t n = 0; n < 200; n++) {
		if (n == 50)
			kill(child, SIGKILL);
		pass_to_all(n, 1000);
	}
	assert_errno_ok(waitpid(child, NULL, 0));
	await(daemon_usage().queues == 1);
	pass_to_all(200, 1000);
}

TEST(what_a_taker_writes_stays_its_own)
{
	struct gpudx_packet packet;
	uint32_t count = 400; /* more than the second one's ring holds, so the rest waits */

	join(0, NULL);
	join(1, OPTIONS(SMALL_RING));
	for (uint32_t n = 0; n < count; n++) {
		udp_send(far, port, n, 500);
		packet = hold_packet(takers[0], n, 500);
		memset(packet.data, 0xee, packet.size);
	}
	for (uint32_t n = 0; n < count; n++)
		expect_packet(takers[1], n, 500);
}

TEST(takers_must_agree)
{
	static const struct {
		const char *query;
		int code;
		const char *words;
	} cases[] = {
		{ "", EADDRINUSE, "?fanout=on each gets every packet" },
		{ "?share=on", EADDRINUSE, "in use" },
		{ "?fanout=all", EADDRINUSE, "every taker must say the same" },
		{ "?fanout=on&gro=off", EADDRINUSE, "?fanout=on&gro=on" },
		{ "?fanout=on&share=on", EINVAL, "choose one" },
		{ "?fanout=maybe", EINVAL, "on, all or off" },
	};
	struct gpudx_queue *q;

	join(0, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		snprintf(url, sizeof(url), "udp://127.0.0.1:%u%s", port.port, cases[i].query);
		assert_fails(gpudx_rx_open(tenant, url, NULL, &q), cases[i].code, cases[i].words);
	}
	assert_fails(gpudx_tx_open(tenants[0], NULL, OPTIONS(.from = takers[0]), &q), EINVAL,
		     "leave `from` out");
	pass_to_all(0, 100);
}

#define fanout_test(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		fanout_test(each_taker_gets_every_packet),
		fanout_test(a_slow_taker_loses_only_its_own),
		fanout_test(takers_come_and_go),
		fanout_test(the_first_taker_may_be_killed),
		fanout_test(what_a_taker_writes_stays_its_own),
		fanout_test(takers_must_agree),
	};

	(void)argc;
	return run_tests_matching(argv, tests, NULL);
}
