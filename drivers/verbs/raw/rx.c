/* The NIC splits each frame: headers to the daemon's memory, and the payload to the tenant's. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "drivers/net/datagram.h"
#include "drivers/verbs/raw/rx.h"

#define QUIET (GPUDX_MS / 10)          /* before an interrupt is asked for, and between looks */
#define OLDEST_STAMP GPUDX_MS          /* that is believed */
#define RESTART_PAUSE (100 * GPUDX_MS) /* since a restart holds up the worker */

struct arrival {
	uint32_t id, size;
	uint64_t stamp;
	bool is_verified, is_too_long;
};

static struct intake *intake_of(struct raw_rx *rx, uint32_t id)
{
	return &rx->intakes[id >= rx->depth];
}

static int post(struct raw_rx *rx, struct intake *in)
{
	uint32_t count = MIN(MIN(rx->depth - in->posted, rx->lender.free_count), RAW_BATCH);
	struct ibv_recv_wr *refused;

	if (!count || in->is_broken)
		return 0;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t id = in->first + in->next, buffer = lender_take(&rx->lender);

		rx->buffers[id] = buffer;
		rx->requests[i].wr_id = id;
		rx->requests[i].next = i + 1 < count ? &rx->requests[i + 1] : NULL;
		rx->parts[i][0].addr = (uintptr_t)raw_header(&rx->nic, id);
		rx->parts[i][0].length = in->split;
		rx->parts[i][1].addr =
			rx->nic.payloads.local.address + lender_offset(&rx->lender, buffer);
		in->next = in->next + 1 == rx->depth ? 0 : in->next + 1;
	}
	in->posted += count;
	counter_add(&rx->tally.offered, count);
	return ibv_post_recv(in->qp, rx->requests, &refused) ? -EIO : (int)count;
}

static bool is_stocked(const struct raw_rx *rx)
{
	return rx->intakes[0].posted + rx->intakes[1].posted == rx->intake_count * rx->depth;
}

int raw_rx_refill(struct raw_rx *rx)
{
	uint32_t emptier = rx->intake_count > 1 && rx->intakes[1].posted < rx->intakes[0].posted;
	int total = 0;

	if (is_stocked(rx))
		return 0;
	/* Before reclaiming, since the tenant may have let go only just now. */
	for (uint32_t i = 0; !rx->lender.free_count && i < rx->intake_count; i++)
		if (!rx->intakes[i].posted)
			counter_add(&rx->tally.starvings, 1);
	if (lender_reclaim(&rx->lender) < 0)
		return -EPROTO;
	for (uint32_t i = 0; i < rx->intake_count; i++) {
		int count = post(rx, &rx->intakes[i ^ emptier]);

		if (count < 0)
			return count;
		total += count;
	}
	return total;
}

/* Lists up to a batch. Returns ENOENT if there are no more, another errno value, or 0. */
static int collect(struct raw_rx *rx, struct arrival *list, uint32_t *count)
{
	struct ibv_cq_ex *cq = rx->nic.cq;
	int r = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	if (r)
		return r == EBUSY ? 0 : r; /* the kernel is setting the NIC's clock */
	for (uint32_t left = RAW_BATCH; r == 0; r = ibv_next_poll(cq)) {
		uint32_t id = (uint32_t)cq->wr_id;

		if (cq->status == IBV_WC_SUCCESS) {
			__builtin_prefetch(raw_header(&rx->nic, id));
			list[(*count)++] = (struct arrival){
				.id = id,
				.size = ibv_wc_read_byte_len(cq),
				.stamp = rx->nic.has_clock ? ibv_wc_read_completion_wallclock_ns(cq)
							   : 0,
				.is_verified = ibv_wc_read_wc_flags(cq) & IBV_WC_IP_CSUM_OK,
			};
		} else if (cq->status == IBV_WC_LOC_LEN_ERR) {
			/*
			 * mlx5 goes on after this. A NIC that stops says so by flushing the rest.
			 */
			list[(*count)++] = (struct arrival){ .id = id, .is_too_long = true };
		} else if (cq->status == IBV_WC_WR_FLUSH_ERR) {
			intake_of(rx, id)->is_broken = true;
		} else {
			r = EIO;
		}
		if (r || --left == 0)
			break;
	}
	ibv_end_poll(cq);
	return r;
}

/*
 * A NIC's clock may keep TAI, or run free. So whole seconds are ignored, and a stamp is believed
 * only if the packet can have come then.
 */
static uint64_t arrival_time(const struct raw_rx *rx, uint64_t stamp, uint64_t now)
{
	uint64_t age = (now % GPUDX_SECOND + GPUDX_SECOND - stamp % GPUDX_SECOND) % GPUDX_SECOND;

	return stamp && age <= OLDEST_STAMP ? MAX(now - age, MIN(rx->empty_at, now)) : now;
}

