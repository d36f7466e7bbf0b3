/* How an rx queue gets a hardware queue over its own ring, and gives it back. */
#include <rte_mbuf_dyn.h>
#include <stdio.h>

#include "drivers/dpdk/eal.h"
#include "drivers/dpdk/flow.h"
#include "drivers/dpdk/own/rx.h"
#include "drivers/net/datagram.h"

#define MIN_DESCRIPTORS 32U
/* A driver replaces the buffers that it hands over, some of them many at once and ahead of time. */
#define RESERVE (RX_BURST + 32U)
#define MIN_CAPACITY 32U

static bool is_dedicated(const struct port *port)
{
	return port->steering == STEERING_DEDICATED;
}

static uint16_t header_bytes(const struct udp_options *options)
{
	return ETHERNET_BYTES + UDP_BYTES +
	       (address_is_v4(&options->address) ? IPV4_BYTES : IPV6_BYTES);
}

static bool has_sorted_takers(struct sorter *sorter, uint32_t udp_port)
{
	bool has;

	pthread_mutex_lock(&sorter->changing);
	has = sorter->receivers[udp_port];
	pthread_mutex_unlock(&sorter->changing);
	return has;
}

static int check_url(struct adapter *a, const struct channel *channel, const struct udp_options *o,
		     struct error *error)
{
	if (is_dedicated(&a->port))
		return 0;
	if (o->share && has_sorted_takers(&a->sorter, o->address.port) && !rules_sharer(a, o))
		return fail(error, EOPNOTSUPP, "the queues that it shares with are sorted");
	if (o->fanout || address_is_multicast(&o->address))
		return fail(error, EOPNOTSUPP,
			    "several queues may take this stream, and a flow rule feeds only one");
	if (channel->gpu_data && address_is_any(&o->address) && !address_is_v4(&o->address))
		return fail(error, EOPNOTSUPP,
			    "[::] takes IPv4 too, and headers are split at one length");
	return 0;
}

/*
 * Some drivers register only the pages in which a buffer starts. So the buffers in use are those
 * in mapped pages, up to one that lies within a page. Returns how many those are.
 */
static uint32_t attach_buffers(struct own_rx *rx)
{
	struct lender *l = &rx->lender;
	const struct area *a = &rx->area;
	uint32_t first = 0, end = l->count;

	while (first < end && lender_offset(l, first) < a->begin)
		first++;
	for (; end > first; end--) {
		uint64_t start = lender_offset(l, end - 1);

		if (start + l->room <= a->end && (start - a->begin) % a->page + l->room <= a->page)
			break;
	}
	l->free_count = 0;
	for (uint32_t i = l->count; i--;) {
		bool is_used = i >= first && i < end;

		pool_attach(&rx->payloads, i, a->data + lender_offset(l, is_used ? i : first));
		if (is_used)
			pool_push(&rx->payloads, pool_mbuf(&rx->payloads, i));
	}
	return end - first;
}

