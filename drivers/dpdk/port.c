#include "drivers/dpdk/port.h"

#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_flow.h>
#include <rte_mbuf_dyn.h>
#include <stdio.h>

#include "dataplane/headers.h"
#include "drivers/dpdk/eal.h"
#include "drivers/dpdk/memif.h"

#define POOL_CACHE 128U
#define POOL_SLACK (32 * POOL_CACHE * 3 / 2) /* for threads' caches, and the kernel */
#define SPARE_DESCRIPTORS 64
#define SPARE_TX_DESCRIPTORS 1024

#define RX_OFFLOADS (RTE_ETH_RX_OFFLOAD_UDP_CKSUM | RTE_ETH_RX_OFFLOAD_IPV4_CKSUM)
#define TX_OFFLOADS RTE_ETH_TX_OFFLOAD_UDP_CKSUM
#define RSS_FIELDS (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP)

/* DPDK's list of ports takes one change at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int probe(struct port *port, const char *devargs, struct error *error)
{
	bool known[RTE_MAX_ETHPORTS];
	int r;

	pthread_mutex_lock(&lock);
	for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++)
		known[id] = rte_eth_dev_is_valid_port(id);
	memif_remove_stale_socket(devargs);
	eal_forget();
	r = rte_dev_probe(devargs);
	while (port->id < RTE_MAX_ETHPORTS &&
	       (known[port->id] || !rte_eth_dev_is_valid_port(port->id)))
		port->id++;
	pthread_mutex_unlock(&lock);

	if (r < 0)
		return eal_fail(error, ENODEV,
				"DPDK cannot open '%s' (is its librte-net package installed, and "
				"a PCI device bound to vfio-pci?)",
				devargs);
	if (port->id == RTE_MAX_ETHPORTS)
		return fail(error, ENODEV, "'%s' is no Ethernet port, or another device has it",
			    devargs);
	rte_eth_dev_get_name_by_port(port->id, port->name);
	r = rte_eth_dev_info_get(port->id, &port->info);
	return r < 0 ? eal_fail(error, -r, "cannot ask %s about itself", port->name) : 0;
}

static int choose_side(struct port *port, const struct port_spec *spec, struct error *error)
{
	char own[IF_NAMESIZE];
	struct rte_flow_error refusal = { 0 };

	port->is_virtual = strcmp(rte_bus_name(rte_dev_bus(port->info.device)), "vdev") == 0;
	port->side = spec->has_tap ? SIDE_TAP : SIDE_BESIDE;
	if (port->is_virtual || (spec->has_tap && !port->info.if_index))
		return 0;
	if (!if_indextoname(port->info.if_index, own))
		return fail(error, EEXIST,
			    "DPDK owns %s, so 'interface' names a TAP for it, and %s is not one",
			    port->name, spec->interface);
	if (strcmp(own, spec->interface) != 0)
		return fail(error, EINVAL, "the kernel keeps %s: set 'interface = %s'", port->name,
			    own);
	port->side = SIDE_BIFURCATED;
	if (rte_flow_isolate(port->id, 1, &refusal) < 0)
		return fail(error, EOPNOTSUPP, "%s cannot leave other traffic to the kernel: %s",
			    port->name, refusal.message ? refusal.message : strerror(rte_errno));
	return 0;
}

static bool wants_spares(const struct port *port, enum direction direction)
{
	const uint64_t chains = RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_MULTI_SEGS;

	if (direction == TX)
		return port->steering != STEERING_OFF && !port->is_virtual &&
		       (port->info.tx_offload_capa & chains) == chains;
	if (port_spreads_unruled(port))
		return false;
	return port->steering == STEERING_RESTART ||
	       (port->steering == STEERING_AUTO &&
		port->info.dev_capa & RTE_ETH_DEV_CAPA_RUNTIME_RX_QUEUE_SETUP);
}

/* Drivers look for the mbuf fields that they are to heed as the port starts. */
static void plan_spares(struct port *port)
{
	uint64_t *offloads = &port->conf.txmode.offloads;
	uint16_t *few = port->spare_descriptors;

	few[RX] = SPARE_DESCRIPTORS;
	few[TX] = MIN(port->descriptors[TX], SPARE_TX_DESCRIPTORS);
	rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &few[RX], &few[TX]);
	/* A restart replaces the descriptors that interrupts come by. */
	if (port->steering == STEERING_RESTART || port->steering == STEERING_DEDICATED)
		port->conf.intr_conf.rxq = 0;
	if (!port->spare[TX])
		return;
	*offloads |= RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
	rte_mbuf_dynflag_register(&(struct rte_mbuf_dynflag){ .name = NO_INLINE_FLAG });
	if (port->info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP &&
	    rte_mbuf_dyn_tx_timestamp_register(NULL, NULL) == 0)
		*offloads |= RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP;
}

