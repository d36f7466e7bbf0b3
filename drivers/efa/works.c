/* All links draw on one pool of works, with one for each entry of the send queue. */
#include <fcntl.h>
#include <sys/mman.h>

#include "drivers/efa/srd.h"

#define REAP_BATCH 32
#define LEAST_DEPTH 8

/* A work's id is its index, doubled, plus 1. That of a receive is its buffer's address, so even. */
static struct work *work_of(const struct srd_queue *s, uint64_t id)
{
	return &s->works[id / 2];
}

static size_t payloads_size(const struct srd_queue *s)
{
	return round_up((size_t)s->depth * GPUDX_SLOT_PAYLOAD, (size_t)getpagesize());
}

/* Without events the queue is polled every few milliseconds while it is idle. */
static int create_cq(struct srd_queue *s, struct error *error)
{
	struct ibv_context *context = s->port.verbs.context;
	int entries = (int)(s->depth + s->receive_depth);

	s->channel = ibv_create_comp_channel(context);
	if (s->channel && fcntl(s->channel->fd, F_SETFL, O_NONBLOCK) == 0)
		s->cq = ibv_create_cq(
			context, entries, NULL, s->channel,
			(int)(s->q->id % (unsigned)MAX(context->num_comp_vectors, 1)));
	if (s->cq)
		return 0;
	if (s->channel)
		ibv_destroy_comp_channel(s->channel);
	s->channel = NULL;
	s->cq = ibv_create_cq(context, entries, NULL, NULL, 0);
	return s->cq ? 0
		     : fail_errno(error, "%s gives no completion queue", efa_port_name(&s->port));
}

int works_create(struct srd_queue *s, struct error *error)
{
	struct efa_qp_wish wish = { .inline_bytes =
					    MIN(s->port.info.max_inline, RELAY_HEADER_BYTES) };
	void *payloads;

	list_init(&s->free);
	list_init(&s->unposted);
	list_init(&s->failed);
	s->depth = wish.sends = efa_send_depth(&s->port, MOST_WORKS, false);
	s->receive_depth = wish.receives = efa_receive_depth(&s->port, MOST_RECEIVES);
	if (s->depth < LEAST_DEPTH || s->receive_depth < LEAST_DEPTH)
		return fail(error, EOPNOTSUPP, "%s's queues have fewer than %d entries",
			    efa_port_name(&s->port), LEAST_DEPTH);

	payloads = mmap(NULL, payloads_size(s), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			-1, 0);
	s->payloads = payloads == MAP_FAILED ? NULL : payloads;
	s->works = calloc(s->depth, sizeof(*s->works));
	if (!s->works || !s->payloads)
		return fail(error, ENOMEM, "the daemon is out of memory");
	for (; s->free_count < s->depth; s->free_count++)
		list_append(&s->free, &s->works[s->free_count].node);

	if (create_cq(s, error) < 0)
		return error_result(error);
	wish.cq = s->cq;
	if (efa_qp_open(&s->port, &wish, &s->qp, error) < 0)
		return error_result(error);
	return verbs_register(&s->port.verbs, payloads, payloads_size(s), 0,
			      &s->payloads_registration, error);
}

void works_destroy(struct srd_queue *s)
{
	efa_qp_close(&s->qp);
	efa_cq_close(&s->port, s->cq);
	if (s->channel)
		ibv_destroy_comp_channel(s->channel);
	verbs_deregister(&s->payloads_registration);
	if (s->payloads)
		munmap(s->payloads, payloads_size(s));
	free(s->works);
}

struct work *work_start(struct srd_queue *s, struct link *link, enum work_kind kind, uint32_t size)
{
	struct work *work = CONTAINER_OF(s->free.prev, struct work, node); /* the warmest */

	list_remove(&work->node);
	s->free_count--;
	*work = (struct work){ .link = link, .kind = kind, .local.length = size };
	list_append(&s->unposted, &work->node);
	if (kind == WORK_MESSAGE) {
		link->messages++;
		return work;
	}
	if (link->copies++ == 0)
		link->quiet_ns = 0;
	link->bytes += size;
	work->gate = link->open_gate % LINK_GATES;
	link->gates[work->gate].writes += kind == WORK_WRITE;
	return work;
}

