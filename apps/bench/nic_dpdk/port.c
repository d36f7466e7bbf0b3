/* A plain DPDK program's use of a port: one queue each way, polled. */
#include <rte_alarm.h>
#include <rte_arp.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include "../bench.h"
#include "inside.h"

#define POOL_CACHE 256
#define SEND_BURST 32
#define SEND_BYTES (64 * KiB) /* a burst leaves at this size too, so the peer works meanwhile */

struct port {
	uint16_t id;
	struct port_setup setup;
	struct rte_mempool *pool;
	struct rte_ether_hdr ethernet;
	bool knows_peer;
	bool are_plain; /* what is lent can go back to the pool as it is */
	unsigned lent, queued, queued_bytes;
	struct rte_mbuf *in[PORT_BURST], *out[SEND_BURST];
};

struct arp_frame {
	struct rte_ether_hdr ethernet;
	struct rte_arp_hdr arp;
} __attribute__((packed, aligned(2)));

static const char *failure(const char *what, const char *whose, int code)
{
	static char text[512];

	snprintf(text, sizeof(text), "DPDK cannot %s %s: %s", what, whose, rte_strerror(abs(code)));
	return text;
}

/* The environment layer pins the thread that starts it. */
static const char *start(int argc, char **argv)
{
	cpu_set_t cpus;
	int r;

	sched_getaffinity(0, sizeof(cpus), &cpus);
	r = rte_eal_init(argc, argv);
	sched_setaffinity(0, sizeof(cpus), &cpus);
	rte_log_set_global_level(RTE_LOG_ERR); /* a port's driver only logs why it failed */
	return r < 0 ? failure("start", "its environment", rte_errno) : NULL;
}

/* A thread that DPDK does not know has no cache of mbufs. Each port's user gets the port's. */
static void enter(const struct port *port)
{
	RTE_PER_LCORE(_lcore_id) = port->id;
}

static int configure(struct port *port)
{
	struct rte_eth_conf conf = { .rxmode.mtu = port->setup.mtu };
	uint16_t rx = PORT_DESCRIPTORS, tx = PORT_DESCRIPTORS / 4;
	int node = RTE_MAX(rte_eth_dev_socket_id(port->id), SOCKET_ID_ANY), r;
	char name[RTE_MEMPOOL_NAMESIZE];

	/* A stack hands out the buffers that are still in the cache. */
	snprintf(name, sizeof(name), "bench%u", port->id);
	port->pool = rte_pktmbuf_pool_create_by_ops(
		name, rx + tx + 4 * POOL_CACHE, POOL_CACHE, 0,
		(uint16_t)(RTE_PKTMBUF_HEADROOM + RTE_ALIGN(port->setup.mtu + 64, 1024)), node,
		"stack");
	if (!port->pool)
		return -rte_errno;
	r = rte_eth_dev_configure(port->id, 1, 1, &conf);
	if (r == 0)
		r = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx, &tx);
	if (r == 0)
		r = rte_eth_rx_queue_setup(port->id, 0, rx, (unsigned)node, NULL, port->pool);
	if (r == 0)
		r = rte_eth_tx_queue_setup(port->id, 0, tx, (unsigned)node, NULL);
	if (r == 0)
		r = rte_eth_dev_start(port->id);
	return r ? r : rte_eth_macaddr_get(port->id, &port->ethernet.src_addr);
}

/* Probing adds the port that was not there before. */
static int probe(const char *devargs, uint16_t *ret)
{
	bool existed[RTE_MAX_ETHPORTS];
	int r;

	for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++)
		existed[id] = rte_eth_dev_is_valid_port(id);
	r = rte_dev_probe(devargs);
	for (*ret = 0; r >= 0 && *ret < RTE_MAX_ETHPORTS; ++*ret)
		if (!existed[*ret] && rte_eth_dev_is_valid_port(*ret))
			return 0;
	return r < 0 ? r : -ENODEV;
}

static const char *port_open(const struct port_setup *setup, struct port **ret)
{
	struct port *port = calloc(1, sizeof(*port));
	int r;

	if (!port)
		return "out of memory";
	port->setup = *setup;
	port->knows_peer = setup->peer_mac;
	memset(&port->ethernet.dst_addr, 0xff, RTE_ETHER_ADDR_LEN);
	if (setup->peer_mac)
		memcpy(&port->ethernet.dst_addr, setup->peer_mac, RTE_ETHER_ADDR_LEN);
	r = probe(setup->devargs, &port->id);
	if (r == 0)
		r = configure(port);
	if (r < 0) {
		free(port);
		return failure("open the port", setup->devargs, r);
	}
	*ret = port;
	return NULL;
}

static void ring_bell(void *bell)
{
	sem_post(bell);
}

/*
 * net_memif takes its peer's hang-up on DPDK's interrupt thread, and must not be closed meanwhile.
 */
static void await_interrupts(void)
{
	sem_t bell;

	sem_init(&bell, 0, 0);
	for (int round = 0; round < 2 && rte_eal_alarm_set(100, ring_bell, &bell) == 0; round++)
		while (sem_wait(&bell) < 0)
			;
	sem_destroy(&bell);
}

static void port_close(struct port *port)
{
	struct rte_eth_dev_info info;
	bool has_device = rte_eth_dev_info_get(port->id, &info) == 0;

	await_interrupts();
	if (rte_eth_dev_stop(port->id) == 0 && rte_eth_dev_close(port->id) == 0 && has_device)
		rte_dev_remove(info.device);
	rte_mempool_free(port->pool);
	free(port);
}

uint32_t port_mtu(const struct port *port)
{
	return port->setup.mtu;
}

