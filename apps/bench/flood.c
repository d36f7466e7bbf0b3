#include "flood.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "process.h"
#include "threads.h"
#include "udp.h"

#define SLOTS 1024

/* Shared by both processes. */
struct flood {
	pid_t pid;
	uint64_t start;
	uint64_t done;
};

static volatile sig_atomic_t stopping;

static void on_signal(int number)
{
	stopping = number;
}

static void check_all_sent(struct gpudx_queue **queues, unsigned count, uint64_t sent)
{
	uint64_t counted = 0;

	for (unsigned i = 0; i < count; i++) {
		struct gpudx_queue_stats stats = { .size = sizeof(stats) };

		must_gpudx(gpudx_flush(queues[i], PATIENCE), "flushing the flood");
		must_gpudx(gpudx_queue_get_stats(queues[i], &stats),
			   "reading the flood's counters");
		counted += stats.packets;
	}
	if (counted != sent)
		fail("the flood had %" PRIu64 " packets, and %" PRIu64 " were sent", sent, counted);
}

/* Keeps its rings full, and writes no payload. Nothing reads the socket that it sends to. */
static void flood_packets(struct flood *flood, struct gpudx_tenant *tenant,
			  const struct flood_kind *kind)
{
	struct gpudx_queue_options options = { .size = sizeof(options),
					       .slots = SLOTS,
					       .max_packet = kind->size };
	struct gpudx_queue *queues[MAX_FLOOD_QUEUES] = { 0 };
	struct gpudx_packet packets[SLOTS / 4];
	char url[48];

	snprintf(url, sizeof(url), "udp://127.0.0.1:%u%s", udp_port(udp_open()),
		 kind->gso ? "" : "?gso=off");
	for (unsigned i = 0; i < kind->queues; i++)
		must_gpudx(gpudx_tx_open(tenant, url, &options, &queues[i]), "opening a tx queue");

	for (unsigned i = 0; !stopping; i = i + 1 < kind->queues ? i + 1 : 0) {
		int count = gpudx_reserve(queues[i], packets, ARRAY_SIZE(packets), 0);

		if (count == -ETIMEDOUT) {
			relax();
			continue;
		}
		must_gpudx(count, "reserving");
		must_gpudx(gpudx_send(queues[i], packets, (unsigned)count), "sending");
		STORE(flood->done, flood->done + (uint64_t)count);
	}
	check_all_sent(queues, kind->queues, flood->done);
}

static void flood_calls(struct flood *flood, struct gpudx_tenant *tenant, bool opens)
{
	struct gpudx_queue *rx = NULL;

	while (!stopping) {
		if (opens || !rx) {
			gpudx_queue_close(rx);
			must_gpudx(gpudx_rx_open(tenant, "udp://127.0.0.1:0", NULL, &rx),
				   "opening an rx queue");
		} else {
			queue_check_drops(rx);
		}
		STORE(flood->done, flood->done + 1);
	}
}

static _Noreturn void child_main(struct flood *flood, const struct flood_kind *kind)
{
	struct gpudx_tenant *tenant;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGTERM, on_signal);
	pin_task(0, 4);
	tenant = tenant_connect();
	if (kind->what == FLOOD_PACKETS)
		flood_packets(flood, tenant, kind);
	else
		flood_calls(flood, tenant, kind->what == FLOOD_OPENS);
	gpudx_disconnect(tenant);
	_exit(0);
}

struct flood *flood_start(const struct flood_kind *kind)
{
	struct flood *flood = mmap(NULL, sizeof(*flood), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pid;

	must(flood == MAP_FAILED ? -1 : 0, "mmap");
	pid = (pid_t)must(fork(), "fork");
	if (pid == 0)
		child_main(flood, kind);
	flood->pid = pid;
	for (uint64_t start = gpudx_now(); !LOAD(flood->done); sleep_ns(GPUDX_MS)) {
		program_check(pid, "the flood");
		if (gpudx_now() - start > PATIENCE)
			fail("the flood does not start");
	}
	flood->start = gpudx_now();
	return flood;
}

double flood_stop(struct flood *flood)
{
	double rate;

	program_stop(flood->pid, "the flood");
	rate = (double)flood->done * GPUDX_SECOND / (double)(gpudx_now() - flood->start);
	munmap(flood, sizeof(*flood));
	return rate;
}
