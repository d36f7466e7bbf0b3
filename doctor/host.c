/* The kernel's settings for memory and sockets. */
#include <linux/capability.h>
#include <string.h>

#include "doctor/pci.h"

/* What the socket driver asks for. */
#define RECEIVE_BUFFER (32 * MiB)
#define SEND_BUFFER (4 * MiB)

#define JUMBO_MTU 9000
#define THP "/sys/kernel/mm/transparent_hugepage"

static void check_numa(struct doctor *d, const struct pci_list *pci)
{
	struct text text;

	about(d, "numa", "");
	/* A list such as "0" or "0-3"; a kernel without NUMA has none. */
	if (!strpbrk(read_text(d, "/sys/devices/system/node/online", &text), ",-")) {
		report(d, OK, NULL, "one node");
		return;
	}
	if (read_number(d, "/proc/sys/kernel/numa_balancing") > 0)
		report(d, NOTE, "sysctl kernel.numa_balancing=0",
		       "automatic balancing unmaps pages to sample them, which adds jitter");
	for_each_card(card, pci) {
		about(d, "numa", card->label);
		if (card->node < 0)
			report(d, WARNING,
			       "update the firmware, or set cpus in gpudxd.conf by hand",
			       "the firmware gives it no node, so workers cannot be put near it");
		else
			report(d, OK, NULL, "node %jd, near CPUs %.200s", card->node,
			       read_text(d, PCI_FILE(card->address, "local_cpulist"), &text));
	}
}

/* The word in brackets of "always [advise] never", or "". */
static const char *read_choice(const struct doctor *d, const char *path, struct text *text)
{
	char *open = strchr(read_text(d, path, text), '['),
	     *close = open ? strchr(open, ']') : NULL;

	if (!close)
		return "";
	*close = '\0';
	return open + 1;
}

static void check_huge_pages(struct doctor *d)
{
	struct text all, one, total, unused;
	const char *path = THP "/shmem_enabled", *mode = read_choice(d, path, &all);
	const char *sized = PATH(THP "/hugepages-%jdkB/shmem_enabled",
				 read_number(d, THP "/hpage_pmd_size") / 1024);
	const char *sized_mode = read_choice(d, sized, &one);

	/* From Linux 6.11 each page size has a setting of its own, which only "deny" overrules. */
	if (sized_mode[0] && strcmp(sized_mode, "inherit") != 0 && strcmp(mode, "deny") != 0) {
		path = sized;
		mode = sized_mode;
	}
	about(d, "hugepages", "");
	if (!mode[0])
		report(d, NOTE, "use a kernel with CONFIG_TRANSPARENT_HUGEPAGE",
		       "no transparent huge pages show, so rings are made of small pages");
	else if (strcmp(mode, "never") == 0 || strcmp(mode, "deny") == 0)
		report(d, WARNING, PATH("echo advise > %s", path),
		       "shmem_enabled is %s, so rings are made of small pages: slower to open, "
		       "with "
		       "more TLB misses",
		       mode);
	else
		report(d, OK, NULL, "shmem_enabled is %.32s, so rings get huge pages", mode);

	if (strtol(read_field(d, "/proc/meminfo", "HugePages_Total:", &total), NULL, 10) > 0 &&
	    !d->uses_reserved_pages)
		report(d, NOTE, "unless another program needs them: sysctl vm.nr_hugepages=0",
		       "%.20s are reserved and %.20s of those free, but rings do not draw on them",
		       total.s, read_field(d, "/proc/meminfo", "HugePages_Free:", &unused));
}

static void check_memlock(struct doctor *d)
{
	const char *process = d->daemon[0] ? d->daemon : "/proc/self";
	struct text text;
	const char *soft = read_field(d, PATH("%s/limits", process), "Max locked memory", &text);
	uint64_t bytes = strtoull(soft, NULL, 10);

	about(d, "memlock", d->daemon[0] ? "the daemon" : "this process");
	if (strncmp(soft, "unlimited", strlen("unlimited")) == 0)
		report(d, OK, NULL, "unlimited");
	else if (is_capable(d, process, CAP_IPC_LOCK))
		report(d, OK, NULL, "CAP_IPC_LOCK lifts the limit");
	else if (*soft < '0' || *soft > '9')
		report(d, NOTE, "see ulimit -l", "the limit cannot be read");
	else if (bytes >= GiB)
		report(d, OK, NULL, "%ju GiB", bytes / GiB);
	else
		report(d, NOTE, "set LimitMEMLOCK=infinity in the unit, or raise ulimit -l",
		       "%ju KiB: enough for sockets, but not to pin rings for a NIC", bytes / KiB);
}

static void check_buffer(struct doctor *d, const char *name, uint64_t wanted, const char *harm)
{
	int64_t limit = read_number(d, PATH("/proc/sys/net/core/%s", name));

	about(d, "buffers", PATH("net.core.%s", name));
	if (limit >= (int64_t)wanted)
		report(d, OK, NULL, "%jd allows the %ju MiB that the daemon wants", limit,
		       wanted / MiB);
	else if (d->daemon[0] && is_capable(d, d->daemon, CAP_NET_ADMIN))
		report(d, OK, NULL, "CAP_NET_ADMIN lets the daemon exceed it");
	else if (limit < 0)
		report(d, NOTE, "run this outside any container", "it cannot be read");
	else
		report(d, WARNING, PATH("sysctl net.core.%s=%ju", name, wanted),
		       "%jd is under the %ju MiB that the daemon asks for, so without "
		       "CAP_NET_ADMIN %s",
		       limit, wanted / MiB, harm);
}

#define NET_FILE(interface, name) PATH("/sys/class/net/%s/%s", interface, name)

static void check_mtu(struct doctor *d)
{
	autofolder struct folder interfaces = read_folder(d, "/sys/class/net");

	for (int i = 0; i < interfaces.count; i++) {
		const char *name = interfaces.entries[i]->d_name;
		int64_t mtu = read_number(d, NET_FILE(name, "mtu"));
		struct text state;

		/* Loopback, bridges and tunnels have no device. */
		if (!exists(d, NET_FILE(name, "device")) || mtu < 0)
			continue;
		about(d, "mtu", name);
		if (strcmp(read_text(d, NET_FILE(name, "operstate"), &state), "down") == 0)
			report(d, NOTE, "if it is needed, check its cable and bring it up",
			       "%jd, but the link is down", mtu);
		else if (mtu < JUMBO_MTU)
			report(d, NOTE,
			       PATH("if the whole network allows it: ip link set %s mtu %d", name,
				    JUMBO_MTU),
			       "%jd, and jumbo frames would carry the same bytes in fewer packets",
			       mtu);
		else
			report(d, OK, NULL, "%jd", mtu);
	}
}

void check_host(struct doctor *d, const struct pci_list *pci)
{
	check_numa(d, pci);
	check_huge_pages(d);
	check_memlock(d);
	check_buffer(d, "rmem_max", RECEIVE_BUFFER, "bursts are lost");
	check_buffer(d, "wmem_max", SEND_BUFFER, "senders stall sooner");
	check_mtu(d);
}
