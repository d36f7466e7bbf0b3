#include "inside.h"

#include <dirent.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

int daemon_main(int argc, char **argv);
int __real_getsockopt(int fd, int level, int option, void *value, socklen_t *size);
int __wrap_getsockopt(int fd, int level, int option, void *value, socklen_t *size);
int __real_ftruncate64(int fd, off_t size);
int __wrap_ftruncate64(int fd, off_t size);

static char folder[] = "/tmp/gpudx-fuzz-XXXXXX", config[64];
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static _Atomic uid_t next_uid;
static sem_t accepted;

int __wrap_getsockopt(int fd, int level, int option, void *value, socklen_t *size)
{
	int r = __real_getsockopt(fd, level, option, value, size);

	if (r == 0 && level == SOL_SOCKET && option == SO_PEERCRED) {
		((struct ucred *)value)->uid = next_uid;
		sem_post(&accepted);
	}
	return r;
}

/* So that a fault in the quotas is a finding, and does not fill the host's memory. */
int __wrap_ftruncate64(int fd, off_t size)
{
	REQUIRE((uint64_t)size <= QUOTA_BYTES);
	return __real_ftruncate64(fd, size);
}

static void isolate(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	autoclose int fd = -1;

	if (unshare(CLONE_NEWNET) < 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0) {
		perror("cannot make a network namespace, so run this as root");
		exit(EXIT_FAILURE);
	}
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	REQUIRE(ioctl(fd, SIOCSIFFLAGS, &loopback) == 0);
	unsetenv("NOTIFY_SOCKET");
	unsetenv("JOURNAL_STREAM");
}

static void write_config(void)
{
	static const unsigned users[] = { 0, ALICE, BOB };
	FILE *file = fopen(config, "w");

	REQUIRE(file);
	fputs("[device near]\ndriver = socket\ninterface = lo\nworkers = 1\n", file);
	for (size_t i = 0; i < ARRAY_SIZE(users); i++)
		fprintf(file,
			"[user %u]\nqueues = %d\nhost_memory = %lu\ngpu_memory = 0\ndevices = any\n"
			"ports = %d-65535\ndestinations = 127.0.0.0/8, [::1], 224.0.0.0/4\n",
			users[i], QUOTA_QUEUES, (unsigned long)QUOTA_BYTES, FIRST_PORT);
	REQUIRE(fclose(file) == 0);
}

static void *run_daemon(void *unused)
{
	char *argv[] = { "gpudxd",         "--config",  config, "--socket",
			 address.sun_path, "--workers", "1",    NULL };

	(void)unused;
	/* It returns after a signal, or if it cannot start. */
	exit(daemon_main(ARRAY_SIZE(argv) - 1, argv));
}

static void clean_up(void)
{
	unlink(config);
	unlink(address.sun_path);
	rmdir(folder);
}

void inside_start(void)
{
	pthread_t thread;

	isolate();
	REQUIRE(mkdtemp(folder) && atexit(clean_up) == 0);
	snprintf(config, sizeof(config), "%s/conf", folder);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", folder);
	write_config();
	sem_init(&accepted, 0, 0);
	REQUIRE(pthread_create(&thread, NULL, run_daemon, NULL) == 0);
}

int inside_connect(uid_t uid)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	REQUIRE(fd >= 0);
	next_uid = uid;
	for (int tries = 0; connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0;
	     tries++) {
		REQUIRE(tries < 20000);
		usleep(1000);
	}
	while (sem_wait(&accepted) < 0)
		;
	return fd;
}

unsigned inside_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	int fd = dir ? dirfd(dir) : -1;
	unsigned count = 0;
	struct stat st;

	REQUIRE(fd >= 0);
	/* The pipes lead to the sanitizer's symbolizer. */
	for (const struct dirent *entry; (entry = readdir(dir));)
		count += fstatat(fd, entry->d_name, &st, 0) == 0 && !S_ISFIFO(st.st_mode);
	closedir(dir);
	return count;
}
