#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <rte_bus.h>
#include <sys/ioctl.h>

#include "tests/models/ethdev/model.h"

struct nic nic = { .mutex = PTHREAD_MUTEX_INITIALIZER, .wire = -1 };
const struct rte_ether_addr mac = { { 2, 0, 0, 0, 0, 0x11 } };

void unlock(const int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&nic.mutex);
}

static const char *settings(void)
{
	const char *text = getenv("GPUDX_ETHDEV_MODEL");

	REQUIRE(text);
	return text;
}

bool has(const char *trait)
{
	for (const char *at = settings(); (at = strchr(at, ',')); at++)
		if (strcspn(at + 1, ",") == strlen(trait) && !strncmp(at + 1, trait, strlen(trait)))
			return true;
	return false;
}

uint64_t time_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* 156.25 MHz, from an origin of its own. */
uint64_t ticks_at(uint64_t time_ns)
{
	return time_ns * 5 / 32 - UINT64_C(123456789012345);
}

int rte_eth_read_clock(uint16_t port, uint64_t *clock)
{
	(void)port;
	*clock = ticks_at(time_now());
	return 0;
}

static struct ifreq ask_wire(unsigned long call)
{
	struct ifreq request = { 0 };

	if (!if_indextoname(nic.iface, request.ifr_name) || ioctl(nic.wire, call, &request) < 0)
		return (struct ifreq){ 0 };
	return request;
}

static void plug_in(void)
{
	struct sockaddr_ll at = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	char name[IF_NAMESIZE];
	int on = 1, bytes = 16 << 20;

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(settings(), ","), settings());
	nic.iface = if_nametoindex(name);
	at.sll_ifindex = (int)nic.iface;
	nic.wire = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	REQUIRE(nic.iface && nic.wire >= 0);
	REQUIRE(bind(nic.wire, (struct sockaddr *)&at, sizeof(at)) == 0);
	setsockopt(nic.wire, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof(on));
	setsockopt(nic.wire, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on));
	setsockopt(nic.wire, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof(bytes));
}

const char *rte_bus_name(const struct rte_bus *bus)
{
	(void)bus;
	return "pci";
}

int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct rte_eth_desc_lim limits = { .nb_max = DESCRIPTORS,
						 .nb_min = 32,
						 .nb_align = 32 };
	int r = REAL(rte_eth_dev_info_get)(port, info);

	pthread_once(&once, plug_in);
	info->driver_name = "model";
	info->if_index = has("bifurcated") ? nic.iface : 0;
	info->max_rx_queues = info->max_tx_queues = QUEUES;
	info->max_rx_pktlen = MAX_FRAME;
	info->max_mtu = MAX_FRAME - RTE_ETHER_HDR_LEN;
	info->rx_desc_lim = info->tx_desc_lim = limits;
	info->dev_capa = has("static") ? 0 : RTE_ETH_DEV_CAPA_RUNTIME_RX_QUEUE_SETUP;
	info->flow_type_rss_offloads = 0;
	info->default_txconf.tx_rs_thresh = has("cleans") ? 32 : 0;
	info->rx_queue_offload_capa = RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_TIMESTAMP;
	info->tx_offload_capa =
		RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP;
	if (!has("no-split")) {
		info->rx_queue_offload_capa |= RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT;
		info->rx_seg_capa = (struct rte_eth_rxseg_capa){ .multi_pools = 1, .max_nseg = 2 };
	}
	info->rx_offload_capa = info->rx_queue_offload_capa;
	if (!has("no-checksums")) {
		info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_UDP_CKSUM;
		info->tx_offload_capa |= RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	}
	return r;
}

int rte_eth_dev_configure(uint16_t port, uint16_t rx_count, uint16_t tx_count,
			  const struct rte_eth_conf *conf)
{
	struct rte_eth_dev_info info;
	LOCK;

	rte_eth_dev_info_get(port, &info);
	REQUIRE(!nic.is_started && rx_count <= QUEUES && tx_count <= QUEUES);
	REQUIRE(!(conf->rxmode.offloads & ~info.rx_offload_capa));
	REQUIRE(!(conf->txmode.offloads & ~info.tx_offload_capa));
	nic.rx_count = rx_count;
	nic.tx_count = tx_count;
	nic.conf = *conf;
	return conf->intr_conf.rxq ? -ENOTSUP : 0;
}

int rte_eth_dev_start(uint16_t port)
{
	LOCK;

	REQUIRE(!nic.is_started);
	rx_pump();
	nic.is_started = true;
	rx_start_all(port);
	tx_start_all(port);
	TELL("started");
	return 0;
}

int rte_eth_dev_stop(uint16_t port)
{
	LOCK;

	(void)port;
	nic.is_started = false;
	flows_forget();
	rx_stop_all();
	tx_stop_all();
	return 0;
}

int rte_eth_macaddr_get(uint16_t port, struct rte_ether_addr *address)
{
	(void)port;
	*address = mac;
	if (has("bifurcated"))
		memcpy(address, ask_wire(SIOCGIFHWADDR).ifr_hwaddr.sa_data, sizeof(*address));
	return 0;
}

int rte_eth_link_get_nowait(uint16_t port, struct rte_eth_link *link)
{
	(void)port;
	*link = (struct rte_eth_link){ .link_status =
					       !!(ask_wire(SIOCGIFFLAGS).ifr_flags & IFF_RUNNING) };
	return 0;
}

int rte_eth_stats_get(uint16_t port, struct rte_eth_stats *stats)
{
	LOCK;

	(void)port;
	*stats = (struct rte_eth_stats){ .imissed = nic.missed };
	return 0;
}
