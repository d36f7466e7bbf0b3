#include <gpudx/detail/sync.h>

#include "drivers/verbs/rc.h"

#define RETRY_FOREVER 7   /* for a receive buffer: the relay knows when to give up */
#define WAIT_FOR_BUFFER 7 /* 0.12 ms */
#define MOST_READS 128
#define FLUSH_NS GPUDX_SECOND /* a device that takes longer to flush a QP has failed */
#define DRAIN_NS (100 * GPUDX_MS)

static int create_qp(struct rc_queue *rc, struct link *link, struct error *error)
{
	struct ibv_qp_attr start = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = rc->port.pkey_index,
		.port_num = (uint8_t)rc->port.gid.port_num,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				   (rc_has_atomics(rc) ? IBV_ACCESS_REMOTE_ATOMIC : 0),
	};

	/* No query tells how much a device takes inline. */
	for (uint32_t wanted = GPUDX_SLOT_PAYLOAD;; wanted = wanted > 32 ? wanted / 2 : 0) {
		struct ibv_qp_init_attr shape = {
			.qp_context = link,
			.send_cq = rc->cq,
			.recv_cq = rc->cq,
			.srq = rc->srq,
			.cap = { .max_send_wr = LINK_WORKS,
				 .max_send_sge = rc->transport.tail_bytes ? 2 : 1,
				 .max_inline_data = wanted },
			.qp_type = IBV_QPT_RC,
		};

		link->qp = ibv_create_qp(rc->port.pd, &shape);
		link->inline_bytes = shape.cap.max_inline_data;
		if (link->qp)
			break;
		if (wanted == 0)
			return fail_errno(error, "%s gives no further reliable connection",
					  verbs_port_name(&rc->port));
	}
	errno = ibv_modify_qp(link->qp, &start,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (errno == 0)
		return 0;
	error_set_errno(error, "%s cannot start a connection with pkey_index %u",
			verbs_port_name(&rc->port), rc->port.pkey_index);
	ibv_destroy_qp(link->qp);
	return error_result(error);
}

int link_offer(struct rma_queue *q, uint32_t peer, struct error *error)
{
	struct rc_queue *rc = q->state;
	uint8_t reads = (uint8_t)MIN(rc->port.limits.max_qp_rd_atom, MOST_READS);
	struct link *link = calloc(1, sizeof(*link));

	if (!link)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (create_qp(rc, link, error) < 0) {
		free(link);
		return error_result(error);
	}
	if (verbs_write_contact(&rc->port, link->qp->qp_num, reads, CONTACT_RELAYS,
				&q->peers[peer].ours, error) < 0) {
		ibv_destroy_qp(link->qp);
		free(link);
		return error_result(error);
	}
	link->peer = peer;
	list_init(&link->in_holders);
	list_init(&link->exports);
	q->peers[peer].state = link;
	return 0;
}

