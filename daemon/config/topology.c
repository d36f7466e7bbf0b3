#include "daemon/config/topology.h"

#include <limits.h>
#include <stdio.h>

#include "common/file.h"
#include "common/text.h"
#include "daemon/config/values.h"
#include "ini/words.h"

#define DEFAULT_MAX_WORKERS 16

int cpu_list_parse(const char *text, cpu_set_t *ret, struct error *error)
{
	autofree char *copy = strdup(text);
	char *rest = copy;
	uint64_t first, last;
	cpu_set_t cpus;

	if (!copy)
		return fail(error, ENOMEM, "out of memory");
	CPU_ZERO(&cpus);
	for (const char *item; (item = word_next(&rest));) {
		if (!value_range(item, CPU_SETSIZE - 1, &first, &last))
			return fail(
				error, EINVAL,
				"'%.40s' is not a CPU from 0 to %d, or a rising range such as 2-5",
				item, CPU_SETSIZE - 1);
		for (uint64_t cpu = first; cpu <= last; cpu++)
			CPU_SET(cpu, &cpus);
	}
	*ret = cpus;
	return 0;
}

const char *cpu_list_format(const cpu_set_t *cpus, char text[CPU_LIST_ROOM])
{
	*text = '\0';
	for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		unsigned first = cpu;

		if (!CPU_ISSET(cpu, cpus))
			continue;
		while (cpu + 1 < CPU_SETSIZE && CPU_ISSET(cpu + 1, cpus))
			cpu++;
		text_append_range(text, CPU_LIST_ROOM, first, cpu);
	}
	return text;
}

static bool read_line(const char *path, char *text, size_t room)
{
	ssize_t size = file_read(path, text, room - 1);

	if (size < 0)
		return false;
	text[size] = '\0';
	*strchrnul(text, '\n') = '\0';
	return true;
}

void topology_read(const char *sysfs, struct topology *ret)
{
	char path[PATH_MAX], text[4096];
	struct error ignored;

	for (unsigned node = 0; node < MAX_NODES; node++) {
		CPU_ZERO(&ret->node_cpus[node]);
		snprintf(path, sizeof(path), "%s/devices/system/node/node%u/cpulist", sysfs, node);
		if (read_line(path, text, sizeof(text)))
			cpu_list_parse(text, &ret->node_cpus[node], &ignored);
	}
}

int topology_interface_node(const char *sysfs, const char *interface)
{
	/* A virtio NIC's device lies under the PCI function that has the node. */
	static const char *const places[] = { "device", "device/.." };
	char path[PATH_MAX], text[16];
	uint64_t node;

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		snprintf(path, sizeof(path), "%s/class/net/%s/%s/numa_node", sysfs, interface,
			 places[i]);
		if (read_line(path, text, sizeof(text)))
			return text_to_number(text, MAX_NODES - 1, &node) ? (int)node : NO_NODE;
	}
	return NO_NODE;
}

int topology_cpu_node(const struct topology *topology, unsigned cpu)
{
	for (int node = 0; node < MAX_NODES && cpu < CPU_SETSIZE; node++)
		if (CPU_ISSET(cpu, &topology->node_cpus[node]))
			return node;
	return NO_NODE;
}

/* These two fill in each place once, and return how many there are. */
static uint32_t place_on_cpus(const struct topology *topology, const cpu_set_t *cpus,
			      struct worker_place *places)
{
	uint32_t count = 0;

	for (unsigned cpu = 0; cpu < CPU_SETSIZE && count < CONFIG_MAX_WORKERS; cpu++) {
		if (!CPU_ISSET(cpu, cpus))
			continue;
		CPU_ZERO(&places[count].cpus);
		CPU_SET(cpu, &places[count].cpus);
		places[count++].node = topology_cpu_node(topology, cpu);
	}
	return count;
}

static uint32_t place_on_nodes(const struct topology *topology,
			       const struct worker_request *request, struct worker_place *places)
{
	uint32_t count = 0;

	for (int node = 0; node < MAX_NODES; node++) {
		struct worker_place place = { .node = node };

		CPU_AND(&place.cpus, &topology->node_cpus[node], request->allowed);
		if (CPU_COUNT(&place.cpus) == 0)
			continue;
		if (node == request->node) {
			places[0] = place;
			return 1;
		}
		places[count++] = place;
	}
	if (count == 0)
		places[count++] = (struct worker_place){ *request->allowed, NO_NODE };
	return count;
}

/*
 * Deals `count` workers out to the first `kinds` places, each to the one with the fewest for its
 * CPUs. A node with one allowed CPU must not get as many as a node with thirty.
 */
static void deal(struct worker_plan *plan, uint32_t kinds)
{
	uint32_t given[CONFIG_MAX_WORKERS] = { 0 };

	for (uint32_t i = 0; i < kinds; i++)
		given[i] = 1;
	for (uint32_t worker = kinds; worker < plan->count; worker++) {
		uint32_t best = 0;

		for (uint32_t i = 1; i < kinds; i++)
			if ((given[i] + 1) * CPU_COUNT(&plan->places[best].cpus) <
			    (given[best] + 1) * CPU_COUNT(&plan->places[i].cpus))
				best = i;
		given[best]++;
		plan->places[worker] = plan->places[best];
	}
}

int topology_plan(const struct topology *topology, const struct worker_request *request,
		  struct worker_plan *ret, struct error *error)
{
	const cpu_set_t *listed = &request->workers->cpus;
	char a[CPU_LIST_ROOM], b[CPU_LIST_ROOM];
	uint32_t kinds, usual;
	cpu_set_t barred;

	CPU_AND(&barred, listed, request->allowed);
	CPU_XOR(&barred, &barred, listed);
	if (CPU_COUNT(&barred))
		return fail(
			error, EINVAL,
			"[%s%s] cpus lists %s, but the daemon may use only %s; see 'lscpu', and "
			"the unit's CPUAffinity= and AllowedCPUs=",
			request->device ? "device " : "daemon",
			request->device ? request->device : "", cpu_list_format(&barred, a),
			cpu_list_format(request->allowed, b));

	if (CPU_COUNT(listed)) {
		usual = kinds = place_on_cpus(topology, listed, ret->places);
	} else {
		kinds = place_on_nodes(topology, request, ret->places);
		usual = request->device ? 1 : (uint32_t)CPU_COUNT(request->allowed) / 2;
		usual = MIN(MAX(usual, 1), DEFAULT_MAX_WORKERS);
	}
	ret->count =
		request->workers->count ? MIN(request->workers->count, CONFIG_MAX_WORKERS) : usual;
	deal(ret, kinds);
	return 0;
}
