/* How host code waits, and everything that ends a wait. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "tests/harness/host.h"

static bool is_readable(int fd, uint64_t timeout_ns)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, (int)(timeout_ns / GPUDX_MS)) == 1;
}

static uint64_t cpu_ns(clockid_t clock)
{
	struct timespec t;

	clock_gettime(clock, &t);
	return (uint64_t)t.tv_sec * GPUDX_SECOND + (uint64_t)t.tv_nsec;
}

TEST(a_wait_sleeps_until_its_timeout)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL);
	uint64_t start = gpudx_now(), cpu = cpu_ns(CLOCK_THREAD_CPUTIME_ID);
	struct gpudx_packet packet;

	assert_int_equal(gpudx_recv(rx, &packet, 1, 100 * GPUDX_MS), -ETIMEDOUT);
	assert_true(gpudx_now() - start >= 100 * GPUDX_MS);
	assert_true(cpu_ns(CLOCK_THREAD_CPUTIME_ID) - cpu < 50 * GPUDX_MS);

	udp_send(udp_open("127.0.0.1"), info_of(rx).local, 1, 10);
	assert_int_equal(gpudx_recv(rx, &packet, 1, UINT64_MAX), 1);
}

/* Pauses on both sides of the moments at which the worker and the tenant fall asleep. */
TEST(no_wake_up_is_lost)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL);
	struct gpudx_queue *tx = open_tx(info_of(rx).url, OPTIONS(.slots = 2));

	for (uint32_t i = 0; i < 1000; i++) {
		for (uint64_t end = gpudx_now() + scramble(i) % 400000; gpudx_now() < end;)
			gpudx_pause();
		send_packet(tx, i, 10, OWN_DESTINATION);
		expect_packet(rx, i, 10);
	}
}

TEST(the_worker_spins_only_when_asked_to)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, OPTIONS(.flags = GPUDX_QUEUE_BUSY_POLL));
	struct gpudx_queue *tx = open_tx(info_of(rx).url, OPTIONS(.flags = GPUDX_QUEUE_BUSY_POLL));
	uint64_t start;
	clockid_t clock;

	assert_int_equal(clock_getcpuclockid(daemon_pid, &clock), 0);
	start = cpu_ns(clock);
	await(cpu_ns(clock) - start > 30 * GPUDX_MS);
	send_packet(tx, 1, 10, OWN_DESTINATION);
	expect_packet(rx, 1, 10);

	/* Other queues let it sleep. */
	gpudx_queue_close(rx);
	gpudx_queue_close(tx);
	open_tx(NULL, OPTIONS(.from = open_rx(ANY_PORT, NULL)));
	start = cpu_ns(clock);
	usleep(200000);
	assert_true(cpu_ns(clock) - start < 30 * GPUDX_MS);
}

TEST(an_event_loop_hears_of_every_packet)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL);
	autoclose int loop = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event event = { .events = EPOLLIN };
	int fd = udp_open("127.0.0.1");
	struct gpudx_packet packet;

	assert_errno_ok(epoll_ctl(loop, EPOLL_CTL_ADD, gpudx_queue_fd(rx), &event));
	assert_no_packet(rx);
	assert_false(is_readable(gpudx_queue_fd(rx), 20 * GPUDX_MS));

	for (uint32_t sent = 0, got = 0; sent < 600;) {
		for (uint32_t i = scramble(sent) % 3; i < 3; i++)
			udp_send(fd, info_of(rx).local, sent++, 10);
		while (got < sent) {
			assert_int_equal(epoll_wait(loop, &event, 1, PATIENCE / GPUDX_MS), 1);
			for (; gpudx_recv(rx, &packet, 1, 0) == 1; got++) {
				assert_packet(&packet, got, 10);
				gpudx_release(rx, &packet, 1);
			}
		}
	}
	/* It goes quiet again, so that the loop does not spin. */
	await(gpudx_recv(rx, &packet, 1, 0) == -ETIMEDOUT && !is_readable(gpudx_queue_fd(rx), 0));
}

TEST(an_event_loop_hears_of_room_to_send)
{
	struct gpudx_queue *tx = open_tx(udp_url(udp_open("127.0.0.1"), ""), OPTIONS(.slots = 2));
	struct gpudx_packet held[] = { make_packet(tx, 0, 10), make_packet(tx, 1, 10) };
	int fd = gpudx_queue_fd(tx);

	assert_int_equal(gpudx_reserve(tx, &(struct gpudx_packet){ 0 }, 1, 0), -ETIMEDOUT);
	assert_false(is_readable(fd, 20 * GPUDX_MS));
	assert_ok(gpudx_send(tx, held, 2));
	assert_true(is_readable(fd, PATIENCE));
	assert_int_equal(gpudx_reserve(tx, held, 1, 0), 1);
	gpudx_release(tx, held, 1);
}

struct waiter {
	pthread_t thread;
	struct gpudx_queue *q;
	enum {
		RECV,
		RESERVE,
		FLUSH
	} call;
	atomic_int status;
};

