/* Ordinary completion queues, reliable queue pairs and address handles. */
#include "tests/models/mlx5/device.h"

struct verbs_qp {
	struct held held;
	struct ib_uverbs_qp_cap capacity;
};

static const enum state states[] = {
	[IBV_QPS_RESET] = STATE_RESET, [IBV_QPS_INIT] = STATE_INIT, [IBV_QPS_RTR] = STATE_RTR,
	[IBV_QPS_RTS] = STATE_RTS,     [IBV_QPS_ERR] = STATE_ERROR,
};

/* What a reliable queue pair must be given on its way into a state. */
static const uint32_t required[IBV_QPS_ERR + 1] = {
	[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			IBV_QP_MAX_QP_RD_ATOMIC,
};

static unsigned log_of(uint64_t count)
{
	return count > 1 ? 64 - (unsigned)__builtin_clzll(count - 1) : 0;
}

int verbs_create_cq(struct uverbs_call *call)
{
	const struct mlx5_ib_create_cq *in = call->driver_in;
	struct connectx_cq_config config = {
		.entries = (void *)(uintptr_t)in->buf_addr,
		.record = (uint32_t *)(uintptr_t)in->db_addr,
		.log_size = log_of(uverbs_number(call, UVERBS_ATTR_CREATE_CQ_CQE) + 1),
		.ignores_overrun = uverbs_number(call, UVERBS_ATTR_CREATE_CQ_FLAGS) &
				   IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
	};
	uint32_t entries = (1U << config.log_size) - 1;
	struct held *cq;

	if (in->cqe_size != sizeof(struct mlx5_cqe64) || in->cqe_comp_en)
		return -EOPNOTSUPP;
	cq = held_new(call->context, UVERBS_OBJECT_CQ, sizeof(*cq), connectx_cq_new(&config));
	((struct mlx5_ib_create_cq_resp *)call->driver_out)->cqn = cq->number;
	uverbs_output_handle(call, UVERBS_ATTR_CREATE_CQ_HANDLE, &cq->object);
	uverbs_output(call, UVERBS_ATTR_CREATE_CQ_RESP_CQE, &entries, sizeof(entries));
	return 0;
}

static void *named(const struct uverbs_call *call, uint16_t kind, uint16_t attribute)
{
	return uverbs_object_find(call->context, kind, uverbs_number(call, attribute));
}

int verbs_create_qp(struct uverbs_call *call)
{
	const struct mlx5_ib_create_qp *in = call->driver_in;
	struct uverbs_object *pd = named(call, UVERBS_OBJECT_PD, UVERBS_ATTR_CREATE_QP_PD_HANDLE);
	struct held *send = named(call, UVERBS_OBJECT_CQ, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE);
	struct held *receive = named(call, UVERBS_OBJECT_CQ, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE);
	struct connectx_qp_config config = {
		.ring = (char *)(uintptr_t)in->buf_addr +
			((size_t)in->rq_wqe_count << in->rq_wqe_shift),
		.record = (uint32_t *)(uintptr_t)in->db_addr,
		.log_size = log_of(in->sq_wqe_count),
		.uar = in->bfreg_index,
		.user_index = in->uidx,
		.device = call->context->device,
		.shares_register = true,
	};
	struct verbs_qp *qp;
	size_t size;

	if (uverbs_number(call, UVERBS_ATTR_CREATE_QP_TYPE) != IB_UVERBS_QPT_RC ||
	    (in->flags & MLX5_QP_FLAG_SIGNATURE))
		return -EOPNOTSUPP;
	if (!pd || !send || !receive || !(in->flags & MLX5_QP_FLAG_UAR_PAGE_INDEX) ||
	    !object_of(call->context, KIND_UAR, config.uar))
		return -EINVAL;
	config.pd = PD_NUMBERS | pd->handle;
	config.cq = send->number;
	config.receive_cq = receive->number;
	qp = held_new(call->context, UVERBS_OBJECT_QP, sizeof(*qp), connectx_qp_new(&config));
	uverbs_object_use(&qp->held.object, pd);
	memcpy(&qp->capacity, uverbs_input(call, UVERBS_ATTR_CREATE_QP_CAP, &size),
	       sizeof(qp->capacity));
	uverbs_output_handle(call, UVERBS_ATTR_CREATE_QP_HANDLE, &qp->held.object);
	uverbs_output(call, UVERBS_ATTR_CREATE_QP_RESP_CAP, &qp->capacity, sizeof(qp->capacity));
	uverbs_output(call, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, &qp->held.number,
		      sizeof(qp->held.number));
	return 0;
}

static int read_path(unsigned device, const struct ib_uverbs_modify_qp *in, struct connection *c)
{
	if (in->path_mtu < IBV_MTU_256 || in->path_mtu > IBV_MTU_4096 || in->dest.port_num != 1 ||
	    (is_roce() && !in->dest.is_global))
		return -EINVAL;
	c->device = is_roce() ? device_of_route(device, in->dest.sgid_index, in->dest.dgid)
			      : device_of_lid(in->dest.dlid);
	c->peer = in->dest_qp_num;
	c->mtu = 128U << in->path_mtu;
	c->most_bytes = 1 << LOG_MOST_MESSAGE;
	c->receive_psn = in->rq_psn & PSN_MASK;
	/* On RoCE the kernel asks for the neighbour's MAC address here. */
	return is_roce() && c->device < 0 ? -ETIMEDOUT : 0;
}

int verbs_modify_qp(struct uverbs_call *call)
{
	const struct ib_uverbs_modify_qp *in = call->in;
	const struct held *qp = uverbs_object_find(call->context, UVERBS_OBJECT_QP, in->qp_handle);
	struct connection c;
	enum state from, to;
	int r;

	if (!qp || in->qp_state > IBV_QPS_ERR)
		return -EINVAL;
	if (!(in->attr_mask & IBV_QP_STATE) || in->qp_state == IBV_QPS_SQD ||
	    in->qp_state == IBV_QPS_SQE)
		return -EOPNOTSUPP;
	from = qp_query(qp->number, &c);
	to = states[in->qp_state];
	if ((from != to && (required[in->qp_state] & ~in->attr_mask)) ||
	    ((in->attr_mask & IBV_QP_PORT) && in->port_num != 1))
		return -EINVAL;
	if (in->attr_mask & IBV_QP_ACCESS_FLAGS)
		c.access = in->qp_access_flags;
	if (to == STATE_RTR) {
		r = read_path(call->context->device, in, &c);
		if (r < 0)
			return r;
	}
	if (from == STATE_RTR && to == STATE_RTS) {
		c.send_psn = in->sq_psn & PSN_MASK;
		c.timeout = in->timeout % 32;
		c.retries = in->retry_cnt % 8;
	}
	return qp_move(qp->number, to, &c) ? 0 : -EINVAL;
}

int verbs_query_qp(struct uverbs_call *call)
{
	const struct ib_uverbs_query_qp *in = call->in;
	const struct verbs_qp *qp =
		uverbs_object_find(call->context, UVERBS_OBJECT_QP, in->qp_handle);
	struct ib_uverbs_query_qp_resp *out = call->out;
	struct connection c;
	enum state state;

	if (!qp)
		return -EINVAL;
	state = qp_query(qp->held.number, &c);
	while (states[out->qp_state] != state)
		out->qp_state++;
	out->cur_qp_state = out->qp_state;
	out->max_recv_wr = qp->capacity.max_recv_wr;
	out->max_recv_sge = qp->capacity.max_recv_sge;
	out->qp_access_flags = c.access;
	out->dest_qp_num = c.peer;
	out->sq_psn = c.send_psn;
	out->rq_psn = c.receive_psn;
	out->timeout = c.timeout;
	out->retry_cnt = c.retries;
	out->port_num = 1;
	return 0;
}

/* libmlx5 asks only on RoCE, for the neighbour's MAC address. */
int verbs_create_ah(struct uverbs_call *call)
{
	const struct ib_uverbs_create_ah *in = call->in;
	struct uverbs_object *pd =
		uverbs_object_find(call->context, UVERBS_OBJECT_PD, in->pd_handle);
	int device =
		device_of_route(call->context->device, in->attr.grh.sgid_index, in->attr.grh.dgid);
	struct mlx5_ib_create_ah_resp *out = call->driver_out;
	struct uverbs_object *ah;

	if (!pd)
		return -EINVAL;
	if (device < 0)
		return -ETIMEDOUT;
	ah = uverbs_object_new(call->context, UVERBS_OBJECT_AH, sizeof(*ah), NULL);
	uverbs_object_use(ah, pd);
	((struct ib_uverbs_create_ah_resp *)call->out)->ah_handle = ah->handle;
	out->response_length = sizeof(*out);
	uverbs_mac((unsigned)device, out->dmac);
	return 0;
}
