/* Sending through the socket driver. */
#include <netinet/in.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/harness/host.h"

TEST(packets_of_every_size_leave_whole)
{
	static const uint32_t sizes[] = { 0, 1, 2, 15, 16, 17, 1472, 8192, 65506, 65507, 0, 3 };
	int fd = udp_open("127.0.0.1");
	struct gpudx_queue *tx = open_tx(udp_url(fd, ""), NULL);
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		send_packet(tx, i, sizes[i], OWN_DESTINATION);
		assert_int_equal(udp_expect(fd, i, sizes[i])->from.port, info_of(tx).local.port);
		bytes += sizes[i];
	}
	assert_int_equal(flushed_stats(tx).packets, ARRAY_SIZE(sizes));
	assert_int_equal(stats_of(tx).bytes, bytes);
	assert_true(udp_is_empty(fd));
}

TEST(a_received_packet_is_not_sent)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL), *tx = open_tx(info_of(rx).url, NULL);
	struct gpudx_packet packet;

	send_packet(tx, 0, 64, OWN_DESTINATION);
	assert_int_equal(gpudx_recv(rx, &packet, 1, PATIENCE), 1);
	assert_fails(gpudx_send(tx, &packet, 1), EINVAL, "gpudx_reserve()");
	send_packet(tx, 1, 64, OWN_DESTINATION);
	assert_int_equal(flushed_stats(tx).packets, 2);
}

/* A socket with UDP_GRO gets each GSO send as one datagram. Returns how many sends there were. */
static unsigned count_sends(const char *query, uint32_t room, const uint32_t *sizes, unsigned count)
{
	int fd = udp_open("127.0.0.1");
	struct gpudx_queue *tx = open_tx(udp_url(fd, query), OPTIONS(.max_packet = room));
	unsigned sends = 0;

	assert_errno_ok(setsockopt(fd, SOL_UDP, UDP_GRO, &(int){ 1 }, sizeof(int)));
	send_together(tx, sizes, count);
	for (unsigned i = 0; i < count; sends++) {
		const struct datagram *d = udp_recv(fd);
		size_t at = 0;

		do {
			size_t size = MIN(d->segment ? d->segment : d->size, d->size - at);

			assert_true(i < count);
			assert_int_equal(size, sizes[i]);
			assert_true(pattern_matches(d->data + at, i++, size));
			at += size;
		} while (at < d->size);
	}
	assert_int_equal(flushed_stats(tx).packets, count);
	gpudx_queue_close(tx);
	return sends;
}

static const uint32_t *all_of(uint32_t size)
{
	static uint32_t sizes[128];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		sizes[i] = size;
	return sizes;
}

TEST(equal_packets_are_merged_into_few_sends)
{
	assert_in_range(count_sends("", 64, all_of(64), 128), 2, 3);
	assert_in_range(count_sends("", 2000, all_of(333), 128), 2, 3);
	assert_in_range(count_sends("", 1472, all_of(1472), 88), 2, 3);
	assert_int_equal(count_sends("", 0, all_of(40000), 3), 3);
	assert_int_equal(count_sends("?gso=off", 64, all_of(64), 100), 100);
}

TEST(merging_keeps_every_boundary)
{
	static const uint32_t sizes[] = { 64, 64, 63, 64, 64, 0, 0, 0, 64, 1, 1, 1, 2, 64, 32, 32 };

	count_sends("", 64, sizes, ARRAY_SIZE(sizes));
	count_sends("", 100, sizes, ARRAY_SIZE(sizes));
}

/* Linux before 4.18 knows neither option. */
static void hide_gso_and_gro(void)
{
	hide_socket_option(SOL_UDP, UDP_SEGMENT);
	hide_socket_option(SOL_UDP, UDP_GRO);
}

TEST(a_kernel_without_gso_and_gro_still_serves)
{
	struct gpudx_queue *rx;

	daemon_restart(1, hide_gso_and_gro);
	assert_int_equal(count_sends("", 64, all_of(64), 100), 100);

	rx = open_rx(ANY_PORT, NULL);
	assert_contains(info_of(rx).why, "no UDP GRO");
	assert_contains(info_of(open_tx(info_of(rx).url, NULL)).why, "no UDP GSO");
	udp_send_train(udp_open("127.0.0.1"), info_of(rx).local, 0, 30, 999, 5);
	for (uint32_t i = 0; i < 30; i++)
		expect_packet(rx, i, i < 29 ? 999 : 5);
}