static void *wait_once(void *argument)
{
	struct waiter *w = argument;
	struct gpudx_packet packet;

	if (w->call == RECV)
		w->status = gpudx_recv(w->q, &packet, 1, PATIENCE);
	else if (w->call == RESERVE)
		w->status = gpudx_reserve(w->q, &packet, 1, PATIENCE);
	else
		w->status = gpudx_flush(w->q, PATIENCE);
	return NULL;
}

static struct gpudx_queue *to_stop[4];

static void stop_queues(int signal)
{
	(void)signal;
	for (size_t i = 0; i < ARRAY_SIZE(to_stop); i++)
		gpudx_queue_stop(to_stop[i]);
}

static void end_with(int status)
{
	if (status == -ECANCELED) {
		sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = stop_queues }, NULL);
		raise(SIGUSR1);
	} else if (status == -ECONNABORTED) {
		daemon_evict("test");
	} else {
		assert_errno_ok(kill(daemon_pid, status == -ESHUTDOWN ? SIGTERM : SIGKILL));
	}
}

static void check_waits_end(int status, const char *words)
{
	struct gpudx_queue *rx = to_stop[0] = open_rx(ANY_PORT, NULL);
	struct gpudx_queue *tx = to_stop[1] = open_tx(info_of(rx).url, OPTIONS(.slots = 2));
	struct gpudx_queue *polled = to_stop[2] = open_rx(ANY_PORT, NULL);
	struct gpudx_queue *unread = to_stop[3] = open_rx(ANY_PORT, NULL);
	static struct waiter waiters[9];
	struct gpudx_packet packet;
	int fd = gpudx_queue_fd(polled);
	uint64_t start;

	assert_no_packet(polled);
	udp_send(udp_open("127.0.0.1"), info_of(unread).local, 7, 70);
	await_offered(unread, 1);
	/* The second packet is stuck behind the first, and the ring is full. */
	make_packet(tx, 0, 10);
	send_packet(tx, 1, 10, OWN_DESTINATION);

	for (unsigned i = 0; i < ARRAY_SIZE(waiters); i++) {
		waiters[i] =
			(struct waiter){ .q = i % 3 == RECV ? rx : tx, .call = i % 3, .status = 1 };
		pthread_create(&waiters[i].thread, NULL, wait_once, &waiters[i]);
	}
	usleep(30000);
	start = gpudx_now();
	end_with(status);
	for (unsigned i = 0; i < ARRAY_SIZE(waiters); i++)
		pthread_join(waiters[i].thread, NULL);
	assert_true(is_readable(fd, PATIENCE));
	assert_true(gpudx_now() - start < GPUDX_SECOND);
	for (unsigned i = 0; i < ARRAY_SIZE(waiters); i++)
		assert_int_equal(waiters[i].status, status);

	if (status != -ECANCELED)
		expect_packet(unread, 7, 70);
	assert_fails(gpudx_recv(unread, &packet, 1, PATIENCE), -status, words);
	assert_fails(gpudx_recv(polled, &packet, 1, 0), -status, words);
	assert_fails(gpudx_reserve(tx, &packet, 1, 0), -status, words);
	assert_contains(gpudx_strerror(status), words);
	if (status != -ECANCELED)
		assert_fails(gpudx_rx_open(tenant, ANY_PORT, NULL, &rx), -status, "");
}

TEST(stopping_ends_every_wait)
{
	check_waits_end(-ECANCELED, "stop");
}

TEST(eviction_ends_every_wait)
{
	check_waits_end(-ECONNABORTED, "evict");
	await(daemon_usage().queues == 0);
	assert_int_equal(udp_try_bind(info_of(to_stop[0]).local), 0);
}

TEST(a_stopped_daemon_ends_every_wait)
{
	check_waits_end(-ESHUTDOWN, "daemon");
	daemon_signal(0);
}

TEST(a_killed_daemon_ends_every_wait)
{
	check_waits_end(-ECONNRESET, "daemon");
	daemon_signal(SIGKILL);
}

TEST(stopping_ends_even_a_wait_that_has_slots_at_hand)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL);
	struct gpudx_queue *tx = open_tx(info_of(rx).url, NULL);
	struct gpudx_packet packet;

	for (uint32_t i = 0; i < 3; i++)
		send_packet(tx, i, 10, OWN_DESTINATION);
	await_offered(rx, 3);
	expect_packet(rx, 0, 10);
	gpudx_queue_stop(rx);
	gpudx_queue_stop(tx);
	assert_int_equal(gpudx_recv(rx, &packet, 1, PATIENCE), -ECANCELED);
	assert_int_equal(gpudx_reserve(tx, &packet, 1, PATIENCE), -ECANCELED);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		daemon_test(a_wait_sleeps_until_its_timeout),
		daemon_test(no_wake_up_is_lost),
		daemon_test(the_worker_spins_only_when_asked_to),
		daemon_test(an_event_loop_hears_of_every_packet),
		daemon_test(an_event_loop_hears_of_room_to_send),
		daemon_test(stopping_ends_every_wait),
		daemon_test(eviction_ends_every_wait),
		daemon_test(a_stopped_daemon_ends_every_wait),
		daemon_test(a_killed_daemon_ends_every_wait),
		daemon_test(stopping_ends_even_a_wait_that_has_slots_at_hand),
	};

	(void)argc;
	return run_tests_matching(argv, tests, NULL);
}