static enum drop_cause judge(const struct raw_rx *rx, const struct intake *in,
			     const struct arrival *a, struct datagram *d)
{
	const struct lender *l = &rx->lender;
	enum drop_cause cause =
		datagram_parse(raw_header(&rx->nic, a->id), MIN(a->size, in->split), a->size, d);

	if (d->vlan != rx->link.facts.vlan)
		return DROP_STRAY;
	/* It was steered, so it is UDP: what the parser lost sight of lay behind more headers. */
	if (cause == DROP_STRAY || (cause == DROP_NONE && d->offset != in->split))
		return DROP_IP_OPTIONS;
	if (cause != DROP_NONE || a->is_verified || !d->checksum)
		return cause;
	if (in->sums_by_cpu &&
	    !datagram_is_intact(d, l->ring->shared.data + lender_offset(l, rx->buffers[a->id]),
				false))
		return DROP_BAD_CHECKSUM;
	return in->trusts_nic ? DROP_BAD_CHECKSUM : DROP_NONE;
}

static void take(struct raw_rx *rx, const struct arrival *a, uint64_t now)
{
	struct intake *in = intake_of(rx, a->id);
	uint32_t buffer = rx->buffers[a->id];
	struct datagram d;
	enum drop_cause cause = a->is_too_long ? DROP_TOO_LARGE : judge(rx, in, a, &d);

	in->posted--;
	if (cause == DROP_NONE) {
		struct gpudx_ring_meta meta = { { d.from }, arrival_time(rx, a->stamp, now) };

		if (d.from.ip[0] == 0xfe && (d.from.ip[1] & 0xc0) == 0x80)
			meta.peer.scope = rx->link.iface;
		lender_fill(&rx->lender, buffer, 0, d.size, &meta);
	} else if (cause == DROP_STRAY) {
		counter_add(&rx->tally.strays, 1);
		lender_put_back(&rx->lender, buffer);
	} else {
		lender_drop(&rx->lender, buffer, cause);
	}
}

static bool restart(struct raw_rx *rx, struct intake *in, uint64_t now)
{
	if (!in->is_broken || now - rx->restarted_at < RESTART_PAUSE)
		return true;
	if (!raw_qp_restart(&rx->nic, in->qp))
		return false;
	counter_add(&rx->tally.offered, -(uint64_t)in->posted);
	for (; in->posted; in->posted--)
		lender_put_back(
			&rx->lender,
			rx->buffers[in->first + (in->next + rx->depth - in->posted) % rx->depth]);
	in->is_broken = false;
	rx->restarted_at = now;
	return true;
}

/* Reads whatever has made the descriptor ready. Returns false if the queue is lost. */
static bool read_events(struct raw_rx *rx, int epoll)
{
	struct epoll_event event;
	struct ibv_cq *cq;
	eventfd_t rings;
	void *context;

	if (epoll_wait(epoll, &event, 1, 0) <= 0)
		return true;
	eventfd_read(rx->bell, &rings);
	if (ibv_get_cq_event(rx->nic.completions, &cq, &context) == 0) {
		ibv_ack_cq_events(cq, 1);
		rx->is_armed = false;
	}
	return raw_hca_is_sound(&rx->nic);
}

/* Only says POLL_IDLE if the descriptor is sure to signal whatever comes next. */
static int rest(struct raw_rx *rx, int epoll, uint64_t now)
{
	if (!rx->is_quiet) {
		rx->is_quiet = true;
		rx->looked_at = now;
	}
	if (now - rx->looked_at < QUIET)
		return POLL_BLOCKED;
	rx->looked_at = now;
	if (!read_events(rx, epoll))
		return -EIO;
	if (!rx->is_armed) {
		rx->is_armed = true;
		/* A completion that came just before makes no event, so poll once more. */
		return ibv_req_notify_cq(ibv_cq_ex_to_cq(rx->nic.cq), 0) ? -EIO : POLL_BLOCKED;
	}
	/* A tenant gives no sign when it releases a slot. */
	return is_stocked(rx) && !rx->intakes[0].is_broken && !rx->intakes[1].is_broken
		       ? POLL_IDLE
		       : POLL_BLOCKED;
}

/* With the completion queue empty, whatever was steered here earlier and never came is lost. */
static void settle(struct tally *t, uint64_t steered)
{
	if (steered == t->settled)
		return;
	if (steered > t->received + t->lost)
		counter_add(&t->lost, steered - t->received - t->lost);
	__atomic_store_n(&t->settled, steered, __ATOMIC_RELEASE);
}

int raw_rx_poll(struct channel *channel)
{
	struct raw_rx *rx = channel->state;
	uint64_t steered = __atomic_load_n(&rx->steered, __ATOMIC_ACQUIRE), now;
	struct arrival list[RAW_BATCH];
	uint32_t count = 0;
	int posted, r = collect(rx, list, &count);

	now = ring_clock();
	for (uint32_t i = 0; i < count; i++)
		take(rx, &list[i], now);
	counter_add(&rx->tally.received, count);
	if (lender_publish(&rx->lender) < 0 || (r && r != ENOENT))
		return -EIO;
	if (r == ENOENT) {
		rx->empty_at = now;
		settle(&rx->tally, steered);
	}
	if (!restart(rx, &rx->intakes[0], now) || !restart(rx, &rx->intakes[1], now))
		return -EIO;
	posted = raw_rx_refill(rx);
	if (posted < 0)
		return posted;
	if (!count && !posted)
		return r ? rest(rx, channel->fd, now) : POLL_BLOCKED;
	rx->is_quiet = false;
	return POLL_BUSY;
}
