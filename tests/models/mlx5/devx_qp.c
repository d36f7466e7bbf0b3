/* Queue pairs that DEVX makes. */
#include "tests/models/mlx5/command.h"

#define OPT_PARAM_MASK FIELD(0x80, 32)
#define WQ_UMEM_OFFSET FIELD(0x800, 64)
#define WQ_UMEM_ID FIELD(0x840, 32)
#define WQ_UMEM_VALID FIELD(0x860, 1)

#define QPC(at, bits) FIELD(0xc0 + (at), bits)
#define STATE QPC(0x0, 4)
#define ST QPC(0x8, 8)
#define PM_STATE QPC(0x13, 2)
#define PD QPC(0x28, 24)
#define MTU QPC(0x40, 3)
#define LOG_MSG_MAX QPC(0x43, 5)
#define LOG_RQ_SIZE QPC(0x49, 4)
#define LOG_RQ_STRIDE QPC(0x4d, 3)
#define LOG_SQ_SIZE QPC(0x51, 4)
#define UAR_PAGE QPC(0x68, 24)
#define SEND_DBR_MODE QPC(0x80, 2)
#define USER_INDEX QPC(0x88, 24)
#define REMOTE_QPN QPC(0xa8, 24)
#define LOG_SRA_MAX QPC(0x388, 3)
#define RETRY_COUNT QPC(0x38d, 3)
#define NEXT_SEND_PSN QPC(0x3c8, 24)
#define CQN_SND QPC(0x3e8, 24)
#define LAST_ACKED_PSN QPC(0x448, 24)
#define LOG_RRA_MAX QPC(0x488, 3)
#define ATOMIC_MODE QPC(0x48c, 4)
#define RRE QPC(0x490, 1)
#define RWE QPC(0x491, 1)
#define RAE QPC(0x492, 1)
#define NEXT_RCV_PSN QPC(0x4a8, 24)
#define CQN_RCV QPC(0x4e8, 24)
#define DBR_ADDR QPC(0x500, 64)
#define RQ_TYPE QPC(0x565, 3)
#define HW_SQ_WQEBB_COUNTER QPC(0x5a0, 16)
#define SW_SQ_WQEBB_COUNTER QPC(0x5b0, 16)
#define DBR_UMEM_VALID QPC(0x683, 1)
#define DBR_UMEM_ID QPC(0x720, 32)

#define PATH(at, bits) QPC(0xc0 + (at), bits)
#define PKEY_INDEX PATH(0x10, 16)
#define GRH PATH(0x28, 1)
#define RLID PATH(0x30, 16)
#define ACK_TIMEOUT PATH(0x40, 5)
#define SRC_ADDR_INDEX PATH(0x48, 8)
#define HOP_LIMIT PATH(0x58, 8)
#define RGID_RIP PATH(0x80, 128)
#define UDP_SPORT PATH(0x110, 16)
#define VHCA_PORT_NUM PATH(0x128, 8)
#define RMAC PATH(0x130, 48)

#define PM_MIGRATED 3
#define RQ_REGULAR 0
#define RQ_NONE 3

enum optional {
	OPTIONAL_RRE = 1 << 1,
	OPTIONAL_RAE = 1 << 2,
	OPTIONAL_RWE = 1 << 3
};

