/* What the driver `efa` needs, if the daemon has loaded it. */
#include <string.h>

#include "doctor/files.h"

#define FIRST_INTERFACE 4 /* libefa.so.1.4 came with rdma-core 59 */

static void check_devices(struct doctor *d)
{
	autofolder struct folder devices = read_folder(d, "/sys/class/infiniband");
	struct text link;
	int count = 0;

	for (int i = 0; i < devices.count; i++)
		count += strcmp(rdma_driver(d, devices.entries[i]->d_name, &link), "efa") == 0;
	if (count)
		report(d, OK, NULL, "the kernel has %d EFA device%s", count, count > 1 ? "s" : "");
	else
		report(d, PROBLEM, "attach an EFA interface to the instance, and modprobe efa",
		       "the kernel has no EFA device");
}

static void check_library(struct doctor *d)
{
	for (int minor = 0; minor < FIRST_INTERFACE; minor++) {
		if (daemon_maps(d, PATH("/libefa.so.1.%d.", minor))) {
			report(d, WARNING, "install rdma-core 59 or later, and restart gpudxd",
			       "libefa is too old, so the driver fabric stands in and stages GPU "
			       "memory");
			return;
		}
	}
}

void efa_doctor(struct doctor *d)
{
	if (!daemon_maps(d, "/efa.so"))
		return;
	about(d, "efa", "");
	check_devices(d);
	check_library(d);
	if (exists(d, "/proc/driver/nvidia/params") &&
	    !mentions(d, "/proc/driver/nvidia/params", "PeerMappingOverride=1"))
		report(d, NOTE,
		       "give the module nvidia NVreg_RegistryDwords=\"PeerMappingOverride=1;\"",
		       "with doorbell = gpu, tenants other than root cannot map the NIC's rings");
}
