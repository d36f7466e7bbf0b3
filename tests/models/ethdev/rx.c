/* Frames wait in the NIC's own memory, and are written to buffers as they are polled for. */
#include <rte_ip.h>
#include <rte_mbuf_dyn.h>

#include "tests/models/ethdev/model.h"

#define MAX_WAITING 4096

struct frame {
	struct frame *next;
	uint64_t time_ns;
	size_t size;
	uint8_t bytes[];
};

static struct rx_queue {
	bool is_started, is_deferred, glitches;
	uint16_t split, count, next;
	struct rte_mempool *pools[2]; /* the second only with a split */
	struct rte_mbuf *posted[DESCRIPTORS][2];
	uint64_t stamp_flag;
	int stamp_offset;
	struct frame *first, *last;
	unsigned waiting;
} queues[QUEUES];

bool rx_is_started(uint16_t queue)
{
	return queue < nic.rx_count && queues[queue].is_started;
}

static void arrive(const uint8_t *bytes, size_t size, uint64_t time_ns)
{
	int chosen = flows_choose(bytes, size);
	struct rx_queue *q = &queues[MAX(chosen, 0)];
	struct frame *f;

	if (chosen < 0 || !q->is_started || !groups_allow(bytes))
		return;
	if (q->waiting == MAX_WAITING || size > nic.conf.rxmode.mtu + RTE_ETHER_HDR_LEN) {
		nic.missed++;
		return;
	}
	f = malloc(sizeof(*f) + size);
	REQUIRE(f);
	*f = (struct frame){ NULL, time_ns, size };
	memcpy(f->bytes, bytes, size);
	*(q->waiting++ ? &q->last->next : &q->first) = f;
	q->last = f;
}

void rx_pump(void)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec))];
	uint8_t bytes[MAX_FRAME + 1];

	for (int left = MAX_WAITING; left; left--) {
		struct msghdr message = { .msg_iov = &(struct iovec){ bytes, sizeof(bytes) },
					  .msg_iovlen = 1,
					  .msg_control = control,
					  .msg_controllen = sizeof(control) };
		ssize_t size = recvmsg(nic.wire, &message, MSG_DONTWAIT);
		struct timespec at;

		if (size < 0)
			return;
		memcpy(&at, CMSG_DATA((struct cmsghdr *)control), sizeof(at));
		arrive(bytes, (size_t)size,
		       (uint64_t)at.tv_sec * 1000000000 + (uint64_t)at.tv_nsec);
	}
}

static void drop_first(struct rx_queue *q)
{
	struct frame *f = q->first;

	q->first = f->next;
	q->waiting--;
	free(f);
}

static uint16_t room_of(const struct rx_queue *q, int segment)
{
	if (segment == 0 && q->split)
		return q->split;
	return rte_pktmbuf_data_room_size(q->pools[segment]) - (segment ? 0 : RTE_PKTMBUF_HEADROOM);
}

static struct rte_mbuf *fresh(const struct rx_queue *q, int segment)
{
	struct rte_mbuf *m = rte_mbuf_raw_alloc(q->pools[segment]);

	if (!m)
		return NULL;
	REQUIRE(m->nb_segs == 1 && !m->next && rte_mbuf_refcnt_read(m) == 1);
	m->data_off = segment ? 0 : RTE_PKTMBUF_HEADROOM;
	dma_check(rte_mbuf_data_iova(m), room_of(q, segment));
	return m;
}

static uint64_t verdict(const struct frame *f)
{
	const uint8_t *ip = f->bytes + RTE_ETHER_HDR_LEN;
	bool v4 = f->bytes[12] == 8;
	size_t header = v4 ? 20 : 40, length;

	if (!(nic.conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_UDP_CKSUM) ||
	    f->size < RTE_ETHER_HDR_LEN + header + 8 || ip[v4 ? 9 : 6] != IPPROTO_UDP)
		return RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN;
	length = (size_t)ip[v4 ? 2 : 4] << 8 | ip[v4 ? 3 : 5];
	if ((v4 && ip[0] != 0x45) || RTE_ETHER_HDR_LEN + (v4 ? 0 : header) + length > f->size)
		return RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN;
	return (v4 ? rte_ipv4_udptcp_cksum_verify((const void *)ip, ip + header)
		   : rte_ipv6_udptcp_cksum_verify((const void *)ip, ip + header))
		       ? RTE_MBUF_F_RX_L4_CKSUM_BAD
		       : RTE_MBUF_F_RX_L4_CKSUM_GOOD;
}

/* Returns NULL, and leaves the frame waiting, unless the buffers that it fills can be replaced. */
static struct rte_mbuf *receive(struct rx_queue *q)
{
	const struct frame *f = q->first;
	struct rte_mbuf **posted = q->posted[q->next], *m = posted[0], *next[2] = { fresh(q, 0) };
	uint16_t head = (uint16_t)MIN(f->size, room_of(q, 0)), rest = (uint16_t)(f->size - head);
	bool splits = rest && !q->glitches;