void work_use_payload(struct srd_queue *s, struct work *work, const void *bytes)
{
	size_t index = (size_t)(work - s->works);

	memcpy(s->payloads[index], bytes, work->local.length);
	work->local.addr = s->payloads_registration.address + index * GPUDX_SLOT_PAYLOAD;
	work->local.lkey = s->payloads_registration.mr->lkey;
}

/* Tells the link and the proxy that the work has ended, though the device may still have it. */
static void detach(struct srd_queue *s, struct work *work)
{
	struct link *link = work->link;

	work->link = NULL;
	if (!link)
		return;
	if (work->kind == WORK_MESSAGE) {
		link->messages--;
		return;
	}
	link->copies--;
	link->bytes -= work->local.length;
	link->gates[work->gate].writes -= work->kind == WORK_WRITE;
	proxy_finished(&s->q->proxy, work->ticket, 1);
}

/* A buffer goes back only now: the device might otherwise send its next contents to this peer. */
static void retire(struct srd_queue *s, struct work *work)
{
	detach(s, work);
	list_remove(&work->node);
	list_append(&s->free, &work->node);
	s->free_count++;
	if (work->buffer)
		relay_sent(s->relay, work->buffer, work->status == 0);
}

static void break_down(struct srd_queue *s)
{
	proxy_fault(&s->q->proxy, FAULT_DEVICE, RMA_NO_PEER);
	s->is_broken = true;
	for (uint32_t peer = 0; peer < s->q->peer_count; peer++)
		relay_lost(s->relay, peer);
}

static void write_request(struct srd_queue *s, struct ibv_qp_ex *qp, struct work *work)
{
	size_t index = (size_t)(work - s->works);
	const struct link *link = work->link;
	uint32_t size = work->local.length;

	qp->wr_id = 2 * index + 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (work->kind == WORK_MESSAGE)
		ibv_wr_send(qp);
	else if (work->kind == WORK_WRITE)
		ibv_wr_rdma_write(qp, work->remote_key, work->remote);
	else
		ibv_wr_rdma_read(qp, work->remote_key, work->remote);
	if (work->kind == WORK_MESSAGE && !work->buffer && size <= RELAY_HEADER_BYTES &&
	    size <= s->port.info.max_inline)
		ibv_wr_set_inline_data(qp, s->payloads[index], size);
	else
		ibv_wr_set_sge(qp, work->local.lkey, work->local.addr, size);
	ibv_wr_set_ud_addr(qp, link->handle, link->qp_number, link->queue_key);
}

void works_ring(struct srd_queue *s)
{
	struct ibv_qp_ex *qp;

	if (list_empty(&s->unposted))
		return;
	qp = ibv_qp_to_qp_ex(s->qp.verbs);
	ibv_wr_start(qp);
	list_for_each(struct work, work, &s->unposted, node)
		write_request(s, qp, work);
	/* All are posted, or none. */
	if (ibv_wr_complete(qp) != 0) {
		break_down(s);
		list_for_each(struct work, work, &s->unposted, node) {
			work->status = STATUS_INTERNAL;
			retire(s, work);
		}
	}
	list_for_each(struct work, work, &s->unposted, node) {
		list_remove(&work->node);
		work->is_posted = true;
	}
}

enum rma_fault fault_of_status(unsigned status)
{
	switch (status) {
	case STATUS_BAD_REMOTE_ADDRESS:
		return FAULT_REVOKED;
	case STATUS_PEER_RESET:
	case STATUS_NO_SUCH_QP:
	case STATUS_NO_BUFFER:
	case STATUS_STOPPED_ANSWERING:
	case STATUS_UNKNOWN_SENDER:
	case STATUS_NEVER_ANSWERED:
		return FAULT_UNREACHABLE;
	default:
		return FAULT_DEVICE;
	}
}

