#include "nic_cable.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "frames_script.h"
#include "nic.h"
#include "process.h"
#include "report.h"
#include "role.h"
#include "runner.h"
#include "threads.h"

#define LIBRARY "bench-dpdk.so"
#define ADDRESS 0x0a4d0001
#define LARGE_MTU (28 + VDIF_HEADER + LARGE_BYTES)
#define MAX_EAL_WORDS 160

static const struct ether_addr near_mac = { { 2, 0, 0, 0, 0, 1 } },
			       far_mac = { { 2, 0, 0, 0, 0, 2 } };

const struct dpdk_calls *dpdk;

/* net_memif never closes its listening socket, so each run needs a new name. */
static unsigned memif_serial;

static void must_dpdk(const char *failure)
{
	if (failure)
		fail("%s", failure);
}

/* With the daemon's choices. DPDK keeps pointers into its arguments, and starts only once. */
static void start_dpdk(const struct nic_device *device)
{
	static char text[128 + sizeof(device->eal)], *argv[MAX_EAL_WORDS + 1];
	char *old = variable_set("RUNTIME_DIRECTORY", "/dev/null"), free_pages[32] = "0";
	int argc = 0;

	read_field("/proc/meminfo", "HugePages_Free", free_pages, sizeof(free_pages));
	snprintf(text, sizeof(text),
		 "gpudx-bench --no-telemetry --log-level=critical -l %d -a 0000:00:00.0 %s %s",
		 cpu_of(2),
		 strcmp(free_pages, "0") == 0 || strstr(device->eal, "--no-huge")
			 ? "--no-shconf --no-huge -m 512"
			 : "--in-memory",
		 device->eal);
	for (char *rest = text, *word; (word = strsep(&rest, " \t"));)
		if (*word && argc < MAX_EAL_WORDS)
			argv[argc++] = word;
	must_dpdk(dpdk->start(argc, argv));
	variable_restore("RUNTIME_DIRECTORY", old);
}

/* Returns why it cannot, or NULL. */
static const char *load_dpdk(const struct nic_device *device)
{
	void *library;

	if (dpdk)
		return NULL;
	if (access(installed(PLUGIN_FOLDER, "dpdk.so"), F_OK) < 0)
		return "it needs the driver dpdk";
	library = dlopen(installed(SCRIPT_FOLDER, LIBRARY), RTLD_NOW);
	dpdk = library ? dlsym(library, "gpudx_bench_dpdk") : NULL;
	if (!dpdk)
		return dlerror();
	start_dpdk(device);
	return NULL;
}

/* One for all cases, since a card maps it once. */
static struct feed *share_feed(void)
{
	static struct feed *feed;
	char path[64];
	int fd;

	if (feed)
		return feed;
	fd = (int)must(memfd_create("feed", MFD_CLOEXEC), "memfd_create");
	must(ftruncate(fd, sizeof(*feed)), "ftruncate");
	feed = mmap(NULL, sizeof(*feed), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	must(feed == MAP_FAILED ? -1 : 0, "mmap");
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), fd);
	if (!settings.nic)
		must(setenv(FEED_VARIABLE, path, 1), "setenv");
	return feed;
}

static in_addr_t far_address(const struct cable *cable)
{
	return htonl(ntohl(cable->address) + 1);
}

/* The ring holds what either side's window lets through. The socket is the namespace's own. */
static void name_memif(const struct cable *cable, bool is_far, char *text, size_t room)
{
	snprintf(text, room,
		 "net_memif%d,role=%s,socket=/bench%u,bsize=%u,rsize=%u,mac=02:00:00:00:00:0%d",
		 is_far, is_far ? "client" : "server", memif_serial, roundup(cable->mtu + 64, 64),
		 cable->mtu < 4096 ? 11 : 10, 1 + is_far);
}

