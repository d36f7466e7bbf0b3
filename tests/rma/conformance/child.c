#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/rma/conformance/conformance.h"

static pid_t child;
static enum deed child_deed;
static int line = -1;

static int run_command(const char *command)
{
	return system(command); /* NOLINT(cert-env33-c): whoever runs the suite gives it */
}

static void swap(const void *ours, void *theirs, size_t size)
{
	assert_int_equal(send(line, ours, size, 0), size);
	assert_int_equal(recv(line, theirs, size, 0), size);
}

/* Both processes do the same. */
static struct link meet(struct end *e)
{
	struct rights rights = usual_rights();
	struct link l = { .self = e };
	struct gpudx_blob ours, theirs;

	assert_ok(gpudx_rma_offer(e->q, &l.peer, &ours));
	swap(&ours, &theirs, sizeof(ours));
	assert_ok(gpudx_rma_connect(e->q, l.peer, &theirs));
	assert_ok(gpudx_rma_export(e->q, e->data.place, l.peer, rights.data, &ours, NULL));
	swap(&ours, &theirs, sizeof(ours));
	assert_ok(gpudx_rma_import(e->q, l.peer, &theirs, &l.data));
	assert_ok(gpudx_rma_export(e->q, e->words.place, l.peer, rights.words, &ours, NULL));
	swap(&ours, &theirs, sizeof(ours));
	assert_ok(gpudx_rma_import(e->q, l.peer, &theirs, &l.words));
	return l;
}

struct link start_child(struct end *e, enum deed deed)
{
	struct timeval patience = { .tv_sec = (time_t)(2 * settings.patience_ns / GPUDX_SECOND) };
	posix_spawn_file_actions_t actions;
	char number[16];
	int fds[2];

	assert_errno_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds));
	line = fds[0];
	child_deed = deed;
	setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	snprintf(number, sizeof(number), "%d", deed);
	setenv("CONFORMANCE_DEED", number, 1);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fds[1], STDIN_FILENO);
	errno = posix_spawn(&child, "/proc/self/exe", &actions, NULL, settings.argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(fds[1]);
	assert_true(child > 0);
	return meet(e);
}

uint32_t end_child(void)
{
	uint32_t report = 0;

	if (child_deed != DIE && child_deed != DIE_SENDING)
		assert_int_equal(recv(line, &report, sizeof(report), 0), sizeof(report));
	close_fd(&line);
	await(waitpid(child, NULL, WNOHANG) == child);
	kill_child();
	return report;
}

void kill_child(void)
{
	if (child > 0 && waitpid(child, NULL, WNOHANG) == 0) {
		kill(child, SIGKILL);
		waitpid(child, NULL, 0);
	}
	if (child > 0 && child_deed == CUT_LINK && run_command(settings.mend) != 0)
		print_error("could not mend the link\n");
	child = 0;
	close_fd(&line);
}

int child_main(enum deed deed)
{
	bool uses_gpu =
		deed == KEEP_VIGIL || (deed == FREE_DATA && settings.regions == GPUDX_MEMORY_GPU);
	uint32_t report = 0;
	struct end *e;
	struct link l;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	line = STDIN_FILENO;
	if (uses_gpu)
		gpu_start();
	e = open_end(FAR, (struct shape){ .is_plain = true, .has_host_data = !uses_gpu });
	if (deed == KEEP_VIGIL)
		vigil_start(e->stream);
	l = meet(e);
	assert_ok(gpudx_wait_signal(e->q, e->words.place, 1,
				    &(struct gpudx_how){ .timeout_ns = 2 * settings.patience_ns }));

	for (int i = 0; deed == DIE_SENDING && i < 64; i++)
		assert_ok(gpudx_put(e->q, l.data + 3 * MiB, e->data.place, MiB / 2, NULL));
	if (deed == DIE || deed == DIE_SENDING)
		raise(SIGKILL);
	if (deed == FREE_DATA)
		gpudx_region_destroy(e->data.region);
	if (deed == CUT_LINK)
		assert_int_equal(run_command(settings.cut), 0);
	if (deed == KEEP_VIGIL)
		report = vigil_end(e->stream);

	assert_int_equal(send(line, &report, sizeof(report), 0), sizeof(report));
	assert_int_equal(recv(line, &report, sizeof(report), 0), 0);
	close_ends(NULL);
	gpu_end();
	return 0;
}
