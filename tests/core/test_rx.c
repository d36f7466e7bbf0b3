/* Receiving through the socket driver. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/harness/host.h"

static void check_sizes_source_and_time(const char *ip, const char *url)
{
	static const uint32_t sizes[] = { 0, 1, 2, 15, 16, 17, 1472, 8192, 65506, 65507, 0, 3 };
	struct gpudx_queue *rx = open_rx(url, NULL);
	int senders[] = { udp_open(ip), udp_open(ip) };
	struct gpudx_address to = address_of(ip, info_of(rx).local.port);
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		uint64_t before = realtime_ns();
		struct gpudx_packet packet;

		udp_send(senders[i % 2], to, i, sizes[i]);
		packet = expect_packet(rx, i, sizes[i]);
		assert_address(packet.peer, udp_address(senders[i % 2]));
		assert_in_range(packet.time_ns, before, realtime_ns());
		bytes += sizes[i];
	}
	assert_no_packet(rx);
	assert_int_equal(await_offered(rx, ARRAY_SIZE(sizes)).bytes, bytes);
}

TEST(ipv4_packets_arrive_whole_with_source_and_time)
{
	check_sizes_source_and_time("127.0.0.1", ANY_PORT);
	check_sizes_source_and_time("127.0.0.3", "udp://0.0.0.0:0");
	check_sizes_source_and_time("127.0.0.1", "udp://127.0.0.1:0?gro=off");
}

TEST(the_time_is_that_of_arrival_not_of_reading)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL);
	int fd = udp_open("127.0.0.1");
	uint64_t sent, time_ns, deadline = gpudx_now() + PATIENCE;

	/* Linux turns time stamps on a moment after the first socket asks for them. */
	do {
		daemon_signal(SIGSTOP);
		udp_send(fd, info_of(rx).local, 0, 10);
		usleep(5000);
		sent = realtime_ns();
		daemon_signal(SIGCONT);
		time_ns = expect_packet(rx, 0, 10).time_ns;
	} while (time_ns > sent && gpudx_now() < deadline);
	assert_true(time_ns <= sent);
}

/* Returns whether the packets lay back to back, as they do when one read brought them all. */
static bool check_train(struct gpudx_queue *rx, int fd, unsigned count, size_t size, size_t last)
{
	struct gpudx_packet first = { 0 }, packet = { 0 };

	udp_send_train(fd, info_of(rx).local, 0, count, size, last);
	for (unsigned i = 0; i < count; i++) {
		packet = expect_packet(rx, i, i + 1 < count ? size : last);
		assert_address(packet.peer, udp_address(fd));
		if (i == 0)
			first = packet;
	}
	assert_no_packet(rx);
	return (char *)packet.data == (char *)first.data + (count - 1) * size;
}

TEST(trains_are_cut_into_their_packets)
{
	static const unsigned trains[][3] = {
		{ 64, 1, 1 },      { 64, 7, 3 },        { 44, 1471, 1 }, { 44, 1470, 1470 },
		{ 7, 8193, 8192 }, { 2, 40001, 25000 }, { 64, 1023, 1 },
	};
	struct gpudx_queue *with = open_rx(ANY_PORT, OPTIONS(SMALL_RING));
	struct gpudx_queue *without = open_rx(ANY_PORT "?gro=off", OPTIONS(SMALL_RING));
	int fd = udp_open("127.0.0.1");

	for (size_t i = 0; i < ARRAY_SIZE(trains); i++) {
		assert_true(check_train(with, fd, trains[i][0], trains[i][1], trains[i][2]));
		assert_false(check_train(without, fd, trains[i][0], trains[i][1], trains[i][2]));
	}
}

