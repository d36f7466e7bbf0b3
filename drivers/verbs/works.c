/*
 * All links draw on one pool of works, so the completion queue has one size whatever the number of
 * peers. Only some requests are signalled: a completion speaks for its link's earlier ones too.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "drivers/verbs/rc.h"

#define REAP_BATCH 32
#define SIGNAL_WORKS 32
#define SIGNAL_BYTES (256 * KiB)
#define PAYLOADS_SIZE ((size_t)WORKS * GPUDX_SLOT_PAYLOAD)

/* A work's id is uses:32 | index:31 | 1. That of a receive is its buffer's address, so even. */
#define NEXT_USE (UINT64_C(1) << 32)

int works_create(struct rc_queue *rc, struct error *error)
{
	struct ibv_context *context = rc->port.context;
	void *payloads = mmap(NULL, PAYLOADS_SIZE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	rc->payloads = payloads == MAP_FAILED ? NULL : payloads;
	rc->works = calloc(WORKS, sizeof(*rc->works));
	if (!rc->works || !rc->payloads)
		return fail(error, ENOMEM, "the daemon is out of memory");
	for (uint32_t i = WORKS; i-- > 0;) {
		rc->works[i].request.wr_id = i << 1 | 1;
		rc->works[i].request.sg_list = rc->works[i].parts;
		rc->works[i].next = rc->free_works;
		rc->free_works = &rc->works[i];
	}
	rc->free_count = WORKS;

	rc->channel = ibv_create_comp_channel(context);
	if (rc->channel && fcntl(rc->channel->fd, F_SETFL, O_NONBLOCK) == 0 &&
	    fcntl(context->async_fd, F_SETFL, O_NONBLOCK) == 0)
		rc->cq = ibv_create_cq(
			context, WORKS + RECEIVES, NULL, rc->channel,
			(int)(rc->q->id % (unsigned)MAX(context->num_comp_vectors, 1)));
	if (!rc->cq)
		return fail_errno(error, "%s gives no completion queue",
				  verbs_port_name(&rc->port));
	return verbs_register_buffers(&rc->port, payloads, PAYLOADS_SIZE,
				      &rc->payloads_registration, error);
}

void works_destroy(struct rc_queue *rc)
{
	if (rc->cq)
		ibv_destroy_cq(rc->cq);
	if (rc->channel)
		ibv_destroy_comp_channel(rc->channel);
	verbs_deregister(&rc->payloads_registration);
	if (rc->payloads)
		munmap(rc->payloads, PAYLOADS_SIZE);
	free(rc->works);
}

static void signal_newest(struct link *link)
{
	link->newest->request.send_flags |= IBV_SEND_SIGNALED;
	link->unsignalled_works = 0;
	link->unsignalled_bytes = 0;
}

struct work *work_start(struct rc_queue *rc, struct link *link, enum ibv_wr_opcode opcode,
			uint32_t size)
{
	struct work *work = rc->free_works;

	rc->free_works = work->next;
	rc->free_count--;
	memset(work, 0, offsetof(struct work, parts));
	work->link = link;
	work->size = size;
	work->request.wr_id += NEXT_USE;
	work->request.next = NULL;
	work->request.num_sge = 0;
	work->request.opcode = opcode;
	work->request.send_flags = 0;

	if (link->unposted) {
		link->newest->request.next = &work->request;
	} else {
		link->unposted = work;
		link->next_to_ring = rc->to_ring;
		rc->to_ring = link;
	}
	*(link->oldest ? &link->newest->next : &link->oldest) = work;
	link->newest = work;
	link->works++;
	link->bytes += size;
	link->unsignalled_bytes += size;
	if (++link->unsignalled_works == SIGNAL_WORKS || link->unsignalled_bytes >= SIGNAL_BYTES)
		signal_newest(link);
	return work;
}

void work_use_payload(struct rc_queue *rc, struct work *work, const void *bytes, uint32_t size)
{
	size_t index = (size_t)(work - rc->works);

	work->request.num_sge = 1;
	work->parts[0] = (struct ibv_sge){
		.addr = (uintptr_t)rc->payloads[index],
		.length = size,
		.lkey = rc->payloads_registration.mr->lkey,
	};
	if (!bytes)
		return;
	memcpy(rc->payloads[index], bytes, size);
	if (size <= work->link->inline_bytes)
		work->request.send_flags |= IBV_SEND_INLINE;
}

void works_ring(struct rc_queue *rc)
{
	while (rc->to_ring) {
		struct link *link = rc->to_ring;
		struct ibv_send_wr *first = &link->unposted->request, *refused;

		rc->to_ring = link->next_to_ring;
		link->unposted = NULL;
		signal_newest(link);
		/* If so, no completion may come; links_watch() then forsakes the works. */
		if (ibv_post_send(link->qp, first, &refused) != 0)
			link_break(rc, link, FAULT_DEVICE);
	}
}

static void retire_oldest(struct rc_queue *rc, struct link *link, bool is_ok)
{
	struct work *work = link->oldest;
	struct relay_buffer *buffer = work->buffer;

	link->oldest = work->next;
	link->works--;
	link->bytes -= work->size;
	link->adds -= work->request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	if (!is_ok && work->windows[0])
		proxy_fault(&rc->q->proxy, link->end, link->peer);
	if (work->ends_operation)
		proxy_finished(&rc->q->proxy, work->ticket, 1);

	work->link = NULL;
	work->next = rc->free_works;
	rc->free_works = work;
	rc->free_count++;
	if (buffer)
		relay_sent(rc->relay, buffer, is_ok);
}

static enum rma_fault fault_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
		return FAULT_REVOKED;
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_RNR_RETRY_EXC_ERR:
	case IBV_WC_RESP_TIMEOUT_ERR:
	case IBV_WC_WR_FLUSH_ERR: /* first, only if the NIC broke the link over a peer's request */
		return FAULT_UNREACHABLE;
	default:
		return FAULT_DEVICE;
	}
}

