#include "tests/harness/daemon.h"

#include <dirent.h>
#include <dlfcn.h>
#include <ftw.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/harness/udp.h"

pid_t daemon_pid;
struct gpudx_tenant *tenant;

char daemon_folder[32], daemon_socket[64];

/* libgpudx finds the loaded model by its soname, and gpudxd by the path. */
const struct cuda_model *load_cuda_model(void)
{
	const char *rest = getenv("LD_LIBRARY_PATH");
	void *library = dlopen(beside_program("cuda-model/libcuda.so.1"), RTLD_NOW);
	autofree char *path = NULL;

	if (!library)
		failf("%s", dlerror());
	assert_errno_ok(asprintf(&path, "%s%s%s", beside_program("cuda-model"), rest ? ":" : "",
				 rest ? rest : ""));
	setenv("LD_LIBRARY_PATH", path, 1);
	return dlsym(library, "cuda_model");
}

const char *beside_program(const char *path)
{
	static char result[PATH_MAX];
	ssize_t length = readlink("/proc/self/exe", result, sizeof(result) - 64);

	assert_errno_ok(length);
	result[length] = '\0';
	snprintf(strrchr(result, '/'), 64, "/%s", path);
	return result;
}

bool daemon_is_direct(void)
{
	return getenv("GPUDX_MODEL_DMA");
}

static void start(unsigned workers, void (*prepare)(void))
{
	char program[PATH_MAX], count[16];

	snprintf(program, sizeof(program), "%s",
		 beside_program(daemon_is_direct() ? "dma/gpudxd" : "../../bin/gpudxd"));
	snprintf(count, sizeof(count), "%u", workers);
	if (access(program, X_OK) < 0)
		failf("no %s: run the installed copy of this program", program);

	assert_errno_ok(daemon_pid = fork());
	if (daemon_pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (prepare)
			prepare();
		execl(program, "gpudxd", "--socket", daemon_socket, "--workers", count, NULL);
		_exit(127);
	}
	await(gpudx_connect("test", &tenant) == 0);
}

/* Returns the wait status. */
static int signal_and_wait(int signal)
{
	int status = 0;

	assert_true(daemon_pid > 0);
	assert_errno_ok(kill(daemon_pid, signal));
	if (signal != SIGCONT)
		await(waitpid(daemon_pid, &status, WNOHANG | WUNTRACED) == daemon_pid);
	if (signal != SIGCONT && !WIFSTOPPED(status))
		daemon_pid = 0;
	return status;
}

void daemon_signal(int signal)
{
	int status = signal_and_wait(signal);

	if ((signal == SIGTERM || signal == 0) && status != 0)
		failf("gpudxd ended with wait status %#x", status);
}

static void stop(void)
{
	if (daemon_pid)
		daemon_signal(SIGCONT);
	gpudx_disconnect(tenant);
	tenant = NULL;
	if (daemon_pid)
		daemon_signal(SIGTERM);
}

void daemon_restart(unsigned workers, void (*prepare)(void))
{
	stop();
	start(workers, prepare);
}

void hide_socket_option(uint32_t level, uint32_t option)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setsockopt, 0, 5),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, level, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, option, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOPROTOOPT),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
		_exit(126);
}

int daemon_setup(void **state)
{
	(void)state;
	/* The same path for every test: setenv() is not safe once there are threads. */
	if (!daemon_folder[0]) {
		strcpy(daemon_folder, "/tmp/gpudx-test-XXXXXX");
		assert_non_null(mkdtemp(daemon_folder));
		snprintf(daemon_socket, sizeof(daemon_socket), "%s/gpudxd.sock", daemon_folder);
		setenv("GPUDX_SOCKET", daemon_socket, 1);
	}
	assert_true(mkdir(daemon_folder, 0700) == 0 || errno == EEXIST);
	start(1, NULL);
	return 0;
}

static int remove_one(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	(void)st, (void)type, (void)walk;
	return remove(path);
}

int daemon_teardown(void **state)
{
	(void)state;
	udp_close_all();
	stop();
	return nftw(daemon_folder, remove_one, 2, FTW_DEPTH | FTW_PHYS);
}

