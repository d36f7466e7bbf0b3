/* Where workers go, on a made-up machine with two nodes. */
#include <ftw.h>
#include <sys/stat.h>

#include "daemon/config/topology.h"
#include "tests/harness/check.h"

static char sysfs[] = "/tmp/gpudx-sysfs-XXXXXX";
static struct topology machine;

static void put(const char *name, const char *text)
{
	char path[256];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", sysfs, name);
	for (char *slash = path + strlen(sysfs); (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	file = fopen(path, "we");
	if (!file)
		failf("%s: %m", path);
	fprintf(file, "%s\n", text);
	fclose(file);
}

static int make_sysfs(void **state)
{
	(void)state;
	assert_non_null(mkdtemp(sysfs));
	put("devices/system/node/node0/cpulist", "0-15,32-47");
	put("devices/system/node/node1/cpulist", ""); /* memory alone */
	put("devices/system/node/node2/cpulist", "16-31,48-63");
	put("class/net/eth0/device/numa_node", "2");
	put("class/net/eth1/device/numa_node", "-1");
	put("class/net/lo/mtu", "65536");
	topology_read(sysfs, &machine);
	return 0;
}

static int remove_entry(const char *path, const struct stat *stat, int type, struct FTW *walk)
{
	(void)stat, (void)type, (void)walk;
	return remove(path);
}

static int remove_sysfs(void **state)
{
	(void)state;
	return nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Gives "CPUS@NODE " for each worker, or the error. */
static const char *plan(const struct topology *topology, const char *device, int node,
			uint32_t count, const char *listed, const char *allowed)
{
	static struct worker_plan result;
	static struct error error;
	static char text[1024];
	struct config_workers workers = { .count = count };
	char list[CPU_LIST_ROOM];
	cpu_set_t affinity;

	assert_int_equal(cpu_list_parse(listed, &workers.cpus, &error), 0);
	assert_int_equal(cpu_list_parse(allowed, &affinity, &error), 0);
	if (topology_plan(topology, &(struct worker_request){ &workers, device, node, &affinity },
			  &result, &error) < 0)
		return error.message;
	*text = '\0';
	for (uint32_t i = 0; i < result.count; i++)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s@%d ",
			 cpu_list_format(&result.places[i].cpus, list), result.places[i].node);
	return text;
}

static unsigned count_of(const char *text, const char *part)
{
	unsigned count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

TEST(sysfs_gives_the_nodes)
{
	assert_int_equal(topology_cpu_node(&machine, 47), 0);
	assert_int_equal(topology_cpu_node(&machine, 48), 2);
	assert_int_equal(topology_cpu_node(&machine, 64), NO_NODE);
	assert_int_equal(topology_cpu_node(&machine, 1000000), NO_NODE);
	assert_int_equal(topology_interface_node(sysfs, "eth0"), 2);
	assert_int_equal(topology_interface_node(sysfs, "eth1"), NO_NODE);
	assert_int_equal(topology_interface_node(sysfs, "lo"), NO_NODE);
	assert_int_equal(topology_interface_node(sysfs, "absent"), NO_NODE);
}

TEST(a_virtio_interface_has_the_node_of_its_pci_function)
{
	char link[256];

	put("devices/pci/numa_node", "2");
	put("devices/pci/virtio0/status", "");
	put("class/net/ens3/mtu", "1500");
	snprintf(link, sizeof(link), "%s/class/net/ens3/device", sysfs);
	assert_errno_ok(symlink("../../../devices/pci/virtio0", link));
	assert_int_equal(topology_interface_node(sysfs, "ens3"), 2);
}

TEST(listed_cpus_are_pinned)
{
	assert_string_equal(plan(&machine, NULL, NO_NODE, 0, "15-16,40", "0-63"),
			    "15@0 16@2 40@0 ");
	assert_string_equal(plan(&machine, "d", 2, 1, "3-4", "0-63"), "3@0 ");
	assert_string_equal(plan(&machine, "d", 2, 5, "3-4", "0-63"), "3@0 4@0 3@0 4@0 3@0 ");
	assert_contains(plan(&machine, "d", 2, 0, "3-9", "0-7"),
			"[device d] cpus lists 8-9, but the daemon may use only 0-7");
}

TEST(a_device_s_workers_stay_on_its_node)
{
	assert_string_equal(plan(&machine, "d", 2, 0, "", "0-63"), "16-31, 48-63@2 ");
	assert_string_equal(plan(&machine, "d", 2, 2, "", "0-19"), "16-19@2 16-19@2 ");
	assert_string_equal(plan(&machine, "d", 2, 0, "", "0-3"), "0-3@0 ");
	assert_string_equal(plan(&machine, "d", 1, 2, "", "14-17"), "14-15@0 16-17@2 ");
}

TEST(other_workers_spread_over_the_nodes)
{
	static const struct topology flat;
	const char *all = plan(&machine, NULL, NO_NODE, 0, "", "0-63");

	assert_int_equal(count_of(all, "0-15, 32-47@0 "), 8);
	assert_int_equal(count_of(all, "16-31, 48-63@2 "), 8);
	assert_string_equal(plan(&machine, NULL, NO_NODE, 0, "", "9-16"),
			    "9-15@0 16@2 9-15@0 9-15@0 ");
	assert_string_equal(plan(&flat, NULL, NO_NODE, 0, "", "0-4"), "0-4@-1 0-4@-1 ");
	assert_string_equal(plan(&flat, NULL, NO_NODE, 0, "", "7"), "7@-1 ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sysfs_gives_the_nodes),
		cmocka_unit_test(a_virtio_interface_has_the_node_of_its_pci_function),
		cmocka_unit_test(listed_cpus_are_pinned),
		cmocka_unit_test(a_device_s_workers_stay_on_its_node),
		cmocka_unit_test(other_workers_spread_over_the_nodes),
	};

	return cmocka_run_group_tests(tests, make_sysfs, remove_sysfs);
}
