/* What is the fabric driver's own: its providers, its keys, and whom it lets in. */
#include <glob.h>
#include <sys/wait.h>

#include "tests/harness/pattern.h"
#include "tests/rma/control_ends.h"

#define BYTES (3 * MiB)
#define BLOB_LAST_OF_IP 71
#define BLOB_CHECKSUM 252

static const char devices[] =
	"[device tcp]\ndriver = fabric\naddress = 127.0.0.1\n"
	"[device far]\ndriver = fabric\naddress = 127.0.0.2\nprovider = TCP\n"
	"[device small]\ndriver = fabric\naddress = 127.0.0.1\n"
	"fragment_kib = 4\nbuffers = 4\n"
	"[device rxm]\ndriver = fabric\naddress = 127.0.0.1\n"
	"provider = tcp;ofi_rxm\n"
	"[device odd]\ndriver = fabric\naddress = 127.0.0.1\nprovider = none\n";

static char program[PATH_MAX], config[sizeof(daemon_folder) + 16];

static void write_config(const char *text)
{
	FILE *file = fopen(config, "we");

	if (!file)
		failf("%s: %m", config);
	fputs(text, file);
	assert_errno_ok(fclose(file));
}

static void run_daemon(void)
{
	execl(program, "gpudxd", "--socket", daemon_socket, "--config", config, "--workers", "1",
	      NULL);
	_exit(127);
}

/* The daemon's end, on SIGTERM, also shows that loading libfabric has left its signals alone. */
static int set_up(void **state)
{
	daemon_setup(state);
	snprintf(program, sizeof(program), "%s", beside_program("../../bin/gpudxd"));
	snprintf(config, sizeof(config), "%s/fabric.conf", daemon_folder);
	write_config(devices);
	daemon_restart(1, run_daemon);
	return unlink(config);
}

static struct end open_on(const char *url)
{
	struct end e;

	assert_ok(gpudx_connect(NULL, &e.tenant));
	assert_ok(gpudx_rma_open(e.tenant, url, NULL, &e.q));
	assert_ok(gpudx_region_create(e.tenant, GPUDX_MEMORY_HOST, BYTES, &e.region));
	assert_ok(gpudx_rma_attach(e.q, e.region, &e.mine));
	e.words = gpudx_region_data(e.region);
	return e;
}

static void carry(const char *from, const char *to)
{
	autoend struct end a = open_on(from), b = open_on(to);
	const uint32_t size = MiB + 3;
	gpudx_place theirs;

	ends_connect(&a, &b);
	theirs = end_share(&b, &a, GPUDX_RMA_ALL, NULL);
	for (uint32_t i = 0; i < size; i++)
		((uint8_t *)a.words)[i] = (uint8_t)scramble(i);
	assert_ok(gpudx_put_signal(a.q, theirs + 8, a.mine, size, theirs, 5, NULL));
	assert_ok(gpudx_wait_signal(b.q, b.mine, 5, NULL));
	assert_true(memcmp(b.words + 1, a.words, size) == 0);
	assert_ok(gpudx_get(a.q, a.mine + BYTES - size, theirs + 8, size, NULL));
	assert_ok(gpudx_rma_flush(a.q, NULL));
	assert_true(memcmp((char *)a.words + BYTES - size, a.words, size) == 0);

	assert_ok(gpudx_rma_disconnect(b.q, b.peer));
	assert_ok(gpudx_rma_status(a.q));
	assert_int_equal(end_put(&a, theirs, 1), -ENOTCONN);
}

TEST(connections_carry_puts_and_gets)
{
	carry("rma://tcp", "rma://far");
	carry("rma://small", "rma://small");
}

TEST(datagrams_carry_puts_and_gets)
{
	carry("rma://rxm", "rma://rxm");
}

TEST(a_queue_reaches_itself)
{
	autoend struct end a = open_on("rma://tcp");
	struct gpudx_blob address;

	assert_ok(gpudx_rma_offer(a.q, &a.peer, &address));
	assert_ok(gpudx_rma_connect(a.q, a.peer, &address));
	assert_ok(end_put(&a, end_share(&a, &a, GPUDX_RMA_ALL, NULL), 9));
	assert_int_equal(a.words[0], 9);
}

TEST(devices_that_do_not_match_say_how)
{
	autoend struct end a = open_on("rma://tcp"), b = open_on("rma://rxm");
	struct gpudx_blob address;
	struct gpudx_queue *q;

	assert_fails(gpudx_rma_open(tenant, "rma://odd", NULL, &q), ENODEV, "no provider 'none'");
	assert_ok(gpudx_rma_offer(a.q, &a.peer, &address));
	assert_ok(gpudx_rma_offer(b.q, &b.peer, &address));
	assert_fails(gpudx_rma_connect(a.q, a.peer, &address), EPROTONOSUPPORT, "another provider");
	end_close(&b);
	b = open_on("rma://small");
	assert_ok(gpudx_rma_offer(b.q, &b.peer, &address));
	assert_fails(gpudx_rma_connect(a.q, a.peer, &address), EPROTONOSUPPORT, "fragment_kib");
}

