/* What the driver `xdp` needs, if the daemon has loaded it. */
#include <ctype.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>

#include "doctor/files.h"

#define DROP_IN "link /usr/share/gpudx/xdp.conf into /etc/systemd/system/gpudxd.service.d"

static bool has(uint64_t held, int capability)
{
	return held >> capability & 1;
}

static void check_privileges(struct doctor *d)
{
	struct text text;
	uint64_t held =
		strtoull(read_field(d, PATH("%s/status", d->daemon), "CapEff:", &text), NULL, 16);
	bool admin = has(held, CAP_SYS_ADMIN);
	char missing[64];

	snprintf(missing, sizeof(missing), "%s%s%s%s",
		 admin || has(held, CAP_BPF) ? "" : " CAP_BPF",
		 admin || has(held, CAP_PERFMON) ? "" : " CAP_PERFMON",
		 has(held, CAP_NET_ADMIN) ? "" : " CAP_NET_ADMIN",
		 has(held, CAP_NET_RAW) ? "" : " CAP_NET_RAW");
	if (*missing)
		report(d, PROBLEM, DROP_IN, "the daemon lacks%s", missing);
	else
		report(d, OK, NULL, "the daemon has the capabilities for AF_XDP");

	read_field(d, PATH("%s/limits", d->daemon), "Max locked memory", &text);
	if (!has(held, CAP_IPC_LOCK) && isdigit((unsigned char)*text.s))
		report(d, WARNING, "LimitMEMLOCK=infinity, or ulimit -l unlimited",
		       "the daemon may lock %llu MiB, and a hardware queue takes 10 by default",
		       strtoull(text.s, NULL, 10) >> 20);
}

void xdp_doctor(struct doctor *d)
{
	if (!daemon_maps(d, "/xdp.so"))
		return;
	about(d, "xdp", "");
	if (!mentions(d, PATH("%s/net/protocols", d->daemon), "XDP "))
		report(d, PROBLEM, "use a kernel with CONFIG_XDP_SOCKETS, or driver = socket",
		       "this kernel has no AF_XDP");
	check_privileges(d);
}
