/*
 * Makes virtual ports behave like NICs, by standing in for ethdev's calls; the benchmark's daemon
 * preloads it. net_null receives a feed. It and net_memif take jumbo frames, and claim the checksum
 * offloads that any NIC has: their frames cross no wire, and no checksum is looked at.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "inside.h"

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

#define RX_CHECKSUMS (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)
#define TX_CHECKSUMS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define PLAIN_UDP (RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4 | RTE_PTYPE_L4_UDP)

static struct {
	struct feed *feed;
	struct rte_mempool *pool; /* of the first rx queue, which gets every packet */
	void *queue;
	struct rte_ether_hdr ethernet;
} card;

static bool is_driven_by(uint16_t port, const char *driver)
{
	struct rte_eth_dev_info info;

	return REAL(rte_eth_dev_info_get)(port, &info) == 0 &&
	       strcmp(info.driver_name, driver) == 0;
}

static uint16_t card_receive(void *queue, struct rte_mbuf **mbufs, uint16_t most)
{
	uint32_t next;
	unsigned count = feed_allows(card.feed, most, &next);

	if (queue != card.queue)
		return 0;
	while (count && rte_mempool_get_bulk(card.pool, (void **)mbufs, count) < 0)
		count /= 2;
	if (!count)
		return 0;
	for (unsigned i = 0; i < count; i++)
		__builtin_prefetch(mbufs[i]);
	for (unsigned i = 0; i < count; i++) {
		if (mbufs[i]->packet_type == PLAIN_UDP)
			continue;
		mbufs[i]->pkt_len = 0;
		mbufs[i]->data_off = RTE_PKTMBUF_HEADROOM;
		mbufs[i]->packet_type = PLAIN_UDP;
		mbufs[i]->ol_flags = (mbufs[i]->ol_flags & RTE_MBUF_F_EXTERNAL) |
				     RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;
	}
	feed_make(card.feed, next, &card.ethernet, mbufs, count);
	return (uint16_t)count;
}

static int map_feed(void)
{
	const char *path = getenv(FEED_VARIABLE);
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	void *feed;

	if (fd < 0)
		return -ENOENT;
	feed = mmap(NULL, sizeof(struct feed), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (feed == MAP_FAILED)
		return -ENOMEM;
	card.feed = feed;
	return 0;
}

/*
 * Without hugepages each mbuf would start a page of its own, and all would share a few cache sets.
 * A virtual port needs no such care, so its mbufs lie as they would in a hugepage.
 */
EXPORTED struct rte_mempool *rte_mempool_create_empty(const char *name, unsigned n,
						      unsigned elt_size, unsigned cache_size,
						      unsigned private_data_size, int socket_id,
						      unsigned flags)
{
	if (getenv(FEED_VARIABLE))
		flags |= RTE_MEMPOOL_F_NO_IOVA_CONTIG;
	return REAL(rte_mempool_create_empty)(name, n, elt_size, cache_size, private_data_size,
					      socket_id, flags);
}

EXPORTED int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
	int r = REAL(rte_eth_dev_info_get)(port_id, dev_info);

	if (is_driven_by(port_id, "net_null") || is_driven_by(port_id, "net_memif")) {
		dev_info->max_rx_pktlen = RTE_ETHER_MAX_JUMBO_FRAME_LEN;
		dev_info->rx_offload_capa |= RX_CHECKSUMS;
		dev_info->tx_offload_capa |= TX_CHECKSUMS;
	}
	return r;
}

EXPORTED int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
				    unsigned socket_id, const struct rte_eth_rxconf *rx_conf,
				    struct rte_mempool *mb_pool)
{
	if (rx_queue_id == 0 && is_driven_by(port_id, "net_null"))
		card.pool = mb_pool;
	return REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, rx_conf,
					    mb_pool);
}

EXPORTED int rte_eth_dev_start(uint16_t port_id)
{
	int r = REAL(rte_eth_dev_start)(port_id);

	if (r < 0 || !is_driven_by(port_id, "net_null"))
		return r;
	if (!card.feed && (r = map_feed()) < 0)
		return r;
	card.ethernet.src_addr.addr_bytes[0] = RTE_ETHER_LOCAL_ADMIN_ADDR;
	card.queue = rte_eth_fp_ops[port_id].rxq.data[0];
	rte_eth_fp_ops[port_id].rx_pkt_burst = card_receive;
	return rte_eth_macaddr_get(port_id, &card.ethernet.dst_addr);
}
