/*
 * The NIC has put each payload where the tenant will read it, so a poll only judges headers. With a
 * split they are in the daemon's memory. Without one the tenant can rewrite them, so they are
 * copied first.
 */
#include "drivers/dpdk/own/rx.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "drivers/dpdk/eal.h"
#include "drivers/net/datagram.h"

#define LOOK_AHEAD 8U
#define PLAIN_COPY 80U /* holds DATAGRAM_MAX_HEADERS */
#define FULL_COPY 128U /* and this, any IPv4 options */
#define ARP_TYPE 0x0806

struct parsed {
	struct datagram d;
	enum drop_cause cause;
};

static bool wants(const struct own_rx *rx, const struct datagram *d)
{
	if (d->to.port != rx->options.address.port || d->vlan ||
	    (rx->options.has_source &&
	     memcmp(rx->options.source.ip, d->from.ip, sizeof(d->from.ip)) != 0))
		return false;
	for (uint32_t i = 0; i < rx->grant_count; i++)
		if (memcmp(rx->grants[i].ip, d->to.ip, sizeof(d->to.ip)) == 0)
			return true;
	return false;
}

static bool may_be_answered(const struct destinations *allowed, struct gpudx_address *peer)
{
	for (uint32_t i = 0; i < allowed->count; i++) {
		peer->port = allowed->list[i].first_port;
		if (destinations_allow(allowed, peer))
			return true;
	}
	return allowed->any;
}

/* The tenant may have written the frame, so the kernel's answer must not get around its policy. */
static bool is_for_kernel(const struct channel *channel, const uint8_t *frame, uint32_t size)
{
	const uint8_t *ip = frame + ETHERNET_BYTES;
	uint16_t type = size < ETHERNET_BYTES + IPV4_BYTES + 8 ? 0 : load_be16(ip - 2);
	struct gpudx_address from = { 0 };

	if (type == ETHER_TYPE_IPV4 && ip[0] == 0x45 && ip[9] == IPPROTO_ICMP &&
	    !(load_be16(ip + 6) & (IPV4_MORE_FRAGMENTS | IPV4_OFFSET))) {
		datagram_read_v4(ip + 12, &from);
		return ip[IPV4_BYTES] == ICMP_ECHO &&
		       may_be_answered(&channel->destinations, &from);
	}
	if (type == ETHER_TYPE_IPV6 && size > ETHERNET_BYTES + IPV6_BYTES &&
	    ip[6] == IPPROTO_ICMPV6) {
		memcpy(from.ip, ip + 8, sizeof(from.ip));
		if (ip[IPV6_BYTES] == ICMP6_ECHO_REQUEST)
			return !address_is_v4(&from) &&
			       may_be_answered(&channel->destinations, &from);
		return ip[IPV6_BYTES] == ND_NEIGHBOR_SOLICIT ||
		       ip[IPV6_BYTES] == ND_NEIGHBOR_ADVERT;
	}
	return type == ARP_TYPE;
}

/* On a dedicated port, others' frames are expected, and so are no drops. */
static __attribute__((noinline)) enum drop_cause pass_on(struct channel *channel,
							 const struct rte_mbuf *m)
{
	struct adapter *a = ((struct own_rx *)channel->state)->owner.adapter;
	struct rte_mbuf *copy;
	uint8_t *frame;

	if (a->port.steering != STEERING_DEDICATED)
		return DROP_STRAY;
	eal_enter();
	if (a->port.side != SIDE_TAP || m->nb_segs != 1 ||
	    !(copy = rte_pktmbuf_alloc(a->port.pool)))
		return DROP_NONE;
	frame = (uint8_t *)rte_pktmbuf_append(copy, m->data_len);
	if (frame)
		memcpy(frame, rte_pktmbuf_mtod(m, void *), m->data_len);
	rte_compiler_barrier();
	if (frame && is_for_kernel(channel, frame, m->data_len)) {
		/* While the port is lent, the sorter adds nothing to these. */
		if (rte_ring_sp_enqueue(a->strays[STRAY_OTHER], copy) == 0)
			return DROP_NONE;
		counter_add(&a->strays_dropped, 1);
	}
	rte_pktmbuf_free(copy);
	return DROP_NONE;
}