static int make_buffers(struct own_rx *rx, struct channel *channel, struct error *error)
{
	struct port *port = rx->owner.port;
	uint32_t room = rte_pktmbuf_data_room_size(port->pool), lead = 0, count;
	uint16_t descriptors = MIN_DESCRIPTORS, unused = 0;
	int r;

	if (rx->split)
		room = port->mtu + ETHERNET_BYTES + RTE_ETHER_CRC_LEN;
	else
		lead = RTE_PKTMBUF_HEADROOM + header_bytes(&rx->options);
	pthread_mutex_lock(&port->control);
	r = area_map(&rx->area, port, channel, rte_align32pow2(2 * (room + 2 * LENDER_ALIGNMENT)),
		     error);
	pthread_mutex_unlock(&port->control);
	if (r < 0 ||
	    lender_init_with_spares(&rx->lender, &channel->ring, room, lead,
				    port->descriptors[RX] + 2 * RESERVE, error) < 0 ||
	    pool_of_bare_mbufs(&rx->payloads, rx->lender.count, (uint16_t)room, error) < 0)
		return error_result(error);

	count = attach_buffers(rx);
	while (2U * descriptors <= MIN(port->descriptors[RX], count / 4))
		descriptors *= 2;
	rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &descriptors, &unused);
	if (count < descriptors + RESERVE + MIN_CAPACITY)
		return fail(error, EOPNOTSUPP, "ring_bytes holds %u frames, and %s needs %u", count,
			    port->name, descriptors + RESERVE + MIN_CAPACITY);
	rx->plan.descriptors = descriptors;
	rx->capacity = MIN(count - descriptors - RESERVE, ring_slots(&channel->ring));
	if (channel->gpu_data) {
		rx->lender.barrier = area_barrier;
		rx->lender.context = &rx->area;
	}
	return rx->split ? pool_of_headers(&rx->headers, descriptors + RESERVE + RX_BURST,
					   DATAGRAM_MAX_HEADERS, port->node, error)
			 : 0;
}

static void plan_queue(struct own_rx *rx)
{
	const struct port *port = rx->owner.port;
	struct rte_eth_rxconf *conf = &rx->plan.conf;

	*conf = port->info.default_rxconf;
	/* Or one queue that is out of descriptors would hold up the others. */
	conf->rx_drop_en = !is_dedicated(port);
	conf->rx_free_thresh = MIN(conf->rx_free_thresh, rx->plan.descriptors / 2);
	rx->plan.pool = rx->split ? NULL : rx->payloads.mempool;
	if (rx->split) {
		rx->segments[0].split = (struct rte_eth_rxseg_split){ .mp = rx->headers.mempool,
								      .length = rx->split };
		rx->segments[1].split = (struct rte_eth_rxseg_split){
			.mp = rx->payloads.mempool,
			.length = rte_pktmbuf_data_room_size(rx->payloads.mempool),
		};
		conf->rx_seg = rx->segments;
		conf->rx_nseg = ARRAY_SIZE(rx->segments);
		conf->offloads |= RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
	}
	if (port->info.rx_queue_offload_capa & RTE_ETH_RX_OFFLOAD_TIMESTAMP &&
	    nic_clock_start(&rx->clock, port->id) &&
	    rte_mbuf_dyn_rx_timestamp_register(&rx->stamp_offset, &rx->stamp_flag) == 0)
		conf->offloads |= RTE_ETH_RX_OFFLOAD_TIMESTAMP;
}

/* Gives the hardware queue to `plan`, or with NULL back to the shared pool. */
static int change_queue(struct own_rx *rx, const struct rx_plan *plan)
{
	struct port *port = rx->owner.port;
	int r;

	if (port->steering != STEERING_AUTO)
		return owner_restart(&rx->owner, plan);
	pthread_mutex_lock(&port->control);
	r = port_change_rx(port, rx->owner.queue, plan);
	pthread_mutex_unlock(&port->control);
	return r;
}

static int reserve(struct own_rx *rx, uid_t user, struct error *error)
{
	if (nic_reserve(&rx->options, user, &rx->base.endpoint, error) < 0)
		return error_result(error);
	rx->base.fans_out = rx->options.fanout;
	rx->options.address.port = rx->base.endpoint->local.port;
	rx->grant_count = nic_grants(rx->iface, &rx->base.endpoint->local, rx->grants);
	return 0;
}

/* A NIC with no rules may spread all frames over all queues, so it must never start on a ring. */
static int check_rules(const struct own_rx *rx, struct error *error)
{
	struct port *port = rx->owner.port;
	int r;

	if (is_dedicated(port) || !rx->grant_count)
		return 0;
	pthread_mutex_lock(&port->control);
	r = flow_check(port, rx->grants, rx->owner.queue, error);
	pthread_mutex_unlock(&port->control);
	return r;
}

