#include "runner.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu.h"
#include "report.h"
#include "settings.h"

#define MAX_MESSAGE 16384
#define LOG_TAIL 1500

struct progress {
	const struct bench_case *const *cases;
	size_t count, next;
	json_t *machine, *rows, *skipped, *failures;
};

static int to_parent = -1;
static const struct progress *whole_run;
static char folder[PATH_MAX - 16], log_path[PATH_MAX];
static volatile sig_atomic_t interrupted;

const char *scratch_folder(void)
{
	return folder;
}

const char *scratch_log(void)
{
	return log_path;
}

bool runner_will_run(const char *pattern)
{
	for (size_t i = 0; i < whole_run->count; i++)
		if (fnmatch(pattern, whole_run->cases[i]->name, 0) == 0)
			return true;
	return false;
}

void runner_send(const char *kind, json_t *value)
{
	json_t *message = json_pack("{so}", kind, value);
	char text[MAX_MESSAGE];
	size_t size = json_dumpb(message, text, sizeof(text), JSON_COMPACT);

	if (size == 0 || size > sizeof(text) || send(to_parent, text, size, MSG_NOSIGNAL) < 0) {
		fprintf(stderr, "gpudx-bench: cannot pass on a %s\n", kind);
		_exit(1);
	}
	json_decref(message);
}

void fail(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	for (char *c = text; *c; c++)
		if (*c < ' ' || *c > '~')
			*c = '?';
	if (to_parent < 0)
		fprintf(stderr, "gpudx-bench: %s\n", text);
	else
		runner_send("failure", json_string(text));
	/* CUDA's exit handlers would wait for a resident kernel. */
	_exit(1);
}

long must(long result, const char *what)
{
	if (result < 0)
		fail("%s: %s", what, strerror(errno));
	return result;
}

int must_gpudx(int result, const char *what)
{
	if (result < 0)
		fail("%s: %s", what, gpudx_last_error());
	return result;
}

void *must_alloc(size_t size)
{
	void *memory;

	if (posix_memalign(&memory, 4096, size))
		fail("cannot allocate %zu bytes", size);
	return memset(memory, 0, size);
}

static _Noreturn void child_main(const struct progress *progress)
{
	const char *why = "--host was given";
	json_t *gpu = NULL;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	whole_run = progress;
#ifdef HAVE_CUDA
	if (!settings.host)
		gpu = gpu_open(&why);
#else
	if (!settings.host)
		why = "built without CUDA";
#endif
	settings.host = !gpu;
	runner_send("machine", machine_facts(gpu, why));

	for (size_t i = progress->next; i < progress->count; i++) {
		unlink(log_path);
		progress->cases[i]->run(progress->cases[i]->arg);
		if (i + 1 < progress->count)
			runner_send("done", json_true());
	}
	/*
	 * The last case is done only once the process has ended well, sanitizers' checks included.
	 */
	exit(0);
}

static void print_log_tail(void)
{
	char tail[LOG_TAIL];
	int fd = open(log_path, O_RDONLY | O_CLOEXEC);
	ssize_t size;

	if (fd < 0)
		return;
	size = pread(fd, tail, sizeof(tail), MAX(lseek(fd, 0, SEEK_END), LOG_TAIL) - LOG_TAIL);
	if (size > 0)
		fprintf(stderr, "The log of its child programs ends:\n%.*s", (int)size, tail);
	close(fd);
}

static void record_failure(struct progress *progress, const char *why)
{
	const char *name = progress->cases[progress->next++]->name;

	fprintf(stderr, "gpudx-bench: %s failed: %s\n", name, why);
	print_log_tail();
	json_array_append_new(progress->failures, json_pack("{ssss}", "case", name, "error", why));
}

