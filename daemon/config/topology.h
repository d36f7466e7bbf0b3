/* CPUs and NUMA nodes, and where workers go among them. `sysfs` is "/sys" outside tests. */
#pragma once

#include "daemon/config/config.h"

#define MAX_NODES 64
#define NO_NODE (-1)
#define CPU_LIST_ROOM 128

/* Without NUMA, every set is empty. */
struct topology {
	cpu_set_t node_cpus[MAX_NODES];
};

struct worker_place {
	cpu_set_t cpus; /* never empty */
	int node;       /* the one that has all of `cpus`, or NO_NODE */
};

struct worker_plan {
	uint32_t count;
	struct worker_place places[CONFIG_MAX_WORKERS];
};

struct worker_request {
	const struct config_workers *workers;
	const char *device;       /* a configured device's name, or NULL for [daemon] */
	int node;                 /* the device's, or NO_NODE */
	const cpu_set_t *allowed; /* from sched_getaffinity() */
};

/* Reads "2-5,8". An empty list is a valid one. */
int cpu_list_parse(const char *text, cpu_set_t *ret, struct error *error);

/* Returns `text`, which ends in "..." if the list does not fit. */
const char *cpu_list_format(const cpu_set_t *cpus, char text[CPU_LIST_ROOM]);

void topology_read(const char *sysfs, struct topology *ret);

/* These give NO_NODE if there is none, as for a virtual interface. */
int topology_interface_node(const char *sysfs, const char *interface);
int topology_cpu_node(const struct topology *topology, unsigned cpu);

/*
 * Listed CPUs are pinned one a worker, in turn if there are more workers. Otherwise a worker may
 * use any allowed CPU of the device's node; with no such node, workers are spread over the nodes.
 * The count defaults to one for each listed CPU; with no list, to 1 for a device, and for [daemon]
 * to half the allowed CPUs, 16 at most. Fails with -EINVAL if a listed CPU is not allowed.
 */
int topology_plan(const struct topology *topology, const struct worker_request *request,
		  struct worker_plan *ret, struct error *error);
