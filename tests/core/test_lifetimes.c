/* Tenants and daemons that end, or run short, in the middle of their work. */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/harness/neighbour.h"

/* This program again, in a process of its own: busy with everything until a call fails. */
static int be_a_busy_tenant(const char *url)
{
	struct gpudx_queue *rx, *tx;
	struct gpudx_region *region;
	struct gpudx_packet packet;
	int r;

	alarm(PATIENCE / GPUDX_SECOND);
	r = write(STDOUT_FILENO, "", 1) == 1 ? gpudx_connect("victim", &tenant) : -EIO;
	while (r == 0 && (r = gpudx_rx_open(tenant, url, OPTIONS(SMALL_RING), &rx)) == 0 &&
	       (r = gpudx_region_create(tenant, GPUDX_MEMORY_HOST, MiB, &region)) == 0 &&
	       (r = gpudx_tx_open(tenant, info_of(rx).url, OPTIONS(.slots = 4, .from = rx), &tx)) ==
		       0) {
		if (!pass_one(tx, rx, 1))
			r = gpudx_recv(rx, &packet, 1, PATIENCE);
		gpudx_queue_close(rx);
		gpudx_region_destroy(region);
		gpudx_queue_close(tx);
	}
	gpudx_disconnect(tenant);
	return -r;
}

static pid_t start_busy_tenant(char *url)
{
	char *argv[] = { "test-lifetimes", "--tenant", url, NULL }, byte;
	posix_spawn_file_actions_t actions;
	int started[2];
	pid_t pid;

	assert_errno_ok(pipe2(started, O_CLOEXEC));
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, started[1], STDOUT_FILENO);
	assert_int_equal(posix_spawn(&pid, beside_program(argv[0]), &actions, NULL, argv, environ),
			 0);
	posix_spawn_file_actions_destroy(&actions);
	close(started[1]);
	assert_int_equal(read(started[0], &byte, 1), 1);
	close(started[0]);
	return pid;
}

static int wait_status(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	return status;
}

static void pause_at_random(uint32_t seed)
{
	usleep(scramble(seed) % (500U << seed % 5));
}

/* On an address that nothing else uses, so that the port stays free. */
static char *unused_url(struct gpudx_address *address)
{
	int fd = udp_open("127.0.77.1");
	char *url = strdup(udp_url(fd, ""));

	*address = udp_address(fd);
	udp_close_all();
	return url;
}

TEST(a_tenant_killed_at_any_moment_leaves_nothing_behind)
{
	unsigned before = holdings_of(daemon_pid);
	struct usage usage = daemon_usage(), now;
	struct gpudx_address address;
	autofree char *url = unused_url(&address);

	for (uint32_t seed = 0; seed < 60; seed++) {
		pid_t pid = start_busy_tenant(url);

		pause_at_random(seed);
		kill(pid, SIGKILL);
		assert_int_equal(wait_status(pid), W_EXITCODE(0, SIGKILL));
		/* Once this is answered, the victim's connection has been accepted. */
		daemon_usage();
		await(holdings_of(daemon_pid) == before);
		assert_int_equal(udp_try_bind(address), 0);
	}
	now = daemon_usage();
	assert_memory_equal(&now, &usage, sizeof(usage));
}

TEST(a_tenant_evicted_at_any_moment_is_told_and_its_port_is_free)
{
	unsigned before = holdings_of(daemon_pid);
	struct gpudx_address address;
	autofree char *url = unused_url(&address);

	for (uint32_t seed = 0; seed < 30; seed++) {
		pid_t pid = start_busy_tenant(url);

		await(daemon_usage().tenants == 2);
		pause_at_random(seed);
		daemon_evict("victim");
		assert_int_equal(udp_try_bind(address), 0);
		assert_int_equal(wait_status(pid), W_EXITCODE(ECONNABORTED, 0));
	}
	await(holdings_of(daemon_pid) == before);
}

TEST(a_daemon_stopped_at_any_moment_tells_its_tenants)
{
	for (uint32_t seed = 0; seed < 15; seed++) {
		pid_t pids[3];

		for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
			pids[i] = start_busy_tenant(ANY_PORT);
		await(daemon_usage().tenants == 1 + ARRAY_SIZE(pids));
		pause_at_random(seed);
		daemon_restart(2, NULL);
		for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
			assert_int_equal(wait_status(pids[i]), W_EXITCODE(ESHUTDOWN, 0));
	}
}

TEST(a_daemon_out_of_descriptors_refuses_and_recovers)
{
	unsigned before = holdings_of(daemon_pid), refusals = 0;
	struct gpudx_queue *q;
	struct rlimit limit;
	rlim_t usual;
	int r;

	assert_errno_ok(prlimit(daemon_pid, RLIMIT_NOFILE, NULL, &limit));
	usual = limit.rlim_cur;
	for (limit.rlim_cur = 8;; limit.rlim_cur++, refusals++) {
		assert_errno_ok(prlimit(daemon_pid, RLIMIT_NOFILE, &limit, NULL));
		r = gpudx_rx_open(tenant, ANY_PORT, OPTIONS(SMALL_RING), &q);
		if (r == 0)
			break;
		assert_fails(r, EMFILE, "open files");
		await(holdings_of(daemon_pid) == before);
	}
	assert_true(refusals > 3);
	limit.rlim_cur = usual;
	assert_errno_ok(prlimit(daemon_pid, RLIMIT_NOFILE, &limit, NULL));
}

TEST(a_forked_child_does_not_keep_its_parents_connection)
{
	struct gpudx_tenant *parent;
	unsigned before = holdings_of(getpid());
	int started[2];
	pid_t child;
	char byte;

	assert_int_equal(gpudx_connect("parent", &parent), 0);
	assert_int_equal(holdings_of(getpid()), before + 1);
	assert_errno_ok(pipe2(started, O_CLOEXEC));
	child = fork();
	if (child == 0) {
		close(started[0]);
		close(started[1]);
		sleep(PATIENCE / GPUDX_SECOND);
		_exit(0);
	}
	close(started[1]);
	assert_int_equal(read(started[0], &byte, 1), 0);
	close(started[0]);

	/* It has neither this connection nor that of `tenant`, nor the folder being counted. */
	await(holdings_of(child) == before - 2);
	assert_int_equal(daemon_usage().tenants, 2);
	kill(child, SIGKILL);
	wait_status(child);
	gpudx_disconnect(parent);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		neighbour_test(a_tenant_killed_at_any_moment_leaves_nothing_behind),
		neighbour_test(a_tenant_evicted_at_any_moment_is_told_and_its_port_is_free),
		daemon_test(a_forked_child_does_not_keep_its_parents_connection),
		daemon_test(a_daemon_stopped_at_any_moment_tells_its_tenants),
		neighbour_test(a_daemon_out_of_descriptors_refuses_and_recovers),
	};

	if (argc == 3 && strcmp(argv[1], "--tenant") == 0)
		return be_a_busy_tenant(argv[2]);
	return run_tests_matching(argv, tests, NULL);
}
