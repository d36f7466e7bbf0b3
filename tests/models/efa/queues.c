/* The kernel's side of completion queues and queue pairs: their pages, limits and states. */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "tests/models/efa/kernel.h"

/* Not at the start of their pages, as on the device. */
#define SEND_DOORBELL 0x1a8
#define RECEIVE_DOORBELL 0x2ac
#define COMPLETION_DOORBELL 0x3b4

/* Attributes of a new CQ that Debian's headers lack. */
enum {
	CQ_BUFFER_LENGTH = 9,
	CQ_BUFFER_FD,
	CQ_BUFFER_OFFSET
};

struct completion_queue {
	struct uverbs_object object;
	struct efa_model_cq *engine;
	struct uverbs_memory external;
	char *pages;
	size_t size;
	int channel;
	uint64_t user_handle;
	uint32_t events;
};

struct queue_pair {
	struct uverbs_object object;
	struct efa_model_qp *engine;
	struct efa_model_qp_mode mode;
	struct ib_uverbs_qp_cap limits;
	char *pages;
	size_t size;
};

/* Both ends of a pipe in one descriptor, since libibverbs closes a channel without a command. */
int create_channel(struct uverbs_call *call)
{
	char path[32];
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;

	autoclose int reader = ends[0];
	close(ends[1]);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", reader);

	int fd = open(path, O_RDWR | O_CLOEXEC);
	((struct ib_uverbs_create_comp_channel_resp *)call->out)->fd = (uint32_t)fd;
	return fd < 0 ? -errno : 0;
}

static void send_event(int channel, uint64_t user_handle)
{
	if (write(channel, &user_handle, sizeof(user_handle)) != sizeof(user_handle))
		uverbs_abort("a completion channel was closed before its queue");
}

static void notify(void *context)
{
	struct completion_queue *cq = context;

	cq->events++;
	send_event(cq->channel, cq->user_handle);
}

static void release_cq(struct uverbs_object *object)
{
	struct completion_queue *cq = (struct completion_queue *)object;

	if (cq->engine)
		efa_model_cq_free(cq->engine);
	if (cq->pages)
		uverbs_pages_free(cq->pages, cq->size);
	else
		uverbs_unpin(&cq->external);
}

static int pin_ring(const struct uverbs_call *call, size_t size, struct uverbs_memory *ret)
{
	uint64_t length = uverbs_number(call, CQ_BUFFER_LENGTH);

	if (!device_traits()->external_cq)
		return -EOPNOTSUPP;
	if (length < size)
		return -EINVAL;
	return uverbs_pin(call->context, (int)uverbs_number(call, CQ_BUFFER_FD),
			  uverbs_number(call, CQ_BUFFER_OFFSET), length, ret);
}

int create_cq(struct uverbs_call *call)
{
	const struct efa_model_traits *traits = device_traits();
	const struct cq_request *in = call->driver_in;
	struct cq_reply *out = call->driver_out;
	struct efa_model_cq_setup setup = {
		.depth = (uint32_t)uverbs_number(call, UVERBS_ATTR_CREATE_CQ_CQE),
		.entry_bytes = in->entry_bytes,
		.has_wide_ids = in->has_wide_ids,
		.notify = in->has_channel ? notify : NULL,
	};
	size_t size = round_up((size_t)setup.depth * in->entry_bytes * in->sub_cqs, UVERBS_PAGE);
	struct uverbs_memory external = { 0 };
	int r;

	if (uverbs_number(call, UVERBS_ATTR_CREATE_CQ_FLAGS) || in->wants_address || in->unknown)
		return -EOPNOTSUPP;
	if (!setup.depth || setup.depth > traits->max_completions || in->sub_cqs != traits->sub_cqs)
		return -EINVAL;
	if (uverbs_attr(call, CQ_BUFFER_FD) && (r = pin_ring(call, size, &external)) < 0)
		return r;

	struct completion_queue *cq =
		uverbs_object_new(call->context, UVERBS_OBJECT_CQ, sizeof(*cq), release_cq);
	cq->external = external;
	cq->channel =
		in->has_channel ? (int)uverbs_number(call, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL) : -1;
	cq->user_handle = uverbs_number(call, UVERBS_ATTR_CREATE_CQ_USER_HANDLE);
	setup.context = cq;
	setup.ring = external.bytes;
	if (!external.bytes) {
		cq->size = size + UVERBS_PAGE;
		setup.ring = cq->pages = uverbs_pages_new(call->context, cq->size, &out->ring_page);
		out->ring_bytes = size;
		out->has_doorbell = traits->cq_doorbell || in->has_channel;
	}
	if (out->has_doorbell) {
		setup.doorbell = (uint32_t *)(cq->pages + size + COMPLETION_DOORBELL);
		out->doorbell_page = out->ring_page + size;
		out->doorbell_offset = COMPLETION_DOORBELL;
	}
	cq->engine = efa_model_cq_new(efa_model_of_devices(), &setup);
	out->number = (uint16_t)cq->object.handle;
	uverbs_output_handle(call, UVERBS_ATTR_CREATE_CQ_HANDLE, &cq->object);
	uverbs_output(call, UVERBS_ATTR_CREATE_CQ_RESP_CQE, &setup.depth, sizeof(setup.depth));
	return 0;
}