/* The veth carries nothing: it lends the daemon an address, an MTU and a neighbour. */
static void make_virtual_link(struct cable *cable, enum traffic traffic)
{
	const char *name = cable->device.interface;

	cable->address = htonl(ADDRESS);
	cable->mtu = traffic == TRAFFIC_CALLS   ? (uint32_t)settings.mtu
		     : traffic == TRAFFIC_LARGE ? 9000
						: 1500;
	link_raise("lo"); /* a stream has sockets there, though these cases leave them idle */
	veth_make(name, "far", cable->address);
	link_set_mtu(name, cable->mtu);
	link_add_neighbour(name, far_address(cable), &far_mac);
}

/* A TAP exists only while the daemon runs, so its keys come first. */
static void take_real_link(struct cable *cable)
{
	const struct nic_device *device = &cable->device;
	bool exists = if_nametoindex(device->interface);

	if (!device->address && !exists)
		fail("%s gives %s no IPv4 address", settings.nic, device->interface);
	cable->address = device->address ? device->address : link_address(device->interface);
	cable->mtu = device->mtu ? device->mtu
		     : exists    ? link_mtu(device->interface)
				 : ETH_DATA_LEN;
}

static const char *make_link(struct cable *cable, enum traffic traffic)
{
	const char *why;

	if (settings.nic)
		nic_device_read(&cable->device, settings.nic);
	why = load_dpdk(&cable->device);
	if (why)
		return why;
	if (settings.nic) {
		take_real_link(cable);
		return traffic == TRAFFIC_LARGE && cable->mtu < LARGE_MTU ? "it needs jumbo frames"
									  : NULL;
	}
	cable->old_namespace = namespace_enter();
	if (cable->old_namespace < 0)
		return "it needs root, for a network namespace";
	make_virtual_link(cable, traffic);
	return NULL;
}

bool cable_open(struct cable *cable, enum traffic traffic, bool is_dedicated)
{
	struct feed *feed;
	const char *why;

	*cable = (struct cable){ is_dedicated,
				 { "net_null0", "near", .eal = "--no-huge" },
				 .old_namespace = -1 };
	why = make_link(cable, traffic);
	if (why) {
		report_skipped(why);
		return false;
	}
	feed = share_feed();
	strcpy(cable->host, "udp://");
	inet_ntop(AF_INET, &cable->address, cable->host + strlen(cable->host), INET_ADDRSTRLEN);
	if (traffic != TRAFFIC_CALLS) {
		cable->feed = feed;
		*cable->feed = (struct feed){ far_address(cable), cable->address,
					      .is_large = traffic == TRAFFIC_LARGE };
	}
	return true;
}

void cable_close(struct cable *cable)
{
	if (cable->old_namespace >= 0)
		namespace_leave(cable->old_namespace);
}

static void name_near_port(struct cable *cable)
{
	if (settings.nic || cable->feed)
		return;
	memif_serial++;
	name_memif(cable, false, cable->device.port, sizeof(cable->device.port));
}

static void write_config(const struct cable *cable, const char *path)
{
	const struct nic_device *device = &cable->device;
	FILE *file = fopen(path, "we");

	if (!file)
		fail("cannot write %s", path);
	fprintf(file, "[device wire]\ndriver = dpdk\nport = %s\ninterface = %s\ncpus = %d\n%s",
		device->port, device->interface, cpu_of(1), device->others);
	if (*device->eal)
		fprintf(file, "eal = %s\n", device->eal);
	fprintf(file, "steering = %s\n",
		!cable->is_dedicated ? "off"
		: *device->steering  ? device->steering
				     : "dedicated");
	must(fclose(file), path);
}

void cable_start_daemon(struct cable *cable)
{
	char config[PATH_MAX], socket[PATH_MAX], *old;

	snprintf(config, sizeof(config), "%s/dpdk.conf", scratch_folder());
	snprintf(socket, sizeof(socket), "%s/dpdk.sock", scratch_folder());
	name_near_port(cable);
	write_config(cable, config);
	old = variable_set("LD_PRELOAD", installed(SCRIPT_FOLDER, LIBRARY));
	cable->daemon = daemon_start_apart(socket, config, 1);
	variable_restore("LD_PRELOAD", old);
	cable->old_socket = variable_set("GPUDX_SOCKET", socket);
}

