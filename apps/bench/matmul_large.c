/*
 * Products of many datagrams, against bare sockets that move the same bytes. Both sides work in
 * rounds: the clock runs while a round's calls are made, and stands while they are checked.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "matmul.h"
#include "report.h"
#include "stream.h"
#include "threads.h"
#include "udp.h"

#define ROUND_BYTES (16 * MiB) /* of answers, unless that is too few calls */
#define MAX_ROUND 32
#define BATCH 4

struct work {
	struct problems problems;
	unsigned in_flight;
	unsigned round; /* calls */
	float *c;       /* a matrix for each */
	uint32_t chunk; /* floats in a datagram */
	uint64_t next;  /* problem */
};

/* Runs rounds, each of which returns its nanoseconds, and adds their rate in both directions. */
static void measure(const struct work *work, uint64_t (*round)(void *), void *arg,
		    struct series *gbps)
{
	uint64_t start = gpudx_now(), calls = 0, ns = 0;

	do {
		ns += round(arg);
		calls += work->round;
	} while (gpudx_now() - start < run_ns());
	series_add(gbps, (double)(calls * 3 * work->problems.floats * 32) / (double)ns);
}

struct ours {
	struct work *work;
	struct matmul_client *client;
	struct series gbps;
	uint64_t checked;
};

static uint64_t our_round(void *arg)
{
	struct ours *ours = arg;
	struct work *work = ours->work;
	struct matmul_call calls[MAX_ROUND], *call;
	uint64_t start = gpudx_now(), ns;

	for (unsigned made = 0, ended = 0; ended < work->round; ended++) {
		for (; made < MIN(work->round, ended + work->in_flight); made++) {
			calls[made] = problem_call(&work->problems, work->next++,
						   work->c + made * work->problems.floats);
			client_submit(ours->client, &calls[made]);
		}
		if (matmul_wait(ours->client, &call, 1, UINT64_MAX) != 1 || call->status)
			fail("a product failed: %s", matmul_last_error());
	}
	ns = gpudx_now() - start;

	for (unsigned i = 0; i < work->round; i++)
		problem_check(&work->problems, &calls[i]);
	ours->checked += work->round;
	return ns;
}

static void *our_client(void *arg)
{
	struct ours *ours = arg;

	for (uint64_t i = 0; i < settings.repeats; i++)
		measure(ours->work, our_round, ours, &ours->gbps);
	return NULL;
}

/*
 * One end of the bare exchange. It has every advantage: flow control goes through shared memory,
 * and the server's bytes come from and go to a buffer that stays in its cache.
 */
struct end {
	struct work *work;
	const struct end *peer;
	int fd;
	uint32_t window;              /* datagrams */
	size_t floats_out, floats_in; /* of each call */
	float *scratch;               /* the server's */
	uint64_t sent;
	struct series *gbps;
	uint64_t received __attribute__((aligned(128)));
	uint32_t stop;
};

struct batch {
	struct matmul_header headers[BATCH];
	struct iovec parts[BATCH][2];
	struct mmsghdr messages[BATCH];
};

static uint64_t chunks_of(const struct end *end, size_t floats)
{
	return matmul_chunks((uint32_t)floats, end->work->chunk);
}

/* Describes datagram `number` of one direction as the batch's i-th. */
static void describe(const struct end *end, struct batch *batch, unsigned i, uint64_t number,
		     bool out)
{
	const struct work *work = end->work;
	size_t floats = out ? end->floats_out : end->floats_in;
	uint64_t call = number / chunks_of(end, floats);
	size_t at = number % chunks_of(end, floats) * work->chunk;
	const float *data = end->scratch ? end->scratch + (size_t)i * work->chunk
			    : out        ? problem_a(&work->problems, call) + at
					 : work->c + call % work->round * floats + at;

	batch->headers[i] = (struct matmul_header){ .id = out ? number : UINT64_MAX };
	batch->parts[i][0] = (struct iovec){ &batch->headers[i], sizeof(batch->headers[i]) };
	batch->parts[i][1] =
		(struct iovec){ (void *)data, MIN(work->chunk, floats - at) * sizeof(float) };
	batch->messages[i].msg_hdr = (struct msghdr){ .msg_iov = batch->parts[i], .msg_iovlen = 2 };
}

