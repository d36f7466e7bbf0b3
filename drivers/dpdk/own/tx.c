/*
 * A packet is the daemon's header, chained to an mbuf that points at the tenant's payload. So the
 * NIC reads nothing but payload from the ring, and a slot is done when that mbuf has been freed.
 */
#include <rte_mbuf_dyn.h>

#include "drivers/dpdk/own/area.h"
#include "drivers/dpdk/own/clock.h"
#include "drivers/dpdk/own/own.h"
#include "drivers/dpdk/own/pool.h"
#include "drivers/net/sender.h"

#define BURST 32U
#define COPY_BELOW 256U /* in host memory, that is quicker than a second descriptor */
#define NUDGE_AFTER (GPUDX_MS / 50)
#define NUDGE_AFTER_CLEANUP (20 * GPUDX_MS)
#define LONGEST_NUDGE_GAP GPUDX_MS
#define NUDGE_TYPE 0x88b5 /* IEEE 802's, for local use */
#define LEAD (2 * GPUDX_MS)
#define LINGER (100 * GPUDX_MS)

/* A payload that the NIC has, or had. Flight n uses mbuf n modulo their number. */
struct flight {
	uint64_t position;
	bool is_held;
};

struct own_tx {
	struct sender sender;
	struct owner owner;
	struct area area;
	struct pool headers, payloads;
	uint32_t copy_below;
	uint64_t no_inline; /* a flag that keeps the CPU from copying a payload into a descriptor */

	uint64_t stamp_flag; /* 0 without timed send */
	int stamp_offset;
	struct nic_clock clock;

	uint64_t patience; /* with a NIC that reports nothing, before the first nudge */
	uint64_t nudge_at; /* on ring_clock() */
	uint64_t nudge_gap;
	uint32_t nudges_left;
	uint32_t oldest, next, mask;
	struct flight flights[];
};

static uint16_t post(const struct own_tx *tx, struct rte_mbuf **mbufs, uint32_t count)
{
	uint16_t id = tx->owner.port->id;
	uint16_t ready = rte_eth_tx_prepare(id, tx->owner.queue, mbufs, (uint16_t)count);
	uint16_t sent = rte_eth_tx_burst(id, tx->owner.queue, mbufs, ready);

	rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
	return sent;
}

static void collect(struct own_tx *tx)
{
	while (tx->payloads.stack->count)
		tx->flights[pool_index(&tx->payloads, pool_pop(&tx->payloads))].is_held = false;
	while (tx->oldest != tx->next && !tx->flights[tx->oldest & tx->mask].is_held)
		tx->oldest++;
}

static struct rte_mbuf *point_at(struct own_tx *tx, const struct departure *d)
{
	const struct ring *ring = &tx->sender.channel->ring;
	uint32_t index = tx->next++ & tx->mask;
	struct rte_mbuf *m = pool_mbuf(&tx->payloads, index);

	tx->flights[index] = (struct flight){ d->position, true };
	m->buf_addr = tx->area.data + (size_t)ring_slot(ring, d->position) * ring->geometry.stride;
	rte_mbuf_iova_set(m, (uintptr_t)m->buf_addr);
	m->buf_len = m->data_len = (uint16_t)d->size;
	m->ol_flags = tx->area.context ? tx->no_inline : 0;
	return m;
}

static struct rte_mbuf *new_header(const struct own_tx *tx)
{
	struct rte_mbuf *m = pool_pop(&tx->headers);

	rte_pktmbuf_reset(m);
	return m;
}

static struct rte_mbuf *build(struct own_tx *tx, const struct departure *d)
{
	const struct envelope *e = d->envelope;
	struct rte_mbuf *m = new_header(tx);
	uint8_t *frame = rte_pktmbuf_mtod(m, uint8_t *);

	envelope_write(e, frame, d->port, d->size);
	envelope_seal_for_offload(e, frame);
	m->data_len = e->size;
	m->pkt_len = e->size + d->size;
	m->l3_len = e->v4 ? IPV4_BYTES : IPV6_BYTES;
	m->l2_len = (e->size - UDP_BYTES - m->l3_len) & 0x7f;
	m->ol_flags = RTE_MBUF_F_TX_UDP_CKSUM | (e->v4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6);
	if (d->time_ns) {
		*RTE_MBUF_DYNFIELD(m, tx->stamp_offset, uint64_t *) =
			nic_clock_to_ticks(&tx->clock, d->time_ns);
		m->ol_flags |= tx->stamp_flag;
		tx->nudge_at = MAX(tx->nudge_at, d->time_ns + tx->patience);
	}
	if (d->size >= tx->copy_below) {
		m->next = point_at(tx, d);
		m->nb_segs = 2;
		m->ol_flags |= m->next->ol_flags;
	} else if (d->size) {
		memcpy(frame + e->size, d->data, d->size);
		m->data_len = (uint16_t)m->pkt_len;
	}
	return m;
}

