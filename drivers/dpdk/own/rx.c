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

#define FULL_COPY 128U /* holds headers with any IPv4 options */
#define VERDICTS (RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK)
#define MAX_MISSES 4U
#define ARP_TYPE 0x0806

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

static inline uint64_t time_of(const struct own_rx *rx, const struct rte_mbuf *m, uint64_t now_ns)
{
	uint64_t ticks = *RTE_MBUF_DYNFIELD(m, rx->stamp_offset, const uint64_t *);

	return MIN(now_ns, nic_clock_to_time(&rx->clock, ticks));
}

static inline void free_header(struct own_rx *rx, struct rte_mbuf *m)
{
	m->next = NULL;
	m->nb_segs = 1;
	pool_push(&rx->headers, m);
}

/* The meta goes straight to its slot: a copy from the stack would wait for the stores to that. */
static inline void fill(struct own_rx *rx, const struct rte_mbuf *head, const struct rte_mbuf *body,
			uint32_t at, const struct datagram *d, uint64_t time_ns)
{
	struct gpudx_ring_meta *meta =
		lender_add(&rx->lender, pool_index(&rx->payloads, body), at, d->size);

	if (unlikely(!meta))
		return;
	meta->peer = d->from;
	meta->time_ns = head->ol_flags & rx->stamp_flag ? time_of(rx, head, time_ns) : time_ns;
	if (unlikely(d->from.ip[0] == 0xfe && (d->from.ip[1] & 0xc0) == 0x80))
		meta->peer.scope = rx->iface;
}

static bool is_full(const struct own_rx *rx, const struct ring *ring)
{
	return ring->tail + rx->lender.batch_count - ring->head >= rx->capacity;
}

/* Later frames can follow an accepted one, unless each needs its checksum summed. */
static void set_precedent(struct own_rx *rx, const struct rte_mbuf *m, const uint8_t *headers,
			  const struct datagram *d)
{
	uint64_t flags = m->ol_flags;
	bool is_verified = (flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD;

	if (!rx->wants_precedent || d->offset > PRECEDENT_BYTES || (d->checksum && !is_verified) ||
	    d->from.ip[0] == 0xfe)
		return;
	rx->wants_precedent = false;
	precedent_set(&rx->usual.headers, headers, d,
		      (flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD,
		      is_verified);
	rx->usual.flags = flags & (VERDICTS | rx->stamp_flag);
	rx->usual.pool = m->pool;
	rx->usual.size = m->pkt_len;
	rx->usual.first_size = m->data_len;
}

/*
 * Takes frames for as long as they are like the precedent, and returns how many. All that it needs
 * is in locals, since a store to the ring could alias anything else.
 */
static uint32_t take_usual(struct own_rx *rx, struct rte_mbuf *const *mbufs, uint32_t count,
			   uint64_t now_ns)
{
	const struct usual usual = rx->usual;
	const struct pool payloads = rx->payloads;
	const uint64_t flag_mask = VERDICTS | rx->stamp_flag;
	const uint32_t size = usual.headers.d.size, at = rx->split ? 0 : usual.headers.d.offset;
	const bool is_split = rx->split, is_stamped = usual.flags & rx->stamp_flag;
	struct lender_run run = lender_begin_run(&rx->lender);
	uint32_t i;

	count = (uint32_t)MIN(count, rx->capacity - (run.position - rx->lender.ring->head));
	for (i = 0; i < count; i++) {
		struct rte_mbuf *m = mbufs[i], *body = is_split ? m->next : m;
		struct gpudx_ring_meta *meta;

		if (m->pool != usual.pool || (m->ol_flags & flag_mask) != usual.flags ||
		    m->pkt_len != usual.size || m->data_len != usual.first_size ||
		    m->nb_segs != 1 + is_split || body->pool != payloads.mempool ||
		    body->data_off + at + size > run.room ||
		    !precedent_covers(&usual.headers, rte_pktmbuf_mtod(m, const uint8_t *)))
			break;
		meta = lender_run_add(&run, pool_index(&payloads, body), body->data_off + at, size);
		meta->peer = usual.headers.d.from;
		meta->time_ns = is_stamped ? time_of(rx, m, now_ns) : now_ns;
		if (is_split)
			free_header(rx, m);
	}
	lender_end_run(&rx->lender, &run, (uint64_t)i * size);
	return i;
}

static void take_whole(struct channel *channel, struct rte_mbuf *m, uint64_t now_ns)
{
	struct own_rx *rx = channel->state;
	struct datagram parsed, *d = &parsed;
	uint8_t copy[FULL_COPY];
	enum drop_cause cause;

	/* Every buffer is longer than the copy, and the parser is told where the frame ends. */
	memcpy(copy, rte_pktmbuf_mtod(m, const uint8_t *), FULL_COPY);
	rte_compiler_barrier();
	cause = datagram_parse(copy, MIN(m->data_len, FULL_COPY), m->pkt_len, d);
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
			set_precedent(rx, m, copy, d);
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
	set_precedent(rx, m, rte_pktmbuf_mtod(m, const uint8_t *), &d);
	fill(rx, m, body, m->nb_segs == 2 ? body->data_off : 0, &d, now_ns);
	free_header(rx, m);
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
	uint64_t now_ns;

	if (!count)
		return POLL_BLOCKED;
	for (uint32_t i = 0; i < count; i++)
		__builtin_prefetch(rte_pktmbuf_mtod(mbufs[i], void *));
	/* The reserve carries the NIC through one burst, so an idle poll need not look. */
	if (lender_reclaim(l) < 0) {
		rte_pktmbuf_free_bulk(mbufs, count);
		return -EPROTO;
	}
	pool_push_all(&rx->payloads, l->free, l->free_count);
	l->free_count = 0;
	now_ns = ring_clock();
	if (rx->stamp_flag)
		nic_clock_follow(&rx->clock, now_ns);
	/* The tenant has read these lines, so they are elsewhere. */
	for (uint32_t i = 0; i < count; i += 2)
		prefetch_to_write(&channel->ring.shared.meta[ring_slot(&channel->ring,
								       channel->ring.tail + i)]);

	/* Mixed traffic pays for one precedent and a few failed looks in each burst. */
	rx->wants_precedent = true;
	for (uint32_t i = 0, misses = 0; i < count; i++) {
		if (misses++ < MAX_MISSES &&
		    (i += take_usual(rx, mbufs + i, count - i, now_ns)) == count)
			break;
		if (unlikely(!is_ours(rx, mbufs[i]))) {
			counter_add(&channel->ring.counters.drops[DROP_STRAY], 1);
			rte_pktmbuf_free(mbufs[i]);
		} else if (rx->split) {
			take_split(channel, mbufs[i], now_ns);
		} else {
			take_whole(channel, mbufs[i], now_ns);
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