/* Firmware passes over a field that does not belong to the step, and some have no effect here. */
static bool take_the_rest(struct command *command)
{
	const struct field fields[] = {
		PM_STATE,
		PD,
		MTU,
		LOG_MSG_MAX,
		REMOTE_QPN,
		LOG_SRA_MAX,
		RETRY_COUNT,
		NEXT_SEND_PSN,
		LOG_RRA_MAX,
		ATOMIC_MODE,
		RRE,
		RWE,
		RAE,
		NEXT_RCV_PSN,
		PKEY_INDEX,
		GRH,
		RLID,
		ACK_TIMEOUT,
		SRC_ADDR_INDEX,
		HOP_LIMIT,
		RGID_RIP,
		UDP_SPORT,
		VHCA_PORT_NUM,
		RMAC,
		QPC(0x4, 4),    /* lag_tx_port_affinity */
		QPC(0x58, 2),   /* ts_format */
		QPC(0x60, 8),   /* counter_set_id */
		QPC(0xa3, 5),   /* log_page_size */
		QPC(0x380, 4),  /* log_ack_req_freq */
		QPC(0x390, 3),  /* rnr_retry */
		QPC(0x4a3, 5),  /* min_rnr_nak */
		PATH(0x29, 7),  /* mlid */
		PATH(0x54, 4),  /* stat_rate */
		PATH(0x64, 28), /* tclass, flow_label */
		PATH(0x108, 8), /* ecn, dscp */
		PATH(0x121, 7), /* eth_prio, sl */
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		take(command, fields[i]);
	return is_all_taken(command);
}

static bool check_doorbell(struct command *command, const struct connectx_qp_config *config,
			   bool has_receive_ring)
{
	const struct uar *uar = object_of(command->context, KIND_UAR, config->uar);
	bool names_record = take(command, DBR_UMEM_ID) | take(command, DBR_ADDR);

	if (!has_doorbell(config->doorbell))
		return refuse(command, BAD_PARAM, "it lacks send_dbr_mode %d", config->doorbell);
	if (config->log_size > log_most_ring(config->doorbell))
		return refuse(command, BAD_PARAM, "log_sq_size is beyond its capabilities");
	if (!uar)
		return refuse(command, BAD_RESOURCE, "uar_page is no UAR of this context");
	if ((config->doorbell == CONNECTX_INTERNAL) != !uar->page)
		return refuse(command, BAD_PARAM, "send_dbr_mode 2 goes with a UAR inside the NIC");
	if (config->doorbell != CONNECTX_RECORD && names_record && !has_receive_ring)
		return refuse(command, BAD_PARAM, "send_dbr_mode %d has no use for a record",
			      config->doorbell);
	return true;
}

bool create_qp(struct command *command)
{
	struct connectx_qp_config config = {
		.log_size = (unsigned)take(command, LOG_SQ_SIZE),
		.doorbell = (enum connectx_doorbell)take(command, SEND_DBR_MODE),
		.pd = (uint32_t)take(command, PD),
		.cq = (uint32_t)take(command, CQN_SND),
		.receive_cq = (uint32_t)take(command, CQN_RCV),
		.uar = (uint32_t)take(command, UAR_PAGE),
		.user_index = (uint32_t)take(command, USER_INDEX),
		.device = command->context->device,
		.umems = { (uint32_t)take(command, WQ_UMEM_ID),
			   (uint32_t)take(command, DBR_UMEM_ID) },
	};
	struct uverbs_object *pd =
		uverbs_object_find(command->context, UVERBS_OBJECT_PD, config.pd ^ PD_NUMBERS);
	uint64_t rq_type = take(command, RQ_TYPE), offset = take(command, WQ_UMEM_OFFSET);
	uint64_t rq_bytes = UINT64_C(16)
			    << (take(command, LOG_RQ_SIZE) + take(command, LOG_RQ_STRIDE));
	uint8_t *rings;

	/* The kernel sets both, whatever it was given. */
	take(command, WQ_UMEM_VALID);
	take(command, DBR_UMEM_VALID);
	if (take(command, ST) != 0 || take(command, PM_STATE) != PM_MIGRATED ||
	    (rq_type != RQ_REGULAR && rq_type != RQ_NONE))
		return refuse(command, BAD_PARAM, "st must be 0, pm_state 3, and rq_type 0 or 3");
	if (!check_doorbell(command, &config, rq_type == RQ_REGULAR) || !take_the_rest(command))
		return false;
	if (!pd)
		return refuse(command, BAD_RESOURCE, "pd is no protection domain of this context");
	if (!object_of(command->context, KIND_CQ, config.cq) ||
	    ((config.receive_cq || rq_type == RQ_REGULAR) &&
	     !object_of(command->context, KIND_CQ, config.receive_cq)))
		return refuse(command, BAD_RESOURCE, "cqn_snd or cqn_rcv is no CQ of this context");

	/* The receive ring comes first. */
	rq_bytes = rq_type == RQ_REGULAR ? rq_bytes : 0;
	rings = umem_bytes(command, "ring", config.umems[0], offset,
			   rq_bytes + ((uint64_t)MLX5_SEND_WQE_BB << config.log_size),
			   MLX5_SEND_WQE_BB);
	if (!rings)
		return false;
	config.ring = rings + rq_bytes;
	if (config.doorbell == CONNECTX_RECORD) {
		config.record = umem_bytes(command, "record", config.umems[1],
					   take(command, DBR_ADDR), 8, 8);
		if (!config.record)
			return false;
	}
	command->object = held_new(command->context, MLX5_IB_OBJECT_DEVX_OBJ, sizeof(struct held),
				   connectx_qp_new(&config));
	uverbs_object_use(&command->object->object, pd);
	return true;
}

static bool read_rights(struct command *command, uint64_t which, struct connection *c)
{
	const struct {
		enum optional optional;
		struct field field;
		unsigned access;
	} rights[] = { { OPTIONAL_RRE, RRE, CONNECTX_REMOTE_READ },
		       { OPTIONAL_RWE, RWE, CONNECTX_REMOTE_WRITE },
		       { OPTIONAL_RAE, RAE, CONNECTX_REMOTE_ATOMIC } };

	for (size_t i = 0; i < ARRAY_SIZE(rights); i++)
		if (which & rights[i].optional)
			c->access = (c->access & ~rights[i].access) |
				    (take(command, rights[i].field) ? rights[i].access : 0);
	if ((which & OPTIONAL_RAE) && take(command, RAE) &&
	    (uverbs_has("no-atomics") || !take(command, ATOMIC_MODE)))
		return refuse(command, BAD_PARAM, "rae needs atomics, and an atomic_mode");
	return true;
}

/* An address that nobody has is no error: its packets are lost. */
static bool read_route(struct command *command, struct connection *c)
{
	unsigned device = command->context->device, index = (unsigned)take(command, SRC_ADDR_INDEX);
	struct ib_uverbs_gid_entry source;
	uint8_t mac[6];

	if (!is_roce() && !take(command, GRH)) {
		c->device = device_of_lid((unsigned)take(command, RLID));
		return true;
	}
	if (!uverbs_gid(device, index, &source))
		return refuse(command, BAD_PARAM, "src_addr_index names no GID");
	c->device = device_of_route(device, index, command->in + RGID_RIP.at / 8);
	if (!is_roce()) {
		if (c->device != device_of_lid((unsigned)take(command, RLID)))
			c->device = -1;
		return true;
	}
	if (source.gid_type == IB_UVERBS_GID_TYPE_ROCE_V2 &&
	    (take(command, UDP_SPORT) < 0xc000 || !take(command, HOP_LIMIT)))
		return refuse(command, BAD_PARAM,
			      "RoCE v2 needs a hop_limit, and a udp_sport from 0xc000");
	uverbs_mac((unsigned)c->device, mac);
	if (memcmp(mac, command->in + RMAC.at / 8, sizeof(mac)) != 0)
		c->device = -1;
	return true;
}

static bool read_step(struct command *command, enum state from, struct connection *c)
{
	uint64_t optional = take(command, OPT_PARAM_MASK), mtu = take(command, MTU);

	if (!read_rights(command, from == STATE_RESET ? UINT64_MAX : optional, c))
		return false;
	if (from == STATE_RESET) {
		if (take(command, VHCA_PORT_NUM) != 1 || take(command, PKEY_INDEX) != 0)
			return refuse(command, BAD_PARAM, "it has port 1 alone, and pkey_index 0");
	} else if (from == STATE_INIT) {
		if (mtu < IBV_MTU_256 || mtu > (is_roce() ? IBV_MTU_1024 : IBV_MTU_4096))
			return refuse(command, BAD_PARAM, "mtu is none that the port carries");
		if (take(command, LOG_MSG_MAX) > LOG_MOST_MESSAGE ||
		    take(command, LOG_RRA_MAX) > LOG_MOST_READS)
			return refuse(command, BAD_PARAM,
				      "log_msg_max or log_rra_max is beyond its capabilities");
		c->mtu = 128U << mtu;
		c->most_bytes = 1U << take(command, LOG_MSG_MAX);
		c->peer = (uint32_t)take(command, REMOTE_QPN);
		c->receive_psn = (uint32_t)take(command, NEXT_RCV_PSN);
		return read_route(command, c);
	} else if (from == STATE_RTR) {
		if (take(command, LOG_SRA_MAX) > LOG_MOST_READS)
			return refuse(command, BAD_PARAM, "log_sra_max is beyond its capabilities");
		c->send_psn = (uint32_t)take(command, NEXT_SEND_PSN);
		c->timeout = (uint8_t)take(command, ACK_TIMEOUT);
		c->retries = (uint8_t)take(command, RETRY_COUNT);
	}
	return true;
}

bool modify_qp(struct command *command, enum state from, enum state to)
{
	struct connection c;
	enum state state = qp_query(command->object->number, &c);

	if (to != STATE_RESET && to != STATE_ERROR) {
		if (state != from)
			return refuse(command, BAD_STATE, "the QP is in state %d", state);
		if (!read_step(command, from, &c))
			return false;
	}
	return take_the_rest(command) && (qp_move(command->object->number, to, &c) ||
					  refuse(command, BAD_STATE, "the QP has failed"));
}

bool query_qp(struct command *command)
{
	uint8_t *out = command->out;
	const struct qp *qp;

	if (!is_all_taken(command))
		return false;
	lock_alone();
	qp = object_find(KIND_QP, command->object->number);
	/* A NIC has heard every ring by now. */
	uar_take_rings(object_find(KIND_UAR, qp->config.uar));
	field_put(out, STATE, qp->state);
	field_put(out, PD, qp->config.pd);
	field_put(out, LOG_SQ_SIZE, qp->config.log_size);
	field_put(out, UAR_PAGE, qp->config.uar);
	field_put(out, SEND_DBR_MODE, qp->config.doorbell);
	field_put(out, CQN_SND, qp->config.cq);
	field_put(out, REMOTE_QPN, qp->connection.peer);
	field_put(out, NEXT_SEND_PSN, qp->connection.send_psn);
	field_put(out, LAST_ACKED_PSN, qp->connection.send_psn - 1);
	field_put(out, NEXT_RCV_PSN, qp->connection.receive_psn);
	field_put(out, HW_SQ_WQEBB_COUNTER, qp->done);
	field_put(out, SW_SQ_WQEBB_COUNTER, qp->rung);
	unlock();
	return true;
}
