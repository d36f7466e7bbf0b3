/* What the driver `dpdk` needs, if the daemon has loaded it. */
#include <ctype.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>

#include "doctor/pci.h"

#define DROP_IN "link /usr/share/gpudx/dpdk.conf into /etc/systemd/system/gpudxd.service.d"

static void check_libraries(struct doctor *d)
{
	if (!daemon_maps(d, "/librte_mempool_ring.so") || !daemon_maps(d, "/librte_net_"))
		report(d, PROBLEM, "install dpdk and the librte-net package for the NIC",
		       "DPDK has not loaded its drivers; the daemon's log may say why");
}

static void check_privileges(struct doctor *d)
{
	bool admin = is_capable(d, d->daemon, CAP_NET_ADMIN),
	     raw = is_capable(d, d->daemon, CAP_NET_RAW);
	struct text text;

	if (!admin || !raw)
		report(d, admin ? WARNING : PROBLEM, DROP_IN, "the daemon lacks%s%s",
		       admin ? "" : " CAP_NET_ADMIN", raw ? "" : " CAP_NET_RAW");
	else
		report(d, OK, NULL, "the daemon has the capabilities for DPDK");

	read_field(d, PATH("%s/limits", d->daemon), "Max locked memory", &text);
	if (!is_capable(d, d->daemon, CAP_IPC_LOCK) && isdigit((unsigned char)*text.s))
		report(d, WARNING, "LimitMEMLOCK=infinity, or ulimit -l unlimited",
		       "the daemon may lock %llu MiB, and a NIC pins all of DPDK's memory",
		       strtoull(text.s, NULL, 10) >> 20);
	if (!exists(d, "/dev/net/tun"))
		report(d, WARNING, "modprobe tun",
		       "there is no /dev/net/tun, so a port that DPDK owns can have no TAP");
}

static void check_hugepages(struct doctor *d)
{
	struct text text;

	if (strtoull(read_field(d, "/proc/meminfo", "Hugetlb:", &text), NULL, 10) < 64 * KiB)
		report(d, WARNING, "sysctl vm.nr_hugepages=256, and restart the daemon",
		       "under 64 MiB of hugepages are reserved, so DPDK's buffers lie in small "
		       "pages");
	else
		report(d, OK, NULL, "%llu MiB of hugepages are reserved",
		       strtoull(text.s, NULL, 10) >> 10);
}

static const char *last_part(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

/* Returns whether DPDK is meant to have it. */
static bool check_binding(struct doctor *d, const char *address)
{
	struct text driver_path, group_path, name;
	const char *driver = last_part(resolve(d, PCI_FILE(address, "driver"), &driver_path));
	const char *group = last_part(resolve(d, PCI_FILE(address, "iommu_group"), &group_path));

	about(d, "dpdk", PATH("NIC %s", address));
	if (strstr(driver, "uio"))
		report(d, PROBLEM, PATH("dpdk-devbind.py --bind vfio-pci %s", address),
		       "it is bound to %s, which lets it go on writing memory after a crash",
		       driver);
	else if (strcmp(driver, "vfio-pci") != 0)
		return strncmp(driver, "mlx", 3) == 0;
	else if (!*group ||
		 strstr(read_text(d, PCI_FILE(address, "iommu_group/name"), &name), "noiommu"))
		report(d, WARNING,
		       "turn the IOMMU on in the firmware, and boot with intel_iommu=on",
		       "it has no IOMMU, so the daemon needs CAP_SYS_RAWIO, CAP_SYS_ADMIN and "
		       "hugepages, and every queue is staged");
	else if (!daemon_maps(d, "[vfio-device]") && !daemon_maps(d, "/dev/vfio/"))
		report(d, WARNING, PATH("let the daemon's user own /dev/vfio/%s", group),
		       "it is bound to vfio-pci, but the daemon has opened no such device");
	else
		report(d, OK, NULL, "it is bound to vfio-pci, in IOMMU group %s", group);
	return true;
}

void dpdk_doctor(struct doctor *d)
{
	autofolder struct folder all = read_folder(d, "/sys/bus/pci/devices");
	bool any = false;

	if (!daemon_maps(d, "/dpdk.so"))
		return;
	d->uses_reserved_pages = true;
	/* Not the list of cards, which leaves out virtual functions. */
	for (int i = 0; i < all.count; i++)
		if (read_number(d, PCI_FILE(all.entries[i]->d_name, "class")) / 0x10000 ==
		    CLASS_NETWORK)
			any |= check_binding(d, all.entries[i]->d_name);
	about(d, "dpdk", "");
	if (!any)
		report(d, NOTE, "dpdk-devbind.py --bind vfio-pci ADDRESS",
		       "no NIC is bound to vfio-pci or is a ConnectX, so only virtual ports open");
	check_libraries(d);
	check_privileges(d);
	check_hugepages(d);
}
