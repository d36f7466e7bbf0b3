/* The configuration file, read and checked. docs/configuration.md describes it. */
#pragma once

#include <sched.h>
#include <sys/types.h>

#include "common/error.h"
#include "daemon/config/rules.h"
#include "drivers/settings.h"
#include "ini/lines.h"

#define CONFIG_MAX_SECTIONS 4096
#define CONFIG_MAX_WORKERS 256
#define DEFAULT_DEVICE "kernel"
#define LOCAL_DEVICE "local"

/* The keys `workers` and `cpus`. topology_plan() takes this. */
struct config_workers {
	uint32_t count; /* 0 if unset */
	cpu_set_t cpus; /* empty if unset */
};

struct config_device {
	char name[DEVICE_NAME_ROOM];
	char driver[32];             /* as config_host.drivers spells it */
	char interface[IF_NAMESIZE]; /* may be empty, or not exist yet */
	bool owns_interface;
	struct config_workers workers;
	struct settings settings;
	uint32_t line;
};

struct config_section {
	char title[SECTION_ROOM]; /* "user alice" */
	bool group;
	id_t id;
	uint32_t line, lines[RULES]; /* 0 for a key that is unset */
	struct rules rules;
};

/* Never changes once made. */
struct config {
	char *path; /* "" from config_default() */
	struct config_workers workers;
	bool has_metrics;
	struct gpudx_address metrics;
	struct port_range picked_ports;

	uint32_t device_count, section_count;
	struct config_device devices[MAX_DEVICES];
	struct config_section *sections;
};

/* What a `struct driver` says of its [device] sections. */
struct driver_syntax {
	const struct driver_key *keys;
	bool owns_interface;
};

/* What a file is checked against. */
struct config_host {
	const char *const *drivers; /* at least one; ends with NULL */
	/* For one of those. It fails if the driver cannot be used. */
	int (*find_driver)(const char *name, struct driver_syntax *ret, struct error *error);
	/* Judges a whole section. Optional. */
	int (*check_device)(const struct config_device *device, struct error *error);

	/* Zero in the rest means this host. These two return 0, -ENOENT, or another -errno. */
	int (*find_user)(const char *name, id_t *ret);
	int (*find_group)(const char *name, id_t *ret);
	struct port_range picked_ports; /* net.ipv4.ip_local_port_range */
};

/*
 * These stop at the first error, which reads "FILE:LINE: cause" and has the code EINVAL unless the
 * file or a name could not be read. They may block on name look-ups; any thread may call them.
 */
int config_load(const char *path, const struct config_host *host, struct config **ret,
		struct error *error);
int config_parse(const char *name, const char *text, size_t size, const struct config_host *host,
		 struct config **ret, struct error *error);

/* What holds with no file. NULL if memory is short. */
struct config *config_default(void);

/* Takes NULL. */
void config_free(struct config *config);

/* Whether the two differ in [daemon] or a [device], which take effect only at a start. */
bool config_needs_restart(const struct config *running, const struct config *loaded);
