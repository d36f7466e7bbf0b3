/*
 * nic/matmul-*: gpudx-matmul, a conventional DPDK server and their floor, in turn on one port. The
 * client is gpudx-matmul's own, on the far port.
 */
#include "nic_matmul.h"

#include <stdlib.h>
#include <sys/param.h>

#include "nic.h"
#include "ping.h"
#include "process.h"
#include "threads.h"

#define ROUND_BYTES (16 * MiB) /* of answers, unless that is too few calls */
#define MAX_ROUND 2048

enum side {
	OURS,
	CONVENTIONAL,
	FLOOR,
	SIDES
};

struct figures {
	struct latency latency;
	struct series rate, cpu;
	uint64_t checked, losses;
};

struct contest {
	struct cable cable;
	struct problems problems;
	unsigned in_flight, round; /* calls */
	struct matmul_call *calls;
	float *c;
	uint64_t next; /* problem */
	struct figures figures[SIDES];

	/* Of the side that is running. */
	enum side side;
	pid_t server;
	struct nic_rival *rival;
	struct matmul_client *client;
};

static uint64_t server_cpu_ns(const struct contest *c)
{
	if (c->side == OURS)
		return program_cpu_ns(c->cable.daemon) + program_cpu_ns(c->server);
	return nic_rival_cpu_ns(c->rival);
}

/* Makes `count` calls and then checks them. Returns the nanoseconds that the calls took. */
static uint64_t make_calls(struct contest *c, unsigned count)
{
	uint64_t start, ns;

	for (unsigned i = 0; i < count; i++)
		c->calls[i] = problem_call(&c->problems, c->next++, c->c + i * c->problems.floats);
	start = gpudx_now();
	for (unsigned made = 0, ended = 0; ended < count;) {
		struct matmul_call *calls[MAX_IN_FLIGHT];

		for (; made < MIN(count, ended + c->in_flight); made++)
			if (dpdk->client_submit(c->client, &c->calls[made]) < 0)
				fail("%s", dpdk->client_error());
		ended += (unsigned)dpdk->client_wait(c->client, calls, MAX_IN_FLIGHT, UINT64_MAX);
		if (calls[0]->status)
			fail("a product failed: %s", dpdk->client_error());
	}
	ns = gpudx_now() - start;

	for (unsigned i = 0; i < count && (c->side != FLOOR || c->problems.answers); i++)
		problem_check(&c->problems, &c->calls[i]);
	c->figures[c->side].checked += count;
	return ns;
}

static uint64_t call_once(void *arg, uint32_t number)
{
	(void)number;
	return make_calls(arg, 1);
}

static void time_latency(struct contest *c)
{
	time_round_trips(call_once, c, &c->figures[c->side].latency);
}

/* The servers spin during the checks too, so a product costs their cores for its share of time. */
static void *make_rounds(void *arg)
{
	struct contest *c = arg;
	struct figures *figures = &c->figures[c->side];
	uint64_t start, cpu_ns, ns = 0, calls = 0;
	double cores;

	make_calls(c, c->in_flight);
	start = gpudx_now();
	cpu_ns = server_cpu_ns(c);
	for (; !calls || gpudx_now() - start < run_ns(); calls += c->round)
		ns += make_calls(c, c->round);
	cores = (double)(server_cpu_ns(c) - cpu_ns) / (double)(gpudx_now() - start);
	series_add(&figures->rate, (double)calls * GPUDX_SECOND / (double)ns);
	series_add(&figures->cpu, cores * (double)ns / 1000 / (double)calls);
	return NULL;
}

static void time_rate(struct contest *c)
{
	thread_join(thread_start(0, make_rounds, c));
}

static void run_side(struct contest *c, enum side side, void (*time)(struct contest *),
		     uint64_t runs)
{
	struct matmul_options options = { .busy_poll = !crowded(), .deadline_ns = 4 * PATIENCE };

	c->side = side;
	if (side == OURS) {
		cable_start_daemon(&c->cable);
		c->server = server_start(c->cable.host, &(uint16_t){ NIC_UDP_PORT });
		cable_connect(&c->cable, 0);
	} else {
		cable_open_near(&c->cable);
		cable_connect(&c->cable, 0);
		c->rival = nic_rival_start(&c->cable, &c->problems, c->in_flight, side == FLOOR);
	}
	if (dpdk->client_open(c->cable.far, &options, &c->client) < 0)
		fail("%s", dpdk->client_error());

	for (uint64_t i = 0; i < runs; i++)
		time(c);

	c->figures[side].losses += dpdk->client_stats(c->client).losses;
	dpdk->client_close(c->client);
	if (side == OURS)
		program_stop(c->server, "gpudx-matmul");
	else
		nic_rival_stop(c->rival);
	cable_stop(&c->cable);
}

/* Our server is slow to start, so the others run before it and after it. */
static bool hold_contest(struct contest *c, const struct matmul_case *shape,
			 void (*time)(struct contest *))
{
	size_t bytes = sizeof(float) * shape->side * shape->side;
	uint64_t before = settings.repeats / 2;

	if (shape->side > (settings.max_side ? settings.max_side : ON_GPU ? 4096 : 1024)) {
		report_skipped("larger than the max_side knob");
		return false;
	}
	if (!cable_open(&c->cable, TRAFFIC_CALLS, settings.dedicated))
		return false;
	problems_make(&c->problems, shape->side, shape->side <= SMALL_SIDE);
	c->in_flight = shape->in_flight;
	c->round = (unsigned)MAX(UINT64_C(2) * c->in_flight, MIN(MAX_ROUND, ROUND_BYTES / bytes));
	c->calls = must_alloc(c->round * sizeof(*c->calls));
	c->c = must_alloc(c->round * bytes);

	for (enum side side = CONVENTIONAL; side < SIDES && before; side++)
		run_side(c, side, time, before);
	run_side(c, OURS, time, settings.repeats);
	for (enum side side = CONVENTIONAL; side < SIDES; side++)
		run_side(c, side, time, settings.repeats - before);

	free(c->c);
	free(c->calls);
	problems_free(&c->problems);
	cable_close(&c->cable);
	return true;
}

#define BY_SIDE(c, figure)                                                                         \
	.ours = &(c).figures[OURS].figure,                                                         \
	.beside = { { "conventional", &(c).figures[CONVENTIONAL].figure },                         \
		    { "floor", &(c).figures[FLOOR].figure } }

static void report_sides(const struct contest *c, struct row row)
{
	const struct figures *all = c->figures;

	row.checked = all[OURS].checked;
	row.details =
		json_pack("{si sI sI ss}", "mtu", c->cable.mtu, "losses",
			  (json_int_t)all[OURS].losses, "conventional_losses",
			  (json_int_t)all[CONVENTIONAL].losses, "note", cable_note(&c->cable));
	report(&row);
}

void nic_matmul_latency(const void *arg)
{
	struct target half = { ON_GPU ? TARGET_AT_MOST_TIMES : TARGET_NONE, 0.5 };
	struct contest c = { 0 };

	if (!hold_contest(&c, arg, time_latency))
		return;
	report_sides(&c, (struct row){ "p50", "us", BY_SIDE(c, latency.p50), .target = half });
	report_sides(&c, (struct row){ "p99", "us", BY_SIDE(c, latency.p99) });
}

void nic_matmul_rate(const void *arg)
{
	struct contest c = { 0 };

	if (!hold_contest(&c, arg, time_rate))
		return;
	report_sides(&c, (struct row){ "products", "/s", BY_SIDE(c, rate) });
	report_sides(&c, (struct row){ "CPU a product", "us", BY_SIDE(c, cpu) });
}