static enum drop_cause judge_checksum(const struct own_rx *rx, const struct rte_mbuf *m,
				      const struct datagram *d)
{
	if (!d->checksum ||
	    (m->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD)
		return DROP_NONE;
	if (!rx->split && datagram_is_intact(d, rte_pktmbuf_mtod_offset(m, void *, d->offset),
					     rx->owner.port->is_virtual))
		return DROP_NONE;
	return DROP_BAD_CHECKSUM;
}

/* The meta goes straight to its slot: a copy from the stack would wait for the stores to that. */
static inline void fill(struct own_rx *rx, const struct rte_mbuf *head, const struct rte_mbuf *body,
			uint32_t at, const struct datagram *d, uint64_t time_ns)
{
	struct gpudx_ring_meta *meta =
		lender_add(&rx->lender, pool_index(&rx->payloads, body), at, d->size);

	if (unlikely(!meta))
		return;
	if (head->ol_flags & rx->stamp_flag) {
		uint64_t ticks = *RTE_MBUF_DYNFIELD(head, rx->stamp_offset, const uint64_t *);

		time_ns = MIN(time_ns, nic_clock_to_time(&rx->clock, ticks));
	}
	meta->peer = d->from;
	meta->time_ns = time_ns;
	if (unlikely(d->from.ip[0] == 0xfe && (d->from.ip[1] & 0xc0) == 0x80))
		meta->peer.scope = rx->iface;
}

static bool is_full(const struct own_rx *rx, const struct ring *ring)
{
	return ring->tail + rx->lender.batch_count - ring->head >= rx->capacity;
}

/*
 * A burst's headers are all copied, then all parsed, then all judged. A step that read at once what
 * the last had written would wait for those stores, since it reads other widths.
 */
static void parse_whole(const struct rte_mempool *ours, struct rte_mbuf *const *mbufs,
			uint32_t count, struct parsed *ret)
{
	uint8_t copies[RX_BURST][PLAIN_COPY];

	/* Every buffer is longer than the copy, and the parser is told where the frame ends. */
	for (uint32_t i = 0; i < count; i++)
		if (mbufs[i]->pool == ours)
			memcpy(copies[i], rte_pktmbuf_mtod(mbufs[i], const void *), PLAIN_COPY);
	rte_compiler_barrier();
	for (uint32_t i = 0; i < count; i++)
		if (mbufs[i]->pool == ours)
			ret[i].cause =
				datagram_parse(copies[i], MIN(mbufs[i]->data_len, PLAIN_COPY),
					       mbufs[i]->pkt_len, &ret[i].d);
}

static void take_whole(struct channel *channel, struct rte_mbuf *m, struct parsed *parsed,
		       uint64_t now_ns)
{
	struct own_rx *rx = channel->state;
	const uint8_t *frame = rte_pktmbuf_mtod(m, const uint8_t *);
	uint8_t copy[FULL_COPY];
	enum drop_cause cause = parsed->cause;
	struct datagram *d = &parsed->d;

	if (unlikely(cause != DROP_NONE)) {
		memcpy(copy, frame, FULL_COPY);
		rte_compiler_barrier();
		cause = datagram_parse_any(copy, MIN(m->data_len, FULL_COPY), m->pkt_len, d);
	}
	if (unlikely(!wants(rx, d))) {
		cause = pass_on(channel, m);
	} else if (cause == DROP_NONE) {
		if (unlikely(m->nb_segs != 1))
			cause = DROP_TOO_LARGE;
		else if (unlikely(is_full(rx, &channel->ring)))
			cause = DROP_RING_FULL;
		else
			cause = judge_checksum(rx, m, d);
		if (likely(cause == DROP_NONE)) {
			fill(rx, m, m, m->data_off + d->offset, d, now_ns);
			return;
		}
	}
	if (cause != DROP_NONE)
		counter_add(&channel->ring.counters.drops[cause], 1);
	rte_pktmbuf_free(m);
}

/* A NIC can fail to split, as some do while they start: then the payload is not in the ring. */
static enum drop_cause judge_segments(const struct own_rx *rx, const struct rte_mbuf *m,
				      const struct datagram *d)
{
	if (m->nb_segs > 2)
		return DROP_TOO_LARGE;
	if (m->data_len != rx->split || d->offset != rx->split ||
	    d->size > (m->nb_segs == 2 ? m->next->data_len : 0))
		return DROP_BAD_LENGTH;
	return judge_checksum(rx, m, d);
}

static void take_split(struct channel *channel, struct rte_mbuf *m, uint64_t now_ns)
{
	struct own_rx *rx = channel->state;
	struct rte_mbuf *body;
	struct datagram d;
	enum drop_cause cause = datagram_parse(rte_pktmbuf_mtod(m, const uint8_t *),
					       MIN(m->data_len, rx->split), m->pkt_len, &d);

	if (likely(cause == DROP_NONE))
		cause = wants(rx, &d) ? judge_segments(rx, m, &d) : DROP_STRAY;
	if (cause == DROP_NONE && is_full(rx, &channel->ring))
		cause = DROP_RING_FULL;
	/* An empty datagram fills no buffer, but its slot must have one. */
	if (cause == DROP_NONE && m->nb_segs == 1 && !rx->payloads.stack->count)
		cause = DROP_RING_FULL;
	if (unlikely(cause != DROP_NONE)) {
		counter_add(&channel->ring.counters.drops[cause], 1);
		rte_pktmbuf_free(m);
		return;
	}
	body = m->nb_segs == 2 ? m->next : pool_pop(&rx->payloads);
	fill(rx, m, body, m->nb_segs == 2 ? body->data_off : 0, &d, now_ns);
	m->next = NULL;
	m->nb_segs = 1;
	pool_push(&rx->headers, m);
}

/* A virtual port may hand over mbufs that it was given, rather than fill ours. */
static bool is_ours(const struct own_rx *rx, const struct rte_mbuf *m)
{
	if (!rx->split)
		return m->pool == rx->payloads.mempool;
	return m->pool == rx->headers.mempool &&
	       (m->nb_segs == 1 || m->next->pool == rx->payloads.mempool);
}

static int receive(struct channel *channel)
{
	struct own_rx *rx = channel->state;
	struct lender *l = &rx->lender;
	struct rte_mbuf *mbufs[RX_BURST];
	uint16_t count = rte_eth_rx_burst(rx->owner.port->id, rx->owner.queue, mbufs, RX_BURST);
	struct parsed parsed[RX_BURST];
	uint64_t now_ns;

	if (!count)
		return POLL_BLOCKED;
	for (uint32_t i = 0; i < MIN(count, LOOK_AHEAD); i++)
		__builtin_prefetch(rte_pktmbuf_mtod(mbufs[i], void *));
	/* The reserve carries the NIC through one burst, so an idle poll need not look. */
	if (lender_reclaim(l) < 0) {
		rte_pktmbuf_free_bulk(mbufs, count);
		return -EPROTO;
	}
	for (uint32_t i = 0; i < l->free_count; i++)
		pool_push(&rx->payloads, pool_mbuf(&rx->payloads, l->free[i]));
	l->free_count = 0;
	now_ns = ring_clock();
	if (rx->stamp_flag)
		nic_clock_follow(&rx->clock, now_ns);
	/* The tenant has read these lines, so they are elsewhere. */
	for (uint32_t i = 0; i < count; i += 2)
		prefetch_to_write(&channel->ring.shared.meta[ring_slot(&channel->ring,
								       channel->ring.tail + i)]);
	if (!rx->split)
		parse_whole(rx->payloads.mempool, mbufs, count, parsed);

	for (uint32_t i = 0; i < count; i++) {
		if (i + LOOK_AHEAD < count) {
			const uint8_t *ahead = rte_pktmbuf_mtod(mbufs[i + LOOK_AHEAD], uint8_t *);

			__builtin_prefetch(ahead);
			__builtin_prefetch(ahead + 64);
		}
		if (unlikely(!is_ours(rx, mbufs[i]))) {
			counter_add(&channel->ring.counters.drops[DROP_STRAY], 1);
			rte_pktmbuf_free(mbufs[i]);
		} else if (rx->split) {
			take_split(channel, mbufs[i], now_ns);
		} else {
			take_whole(channel, mbufs[i], &parsed[i], now_ns);
		}
	}
	return lender_publish(l) < 0 ? -EIO : POLL_BUSY;
}

int own_rx_poll(struct channel *channel)
{
	struct own_rx *rx = channel->state;
	int r;

	if (!turn_try(&rx->owner.turn))
		return POLL_BLOCKED;
	if (port_is_gone(rx->owner.port) || __atomic_load_n(&rx->is_broken, __ATOMIC_RELAXED))
		r = -EIO;
	else
		r = receive(channel);
	turn_end(&rx->owner.turn);
	return r;
}