static bool is_daemons_socket(const char *inode)
{
	char pattern[32], wanted[64];
	bool is_found = false;
	glob_t fds;

	snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*", daemon_pid);
	snprintf(wanted, sizeof(wanted), "socket:[%s]", inode);
	assert_int_equal(glob(pattern, 0, NULL, &fds), 0);
	for (size_t i = 0; i < fds.gl_pathc; i++) {
		char target[64] = "";

		is_found |= readlink(fds.gl_pathv[i], target, sizeof(target) - 1) > 0 &&
			    strcmp(target, wanted) == 0;
	}
	globfree(&fds);
	return is_found;
}

TEST(a_queue_listens_on_its_address_alone)
{
	autoend struct end a = open_on("rma://far");
	char line[256], ip[16], status[4], inode[24], wanted[16];
	FILE *table = fopen("/proc/net/tcp", "re");
	unsigned count = 0;

	if (!table)
		failf("/proc/net/tcp: %m");
	snprintf(wanted, sizeof(wanted), "%08X", htobe32(0x7f000002));
	while (fgets(line, sizeof(line), table)) {
		if (sscanf(line, "%*s %8s%*s %*s %2s %*s %*s %*s %*s %*s %23s", ip, status,
			   inode) == 3 &&
		    strcmp(status, "0A") == 0 && is_daemons_socket(inode)) {
			assert_string_equal(ip, wanted);
			count++;
		}
	}
	fclose(table);
	assert_int_equal(count, 1);
}

/* Makes an address name 127.0.0.3, where it has no listener. */
static void move_host(struct gpudx_blob *blob)
{
	uint32_t crc = UINT32_MAX;

	assert_int_equal(blob->bytes[BLOB_LAST_OF_IP], 2);
	blob->bytes[BLOB_LAST_OF_IP] = 3;
	for (unsigned bit = 0; bit < 8 * BLOB_CHECKSUM; bit++)
		crc = crc >> 1 ^ ((crc ^ blob->bytes[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
	crc = htole32(~crc);
	memcpy(blob->bytes + BLOB_CHECKSUM, &crc, sizeof(crc));
}

/* Secrets decide which side calls, so it tries until the far one has. */
TEST(a_peer_must_call_from_the_host_that_policy_judged)
{
	autoend struct end a = open_on("rma://tcp"), b = open_on("rma://far");
	struct gpudx_blob of_a, of_b, key;
	uint64_t ours, theirs;
	gpudx_place place;

	do {
		assert_ok(gpudx_rma_offer(a.q, &a.peer, &of_a));
		assert_ok(gpudx_rma_offer(b.q, &b.peer, &of_b));
		memcpy(&ours, of_a.bytes + 32, sizeof(ours));
		memcpy(&theirs, of_b.bytes + 32, sizeof(theirs));
	} while (le64toh(theirs) >= le64toh(ours));
	move_host(&of_b);
	assert_ok(gpudx_rma_connect(a.q, a.peer, &of_b));
	assert_ok(gpudx_rma_connect(b.q, b.peer, &of_a));
	assert_ok(gpudx_rma_export(a.q, a.mine, a.peer, GPUDX_RMA_ALL, &key, NULL));
	assert_ok(gpudx_rma_import(b.q, b.peer, &key, &place));
	assert_int_equal(end_put(&b, place, 1), -EHOSTUNREACH);
	assert_int_equal(a.words[0], 0);
}

static void assert_refused(const char *keys, const char *words)
{
	char text[512] = "";
	int fds[2], status;
	pid_t pid;

	snprintf(text, sizeof(text), "[device net]\ndriver = fabric\n%s\n", keys);
	write_config(text);
	assert_errno_ok(pipe(fds));
	assert_errno_ok(pid = fork());
	if (pid == 0) {
		dup2(fds[1], STDERR_FILENO);
		execl(program, "gpudxd", "--check", "--config", config, NULL);
		_exit(127);
	}
	close(fds[1]);
	assert_errno_ok(waitpid(pid, &status, 0));
	memset(text, 0, sizeof(text));
	assert_errno_ok(read(fds[0], text, sizeof(text) - 1));
	close(fds[0]);
	unlink(config);
	assert_int_not_equal(status, 0);
	assert_contains(text, words);
}

TEST(bad_keys_are_refused)
{
	assert_refused("", "needs the 'address'");
	assert_refused("address = 0.0.0.0", "not an IP address that a peer could reach");
	assert_refused("address = ::1\nbuffers = 3", "from 4 to 128");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			a_queue_listens_on_its_address_alone), /* while it is the only one */
		cmocka_unit_test(connections_carry_puts_and_gets),
		cmocka_unit_test(datagrams_carry_puts_and_gets),
		cmocka_unit_test(a_queue_reaches_itself),
		cmocka_unit_test(devices_that_do_not_match_say_how),
		cmocka_unit_test(a_peer_must_call_from_the_host_that_policy_judged),
		cmocka_unit_test(bad_keys_are_refused),
	};

	(void)argc;
	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, set_up, daemon_teardown);
}
