/*
 * Products that fit one datagram. The server keeps a kernel resident and a worker spinning for as
 * long as it runs, so the other sides cannot alternate with it: they run before it and after it.
 */
#include <stdlib.h>
#include <sys/param.h>

#include "matmul.h"
#include "ping.h"
#include "threads.h"

#define MAX_IN_FLIGHT 64

struct caller {
	const struct problems *problems;
	struct matmul_client *client;
	float *c; /* a matrix for each call in flight */
	unsigned in_flight;
	uint64_t next; /* problem */
	uint64_t checked;
	uint32_t stop;
	pthread_t thread;
} __attribute__((aligned(128)));

static struct caller caller_open(const struct problems *problems, uint16_t port, unsigned in_flight)
{
	return (struct caller){
		.problems = problems,
		.client = client_open(port),
		.c = must_alloc(in_flight * problems->floats * sizeof(float)),
		.in_flight = in_flight,
	};
}

static void caller_close(struct caller *caller)
{
	matmul_close(caller->client);
	free(caller->c);
}

static uint64_t call_once(void *arg, uint32_t number)
{
	struct caller *caller = arg;
	struct matmul_call call = problem_call(caller->problems, number, caller->c);
	uint64_t start = gpudx_now(), ns;

	call.status = matmul_multiply(caller->client, &call);
	ns = gpudx_now() - start;
	problem_check(caller->problems, &call);
	return ns;
}

static void time_calls(const struct problems *problems, uint16_t port, struct latency *latency)
{
	struct caller caller = caller_open(problems, port, 1);

	time_round_trips(call_once, &caller, latency);
	caller_close(&caller);
}

static void time_rival(enum rival_kind kind, const struct problems *problems,
		       struct latency *latency)
{
	uint16_t port;
	struct rival *rival = rival_start(kind, problems, &port);

	time_calls(problems, port, latency);
	rival_stop(rival);
}

void matmul_run_latency(const void *arg)
{
	const struct matmul_case *shape = arg;
	struct latency ours = { 0 }, echo = { 0 }, alike = { 0 }, floor = { 0 },
		       conventional = { 0 };
	struct problems problems;

	problems_make(&problems, shape->side, true);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		if (i == settings.repeats / 2) {
			struct service service = service_start(&problems);

			for (uint64_t j = 0; j < settings.repeats; j++)
				time_calls(&problems, service.port, &ours);
			service_stop(service);
		}
		ping_plain(64, false, &echo);
		ping_plain(sizeof(struct matmul_header) + 2 * sizeof(float) * problems.floats,
			   false, &alike);
		time_rival(RIVAL_FLOOR, &problems, &floor);
		if (ON_GPU)
			time_rival(RIVAL_CONVENTIONAL, &problems, &conventional);
	}
	problems_free(&problems);

	report(&(struct row){
		.figure = "p50",
		.unit = "us",
		.ours = &ours.p50,
		.beside = { { "polling echo", &echo.p50 },
			    { "of the request", &alike.p50 },
			    { "floor", &floor.p50 },
			    { "conventional", &conventional.p50 } },
		.target = { TARGET_AT_MOST_PLUS, 8 },
		.checked = ours.checked,
	});
	report(&(struct row){
		.figure = "p99",
		.unit = "us",
		.ours = &ours.p99,
		.beside = { { "polling echo", &echo.p99 },
			    { "of the request", &alike.p99 },
			    { "floor", &floor.p99 },
			    { "conventional", &conventional.p99 } },
		.checked = ours.checked,
	});
}