static int start(struct own_rx *rx, struct channel *channel, struct error *error)
{
	struct port *port = rx->owner.port;
	int r = make_buffers(rx, channel, error);

	if (r < 0)
		return r;
	plan_queue(rx);
	eal_forget();
	r = change_queue(rx, &rx->plan);
	if (r < 0)
		return eal_fail(error, EOPNOTSUPP, "%s cannot start a queue on the ring (%s)",
				port->name, strerror(-r));
	if (is_dedicated(port))
		return 0;
	pthread_mutex_lock(&port->control);
	r = rules_join(rx, error);
	pthread_mutex_unlock(&port->control);
	return r;
}

/* If the NIC cannot be stopped, the pools stay, and the pages stay pinned. */
static void stop(struct own_rx *rx)
{
	struct port *port = rx->owner.port;
	bool has_stopped = true;

	pthread_mutex_lock(&port->control);
	rules_leave(rx);
	pthread_mutex_unlock(&port->control);
	if (port->rx_plans[rx->owner.queue])
		has_stopped = change_queue(rx, NULL) == 0;
	else if (rx->plan.descriptors)
		has_stopped = !port_is_gone(port);
	pthread_mutex_lock(&port->control);
	if (has_stopped) {
		pool_destroy(&rx->headers);
		pool_destroy(&rx->payloads);
		area_unmap(&rx->area);
	} else {
		port_mark_gone(port);
	}
	pthread_mutex_unlock(&port->control);
	owner_leave(&rx->owner);
}

static void discard(struct own_rx *rx)
{
	if (rx->base.endpoint)
		endpoint_put(rx->base.endpoint);
	lender_destroy(&rx->lender);
	free(rx);
}

static int enter(struct own_rx *rx, struct adapter *a, struct channel *channel, uid_t user,
		 struct error *error)
{
	if (check_url(a, channel, &rx->options, error) < 0 ||
	    (channel->gpu_data && own_check_gpu(&a->port, RX, error) < 0) ||
	    owner_enter(&rx->owner, a, RX, error) < 0)
		return error_result(error);
	if (reserve(rx, user, error) == 0 && check_rules(rx, error) == 0 &&
	    start(rx, channel, error) == 0)
		return 0;
	stop(rx);
	return error_result(error);
}

int own_rx_open(struct adapter *a, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error)
{
	struct own_rx *rx = calloc(1, sizeof(*rx));
	int r;

	if (!rx)
		return fail(error, ENOMEM, "the daemon is out of memory");
	rx->options = *options;
	rx->iface = netif_index(a->netif);
	rx->split = channel->gpu_data ? header_bytes(options) : 0;
	r = enter(rx, a, channel, request->user, error);
	/* On the shared queues it would get nothing. */
	if (r == -EOPNOTSUPP && !channel->gpu_data &&
	    (is_dedicated(&a->port) || rules_sharer(a, options)))
		r = -(error->code = EINVAL);
	if (r < 0) {
		discard(rx);
		return r;
	}
	rx->port_drops_before = counter_read(&a->status.nic_drops);
	channel->state = rx;
	channel->poll = own_rx_poll;
	channel->fd = -1;
	channel->local = rx->base.endpoint->local;
	channel->burst_bytes = rx->plan.descriptors / (rx->split ? 2U : 1U) * KiB;
	return 0;
}

void own_rx_refresh(struct channel *channel)
{
	const struct own_rx *rx = channel->state;
	uint64_t *counter = &channel->ring.counters.drops[DROP_KERNEL];
	uint64_t drops = counter_read(&rx->owner.adapter->status.nic_drops) - rx->port_drops_before;

	counter_add(counter, drops - counter_read(counter));
}

struct adapter *own_rx_close(struct channel *channel)
{
	struct own_rx *rx = channel->state;
	struct adapter *a = rx->owner.adapter;

	own_rx_refresh(channel);
	pthread_mutex_lock(&a->owning);
	stop(rx);
	pthread_mutex_unlock(&a->owning);
	discard(rx);
	return a;
}