/* Runs of sizes and of destinations, sent out of order and with some given back unsent. */
TEST(random_traffic_leaves_in_order_over_many_laps)
{
	int fds[] = { udp_open("127.0.0.1"), udp_open("127.0.0.2") };
	struct gpudx_queue *tx =
		open_tx(udp_url(fds[0], ""), OPTIONS(.slots = 32, .max_packet = 1024));
	uint32_t number = 0, sent = 0, first_seq = 0, seed = 1;

	assert_int_equal(info_of(tx).slots, 32);
	while (number < 32 * 257) {
		uint32_t count = 1 + scramble(seed++) % 32, size = 1024, to = 0;
		struct gpudx_packet packets[32];
		int destination[32];

		for (uint32_t i = 0; i < count; i++) {
			uint32_t dice = scramble(seed++) % 16;

			size = dice == 0 ? 1024 : dice == 1 ? scramble(seed++) % 1025 : size;
			to ^= dice == 2;
			destination[i] = dice == 3 ? -1 : fds[to];
			packets[i] = make_packet(tx, number + i, size);
			if (to || dice == 4)
				packets[i].peer = udp_address(fds[to]);
		}
		if (number == 0)
			first_seq = packets[0].seq;
		for (uint32_t i = count; i-- > 0;) {
			if (destination[i] < 0)
				gpudx_release(tx, &packets[i], 1);
			else
				assert_ok(gpudx_send(tx, &packets[i], 1));
		}
		for (uint32_t i = 0; i < count; i++, number++) {
			if (destination[i] >= 0) {
				udp_expect(destination[i], number, packets[i].size);
				sent++;
			}
		}
	}
	assert_true(first_seq + number < first_seq);
	assert_int_equal(flushed_stats(tx).packets, sent);
	assert_int_equal(stats_of(tx).dropped, 0);
}

TEST(replies_come_from_the_rx_queues_address)
{
	struct gpudx_queue *rx = open_rx("udp://127.0.0.2:0", NULL);
	struct gpudx_queue *tx = open_tx(NULL, OPTIONS(.from = rx));
	struct gpudx_address local = info_of(rx).local;
	int fd = udp_open("127.0.0.1");

	udp_send(fd, local, 1, 10);
	send_packet(tx, 2, 20, expect_packet(rx, 1, 10).peer);
	assert_address(udp_expect(fd, 2, 20)->from, local);

	/* Either queue may close first. */
	gpudx_queue_close(rx);
	send_packet(tx, 3, 30, udp_address(fd));
	assert_address(udp_expect(fd, 3, 30)->from, local);
	gpudx_queue_close(tx);
	assert_int_equal(udp_try_bind(local), 0);
}

/* The ICMP error that a closed port causes must not fail a later send, or a receive. */
TEST(a_closed_port_costs_no_other_packet)
{
	int fd = udp_open("127.0.0.1"), deaf = udp_open("127.0.0.1");
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL);
	struct gpudx_queue *queues[] = { open_tx(udp_url(deaf, ""), NULL),
					 open_tx(udp_url(deaf, ""), OPTIONS(.from = rx)) };
	struct sockaddr_in self;

	/* Connected to itself, the socket keeps its port, but to others the port is closed. */
	assert_errno_ok(getsockname(deaf, (struct sockaddr *)&self, &(socklen_t){ sizeof(self) }));
	assert_errno_ok(connect(deaf, (struct sockaddr *)&self, sizeof(self)));

	for (uint32_t i = 0; i < 20; i++) {
		struct gpudx_queue *tx = queues[i % 2];

		send_packet(tx, i, 100, OWN_DESTINATION);
		assert_ok(gpudx_flush(tx, PATIENCE));
		send_packet(tx, i, 100, udp_address(fd));
		udp_expect(fd, i, 100);
		udp_send(fd, info_of(rx).local, i, 100);
		expect_packet(rx, i, 100);
	}
	assert_true(udp_is_empty(deaf));
}

TEST(a_packet_larger_than_its_room_is_dropped_alone)
{
	int fd = udp_open("127.0.0.1");
	struct gpudx_queue *tx = open_tx(udp_url(fd, ""), OPTIONS(.max_packet = 100));
	struct gpudx_packet packets[4];

	for (uint32_t i = 0; i < 4; i++)
		packets[i] = make_packet(tx, i, 100);
	packets[1].size = 101;
	packets[2].size = (1 << 24) + 100;
	assert_fails(gpudx_send(tx, packets, 4), EMSGSIZE, "");
	udp_expect(fd, 0, 100);
	udp_expect(fd, 3, 100);
	assert_int_equal(flushed_stats(tx).dropped_too_large, 2);
	await_offered(tx, 4);
}

TEST(a_packet_with_nowhere_to_go_is_dropped_alone)
{
	struct gpudx_queue *tx = open_tx(NULL, OPTIONS(.from = open_rx(ANY_PORT, NULL)));
	int fd = udp_open("127.0.0.1");

	send_packet(tx, 0, 10, OWN_DESTINATION);
	send_packet(tx, 1, 10, address_of("::1", udp_address(fd).port));
	send_packet(tx, 2, 10, udp_address(fd));
	udp_expect(fd, 2, 10);
	assert_int_equal(flushed_stats(tx).dropped_unreachable, 2);
	await_offered(tx, 3);
}

