/* Raw packet queue pairs. */
#include <sys/socket.h>
#include <time.h>

#include "tests/models/verbs/model.h"

#define INLINE_HEADER 18 /* bytes that mlx5 copies into a request with the CPU */
#define SENDS_A_POLL 5   /* few, so that a slot that is given back early is sent rewritten */
#define TAI_AHEAD_S 37

static struct list all = { &all, &all };

static void make_work_queue(struct work_queue *q, uint32_t depth)
{
	REQUIRE(depth <= MOST_REQUESTS);
	*q = (struct work_queue){ object_new(MAX(depth, 1) * sizeof(*q->requests)),
				  .depth = depth };
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *shape)
{
	struct queue_pair *qp;

	errno = has("no-capability") ? EPERM : EOPNOTSUPP;
	if (shape->qp_type != IBV_QPT_RAW_PACKET || has("no-raw") || has("no-capability"))
		return NULL;
	REQUIRE(shape->send_cq->context == pd->context && shape->recv_cq == shape->send_cq);
	REQUIRE(shape->cap.max_send_sge == MOST_PARTS && shape->cap.max_recv_sge == MOST_PARTS);
	REQUIRE(!shape->srq && !shape->sq_sig_all);
	qp = object_new(sizeof(*qp));
	qp->verbs = (struct ibv_qp){ .context = pd->context,
				     .pd = pd,
				     .send_cq = shape->send_cq,
				     .recv_cq = shape->recv_cq,
				     .state = IBV_QPS_RESET,
				     .qp_type = shape->qp_type };
	qp->socket = -1;
	make_work_queue(&qp->sends, shape->cap.max_send_wr);
	make_work_queue(&qp->receives, shape->cap.max_recv_wr);
	LOCKED;
	cq_attach(shape->send_cq, 1);
	((struct domain *)pd)->queue_pairs++;
	list_append(&all, &qp->link);
	return &qp->verbs;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
	struct queue_pair *qp = (struct queue_pair *)verbs;

	close_fd(&qp->socket);
	LOCKED;
	REQUIRE(!qp->flows);
	cq_forget(verbs->send_cq, qp);
	cq_attach(verbs->send_cq, -1);
	((struct domain *)verbs->pd)->queue_pairs--;
	list_remove(&qp->link);
	object_free(qp->sends.requests);
	object_free(qp->receives.requests);
	object_free(qp);
	return 0;
}

int ibv_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *now, int mask,
		 struct ibv_qp_init_attr *shape)
{
	const struct queue_pair *qp = (struct queue_pair *)verbs;

	(void)shape;
	LOCKED;
	REQUIRE(mask == IBV_QP_STATE);
	/* The kernel has no state for a failed receive queue beside a sound send queue. */
	if (qp->has_failed && qp->sends.depth && qp->receives.depth)
		return EINVAL;
	if (qp->has_failed)
		verbs->state = IBV_QPS_ERR;
	now->qp_state = verbs->state;
	return 0;
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *to, int mask)
{
	struct queue_pair *qp = (struct queue_pair *)verbs;
	bool to_init = to->qp_state == IBV_QPS_INIT;

	LOCKED;
	REQUIRE(mask == (IBV_QP_STATE | (to_init ? IBV_QP_PORT : 0)));
	REQUIRE(!to_init || to->port_num == 1);
	REQUIRE(to->qp_state == IBV_QPS_RESET ||
		(to->qp_state == verbs->state + 1 && to->qp_state <= IBV_QPS_RTS));
	if (to->qp_state == IBV_QPS_RESET) {
		cq_forget(verbs->send_cq, qp);
		qp->sends.done = qp->sends.freed = qp->sends.posted;
		qp->receives.done = qp->receives.freed = qp->receives.posted;
		qp->has_failed = false;
	}
	if (to->qp_state == IBV_QPS_RTS && qp->socket < 0)
		qp->socket = wire_open_sender();
	verbs->state = to->qp_state;
	return 0;
}

int qp_limit_rate(struct ibv_qp *verbs, struct ibv_qp_rate_limit_attr *limit)
{
	REQUIRE(!has("no-pacing") && verbs->state == IBV_QPS_RTS && !limit->comp_mask);
	REQUIRE(limit->rate_limit >= 1000 && limit->rate_limit <= 100000000);
	fprintf(stderr, "verbs model: limited to %u kb/s\n", limit->rate_limit);
	return 0;
}

static struct request *add_request(const struct ibv_qp *qp, struct work_queue *q, uint64_t id,
				   const struct ibv_sge *parts, int count, bool to_write)
{
	struct request *r;

	REQUIRE(q->posted - q->freed < q->depth);
	r = &q->requests[q->posted++ % q->depth];
	REQUIRE(count >= 1 && count <= MOST_PARTS);
	*r = (struct request){ .id = id, .part_count = count };
	for (int i = 0; i < count; i++) {
		memory_check(qp->pd, &parts[i], to_write);
		r->parts[i] = parts[i];
	}
	return r;
}

static const struct request *next_request(struct work_queue *q)
{
	return &q->requests[q->done++ % q->depth];
}

