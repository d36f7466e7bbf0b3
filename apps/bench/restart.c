/* restart: the longest gap in a stream of numbered packets while gpudxd is replaced. */
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpu.h"
#include "process.h"
#include "relay.h"
#include "report.h"
#include "role.h"
#include "runner.h"
#include "stream.h"
#include "threads.h"
#include "udp.h"
#ifdef HAVE_CUDA
#include "launch.h"
#endif

#define SIZE 1024
#define INTERVAL (50 * UINT64_C(1000)) /* between packets */
#define REGION_BYTES (16 * MiB)
#define TARGET_MS 50

struct restart_case {
	bool gpu, idle_tenants;
};

struct results {
	struct series gap, fresh; /* milliseconds */
	uint64_t checked;
};

/* Sends at its own pace, answered or not, as long as the socket buffers can hold what is out. */
struct source {
	int fd;
	uint32_t window, checked, stop;
	uint32_t timing; /* gaps count from now on */
	uint64_t longest_gap;
};

static void *run_source(void *arg)
{
	struct source *source = arg;
	uint64_t last = gpudx_now(), due = last;
	uint32_t sent = 0;

	while (!LOAD(source->stop) || source->checked < sent) {
		uint64_t now = gpudx_now();

		if (now >= due && sent - source->checked < source->window && !LOAD(source->stop)) {
			numbered_send(source->fd, sent++, SIZE);
			due = now + INTERVAL;
		}
		if (numbered_poll(source->fd, source->checked, SIZE)) {
			now = gpudx_now();
			if (LOAD(source->timing))
				source->longest_gap = MAX(source->longest_gap, now - last);
			last = now;
			STORE(source->checked, source->checked + 1);
		} else if (now - last > PATIENCE) {
			fail("packet %u never came back", source->checked);
		} else {
			relax();
		}
	}
	return NULL;
}

/* The source itself fails the case if they do not come. */
static void await_answers(const struct source *source)
{
	for (uint32_t goal = LOAD(source->checked) + 100; LOAD(source->checked) < goal;)
		sleep_ns(GPUDX_MS);
}

static void copy(void *to, const void *from, bool gpu)
{
	if (!gpu)
		memcpy(to, from, REGION_BYTES);
#ifdef HAVE_CUDA
	if (gpu) {
		must_cuda(cudaMemcpyAsync(to, from, REGION_BYTES, cudaMemcpyDefault, gpu_stream),
			  "copying a region");
		gpu_finish();
	}
#endif
}

static void *make_region(struct gpudx_tenant *tenant, bool gpu)
{
	uint32_t *words = must_alloc(REGION_BYTES);
	struct gpudx_region *region;

	must_gpudx(gpudx_region_create(tenant, gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
				       REGION_BYTES, &region),
		   "creating a region");
	for (uint32_t i = 0; i < REGION_BYTES / 4; i++)
		words[i] = flow_word(1, i);
	copy(gpudx_region_data(region), words, gpu);
	free(words);
	return gpudx_region_data(region);
}

static void check_region(const void *data, bool gpu)
{
	uint32_t *words = must_alloc(REGION_BYTES);

	copy(words, data, gpu);
	for (uint32_t i = 0; i < REGION_BYTES / 4; i++)
		if (words[i] != flow_word(1, i))
			fail("word %u of a region changed in the restart", i);
	free(words);
}

static void stream_through(pid_t supervisor, int signal, bool gpu, struct results *results)
{
	struct source source = { .fd = udp_open() };
	struct relay relay;
	pthread_t thread;
	void *region;

	relay_open(&relay, gpu, SIZE, 0);
	region = make_region(relay.tenant, gpu);
	source.window = stream_window((struct stream_shape){ SIZE, false },
				      MIN(queue_info(relay.rx).burst_bytes, udp_buffer_bytes()));
	udp_connect(source.fd, relay.port);
	relay_start(&relay);
	thread = thread_start(0, run_source, &source);

	await_answers(&source);
	STORE(source.timing, 1);
	must(kill((pid_t)role_await(supervisor, "daemon", 1), signal), "signalling gpudxd");
	role_await(supervisor, "nanoseconds to start", 2);
	await_answers(&source);
	STORE(source.stop, 1);
	thread_join(thread);

	relay_stop(&relay);
	check_region(region, gpu);
	relay_close(&relay);
	close(source.fd);
	series_add(&results->gap, (double)source.longest_gap / GPUDX_MS);
	results->checked += source.checked;
}