TEST(a_full_ring_pushes_back_and_flush_waits)
{
	int fd = udp_open("127.0.0.1");
	struct gpudx_queue *tx = open_tx(udp_url(fd, ""), OPTIONS(.slots = 8));
	struct gpudx_packet packet;

	daemon_signal(SIGSTOP);
	for (uint32_t i = 0; i < 8; i++)
		send_packet(tx, i, 100 + i, OWN_DESTINATION);
	assert_int_equal(gpudx_reserve(tx, &packet, 1, 5 * GPUDX_MS), -ETIMEDOUT);
	assert_int_equal(gpudx_flush(tx, 5 * GPUDX_MS), -ETIMEDOUT);
	daemon_signal(SIGCONT);

	assert_ok(gpudx_flush(tx, PATIENCE));
	daemon_signal(SIGSTOP);
	for (uint32_t i = 0; i < 8; i++)
		udp_expect(fd, i, 100 + i);
}

TEST(closing_and_disconnecting_drain)
{
	int fd = udp_open("127.0.0.1");

	for (int disconnect = 0; disconnect < 2; disconnect++) {
		struct gpudx_queue *tx = open_tx(udp_url(fd, "?gso=off"), NULL);

		usleep(5000); /* the worker falls asleep */
		send_together(tx, all_of(200), 128);
		gpudx_queue_stop(tx);
		if (disconnect) {
			gpudx_disconnect(tenant);
			tenant = NULL;
		} else {
			gpudx_queue_close(tx);
		}
		for (uint32_t i = 0; i < 128; i++)
			udp_expect(fd, i, 200);
	}
}

#define SENDERS 4
#define EACH 1500

struct sender {
	pthread_t thread;
	struct gpudx_queue *tx;
	uint32_t first;
	atomic_uint arrived;
	int status;
};

/* A window smaller than the socket's buffer, over a ring smaller than the windows. */
static void *send_numbers(void *argument)
{
	static atomic_uint handovers[16];
	struct sender *s = argument;

	for (uint32_t i = 0; i < EACH && s->status >= 0; i++) {
		struct gpudx_packet packet;

		while (i >= s->arrived + 32)
			usleep(100);
		s->status = gpudx_reserve(s->tx, &packet, 1, PATIENCE);
		if (s->status == 1) {
			/*
			 * Shows TSan the order that the daemon gives to a slot's successive owners.
			 */
			handovers[packet.seq % 16]++;
			pattern_fill(packet.data, s->first + i, packet.size);
			handovers[packet.seq % 16]++;
			s->status = gpudx_send(s->tx, &packet, 1);
		}
	}
	return NULL;
}

TEST(many_threads_send_each_packet_once)
{
	static struct sender senders[SENDERS];
	int fd = udp_open("127.0.0.1");
	struct gpudx_queue *tx = open_tx(udp_url(fd, ""), OPTIONS(.slots = 16, .max_packet = 200));

	for (uint32_t i = 0; i < SENDERS; i++) {
		senders[i] = (struct sender){ .tx = tx, .first = i * EACH };
		pthread_create(&senders[i].thread, NULL, send_numbers, &senders[i]);
	}
	for (uint32_t i = 0; i < SENDERS * EACH; i++) {
		const struct datagram *d = udp_recv(fd);
		struct sender *s = &senders[pattern_number(d->data) / EACH % SENDERS];

		assert_int_equal(d->size, 200);
		assert_true(pattern_matches(d->data, s->first + s->arrived++, 200));
	}
	for (uint32_t i = 0; i < SENDERS; i++) {
		pthread_join(senders[i].thread, NULL);
		assert_true(senders[i].status >= 0);
	}
	assert_int_equal(flushed_stats(tx).packets, SENDERS * EACH);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		daemon_test(packets_of_every_size_leave_whole),
		daemon_test(a_received_packet_is_not_sent),
		daemon_test(equal_packets_are_merged_into_few_sends),
		daemon_test(merging_keeps_every_boundary),
		daemon_test(a_kernel_without_gso_and_gro_still_serves),
		daemon_test(random_traffic_leaves_in_order_over_many_laps),
		daemon_test(replies_come_from_the_rx_queues_address),
		daemon_test(a_closed_port_costs_no_other_packet),
		daemon_test(a_packet_larger_than_its_room_is_dropped_alone),
		daemon_test(a_packet_with_nowhere_to_go_is_dropped_alone),
		daemon_test(a_full_ring_pushes_back_and_flush_waits),
		daemon_test(closing_and_disconnecting_drain),
		daemon_test(many_threads_send_each_packet_once),
	};

	(void)argc;
	return run_tests_matching(argv, tests, NULL);
}
