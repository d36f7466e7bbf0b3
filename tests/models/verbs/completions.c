/* Completion queues and their channels. A channel serves one queue. */
#include <sys/eventfd.h>

#include "tests/models/verbs/model.h"

struct channel {
	struct ibv_comp_channel verbs;
	struct cq *cq;
};

struct cq {
	struct ibv_cq_ex verbs;
	uint64_t fields, pushed, polled;
	struct completion current;
	int queue_pairs;
	unsigned events_unacknowledged;
	bool is_armed, is_polling;
	struct completion list[];
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = object_new(sizeof(*channel));

	channel->verbs.context = context;
	channel->verbs.fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	context_of(context)->children++;
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	REQUIRE(!((struct channel *)channel)->cq);
	context_of(channel->context)->children--;
	close(channel->fd);
	object_free(channel);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ret, void **context)
{
	struct cq *cq = ((struct channel *)channel)->cq;
	eventfd_t one;

	if (eventfd_read(channel->fd, &one) < 0)
		return -1;
	cq->events_unacknowledged++;
	*ret = ibv_cq_ex_to_cq(&cq->verbs);
	*context = cq->verbs.cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *verbs, unsigned count)
{
	struct cq *cq = (struct cq *)verbs;

	REQUIRE(count <= cq->events_unacknowledged);
	cq->events_unacknowledged -= count;
}

/* As its manual says, only a completion that comes later makes an event. */
int cq_arm(struct ibv_cq *verbs, int solicited_only)
{
	LOCKED;
	REQUIRE(verbs->channel && !solicited_only);
	((struct cq *)verbs)->is_armed = true;
	return 0;
}

static struct completion *place(struct cq *cq, uint64_t position)
{
	return &cq->list[position % (uint64_t)cq->verbs.cqe];
}

void cq_push(struct ibv_cq *verbs, struct completion completion)
{
	struct cq *cq = (struct cq *)verbs;

	REQUIRE(cq->pushed - cq->polled < (uint64_t)verbs->cqe);
	*place(cq, cq->pushed++) = completion;
	if (cq->is_armed)
		eventfd_write(verbs->channel->fd, 1);
	cq->is_armed = false;
}

void cq_forget(struct ibv_cq *verbs, const struct queue_pair *qp)
{
	struct cq *cq = (struct cq *)verbs;
	uint64_t end = cq->pushed;

	REQUIRE(!cq->is_polling);
	cq->pushed = cq->polled;
	for (uint64_t at = cq->polled; at < end; at++)
		if (place(cq, at)->qp != qp)
			*place(cq, cq->pushed++) = *place(cq, at);
}

void cq_attach(struct ibv_cq *verbs, int change)
{
	((struct cq *)verbs)->queue_pairs += change;
}

static int advance(struct cq *cq)
{
	struct queue_pair *qp;

	if (cq->polled == cq->pushed)
		return ENOENT;
	cq->current = *place(cq, cq->polled++);
	cq->verbs.wr_id = cq->current.id;
	cq->verbs.status = cq->current.status;
	qp = (struct queue_pair *)cq->current.qp;
	if (cq->current.frees)
		qp->sends.freed = cq->current.frees;
	else
		qp->receives.freed++;
	return 0;
}

static int start_poll(struct ibv_cq_ex *verbs, struct ibv_poll_cq_attr *how)
{
	struct cq *cq = (struct cq *)verbs;
	int r;

	LOCKED;
	REQUIRE(!cq->is_polling && !how->comp_mask);
	r = advance(cq);
	cq->is_polling = r == 0;
	if (r)
		qp_send_some(ibv_cq_ex_to_cq(verbs));
	return r;
}

static int next_poll(struct ibv_cq_ex *verbs)
{
	LOCKED;
	REQUIRE(((struct cq *)verbs)->is_polling);
	return advance((struct cq *)verbs);
}

static void end_poll(struct ibv_cq_ex *verbs)
{
	REQUIRE(((struct cq *)verbs)->is_polling);
	((struct cq *)verbs)->is_polling = false;
}

static const struct completion *current(const struct ibv_cq_ex *verbs, uint64_t field)
{
	const struct cq *cq = (const struct cq *)verbs;

	REQUIRE(cq->is_polling && verbs->status == IBV_WC_SUCCESS && !(field & ~cq->fields));
	return &cq->current;
}

static uint32_t read_size(struct ibv_cq_ex *verbs)
{
	return current(verbs, IBV_WC_EX_WITH_BYTE_LEN)->size;
}

static unsigned read_flags(struct ibv_cq_ex *verbs)
{
	return current(verbs, 0)->flags;
}

static uint64_t read_stamp(struct ibv_cq_ex *verbs)
{
	return current(verbs, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)->stamp;
}

struct ibv_cq_ex *cq_create(struct ibv_context *context, struct ibv_cq_init_attr_ex *shape)
{
	struct channel *channel = (struct channel *)shape->channel;
	struct cq *cq;

	REQUIRE(shape->cqe && shape->cqe <= 2 * MOST_REQUESTS);
	REQUIRE(shape->comp_vector < (uint32_t)context->num_comp_vectors);
	errno = EOPNOTSUPP;
	if (has("no-clock") && (shape->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK))
		return NULL;
	cq = object_new(sizeof(*cq) + shape->cqe * sizeof(*cq->list));
	cq->verbs = (struct ibv_cq_ex){ .context = context,
					.channel = shape->channel,
					.cq_context = shape->cq_context,
					.cqe = (int)shape->cqe,
					.start_poll = start_poll,
					.next_poll = next_poll,
					.end_poll = end_poll,
					.read_byte_len = read_size,
					.read_wc_flags = read_flags,
					.read_completion_wallclock_ns = read_stamp };
	cq->fields = shape->wc_flags;
	if (channel)
		channel->cq = cq;
	context_of(context)->children++;
	return &cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
	struct cq *cq = (struct cq *)verbs;

	REQUIRE(!cq->queue_pairs && !cq->events_unacknowledged && !cq->is_polling);
	if (verbs->channel)
		((struct channel *)verbs->channel)->cq = NULL;
	context_of(verbs->context)->children--;
	object_free(cq);
	return 0;
}