static int plan(struct port *port, const struct port_spec *spec, struct error *error)
{
	const struct rte_eth_dev_info *info = &port->info;
	const uint16_t most[] = { [RX] = info->max_rx_queues, [TX] = info->max_tx_queues };
	uint32_t most_mtu = MIN(info->max_mtu, info->max_rx_pktlen - RTE_ETHER_HDR_LEN);

	if (spec->queues > most[RX])
		return fail(error, EINVAL, "shared_queues is %u, and %s has %u", spec->queues,
			    port->name, most[RX]);
	if (spec->steering == STEERING_DEDICATED && port->side == SIDE_BIFURCATED)
		return fail(error, EINVAL, "the kernel keeps %s, so it cannot be dedicated",
			    port->name);
	if (spec->mtu > most_mtu)
		return fail(error, EMSGSIZE, "%s has an MTU of %u, and %s takes %u",
			    spec->interface, spec->mtu, port->name, most_mtu);
	for (int d = RX; d <= TX; d++) {
		/* A queue of the kernel's own keeps its frames out of tenants' way. */
		bool for_kernel = d == TX && port->side == SIDE_TAP && !port->is_virtual;

		port->shared[d] = (uint16_t)MIN(spec->queues + for_kernel, most[d]);
		port->descriptors[d] = spec->descriptors;
		if (wants_spares(port, d))
			port->spare[d] = (uint16_t)MIN(most[d] - port->shared[d], MAX_SPARE_QUEUES);
	}
	port->mtu = spec->mtu;
	port->node = eal_has_hugepages() ? rte_eth_dev_socket_id(port->id) : SOCKET_ID_ANY;
	port->conf = (struct rte_eth_conf){
		.rxmode = { .mtu = port->mtu, .offloads = info->rx_offload_capa & RX_OFFLOADS },
		.txmode.offloads = info->tx_offload_capa & TX_OFFLOADS,
		.intr_conf = { .rxq = 1, .rmv = !!(*info->dev_flags & RTE_ETH_DEV_INTR_RMV) },
	};
	/* An mbuf holds a whole frame, but some NICs fill only so much of one. */
	if (port->mtu > RTE_ETHER_MTU)
		port->conf.rxmode.offloads |= info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
	if (port->shared[RX] > 1 && info->flow_type_rss_offloads & RSS_FIELDS) {
		port->conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		port->conf.rx_adv_conf.rss_conf.rss_hf = info->flow_type_rss_offloads & RSS_FIELDS;
	}
	rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &port->descriptors[RX], &port->descriptors[TX]);
	plan_spares(port);
	return 0;
}

static int make_pool(struct port *port, struct error *error)
{
	uint64_t frame = port->mtu + RTE_ETHER_HDR_LEN + 2 * VLAN_BYTES + RTE_ETHER_CRC_LEN;
	uint64_t room = MAX(round_up(frame, KiB), RTE_MBUF_DEFAULT_DATAROOM) + RTE_PKTMBUF_HEADROOM;
	unsigned count = POOL_SLACK + (unsigned)port->spare[RX] * SPARE_DESCRIPTORS;
	char name[RTE_MEMPOOL_NAMESIZE];

	for (int d = RX; d <= TX; d++)
		count += (unsigned)port->shared[d] * port->descriptors[d];
	snprintf(name, sizeof(name), "shared%u", port->id);
	eal_forget();
	port->pool =
		rte_pktmbuf_pool_create(name, count, POOL_CACHE, 0, (uint16_t)room, port->node);
	if (!port->pool)
		return eal_fail(error, rte_errno, "%s needs %" PRIu64 " MiB of %s", port->name,
				count * (room + 256) / MiB,
				eal_has_hugepages() ? "hugepages on its NUMA node"
						    : "the memory that 'eal = -m MIB' sets");
	return 0;
}

static int set_up_rx(const struct port *port, uint16_t queue)
{
	bool is_spare = queue >= port->shared[RX];
	struct rx_plan plan = { port->info.default_rxconf, port->pool,
				(is_spare ? port->spare_descriptors : port->descriptors)[RX] };

	if (port->rx_plans[queue])
		plan = *port->rx_plans[queue];
	plan.conf.rx_deferred_start = is_spare;
	return rte_eth_rx_queue_setup(port->id, queue, plan.descriptors, (unsigned)port->node,
				      &plan.conf, plan.pool);
}

static int set_up_tx(const struct port *port, uint16_t queue)
{
	bool is_spare = queue >= port->shared[TX];
	struct rte_eth_txconf conf = port->info.default_txconf;

	conf.tx_deferred_start = is_spare;
	/* A tenant waits for its slots, so the NIC is to report each packet, not each batch. */
	if (is_spare && conf.tx_rs_thresh)
		conf.tx_rs_thresh = 1;
	return rte_eth_tx_queue_setup(port->id, queue,
				      (is_spare ? port->spare_descriptors : port->descriptors)[TX],
				      (unsigned)port->node, &conf);
}