static void work_ended(struct srd_queue *s, struct work *work, const struct ibv_wc *completion)
{
	struct link *link = work->link;

	work->is_posted = false;
	if (completion->status != IBV_WC_SUCCESS)
		work->status =
			completion->vendor_err ? (uint8_t)completion->vendor_err : STATUS_INTERNAL;
	if (link && work->kind != WORK_MESSAGE && !link->end)
		link->quiet_ns = 0;
	if (!link || !work->status) {
		retire(s, work);
	} else if (work->kind != WORK_MESSAGE) {
		list_append(&s->failed, &work->node);
	} else if (work->status == STATUS_NO_BUFFER && !link->end) {
		work->status = 0;
		list_append(&s->unposted, &work->node);
	} else {
		relay_lost(s->relay, link->peer);
		retire(s, work);
	}
}

/* A longer message may hold an add, which must not cover writes that kernels cannot see yet. */
static bool needs_flush(const struct srd_queue *s, const struct ibv_wc *completions, int count)
{
	for (const struct ibv_wc *c = completions; s->flushed_gpu && c < completions + count; c++)
		if (c->wr_id % 2 ? work_of(s, c->wr_id)->needs_flush
				 : c->byte_len > RELAY_HEADER_BYTES)
			return true;
	return false;
}

bool works_reap(struct srd_queue *s)
{
	struct ibv_wc completions[REAP_BATCH];
	int count;

	works_ring(s);
	count = ibv_poll_cq(s->cq, REAP_BATCH, completions);
	if (!s->is_broken &&
	    (count < 0 || (needs_flush(s, completions, count) && !memory_flush(s->flushed_gpu))))
		break_down(s);
	for (const struct ibv_wc *c = completions; c < completions + MAX(count, 0); c++) {
		/*
		 * A write with immediate data takes a buffer too, and leaves an old message in it.
		 */
		bool is_message = c->status == IBV_WC_SUCCESS && c->opcode == IBV_WC_RECV;

		/* Only a queue pair in error flushes, and it stays so. */
		if (c->status == IBV_WC_WR_FLUSH_ERR && !s->is_broken)
			break_down(s);
		if (c->wr_id % 2)
			work_ended(s, work_of(s, c->wr_id), c);
		else
			relay_received(s->relay, (struct relay_buffer *)c->wr_id,
				       is_message && !s->is_broken ? c->byte_len : 0);
	}
	if (count > 0)
		s->is_armed = false;
	return count > 0;
}

/* A peer that seems lost may have said goodbye. The relay knows, and ends the link either way. */
bool works_settle(struct srd_queue *s)
{
	list_for_each(struct work, work, &s->failed, node) {
		const struct link *link = work->link;
		enum rma_fault fault = link->end ? link->end : fault_of_status(work->status);

		if (!link->end && fault == FAULT_UNREACHABLE) {
			relay_lost(s->relay, link->peer);
			continue;
		}
		proxy_fault(&s->q->proxy, fault, link->peer);
		retire(s, work);
	}
	return !list_empty(&s->failed);
}

void works_forsake(struct srd_queue *s, struct link *link)
{
	for (struct work *work = s->works; link->copies + link->messages > 0; work++) {
		if (work->link != link)
			continue;
		if (work->kind != WORK_MESSAGE)
			proxy_fault(&s->q->proxy, link->end, link->peer);
		(work->is_posted ? detach : retire)(s, work);
	}
}

void works_arm(struct srd_queue *s)
{
	struct ibv_cq *cq;
	void *unused;

	s->is_armed = true;
	if (!s->channel)
		return;
	while (ibv_get_cq_event(s->channel, &cq, &unused) == 0)
		ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(s->cq, 0);
}

struct link *works_using(const struct srd_queue *s, const struct rma_window *w)
{
	if (s->free_count == s->depth)
		return NULL;
	for (const struct work *work = s->works; work < s->works + s->depth; work++)
		if (work->link && (work->windows[0] == w || work->windows[1] == w))
			return work->link;
	return NULL;
}
