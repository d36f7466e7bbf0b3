/* A thread stands for the NIC: it reads a frame some time after the frame was posted. */
#include <rte_ip.h>
#include <rte_mbuf_dyn.h>

#include "tests/models/ethdev/model.h"

#define FREE_BATCH 32U
#define WAIT_US 50

static struct tx_queue {
	bool is_started, is_deferred;
	uint16_t count, batch;
	uint32_t freed, sent, posted;
	struct rte_mbuf *mbufs[DESCRIPTORS];
} queues[QUEUES];

static pthread_cond_t doorbell = PTHREAD_COND_INITIALIZER;
static uint64_t stamp_flag, fillers;
static int stamp_offset;

static void finish_checksum(const struct rte_mbuf *m, uint8_t *frame)
{
	uint8_t *udp = frame + m->l2_len + m->l3_len;
	uint16_t sum = (uint16_t)~rte_raw_cksum(udp, (size_t)(frame + m->pkt_len - udp));

	REQUIRE(nic.conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_UDP_CKSUM);
	REQUIRE(m->ol_flags &
		(frame[m->l2_len] >> 4 == 4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6));
	sum = sum ? sum : UINT16_MAX;
	memcpy(udp + 6, &sum, sizeof(sum));
}

static bool transmit(const struct rte_mbuf *m)
{
	uint8_t frame[MAX_FRAME];
	size_t size = 0;

	if (m->ol_flags & stamp_flag &&
	    *RTE_MBUF_DYNFIELD(m, stamp_offset, const uint64_t *) > ticks_at(time_now()))
		return false;
	for (const struct rte_mbuf *part = m; part; part = part->next) {
		REQUIRE(part->data_len && size + part->data_len <= sizeof(frame));
		dma_read(rte_mbuf_data_iova(part), frame + size, part->data_len);
		size += part->data_len;
	}
	REQUIRE(size == m->pkt_len && size >= RTE_ETHER_HDR_LEN);
	if ((m->ol_flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_UDP_CKSUM)
		finish_checksum(m, frame);
	/* A switch sends nothing back where it came from. */
	if (memcmp(frame, frame + RTE_ETHER_ADDR_LEN, RTE_ETHER_ADDR_LEN) != 0)
		send(nic.wire, frame, size, MSG_DONTWAIT);
	else if (!fillers++)
		TELL("sent filler");
	return true;
}

static void send_due(struct tx_queue *q)
{
	while (q->sent != q->posted && transmit(q->mbufs[q->sent % DESCRIPTORS]))
		q->sent++;
}

static void *run(void *unused)
{
	for (;; usleep(WAIT_US)) {
		bool is_waiting = false;
		LOCK;

		for (struct tx_queue *q = queues; q < queues + QUEUES; q++) {
			send_due(q);
			is_waiting |= q->sent != q->posted;
		}
		if (!is_waiting)
			pthread_cond_wait(&doorbell, &nic.mutex);
	}
	return unused;
}

static void free_until(struct tx_queue *q, uint32_t end)
{
	while (q->freed != end)
		rte_pktmbuf_free(q->mbufs[q->freed++ % DESCRIPTORS]);
}

static int status(void *queue, uint16_t offset)
{
	struct tx_queue *q = queue;
	LOCK;

	REQUIRE(q->is_started);
	free_until(q, q->sent - (q->sent - q->freed) % FREE_BATCH);
	return offset < q->posted - q->freed ? RTE_ETH_TX_DESC_FULL : RTE_ETH_TX_DESC_DONE;
}

static uint16_t burst(void *queue, struct rte_mbuf **mbufs, uint16_t most)
{
	struct tx_queue *q = queue;
	uint16_t count = 0;

	status(q, 0);
	LOCK;
	for (; count < most && q->posted - q->freed < q->count; count++) {
		const struct rte_mbuf *m = mbufs[count];

		REQUIRE(!m->next || nic.conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS);
		REQUIRE(m->nb_segs == 1 + !!m->next);
		/* Headers must lie where no tenant can write. */
		REQUIRE(!rte_mem_virt2memseg_list(m->buf_addr)->external);
		if (m->ol_flags & stamp_flag)
			TELL("holds a frame until its time");
		q->mbufs[q->posted++ % DESCRIPTORS] = mbufs[count];
	}
	pthread_cond_signal(&doorbell);
	return count;
}

int rte_eth_tx_done_cleanup(uint16_t port, uint16_t queue, uint32_t count)
{
	struct tx_queue *q = &queues[queue];
	LOCK;

	(void)port, (void)count;
	if (!has("cleans"))
		return -ENOTSUP;
	REQUIRE(q->is_started);
	send_due(q); /* so that a busy host does not pass for a stalled NIC */
	free_until(q, q->sent - (q->sent - q->freed) % q->batch);
	return 0;
}

int rte_eth_tx_queue_setup(uint16_t port, uint16_t queue, uint16_t count, unsigned node,
			   const struct rte_eth_txconf *conf)
{
	LOCK;

	(void)port, (void)node;
	REQUIRE(!nic.is_started && queue < nic.tx_count && count <= DESCRIPTORS);
	queues[queue].count = count;
	queues[queue].batch = conf->tx_rs_thresh;
	queues[queue].is_deferred = conf->tx_deferred_start;
	return 0;
}

static void stop(struct tx_queue *q)
{
	q->sent = q->posted;
	free_until(q, q->posted);
	q->is_started = false;
}

int rte_eth_dev_tx_queue_start(uint16_t port, uint16_t queue)
{
	LOCK;

	(void)port;
	REQUIRE(nic.is_started && queue < nic.tx_count);
	queues[queue].is_started = true;
	return 0;
}

int rte_eth_dev_tx_queue_stop(uint16_t port, uint16_t queue)
{
	LOCK;

	(void)port;
	stop(&queues[queue]);
	return 0;
}

void tx_start_all(uint16_t port)
{
	static void *data[QUEUES], *callbacks[QUEUES];
	static pthread_t thread;
	struct rte_eth_fp_ops *ops = &rte_eth_fp_ops[port];
	int bit = rte_mbuf_dynflag_lookup(RTE_MBUF_DYNFLAG_TX_TIMESTAMP_NAME, NULL);

	if (nic.conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP) {
		stamp_offset = rte_mbuf_dynfield_lookup(RTE_MBUF_DYNFIELD_TIMESTAMP_NAME, NULL);
		REQUIRE(bit >= 0 && stamp_offset >= 0);
		stamp_flag = RTE_BIT64(bit);
	}
	for (uint16_t i = 0; i < nic.tx_count; i++) {
		data[i] = &queues[i];
		queues[i].is_started = !queues[i].is_deferred;
	}
	ops->tx_pkt_burst = burst;
	ops->tx_descriptor_status = status;
	ops->txq = (struct rte_ethdev_qdata){ data, callbacks };
	REQUIRE(thread || pthread_create(&thread, NULL, run, NULL) == 0);
}

void tx_stop_all(void)
{
	for (uint16_t i = 0; i < nic.tx_count; i++)
		stop(&queues[i]);
}

bool tx_holds(uint64_t iova, size_t size)
{
	for (const struct tx_queue *q = queues; q < queues + QUEUES; q++)
		for (uint32_t i = q->freed; i != q->posted; i++)
			if (rte_mbuf_data_iova(rte_pktmbuf_lastseg(q->mbufs[i % DESCRIPTORS])) -
				    iova <
			    size)
				return true;
	return false;
}
