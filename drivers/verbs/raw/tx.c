/* The NIC gathers each frame from the daemon's headers and the tenant's slot. Nothing is inline. */
#include <pthread.h>

#include "drivers/net/sender.h"
#include "drivers/verbs/raw/raw.h"

#define MOST_DEPTH 1024U
#define STALLED (10 * GPUDX_MS) /* with no completion, before the device's events are read */
#define LEAST_PAYLOAD 64        /* that the worker charges a packet for */
#define FRAMING 24              /* the check sequence, the preamble and the gap */

struct raw_tx {
	struct sender base;
	struct raw_hca nic;
	struct ibv_qp *qp;
	uint32_t depth; /* a power of two */
	uint64_t posted, completed;
	uint64_t waiting_since;
	uint64_t positions[MOST_DEPTH]; /* in the ring, of each request that the NIC has */
	struct ibv_send_wr requests[RAW_BATCH];
	struct ibv_sge parts[RAW_BATCH][2];

	struct netif *netif; /* shared by an interface's senders */
	struct list everyone;
};

static struct list everyone = { &everyone, &everyone };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct netif *held_netif(unsigned iface)
{
	list_for_each(struct raw_tx, other, &everyone, everyone)
		if (netif_index(other->netif) == iface)
			return other->netif;
	return NULL;
}

static int hold_netif(struct raw_tx *tx, const struct raw_request *request, struct error *error)
{
	int r;

	pthread_mutex_lock(&lock);
	tx->netif = held_netif(request->link.port_iface);
	r = tx->netif ? 0 : netif_open(request->device->interface, &tx->netif, error);
	if (r == 0)
		list_append(&everyone, &tx->everyone);
	pthread_mutex_unlock(&lock);
	return r;
}

static void discard(struct raw_tx *tx)
{
	if (tx->qp)
		ibv_destroy_qp(tx->qp);
	raw_hca_close(&tx->nic);
	if (tx->netif) {
		pthread_mutex_lock(&lock);
		list_remove(&tx->everyone);
		if (held_netif(netif_index(tx->netif)) != tx->netif)
			netif_close(tx->netif);
		pthread_mutex_unlock(&lock);
	}
	free(tx);
}

/*
 * The worker holds a user to the rate, but in bursts, which this spreads out. The NIC counts bytes
 * on the wire, so its limit allows for the smallest packets. It is only a wish.
 */
static void pace(const struct raw_tx *tx, uint64_t send_rate)
{
	double kbps = (double)send_rate * 8 / 1000 *
		      (LEAST_PAYLOAD + DATAGRAM_MAX_HEADERS + FRAMING) / LEAST_PAYLOAD;
	struct ibv_device_attr_ex device;
	const struct ibv_packet_pacing_caps *can = &device.packet_pacing_caps;

	if (send_rate && ibv_query_device_ex(tx->nic.port.context, NULL, &device) == 0 &&
	    ibv_is_qpt_supported(can->supported_qpts, IBV_QPT_RAW_PACKET) &&
	    kbps < can->qp_rate_limit_max)
		ibv_modify_qp_rate_limit(
			tx->qp,
			&(struct ibv_qp_rate_limit_attr){
				.rate_limit = MAX((uint32_t)kbps + 1, can->qp_rate_limit_min) });
}

static int make_qp(struct raw_tx *tx, const struct ring *ring, struct error *error)
{
	if (!tx->nic.memory.host && !raw_hca_sums(&tx->nic))
		return fail(error, EOPNOTSUPP, "%s computes no checksums, so the CPU does",
			    verbs_port_name(&tx->nic.port));
	tx->depth = MIN(ring_slots(ring), MOST_DEPTH);
	while (tx->depth > (uint32_t)tx->nic.port.limits.max_qp_wr)
		tx->depth /= 2;
	if (raw_hca_prepare(&tx->nic, TX, tx->depth, error) < 0 ||
	    raw_qp_open(&tx->nic, TX, tx->depth, &tx->qp, error) < 0)
		return error_result(error);
	for (uint32_t i = 0; i < RAW_BATCH; i++) {
		tx->requests[i] =
			(struct ibv_send_wr){ .sg_list = tx->parts[i], .opcode = IBV_WR_SEND };
		tx->parts[i][0].lkey = tx->nic.headers_mr->lkey;
		tx->parts[i][1].lkey = tx->nic.payloads.local.mr->lkey;
	}
	return 0;
}

