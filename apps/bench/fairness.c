/* fairness: what a flood costs a neighbour on the same worker. */
#include <sys/param.h>

#include "flood.h"
#include "ping.h"
#include "process.h"
#include "relay.h"
#include "stream.h"
#include "threads.h"
#include "udp.h"

/* Two tenants that both want the whole worker get half each, less the cost of taking turns. */
#define FAIR_SHARE 0.45

static const struct stream_shape shape = { 1472, true };

struct neighbour {
	struct series rate;
	uint64_t checked;
	struct latency echo;
};

/* The stream goes in and out again, so that the worker is its narrowest point. */
static void measure_rate(struct neighbour *neighbour)
{
	struct stream stream;
	struct relay relay;

	stream_open(&stream, shape, stream_window(shape, udp_buffer_bytes()));
	relay_open(&relay, false, shape.size, udp_port(stream.read_fd));
	stream.flow->window =
		MIN(stream.flow->window, stream_window(shape, queue_info(relay.rx).burst_bytes));
	udp_connect(stream.write_fd, relay.port);
	relay_start(&relay);
	stream.reader = thread_start(3, stream_read, &stream);
	stream.writer = thread_start(0, stream_write, &stream);

	series_add(&neighbour->rate, stream_figure(shape, streams_measure(&stream, 1)));

	thread_join(stream.writer);
	neighbour->checked += stream_drain(&stream);
	thread_join(stream.reader);
	relay_stop(&relay);
	relay_close(&relay);
	stream_close(&stream);
}

static void measure(struct neighbour *neighbour)
{
	measure_rate(neighbour);
	ping_tenant(64, ON_GPU, &neighbour->echo);
}

static void run(const void *arg)
{
	struct neighbour alone = { 0 }, flooded = { 0 };
	struct series flood_rate = { 0 };
	pid_t daemon = daemon_start(1);

	for (uint64_t i = 0; i < settings.repeats; i++) {
		struct flood *flood;

		measure(&alone);
		flood = flood_start(arg);
		measure(&flooded);
		series_add(&flood_rate, flood_stop(flood));
	}
	daemon_stop(daemon);

	report(&(struct row){
		.figure = "relayed",
		.unit = stream_unit(shape),
		.ours = &flooded.rate,
		.beside = { { "alone", &alone.rate } },
		.target = { TARGET_AT_LEAST_TIMES, FAIR_SHARE },
		.checked = flooded.checked,
		.details = json_pack("{sf}", "flood_a_second", median(&flood_rate)),
	});
	report(&(struct row){ "echo p50",
			      "us",
			      &flooded.echo.p50,
			      { { "alone", &alone.echo.p50 } },
			      .checked = flooded.echo.checked });
	report(&(struct row){ "echo p99",
			      "us",
			      &flooded.echo.p99,
			      { { "alone", &alone.echo.p99 } },
			      .checked = flooded.echo.checked });
}

static const struct bench_case cases[] = {
	{ "fairness/small", run, &(const struct flood_kind){ FLOOD_PACKETS, 1, 64, false } },
	{ "fairness/gso", run, &(const struct flood_kind){ FLOOD_PACKETS, 1, 1008, true } },
	{ "fairness/queues", run,
	  &(const struct flood_kind){ FLOOD_PACKETS, MAX_FLOOD_QUEUES, 64, false } },
	{ "fairness/stats", run, &(const struct flood_kind){ .what = FLOOD_STATS } },
	{ "fairness/open", run, &(const struct flood_kind){ .what = FLOOD_OPENS } },
};

const struct benchmark fairness_benchmark = {
	"fairness",
	"a tenant's rate and round trip beside a flood on its worker; against the same alone",
	cases,
	ARRAY_SIZE(cases),
};