/* Random trains in, random releases out: no packet may change while it is on loan. */
TEST(random_traffic_survives_many_laps)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, OPTIONS(SMALL_RING));
	int fd = udp_open("127.0.0.1");
	uint32_t number = 0, first_seq = 0, seed = 1;

	assert_int_equal(info_of(rx).slots, 256);
	while (number < 256 * 257) {
		uint32_t size = 1 + scramble(seed++) % (1U << (1 + scramble(number) % 15));
		uint32_t count = 1 + scramble(seed++) % MIN(64, 65507 / size);
		uint32_t last = 1 + scramble(seed++) % size;
		struct gpudx_packet held[64];

		udp_send_train(fd, info_of(rx).local, number, count, size, last);
		for (uint32_t got = 0; got < count;) {
			int n = gpudx_recv(rx, held + got, 1 + scramble(seed++) % (count - got),
					   PATIENCE);

			assert_in_range(n, 1, count - got);
			got += (uint32_t)n;
		}
		if (number == 0)
			first_seq = held[0].seq;
		for (uint32_t left = count; left > 0; left--) {
			struct gpudx_packet *packet = &held[scramble(seed++) % left];
			uint32_t i = packet->seq - first_seq - number;

			assert_packet(packet, number + i, i + 1 < count ? size : last);
			gpudx_release(rx, packet, 1);
			*packet = held[left - 1];
		}
		number += count;
	}
	/* 257 laps wrap the 8-bit lap wherever it starts; this shows that seq wrapped too. */
	assert_true(first_seq + number < first_seq);
	assert_int_equal(await_offered(rx, number).dropped, 0);
}

/* Gives back the oldest packets only when no more come, so that the ring is never far from full. */
static void check_lagging_reader(uint64_t ring_bytes, uint32_t total)
{
	struct gpudx_queue *rx =
		open_rx(ANY_PORT, OPTIONS(.ring_bytes = ring_bytes, .slots = 1024));
	static struct gpudx_packet held[1024];
	int fd = udp_open("127.0.0.1");
	uint32_t got = 0, oldest = 0;

	while (got < total) {
		uint32_t size = 1 + scramble(got) % (got % 3 ? 9000 : 65507);
		uint32_t count = 1 + scramble(~got) % MIN(64, 65507 / size), end = got + count;
		uint64_t deadline = gpudx_now() + PATIENCE;

		udp_send_train(fd, info_of(rx).local, got, count, size, size);
		while (got < end) {
			struct gpudx_packet packet;

			assert_true(gpudx_now() < deadline);
			if (gpudx_recv(rx, &packet, 1, GPUDX_MS / 2) == 1) {
				assert_int_equal(packet.size, size);
				held[got++ % 1024] = packet;
				continue;
			}
			for (uint32_t n = 1 + (got - oldest) / 8; n && oldest < got;
			     n--, oldest++) {
				assert_packet(&held[oldest % 1024], oldest,
					      held[oldest % 1024].size);
				gpudx_release(rx, &held[oldest % 1024], 1);
			}
		}
	}
	assert_true(await_offered(rx, got).bytes > 4 * ring_bytes);
}

TEST(a_ring_that_stays_full_wraps_around_what_is_on_loan)
{
	check_lagging_reader(256 * KiB, 1500);
	check_lagging_reader(1664 * KiB, 6000); /* three lanes, and pages left over */
}

/* Linux counts a train that it drops as one packet. It drops only if the daemon is starved. */
static uint64_t accounted(struct gpudx_queue_stats stats, unsigned train)
{
	return stats.packets + stats.dropped_ring_full + stats.dropped_kernel * train;
}

/* Receives what is left. Numbers must rise, though with gaps. Returns how many came. */
static uint64_t drain(struct gpudx_queue *rx, unsigned train, size_t size, uint64_t offered,
		      int64_t *last)
{
	uint64_t count = 0, deadline = gpudx_now() + PATIENCE;
	struct gpudx_queue_stats stats;
	struct gpudx_packet packet;

	do {
		stats = stats_of(rx);
		for (; gpudx_recv(rx, &packet, 1, 0) == 1; count++) {
			assert_true(pattern_number(packet.data) > *last);
			*last = pattern_number(packet.data);
			assert_packet(&packet, (uint32_t)*last, size);
			gpudx_release(rx, &packet, 1);
		}
	} while (accounted(stats, train) < offered && gpudx_now() < deadline);
	return count;
}

