/* vm-sandbox NODE does what libcuda and the workers do at start-up, and fails if it may not. */
#include <err.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void must_open(const char *path, int flags)
{
	int fd = open(path, flags | O_NOCTTY);

	if (fd < 0)
		err(1, "%s", path);
	close(fd);
}

int main(int argc, char **argv)
{
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned long nodes = 1;
	cpu_set_t cpus;
	int policy;

	if (argc != 2)
		errx(2, "takes a device node");
	must_open(argv[1], O_RDWR);
	must_open("/proc/devices", O_RDONLY);
	must_open("/proc/driver", O_RDONLY);
	must_open("/proc/modules", O_RDONLY);
	must_open("/proc/thread-self/comm", O_WRONLY);
	must_open("/sys/devices/system/node/node0/cpumap", O_RDONLY);
	if (syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0) < 0 ||
	    syscall(SYS_mbind, page, 4096, MPOL_PREFERRED, &nodes, 64, 0) < 0)
		err(1, "NUMA policy");
	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0 ||
	    sched_setaffinity(0, sizeof(cpus), &cpus) < 0)
		err(1, "CPU affinity");
	if (mprotect(page, 4096, PROT_READ | PROT_EXEC) < 0 || memfd_create("probe", 0) < 0)
		err(1, "memory");
	if (access("/var/tmp", W_OK) == 0)
		errx(1, "this is not the sandbox, whose file systems are read-only");
	return 0;
}
