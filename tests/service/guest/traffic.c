/*
 * vm-traffic NAME [IDLE_QUEUES]: a tenant that exchanges numbered packets with a plain socket of
 * its own, in both directions. A packet that is lost, repeated, reordered or changed ends it.
 *
 * Five times a second it prints how many packets each direction has delivered, and the longest
 * pause in ms that has ended since the last line. On SIGTERM it drains, checks the daemon's
 * counters, and prints "done". If a wait fails it prints "ended", the errno's name and the message.
 */
#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <gpudx/detail/sync.h>
#include <gpudx/gpudx.h>

#include "tests/harness/pattern.h"

/* Packets under way in one direction. The socket buffers hold these through any pause. */
#define WINDOW 128
#define BURST 16
/* Any faster, and an emulated guest has time for little else. */
#define BURST_GAP_US 40000
#define LARGEST 1400
#define REGION (64 * KiB)
#define WAIT (600 * GPUDX_SECOND)

struct direction {
	const char *name;
	_Atomic uint32_t sent, received;
	uint64_t last_arrival;
};

static struct direction inward = { .name = "rx" }, outward = { .name = "tx" };
static struct gpudx_tenant *tenant;
static struct gpudx_queue *rx, *tx;
static int peer;
static atomic_bool stopping;
static _Atomic uint64_t longest_pause;

static int must(int result)
{
	if (result >= 0)
		return result;
	printf("ended %s %s\n", strerrorname_np(-result), gpudx_last_error());
	_exit(1);
}

/* Neighbours often share a size, so that some leave as GSO trains. */
static uint32_t size_of(uint32_t number)
{
	return 16 + scramble(number / 3) % (LARGEST - 16);
}

static void arrived(struct direction *d, const void *data, size_t size)
{
	uint32_t due = d->received;
	uint64_t now = gpudx_now(), longest = longest_pause;

	if (size != size_of(due) || !pattern_matches(data, due, size))
		errx(1, "%s: packet %u was due, but %u came, with %zu bytes", d->name, due,
		     pattern_number(data), size);
	while (due > 0 && now - d->last_arrival > longest &&
	       !atomic_compare_exchange_weak(&longest_pause, &longest, now - d->last_arrival))
		continue;
	d->last_arrival = now;
	d->received++;
}

static void *receive_from_queue(void *unused)
{
	struct gpudx_packet packets[BURST];

	for (;;) {
		int count = must(gpudx_recv(rx, packets, BURST, WAIT));

		for (int i = 0; i < count; i++)
			arrived(&inward, packets[i].data, packets[i].size);
		gpudx_release(rx, packets, (unsigned)count);
	}
	return unused;
}

static void *receive_from_socket(void *unused)
{
	uint8_t data[LARGEST + 1];
	ssize_t size;

	for (;;) {
		size = recv(peer, data, sizeof(data), 0);
		if (size >= 0)
			arrived(&outward, data, (size_t)size);
		else if (errno != ECONNREFUSED)
			err(1, "recv");
	}
	return unused;
}

static void send_inward(void)
{
	uint8_t data[LARGEST];

	for (int i = 0; i < BURST; i++) {
		uint32_t number = inward.sent++;

		pattern_fill(data, number, size_of(number));
		/* The queue's port is closed once the service has stopped. */
		if (send(peer, data, size_of(number), 0) < 0 && errno != ECONNREFUSED)
			err(1, "send");
	}
}

static void send_outward(void)
{
	struct gpudx_packet packets[BURST];
	int count = must(gpudx_reserve(tx, packets, BURST, WAIT));

	for (int i = 0; i < count; i++) {
		uint32_t number = outward.sent++;

		packets[i].size = size_of(number);
		pattern_fill(packets[i].data, number, packets[i].size);
	}
	must(gpudx_send(tx, packets, (unsigned)count));
}

static void *send_both_ways(void *unused)
{
	while (!stopping) {
		if (inward.sent - inward.received < WINDOW)
			send_inward();
		if (outward.sent - outward.received < WINDOW)
			send_outward();
		usleep(BURST_GAP_US);
	}
	return unused;
}

static void open_queues(unsigned long idle)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(0x7f000001) } };
	struct gpudx_queue_options options = { .size = sizeof(options), .ring_bytes = 2 * MiB };
	struct gpudx_queue_info info = { .size = sizeof(info) };
	struct gpudx_queue *spare;
	socklen_t size = sizeof(address);
	int buffer = 4 * MiB;
	char url[64];

	peer = socket(AF_INET, SOCK_DGRAM, 0);
	if (peer < 0 || setsockopt(peer, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof(buffer)) < 0 ||
	    bind(peer, (struct sockaddr *)&address, size) < 0 ||
	    getsockname(peer, (struct sockaddr *)&address, &size) < 0)
		err(1, "cannot open the peer's socket");
	snprintf(url, sizeof(url), "udp://127.0.0.1:%u", ntohs(address.sin_port));

	must(gpudx_rx_open(tenant, "udp://127.0.0.1:0", &options, &rx));
	options.max_packet = LARGEST;
	options.from = rx;
	must(gpudx_tx_open(tenant, url, &options, &tx));
	options.from = NULL;
	options.slots = 2;
	while (idle--)
		must(gpudx_tx_open(tenant, url, &options, &spare));

	must(gpudx_queue_get_info(rx, &info));
	address.sin_port = htons((uint16_t)info.local.port);
	if (connect(peer, (struct sockaddr *)&address, size) < 0)
		err(1, "connect");
}

static void check_counters(struct direction *d, struct gpudx_queue *q)
{
	struct gpudx_queue_stats stats = { .size = sizeof(stats) };
	uint64_t deadline = gpudx_now() + 30 * GPUDX_SECOND;

	do {
		usleep(10000);
		must(gpudx_queue_get_stats(q, &stats));
		if (d->received == d->sent && stats.packets == d->sent && stats.dropped == 0)
			return;
	} while (gpudx_now() < deadline);
	errx(1, "%s: %u sent and %u received; the daemon counts %" PRIu64 " and drops %" PRIu64,
	     d->name, d->sent, d->received, stats.packets, stats.dropped);
}

int main(int argc, char **argv)
{
	const struct timespec tick = { .tv_nsec = 200 * GPUDX_MS };
	struct gpudx_region *region;
	pthread_t sender, receiver;
	sigset_t term;

	if (argc < 2)
		errx(2, "takes a name, and a number of idle queues");
	setlinebuf(stdout);
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &term, NULL);

	must(gpudx_connect(argv[1], &tenant));
	must(gpudx_region_create(tenant, GPUDX_MEMORY_HOST, REGION, &region));
	pattern_fill(gpudx_region_data(region), 1, REGION);
	open_queues(argc > 2 ? strtoul(argv[2], NULL, 10) : 0);
	if (pthread_create(&receiver, NULL, receive_from_queue, NULL) ||
	    pthread_create(&receiver, NULL, receive_from_socket, NULL) ||
	    pthread_create(&sender, NULL, send_both_ways, NULL))
		errx(1, "cannot start a thread");

	while (sigtimedwait(&term, NULL, &tick) != SIGTERM) {
		uint32_t in = inward.received, out = outward.received;

		printf("%u %u %" PRIu64 "\n", in, out,
		       atomic_exchange(&longest_pause, 0) / GPUDX_MS);
	}
	stopping = true;
	pthread_join(sender, NULL);
	check_counters(&inward, rx);
	check_counters(&outward, tx);
	if (!pattern_matches(gpudx_region_data(region), 1, REGION))
		errx(1, "the region has changed");
	puts("done");
	return 0;
}