/* Returns false if the message was a failure. */
static bool take_message(struct progress *progress, json_t *message)
{
	const char *name = progress->cases[progress->next]->name;
	FILE *table = settings.json ? stderr : stdout;
	json_t *value;

	if ((value = json_object_get(message, "failure"))) {
		record_failure(progress, json_string_value(value));
		return false;
	}
	if ((value = json_object_get(message, "row"))) {
		json_t *row = json_pack("{ss}", "case", name);

		json_object_update(row, value);
		print_row(table, row);
		json_array_append_new(progress->rows, row);
	} else if ((value = json_object_get(message, "skipped"))) {
		fprintf(table, "%-20s skipped: %s\n", name, json_string_value(value));
		json_array_append_new(progress->skipped,
				      json_pack("{sssO}", "case", name, "why", value));
	} else if ((value = json_object_get(message, "machine")) && !progress->machine) {
		progress->machine = json_incref(value);
		print_heading(table, value);
	} else if (json_object_get(message, "done")) {
		progress->next++;
	}
	return true;
}

/* Returns true once the child has hung up, or false with a failure recorded. */
static bool follow_child(struct progress *progress, int fd)
{
	/* A case has up to five sides, and may load slow programs or fault in many GiB. */
	int silence_ms = (int)(1000 * (120 + 10 * settings.seconds * (double)settings.repeats));

	for (;;) {
		struct pollfd child = { .fd = fd, .events = POLLIN };
		char text[MAX_MESSAGE];
		json_t *message;
		ssize_t size;
		bool ok;

		if (interrupted || poll(&child, 1, silence_ms) <= 0) {
			record_failure(progress,
				       interrupted ? "interrupted" : "it ran out of time");
			return false;
		}
		size = recv(fd, text, sizeof(text), 0);
		if (size <= 0)
			return true;
		message = json_loadb(text, (size_t)size, 0, NULL);
		ok = take_message(progress, message);
		json_decref(message);
		if (!ok)
			return false;
	}
}

/* Runs the remaining cases, up to the first that fails. */
static void run_child(struct progress *progress)
{
	int fds[2], status = 0;
	bool hung_up;
	pid_t pid;

	must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds), "socketpair");
	fflush(NULL);
	pid = (pid_t)must(fork(), "fork");
	if (pid == 0) {
		close(fds[0]);
		to_parent = fds[1];
		child_main(progress);
	}
	close(fds[1]);
	hung_up = follow_child(progress, fds[0]);
	close(fds[0]);
	if (!hung_up)
		kill(pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));

	if (hung_up && WIFSIGNALED(status))
		record_failure(progress, strsignal(WTERMSIG(status)));
	else if (hung_up && status != 0)
		record_failure(progress, "its process exited with an error");
	else if (hung_up)
		progress->next++;
}

static void on_signal(int number)
{
	interrupted = number;
}

static int remove_entry(const char *path, const struct stat *stat, int type, struct FTW *walk)
{
	(void)stat, (void)type, (void)walk;
	return remove(path);
}

bool run_cases(const struct bench_case *const *cases, size_t count)
{
	struct progress progress = { cases, count, .rows = json_array(), .skipped = json_array(),
				     .failures = json_array() };
	struct sigaction action = { .sa_handler = on_signal };
	const char *tmp = getenv("TMPDIR");
	json_t *all;
	bool ok;

	snprintf(folder, sizeof(folder), "%s/gpudx-bench-XXXXXX", tmp && *tmp ? tmp : "/tmp");
	if (!mkdtemp(folder))
		fail("cannot make %s: %s", folder, strerror(errno));
	snprintf(log_path, sizeof(log_path), "%s/log", folder);
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGPIPE, &action, NULL);

	while (progress.next < count && !interrupted)
		run_child(&progress);
	nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);

	ok = json_array_size(progress.failures) == 0 && !interrupted;
	all = json_pack("{ss so? so so so so}", "version", GPUDX_VERSION, "machine",
			progress.machine, "settings", settings_json(), "rows", progress.rows,
			"skipped", progress.skipped, "failures", progress.failures);
	if (settings.json) {
		json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
		putchar('\n');
	}
	json_decref(all);
	return fflush(stdout) == 0 && ok;
}