/* Takes its unread events out of the channel, and returns how many were read. */
static uint32_t withdraw_events(const struct completion_queue *cq)
{
	uint32_t events = cq->events;
	uint64_t handle;
	int bytes = 0;

	if (cq->channel >= 0)
		ioctl(cq->channel, FIONREAD, &bytes);
	for (; bytes > 0 && read(cq->channel, &handle, sizeof(handle)) > 0; bytes -= sizeof(handle))
		if (handle == cq->user_handle)
			events--;
		else
			send_event(cq->channel, handle);
	return events;
}

int destroy_cq(struct uverbs_call *call)
{
	struct completion_queue *cq =
		uverbs_object_find(call->context, UVERBS_OBJECT_CQ,
				   uverbs_number(call, UVERBS_ATTR_DESTROY_CQ_HANDLE));
	struct ib_uverbs_destroy_cq_resp out = { 0 };

	if (!cq)
		return -ENOENT;
	efa_model_cq_free(cq->engine);
	cq->engine = NULL;
	out.comp_events_reported = withdraw_events(cq);
	uverbs_object_free(&cq->object);
	uverbs_output(call, UVERBS_ATTR_DESTROY_CQ_RESP, &out, sizeof(out));
	return uverbs_has("gone-first") ? -ENOENT : 0;
}

static void release_qp(struct uverbs_object *object)
{
	struct queue_pair *qp = (struct queue_pair *)object;

	efa_model_qp_free(qp->engine);
	uverbs_pages_free(qp->pages, qp->size);
}

static int check_qp(const struct uverbs_call *call, const struct ib_uverbs_qp_cap *limits)
{
	const struct efa_model_traits *traits = device_traits();
	const struct qp_request *in = call->driver_in;
	uint64_t flags = uverbs_number(call, UVERBS_ATTR_CREATE_QP_FLAGS);

	if (uverbs_number(call, UVERBS_ATTR_CREATE_QP_TYPE) != IB_UVERBS_QPT_DRIVER || in->type ||
	    flags & ~(uint64_t)IB_UVERBS_QP_CREATE_SQ_SIG_ALL || in->unknown ||
	    (in->has_wide_ids && !traits->wide_ids) ||
	    (in->takes_unsolicited && !traits->unsolicited))
		return -EOPNOTSUPP;
	if (!limits->max_send_wr || in->ring_bytes > traits->ring_bytes ||
	    limits->max_recv_wr > traits->max_receives || limits->max_send_sge > MOST_SEND_PARTS ||
	    limits->max_recv_sge > MOST_RECEIVE_PARTS)
		return -EINVAL;

	bool is_wide = in->ring_bytes / limits->max_send_wr > 64;
	uint32_t max_inline = is_wide ? traits->max_inline_wide : traits->max_inline;
	return (is_wide && !max_inline) || limits->max_inline_data > max_inline ? -EINVAL : 0;
}

/* The send ring, its doorbell, the receive ring and its doorbell, each in pages of its own. */
static void lay_out(struct uverbs_call *call, struct queue_pair *qp,
		    struct efa_model_qp_setup *setup)
{
	const struct qp_request *in = call->driver_in;
	struct qp_reply *out = call->driver_out;
	uint32_t offset = device_traits()->ring_offset;
	size_t doorbell = round_up(offset + in->ring_bytes, UVERBS_PAGE);
	size_t receives = doorbell + UVERBS_PAGE;
	size_t receive_doorbell = receives + round_up(in->receive_ring_bytes, UVERBS_PAGE);
	uint64_t start;

	qp->size = receive_doorbell + UVERBS_PAGE;
	qp->pages = uverbs_pages_new(call->context, qp->size, &start);
	setup->ring = qp->pages + offset;
	setup->doorbell = (uint32_t *)(qp->pages + doorbell + SEND_DOORBELL);
	setup->receive_ring = qp->pages + receives;
	setup->receive_doorbell = (uint32_t *)(qp->pages + receive_doorbell + RECEIVE_DOORBELL);
	*out = (struct qp_reply){
		.ring_page = start,
		.ring_offset = offset,
		.doorbell_page = start + doorbell,
		.doorbell_offset = SEND_DOORBELL,
		.receive_ring_page = start + receives,
		.receive_ring_bytes = receive_doorbell - receives,
		.receive_doorbell_page = start + receive_doorbell,
		.receive_doorbell_offset = RECEIVE_DOORBELL,
	};
}

static void *object_in(const struct uverbs_call *call, uint16_t kind, uint16_t id)
{
	return uverbs_object_find(call->context, kind, uverbs_number(call, id));
}