static void work_ended(struct rc_queue *rc, const struct ibv_wc *completion)
{
	struct work *last = &rc->works[(uint32_t)completion->wr_id >> 1];
	bool is_ok = completion->status == IBV_WC_SUCCESS, is_flushed = false, was_last;
	struct link *link = last->link;

	if (!link || last->request.wr_id != completion->wr_id)
		return; /* forsaken */
	link->quiet_ns = 0;
	/* The fault comes first, even for the unsignalled works that may have succeeded. */
	if (!is_ok)
		link_break(rc, link, fault_of(completion->status));
	do {
		was_last = link->oldest == last;
		if (link->oldest->needs_flush && !is_flushed) {
			is_flushed = true;
			if (!memory_flush(rc->flushed_gpu))
				proxy_fault(&rc->q->proxy, FAULT_DEVICE, RMA_NO_PEER);
		}
		retire_oldest(rc, link, is_ok);
	} while (!was_last);
}

bool works_reap(struct rc_queue *rc)
{
	struct ibv_wc completions[REAP_BATCH];
	int count;

	works_ring(rc);
	count = ibv_poll_cq(rc->cq, REAP_BATCH, completions);
	if (count < 0) {
		links_break(rc);
		return false;
	}
	for (int i = 0; i < count; i++)
		(completions[i].wr_id & 1 ? work_ended : message_arrived)(rc, &completions[i]);
	if (count > 0)
		rc->is_armed = false;
	return count > 0;
}

void works_forsake(struct rc_queue *rc, struct link *link)
{
	while (link->oldest)
		retire_oldest(rc, link, false);
}

void works_arm(struct rc_queue *rc)
{
	struct ibv_cq *cq;
	void *unused;

	while (ibv_get_cq_event(rc->channel, &cq, &unused) == 0)
		ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(rc->cq, 0);
	rc->is_armed = true;
}

struct link *works_using(const struct rc_queue *rc, const struct rma_window *w)
{
	if (rc->free_count == WORKS)
		return NULL;
	for (const struct work *work = rc->works; work < rc->works + WORKS; work++)
		if (work->link && (work->windows[0] == w || work->windows[1] == w))
			return work->link;
	return NULL;
}