static void flush_receives(struct queue_pair *qp)
{
	while (qp->has_failed && qp->receives.done < qp->receives.posted)
		cq_push(qp->verbs.recv_cq, (struct completion){ qp, next_request(&qp->receives)->id,
								.status = IBV_WC_WR_FLUSH_ERR });
}

int qp_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *first, struct ibv_recv_wr **refused)
{
	struct queue_pair *qp = (struct queue_pair *)verbs;

	(void)refused;
	LOCKED;
	REQUIRE(verbs->state != IBV_QPS_RESET);
	for (const struct ibv_recv_wr *w = first; w; w = w->next)
		add_request(verbs, &qp->receives, w->wr_id, w->sg_list, w->num_sge, true);
	flush_receives(qp);
	return 0;
}

int qp_post_send(struct ibv_qp *verbs, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	unsigned allowed = IBV_SEND_SIGNALED | (has("no-sums") ? 0 : IBV_SEND_IP_CSUM);
	struct queue_pair *qp = (struct queue_pair *)verbs;
	uint8_t header[MOST_FRAME];

	(void)refused;
	LOCKED;
	REQUIRE(verbs->state == IBV_QPS_RTS);
	for (const struct ibv_send_wr *w = first; w; w = w->next) {
		REQUIRE(w->opcode == IBV_WR_SEND && !(w->send_flags & ~allowed));
		add_request(verbs, &qp->sends, w->wr_id, w->sg_list, w->num_sge, false)->flags =
			w->send_flags;
		REQUIRE(w->sg_list->length >= INLINE_HEADER &&
			w->sg_list->length <= sizeof(header));
		memory_read(verbs->pd, w->sg_list, header);
		REQUIRE(memcmp(header, (void *)(uintptr_t)w->sg_list->addr, INLINE_HEADER) == 0);
	}
	return 0;
}

static bool ends_in(const uint8_t *frame, uint32_t size, const char word[5])
{
	return memcmp(frame + size - 5, word, 5) == 0 && has("faulty");
}

/* Whether the NIC still works after meeting this frame. */
static bool survives(struct queue_pair *qp, const uint8_t *frame, uint32_t size)
{
	if (ends_in(frame, size, "FATAL"))
		device_die(qp->verbs.context);
	qp->has_failed |= ends_in(frame, size, "FAULT");
	return !context_of(qp->verbs.context)->is_dead;
}

static uint64_t read_clock(void)
{
	struct timespec t;

	clock_gettime(CLOCK_REALTIME, &t);
	if (has("wild-clock"))
		return (uint64_t)t.tv_nsec + 400000000;
	return (uint64_t)(t.tv_sec + TAI_AHEAD_S) * 1000000000 + (uint64_t)t.tv_nsec;
}

void qp_receive(struct queue_pair *qp, const uint8_t *frame, uint32_t size)
{
	struct completion c = { qp, .stamp = read_clock(), .size = size };
	const struct request *r;
	uint32_t at = 0;

	if (qp->verbs.state < IBV_QPS_RTR || qp->has_failed ||
	    qp->receives.done == qp->receives.posted || !survives(qp, frame, size))
		return;
	r = next_request(&qp->receives);
	for (int i = 0; i < r->part_count && at < size; i++) {
		uint32_t part = MIN(size - at, r->parts[i].length);

		memory_write(qp->verbs.pd, &r->parts[i], frame + at, part);
		at += part;
	}
	c.id = r->id;
	c.flags = sums_are_good_v4(frame, size) && !has("no-sums") ? IBV_WC_IP_CSUM_OK : 0;
	c.status = qp->has_failed ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS;
	if (at < size) {
		c.status = IBV_WC_LOC_LEN_ERR;
		qp->has_failed |= has("stops");
	}
	cq_push(qp->verbs.recv_cq, c);
	flush_receives(qp);
}

static void send_one(struct queue_pair *qp)
{
	const struct request *r = next_request(&qp->sends);
	uint8_t frame[MOST_FRAME];
	uint32_t size = 0;

	for (int i = 0; i < r->part_count; i++) {
		REQUIRE(r->parts[i].length <= sizeof(frame) - size);
		memory_read(qp->verbs.pd, &r->parts[i], frame + size);
		size += r->parts[i].length;
	}
	if (!survives(qp, frame, size))
		return;
	if (r->flags & IBV_SEND_IP_CSUM)
		sums_fill(frame, size);
	if (!qp->has_failed)
		send(qp->socket, frame, size, MSG_DONTWAIT);
	if (qp->has_failed || (r->flags & IBV_SEND_SIGNALED))
		cq_push(qp->verbs.send_cq,
			(struct completion){ qp, r->id, .frees = qp->sends.done,
					     .status = qp->has_failed ? IBV_WC_LOC_PROT_ERR
								      : IBV_WC_SUCCESS });
}

/* As late as it can be: when a poll finds nothing. */
void qp_send_some(const struct ibv_cq *cq)
{
	list_for_each(struct queue_pair, qp, &all, link)
		for (int i = 0; qp->verbs.send_cq == cq && i < SENDS_A_POLL &&
				qp->sends.done < qp->sends.posted;
		     i++)
			send_one(qp);
}
