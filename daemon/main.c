/* gpudxd: options, start-up and shutdown. */
#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#include "common/text.h"
#include "daemon/listener.h"
#include "daemon/log.h"
#include "daemon/metrics.h"
#include "daemon/tenant.h"
#include "daemon/worker.h"

#define EXIT_USAGE 2
#define DEFAULT_MAX_WORKERS 16

static const char usage[] =
	"Usage: gpudxd [OPTION...]\n"
	"Owns the devices, and serves packet queues and memory to tenants.\n"
	"\n"
	"  --socket PATH           listen here; default $GPUDX_SOCKET, else\n"
	"                          /run/gpudx/gpudxd.sock for root, and\n"
	"                          $XDG_RUNTIME_DIR/gpudx/gpudxd.sock for others\n"
	"  --metrics ADDRESS:PORT  serve Prometheus metrics at /metrics\n"
	"  --workers N             data-path threads; default half the CPUs, 16 at most\n"
	"  --help, --version\n";

struct options {
	const char *socket, *metrics;
	uint64_t workers;
};

/* Returns -1 to go on, or an exit status. */
static int parse_options(int argc, char **argv, struct options *o)
{
	static const struct option known[] = {
		{ "socket", required_argument, NULL, 's' },
		{ "metrics", required_argument, NULL, 'm' },
		{ "workers", required_argument, NULL, 'w' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "h", known, NULL)) != -1) {
		switch (option) {
		case 's':
			o->socket = optarg;
			break;
		case 'm':
			o->metrics = optarg;
			break;
		case 'w':
			if (text_to_number(optarg, MAX_WORKERS, &o->workers) && o->workers)
				break;
			log_line(LOG_ERR, "--workers is from 1 to %d, not '%s'", MAX_WORKERS,
				 optarg);
			return EXIT_USAGE;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		case 'V':
			puts("gpudxd " GPUDX_VERSION);
			return EXIT_SUCCESS;
		default:
			fputs("Try 'gpudxd --help'.\n", stderr);
			return EXIT_USAGE;
		}
	}
	if (optind < argc) {
		log_line(LOG_ERR, "unexpected argument '%s': try 'gpudxd --help'", argv[optind]);
		return EXIT_USAGE;
	}
	return -1;
}

static unsigned default_workers(void)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return DEFAULT_MAX_WORKERS;
	return (unsigned)MIN(MAX(CPU_COUNT(&cpus) / 2, 1), DEFAULT_MAX_WORKERS);
}

static int start(struct daemon *daemon, const struct options *o, struct error *error)
{
	unsigned workers = o->workers ? (unsigned)o->workers : default_workers();
	struct rlimit files;
	int r = 0;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	for (const struct driver *const *driver = drivers; *driver; driver++) {
		struct device_slot *slot = &daemon->devices[daemon->device_count];

		if (!(*driver)->default_device)
			continue;
		slot->device.driver = *driver;
		(*driver)->default_device(&slot->device);
		list_init(&slot->closing);
		daemon->device_count++;
	}

	for (; r == 0 && daemon->worker_count < workers; daemon->worker_count++)
		r = worker_start(daemon->worker_count,
				 &daemon->workers[daemon->worker_count].worker, error);
	if (r == 0 && o->metrics)
		r = metrics_start(daemon, o->metrics, error);
	return r < 0 ? r : listener_start(daemon, o->socket, error);
}

static void stop(struct daemon *daemon)
{
	listener_stop(daemon);
	metrics_stop(daemon);
	list_for_each(struct tenant, t, &daemon->connections, connection_link)
		tenant_drop(t, ESHUTDOWN, "the daemon was stopped");
}

static void on_signal(uv_signal_t *handle, int number)
{
	(void)number;
	stop(handle->data);
}

int main(int argc, char **argv)
{
	static const int stop_signals[] = { SIGINT, SIGTERM };
	static uv_signal_t handlers[ARRAY_SIZE(stop_signals)];
	static struct daemon daemon;
	struct options options = { 0 };
	struct error error;
	int r = parse_options(argc, argv, &options);

	if (r >= 0)
		return r;
	signal(SIGPIPE, SIG_IGN);
	r = uv_loop_init(&daemon.loop);
	if (r < 0) {
		log_line(LOG_ERR, "cannot start the event loop: %s", uv_strerror(r));
		return EXIT_FAILURE;
	}
	daemon.started = gpudx_now();
	list_init(&daemon.connections);
	list_init(&daemon.tenants);
	list_init(&daemon.queues);
	for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
		uv_signal_init(&daemon.loop, &handlers[i]);
		handlers[i].data = &daemon;
		uv_signal_start(&handlers[i], on_signal, stop_signals[i]);
		uv_unref((uv_handle_t *)&handlers[i]);
	}

	r = start(&daemon, &options, &error);
	if (r < 0) {
		log_line(LOG_ERR, "%s", error.message);
		stop(&daemon);
	}
	/* It returns once stop() has run and the last tenant is gone. */
	uv_run(&daemon.loop, UV_RUN_DEFAULT);
	for (unsigned i = 0; i < daemon.worker_count; i++)
		worker_stop(daemon.workers[i].worker);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
