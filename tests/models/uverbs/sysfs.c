/* The files by which libibverbs finds the devices, in a temporary folder. */
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/models/uverbs/kernel.h"

static char root[128];
static pid_t maker;

/* Only named here, since most processes that inherit the preload never look for a device. */
__attribute__((constructor)) static void name_root(void)
{
	const char *folder = getenv("TMPDIR");
	unsigned long long tag;

	if (getrandom(&tag, sizeof(tag), 0) != sizeof(tag))
		uverbs_abort("cannot name its sysfs: %s", strerror(errno));
	snprintf(root, sizeof(root), "%s/gpudx-sysfs-%llx",
		 folder && strlen(folder) < sizeof(root) - 32 ? folder : "/tmp", tag);
	setenv("SYSFS_PATH", root, 1);
}

__attribute__((format(printf, 3, 4))) static void put(const char *folder, const char *name,
						      const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	FILE *file;

	snprintf(path, sizeof(path), "%s/class/%s/%s", root, folder, name);
	for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
	file = fopen(path, "we");
	if (!file)
		uverbs_abort("cannot write %s: %s", path, strerror(errno));
	va_start(arguments, format);
	vfprintf(file, format, arguments);
	va_end(arguments);
	fclose(file);
}

/* libfabric reads a device's PCI address from where this link leads. */
static void link_function(const char *folder, unsigned number)
{
	char function[32], path[PATH_MAX];

	snprintf(function, sizeof(function), "0000:00:%02x.0", number + 1);
	put(function, "driver/name", "%s\n", uverbs_nic.name);
	snprintf(function, sizeof(function), "../../0000:00:%02x.0", number + 1);
	snprintf(path, sizeof(path), "%s/class/%s/device", root, folder);
	if (symlink(function, path) < 0)
		uverbs_abort("cannot make %s: %s", path, strerror(errno));
}

static void make(void)
{
	const struct uverbs_nic *nic = &uverbs_nic;
	char folder[64];

	if (mkdir(root, 0755) < 0)
		uverbs_abort("cannot make %s: %s", root, strerror(errno));
	maker = getpid();
	put("infiniband_verbs", "abi_version", "%d\n", IB_USER_VERBS_ABI_VERSION);
	for (unsigned i = 0; i < UVERBS_DEVICES; i++) {
		snprintf(folder, sizeof(folder), "infiniband_verbs/uverbs%u", i);
		put(folder, "ibdev", "%s_%u\n", nic->name, i);
		put(folder, "dev", "%d:%u\n", UVERBS_MAJOR, UVERBS_FIRST_MINOR + i);
		put(folder, "abi_version", "%u\n", nic->abi_version);

		snprintf(folder, sizeof(folder), "infiniband/%s_%u", nic->name, i);
		put(folder, "node_type", "%u\n", nic->node_type);
		put(folder, "node_guid", "0000:00ff:fe00:%04x\n", i + 1);
		put(folder, "ports/1/pkeys/0", "0xffff\n");
		link_function(folder, i);
		put(folder, "device/numa_node", "-1\n");
		put(folder, "device/vendor", "0x%04x\n", nic->pci_vendor);
		put(folder, "device/device", "0x%04x\n", nic->pci_device);
		put(folder, "device/modalias", "pci:v%08Xd%08Xsv00000000sd00000000bc02sc00i00\n",
		    nic->pci_vendor, nic->pci_device);
	}
}

void sysfs_make(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

__attribute__((destructor)) static void remove_root(void)
{
	if (maker == getpid())
		nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}