static int bring_up(const struct rc_queue *rc, struct link *link, const struct rma_peer *p,
		    const struct verbs_contact *theirs)
{
	const struct verbs_port *port = &rc->port;
	struct verbs_contact ours = verbs_read_contact(&p->ours);
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = MIN(ours.mtu, theirs->mtu),
		.dest_qp_num = theirs->qp_number,
		.rq_psn = theirs->psn,
		.max_dest_rd_atomic = ours.reads,
		.min_rnr_timer = WAIT_FOR_BUFFER,
		.ah_attr = verbs_path(port, p),
		.sq_psn = ours.psn,
		.timeout = verbs_try_exponent(rc->q->peer_timeout_ns),
		.retry_cnt = VERBS_RETRIES,
		.rnr_retry = RETRY_FOREVER,
		.max_rd_atomic = (uint8_t)MIN(port->limits.max_qp_init_rd_atom, theirs->reads),
	};
	int r;

	r = ibv_modify_qp(link->qp, &a,
			  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	if (r)
		return r;
	a.qp_state = IBV_QPS_RTS;
	return ibv_modify_qp(link->qp, &a,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

int link_connect(struct rma_queue *q, uint32_t peer, struct error *error)
{
	struct rc_queue *rc = q->state;
	const struct rma_peer *p = &q->peers[peer];
	struct verbs_contact theirs = verbs_read_contact(&p->theirs);
	struct link *link = p->state;
	int r = verbs_check_contact(&rc->port, p, error);

	if (r)
		return r;
	r = bring_up(rc, link, p, &theirs);
	if (r)
		return verbs_cannot_connect(&rc->port, p, r, error);
	if (theirs.flags & CONTACT_RELAYS) {
		r = relay_connect(rc->relay, peer, error);
		link->relays = r == 0;
	}
	return r;
}

void link_stop(struct rc_queue *rc, struct link *link, enum rma_fault why)
{
	struct ibv_qp_attr stop = { .qp_state = IBV_QPS_ERR };

	if (link->end)
		return;
	link->end = why;
	link->quiet_ns = 0;
	works_ring(rc);
	ibv_modify_qp(link->qp, &stop, IBV_QP_STATE);
}

void link_break(struct rc_queue *rc, struct link *link, enum rma_fault why)
{
	if (link->end)
		return;
	link_stop(rc, link, why);
	/* A silent peer may have said goodbye, which the relay knows. */
	if (!link->relays || why != FAULT_UNREACHABLE)
		rma_peer_lost(rc->q, link->peer, why);
	if (link->relays)
		relay_lost(rc->relay, link->peer);
}

void links_break(struct rc_queue *rc)
{
	for (uint32_t peer = 0; peer < rc->q->peer_count; peer++)
		if (link_of(rc, peer))
			link_break(rc, link_of(rc, peer), FAULT_DEVICE);
}

/* Other events need nothing: a port that is down, or a peer's bad request, shows in completions. */
static void take_event(struct rc_queue *rc, const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		((struct link *)event->element.qp->qp_context)->is_drained = true;
		break;
	case IBV_EVENT_QP_FATAL:
		link_break(rc, event->element.qp->qp_context, FAULT_DEVICE);
		break;
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		proxy_fault(&rc->q->proxy, FAULT_DEVICE, RMA_NO_PEER);
		links_break(rc);
		break;
	default:
		break;
	}
}

static void read_events(struct rc_queue *rc)
{
	struct ibv_async_event event;

	while (ibv_get_async_event(rc->port.context, &event) == 0) {
		take_event(rc, &event);
		ibv_ack_async_event(&event);
	}
}

/*
 * Destroying a QP discards its completions, and with them the shared receive buffers that it took.
 * An event says that the last has come; Soft-RoCE has none on older kernels.
 */
static void drain(struct rc_queue *rc, const struct link *link)
{
	uint64_t deadline = gpudx_now() + DRAIN_NS;

	for (read_events(rc); !link->is_drained && !rc->never_drains; read_events(rc))
		rc->never_drains = !rc_wait(rc, deadline);
	rc->never_drains &= !link->is_drained;
	for (unsigned i = 0; i < RECEIVES && works_reap(rc); i++)
		;
}

void link_disconnect(struct rma_queue *q, uint32_t peer, bool is_polite)
{
	struct rc_queue *rc = q->state;
	struct link *link = link_of(rc, peer);
	uint64_t deadline;

	if (!link)
		return;
	rc_drop_held(rc, link);
	if (link->relays)
		relay_disconnect(rc->relay, peer, is_polite);
	link_stop(rc, link, FAULT_GONE);
	for (deadline = gpudx_now() + FLUSH_NS; link->works && rc_wait(rc, deadline);)
		;
	drain(rc, link);
	windows_unbind(link);
	ibv_destroy_qp(link->qp);
	works_forsake(rc, link);
	q->peers[peer].state = NULL;
	free(link);
}

/*
 * A peer without a relay gets an empty write when the link has been quiet, which its NIC answers
 * whatever the key. The deadline is ours, since NICs round their own timeouts up to seconds.
 */
static void watch(struct rc_queue *rc, struct link *link)
{
	uint64_t timeout = rc->q->peer_timeout_ns;
	struct work *probe;

	if (link->works) {
		if (link->quiet_ns > timeout / 8 * 7)
			link_break(rc, link, FAULT_UNREACHABLE);
	} else if (link->quiet_ns > timeout / 4) {
		link->quiet_ns = timeout / 4;
		if (!has_room(rc, link, false))
			return;
		probe = work_start(rc, link, IBV_WR_RDMA_WRITE, 0);
		probe->request.wr.rdma.remote_addr = probe->request.wr.rdma.rkey = 0;
	}
}

void links_watch(struct rc_queue *rc, uint64_t now)
{
	uint64_t period = MIN(rc->q->peer_timeout_ns / 16, FLUSH_NS / 8);
	/* A long pause of ours says nothing of the peers. */
	uint64_t passed = MIN(now - rc->watched_at, 2 * period);

	if (passed < period)
		return;
	rc->watched_at = now;
	read_events(rc);
	for (uint32_t peer = 0; peer < rc->q->peer_count; peer++) {
		struct link *link = link_of(rc, peer);

		if (!link || !(link->end || link->is_watched))
			continue;
		link->quiet_ns += passed;
		if (!link->end)
			watch(rc, link);
		else if (link->quiet_ns > FLUSH_NS)
			works_forsake(rc, link);
	}
}
