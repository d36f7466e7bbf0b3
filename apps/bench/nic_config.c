#include "nic_config.h"

#include <arpa/inet.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

#define MAX_SECTION 64

struct reading {
	struct nic_device *device;
	char section[MAX_SECTION];
};

/* To inih, an indented line would continue the one before. */
static char *next_line(char *line, int room, void *file)
{
	size_t blanks;

	if (!fgets(line, room, file))
		return NULL;
	blanks = strspn(line, " \t");
	return memmove(line, line + blanks, strlen(line + blanks) + 1);
}

static int find_section(void *arg, const char *section, const char *key, const char *value)
{
	struct reading *reading = arg;

	if (!*reading->section && strcasecmp(key, "driver") == 0 && strcasecmp(value, "dpdk") == 0)
		snprintf(reading->section, sizeof(reading->section), "%s", section);
	return true;
}

static bool keep(char *to, size_t room, const char *value)
{
	return (size_t)snprintf(to, room, "%s", value) < room;
}

static void find_ipv4(const char *list, in_addr_t *ret)
{
	for (char word[INET6_ADDRSTRLEN]; *(list += strspn(list, ", \t"));
	     list += strcspn(list, ", \t")) {
		snprintf(word, sizeof(word), "%.*s", (int)strcspn(list, "/, \t"), list);
		if (inet_pton(AF_INET, word, ret) == 1)
			return;
	}
}

/* The case chooses the worker's CPU, and whether to steer. The daemon judges the values. */
static int take_key(void *arg, const char *section, const char *key, const char *value)
{
	const struct reading *reading = arg;
	struct nic_device *device = reading->device;
	size_t used = strlen(device->others), room = sizeof(device->others) - used;

	if (strcmp(section, reading->section) != 0 || strcasecmp(key, "driver") == 0 ||
	    strcasecmp(key, "cpus") == 0)
		return true;
	if (strcasecmp(key, "port") == 0)
		return keep(device->port, sizeof(device->port), value);
	if (strcasecmp(key, "interface") == 0)
		return keep(device->interface, sizeof(device->interface), value);
	if (strcasecmp(key, "eal") == 0)
		return keep(device->eal, sizeof(device->eal), value);
	if (strcasecmp(key, "steering") == 0)
		return keep(device->steering, sizeof(device->steering), value);
	if (strcasecmp(key, "address") == 0)
		find_ipv4(value, &device->address);
	if (strcasecmp(key, "mtu") == 0)
		device->mtu = (uint32_t)strtoul(value, NULL, 10);
	return (size_t)snprintf(device->others + used, room, "%s = %s\n", key, value) < room;
}

static void read_file(const char *path, ini_handler handler, struct reading *reading)
{
	FILE *file = fopen(path, "re");
	int line;

	if (!file)
		fail("cannot read %s: %s", path, strerror(errno));
	line = ini_parse_stream(next_line, file, handler, reading);
	fclose(file);
	if (line)
		fail("%s:%d is too long, or neither a [section] nor KEY = VALUE", path, line);
}

void nic_device_read(struct nic_device *device, const char *path)
{
	struct reading reading = { .device = device };

	*device = (struct nic_device){ 0 };
	read_file(path, find_section, &reading);
	if (*reading.section)
		read_file(path, take_key, &reading);
	if (!*device->port || !*device->interface)
		fail("%s has no device with 'driver = dpdk', a port and an interface", path);
}
