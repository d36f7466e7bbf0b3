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
#define CALLS_A_CLIENT 4 /* in flight; one thread moves less than a server can */
#define MAX_LANES 2

/* One client's. */
struct work {
	const struct problems *problems;
	unsigned in_flight;
	unsigned round; /* calls */
	float *c;       /* a matrix for each */
	uint32_t chunk; /* floats in a datagram */
	uint64_t next;  /* problem */
};

/* Clients that make their rounds together. */
struct race {
	unsigned clients;
	void (*round)(void *client);
	void (*check)(void *client); /* may be NULL */
	struct lane {
		struct race *race;
		void *client;
	} lanes[MAX_LANES];
	uint32_t arrivals;
	uint32_t over;
	uint64_t rounds, ns; /* the first client keeps the time */
};

/* It spins, since a wake-up would count as part of a round. */
static void meet(struct race *race)
{
	uint32_t all = __atomic_fetch_add(&race->arrivals, 1, __ATOMIC_ACQ_REL) / race->clients + 1;

	while (LOAD(race->arrivals) < all * race->clients)
		relax();
}

static void *run_lane(void *arg)
{
	const struct lane *lane = arg;
	struct race *race = lane->race;
	uint64_t began = gpudx_now();

	for (meet(race); !LOAD(race->over); meet(race)) {
		uint64_t start = gpudx_now();

		race->round(lane->client);
		meet(race);
		if (lane == race->lanes) {
			race->ns += gpudx_now() - start;
			race->rounds++;
			STORE(race->over, gpudx_now() - began >= run_ns());
		}
		if (race->check)
			race->check(lane->client);
	}
	return NULL;
}

/* Runs rounds, and adds their rate in both directions. CPU 1 is the server's. */
static void measure(struct race race, const struct work *work, struct series *gbps)
{
	uint64_t bits = (uint64_t)race.clients * work->round * 3 * work->problems->floats * 32;
	pthread_t threads[MAX_LANES];

	for (unsigned i = 0; i < race.clients; i++) {
		race.lanes[i].race = &race;
		threads[i] = thread_start(2 * i, run_lane, &race.lanes[i]);
	}
	for (unsigned i = 0; i < race.clients; i++)
		thread_join(threads[i]);
	series_add(gbps, (double)(race.rounds * bits) / (double)race.ns);
}

struct ours {
	struct work *work;
	struct matmul_client *client;
	struct matmul_call calls[MAX_ROUND];
	uint64_t checked;
};

static void our_round(void *arg)
{
	struct ours *ours = arg;
	struct work *work = ours->work;
	struct matmul_call *call;

	for (unsigned made = 0, ended = 0; ended < work->round; ended++) {
		for (; made < MIN(work->round, ended + work->in_flight); made++) {
			ours->calls[made] = problem_call(work->problems, work->next++,
							 work->c + made * work->problems->floats);
			client_submit(ours->client, &ours->calls[made]);
		}
		if (matmul_wait(ours->client, &call, 1, UINT64_MAX) != 1 || call->status)
			fail("a product failed: %s", matmul_last_error());
	}
}

static void our_check(void *arg)
{
	struct ours *ours = arg;

	for (unsigned i = 0; i < ours->work->round; i++)
		problem_check(ours->work->problems, &ours->calls[i]);
	ours->checked += ours->work->round;
}

/* Returns how many products it checked. */
static uint64_t measure_ours(struct work *works, unsigned clients, struct series *gbps,
			     struct matmul_stats *stats)
{
	struct race race = { .clients = clients, .round = our_round, .check = our_check };
	struct service service = service_start(works->problems);
	struct ours ours[MAX_LANES];
	uint64_t checked = 0;

	for (unsigned i = 0; i < clients; i++) {
		ours[i] = (struct ours){ .work = &works[i], .client = client_open(service.port) };
		race.lanes[i].client = &ours[i];
	}
	for (uint64_t i = 0; i < settings.repeats; i++)
		measure(race, works, gbps);
	for (unsigned i = 0; i < clients; i++) {
		struct matmul_stats its = matmul_stats(ours[i].client);

		stats->datagram = its.datagram;
		stats->losses += its.losses;
		stats->busy += its.busy;
		checked += ours[i].checked;
		matmul_close(ours[i].client);
	}
	service_stop(service);
	return checked;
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
	uint64_t whole; /* the server's: calls that have come */
	uint64_t received __attribute__((aligned(128)));
};

