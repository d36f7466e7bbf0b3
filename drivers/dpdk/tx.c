/* Payloads are copied into the daemon's mbufs, behind headers that the tenant can never reach. */
#include "drivers/dpdk/dpdk.h"
#include "drivers/dpdk/eal.h"
#include "drivers/net/sender.h"

#define BURST 64U

struct sorted_tx {
	struct sender base;
	struct adapter *adapter;
	uint16_t queue; /* always the same, which keeps its packets in order */
};

int sorted_tx_open(struct adapter *a, struct channel *channel,
		   const struct channel_request *request, const struct udp_options *options,
		   struct error *error)
{
	struct sorted_tx *s = calloc(1, sizeof(*s));
	unsigned number = __atomic_fetch_add(&a->senders, 1, __ATOMIC_RELAXED);

	if (!s)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (sender_open(&s->base, a->netif, channel, request, options,
			a->port.mtu + ETHERNET_BYTES + VLAN_BYTES, error) < 0) {
		free(s);
		return error_result(error);
	}
	s->adapter = a;
	s->queue = (uint16_t)(number % MIN(a->port.shared[RX], a->port.shared[TX]));
	channel->state = s;
	return 0;
}

static void build(struct rte_mbuf *m, const struct departure *d, bool offloads)
{
	const struct envelope *e = d->envelope;
	uint8_t *frame = rte_pktmbuf_mtod(m, uint8_t *), *payload = frame + e->size;

	memcpy(payload, d->data, d->size);
	envelope_write(e, frame, d->port, d->size);
	m->pkt_len = m->data_len = (uint16_t)(e->size + d->size);
	if (offloads) {
		uint64_t ip_bytes = e->v4 ? IPV4_BYTES : IPV6_BYTES;

		envelope_seal_for_offload(e, frame);
		m->ol_flags =
			RTE_MBUF_F_TX_UDP_CKSUM | (e->v4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6);
		m->tx_offload = rte_mbuf_tx_offload(e->size - ip_bytes - UDP_BYTES, ip_bytes,
						    UDP_BYTES, 0, 0, 0, 0);
	} else {
		envelope_seal(e, frame, checksum_bytes(payload, d->size));
	}
}

static void send_burst(struct sorted_tx *s, const struct port *port)
{
	bool offloads = port->conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	struct departure list[BURST];
	struct rte_mbuf *mbufs[BURST];
	uint32_t count = sender_gather(&s->base, list, BURST), sent;

	eal_enter();
	if (!count || rte_pktmbuf_alloc_bulk(port->pool, mbufs, count) < 0)
		return;
	for (uint32_t i = 0; i < count; i++)
		build(mbufs[i], &list[i], offloads);
	sent = rte_eth_tx_burst(port->id, s->queue, mbufs, (uint16_t)count);
	rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
	sender_posted(&s->base, list, sent, 0);
}

int sorted_tx_poll(struct channel *channel)
{
	struct sorted_tx *s = channel->state;
	struct turn *turn = &s->adapter->tx[s->queue].turn;

	if (port_is_gone(&s->adapter->port))
		return -EIO;
	if (!sender_has_work(&s->base))
		return POLL_IDLE;
	if (!turn_try(turn))
		return POLL_BLOCKED;
	send_burst(s, &s->adapter->port);
	turn_end(turn);
	return sender_finish(&s->base, s->base.next);
}

struct adapter *sorted_tx_close(struct channel *channel)
{
	autofree struct sorted_tx *s = channel->state;

	sender_close(&s->base);
	return s->adapter;
}
