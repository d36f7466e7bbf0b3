/* The relay's messages as libfabric's. */
#include "drivers/fabric/fabric.h"

#define MOST_BUFFERS_A_READ 64
#define LEAST_TAIL (16 * KiB) /* a shorter one is better copied, to share a message */

static struct fabric_queue *queue_of(struct relay_transport *t)
{
	return CONTAINER_OF(t, struct fabric_queue, transport);
}

static int not_ready(const struct fabric_peer *p)
{
	return p->has_failed ? -EPIPE : -EAGAIN;
}

static int send_buffer(struct relay_transport *t, uint32_t peer, struct relay_buffer *b)
{
	struct fabric_queue *f = queue_of(t);
	const struct fabric_peer *p = &f->peers[peer];
	struct iovec pieces[] = { { b->bytes, b->size }, { (void *)b->tail, b->tail_size } };
	void *descriptors[] = { f->descriptor, NULL };
	struct fi_msg message = {
		.msg_iov = pieces,
		.desc = descriptors,
		.iov_count = b->tail_size ? 2 : 1,
		.addr = p->address,
		.context = b->context,
	};

	if (!p->ep)
		return not_ready(p);
	return (int)fi_sendmsg(p->ep, &message,
			       FI_COMPLETION |
				       (b->is_last ? FI_TRANSMIT_COMPLETE : FI_INJECT_COMPLETE));
}

static int inject(struct relay_transport *t, uint32_t peer, const void *bytes, uint32_t size)
{
	const struct fabric_peer *p = &queue_of(t)->peers[peer];

	return p->ep ? (int)fi_inject(p->ep, bytes, size, p->address) : not_ready(p);
}

static int receive(struct relay_transport *t, struct relay_buffer *b)
{
	struct fabric_queue *f = queue_of(t);

	return (int)fi_recv(f->receiver, b->bytes, t->message_bytes, f->descriptor, FI_ADDR_UNSPEC,
			    b->context);
}

/* A failed inject has no context, and its peer shows in other ways. */
static void complete(struct fabric_queue *f, void *context, size_t size, bool is_ok)
{
	struct relay_buffer *b = context;

	if (b && b->is_for_receiving)
		relay_received(f->relay, b, is_ok ? (uint32_t)size : 0);
	else if (b)
		relay_sent(f->relay, b, is_ok);
}

/* Returns how many completions there were, or -1 for one that failed. */
static ssize_t reap(struct fabric_queue *f)
{
	struct fi_cq_msg_entry entries[MOST_BUFFERS_A_READ];
	ssize_t count = fi_cq_read(f->cq, entries, ARRAY_SIZE(entries));

	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry failure = { 0 };

		if (fi_cq_readerr(f->cq, &failure, 0) != 1)
			return 0;
		complete(f, failure.op_context, 0, false);
		return -1;
	}
	for (ssize_t i = 0; i < count; i++)
		complete(f, entries[i].op_context, entries[i].len, true);
	return MAX(count, 0);
}

/* After bad news it reaps all that there is, since that may hold a goodbye. */
static bool poll_queues(struct relay_transport *t)
{
	struct fabric_queue *f = queue_of(t);
	ssize_t count = reap(f);

	if (count > 0)
		return true;
	if (count == 0 && !(f->mode->read_events && f->mode->read_events(f)))
		return false;
	while (reap(f))
		;
	return true;
}

static void abandon(struct relay_transport *t, uint32_t peer, enum rma_fault why)
{
	struct fabric_queue *f = queue_of(t);

	(void)why;
	if (f->mode->hang_up)
		f->mode->hang_up(f, peer);
}

void fabric_init_transport(struct fabric_queue *f, const struct fabric_options *options)
{
	/* Only closing a connection takes a region's memory back from a stalled send. */
	bool is_connected = f->mode == &fabric_connections;
	bool has_tails = is_connected && f->info->tx_attr->iov_limit > 1 &&
			 !(f->info->domain_attr->mr_mode & FI_MR_LOCAL);

	f->transport = (struct relay_transport){
		.message_bytes = fabric_message_bytes(options),
		.send_buffers = options->buffers,
		.receive_buffers = options->buffers,
		.inject_bytes = (uint32_t)MIN(f->info->tx_attr->inject_size, 4096),
		.tail_bytes = has_tails ? LEAST_TAIL : 0,
		.is_ordered = is_connected,
		.may_send_early = true,
		.send = send_buffer,
		.inject = inject,
		.receive = receive,
		.poll = poll_queues,
		.abandon = abandon,
	};
}