struct idle {
	struct gpudx_tenant *tenant;
	struct gpudx_queue *rx;
};

/* Each restart has a first daemon to end: only that one has loaded CUDA, which slows its exit. */
static void measure(int signal, bool gpu, size_t idle_count, struct results *results)
{
	struct idle *idle = must_alloc((idle_count + 1) * sizeof(*idle));
	pid_t supervisor = role_start("supervisor");

	series_add(&results->fresh,
		   (double)role_await(supervisor, "nanoseconds to start", 1) / GPUDX_MS);
	for (size_t i = 0; i < idle_count; i++) {
		struct gpudx_queue_options small = { .size = sizeof(small), .ring_bytes = MiB };

		idle[i].tenant = tenant_connect();
		must_gpudx(gpudx_rx_open(idle[i].tenant, "udp://127.0.0.1:0", &small, &idle[i].rx),
			   "opening an rx queue");
	}

	stream_through(supervisor, signal, gpu, results);

	for (size_t i = 0; i < idle_count; i++) {
		if (gpudx_recv(idle[i].rx, &(struct gpudx_packet){ 0 }, 1, 0) != -ETIMEDOUT)
			fail("an idle queue did not resume: %s", gpudx_last_error());
		queue_check_drops(idle[i].rx);
		gpudx_disconnect(idle[i].tenant);
	}
	free(idle);
	program_stop(supervisor, "the supervisor");
}

static void report_signal(const char *name, int signal, const struct restart_case *shape)
{
	size_t idle_count = shape->idle_tenants ? settings.tenants / 10 : 0;
	struct results results = { 0 };

	for (uint64_t i = 0; i < settings.repeats; i++)
		measure(signal, shape->gpu, idle_count, &results);
	report(&(struct row){
		.figure = name,
		.unit = "ms",
		.ours = &results.gap,
		.beside = { { "start with no state", &results.fresh } },
		.target = { shape->gpu ? TARGET_NONE : TARGET_UNDER, TARGET_MS },
		.checked = results.checked,
		.details = json_pack("{sI ss}", "idle_tenants", (json_int_t)idle_count, "note",
				     "systemd's own time is not included"),
	});
}

static void run(const void *arg)
{
	const struct restart_case *shape = arg;
	char path[PATH_MAX], *given;
	struct rlimit files;

	if (shape->gpu && !ON_GPU) {
		report_skipped("it needs a GPU");
		return;
	}
	must(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
	files.rlim_cur = files.rlim_max;
	must(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");

	/* Never the daemon that GPUDX_SOCKET names, which others may be using. */
	snprintf(path, sizeof(path), "%s/restart.sock", scratch_folder());
	given = variable_set("GPUDX_SOCKET", path);
	report_signal("SIGTERM gap", SIGTERM, shape);
	report_signal("SIGKILL gap", SIGKILL, shape);
	variable_restore("GPUDX_SOCKET", given);
}

static const struct bench_case cases[] = {
	{ "restart/host", run, &(const struct restart_case){ .gpu = false } },
	{ "restart/tenants", run, &(const struct restart_case){ .idle_tenants = true } },
	{ "restart/gpu", run, &(const struct restart_case){ .gpu = true } },
};

const struct benchmark restart_benchmark = {
	"restart",
	"the pause in a loss-free stream while a private gpudxd restarts; against a start",
	cases,
	ARRAY_SIZE(cases),
};