/* A link that takes nothing for this long loses the packets, which the case then notices. */
static void transmit(struct port *port, struct rte_mbuf **mbufs, unsigned count)
{
	unsigned sent = rte_eth_tx_burst(port->id, 0, mbufs, (uint16_t)count);

	if (sent == count)
		return;
	for (uint64_t began = gpudx_now(); sent < count && gpudx_now() - began < GPUDX_SECOND;) {
		sched_yield();
		sent += rte_eth_tx_burst(port->id, 0, mbufs + sent, (uint16_t)(count - sent));
	}
	rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
}

void port_flush(struct port *port)
{
	enter(port);
	if (port->queued)
		transmit(port, port->out, port->queued);
	port->queued = port->queued_bytes = 0;
}

void port_queue(struct port *port, const struct iovec *parts, unsigned count)
{
	struct headers *headers;
	struct rte_mbuf *mbuf;
	size_t size = 0;

	enter(port);
	mbuf = rte_pktmbuf_alloc(port->pool);
	if (!mbuf)
		return;
	headers = rte_pktmbuf_mtod(mbuf, struct headers *);
	for (unsigned i = 0; i < count; size += parts[i++].iov_len)
		if (parts[i].iov_len)
			memcpy((uint8_t *)(headers + 1) + size, parts[i].iov_base,
			       parts[i].iov_len);
	headers->ethernet = port->ethernet;
	headers_write(headers, port->setup.address, port->setup.peer, size);
	mbuf->pkt_len = mbuf->data_len = (uint16_t)(sizeof(*headers) + size);

	port->out[port->queued++] = mbuf;
	port->queued_bytes += mbuf->pkt_len;
	if (port->queued == SEND_BURST || port->queued_bytes >= SEND_BYTES)
		port_flush(port);
}

static void send_arp(struct port *port, uint16_t operation)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(port->pool);
	struct arp_frame frame = {
		.ethernet = port->ethernet,
		.arp = { htons(RTE_ARP_HRD_ETHER),
			 htons(RTE_ETHER_TYPE_IPV4),
			 RTE_ETHER_ADDR_LEN,
			 sizeof(in_addr_t),
			 htons(operation),
			 { port->ethernet.src_addr, port->setup.address, port->ethernet.dst_addr,
			   port->setup.peer } },
	};

	if (!mbuf)
		return;
	frame.ethernet.ether_type = htons(RTE_ETHER_TYPE_ARP);
	memcpy(rte_pktmbuf_append(mbuf, sizeof(frame)), &frame, sizeof(frame));
	transmit(port, &mbuf, 1);
}

static void take_arp(struct port *port, const struct arp_frame *frame)
{
	if (frame->arp.arp_data.arp_sip != port->setup.peer ||
	    frame->arp.arp_data.arp_tip != port->setup.address)
		return;
	port->ethernet.dst_addr = frame->arp.arp_data.arp_sha;
	port->knows_peer = true;
	if (frame->arp.arp_opcode == htons(RTE_ARP_OP_REQUEST))
		send_arp(port, RTE_ARP_OP_REPLY);
}

unsigned port_receive(struct port *port, struct iovec *payloads)
{
	unsigned count = 0;

	enter(port);
	if (port->are_plain)
		rte_mempool_put_bulk(port->pool, (void **)port->in, port->lent);
	else
		rte_pktmbuf_free_bulk(port->in, port->lent);
	port->are_plain = true;
	port->lent = rte_eth_rx_burst(port->id, 0, port->in, PORT_BURST);
	for (unsigned i = 0; i < port->lent; i++) {
		struct headers *headers = rte_pktmbuf_mtod(port->in[i], struct headers *);
		size_t size = ntohs(headers->udp.dgram_len) - sizeof(headers->udp);

		port->are_plain &= port->in[i]->nb_segs == 1;
		if (port->in[i]->data_len < sizeof(*headers))
			continue;
		if (headers->ethernet.ether_type == htons(RTE_ETHER_TYPE_ARP))
			take_arp(port, (const void *)headers);
		else if (headers->ethernet.ether_type == htons(RTE_ETHER_TYPE_IPV4) &&
			 headers->ip.next_proto_id == IPPROTO_UDP &&
			 headers->udp.dst_port == htons(NIC_UDP_PORT) &&
			 size <= port->in[i]->data_len - sizeof(*headers))
			payloads[count++] = (struct iovec){ headers + 1, size };
	}
	return count;
}

static bool port_reach(struct port *port)
{
	struct iovec ignored[PORT_BURST];
	struct rte_eth_link link;

	if (rte_eth_link_get_nowait(port->id, &link) < 0 || !link.link_status)
		return false;
	port_receive(port, ignored);
	if (!port->knows_peer)
		send_arp(port, RTE_ARP_OP_REQUEST);
	return port->knows_peer;
}

static void port_send_feed(struct port *port, struct feed *feed)
{
	struct rte_mbuf *mbufs[SEND_BURST];
	uint32_t next;
	unsigned count = feed_allows(feed, SEND_BURST, &next);

	enter(port);
	if (!count || rte_pktmbuf_alloc_bulk(port->pool, mbufs, count) < 0)
		return;
	feed_make(feed, next, &port->ethernet, mbufs, count);
	transmit(port, mbufs, count);
}

EXPORTED const struct dpdk_calls gpudx_bench_dpdk = {
	.start = start,
	.open = port_open,
	.close = port_close,
	.reach = port_reach,
	.receive = port_receive,
	.queue = port_queue,
	.flush = port_flush,
	.send_feed = port_send_feed,
	.client_open = client_open,
	.client_close = matmul_close,
	.client_submit = matmul_submit,
	.client_wait = matmul_wait,
	.client_stats = matmul_stats,
	.client_error = matmul_last_error,
};
