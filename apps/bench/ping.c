#include "ping.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu.h"
#include "process.h"
#include "threads.h"
#include "udp.h"

#define MAX_SAMPLES (1 << 20)

struct timing {
	uint64_t (*once)(void *arg, uint32_t number);
	void *arg;
	struct latency *latency;
};

static void *timing_thread(void *arg)
{
	const struct timing *timing = arg;
	double *us = must_alloc(MAX_SAMPLES * sizeof(*us));
	uint32_t number = 0;
	size_t count = 0;
	uint64_t start;

	/* The first may wait for the server to start. */
	timing->once(timing->arg, ++number);
	for (start = gpudx_now(); gpudx_now() - start < warm_up_ns();)
		timing->once(timing->arg, ++number);

	start = gpudx_now();
	do
		us[count++] = (double)timing->once(timing->arg, ++number) / 1000;
	while (count < MAX_SAMPLES && gpudx_now() - start < run_ns());

	series_add(&timing->latency->p50, percentile(us, count, 0.5));
	series_add(&timing->latency->p99, percentile(us, count, 0.99));
	timing->latency->checked += number;
	free(us);
	return NULL;
}

void time_round_trips(uint64_t (*once)(void *arg, uint32_t number), void *arg,
		      struct latency *latency)
{
	thread_join(thread_start(0, timing_thread, &(struct timing){ once, arg, latency }));
}

/* Sends a request and spins until a reply comes. Returns its size, and the nanoseconds taken. */
static size_t round_trip(int fd, const void *request, size_t size, void *reply, size_t room,
			 uint64_t *ns)
{
	uint64_t start = gpudx_now();
	ssize_t got;

	must(send(fd, request, size, 0), "send");
	while ((got = recv(fd, reply, room, MSG_DONTWAIT)) < 0 && errno == EAGAIN) {
		if (gpudx_now() - start > PATIENCE) {
			if (ON_GPU)
				gpu_check();
			fail("a request got no reply");
		}
		relax();
	}
	*ns = gpudx_now() - start;
	return (size_t)must(got, "recv");
}

struct client {
	int fd;
	uint32_t size;
};

static uint64_t ping_once(void *arg, uint32_t number)
{
	const struct client *client = arg;
	uint32_t request[MAX_PING / 4], reply[MAX_PING / 4 + 1];
	uint64_t ns;

	for (uint32_t i = 0; i < client->size / 4; i++)
		request[i] = flow_word(flow_salt(number, UINT32_MAX), i);
	if (round_trip(client->fd, request, client->size, reply, sizeof(reply), &ns) !=
		    client->size ||
	    memcmp(request, reply, client->size) != 0)
		fail("echo %u differs from its request", number);
	return ns;
}

/* An empty datagram tells the server to end. */
static void ping(uint16_t port, uint32_t size, struct latency *latency)
{
	struct client client = { udp_open(), size };

	udp_connect(client.fd, port);
	time_round_trips(ping_once, &client, latency);
	must(send(client.fd, "", 0, 0), "send");
	close(client.fd);
}

struct plain {
	int fd;
	int flags;
};

static void *plain_server(void *arg)
{
	const struct plain *plain = arg;
	uint8_t data[MAX_PING];

	for (;;) {
		struct sockaddr_in peer;
		socklen_t peer_size = sizeof(peer);
		ssize_t size = recvfrom(plain->fd, data, sizeof(data), plain->flags,
					(struct sockaddr *)&peer, &peer_size);

		if (size < 0 && errno == EAGAIN)
			relax();
		else if (size > 0)
			must(sendto(plain->fd, data, (size_t)size, 0, (struct sockaddr *)&peer,
				    peer_size),
			     "sendto");
		else if (must(size, "recvfrom") == 0)
			return NULL;
	}
}

void ping_plain(uint32_t size, bool blocking, struct latency *latency)
{
	struct plain plain = { udp_open(), blocking ? 0 : MSG_DONTWAIT };
	pthread_t server = thread_start(1, plain_server, &plain);

	ping(udp_port(plain.fd), size, latency);
	thread_join(server);
	close(plain.fd);
}

struct queues {
	struct gpudx_queue *rx, *tx;
};

/* The same steps as the kernel in echo.cu. */
static void *host_tenant(void *arg)
{
	const struct queues *queues = arg;
	struct gpudx_packet request, reply;
	int status;

	for (;;) {
		must_gpudx(gpudx_reserve(queues->tx, &reply, 1, PATIENCE), "reserving");
		while ((status = gpudx_recv(queues->rx, &request, 1, 0)) == -ETIMEDOUT)
			relax();
		must_gpudx(status, "receiving");
		if (request.size == 0 || request.size > reply.size)
			break;
		memcpy(reply.data, request.data, request.size);
		reply.size = request.size;
		reply.peer = request.peer;
		must_gpudx(gpudx_send(queues->tx, &reply, 1), "sending");
		gpudx_release(queues->rx, &request, 1);
	}
	gpudx_release(queues->rx, &request, 1);
	gpudx_release(queues->tx, &reply, 1);
	return NULL;
}

void ping_tenant(uint32_t size, bool gpu, struct latency *latency)
{
	struct gpudx_queue_options options = queue_options(gpu);
	struct gpudx_tenant *tenant = tenant_connect();
	struct queues queues;
	uint16_t port;

	must_gpudx(gpudx_rx_open(tenant, "udp://127.0.0.1:0", &options, &queues.rx),
		   "opening an rx queue");
	port = queue_info(queues.rx).local.port;
	options.from = queues.rx;
	options.max_packet = size;
	options.slots = options.slots ? options.slots : 256;
	must_gpudx(gpudx_tx_open(tenant, NULL, &options, &queues.tx), "opening a tx queue");

	if (ON_GPU && gpu) {
		gpu_start_echo(gpu_descriptor(queues.rx), gpu_descriptor(queues.tx));
		ping(port, size, latency);
		gpu_finish();
	} else {
		pthread_t server = thread_start(2, host_tenant, &queues);

		ping(port, size, latency);
		thread_join(server);
	}
	queue_check_drops(queues.rx);
	queue_check_drops(queues.tx);
	gpudx_disconnect(tenant);
}
