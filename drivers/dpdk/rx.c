/* Frames from the shared queues go to the sorter, and what it leaves goes to the kernel. */
#include <rte_ring.h>

#include "drivers/dpdk/dpdk.h"
#include "drivers/dpdk/eal.h"
#include "drivers/net/datagram.h"

struct sorted_rx {
	struct receiver base;
	struct adapter *adapter;
	uint64_t nic_drops_before;
};

static inline struct nic_frame frame_of(const struct rte_mbuf *m, uint8_t *joined)
{
	struct nic_frame frame = {
		.data = rte_pktmbuf_mtod(m, const uint8_t *),
		.size = m->pkt_len,
		.is_verified =
			(m->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD,
	};

	if (unlikely(m->data_len != m->pkt_len)) {
		frame.size = MIN(frame.size, UINT16_MAX);
		frame.missing = (uint16_t)(frame.size - MIN(frame.size, SORTER_MAX_FRAME));
		frame.data = rte_pktmbuf_read(m, 0, frame.size - frame.missing, joined);
	}
	return frame;
}

static enum stray_kind kind_of(const struct nic_frame *frame)
{
	const uint8_t *ip = frame->data + ETHERNET_BYTES;
	uint16_t type = frame->size < ETHERNET_BYTES + IPV4_BYTES ? 0 : load_be16(ip - 2);

	if (type != ETHER_TYPE_IPV4 && type != ETHER_TYPE_IPV6)
		return STRAY_OTHER;
	return ip[type == ETHER_TYPE_IPV4 ? 9 : 6] == IPPROTO_UDP ? STRAY_UDP : STRAY_OTHER;
}

/* Takes the mbufs that it passes on out of the list. */
static void pass_on(struct adapter *a, struct rte_mbuf **mbufs, const struct nic_frame *frames,
		    uint64_t unclaimed)
{
	for (; unclaimed; unclaimed &= unclaimed - 1) {
		int i = __builtin_ctzll(unclaimed);

		if (rte_ring_sp_enqueue(a->strays[kind_of(&frames[i])], mbufs[i]) == 0)
			mbufs[i] = NULL;
		else
			counter_add(&a->strays_dropped, 1);
	}
}

/* rte_pktmbuf_free_bulk(), but with no work for each mbuf if all are whole and the pool's own. */
static void free_burst(struct rte_mempool *pool, struct rte_mbuf **mbufs, uint32_t count,
		       bool are_plain)
{
	if (are_plain)
		rte_mempool_put_bulk(pool, (void **)mbufs, count);
	else
		rte_pktmbuf_free_bulk(mbufs, count);
}

static uint32_t sort_burst(struct adapter *a, uint16_t queue, struct receiver *self)
{
	struct rte_mbuf *mbufs[SORTER_BURST];
	struct nic_frame frames[SORTER_BURST];
	uint32_t count =
		a->port.is_lent ? 0 : rte_eth_rx_burst(a->port.id, queue, mbufs, SORTER_BURST);
	struct rte_mempool *pool = a->port.pool;
	bool are_plain = true;
	uint64_t unclaimed;

	if (!count)
		return 0;
	for (uint32_t i = 0; i < count; i++) {
		const struct rte_mbuf *m = mbufs[i];

		frames[i] = frame_of(m, a->joined[i]);
		are_plain &= m->pool == pool && m->nb_segs == 1 && RTE_MBUF_DIRECT(m) &&
			     rte_mbuf_refcnt_read(m) == 1;
	}
	unclaimed = sorter_sort(&a->sorter, self, frames, count);
	if (unclaimed && a->port.side == SIDE_TAP) {
		pass_on(a, mbufs, frames, unclaimed);
		are_plain = false;
	}
	free_burst(pool, mbufs, count, are_plain);
	counter_add(&a->frames, count);
	return count;
}

void sorted_rx_flush(struct sorter *sorter)
{
	struct adapter *a = CONTAINER_OF(sorter, struct adapter, sorter);

	/* Bounded by what a queue can hold, since a sender need not stop. */
	for (uint16_t q = 0; q < a->port.shared[RX] && !port_is_gone(&a->port); q++)
		for (uint32_t left = a->port.descriptors[RX] / SORTER_BURST + 1; left; left--)
			if (!sort_burst(a, q, NULL))
				break;
}

/* Sorts one burst, from the next hardware queue that has any. */
static uint32_t sort_next(struct adapter *a, struct receiver *self)
{
	uint32_t count = 0;

	eal_enter();
	counter_add(&a->polls, 1);
	for (unsigned left = a->port.shared[RX]; left && !count; left--) {
		count = sort_burst(a, a->next_queue, self);
		if (++a->next_queue == a->port.shared[RX])
			a->next_queue = 0;
	}
	return count;
}

int sorted_rx_poll(struct channel *channel)
{
	struct sorted_rx *r = channel->state;
	struct adapter *a = r->adapter;
	bool is_gone = port_is_gone(&a->port);
	uint32_t count = 0;

	if (receiver_begin(&r->base) < 0)
		return -EPROTO;
	if (!is_gone && turn_try(&a->sorter.turn)) {
		count = sort_next(a, &r->base);
		turn_end(&a->sorter.turn);
	}
	if (receiver_end(&r->base) || count)
		return POLL_BUSY;
	if (is_gone)
		return -EIO;
	return __atomic_load_n(&a->is_watched, __ATOMIC_RELAXED) && !receiver_has_mail(&r->base)
		       ? POLL_IDLE
		       : POLL_BLOCKED;
}

int sorted_rx_open(struct adapter *a, struct channel *channel,
		   const struct channel_request *request, const struct udp_options *options,
		   struct error *error)
{
	struct sorted_rx *r = calloc(1, sizeof(*r));

	if (!r)
		return fail(error, ENOMEM, "the daemon is out of memory");
	r->adapter = a;
	r->nic_drops_before = counter_read(&a->status.nic_drops);
	if (receiver_open(&r->base, &a->sorter, channel, options, request->user,
			  a->port.descriptors[RX], error) < 0) {
		free(r);
		return error_result(error);
	}
	channel->fd = r->base.bell;
	channel->state = r;
	return 0;
}

void sorted_rx_refresh(struct channel *channel)
{
	struct sorted_rx *r = channel->state;

	receiver_refresh(&r->base,
			 counter_read(&r->adapter->status.nic_drops) - r->nic_drops_before);
}

struct adapter *sorted_rx_close(struct channel *channel)
{
	autofree struct sorted_rx *r = channel->state;

	sorted_rx_refresh(channel);
	receiver_close(&r->base);
	return r->adapter;
}
