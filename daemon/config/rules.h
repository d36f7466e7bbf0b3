/* What a [user] or [group] section can say. Plain data. */
#pragma once

#include "dataplane/destinations.h"

#define UNLIMITED UINT64_MAX
#define MAX_PORT_RANGES 64
#define MAX_DEVICES 32 /* `kernel` and `local` aside */
#define DEVICE_NAME_ROOM 32
#define SECTION_ROOM 80

/* Each but the last is a key. */
enum rule {
	RULE_QUEUES,
	RULE_HOST_MEMORY, /* bytes */
	RULE_GPU_MEMORY,  /* bytes */
	RULE_CONNECTIONS,
	RULE_SEND_RATE, /* payload bytes a second; never 0 */
	RULE_PORTS,
	RULE_DESTINATIONS,
	RULE_DEVICES,
	RULE_FANOUT_PORTS,
	RULE_RAW_DEVICES,
	RULE_ADMISSION, /* no section names the user or a group of theirs */
	RULES,
};

/* The rules that are one number come first. */
#define RULE_LIMITS RULE_PORTS

/* "queues", "host_memory" and so on: the key, and the label of a metric. */
extern const char *const rule_names[RULES];

struct port_range {
	uint16_t first, last;
};

struct ports {
	uint32_t count;
	struct port_range list[MAX_PORT_RANGES];
};

struct device_names {
	bool any;
	uint32_t count;
	char list[MAX_DEVICES + 2][DEVICE_NAME_ROOM];
};

struct rules {
	uint64_t limit[RULE_LIMITS]; /* or UNLIMITED */
	struct ports ports, fanout_ports;
	struct destinations destinations;
	struct device_names devices, raw_devices;
};
