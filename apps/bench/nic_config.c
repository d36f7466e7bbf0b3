#include "nic_config.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "ini/outline.h"

static bool keep(char *to, size_t room, const char *value)
{
	return (size_t)snprintf(to, room, "%s", value) < room;
}

static void find_ipv4(const char *list, in_addr_t *ret)
{
	for (char word[INET6_ADDRSTRLEN]; *(list += strspn(list, ", \"'"));
	     list += strcspn(list, ", ")) {
		snprintf(word, sizeof(word), "%.*s", (int)strcspn(list, "/, \"'"), list);
		if (inet_pton(AF_INET, word, ret) == 1)
			return;
	}
}

/* The case chooses the worker's CPU, and whether to steer. The daemon judges the values. */
static bool take_key(struct nic_device *device, const char *key, const char *value)
{
	size_t used = strlen(device->others), room = sizeof(device->others) - used;

	if (strcmp(key, "driver") == 0 || strcmp(key, "cpus") == 0)
		return true;
	if (strcmp(key, "port") == 0)
		return keep(device->port, sizeof(device->port), value);
	if (strcmp(key, "interface") == 0)
		return keep(device->interface, sizeof(device->interface), value);
	if (strcmp(key, "eal") == 0)
		return keep(device->eal, sizeof(device->eal), value);
	if (strcmp(key, "steering") == 0)
		return keep(device->steering, sizeof(device->steering), value);
	if (strcmp(key, "address") == 0)
		find_ipv4(value, &device->address);
	if (strcmp(key, "mtu") == 0)
		device->mtu = (uint32_t)strtoul(value, NULL, 10);
	return (size_t)snprintf(device->others + used, room, "%s = %s\n", key, value) < room;
}

void nic_device_read(struct nic_device *device, const char *path)
{
	struct outline_device found = { 0 };
	char why[512];

	*device = (struct nic_device){ 0 };
	if (outline_read(path, "dpdk", &found, 1, why, sizeof(why)) < 0)
		fail("%s", why);
	for (unsigned i = 0; i < found.count; i++)
		if (!take_key(device, found.lines[i].key, found.lines[i].value))
			fail("%s: the value of '%s' is too long", path, found.lines[i].key);
	if (!*device->port || !*device->interface)
		fail("%s has no device with 'driver = dpdk', a port and an interface", path);
}
