#include "mps_control.h"

#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"
#include "threads.h"

#define NOT_FOUND 127

/* In a process group of its own, which its server inherits. */
static pid_t spawn(const char *option, int in, int out)
{
	pid_t pid = in < 0 || out < 0 ? -1 : fork();

	if (pid == 0) {
		setpgid(0, 0);
		dup2(in, STDIN_FILENO);
		dup2(out, STDOUT_FILENO);
		dup2(out, STDERR_FILENO);
		execlp(MPS_CONTROL, MPS_CONTROL, option, NULL);
		_exit(NOT_FOUND);
	}
	return pid;
}

/* Returns the exit status, or -1 if the process died or is still running. */
static int wait_exit(pid_t pid, uint64_t timeout_ns)
{
	int status = -1;

	for (uint64_t start = gpudx_now(); waitpid(pid, &status, WNOHANG) == 0; sleep_ns(GPUDX_MS))
		if (gpudx_now() - start > timeout_ns)
			return -1;
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* Gives the control daemon a command. Returns as wait_exit() does, with the answer's first byte. */
static int ask(const char *command, char *first)
{
	int in = memfd_create("command", MFD_CLOEXEC), out = memfd_create("answer", MFD_CLOEXEC);
	int status = -1;
	pid_t pid;

	if (pwrite(in, command, strlen(command), 0) > 0 && (pid = spawn(NULL, in, out)) > 0) {
		status = wait_exit(pid, PATIENCE);
		if (status < 0 && waitpid(pid, NULL, WNOHANG) == 0)
			kill(pid, SIGKILL);
	}
	if (first && pread(out, first, 1, 0) != 1)
		*first = '\0';
	close(in);
	close(out);
	return status;
}

bool mps_is_installed(void)
{
	return ask("get_server_list\n", NULL) != NOT_FOUND;
}

bool mps_has_server(void)
{
	char first;

	return ask("get_server_list\n", &first) == 0 && isdigit((unsigned char)first);
}

/* Outlives the case if need be, since a server that is left behind would keep the GPU. */
static _Noreturn void keep(int leash)
{
	int log = open(scratch_log(), O_WRONLY | O_CREAT | O_APPEND, 0600);
	pid_t control;
	char byte;

	if (log < 0)
		_exit(1);
	setpgid(0, 0);
	dup2(leash, STDIN_FILENO);
	dup2(log, STDOUT_FILENO);
	dup2(log, STDERR_FILENO);
	closefrom(STDERR_FILENO + 1);
	control = spawn("-f", open("/dev/null", O_RDONLY | O_CLOEXEC), STDOUT_FILENO);
	if (control < 0)
		_exit(1);

	while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR)
		;
	ask("quit -t 2\n", NULL);
	if (wait_exit(control, PATIENCE) < 0) {
		kill(-control, SIGTERM);
		wait_exit(control, PATIENCE / 2);
		kill(-control, SIGKILL);
	}
	_exit(0);
}

struct mps mps_start(void)
{
	uint64_t start = gpudx_now();
	int ends[2];
	pid_t keeper;

	must(pipe2(ends, O_CLOEXEC), "pipe");
	keeper = (pid_t)must(fork(), "fork");
	if (keeper == 0)
		keep(ends[0]);
	close(ends[0]);
	while (ask("get_server_list\n", NULL) != 0) {
		if (gpudx_now() - start > PATIENCE)
			fail(MPS_CONTROL " does not start");
		sleep_ns(10 * GPUDX_MS);
	}
	return (struct mps){ keeper, ends[1] };
}

void mps_stop(struct mps mps)
{
	close(mps.leash);
	if (wait_exit(mps.keeper, 3 * PATIENCE) != 0)
		fail(MPS_CONTROL " does not stop");
}