int raw_tx_open(struct channel *channel, const struct raw_request *request, struct error *error)
{
	struct raw_tx *tx = calloc(1, sizeof(*tx));

	if (!tx)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (raw_hca_open(&tx->nic, request->device, channel, error) < 0 ||
	    make_qp(tx, &channel->ring, error) < 0 || hold_netif(tx, request, error) < 0 ||
	    sender_open(&tx->base, tx->netif, channel, request->asked, &request->options,
			UINT32_MAX, error) < 0) {
		discard(tx);
		return error_result(error);
	}
	pace(tx, request->asked->send_rate);
	channel->state = tx;
	return 0;
}

void raw_tx_close(struct channel *channel)
{
	struct raw_tx *tx = channel->state;

	sender_close(&tx->base);
	discard(tx);
}

/* Returns false if the queue is lost. */
static bool collect(struct raw_tx *tx)
{
	struct ibv_cq_ex *cq = tx->nic.cq;
	int r = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });
	uint64_t now;

	if (r == 0) {
		for (; r == 0 && cq->status == IBV_WC_SUCCESS; r = ibv_next_poll(cq))
			tx->completed = cq->wr_id;
		ibv_end_poll(cq);
		tx->waiting_since = 0;
		return r == ENOENT;
	}
	now = gpudx_now();
	if (!tx->waiting_since)
		tx->waiting_since = now;
	if (r != ENOENT || now - tx->waiting_since < STALLED)
		return r == ENOENT;
	tx->waiting_since = now;
	return raw_hca_is_sound(&tx->nic);
}

static void build(struct raw_tx *tx, const struct ring *ring, const struct departure *d, uint32_t i)
{
	uint64_t index = (tx->posted + i) & (tx->depth - 1);
	uint8_t *header = raw_header(&tx->nic, index);
	struct ibv_send_wr *request = &tx->requests[i];

	envelope_write(d->envelope, header, d->port, d->size);
	if (raw_hca_sums(&tx->nic))
		envelope_seal_for_offload(d->envelope, header);
	else
		envelope_seal(d->envelope, header, checksum_bytes(d->data, d->size));
	tx->positions[index] = d->position;
	tx->parts[i][0].addr = (uintptr_t)header;
	tx->parts[i][0].length = d->envelope->size;
	tx->parts[i][1].addr = tx->nic.payloads.local.address +
			       (uint64_t)ring_slot(ring, d->position) * ring->geometry.stride;
	tx->parts[i][1].length = d->size;
	request->num_sge = d->size ? 2 : 1; /* to some NICs, a length of 0 means 2 GiB */
	request->send_flags = raw_hca_sums(&tx->nic) ? IBV_SEND_IP_CSUM : 0;
	request->next = request + 1;
}

/* One doorbell, and one completion. */
static bool post(struct raw_tx *tx, const struct ring *ring, const struct departure *list,
		 uint32_t count)
{
	struct ibv_send_wr *last = &tx->requests[count - 1], *refused;

	for (uint32_t i = 0; i < count; i++)
		build(tx, ring, &list[i], i);
	tx->posted += count;
	last->wr_id = tx->posted;
	last->send_flags |= IBV_SEND_SIGNALED;
	last->next = NULL;
	return ibv_post_send(tx->qp, tx->requests, &refused) == 0;
}

int raw_tx_poll(struct channel *channel)
{
	struct raw_tx *tx = channel->state;
	struct departure list[RAW_BATCH];
	uint32_t count, room;

	if (tx->completed != tx->posted && !collect(tx))
		return -EIO;
	room = tx->depth - (uint32_t)(tx->posted - tx->completed);
	count = sender_gather(&tx->base, list, MIN(room, RAW_BATCH));
	if (count && !post(tx, &channel->ring, list, count))
		return -EIO;
	sender_posted(&tx->base, list, count, 0);
	return sender_finish(&tx->base, tx->completed == tx->posted
						? tx->base.next
						: tx->positions[tx->completed & (tx->depth - 1)]);
}