static void *keep_calling(void *arg)
{
	struct caller *caller = arg;
	const struct problems *problems = caller->problems;
	struct matmul_call calls[MAX_IN_FLIGHT], *ended[MAX_IN_FLIGHT];
	int count;

	for (unsigned i = 0; i < caller->in_flight; i++) {
		calls[i] = problem_call(problems, caller->next++, caller->c + i * problems->floats);
		client_submit(caller->client, &calls[i]);
	}
	while ((count = matmul_wait(caller->client, ended, MAX_IN_FLIGHT, UINT64_MAX)) > 0) {
		for (int i = 0; i < count; i++) {
			problem_check(problems, ended[i]);
			if (LOAD(caller->stop))
				continue;
			*ended[i] = problem_call(problems, caller->next++, ended[i]->c);
			client_submit(caller->client, ended[i]);
		}
		STORE(caller->checked, caller->checked + (uint64_t)count);
	}
	return NULL;
}

static uint64_t count_checked(const struct caller *callers, unsigned count)
{
	uint64_t sum = 0;

	for (unsigned i = 0; i < count; i++)
		sum += LOAD(callers[i].checked);
	return sum;
}

struct rate {
	struct series thousands; /* of products a second */
	uint64_t checked, losses;
};

static unsigned client_count(void)
{
	return settings.clients ? (unsigned)settings.clients : MAX(1, MIN(4, cpu_count() / 3));
}

static void measure(const struct problems *problems, uint16_t port, unsigned in_flight,
		    struct rate *rate)
{
	struct caller callers[MAX_CLIENTS];
	unsigned count = client_count();
	uint64_t start, before, after;

	for (unsigned i = 0; i < count; i++) {
		callers[i] = caller_open(problems, port, (in_flight + i) / count);
		callers[i].next = (uint64_t)i * PROBLEMS / count;
		callers[i].thread = thread_start(i ? i + 1 : 0, keep_calling, &callers[i]);
	}
	sleep_ns(warm_up_ns());
	start = gpudx_now();
	before = count_checked(callers, count);
	do
		sleep_ns(run_ns());
	while ((after = count_checked(callers, count)) == before);
	series_add(&rate->thousands,
		   (double)(after - before) * 1e6 / (double)(gpudx_now() - start));

	for (unsigned i = 0; i < count; i++)
		STORE(callers[i].stop, 1);
	for (unsigned i = 0; i < count; i++) {
		thread_join(callers[i].thread);
		rate->checked += callers[i].checked;
		rate->losses += matmul_stats(callers[i].client).losses;
		caller_close(&callers[i]);
	}
}

static void measure_rival(enum rival_kind kind, const struct problems *problems, unsigned in_flight,
			  struct rate *rate)
{
	uint16_t port;
	struct rival *rival = rival_start(kind, problems, &port);

	measure(problems, port, in_flight, rate);
	rival_stop(rival);
}

void matmul_run_small(const void *arg)
{
	const struct matmul_case *shape = arg;
	struct rate ours = { 0 }, conventional = { 0 }, pipelined = { 0 }, floor = { 0 };
	struct problems problems;

	problems_make(&problems, shape->side, true);
	for (uint64_t i = 0; i < settings.repeats; i++) {
		if (i == settings.repeats / 2) {
			struct service service = service_start(&problems);

			for (uint64_t j = 0; j < settings.repeats; j++)
				measure(&problems, service.port, shape->in_flight, &ours);
			service_stop(service);
		}
		if (ON_GPU) {
			measure_rival(RIVAL_CONVENTIONAL, &problems, shape->in_flight,
				      &conventional);
			measure_rival(RIVAL_PIPELINED, &problems, shape->in_flight, &pipelined);
		}
		measure_rival(RIVAL_FLOOR, &problems, shape->in_flight, &floor);
	}
	problems_free(&problems);

	report(&(struct row){
		.figure = "products",
		.unit = "k/s",
		.ours = &ours.thousands,
		.beside = { { "conventional", &conventional.thousands },
			    { "pipelined", &pipelined.thousands },
			    { "floor", &floor.thousands } },
		.target = { ON_GPU ? TARGET_AT_LEAST_TIMES : TARGET_NONE, 3 },
		.checked = ours.checked,
		.details = json_pack("{si sI}", "clients", client_count(), "losses",
				     (json_int_t)ours.losses),
	});
}
