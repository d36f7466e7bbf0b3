/* daemon: what gpudxd costs when idle, and whether a tenant costs more as tenants are added. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "ping.h"
#include "process.h"
#include "threads.h"

#define PROBES 25
#define FLAT 1.5 /* ten times the tenants may cost this much more each */

/* Percent of one core. */
static double idle_cpu(pid_t daemon)
{
	uint64_t start, used;

	sleep_ns(warm_up_ns());
	start = gpudx_now();
	used = program_cpu_ns(daemon);
	sleep_ns(run_ns());
	used = program_cpu_ns(daemon) - used;
	return 100 * (double)used / (double)(gpudx_now() - start);
}

static void report_idle(const char *figure, pid_t daemon)
{
	struct series cpu = { 0 };

	for (uint64_t i = 0; i < settings.repeats; i++)
		series_add(&cpu, idle_cpu(daemon));
	report(&(struct row){ figure, "% core", &cpu, .target = { TARGET_UNDER, 1 } });
}

static void run_idle(const void *arg)
{
	struct gpudx_queue_options options = queue_options(ON_GPU);
	pid_t daemon = daemon_start(0);
	struct series memory = { 0 };
	struct gpudx_tenant *tenant;
	struct gpudx_queue *tx;

	(void)arg;
	report_idle("no queues", daemon);
	series_add(&memory, (double)program_rss_bytes(daemon) / MiB);
	report(&(struct row){ "resident", "MiB", &memory, .target = { TARGET_UNDER, 20 } });

	tenant = tenant_connect();
	options.flags = 0;
	must_gpudx(gpudx_rx_open(tenant, "udp://127.0.0.1:0", &options, &options.from),
		   "opening an rx queue");
	must_gpudx(gpudx_tx_open(tenant, NULL, &options, &tx), "opening a tx queue");
	report_idle("rx and tx", daemon);
	gpudx_disconnect(tenant);
	daemon_stop(daemon);
}

struct costs {
	struct series join, memory, idle, call;
	struct latency neighbour;
};

static struct gpudx_tenant *join(struct gpudx_queue **rx)
{
	struct gpudx_queue_options smallest = { .size = sizeof(smallest),
						.slots = 256,
						.ring_bytes = 256 * KiB };
	struct gpudx_tenant *tenant = tenant_connect();

	must_gpudx(gpudx_rx_open(tenant, "udp://127.0.0.1:0", &smallest, rx),
		   "opening an rx queue");
	return tenant;
}

/* One more tenant comes, makes a call and goes, several times. */
static void *probe(void *arg)
{
	double join_us[PROBES], call_us[PROBES];
	struct costs *costs = arg;

	for (size_t i = 0; i < PROBES; i++) {
		struct gpudx_queue *rx;
		uint64_t start = gpudx_now();
		struct gpudx_tenant *tenant = join(&rx);
		uint64_t joined = gpudx_now();

		queue_check_drops(rx);
		call_us[i] = (double)(gpudx_now() - joined) / 1000;
		join_us[i] = (double)(joined - start) / 1000;
		gpudx_disconnect(tenant);
	}
	series_add(&costs->join, percentile(join_us, PROBES, 0.5));
	series_add(&costs->call, percentile(call_us, PROBES, 0.5));
	return NULL;
}

/* All on one worker, so that the busy neighbour shares it with every idle queue. */
static void measure_tenants(size_t count, struct costs *costs)
{
	struct gpudx_tenant **tenants = must_alloc(count * sizeof(struct gpudx_tenant *));
	pid_t daemon = daemon_start(1);
	struct gpudx_queue *rx;
	double empty;

	/* What the first tenant pages in is no part of the cost of each. */
	gpudx_disconnect(join(&rx));
	empty = (double)program_rss_bytes(daemon);
	for (size_t i = 0; i < count; i++)
		tenants[i] = join(&rx);

	series_add(&costs->idle, idle_cpu(daemon));
	series_add(&costs->memory,
		   ((double)program_rss_bytes(daemon) - empty) / KiB / (double)count);
	thread_join(thread_start(0, probe, costs));
	ping_tenant(64, false, &costs->neighbour);

	for (size_t i = 0; i < count; i++)
		gpudx_disconnect(tenants[i]);
	free(tenants);
	daemon_stop(daemon);
}

static void run_tenants(const void *arg)
{
	struct costs few = { 0 }, many = { 0 };
	struct target flat = { TARGET_AT_MOST_TIMES, FLAT };
	size_t count = settings.tenants;
	struct rlimit files;
	char name[48];

	(void)arg;
	must(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
	files.rlim_cur = files.rlim_max;
	must(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");

	for (uint64_t i = 0; i < settings.repeats; i++) {
		measure_tenants(count / 10, &few);
		measure_tenants(count, &many);
	}

	snprintf(name, sizeof(name), "with %zu tenants", count / 10);
	report(&(struct row){ "join", "us", &many.join, { { name, &few.join } }, .target = flat });
	report(&(struct row){
		"memory each", "KiB", &many.memory, { { name, &few.memory } }, .target = flat });
	report(&(struct row){ "idle",
			      "% core",
			      &many.idle,
			      { { name, &few.idle } },
			      .target = { TARGET_UNDER, 1 } });
	report(&(struct row){
		"control call", "us", &many.call, { { name, &few.call } }, .target = flat });
	report(&(struct row){ "neighbour",
			      "us",
			      &many.neighbour.p50,
			      { { name, &few.neighbour.p50 } },
			      .target = flat,
			      .checked = many.neighbour.checked });
}

static const struct bench_case cases[] = {
	{ "daemon/idle", run_idle, NULL },
	{ "daemon/tenants", run_tenants, NULL },
};

const struct benchmark daemon_benchmark = {
	"daemon",
	"idle CPU and memory, and the cost of a tenant among 100 and among 1000",
	cases,
	ARRAY_SIZE(cases),
};