/* Sends some of the first `calls` calls, receives some, and returns how many have come whole. */
static uint64_t exchange(struct end *end, uint64_t calls)
{
	uint64_t limit = MIN(calls * chunks_of(end, end->floats_out),
			     LOAD(end->peer->received) + end->window);
	unsigned out = (unsigned)MIN(BATCH, limit - end->sent), in;
	struct batch batch;

	for (unsigned i = 0; i < out; i++)
		describe(end, &batch, i, end->sent++, true);
	udp_send_all(end->fd, batch.messages, out);

	for (unsigned i = 0; i < BATCH; i++)
		describe(end, &batch, i, end->received + i, false);
	in = udp_poll(end->fd, batch.messages, BATCH);
	for (unsigned i = 0; i < in; i++)
		if (batch.headers[i].id != end->received + i ||
		    batch.messages[i].msg_len !=
			    batch.parts[i][0].iov_len + batch.parts[i][1].iov_len)
			fail("the bare sockets lost a datagram");
	if (in)
		STORE(end->received, end->received + in);
	else if (!out)
		relax();
	return end->received / chunks_of(end, end->floats_in);
}

static void *bare_server(void *arg)
{
	struct end *end = arg;

	for (uint64_t whole = 0; !LOAD(end->stop);)
		whole = exchange(end, whole);
	return NULL;
}

static uint64_t bare_round(void *arg)
{
	struct end *end = arg;
	uint64_t ended = end->received / chunks_of(end, end->floats_in);
	uint64_t goal = ended + end->work->round, start = gpudx_now();

	while (ended < goal) {
		ended = exchange(end, MIN(goal, ended + end->work->in_flight));
		if (gpudx_now() - start > 4 * PATIENCE)
			fail("the bare sockets stalled");
	}
	return gpudx_now() - start;
}

static void *bare_client(void *arg)
{
	struct end *end = arg;

	measure(end->work, bare_round, end, end->gbps);
	return NULL;
}

static void measure_bare(struct work *work, struct series *gbps)
{
	struct stream_shape shape = { work->chunk * sizeof(float), true };
	uint32_t window = stream_window(shape, udp_buffer_bytes());
	size_t floats = work->problems.floats;
	struct end client, server;
	pthread_t thread;

	client =
		(struct end){ work, &server, udp_open(), window, 2 * floats, floats, .gbps = gbps };
	server = (struct end){ work,
			       &client,
			       udp_open(),
			       window,
			       floats,
			       2 * floats,
			       .scratch = must_alloc((size_t)BATCH * shape.size) };
	udp_connect(client.fd, udp_port(server.fd));
	udp_connect(server.fd, udp_port(client.fd));

	thread = thread_start(1, bare_server, &server);
	thread_join(thread_start(0, bare_client, &client));
	STORE(server.stop, 1);
	thread_join(thread);
	close(client.fd);
	close(server.fd);
	free(server.scratch);
}

/* The size that the client picks for loopback. */
static uint32_t client_chunk(void)
{
	int fd = udp_open();
	struct matmul_client *client = client_open(udp_port(fd));
	uint32_t datagram = matmul_stats(client).datagram;

	matmul_close(client);
	close(fd);
	return (datagram - sizeof(struct matmul_header)) / sizeof(float);
}

void matmul_run_large(const void *arg)
{
	const struct matmul_case *shape = arg;
	size_t bytes = sizeof(float) * shape->side * shape->side;
	struct work work = {
		.in_flight = shape->in_flight,
		.round = MAX(shape->in_flight > 1 ? 2 * shape->in_flight : 1,
			     MIN(MAX_ROUND, ROUND_BYTES / bytes)),
		.chunk = client_chunk(),
	};
	struct ours ours = { .work = &work };
	struct matmul_stats stats = { 0 };
	struct series bare = { 0 };

	if (shape->side > (settings.max_side ? settings.max_side : ON_GPU ? 4096 : 1024)) {
		report_skipped("larger than the max_side knob");
		return;
	}
	problems_make(&work.problems, shape->side, false);
	work.c = must_alloc(work.round * bytes);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		if (i == settings.repeats / 2) {
			struct service service = service_start(&work.problems);

			ours.client = client_open(service.port);
			thread_join(thread_start(0, our_client, &ours));
			stats = matmul_stats(ours.client);
			matmul_close(ours.client);
			service_stop(service);
		}
		measure_bare(&work, &bare);
	}
	free(work.c);
	problems_free(&work.problems);

	report(&(struct row){
		.figure = "in and out",
		.unit = "Gb/s",
		.ours = &ours.gbps,
		.beside = { { "bare sockets", &bare } },
		.target = { TARGET_AT_LEAST_TIMES, 0.8 },
		.checked = ours.checked,
		.details = json_pack("{sf si sI sI}", "ms_a_product",
				     (double)bytes * 3 * 8e-6 / median(&ours.gbps), "datagram",
				     stats.datagram, "losses", (json_int_t)stats.losses, "busy",
				     (json_int_t)stats.busy),
	});
}
