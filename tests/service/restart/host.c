/*
 * restart-host [WORD...]: a host tenant that checks numbered packets and sends them back.
 *
 *   trains    with GSO and GRO, both ways
 *   apart     answers leave by a socket of their own, not `from` the rx queue
 *   lockstep  one packet at a time, so that a lost wake-up stops everything
 *   poll      it waits on the queues' descriptors, not in the library
 *   slow      it lets its rx ring fill
 *   hold      it keeps packets on loan, and checks them again before it gives them back
 */
#include <poll.h>
#include <pthread.h>

#include "tests/service/restart/far.h"

#define BATCH 32
#define HELD 200

static char **words;
static struct far far;

static bool given(const char *word)
{
	for (char **w = words; *w; w++)
		if (strcmp(*w, word) == 0)
			return true;
	return false;
}

/* With no timeout, after which it would look again and hide a lost wake-up. */
static int borrow(struct gpudx_queue *q, struct gpudx_packet *packets, unsigned max)
{
	__typeof__(gpudx_recv) *call = q == far.rx ? gpudx_recv : gpudx_reserve;
	struct pollfd ready = { .events = POLLIN };
	int count;

	if (!given("poll"))
		return call(q, packets, max, UINT64_MAX);
	assert_ok(ready.fd = gpudx_queue_fd(q));
	while ((count = call(q, packets, max, 0)) == -ETIMEDOUT)
		poll(&ready, 1, -1);
	return count;
}

static void check(const struct gpudx_packet *packet, uint32_t number)
{
	if (packet->size != far_size(number) ||
	    !pattern_matches(packet->data, number, packet->size))
		failf("the tenant has packet %u of %u bytes, not packet %u of %u",
		      pattern_number(packet->data), packet->size, number, far_size(number));
}

static void answer(const struct gpudx_packet *in, unsigned count)
{
	struct gpudx_packet out[BATCH];

	for (int got; count; count -= (unsigned)got) {
		assert_ok(got = borrow(far.tx, out, count));
		for (int i = 0; i < got; i++, in++) {
			memcpy(out[i].data, in->data, in->size);
			out[i].size = in->size;
			if (far.from_rx)
				out[i].peer = in->peer;
		}
		assert_ok(gpudx_send(far.tx, out, (unsigned)got));
	}
}

static void retire(const struct gpudx_packet *packet, uint32_t number)
{
	static struct gpudx_packet held[HELD];
	struct gpudx_packet *oldest = &held[number % HELD];

	if (!given("hold")) {
		gpudx_release(far.rx, packet, 1);
		return;
	}
	if (number >= HELD) {
		check(oldest, number - HELD);
		gpudx_release(far.rx, oldest, 1);
	}
	*oldest = *packet;
}

static void *serve(void *unused)
{
	struct gpudx_packet in[BATCH];
	uint32_t next = 0;
	int count;

	while ((count = borrow(far.rx, in, BATCH)) != -ECANCELED) {
		assert_ok(count);
		for (int i = 0; i < count; i++)
			check(&in[i], next + (uint32_t)i);
		answer(in, (unsigned)count);
		for (int i = 0; i < count; i++)
			retire(&in[i], next++);
		if (given("slow"))
			usleep(2000);
	}
	return unused;
}

int main(int argc, char **argv)
{
	const char *url;
	pthread_t thread;
	bool trains;

	(void)argc;
	words = argv + 1;
	trains = given("trains");
	far = (struct far){ .fd = udp_open("127.0.0.1"),
			    .train = trains ? 8 : 1,
			    .window = given("lockstep") ? 1 : 512,
			    .from_rx = !given("apart") };
	assert_ok(gpudx_connect("stream", &tenant));
	far.rx = open_rx(trains ? ANY_PORT : ANY_PORT "?gro=off",
			 given("slow") ? OPTIONS(SMALL_RING) : OPTIONS(.ring_bytes = 2 * MiB));
	url = udp_url(far.fd, trains ? "" : "?gso=off");
	far.tx = open_tx(url, OPTIONS(.slots = 64, .max_packet = FAR_MAX_PACKET,
				      .from = far.from_rx ? far.rx : NULL));
	if (pthread_create(&thread, NULL, serve, NULL))
		failf("cannot start a thread");

	far_run(&far);

	gpudx_queue_stop(far.rx);
	pthread_join(thread, NULL);
	gpudx_disconnect(tenant);
	return 0;
}