void cable_open_near(struct cable *cable)
{
	struct port_setup setup = { cable->device.port, cable->mtu, cable->address,
				    far_address(cable), settings.nic ? NULL : &far_mac };

	name_near_port(cable);
	must_dpdk(dpdk->open(&setup, &cable->near));
}

static void open_far(struct cable *cable)
{
	struct port_setup setup = { settings.far_port, cable->mtu, far_address(cable),
				    cable->address, NULL };
	uint64_t start = gpudx_now();
	char memif[sizeof(cable->device.port)];

	if (!settings.nic) {
		name_memif(cable, true, memif, sizeof(memif));
		setup.devargs = memif;
		setup.peer_mac = &near_mac;
	}
	must_dpdk(dpdk->open(&setup, &cable->far));
	for (;; sleep_ns(GPUDX_MS)) {
		bool is_near_ready = !cable->near || dpdk->reach(cable->near);

		if (dpdk->reach(cable->far) && is_near_ready)
			return;
		if (gpudx_now() - start > 4 * PATIENCE)
			fail("%s has no link to %s, or no answer to ARP", setup.devargs,
			     cable->device.port);
	}
}

static void *send_feed(void *arg)
{
	struct cable *cable = arg;

	while (!LOAD(cable->is_stopping)) {
		dpdk->send_feed(cable->far, cable->feed);
		if (crowded())
			relax();
	}
	return NULL;
}

void cable_connect(struct cable *cable, uint32_t first)
{
	if (settings.nic || !cable->feed)
		open_far(cable);
	if (!cable->feed)
		return;
	/* Until now both were 0, and no step here may allow a packet. */
	STORE(cable->feed->limit, first);
	STORE(cable->feed->next, first);
	if (cable->far)
		cable->sender = thread_start(0, send_feed, cable);
}

/* The near end goes first: net_memif cannot lose its peer while it is being polled. */
void cable_stop(struct cable *cable)
{
	if (cable->feed && cable->far) {
		STORE(cable->is_stopping, true);
		thread_join(cable->sender);
	}
	if (cable->daemon) {
		program_stop(cable->daemon, "gpudxd");
		variable_restore("GPUDX_SOCKET", cable->old_socket);
	}
	if (cable->near)
		dpdk->close(cable->near);
	if (cable->far)
		dpdk->close(cable->far);
	if (cable->feed)
		cable->feed->next = cable->feed->limit = 0;
	cable->daemon = 0;
	cable->near = cable->far = NULL;
	cable->is_stopping = false;
}

struct gpudx_queue *cable_open_queue(const struct cable *cable, struct gpudx_tenant *tenant,
				     const struct gpudx_queue_options *options, uint32_t *window)
{
	uint32_t each =
		cable->is_dedicated ? cable->mtu + 1024 : feed_packet_bytes(cable->feed) + 128;
	struct gpudx_queue_info info;
	struct gpudx_queue *q;
	char url[48];

	snprintf(url, sizeof(url), "%s:%u", cable->host, NIC_UDP_PORT);
	must_gpudx(gpudx_rx_open(tenant, url, options, &q), "opening an rx queue");
	info = queue_info(q);
	if (strcmp(info.driver, "dpdk") != 0)
		fail("the queue went to the driver '%s': %s", info.driver, info.why);
	*window = (uint32_t)MIN(info.slots, info.ring_bytes / each) / 2;
	if (settings.nic)
		*window = MIN(*window, PORT_DESCRIPTORS / 4 * 3);
	return q;
}

const char *cable_note(const struct cable *cable)
{
	if (settings.nic)
		return cable->device.port;
	return cable->feed ? "a port in memory, which has no NIC" : "net_memif, which has no NIC";
}