/* Sends until the daemon discards, slowly enough that the kernel does not. */
static uint32_t overfill(struct gpudx_queue *rx, int fd, uint32_t number, unsigned train,
			 size_t size)
{
	struct gpudx_queue_info info = info_of(rx);
	uint64_t before = stats_of(rx).dropped_ring_full;
	/* Linux charges a datagram up to twice its size, and about a kilobyte more. */
	uint64_t step = MAX(1, info.burst_bytes / 16 / (train * size + 512));

	while (stats_of(rx).dropped_ring_full == before) {
		assert_true(number < 10 * 1000 * 1000);
		for (uint64_t i = 0; i < step; i++, number += train)
			udp_send_train(fd, info.local, number, train, size, size);
		usleep(3000);
	}
	return number;
}

static void check_slow_reader(unsigned train, size_t size)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, OPTIONS(SMALL_RING));
	int fd = udp_open("127.0.0.1");
	uint64_t delivered = 0;
	uint32_t offered = 0;
	int64_t last = -1;

	for (int round = 0; round < 2; round++) {
		struct gpudx_queue_stats stats;

		offered = overfill(rx, fd, offered, train, size);
		delivered += drain(rx, train, size, offered, &last);
		stats = stats_of(rx);
		assert_int_equal(stats.packets, delivered);
		assert_int_equal(stats.bytes, delivered * size);
		assert_int_equal(accounted(stats, train), offered);
	}
	gpudx_queue_close(rx);
}

TEST(a_slow_reader_can_account_for_every_packet)
{
	check_slow_reader(1, 900);   /* runs out of slots */
	check_slow_reader(1, 20000); /* runs out of bytes */
}

TEST(a_slow_reader_can_account_for_trains)
{
	check_slow_reader(50, 201);
	check_slow_reader(7, 8191);
}

TEST(a_full_ring_loses_nothing_while_the_socket_has_room)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, OPTIONS(SMALL_RING));
	int fd = udp_open("127.0.0.1");

	for (uint32_t i = 0; i < 6; i++)
		udp_send_train(fd, info_of(rx).local, i * 60, 60, 100, 100);
	usleep(20000);
	for (uint32_t i = 0; i < 360; i++)
		expect_packet(rx, i, 100);
	assert_int_equal(await_offered(rx, 360).dropped, 0);
}

TEST(a_held_packet_is_never_overwritten)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, OPTIONS(SMALL_RING));
	int fd = udp_open("127.0.0.1");
	struct gpudx_packet held, packet;
	uint32_t offered = 1;
	int64_t last = 0;

	udp_send(fd, info_of(rx).local, 0, 3000);
	held = hold_packet(rx, 0, 3000);
	for (int round = 0; round < 2; round++) {
		offered = overfill(rx, fd, offered, 1, 3000);
		while (gpudx_recv(rx, &packet, 1, 0) == 1)
			gpudx_release(rx, &packet, 1);
		assert_packet(&held, 0, 3000);
	}
	assert_true(stats_of(rx).bytes <= info_of(rx).ring_bytes);

	gpudx_release(rx, &held, 1);
	drain(rx, 1, 3000, offered, &last);
	udp_send(fd, info_of(rx).local, offered, 3000);
	expect_packet(rx, offered, 3000);
}

TEST(the_kernels_drops_are_counted)
{
	struct gpudx_queue *rx = open_rx(ANY_PORT, NULL);
	uint32_t offered = (uint32_t)(4 * info_of(rx).burst_bytes / 60000 + 20);
	int fd = udp_open("127.0.0.1");
	struct gpudx_queue_stats stats;
	uint64_t delivered;
	int64_t last = -1;

	daemon_signal(SIGSTOP);
	for (uint32_t i = 0; i < offered; i++)
		udp_send(fd, info_of(rx).local, i, 60000);
	daemon_signal(SIGCONT);

	/* No later packet comes to carry the news. */
	delivered = drain(rx, 1, 60000, offered, &last);
	stats = await_offered(rx, offered);
	assert_int_equal(stats.packets, delivered);
	assert_true(stats.dropped_kernel > 0);
	assert_true(delivered > 0);
}