	REQUIRE(!rest || (q->split && rest <= room_of(q, 1)));
	if (!next[0] || (splits && !(next[1] = fresh(q, 1)))) {
		rte_pktmbuf_free(next[0]);
		return NULL;
	}
	dma_write(rte_mbuf_data_iova(m), f->bytes, head);
	m->data_len = head;
	m->pkt_len = (uint32_t)f->size;
	m->ol_flags = (m->ol_flags & RTE_MBUF_F_EXTERNAL) | verdict(f) | q->stamp_flag;
	if (q->stamp_flag)
		*RTE_MBUF_DYNFIELD(m, q->stamp_offset, uint64_t *) = ticks_at(f->time_ns);
	posted[0] = next[0];
	if (splits) {
		dma_write(rte_mbuf_data_iova(posted[1]), f->bytes + head, rest);
		m->next = posted[1];
		m->next->data_len = rest;
		m->nb_segs = 2;
		posted[1] = next[1];
	}
	q->glitches = false;
	q->next = (uint16_t)((q->next + 1) % q->count);
	drop_first(q);
	return m;
}

static uint16_t burst(void *queue, struct rte_mbuf **mbufs, uint16_t most)
{
	struct rx_queue *q = queue;
	uint16_t count = 0;
	LOCK;

	REQUIRE(q->is_started);
	rx_pump();
	while (count < most && q->waiting && (mbufs[count] = receive(q)))
		count++;
	return count;
}

int rte_eth_rx_queue_setup(uint16_t port, uint16_t queue, uint16_t count, unsigned node,
			   const struct rte_eth_rxconf *conf, struct rte_mempool *pool)
{
	const uint64_t split = RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER;
	struct rx_queue *q = &queues[queue];
	LOCK;

	(void)port, (void)node;
	REQUIRE(queue < nic.rx_count && !q->is_started && !(nic.is_started && has("static")));
	REQUIRE(count >= 32 && count <= DESCRIPTORS && powerof2(count) && !pool != !conf->rx_nseg);
	/* ethdev releases the old queue before its driver sees the new one. */
	q->pools[0] = NULL;
	if (has("fussy") && pool && rte_pktmbuf_priv_flags(pool))
		return -EINVAL;
	q->count = count;
	q->is_deferred = conf->rx_deferred_start;
	q->pools[0] = pool;
	q->pools[1] = NULL;
	q->split = 0;
	q->stamp_flag = 0;
	if (!pool) {
		REQUIRE(!has("no-split") && conf->rx_nseg == 2 &&
			(conf->offloads & split) == split);
		q->split = conf->rx_seg[0].split.length;
		q->pools[0] = conf->rx_seg[0].split.mp;
		q->pools[1] = conf->rx_seg[1].split.mp;
		q->count /= 2;
		REQUIRE(RTE_PKTMBUF_HEADROOM + q->split <= rte_pktmbuf_data_room_size(q->pools[0]));
		REQUIRE(conf->rx_seg[1].split.length <= room_of(q, 1));
	}
	if (conf->offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP)
		REQUIRE(rte_mbuf_dyn_rx_timestamp_register(&q->stamp_offset, &q->stamp_flag) == 0);
	return 0;
}

static void start(struct rx_queue *q)
{
	REQUIRE(nic.is_started && q->pools[0]);
	if (q->is_started)
		return;
	for (uint16_t i = 0; i < q->count; i++)
		for (int segment = 0; segment <= !!q->split; segment++)
			REQUIRE((q->posted[i][segment] = fresh(q, segment)));
	q->next = 0;
	q->glitches = q->split && has("glitch");
	q->is_started = true;
}

static void stop(struct rx_queue *q)
{
	for (uint16_t i = 0; q->is_started && i < q->count; i++)
		for (int segment = 0; segment <= !!q->split; segment++)
			rte_pktmbuf_free_seg(q->posted[i][segment]);
	while (q->waiting)
		drop_first(q);
	q->is_started = false;
}

int rte_eth_dev_rx_queue_start(uint16_t port, uint16_t queue)
{
	LOCK;

	(void)port;
	start(&queues[queue]);
	return 0;
}

int rte_eth_dev_rx_queue_stop(uint16_t port, uint16_t queue)
{
	LOCK;

	(void)port;
	if (!queues[queue].pools[0])
		return -EINVAL;
	REQUIRE(!flows_name(queue) || has("sticky"));
	stop(&queues[queue]);
	return 0;
}

void rx_start_all(uint16_t port)
{
	static void *data[QUEUES], *callbacks[QUEUES];

	for (uint16_t i = 0; i < nic.rx_count; i++) {
		data[i] = &queues[i];
		if (!queues[i].is_deferred)
			start(&queues[i]);
	}
	rte_eth_fp_ops[port].rx_pkt_burst = burst;
	rte_eth_fp_ops[port].rxq = (struct rte_ethdev_qdata){ data, callbacks };
}

void rx_stop_all(void)
{
	for (uint16_t i = 0; i < nic.rx_count; i++)
		stop(&queues[i]);
}

bool rx_holds(uint64_t iova, size_t size)
{
	for (const struct rx_queue *q = queues; q < queues + QUEUES; q++)
		for (uint16_t i = 0; q->is_started && i < q->count; i++)
			if (rte_mbuf_data_iova(q->posted[i][!!q->split]) - iova < size)
				return true;
	return false;
}
