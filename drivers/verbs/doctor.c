/* What `udp = on` needs, if the daemon has loaded the driver `verbs`. RMA needs none of it. */
#include <linux/capability.h>
#include <string.h>

#include "doctor/files.h"

#define DROP_IN "link /usr/share/gpudx/verbs.conf into /etc/systemd/system/gpudxd.service.d"
#define MLX4_STEERING "/sys/module/mlx4_core/parameters/log_num_mgm_entry_size"

static bool has_ethernet(const struct doctor *d, const char *device)
{
	autofolder struct folder ports =
		read_folder(d, PATH("/sys/class/infiniband/%s/ports", device));
	struct text layer;

	for (int i = 0; i < ports.count; i++) {
		read_text(d,
			  PATH("/sys/class/infiniband/%s/ports/%s/link_layer", device,
			       ports.entries[i]->d_name),
			  &layer);
		if (strcmp(layer.s, "Ethernet") == 0)
			return true;
	}
	return false;
}

static void check_device(struct doctor *d, const char *device)
{
	struct text link, steering;
	const char *driver = rdma_driver(d, device, &link);

	about(d, "verbs", device);
	if (!has_ethernet(d, device))
		report(d, NOTE, "a ConnectX changes over with mlxconfig's LINK_TYPE_P1",
		       "it has no Ethernet port, so serves RMA but not udp = on");
	else if (strcmp(driver, "mlx5_core") == 0)
		report(d, OK, NULL,
		       "it has raw packet queue pairs and flow steering, and takes dma-bufs");
	else if (strcmp(driver, "mlx4_core") != 0)
		report(d, NOTE, "for packets, try driver = xdp",
		       "it is not known to have the raw packet queue pairs that udp = on needs");
	else if (*read_text(d, MLX4_STEERING, &steering) != '-')
		report(d, NOTE, "modprobe mlx4_core log_num_mgm_entry_size=-1",
		       "flow steering is off, and udp = on needs it");
	else
		report(d, NOTE, "load nvidia-peermem", "it steers flows, but takes no dma-buf");
}

void verbs_doctor(struct doctor *d)
{
	autofolder struct folder devices = read_folder(d, "/sys/class/infiniband");
	bool raw, admin;

	if (!daemon_maps(d, "/verbs.so"))
		return;
	for (int i = 0; i < devices.count; i++)
		check_device(d, devices.entries[i]->d_name);
	raw = is_capable(d, d->daemon, CAP_NET_RAW);
	admin = is_capable(d, d->daemon, CAP_NET_ADMIN);
	about(d, "verbs", "");
	if (raw && admin)
		report(d, OK, NULL, "the daemon has the capabilities for udp = on");
	else
		report(d, NOTE, DROP_IN, "for udp = on, the daemon lacks%s%s",
		       admin ? "" : " CAP_NET_ADMIN", raw ? "" : " CAP_NET_RAW");
}
