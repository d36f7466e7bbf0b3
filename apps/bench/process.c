#include "process.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"
#include "threads.h"

static bool started_daemon;

static int open_log(void)
{
	/* A role has no scratch folder, and already writes to the log. */
	if (!*scratch_log())
		return (int)must(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0), "dup");
	return (int)must(open(scratch_log(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
			 scratch_log());
}

pid_t program_start(const char *const *argv)
{
	return program_start_with(argv, NULL);
}

pid_t program_start_with(const char *const *argv, void (*prepare)(void))
{
	char self[PATH_MAX] = "", beside[PATH_MAX + 64];
	int log = open_log();
	pid_t pid;

	must(readlink("/proc/self/exe", self, sizeof(self) - 1), "/proc/self/exe");
	snprintf(beside, sizeof(beside), "%.*s%s", (int)(basename(self) - self), self, argv[0]);

	pid = (pid_t)must(fork(), "fork");
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(log, STDOUT_FILENO);
		dup2(log, STDERR_FILENO);
		if (prepare)
			prepare();
		execv(beside, (char *const *)argv);
		execvp(argv[0], (char *const *)argv);
		_exit(127);
	}
	close(log);
	return pid;
}

static _Noreturn void fail_ended(const char *name, int status)
{
	if (WIFSIGNALED(status))
		fail("%s died: %s", name, strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status) == 127)
		fail("cannot run %s: it must be beside gpudx-bench or on PATH", name);
	fail("%s exited with %d", name, WEXITSTATUS(status));
}

void program_check(pid_t pid, const char *name)
{
	int status;

	if (waitpid(pid, &status, WNOHANG) == pid)
		fail_ended(name, status);
}

void program_stop(pid_t pid, const char *name)
{
	uint64_t start = gpudx_now();
	int status;

	kill(pid, SIGTERM);
	while (must(waitpid(pid, &status, WNOHANG), "waitpid") == 0) {
		if (gpudx_now() - start > 2 * PATIENCE)
			fail("%s does not end on SIGTERM", name);
		sleep_ns(GPUDX_MS);
	}
	if (status != 0)
		fail_ended(name, status);
}

uint64_t program_cpu_ns(pid_t pid)
{
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
		fail("cannot read the CPU time of process %d", pid);
	return (uint64_t)used.tv_sec * GPUDX_SECOND + (uint64_t)used.tv_nsec;
}

uint64_t program_rss_bytes(pid_t pid)
{
	char path[64], value[64];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	if (!read_field(path, "VmRSS", value, sizeof(value)))
		fail("cannot read VmRSS in %s", path);
	return strtoull(value, NULL, 10) * KiB;
}

bool read_field(const char *path, const char *key, char *value, size_t size)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char line[256];

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file)) {
		char *rest = line + strlen(key);

		found = strncmp(line, key, strlen(key)) == 0;
		if (found) {
			rest += strspn(rest, ": \t");
			snprintf(value, size, "%.*s", (int)strcspn(rest, "\n"), rest);
		}
	}
	fclose(file);
	return found;
}

bool daemon_is_private(void)
{
	const char *path = getenv("GPUDX_SOCKET");

	return started_daemon || !path || !*path;
}

/* Returns the pid of whoever listens at `path`, or -1 with errno. */
static pid_t listener_pid(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = (int)must(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket");
	struct ucred peer = { .pid = -1 };
	socklen_t size = sizeof(peer);

	if (strlen(path) >= sizeof(address.sun_path))
		fail("%s is too long for a socket's path", path);
	memcpy(address.sun_path, path, strlen(path));
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		must(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size), "SO_PEERCRED");
	close(fd);
	return peer.pid;
}

/* Returns how many workers it found. */
static unsigned pin_workers(pid_t pid, unsigned first_seat)
{
	char path[PATH_MAX], number[16];
	unsigned found = 0;
	struct dirent *task;
	DIR *tasks;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	tasks = opendir(path);
	if (!tasks)
		fail("%s: %s", path, strerror(errno));
	while ((task = readdir(tasks))) {
		snprintf(path, sizeof(path), "/proc/%d/task/%s/comm", pid, task->d_name);
		if (task->d_name[0] != '.' && read_field(path, "worker/", number, sizeof(number))) {
			pin_task((pid_t)strtol(task->d_name, NULL, 10),
				 2 * (unsigned)strtoul(number, NULL, 10) + first_seat);
			found++;
		}
	}
	closedir(tasks);
	return found;
}

static pid_t await_daemon(pid_t pid, const char *path, unsigned workers, unsigned first_seat)
{
	uint64_t start = gpudx_now();

	while (listener_pid(path) < 0 || (workers && pin_workers(pid, first_seat) < workers)) {
		program_check(pid, "gpudxd");
		if (gpudx_now() - start > 2 * PATIENCE)
			fail("gpudxd is not ready, or has no threads named worker/N");
		sleep_ns(GPUDX_MS);
	}
	return pid;
}

pid_t daemon_start_apart(const char *path, const char *config, unsigned seat)
{
	const char *argv[] = { "gpudxd", "--socket",  path, "--config",
			       config,   "--workers", "1",  NULL };

	return await_daemon(program_start(argv), path, 1, seat);
}

pid_t daemon_start(unsigned workers)
{
	char path[PATH_MAX], count[16];
	const char *argv[] = {
		"gpudxd", "--socket", path, workers ? "--workers" : NULL, count, NULL
	};
	const char *given = getenv("GPUDX_SOCKET");
	pid_t pid;

	if (given && !daemon_is_private()) {
		pid = listener_pid(given);
		if (pid < 0)
			fail("no daemon answers at %s; unset GPUDX_SOCKET to get a private one",
			     given);
		return pid;
	}

	snprintf(path, sizeof(path), "%s/%d.sock", scratch_folder(), getpid());
	snprintf(count, sizeof(count), "%u", workers);
	if (!started_daemon)
		must(setenv("GPUDX_SOCKET", path, 1), "setenv");
	started_daemon = true;

	return await_daemon(program_start(argv), path, workers, 1);
}

void daemon_stop(pid_t pid)
{
	if (daemon_is_private())
		program_stop(pid, "gpudxd");
}

struct gpudx_tenant *tenant_connect(void)
{
	struct gpudx_tenant *tenant;

	must_gpudx(gpudx_connect(NULL, &tenant), "connecting");
	return tenant;
}

struct gpudx_queue_options queue_options(bool gpu)
{
	return (struct gpudx_queue_options){
		.size = sizeof(struct gpudx_queue_options),
		.memory = gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
		.flags = settings.busy_poll && !crowded() ? GPUDX_QUEUE_BUSY_POLL : 0,
		.slots = (uint32_t)settings.slots,
		.ring_bytes = settings.ring,
	};
}

struct gpudx_queue_info queue_info(const struct gpudx_queue *q)
{
	struct gpudx_queue_info info = { .size = sizeof(info) };

	must_gpudx(gpudx_queue_get_info(q, &info), "describing a queue");
	return info;
}

void queue_check_drops(struct gpudx_queue *q)
{
	struct gpudx_queue_stats stats = { .size = sizeof(stats) };

	must_gpudx(gpudx_queue_get_stats(q, &stats), "reading a queue's counters");
	if (stats.dropped)
		fail("a queue passed %" PRIu64 " packets and dropped %" PRIu64
		     " (ring full %" PRIu64 ", kernel %" PRIu64 ")",
		     stats.packets, stats.dropped, stats.dropped_ring_full, stats.dropped_kernel);
}
