/* What kernels need in order to post to a ConnectX, if the daemon has loaded the driver `mlx5`. */
#include <string.h>

#include "doctor/files.h"

#define OVERRIDE "options nvidia NVreg_RegistryDwords=\"PeerMappingOverride=1;\""

static bool is_connectx(const struct doctor *d, const char *device)
{
	struct text link;

	return strncmp(rdma_driver(d, device, &link), "mlx5_core", strlen("mlx5_core")) == 0;
}

/* A BlueField-3, a ConnectX-7 or a ConnectX-8. */
static void check_dpa(struct doctor *d, int64_t id)
{
	if (id != 0xa2dc && id != 0x1021 && id != 0x1023)
		return;
	if (daemon_maps(d, "/libflexio."))
		report(d, OK, NULL, "it has a DPA, and the daemon has FlexIO for doorbell = dpa");
	else if (id == 0xa2dc)
		report(d, NOTE, "install DOCA, and build with -Ddpa=enabled",
		       "it has a DPA, but the daemon lacks FlexIO for doorbell = dpa");
}

/* Only opening a device would tell whether its firmware allows DEVX, as a queue does. */
static unsigned check_devices(struct doctor *d)
{
	autofolder struct folder devices = read_folder(d, "/sys/class/infiniband");
	unsigned count = 0;

	for (int i = 0; i < devices.count; i++) {
		const char *device = devices.entries[i]->d_name;
		struct text firmware;
		int64_t id;

		if (!is_connectx(d, device))
			continue;
		count++;
		about(d, "mlx5", device);
		id = read_number(d, PATH("/sys/class/infiniband/%s/device/device", device));
		read_text(d, PATH("/sys/class/infiniband/%s/fw_ver", device), &firmware);
		if (id == 0x1011 || id == 0x1012)
			report(d, WARNING, "use driver = verbs for it", "a Connect-IB has no DEVX");
		else
			report(d, OK, NULL, "its driver has DEVX; firmware %.32s", firmware.s);
		check_dpa(d, id);
	}
	return count;
}

static void check_kernel(struct doctor *d)
{
	struct text release;
	char *rest;
	long major = strtol(read_text(d, "/proc/sys/kernel/osrelease", &release), &rest, 10);
	long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;

	if (major > 6 || (major == 6 && minor >= 1))
		report(d, OK, NULL, "the kernel takes a GPU's dma-buf for regions and raw queues");
	else if (exists(d, "/sys/module/nvidia_peermem"))
		report(d, OK, NULL, "nvidia-peermem serves regions and raw queues in GPU memory");
	else if (major > 0)
		report(d, WARNING, "load nvidia-peermem, or use Linux 6.1 or later",
		       "Linux %ld.%ld takes no dma-buf for raw queues, which will lie in host "
		       "memory",
		       major, minor);
}

void mlx5_doctor(struct doctor *d)
{
	unsigned count;

	if (!daemon_maps(d, "/mlx5.so"))
		return;
	count = check_devices(d);
	about(d, "mlx5", "");
	if (count == 0) {
		report(d, PROBLEM, "modprobe mlx5_ib, or use driver = verbs",
		       "no RDMA device here is a ConnectX or a BlueField");
		return;
	}
	if (!exists(d, "/proc/driver/nvidia/params"))
		return;
	check_kernel(d);
	if (mentions(d, "/proc/driver/nvidia/params", "PeerMappingOverride=1"))
		report(d, OK, NULL, "GPUs may map the NIC's doorbells");
	else
		report(d, WARNING, "put this in /etc/modprobe.d, and reload the driver: " OVERRIDE,
		       "GPUs may be unable to map the NIC's doorbells; with doorbell = gpu, a "
		       "worker rings for them then");
}
