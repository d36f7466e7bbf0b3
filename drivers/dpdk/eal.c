#include "drivers/dpdk/eal.h"

#include <glob.h>
#include <pthread.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <rte_version.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <syslog.h>

#include <gpudx/detail/sync.h>
#include <gpudx/packet.h>

#define LEAST_HUGE_BYTES (64 * MiB)
#define MAX_ARGUMENTS 160
#define LINES_A_SECOND 50

static struct {
	pthread_mutex_t lock;
	const struct device *first;
	char arguments[sizeof(((struct setting *)0)->value)];
	bool has_hugepages, was_tried;
	struct error failure; /* code 0 if there was none */
} eal = { .lock = PTHREAD_MUTEX_INITIALIZER };

static _Thread_local char complaints[256];
static _Thread_local bool is_hushed;

/* A port's driver may log for each packet. The stream's lock guards the count. */
static bool may_log(void)
{
	static uint64_t second, count;
	uint64_t now = gpudx_now() / GPUDX_SECOND;

	count = now == second ? count + 1 : 1;
	second = now;
	return count <= LINES_A_SECOND;
}

static ssize_t write_log(void *cookie, const char *text, size_t size)
{
	/* DPDK's levels are syslog's, plus one. */
	int level = MAX(rte_log_cur_msg_loglevel() - 1, LOG_ERR), length = (int)size;
	size_t used = strlen(complaints);

	(void)cookie;
	while (length && text[length - 1] == '\n')
		length--;
	if (!length || memmem(text, size, "/dev/null/dpdk", 14) ||
	    memmem(text, size, "runtime directory", 17))
		return (ssize_t)size;
	if (level == LOG_ERR)
		snprintf(complaints + used, sizeof(complaints) - used, "%s%.*s", used ? "; " : "",
			 length, text);
	if (!(is_hushed && level == LOG_ERR) && may_log())
		eal.first->log(level, "dpdk: %.*s", length, text);
	return (ssize_t)size;
}

void eal_forget(void)
{
	*complaints = '\0';
}

void eal_hush(bool on)
{
	is_hushed = on;
}

int eal_fail(struct error *error, int code, const char *format, ...)
{
	char message[sizeof(error->message)];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	code = code > 0 && code < RTE_MIN_ERRNO ? code : EIO;
	return fail(error, code, "%s: %s", message, *complaints ? complaints : strerror(code));
}

int eal_prepare(const struct device *device, const char *arguments, struct error *error)
{
	if (!eal.first) {
		eal.first = device;
		snprintf(eal.arguments, sizeof(eal.arguments), "%s", arguments ? arguments : "");
		/* No option stops DPDK from making a folder, but it does without if it cannot. */
		setenv("RUNTIME_DIRECTORY", "/dev/null", 1);
	} else if (arguments && strcmp(arguments, eal.arguments) != 0) {
		return fail(error, EINVAL, "DPDK starts only once: move 'eal' to [device %s]",
			    eal.first->name);
	}
	return 0;
}

static uint64_t free_huge_bytes(void)
{
	uint64_t sum = 0;
	glob_t found;

	if (glob("/sys/kernel/mm/hugepages/hugepages-*kB/free_hugepages", 0, NULL, &found) != 0)
		return 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "re");
		char count[32];

		if (file && fgets(count, sizeof(count), file))
			sum += strtoull(count, NULL, 10) * KiB *
			       strtoull(strchr(found.gl_pathv[i], '-') + 1, NULL, 10);
		if (file)
			fclose(file);
	}
	globfree(&found);
	return sum;
}

/* One lcore on all of our CPUs: so DPDK starts no workers, and pins no thread. */
static void name_lcore(char *text, size_t room)
{
	size_t at = (size_t)snprintf(text, room, "--lcores=0@(");
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	sched_getaffinity(0, sizeof(cpus), &cpus);
	for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			at += (size_t)snprintf(text + at, room - at, "%u,", cpu);
	text[at - 1] = ')';
}

static bool is_given(const char *option)
{
	for (const char *at = eal.arguments; (at = strstr(at, option)); at++)
		if (at == eal.arguments || at[-1] == ' ' || at[-1] == '\t')
			return true;
	return false;
}

/* From 25.11 on, DPDK refuses most options if they come twice. */
static const char *unless_given(const char *option)
{
	return is_given(option) ? "" : option;
}

/* An allow list of only the host bridge keeps DPDK off every NIC until a device names it. */
static void name_defaults(char *text, size_t room)
{
	bool has_size = eal.has_hugepages || is_given("-m") || is_given("--memory-size");

	snprintf(text, room, "gpudxd --log-level=notice -a 0000:00:00.0 %s %s %s %s",
		 unless_given("--no-telemetry"),
		 unless_given(eal.has_hugepages ? "--in-memory" : "--no-shconf"),
		 eal.has_hugepages ? "" : unless_given("--no-huge"), has_size ? "" : "-m 512");
}

static int start(struct error *error)
{
	/* DPDK keeps pointers into these, and takes them for writable. */
	static char ours[128], theirs[sizeof(eal.arguments)], lcore[16 + 5 * CPU_SETSIZE];
	static char *argv[MAX_ARGUMENTS + 1];
	char *const parts[] = { ours, lcore, theirs };
	FILE *log = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_log });
	int argc = 0;

	if (!log)
		return fail(error, ENOMEM, "the daemon is out of memory");
	rte_openlog_stream(log);
	eal.has_hugepages = !is_given("--no-huge") && free_huge_bytes() >= LEAST_HUGE_BYTES;
	name_defaults(ours, sizeof(ours));
	name_lcore(lcore, sizeof(lcore));
	memcpy(theirs, eal.arguments, sizeof(theirs));
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		for (char *rest = parts[i], *word; (word = strsep(&rest, " \t"));)
			if (*word && argc < MAX_ARGUMENTS)
				argv[argc++] = word;

	eal_forget();
	if (rte_eal_init(argc, argv) < 0)
		return eal_fail(error, rte_errno, "cannot start DPDK%s",
				*eal.arguments ? " with the arguments in 'eal'" : "");
	eal.first->log(LOG_INFO, "started %s, %s hugepages", rte_version(),
		       eal.has_hugepages ? "with" : "without");
	return 0;
}

int eal_start(struct error *error)
{
	pthread_mutex_lock(&eal.lock);
	if (!eal.was_tried)
		start(&eal.failure);
	eal.was_tried = true;
	pthread_mutex_unlock(&eal.lock);
	*error = eal.failure;
	return -error->code;
}

bool eal_has_hugepages(void)
{
	return eal.has_hugepages;
}

void eal_register_thread(void)
{
	static _Thread_local bool was_tried;

	if (!was_tried)
		rte_thread_register();
	was_tried = true;
}
