/* The relay's transport: sends of one packet each, which arrive in any order. */
#include "drivers/efa/srd.h"

#define PAGE_BYTES 4096U

static struct srd_queue *srd_of(struct relay_transport *t)
{
	return CONTAINER_OF(t, struct srd_queue, transport);
}

static struct ibv_sge part_of(const struct srd_queue *s, const char *bytes, uint32_t size)
{
	return (struct ibv_sge){ s->buffers_registration.address + (uint64_t)(bytes - s->buffers),
				 size, s->buffers_registration.mr->lkey };
}

static int start_message(struct srd_queue *s, uint32_t peer, uint32_t size, struct work **ret)
{
	struct link *link = link_of(s, peer);

	if (link->end || s->is_broken)
		return -EHOSTUNREACH;
	if (!has_room(s, link, WORK_MESSAGE))
		return -EAGAIN;
	*ret = work_start(s, link, WORK_MESSAGE, size);
	return 0;
}

static int send_buffer(struct relay_transport *t, uint32_t peer, struct relay_buffer *buffer)
{
	struct work *work;
	int r = start_message(srd_of(t), peer, buffer->size, &work);

	if (r)
		return r;
	work->buffer = buffer;
	work->local = part_of(srd_of(t), buffer->bytes, buffer->size);
	return 0;
}

static int inject(struct relay_transport *t, uint32_t peer, const void *bytes, uint32_t size)
{
	struct work *work;
	int r = start_message(srd_of(t), peer, size, &work);

	if (!r)
		work_use_payload(srd_of(t), work, bytes);
	return r;
}

static int receive(struct relay_transport *t, struct relay_buffer *buffer)
{
	struct srd_queue *s = srd_of(t);
	struct ibv_sge part = part_of(s, buffer->bytes, t->message_bytes);
	struct ibv_recv_wr request = { .wr_id = (uintptr_t)buffer, .sg_list = &part, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	return !s->is_broken && ibv_post_recv(s->qp.verbs, &request, &refused) == 0 ? 0 : -EIO;
}

static bool reap(struct relay_transport *t)
{
	return works_reap(srd_of(t));
}

/* Nothing flushes one peer's requests. The device fails them in its own time. */
static void abandon(struct relay_transport *t, uint32_t peer, enum rma_fault why)
{
	struct link *link = link_of(srd_of(t), peer);

	link->end = why;
	link->quiet_ns = 0;
}

int messages_start(struct srd_queue *s, struct error *error)
{
	uint32_t most = s->port.verbs.link.max_msg_sz;
	size_t size;

	if (most < PAGE_BYTES)
		return fail(error, EOPNOTSUPP, "%s's messages have %u bytes, and %u are needed",
			    efa_port_name(&s->port), most, PAGE_BYTES);
	s->transport = (struct relay_transport){
		.message_bytes = MIN(most, MOST_MESSAGE_BYTES) / PAGE_BYTES * PAGE_BYTES,
		.send_buffers = SEND_BUFFERS,
		.receive_buffers = s->receive_depth,
		.inject_bytes = GPUDX_SLOT_PAYLOAD,
		.may_send_early = true,
		.send = send_buffer,
		.inject = inject,
		.receive = receive,
		.poll = reap,
		.abandon = abandon,
	};
	if (relay_create(s->q, &s->transport, &s->relay, error) < 0)
		return error_result(error);
	s->relayed = relay_backend(s->relay);
	s->buffers = relay_memory(s->relay, &size);
	return verbs_register(&s->port.verbs, s->buffers, size, IBV_ACCESS_LOCAL_WRITE,
			      &s->buffers_registration, error);
}

void messages_stop(struct srd_queue *s)
{
	verbs_deregister(&s->buffers_registration);
	relay_destroy(s->relay);
}