Gpudx__V1__Reply *daemon_ask(Gpudx__V1__Request request, Gpudx__V1__Reply__KindCase expected)
{
	__attribute__((cleanup(rpc_close))) struct rpc rpc;
	Gpudx__V1__Reply *reply;
	struct error error;

	if (rpc_connect(&rpc, NULL, &error) < 0 ||
	    rpc_call(&rpc, &request, expected, &reply, NULL, &error) < 0)
		failf("%s", error.message);
	return reply;
}

struct usage daemon_usage(void)
{
	autoreply Gpudx__V1__Reply *reply =
		daemon_ask(REQUEST(GET_STATUS, .get_status = MESSAGE(Empty, empty)),
			   GPUDX__V1__REPLY__KIND_STATUS);
	const Gpudx__V1__Status *s = reply->status;

	return (struct usage){ s->tenants, s->queues, s->regions, s->host_bytes, s->gpu_bytes };
}

unsigned holdings_of(pid_t pid)
{
	char path[64], line[512];
	unsigned count = 0;
	FILE *maps;
	DIR *fds;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	assert_non_null(fds = opendir(path));
	while (readdir(fds))
		count++;
	closedir(fds);

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	assert_non_null(maps = fopen(path, "re"));
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "memfd:") != NULL;
	fclose(maps);
	return count;
}

void daemon_evict(const char *name)
{
	autoreply Gpudx__V1__Reply *list =
		daemon_ask(REQUEST(LIST_TENANTS, .list_tenants = MESSAGE(Page, page)),
			   GPUDX__V1__REPLY__KIND_TENANTS);
	Gpudx__V1__Reply *done;
	uint64_t id = 0;

	for (size_t i = 0; i < list->tenants->n_tenants; i++)
		if (strcmp(list->tenants->tenants[i]->name, name) == 0)
			id = list->tenants->tenants[i]->id;
	done = daemon_ask(REQUEST(EVICT, .evict = MESSAGE(Id, id, .id = id)),
			  GPUDX__V1__REPLY__KIND_DONE);
	reply_free(&done);
}

struct gpudx_queue *open_rx(const char *url, const struct gpudx_queue_options *options)
{
	struct gpudx_queue *q;

	assert_ok(gpudx_rx_open(tenant, url, options, &q));
	return q;
}

struct gpudx_queue *open_tx(const char *url, const struct gpudx_queue_options *options)
{
	struct gpudx_queue *q;

	assert_ok(gpudx_tx_open(tenant, url, options, &q));
	return q;
}

struct gpudx_queue_info info_of(const struct gpudx_queue *q)
{
	struct gpudx_queue_info info = { .size = sizeof(info) };

	assert_ok(gpudx_queue_get_info(q, &info));
	return info;
}

struct gpudx_queue_stats stats_of(struct gpudx_queue *q)
{
	struct gpudx_queue_stats stats = { .size = sizeof(stats) };

	assert_ok(gpudx_queue_get_stats(q, &stats));
	assert_int_equal(stats.dropped, stats.dropped_ring_full + stats.dropped_kernel +
						stats.dropped_too_large +
						stats.dropped_unreachable + stats.dropped_refused);
	return stats;
}

struct gpudx_descriptor descriptor_of(const struct gpudx_queue *q)
{
	struct gpudx_descriptor descriptor;

	assert_ok(gpudx_queue_get_descriptor(q, GPUDX_DESCRIPTOR_VERSION, &descriptor));
	return descriptor;
}

struct gpudx_queue_stats await_offered(struct gpudx_queue *q, uint64_t offered)
{
	uint64_t deadline = gpudx_now() + PATIENCE;
	struct gpudx_queue_stats s = stats_of(q);

	for (; s.packets + s.dropped < offered && gpudx_now() < deadline; s = stats_of(q))
		usleep(200);
	if (s.packets + s.dropped != offered)
		failf("%" PRIu64 " offered, but %" PRIu64 " passed and %" PRIu64 " dropped",
		      offered, s.packets, s.dropped);
	return s;
}