/*
 * The last resort. mlx5 asks for a completion only with every 32nd mbuf, and DPDK has no call that
 * settles the last few. So follow them with frames to our own address, which no switch forwards.
 */
static void nudge(struct own_tx *tx)
{
	const struct port *port = tx->owner.port;
	uint32_t count = MIN(MIN(BURST, tx->nudges_left), tx->headers.stack->count);
	struct rte_mbuf *mbufs[BURST];

	for (uint32_t i = 0; i < count; i++) {
		struct rte_mbuf *m = mbufs[i] = new_header(tx);
		struct rte_ether_hdr *h = rte_pktmbuf_mtod(m, struct rte_ether_hdr *);

		m->pkt_len = m->data_len = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;
		m->ol_flags = tx->no_inline; /* or they would not count as mbufs */
		memset(h, 0, m->data_len);
		*h = (struct rte_ether_hdr){ port->mac, port->mac, htobe16(NUDGE_TYPE) };
	}
	tx->nudges_left -= post(tx, mbufs, count);
}

static void expect_reports(struct own_tx *tx, uint64_t now_ns)
{
	tx->nudge_at = MAX(tx->nudge_at, now_ns + tx->patience);
	tx->nudge_gap = NUDGE_AFTER;
}

static void settle(struct own_tx *tx, uint64_t now_ns)
{
	uint16_t id = tx->owner.port->id;
	uint32_t oldest = tx->oldest;

	/* Each of these has some drivers look at their completions. */
	rte_eth_tx_done_cleanup(id, tx->owner.queue, 0);
	rte_eth_tx_descriptor_status(id, tx->owner.queue, 0);
	collect(tx);
	if (tx->oldest != oldest)
		expect_reports(tx, now_ns);
	/* The last test is for a clock that was set back. */
	if (tx->oldest != tx->next &&
	    (now_ns >= tx->nudge_at || tx->nudge_at - now_ns > 2 * LEAD + tx->patience)) {
		nudge(tx);
		tx->nudge_at = now_ns + tx->nudge_gap;
		tx->nudge_gap = MIN(2 * tx->nudge_gap, LONGEST_NUDGE_GAP);
	}
}

static int send_batch(struct own_tx *tx)
{
	uint32_t room = MIN(tx->mask + 1 - (tx->next - tx->oldest), tx->headers.stack->count);
	struct departure list[BURST];
	struct rte_mbuf *mbufs[BURST];
	uint32_t count = sender_gather(&tx->sender, list, MIN(room, BURST)), sent = 0;
	uint64_t now_ns = count || tx->oldest != tx->next ? ring_clock() : 0;

	if (count) {
		if (tx->stamp_flag)
			nic_clock_follow(&tx->clock, now_ns);
		for (uint32_t i = 0; i < count; i++)
			mbufs[i] = build(tx, &list[i]);
		sent = post(tx, mbufs, count);
		/* The flights of the others are the latest, and are as if never made. */
		for (uint32_t i = sent; i < count; i++)
			tx->next -= list[i].size >= tx->copy_below;
		sender_posted(&tx->sender, list, sent, 0);
		collect(tx);
	}
	if (sent) {
		expect_reports(tx, now_ns);
		tx->nudges_left = 2 * (tx->mask + 1);
	} else if (now_ns) {
		settle(tx, now_ns);
	}
	return sender_finish(&tx->sender, tx->oldest == tx->next
						  ? tx->sender.next
						  : tx->flights[tx->oldest & tx->mask].position);
}

static int own_tx_poll(struct channel *channel)
{
	struct own_tx *tx = channel->state;
	int r;

	if (!turn_try(&tx->owner.turn))
		return POLL_BLOCKED;
	r = port_is_gone(tx->owner.port) ? -EIO : send_batch(tx);
	turn_end(&tx->owner.turn);
	return r;
}

static int check_port(const struct port *port, const struct channel *channel, struct error *error)
{
	uint64_t offloads = port->conf.txmode.offloads;

	if (channel->gpu_data && own_check_gpu(port, TX, error) < 0)
		return error_result(error);
	if (port->steering == STEERING_OFF)
		return fail(error, EOPNOTSUPP, "the device has 'steering = off'");
	if (port->is_virtual)
		return fail(error, EOPNOTSUPP, "%s is a virtual port", port->name);
	if (!(offloads & RTE_ETH_TX_OFFLOAD_UDP_CKSUM))
		return fail(error, EOPNOTSUPP, "%s cannot make UDP checksums", port->name);
	if (!(port->info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS))
		return fail(error, EOPNOTSUPP, "%s cannot send a frame in pieces", port->name);
	return 0;
}

