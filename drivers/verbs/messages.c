/* The relay's transport: sends on the links, into one shared receive queue. */
#include "drivers/verbs/rc.h"

#define TAIL_BYTES 2048

static struct rc_queue *rc_of(struct relay_transport *t)
{
	return CONTAINER_OF(t, struct rc_queue, transport);
}

static struct ibv_sge part_of(const struct rc_queue *rc, const char *bytes, uint32_t size)
{
	return (struct ibv_sge){ (uintptr_t)bytes, size, rc->buffers_registration.mr->lkey };
}

static int start_message(struct rc_queue *rc, uint32_t peer, uint32_t size, struct work **ret)
{
	struct link *link = link_of(rc, peer);

	if (link->end)
		return -EHOSTUNREACH;
	if (!has_room(rc, link, false))
		return -EAGAIN;
	*ret = work_start(rc, link, link->must_ask_flush ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
			  size);
	(*ret)->request.imm_data = 0;
	/* It may carry an add, which must follow the NIC's. */
	if (link->adds)
		(*ret)->request.send_flags |= IBV_SEND_FENCE;
	link->must_ask_flush = false;
	return 0;
}

static int send_buffer(struct relay_transport *t, uint32_t peer, struct relay_buffer *buffer)
{
	struct rc_queue *rc = rc_of(t);
	const struct rma_window *w = buffer->tail_window;
	struct work *work;
	int r = start_message(rc, peer, buffer->size + buffer->tail_size, &work);

	if (r)
		return r;
	work->buffer = buffer;
	work->request.num_sge = 1;
	work->parts[0] = part_of(rc, buffer->bytes, buffer->size);
	if (buffer->tail_size) {
		uint64_t offset =
			(uint64_t)((const char *)buffer->tail - reach_of(w)->pinned.memory->host);

		work->parts[work->request.num_sge++] =
			(struct ibv_sge){ w->address + offset, buffer->tail_size,
					  reach_of(w)->key };
	} else if (buffer->size <= work->link->inline_bytes) {
		work->request.send_flags |= IBV_SEND_INLINE;
	}
	return 0;
}

static int inject(struct relay_transport *t, uint32_t peer, const void *bytes, uint32_t size)
{
	struct work *work;
	int r = start_message(rc_of(t), peer, size, &work);

	if (!r)
		work_use_payload(rc_of(t), work, bytes, size);
	return r;
}

static int receive(struct relay_transport *t, struct relay_buffer *buffer)
{
	struct ibv_sge part = part_of(rc_of(t), buffer->bytes, MESSAGE_BYTES);
	struct ibv_recv_wr request = { .wr_id = (uintptr_t)buffer, .sg_list = &part, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	return ibv_post_srq_recv(rc_of(t)->srq, &request, &refused) == 0 ? 0 : -EIO;
}

void message_arrived(struct rc_queue *rc, const struct ibv_wc *completion)
{
	/* A write with immediate data takes a buffer too, and leaves an old message in it. */
	bool is_ok = completion->status == IBV_WC_SUCCESS && completion->opcode == IBV_WC_RECV;

	if (is_ok && (completion->wc_flags & IBV_WC_WITH_IMM) && rc->flushed_gpu &&
	    !memory_flush(rc->flushed_gpu)) {
		proxy_fault(&rc->q->proxy, FAULT_DEVICE, RMA_NO_PEER);
		/* Or a later add would cover what kernels cannot see. */
		for (uint32_t peer = 0; peer < rc->q->peer_count; peer++)
			if (link_of(rc, peer) &&
			    link_of(rc, peer)->qp->qp_num == completion->qp_num)
				link_break(rc, link_of(rc, peer), FAULT_DEVICE);
		is_ok = false;
	}
	relay_received(rc->relay, (struct relay_buffer *)completion->wr_id,
		       is_ok ? completion->byte_len : 0);
}

static bool reap(struct relay_transport *t)
{
	return works_reap(rc_of(t));
}

static void abandon(struct relay_transport *t, uint32_t peer, enum rma_fault why)
{
	struct link *link = link_of(rc_of(t), peer);

	link_stop(rc_of(t), link, why);
	if (why == FAULT_GONE && link->end == FAULT_UNREACHABLE)
		link->end = why;
}

int messages_start(struct rc_queue *rc, struct error *error)
{
	struct ibv_srq_init_attr shape = { .attr = { .max_wr = RECEIVES, .max_sge = 1 } };
	void *buffers;
	size_t size;

	rc->srq = ibv_create_srq(rc->port.pd, &shape);
	if (!rc->srq)
		return fail_errno(error, "%s gives no shared receive queue",
				  verbs_port_name(&rc->port));
	rc->transport = (struct relay_transport){
		.message_bytes = MESSAGE_BYTES,
		.send_buffers = SENDS,
		.receive_buffers = RECEIVES,
		.inject_bytes = GPUDX_SLOT_PAYLOAD,
		.tail_bytes = rc->port.limits.max_sge >= 2 ? TAIL_BYTES : 0,
		.is_ordered = true,
		/* A message to a QP that is not yet connected would use up the retries. */
		.may_send_early = false,
		.send = send_buffer,
		.inject = inject,
		.receive = receive,
		.poll = reap,
		.abandon = abandon,
	};
	if (relay_create(rc->q, &rc->transport, &rc->relay, error) < 0)
		return error_result(error);
	rc->relayed = relay_backend(rc->relay);
	buffers = relay_memory(rc->relay, &size);
	return verbs_register_buffers(&rc->port, buffers, size, &rc->buffers_registration, error);
}

void messages_stop(struct rc_queue *rc)
{
	if (rc->srq)
		ibv_destroy_srq(rc->srq);
	verbs_deregister(&rc->buffers_registration);
	if (rc->relay)
		relay_destroy(rc->relay);
}
