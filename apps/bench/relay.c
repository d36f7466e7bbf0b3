#include "relay.h"

#include <stdio.h>
#include <string.h>

#include "gpu.h"
#include "ping.h"
#include "process.h"
#include "threads.h"
#include "udp.h"

#define BATCH 64

void relay_open(struct relay *relay, bool gpu, uint32_t size, uint16_t to)
{
	struct gpudx_queue_options options = queue_options(gpu);
	char url[32];

	*relay = (struct relay){ .tenant = tenant_connect(), .gpu = gpu, .echo = to == 0 };
	must_gpudx(gpudx_rx_open(relay->tenant, "udp://127.0.0.1:0", &options, &relay->rx),
		   "opening an rx queue");
	relay->port = (uint16_t)queue_info(relay->rx).local.port;

	options.from = relay->rx;
	options.max_packet = size;
	options.slots = options.slots ? options.slots : 1024;
	snprintf(url, sizeof(url), "udp://127.0.0.1:%u", to);
	must_gpudx(gpudx_tx_open(relay->tenant, to ? url : NULL, &options, &relay->tx),
		   "opening a tx queue");
}

/* Returns how many of the packets it found room for. */
static unsigned pass_on(const struct relay *relay, const struct gpudx_packet *in, unsigned count)
{
	struct gpudx_packet out[BATCH];

	count = (unsigned)must_gpudx(gpudx_reserve(relay->tx, out, count, PATIENCE), "reserving");
	for (unsigned i = 0; i < count; i++) {
		if (in[i].size > out[i].size)
			fail("a stray packet of %u bytes came", in[i].size);
		memcpy(out[i].data, in[i].data, in[i].size);
		out[i].size = in[i].size;
		if (relay->echo)
			out[i].peer = in[i].peer;
	}
	must_gpudx(gpudx_send(relay->tx, out, count), "sending");
	return count;
}

static void *run(void *arg)
{
	const struct relay *relay = arg;
	struct gpudx_packet in[BATCH];
	int count;

	while ((count = gpudx_recv(relay->rx, in, BATCH, 0)) != -ECANCELED) {
		if (count == -ETIMEDOUT) {
			relax();
			continue;
		}
		must_gpudx(count, "receiving");
		for (unsigned done = 0; done < (unsigned)count;)
			done += pass_on(relay, in + done, (unsigned)count - done);
		gpudx_release(relay->rx, in, (unsigned)count);
	}
	return NULL;
}

void relay_start(struct relay *relay)
{
	if (ON_GPU && relay->gpu)
		gpu_start_echo(gpu_descriptor(relay->rx), gpu_descriptor(relay->tx));
	else
		relay->thread = thread_start(2, run, relay);
}

void relay_stop(struct relay *relay)
{
	gpudx_queue_stop(relay->rx);
	if (ON_GPU && relay->gpu)
		gpu_finish();
	else
		thread_join(relay->thread);
	queue_check_drops(relay->rx);
	queue_check_drops(relay->tx);
}

void relay_close(struct relay *relay)
{
	gpudx_disconnect(relay->tenant);
}

static void fill(uint32_t *words, uint32_t number, uint32_t size)
{
	words[0] = number;
	for (uint32_t i = 1; i < size / 4; i++)
		words[i] = flow_word(flow_salt(number, UINT32_MAX), i);
}

void numbered_send(int fd, uint32_t number, uint32_t size)
{
	uint32_t words[MAX_PING / 4];

	fill(words, number, size);
	must(send(fd, words, size, 0), "send");
}

bool numbered_poll(int fd, uint32_t number, uint32_t size)
{
	uint32_t found[MAX_PING / 4], expected[MAX_PING / 4];
	ssize_t got = recv(fd, found, sizeof(found), MSG_DONTWAIT | MSG_TRUNC);

	if (got < 0 && errno == EAGAIN)
		return false;
	if (must(got, "recv") != size)
		fail("packet %u has %zd bytes, not %u", number, got, size);
	if (found[0] != number)
		fail("packet %u came where %u was due", found[0], number);
	fill(expected, number, size);
	if (memcmp(found, expected, size) != 0)
		fail("packet %u has wrong contents", number);
	return true;
}