int create_qp(struct uverbs_call *call)
{
	struct uverbs_object *pd =
		object_in(call, UVERBS_OBJECT_PD, UVERBS_ATTR_CREATE_QP_PD_HANDLE);
	struct completion_queue *sends =
		object_in(call, UVERBS_OBJECT_CQ, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE);
	struct completion_queue *receives =
		object_in(call, UVERBS_OBJECT_CQ, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE);
	const struct qp_request *in = call->driver_in;
	size_t size;
	const struct ib_uverbs_qp_cap *limits =
		uverbs_input(call, UVERBS_ATTR_CREATE_QP_CAP, &size);
	int r = pd && sends && receives && limits ? check_qp(call, limits) : -EINVAL;

	if (r < 0)
		return r;

	struct queue_pair *qp =
		uverbs_object_new(call->context, UVERBS_OBJECT_QP, sizeof(*qp), release_qp);
	struct efa_model_qp_setup setup = {
		.depth = limits->max_send_wr,
		.entry_bytes = in->ring_bytes / limits->max_send_wr,
		.has_wide_ids = in->has_wide_ids,
		.cq = sends->engine,
		.receive_depth = in->receive_ring_bytes / 16,
		.receive_cq = receives->engine,
		.takes_unsolicited = in->takes_unsolicited,
	};
	uverbs_object_use(&qp->object, pd);
	uverbs_object_use(&qp->object, &sends->object);
	uverbs_object_use(&qp->object, &receives->object);
	lay_out(call, qp, &setup);
	qp->limits = *limits;
	qp->mode.rnr_retries = 7;
	qp->engine = efa_model_qp_new(device_pd(pd), &setup);

	uint32_t number = efa_model_qp_number(qp->engine);
	struct qp_reply *out = call->driver_out;
	out->send_sub_cq = out->receive_sub_cq = (uint16_t)(number % device_traits()->sub_cqs);
	uverbs_output_handle(call, UVERBS_ATTR_CREATE_QP_HANDLE, &qp->object);
	uverbs_output(call, UVERBS_ATTR_CREATE_QP_RESP_CAP, &qp->limits, sizeof(qp->limits));
	uverbs_output(call, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, &number, sizeof(number));
	return 0;
}

static bool may_move(unsigned from, unsigned to, uint32_t mask)
{
	static const struct {
		unsigned from, to;
		uint32_t needed, optional;
	} moves[] = {
		{ IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0 },
		{ IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY },
		{ IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
		{ IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN,
		  IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_RNR_RETRY },
		{ IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
	};

	mask &= ~IBV_QP_STATE;
	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return mask == 0;
	for (size_t i = 0; i < ARRAY_SIZE(moves); i++)
		if (moves[i].from == from && moves[i].to == to)
			return (mask & ~moves[i].optional) == moves[i].needed;
	return false;
}

int modify_qp(struct uverbs_call *call)
{
	const struct ib_uverbs_modify_qp *in = call->in;
	struct queue_pair *qp = uverbs_object_find(call->context, UVERBS_OBJECT_QP, in->qp_handle);
	uint32_t mask = in->attr_mask;

	if (!qp)
		return -EINVAL;

	unsigned state = mask & IBV_QP_STATE ? in->qp_state : qp->mode.state;
	if (!may_move(qp->mode.state, state, mask) || (mask & IBV_QP_PORT && in->port_num != 1))
		return -EINVAL;
	if ((mask & IBV_QP_PKEY_INDEX && in->pkey_index) ||
	    (mask & IBV_QP_RNR_RETRY && !device_traits()->rnr_retry))
		return -EOPNOTSUPP;
	/* Such a key is for privileged users, and a daemon must not count on being one. */
	if (mask & IBV_QP_QKEY && in->qkey >> 31)
		return -EPERM;

	qp->mode.state = state;
	if (mask & IBV_QP_QKEY)
		qp->mode.key = in->qkey;
	if (mask & IBV_QP_RNR_RETRY)
		qp->mode.rnr_retries = in->rnr_retry;
	efa_model_qp_set(qp->engine, qp->mode);
	return 0;
}

int query_qp(struct uverbs_call *call)
{
	const struct ib_uverbs_query_qp *in = call->in;
	const struct queue_pair *qp =
		uverbs_object_find(call->context, UVERBS_OBJECT_QP, in->qp_handle);

	if (!qp)
		return -EINVAL;
	*(struct ib_uverbs_query_qp_resp *)call->out = (struct ib_uverbs_query_qp_resp){
		.max_send_wr = qp->limits.max_send_wr,
		.max_recv_wr = qp->limits.max_recv_wr,
		.max_send_sge = qp->limits.max_send_sge,
		.max_recv_sge = qp->limits.max_recv_sge,
		.max_inline_data = qp->limits.max_inline_data,
		.qkey = qp->mode.key,
		.qp_state = qp->mode.state,
		.rnr_retry = qp->mode.rnr_retries,
		.port_num = 1,
	};
	return 0;
}
