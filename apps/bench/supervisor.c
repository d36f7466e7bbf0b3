/*
 * The least of systemd that a restart needs: it holds the listener and the fd store, and starts
 * gpudxd again as soon as it has ended. A process of its own, since a large one forks slowly.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process.h"
#include "role.h"

#define MAX_STORED 12000
#define MAX_FDS 253 /* in one message */
#define NAME_ROOM 24
#define FIRST_FD 3
#define TEXT(number) #number
#define AS_TEXT(macro) TEXT(macro)

/* The listener is the first. */
static struct entry {
	int fd;
	char name[NAME_ROOM];
} store[1 + MAX_STORED];
static unsigned stored;

static unsigned starts;
static uint64_t started;
static int spare; /* no descriptor of ours is this high */

static int bound_socket(int type, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = (int)must(socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "socket");

	if (!path || strlen(path) >= sizeof(address.sun_path))
		fail("the path of a socket is missing, or too long");
	memcpy(address.sun_path, path, strlen(path));
	unlink(path);
	must(bind(fd, (struct sockaddr *)&address, sizeof(address)), path);
	return fd;
}

static void add(const char *name, int fd)
{
	if (stored == ARRAY_SIZE(store) || strlen(name) >= NAME_ROOM)
		fail("the fd store has no room for '%s'", name);
	store[stored].fd = fd;
	memcpy(store[stored++].name, name, strlen(name) + 1);
	if (fd >= spare)
		spare = fd + 1;
}

static void remove_all(const char *name)
{
	for (unsigned i = stored - 1; i > 0; i--) {
		if (strcmp(store[i].name, name) == 0) {
			close(store[i].fd);
			store[i] = store[--stored];
		}
	}
}

static void obey(char *text, const int *fds, size_t count)
{
	bool adding = false, removing = false;
	const char *name = "stored";

	for (char *line; (line = strsep(&text, "\n"));) {
		adding |= strcmp(line, "FDSTORE=1") == 0;
		removing |= strcmp(line, "FDSTOREREMOVE=1") == 0;
		if (strncmp(line, "FDNAME=", strlen("FDNAME=")) == 0)
			name = line + strlen("FDNAME=");
		if (strcmp(line, "READY=1") == 0)
			role_tell("nanoseconds to start", starts, gpudx_now() - started);
	}
	if (removing)
		remove_all(name);
	for (size_t i = 0; i < count; i++) {
		if (adding)
			add(name, fds[i]);
		else
			close(fds[i]); /* which answers a barrier */
	}
}

static bool receive(int notify)
{
	char text[4096];
	union {
		struct cmsghdr head;
		char room[CMSG_SPACE(MAX_FDS * sizeof(int))];
	} control;
	struct msghdr message = { .msg_iov = &(struct iovec){ text, sizeof(text) - 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t size = recvmsg(notify, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (size < 0)
		return false;
	text[size] = '\0';
	obey(text, (const int *)CMSG_DATA(&control.head),
	     message.msg_controllen ? (control.head.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0);
	return true;
}

/* In the child. By way of spare numbers, since a descriptor's place may be taken by another. */
static void pass_store(void)
{
	static char names[ARRAY_SIZE(store) * NAME_ROOM];
	char number[16], *end = names;
	sigset_t none;

	for (unsigned i = 0; i < stored; i++) {
		store[i].fd = (int)must(fcntl(store[i].fd, F_DUPFD_CLOEXEC, spare), "dup");
		end = stpcpy(stpcpy(end, i ? ":" : ""), store[i].name);
	}
	for (unsigned i = 0; i < stored; i++)
		must(dup2(store[i].fd, FIRST_FD + (int)i), "dup");
	setenv("LISTEN_FDNAMES", names, 1);
	snprintf(number, sizeof(number), "%u", stored);
	setenv("LISTEN_FDS", number, 1);
	snprintf(number, sizeof(number), "%d", getpid());
	setenv("LISTEN_PID", number, 1);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static pid_t start(void)
{
	pid_t pid;

	started = gpudx_now();
	pid = program_start_with((const char *[]){ "gpudxd", NULL }, pass_store);
	role_tell("daemon", ++starts, (uint64_t)pid);
	return pid;
}

void supervisor_role(void)
{
	const char *path = getenv("GPUDX_SOCKET");
	struct pollfd ready[] = { { .events = POLLIN }, { .events = POLLIN } };
	struct signalfd_siginfo signal = { 0 };
	char notify[sizeof(struct sockaddr_un) + 8];
	sigset_t signals;
	pid_t daemon;
	int status;

	add("control", bound_socket(SOCK_SEQPACKET, path));
	must(listen(store[0].fd, SOMAXCONN), "listen");
	snprintf(notify, sizeof(notify), "%s.notify", path);
	ready[0].fd = bound_socket(SOCK_DGRAM, notify);
	setenv("NOTIFY_SOCKET", notify, 1);
	setenv("FDSTORE", AS_TEXT(MAX_STORED), 1);

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	ready[1].fd = (int)must(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");

	for (daemon = start(); signal.ssi_signo != SIGTERM;) {
		bool ended;

		poll(ready, ARRAY_SIZE(ready), -1);
		if (ready[1].revents)
			must(read(ready[1].fd, &signal, sizeof(signal)), "reading a signal");
		ended = waitpid(daemon, &status, WNOHANG) == daemon;
		while (receive(ready[0].fd))
			;
		if (ended && status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
			fail("gpudxd ended with wait status %#x", status);
		if (ended)
			daemon = start();
	}
	/* Nothing that it might still ask of the store matters now. */
	close(ready[0].fd);
	program_stop(daemon, "gpudxd");
}
