/*
 * A tenant that does what each line of its input says, and answers with a number and, if that is
 * negative, the library's sentence. It holds one object of each kind, and allocates nothing itself.
 *
 *   connect, disconnect, region, close-rx
 *   rx PORT      on loopback; answers with the port
 *   tx PORT      to loopback
 *   reply PORT   the same, from the rx queue
 *   ping COUNT   from tx to rx
 *   probe        a request that leaves nothing behind
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <gpudx/gpudx.h>

#define BYTES (256U << 10)
#define TIMEOUT (20 * GPUDX_SECOND)

static struct gpudx_tenant *tenant;
static struct gpudx_queue *rx, *tx;
static struct gpudx_region *region;

static int open_queue(struct gpudx_queue **q, unsigned port, struct gpudx_queue *from)
{
	struct gpudx_queue_options options = { sizeof(options), .ring_bytes = BYTES, .from = from };
	struct gpudx_queue_info info = { .size = sizeof(info) };
	char url[32];
	int r;

	snprintf(url, sizeof(url), "udp://127.0.0.1:%u", port);
	r = (q == &rx ? gpudx_rx_open : gpudx_tx_open)(tenant, url, &options, q);
	if (r == 0)
		r = gpudx_queue_get_info(*q, &info);
	return r < 0 ? r : (int)info.local.port;
}

static int make_region(void)
{
	int r = gpudx_region_create(tenant, GPUDX_MEMORY_HOST, BYTES, &region);

	if (r == 0)
		memset(gpudx_region_data(region), 1, BYTES);
	return r;
}

static int probe(void)
{
	struct gpudx_region *brief;
	int r = gpudx_region_create(tenant, GPUDX_MEMORY_HOST, 1, &brief);

	if (r == 0)
		gpudx_region_destroy(brief);
	return r;
}

/* Answers with how many came back intact. */
static int ping(unsigned count)
{
	static uint64_t serial;
	int intact = 0;

	while (count--) {
		struct gpudx_packet packet;
		int r = gpudx_reserve(tx, &packet, 1, TIMEOUT);

		if (r < 0)
			return r;
		serial++;
		packet.size = sizeof(serial);
		memcpy(packet.data, &serial, sizeof(serial));
		gpudx_send(tx, &packet, 1);
		r = gpudx_recv(rx, &packet, 1, TIMEOUT);
		if (r < 0)
			return r;
		intact +=
			packet.size == sizeof(serial) && !memcmp(packet.data, &serial, packet.size);
		gpudx_release(rx, &packet, 1);
	}
	return intact;
}

static int let_go(const char *command)
{
	if (strcmp(command, "close-rx") == 0) {
		gpudx_queue_close(rx);
		rx = NULL;
	} else if (strcmp(command, "disconnect") == 0) {
		gpudx_disconnect(tenant);
		tenant = NULL;
		rx = tx = NULL;
		region = NULL;
	} else {
		abort();
	}
	return 0;
}

static int obey(const char *command, unsigned number)
{
	if (strcmp(command, "connect") == 0)
		return gpudx_connect(NULL, &tenant);
	if (strcmp(command, "rx") == 0)
		return open_queue(&rx, number, NULL);
	if (strcmp(command, "tx") == 0)
		return open_queue(&tx, number, NULL);
	if (strcmp(command, "reply") == 0)
		return open_queue(&tx, number, rx);
	if (strcmp(command, "region") == 0)
		return make_region();
	if (strcmp(command, "probe") == 0)
		return probe();
	return strcmp(command, "ping") == 0 ? ping(number) : let_go(command);
}

int main(void)
{
	char line[64];

	while (fgets(line, sizeof(line), stdin)) {
		char *rest = line;
		const char *command = strsep(&rest, " \n");
		int r = obey(command, rest ? (unsigned)strtoul(rest, NULL, 10) : 0);

		printf("%d %s\n", r, r < 0 ? gpudx_last_error() : "");
		fflush(stdout);
	}
	gpudx_disconnect(tenant);
	return 0;
}