static int set_up_queues(const struct port *port)
{
	int r = 0;

	for (uint16_t q = 0; r == 0 && q < port->shared[RX] + port->spare[RX]; q++)
		r = set_up_rx(port, q);
	for (uint16_t q = 0; r == 0 && q < port->shared[TX] + port->spare[TX]; q++)
		r = set_up_tx(port, q);
	return r;
}

static int try_start(struct port *port)
{
	int r;

	eal_forget();
	r = rte_eth_dev_configure(port->id, port->shared[RX] + port->spare[RX],
				  port->shared[TX] + port->spare[TX], &port->conf);
	if (r == 0)
		r = rte_eth_dev_info_get(port->id, &port->info);
	if (r == 0)
		r = set_up_queues(port);
	if (r == 0)
		r = rte_eth_dev_start(port->id);
	return r;
}

/* No capability tells whether a port can do interrupts or stopped queues: it must be tried. */
static int start(struct port *port, struct error *error)
{
	int r;

	eal_hush(true);
	r = try_start(port);
	if (r < 0) {
		port->conf.intr_conf.rxq = 0;
		r = try_start(port);
	}
	if (r < 0 && port->spare[RX] + port->spare[TX]) {
		port->spare[RX] = port->spare[TX] = 0;
		r = try_start(port);
	}
	eal_hush(false);
	if (r == 0)
		r = rte_eth_macaddr_get(port->id, &port->mac);
	return r < 0 ? eal_fail(error, -r, "cannot start %s", port->name) : 0;
}

static int on_removal(uint16_t id, enum rte_eth_event_type event, void *port, void *unused)
{
	(void)id, (void)event, (void)unused;
	port_mark_gone(port);
	return 0;
}

/* vfio asks for the device back when it is unbound, and the unbinding waits until it has it. */
static void on_unbinding(const char *name, enum rte_dev_event_type event, void *port)
{
	(void)name;
	if (event == RTE_DEV_EVENT_REMOVE)
		port_mark_gone(port);
}

int port_open(struct port *port, const struct port_spec *spec, struct error *error)
{
	*port = (struct port){ .steering = spec->steering, .control = PTHREAD_MUTEX_INITIALIZER };
	if (probe(port, spec->devargs, error) < 0 || choose_side(port, spec, error) < 0 ||
	    plan(port, spec, error) < 0 || make_pool(port, error) < 0 || start(port, error) < 0)
		return error_result(error);
	rte_eth_dev_callback_register(port->id, RTE_ETH_EVENT_INTR_RMV, on_removal, port);
	rte_dev_event_callback_register(rte_dev_name(port->info.device), on_unbinding, port);
	return 0;
}

void port_close(struct port *port)
{
	struct rte_device *device = port->info.device;

	if (!device)
		return;
	rte_eth_dev_callback_unregister(port->id, RTE_ETH_EVENT_INTR_RMV, on_removal, port);
	rte_dev_event_callback_unregister(rte_dev_name(device), on_unbinding, port);
	pthread_mutex_lock(&lock);
	if (rte_eth_dev_stop(port->id) == 0)
		rte_eth_dev_close(port->id);
	rte_dev_remove(device);
	pthread_mutex_unlock(&lock);
	rte_mempool_free(port->pool);
	port->info.device = NULL;
}

int port_change_rx(struct port *port, uint16_t queue, const struct rx_plan *plan)
{
	int r = rte_eth_dev_rx_queue_stop(port->id, queue);

	port->rx_plans[queue] = r == 0 ? plan : NULL;
	if (r < 0)
		return r;
	r = set_up_rx(port, queue);
	if (r == 0 && plan)
		r = rte_eth_dev_rx_queue_start(port->id, queue);
	if (r == 0)
		return 0;
	/* A refused setup leaves no queue at all, not even one that could be stopped. */
	port->rx_plans[queue] = NULL;
	if (set_up_rx(port, queue) < 0)
		port_mark_gone(port);
	return r;
}

int port_restart(struct port *port)
{
	int r = rte_eth_dev_stop(port->id);

	if (r == 0)
		r = set_up_queues(port);
	if (r == 0)
		r = rte_eth_dev_start(port->id);
	for (int d = RX; d <= TX; d++)
		for (uint16_t i = 0; r == 0 && i < port->spare[d]; i++) {
			uint16_t q = port->shared[d] + i;

			if (d == RX && port->rx_plans[q])
				r = rte_eth_dev_rx_queue_start(port->id, q);
			else if (d == TX && port->spares_taken[TX] & 1U << i)
				r = rte_eth_dev_tx_queue_start(port->id, q);
		}
	port->is_lent = port->rx_plans[0];
	return r;
}

int port_take_spare(struct port *port, enum direction direction)
{
	int bit = __builtin_ctz(~port->spares_taken[direction]);

	if (bit >= port->spare[direction])
		return -1;
	port->spares_taken[direction] |= 1U << bit;
	return port->shared[direction] + bit;
}

void port_return_spare(struct port *port, enum direction direction, uint16_t queue)
{
	port->spares_taken[direction] &= ~(1U << (queue - port->shared[direction]));
}
