/* The verbs objects of a packet queue. */
#include <fcntl.h>

#include "drivers/verbs/raw/raw.h"

#define EVENTS_AT_A_TIME 16

static int stop_blocking(int fd, struct error *error)
{
	if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return fail_errno(error, "cannot set up a descriptor for the NIC's events");
	return 0;
}

int raw_hca_open(struct raw_hca *nic, const struct device *device, const struct channel *channel,
		 struct error *error)
{
	uint64_t size = channel->ring.geometry.data_bytes;

	if (verbs_port_open_ethernet(device, &nic->port, error) < 0 ||
	    stop_blocking(nic->port.context->async_fd, error) < 0)
		return error_result(error);
	/* Nothing reads a payload before its completion, which passes no earlier write. */
	nic->port.more_access = IBV_ACCESS_RELAXED_ORDERING;
	nic->memory = channel->gpu_data
			      ? *channel->gpu_data
			      : (struct memory){ .size = size,
						 .host = (char *)channel->ring.shared.data };
	return verbs_pin(&nic->port, &nic->memory, size, &nic->payloads, error);
}

static int make_headers(struct raw_hca *nic, uint32_t count, struct error *error)
{
	size_t page = (size_t)getpagesize(), size = round_up((size_t)count * RAW_HEADER_ROOM, page);

	nic->headers = aligned_alloc(page, size);
	if (!nic->headers)
		return fail(error, ENOMEM, "the daemon is out of memory");
	memset(nic->headers, 0, size);
	/* At their own address: to send, mlx5 follows it with the CPU for the first 18 bytes. */
	nic->headers_mr = ibv_reg_mr_iova2(nic->port.pd, nic->headers, size,
					   (uintptr_t)nic->headers, IBV_ACCESS_LOCAL_WRITE);
	if (!nic->headers_mr)
		return fail_errno(error, "%s cannot register %zu bytes for headers",
				  verbs_port_name(&nic->port), size);
	return 0;
}

int raw_hca_prepare(struct raw_hca *nic, enum direction direction, uint32_t requests,
		    struct error *error)
{
	static uint32_t turn;
	struct ibv_context *context = nic->port.context;
	struct ibv_cq_init_attr_ex shape = {
		.cqe = requests,
		.comp_vector = __atomic_fetch_add(&turn, 1, __ATOMIC_RELAXED) %
			       (uint32_t)MAX(context->num_comp_vectors, 1),
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};

	if (make_headers(nic, requests, error) < 0)
		return error_result(error);
	if (direction == RX) {
		shape.channel = nic->completions = ibv_create_comp_channel(context);
		if (!nic->completions)
			return fail_errno(error, "%s gives no completion channel",
					  verbs_port_name(&nic->port));
		if (stop_blocking(nic->completions->fd, error) < 0)
			return error_result(error);
		shape.wc_flags =
			IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
		nic->cq = ibv_create_cq_ex(context, &shape);
		nic->has_clock = nic->cq;
		shape.wc_flags = IBV_WC_EX_WITH_BYTE_LEN;
	}
	if (!nic->cq)
		nic->cq = ibv_create_cq_ex(context, &shape);
	if (!nic->cq)
		return fail_errno(error, "%s gives no extended completion queue, as udp = on needs",
				  verbs_port_name(&nic->port));
	return 0;
}

void raw_hca_close(struct raw_hca *nic)
{
	if (nic->cq)
		ibv_destroy_cq(ibv_cq_ex_to_cq(nic->cq));
	if (nic->completions)
		ibv_destroy_comp_channel(nic->completions);
	if (nic->headers_mr)
		ibv_dereg_mr(nic->headers_mr);
	verbs_unpin(&nic->payloads);
	verbs_port_close(&nic->port);
	free(nic->headers);
}

/* A link that goes down harms no queue pair, and senders hear of it from the kernel. */
bool raw_hca_is_sound(const struct raw_hca *nic)
{
	struct ibv_async_event event;

	for (int i = 0; i < EVENTS_AT_A_TIME; i++) {
		enum ibv_event_type type;

		if (ibv_get_async_event(nic->port.context, &event) < 0)
			return errno == EAGAIN || errno == EINTR;
		type = event.event_type;
		ibv_ack_async_event(&event);
		if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
		    type == IBV_EVENT_QP_FATAL)
			return false;
	}
	return true;
}

/* Returns 0 or an errno value. */
static int move(const struct raw_hca *nic, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr to = { .qp_state = state, .port_num = (uint8_t)nic->port.gid.port_num };

	return ibv_modify_qp(qp, &to, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

static int make_ready(const struct raw_hca *nic, struct ibv_qp *qp, enum direction direction)
{
	int r = move(nic, qp, IBV_QPS_INIT);

	if (!r)
		r = move(nic, qp, IBV_QPS_RTR);
	return r || direction == RX ? r : move(nic, qp, IBV_QPS_RTS);
}

int raw_qp_open(const struct raw_hca *nic, enum direction direction, uint32_t depth,
		struct ibv_qp **ret, struct error *error)
{
	const char *name = verbs_port_name(&nic->port);
	/* No idle half: mlx5 refuses to query a pair whose receive queue alone has failed. */
	struct ibv_qp_init_attr shape = {
		.send_cq = ibv_cq_ex_to_cq(nic->cq),
		.recv_cq = ibv_cq_ex_to_cq(nic->cq),
		.cap = { .max_send_wr = direction == TX ? depth : 0,
			 .max_recv_wr = direction == RX ? depth : 0,
			 .max_send_sge = 2,
			 .max_recv_sge = 2 },
		.qp_type = IBV_QPT_RAW_PACKET,
	};
	struct ibv_qp *qp = ibv_create_qp(nic->port.pd, &shape);
	int r;

	if (!qp && errno == EPERM)
		return fail(error, EPERM,
			    "the daemon needs CAP_NET_RAW for packets on %s: see 'gpudxctl doctor'",
			    name);
	if (!qp)
		return fail_errno(error, "%s gives no raw packet queue pair, as udp = on needs",
				  name);
	r = make_ready(nic, qp, direction);
	if (r) {
		ibv_destroy_qp(qp);
		errno = r;
		return fail_errno(error, "%s cannot start a raw packet queue pair", name);
	}
	*ret = qp;
	return 0;
}

bool raw_qp_restart(const struct raw_hca *nic, struct ibv_qp *qp)
{
	struct ibv_qp_init_attr shape;
	struct ibv_qp_attr now;

	/* The kernel learns only by asking that the NIC has changed the state. */
	return ibv_query_qp(qp, &now, IBV_QP_STATE, &shape) == 0 &&
	       move(nic, qp, IBV_QPS_RESET) == 0 && make_ready(nic, qp, RX) == 0;
}