TEST(queues_share_a_port_by_flow)
{
	struct gpudx_queue *rx[2] = { open_rx(ANY_PORT "?share=on", NULL) }, *third;
	unsigned flows[2] = { 0 };
	char url[64];

	snprintf(url, sizeof(url), "udp://127.0.0.1:%u", info_of(rx[0]).local.port);
	assert_fails(gpudx_rx_open(tenant, url, NULL, &third), EADDRINUSE, "share=on");
	snprintf(url, sizeof(url), "udp://127.0.0.1:%u?share=on", info_of(rx[0]).local.port);
	rx[1] = open_rx(url, NULL);

	for (uint32_t flow = 0; flow < 40; flow++) {
		int fd = udp_open("127.0.0.1");
		struct gpudx_packet packet;
		unsigned which;

		udp_send(fd, info_of(rx[0]).local, flow, 50);
		udp_send(fd, info_of(rx[0]).local, flow, 51);
		await(gpudx_recv(rx[which = 0], &packet, 1, 0) == 1 ||
		      gpudx_recv(rx[which = 1], &packet, 1, 0) == 1);
		assert_packet(&packet, flow, 50);
		gpudx_release(rx[which], &packet, 1);
		expect_packet(rx[which], flow, 51);
		flows[which]++;
	}
	assert_true(flows[0] > 0 && flows[1] > 0);
	assert_no_packet(rx[0]);
	assert_no_packet(rx[1]);
}

#define CROWD_PACKETS 12000

struct crowd {
	struct gpudx_queue *rx;
	atomic_uchar seen[CROWD_PACKETS];
	atomic_uint wrong;
};

static void *receive_until_stopped(void *argument)
{
	struct crowd *crowd = argument;
	struct gpudx_packet packets[7];
	int n;

	while ((n = gpudx_recv(crowd->rx, packets, ARRAY_SIZE(packets), PATIENCE)) > 0) {
		for (int i = 0; i < n; i++) {
			uint32_t number = pattern_number(packets[i].data) % CROWD_PACKETS;

			crowd->wrong += !pattern_matches(packets[i].data, number, 333);
			gpudx_release(crowd->rx, &packets[i], 1);
			crowd->seen[number]++;
		}
	}
	crowd->wrong += n != -ECANCELED;
	return NULL;
}

TEST(many_threads_get_each_packet_once)
{
	static struct crowd crowd;
	int fd = udp_open("127.0.0.1");
	pthread_t threads[6];

	crowd.rx = open_rx(ANY_PORT, OPTIONS(SMALL_RING));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_create(&threads[i], NULL, receive_until_stopped, &crowd);
	for (uint32_t sent = 0, oldest = 0; oldest < CROWD_PACKETS; oldest++) {
		for (; sent < CROWD_PACKETS && sent < oldest + 200; sent += 20)
			udp_send_train(fd, info_of(crowd.rx).local, sent, 20, 333, 333);
		await(crowd.seen[oldest]);
	}
	gpudx_queue_stop(crowd.rx);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);

	assert_int_equal(crowd.wrong, 0);
	for (uint32_t i = 0; i < CROWD_PACKETS; i++)
		assert_int_equal(crowd.seen[i], 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		daemon_test(ipv4_packets_arrive_whole_with_source_and_time),
		daemon_test(the_time_is_that_of_arrival_not_of_reading),
		daemon_test(trains_are_cut_into_their_packets),
		daemon_test(random_traffic_survives_many_laps),
		daemon_test(a_ring_that_stays_full_wraps_around_what_is_on_loan),
		daemon_test(a_slow_reader_can_account_for_every_packet),
		daemon_test(a_slow_reader_can_account_for_trains),
		daemon_test(a_full_ring_loses_nothing_while_the_socket_has_room),
		daemon_test(a_held_packet_is_never_overwritten),
		daemon_test(the_kernels_drops_are_counted),
		daemon_test(queues_share_a_port_by_flow),
		daemon_test(many_threads_get_each_packet_once),
	};

	(void)argc;
	return run_tests_matching(argv, tests, NULL);
}
