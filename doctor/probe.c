#include "doctor/probe.h"

#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <gpudx/packet.h>

#include "common/cuda.h"
#include "doctor/files.h"
#include "proto/rpc.h"

/* An answer starts with a struct error, which also says if none came. */
static void isolated(const struct doctor *d, const char *who,
		     void (*ask)(const struct doctor *, void *), void *answer, size_t size)
{
	autoclose int ours = -1, theirs = -1;
	struct pollfd readable;
	int pair[2];
	pid_t child;

	memset(answer, 0, size);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
		error_set_errno(answer, "cannot ask %s", who);
		return;
	}
	ours = pair[0];
	theirs = pair[1];
	child = fork();
	if (child < 0) {
		error_set_errno(answer, "cannot ask %s", who);
		return;
	}
	if (child == 0) {
		/*
		 * A child stuck in a driver cannot be killed, and must not hold our reader's pipe.
		 */
		int nowhere = open("/dev/null", O_WRONLY);

		if (nowhere >= 0) {
			dup2(nowhere, STDOUT_FILENO);
			dup2(nowhere, STDERR_FILENO);
		}
		ask(d, answer);
		_exit(send(theirs, answer, size, MSG_NOSIGNAL) < 0);
	}

	close_fd(&theirs);
	readable = (struct pollfd){ .fd = ours, .events = POLLIN };
	if (poll(&readable, 1, (int)(d->timeout_ns / GPUDX_MS)) <= 0) {
		kill(child, SIGKILL);
		error_set(answer, ETIMEDOUT, "%s did not answer in %g s", who,
			  (double)d->timeout_ns / GPUDX_SECOND);
	} else if (recv(ours, answer, size, 0) != (ssize_t)size) {
		error_set(answer, EIO, "asking %s crashed", who);
	}
	waitpid(child, NULL, WNOHANG);
}

/* Makes no context, and so disturbs no kernel. */
static void ask_cuda(const struct doctor *d, void *result)
{
	struct cuda_answer *answer = result;
	int device;

	(void)d;
	/* As a client of MPS, we could make it start a server. */
	setenv("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent", 1);
	if (cuda_load(&answer->error) < 0)
		return;
	for (int i = 0; i < PROBE_MAX_GPUS && cuda.cuDeviceGet(&device, i) == 0; i++) {
		int dma_buf = 0;

		cuda.cuDeviceGetName(answer->gpus[i].model, sizeof(answer->gpus->model) - 1,
				     device);
		cuda.cuDeviceGetPCIBusId(answer->gpus[i].address, sizeof(answer->gpus->address) - 1,
					 device);
		for (char *c = answer->gpus[i].address; *c; c++)
			*c = (char)tolower((unsigned char)*c);
		cuda.cuDeviceGetAttribute(&dma_buf, CUDA_ATTRIBUTE_DMA_BUF, device);
		answer->gpus[i].dma_buf = dma_buf;
		answer->count++;
	}
}

void probe_cuda(const struct doctor *d, struct cuda_answer *answer)
{
	isolated(d, "CUDA", ask_cuda, answer, sizeof(*answer));
}

struct daemon_answer {
	struct error error;
	char version[64], config[512];
	uint32_t pid, workers;
	char handed_over[8][240];
};

static void ask_daemon(const struct doctor *d, void *result)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Empty empty = GPUDX__V1__EMPTY__INIT;
	autoreply Gpudx__V1__Reply *reply = NULL;
	struct daemon_answer *answer = result;
	struct rpc rpc;

	request.kind_case = GPUDX__V1__REQUEST__KIND_GET_STATUS;
	request.get_status = &empty;
	if (rpc_connect(&rpc, d->socket, &answer->error) < 0 ||
	    rpc_call(&rpc, &request, GPUDX__V1__REPLY__KIND_STATUS, &reply, NULL, &answer->error) <
		    0)
		return;
	answer->error.code = 0;
	snprintf(answer->version, sizeof(answer->version), "%s", reply->status->version);
	snprintf(answer->config, sizeof(answer->config), "%s", reply->status->config);
	answer->pid = reply->status->pid;
	answer->workers = reply->status->workers;
	for (size_t i = 0; i < MIN(reply->status->n_handed_over, ARRAY_SIZE(answer->handed_over));
	     i++)
		snprintf(answer->handed_over[i], sizeof(*answer->handed_over), "device %s: %s",
			 reply->status->handed_over[i]->name,
			 reply->status->handed_over[i]->description);
}

void check_daemon(struct doctor *d)
{
	struct daemon_answer answer;
	struct text text;
	char *advice;

	isolated(d, "the daemon", ask_daemon, &answer, sizeof(answer));
	about(d, "daemon", "");
	switch (answer.error.code) {
	case 0:
		snprintf(d->config, sizeof(d->config), "%s", answer.config);
		break;
	case ENOENT:
	case ECONNREFUSED:
		advice = strstr(answer.error.message, ": start gpudxd");
		if (advice)
			*advice = '\0';
		report(d, WARNING,
		       "systemctl start gpudxd, run gpudxd yourself, or set GPUDX_SOCKET", "%s",
		       answer.error.message);
		return;
	case EACCES:
		report(d, PROBLEM, "have an administrator admit you, as by the group gpudx", "%s",
		       answer.error.message);
		return;
	default:
		report(d, PROBLEM, "check the socket's path, and read journalctl -u gpudxd", "%s",
		       answer.error.message);
		return;
	}

	if (strcmp(answer.version, GPUDX_VERSION) == 0)
		report(d, OK, NULL, "version %s answers: pid %u, workers %u", answer.version,
		       answer.pid, answer.workers);
	else
		report(d, WARNING, "after an upgrade: systemctl restart gpudxd",
		       "it is version %s, and gpudxctl is " GPUDX_VERSION, answer.version);
	for (size_t i = 0; i < ARRAY_SIZE(answer.handed_over) && *answer.handed_over[i]; i++)
		report(d, WARNING, "mend that, and then restart gpudxd", "%s",
		       answer.handed_over[i]);
	/* From another pid namespace, that number is someone else's. */
	if (strcmp(read_text(d, PATH("/proc/%u/comm", answer.pid), &text), "gpudxd") == 0)
		snprintf(d->daemon, sizeof(d->daemon), "/proc/%u", answer.pid);
}