/* With `control`, like the next. */
static int start(struct own_tx *tx, struct channel *channel, struct error *error)
{
	struct port *port = tx->owner.port;
	int bit = rte_mbuf_dynflag_lookup(NO_INLINE_FLAG, NULL);

	/* Stopping is how closing takes payloads away from a NIC whose link is down. */
	if (rte_eth_dev_tx_queue_stop(port->id, tx->owner.queue) < 0 ||
	    rte_eth_dev_tx_queue_start(port->id, tx->owner.queue) < 0)
		return fail(error, EOPNOTSUPP, "%s cannot stop and start a tx queue", port->name);
	tx->no_inline = bit >= 0 ? RTE_BIT64(bit) : 0;
	tx->patience = rte_eth_tx_done_cleanup(port->id, tx->owner.queue, 0) < 0
			       ? NUDGE_AFTER
			       : NUDGE_AFTER_CLEANUP;
	tx->copy_below = channel->gpu_data ? 1 : COPY_BELOW;
	if (area_map(&tx->area, port, channel, 0, error) < 0 ||
	    pool_of_bare_mbufs(&tx->payloads, tx->mask + 1, 0, error) < 0)
		return error_result(error);
	return pool_of_headers(&tx->headers, tx->mask + 1 + 2 * BURST,
			       DATAGRAM_MAX_HEADERS + COPY_BELOW, port->node, error);
}

/* If the NIC cannot be stopped, the pools stay, and the pages stay pinned. */
static void stop(struct own_tx *tx)
{
	struct port *port = tx->owner.port;

	if (tx->headers.mempool && rte_eth_dev_tx_queue_stop(port->id, tx->owner.queue) < 0) {
		port_mark_gone(port);
		return;
	}
	pool_destroy(&tx->headers);
	pool_destroy(&tx->payloads);
	area_unmap(&tx->area);
}

static int enter(struct own_tx *tx, struct adapter *a, struct channel *channel, struct error *error)
{
	int r = owner_enter(&tx->owner, a, TX, error);

	if (r < 0)
		return r;
	pthread_mutex_lock(&a->port.control);
	r = start(tx, channel, error);
	if (r < 0)
		stop(tx);
	pthread_mutex_unlock(&a->port.control);
	if (r < 0)
		owner_leave(&tx->owner);
	return r;
}

int own_tx_open(struct adapter *a, struct channel *channel, const struct channel_request *request,
		const struct udp_options *options, struct error *error)
{
	const struct port *port = &a->port;
	uint32_t flights = rte_align32pow2(port->spare_descriptors[TX]);
	autofree struct own_tx *tx = calloc(1, sizeof(*tx) + flights * sizeof(struct flight));
	int r;

	if (!tx)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (check_port(port, channel, error) < 0 ||
	    sender_open(&tx->sender, a->netif, channel, request, options,
			port->mtu + ETHERNET_BYTES, error) < 0)
		return error_result(error);
	tx->mask = flights - 1;
	pthread_mutex_lock(&a->owning);
	r = enter(tx, a, channel, error);
	pthread_mutex_unlock(&a->owning);
	if (r < 0) {
		sender_close(&tx->sender);
		return r;
	}
	if (port->conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP &&
	    nic_clock_start(&tx->clock, port->id) &&
	    rte_mbuf_dyn_tx_timestamp_register(&tx->stamp_offset, &tx->stamp_flag) == 0)
		channel->ring.lead_ns = LEAD;
	channel->poll = own_tx_poll;
	channel->state = tx;
	tx = NULL;
	return 0;
}

/* Stopping discards what has not left, so that gets a moment first. */
static void linger(struct own_tx *tx)
{
	const struct port *port = tx->owner.port;

	for (uint64_t end = gpudx_now() + LINGER; !port_is_gone(port) && gpudx_now() < end;) {
		/* The last packets may be copies, which no flight follows. */
		usleep(LEAD / 1000);
		settle(tx, ring_clock());
		if (tx->oldest == tx->next)
			return;
	}
}

struct adapter *own_tx_close(struct channel *channel)
{
	struct own_tx *tx = channel->state;
	struct adapter *a = tx->owner.adapter;

	pthread_mutex_lock(&a->owning);
	linger(tx);
	pthread_mutex_lock(&a->port.control);
	stop(tx);
	pthread_mutex_unlock(&a->port.control);
	owner_leave(&tx->owner);
	pthread_mutex_unlock(&a->owning);
	sender_close(&tx->sender);
	free(tx);
	return a;
}
