/* The dpdk device that a case runs on. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

struct nic_device {
	char port[256], interface[IF_NAMESIZE], eal[256], steering[16];
	char others[2048]; /* lines for the daemon, as they were written */
	in_addr_t address; /* these two are 0 unless the daemon is to set them */
	uint32_t mtu;
};

/* Takes the first one in a configuration of gpudxd, or fails the case. */
void nic_device_read(struct nic_device *device, const char *path);
