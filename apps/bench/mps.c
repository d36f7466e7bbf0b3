/* mps: two processes with resident kernels take turns on a GPU, unless MPS lets them share it. */
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu.h"
#include "mps_control.h"
#include "ping.h"
#include "process.h"
#include "relay.h"
#include "role.h"
#include "runner.h"
#include "threads.h"
#include "udp.h"

#define SIZE 64
#define PIPES "CUDA_MPS_PIPE_DIRECTORY"
#define LOGS "CUDA_MPS_LOG_DIRECTORY"

void echo_kernel_role(void)
{
	const char *why = "built without CUDA";
	struct relay relay;
	json_t *gpu = NULL;
	sigset_t stop;

	/* Before CUDA starts threads, which inherit the mask. */
	sigemptyset(&stop);
	sigaddset(&stop, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stop, NULL);
	if (ON_GPU)
		gpu = gpu_open(&why);
	if (!gpu)
		fail("a tenant has no GPU: %s", why);
	json_decref(gpu);

	settings.seconds = 30; /* so that its kernel waits out the other tenant's start */
	relay_open(&relay, true, SIZE, 0);
	relay_start(&relay);
	role_tell("port", 0, relay.port);
	sigwait(&stop, &(int){ 0 });
	relay_stop(&relay);
	relay_close(&relay);
}

struct tenants {
	unsigned count;
	pid_t pids[2];
	int fds[2];
};

/* Each in turn. Asking only one would mostly sample the time slices in which it runs. */
static uint64_t ask_next(void *arg, uint32_t number)
{
	const struct tenants *tenants = arg;
	int fd = tenants->fds[number % tenants->count];
	uint64_t start = gpudx_now();

	numbered_send(fd, number, SIZE);
	for (; !numbered_poll(fd, number, SIZE); relax())
		if (gpudx_now() - start > PATIENCE)
			fail("tenant %u does not answer", number % tenants->count);
	return gpudx_now() - start;
}

static void measure(unsigned count, bool under_mps, struct latency *latency)
{
	struct tenants tenants = { .count = count };

	for (unsigned i = 0; i < count; i++)
		tenants.pids[i] = role_start("echo-kernel");
	for (unsigned i = 0; i < count; i++) {
		tenants.fds[i] = udp_open();
		udp_connect(tenants.fds[i], (uint16_t)role_await(tenants.pids[i], "port", 0));
	}
	if (under_mps && !mps_has_server())
		fail("the tenants run without MPS, though its control daemon is up");

	for (uint64_t i = 0; i < settings.repeats; i++)
		time_round_trips(ask_next, &tenants, latency);

	/* All at once, so that none cleans up beside a resident kernel for long. */
	for (unsigned i = 0; i < count; i++)
		kill(tenants.pids[i], SIGTERM);
	for (unsigned i = 0; i < count; i++) {
		program_stop(tenants.pids[i], "a tenant");
		close(tenants.fds[i]);
	}
}

static char *use_folder(const char *variable, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", scratch_folder(), name);
	must(mkdir(path, 0700), path);
	return variable_set(variable, path);
}

static void compare(void)
{
	struct latency alone = { 0 }, sliced = { 0 }, shared = { 0 };
	pid_t daemon = daemon_start(1);
	struct mps mps;

	measure(1, false, &alone);
	measure(2, false, &sliced);
	mps = mps_start();
	measure(2, true, &shared);
	mps_stop(mps);
	daemon_stop(daemon);

	report(&(struct row){ "p50",
			      "us",
			      &shared.p50,
			      { { "one alone", &alone.p50 }, { "without MPS", &sliced.p50 } },
			      .checked = shared.checked });
	report(&(struct row){ "p99",
			      "us",
			      &shared.p99,
			      { { "one alone", &alone.p99 }, { "without MPS", &sliced.p99 } },
			      .checked = shared.checked });
}

static void run(const void *arg)
{
	/* From the start, so that no part of the case reaches an MPS that the machine runs. */
	char *pipes = use_folder(PIPES, "mps-pipes"), *logs = use_folder(LOGS, "mps-logs");

	(void)arg;
	if (!ON_GPU)
		report_skipped("it needs a GPU");
	else if (!mps_is_installed())
		report_skipped(MPS_CONTROL " is not on PATH");
	else
		compare();
	variable_restore(PIPES, pipes);
	variable_restore(LOGS, logs);
}

static const struct bench_case cases[] = {
	{ "mps/echo", run, NULL },
};

const struct benchmark mps_benchmark = {
	"mps",
	"round trips through two processes' kernels under MPS; against one, and no MPS",
	cases,
	ARRAY_SIZE(cases),
};
