/* RDMA devices, as the drivers `verbs` and `fabric` find them. */
#include <string.h>

#include "doctor/files.h"

#define PORT_FILE(name) PATH("/sys/class/infiniband/%s/ports/%s/" name, device, port)

static void check_port(struct doctor *d, const char *device, const char *port)
{
	struct text state, layer, rate;

	about(d, "rdma", PATH("%s port %s", device, port));
	read_text(d, PORT_FILE("link_layer"), &layer);
	/* Such as "4: ACTIVE". */
	if (strstr(read_text(d, PORT_FILE("state"), &state), ": ACTIVE"))
		report(d, OK, NULL, "%.32s at %.64s", layer.s,
		       read_text(d, PORT_FILE("rate"), &rate));
	else if (strstr(state.s, ": INIT"))
		report(d, WARNING, "start a subnet manager, such as opensm",
		       "the link is up, but nothing has given it an address");
	else
		report(d, NOTE, "if it is needed, check its cable and bring it up",
		       "the port is not active");
}

static void check_nodes(struct doctor *d)
{
	autofolder struct folder nodes = read_folder(d, "/dev/infiniband");

	for (int i = 0; i < nodes.count; i++)
		if (strncmp(nodes.entries[i]->d_name, "uverbs", strlen("uverbs")) == 0)
			return;
	about(d, "rdma", "");
	report(d, WARNING, "modprobe ib_uverbs; give a container /dev/infiniband",
	       "there is no /dev/infiniband/uverbs*, so no process can use the RDMA devices");
}

void check_rdma(struct doctor *d)
{
	autofolder struct folder devices = read_folder(d, "/sys/class/infiniband");

	for (int i = 0; i < devices.count; i++) {
		const char *device = devices.entries[i]->d_name;
		autofolder struct folder ports =
			read_folder(d, PATH("/sys/class/infiniband/%s/ports", device));

		for (int j = 0; j < ports.count; j++)
			check_port(d, device, ports.entries[j]->d_name);
	}
	if (devices.count)
		check_nodes(d);
}