/* One thread, with a socket for each client. */
struct bare_server {
	struct end ends[MAX_LANES];
	unsigned count;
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
			    : out        ? problem_a(work->problems, call) + at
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

static void *bare_serve(void *arg)
{
	struct bare_server *server = arg;

	while (!LOAD(server->stop))
		for (struct end *end = server->ends; end < server->ends + server->count; end++)
			end->whole = exchange(end, end->whole);
	return NULL;
}

static void bare_round(void *arg)
{
	struct end *end = arg;
	uint64_t ended = end->received / chunks_of(end, end->floats_in);
	uint64_t goal = ended + end->work->round, start = gpudx_now();

	while (ended < goal) {
		ended = exchange(end, MIN(goal, ended + end->work->in_flight));
		if (gpudx_now() - start > 4 * PATIENCE)
			fail("the bare sockets stalled");
	}
}

static void measure_bare(struct work *works, unsigned clients, struct series *gbps)
{
	struct stream_shape shape = { works->chunk * sizeof(float), true };
	uint32_t window = MAX(stream_window(shape, udp_buffer_bytes()) / clients, 1);
	float *scratch = must_alloc((size_t)BATCH * shape.size);
	struct race race = { .clients = clients, .round = bare_round };
	struct bare_server server = { .count = clients };
	size_t floats = works->problems->floats;
	struct end ends[MAX_LANES];
	pthread_t thread;

	for (unsigned i = 0; i < clients; i++) {
		ends[i] = (struct end){ &works[i], &server.ends[i], udp_open(),
					window,    2 * floats,      .floats_in = floats };
		server.ends[i] = (struct end){ &works[i], &ends[i],   udp_open(),        window,
					       floats,    2 * floats, .scratch = scratch };
		udp_connect(ends[i].fd, udp_port(server.ends[i].fd));
		udp_connect(server.ends[i].fd, udp_port(ends[i].fd));
		race.lanes[i].client = &ends[i];
	}
	thread = thread_start(1, bare_serve, &server);
	measure(race, works, gbps);
	STORE(server.stop, 1);
	thread_join(thread);
	for (unsigned i = 0; i < clients; i++) {
		close(ends[i].fd);
		close(server.ends[i].fd);
	}
	free(scratch);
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
	unsigned in_flight = MIN(shape->in_flight, CALLS_A_CLIENT);
	unsigned clients = shape->in_flight > CALLS_A_CLIENT ? MAX_LANES : 1;
	struct series ours = { 0 }, bare = { 0 };
	struct matmul_stats stats = { 0 };
	struct work works[MAX_LANES] = { 0 };
	struct problems problems;
	uint64_t checked = 0;

	if (shape->side > (settings.max_side ? settings.max_side : ON_GPU ? 4096 : 1024)) {
		report_skipped("larger than the max_side knob");
		return;
	}
	problems_make(&problems, shape->side, false);
	for (unsigned i = 0; i < clients; i++) {
		unsigned round =
			MAX(in_flight > 1 ? 2 * in_flight : 1, MIN(MAX_ROUND, ROUND_BYTES / bytes));

		works[i] =
			(struct work){ &problems,      in_flight, round, must_alloc(round * bytes),
				       client_chunk(), i };
	}
	for (uint64_t i = 0; i < settings.repeats; i++) {
		if (i == settings.repeats / 2)
			checked = measure_ours(works, clients, &ours, &stats);
		measure_bare(works, clients, &bare);
	}
	for (unsigned i = 0; i < clients; i++)
		free(works[i].c);
	problems_free(&problems);

	report(&(struct row){
		.figure = "in and out",
		.unit = "Gb/s",
		.ours = &ours,
		.beside = { { "bare sockets", &bare } },
		.target = { TARGET_AT_LEAST_TIMES, 0.8 },
		.checked = checked,
		.details = json_pack("{sf si sI sI}", "ms_a_product",
				     (double)bytes * 3 * 8e-6 / median(&ours), "datagram",
				     stats.datagram, "losses", (json_int_t)stats.losses, "busy",
				     (json_int_t)stats.busy),
	});
}
