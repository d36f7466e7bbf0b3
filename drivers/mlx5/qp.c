#include "drivers/mlx5/qp.h"

#include "drivers/mlx5/prm.h"

#define ACK_EVERY_BITS 8 /* packets of a long message, as the kernel's driver has it */

static int create(const struct mlx5_nic *nic, const uint8_t *in, const char *what,
		  struct mlx5_object *ret, struct error *error)
{
	uint8_t out[PRM_SHORT_BYTES] = { 0 };
	struct mlx5dv_devx_obj *devx =
		mlx5dv_devx_obj_create(nic->port.context, in, PRM_LONG_BYTES, out, sizeof(out));

	if (!devx)
		return mlx5_refused(nic, what, errno, out, error);
	*ret = (struct mlx5_object){ devx, prm_get(out, OUT_NUMBER) };
	return 0;
}

void mlx5_object_destroy(struct mlx5_object *object)
{
	if (object->devx)
		mlx5dv_devx_obj_destroy(object->devx);
	object->devx = NULL;
}

int mlx5_cq_create(const struct mlx5_nic *nic, const struct mlx5_cq_options *options,
		   struct mlx5_object *ret, struct error *error)
{
	uint8_t in[PRM_LONG_BYTES] = { 0 };

	prm_set(in, IN_OPCODE, PRM_CREATE_CQ);
	prm_set(in, CQC_OI, 1);
	prm_set(in, CQC_LOG_CQ_SIZE, options->entry_bits);
	prm_set(in, CQC_UAR_PAGE, nic->common_page->uar->page_id);
	prm_set(in, CQC_C_EQN, nic->event_queue);
	prm_set(in, CQC_DBR_UMEM_VALID, 1);
	prm_set(in, CQC_DBR_UMEM_ID, options->record.umem);
	prm_set(in, CQC_DBR_ADDR, options->record.offset);
	prm_set(in, IN_CQ_UMEM_VALID, 1);
	prm_set(in, IN_CQ_UMEM_ID, options->entries.umem);
	prm_set(in, IN_CQ_UMEM_OFFSET, options->entries.offset);
	return create(nic, in, "make a completion queue", ret, error);
}

static int modify(const struct mlx5_nic *nic, const struct mlx5_object *qp, enum prm_opcode opcode,
		  uint8_t *in, const char *what, struct error *error)
{
	uint8_t out[PRM_SHORT_BYTES] = { 0 };
	int code;

	prm_set(in, IN_OPCODE, opcode);
	prm_set(in, IN_QPN, qp->number);
	code = mlx5dv_devx_obj_modify(qp->devx, in, PRM_LONG_BYTES, out, sizeof(out));
	return code ? mlx5_refused(nic, what, code, out, error) : 0;
}

static int start(const struct mlx5_nic *nic, const struct mlx5_object *qp, struct error *error)
{
	uint8_t in[PRM_LONG_BYTES] = { 0 };

	prm_set(in, QPC_PM_STATE, PRM_PM_MIGRATED);
	prm_set(in, QPC_RWE, 1);
	prm_set(in, ADS_VHCA_PORT_NUM, nic->port.gid.port_num);
	if (!verbs_port_is_roce(&nic->port))
		prm_set(in, ADS_PKEY_INDEX, nic->port.pkey_index);
	return modify(nic, qp, PRM_RST2INIT_QP, in, "start a queue pair", error);
}

int mlx5_qp_create(const struct mlx5_nic *nic, const struct mlx5_qp_options *options,
		   struct mlx5_object *ret, struct error *error)
{
	uint8_t in[PRM_LONG_BYTES] = { 0 };
	struct mlx5_object qp = { 0 };

	if (!nic->caps.has_mode[options->send_dbr_mode])
		return fail(error, EOPNOTSUPP, "%s lacks send_dbr_mode %d",
			    verbs_port_name(&nic->port), options->send_dbr_mode);
	/* The service type of a reliable connection is 0. */
	prm_set(in, IN_OPCODE, PRM_CREATE_QP);
	prm_set(in, QPC_PM_STATE, PRM_PM_MIGRATED);
	prm_set(in, QPC_PD, nic->pd_number);
	prm_set(in, QPC_LOG_SQ_SIZE, options->entry_bits);
	prm_set(in, QPC_RQ_TYPE, PRM_NO_RQ);
	prm_set(in, QPC_TS_FORMAT, nic->caps.has_clock_formats ? PRM_TS_DEFAULT : 0);
	prm_set(in, QPC_CQN_SND, options->cq);
	prm_set(in, QPC_CQN_RCV, options->cq);
	prm_set(in, IN_WQ_UMEM_VALID, 1);
	prm_set(in, IN_WQ_UMEM_ID, options->ring.umem);
	prm_set(in, IN_WQ_UMEM_OFFSET, options->ring.offset);
	prm_set(in, QPC_UAR_PAGE,
		options->uar_page ? options->uar_page : nic->common_page->uar->page_id);
	prm_set(in, QPC_SEND_DBR_MODE, options->send_dbr_mode);
	if (options->send_dbr_mode == MLX5_DBR_VALID) {
		prm_set(in, QPC_DBR_UMEM_VALID, 1);
		prm_set(in, QPC_DBR_UMEM_ID, options->record.umem);
		prm_set(in, QPC_DBR_ADDR, options->record.offset);
	}
	if (create(nic, in, "make a queue pair", &qp, error) < 0)
		return error_result(error);
	if (start(nic, &qp, error) < 0) {
		mlx5_object_destroy(&qp);
		return error_result(error);
	}
	*ret = qp;
	return 0;
}

/* The kernel asks the neighbour, or the router, when it makes an address handle. */
static int find_mac(const struct mlx5_nic *nic, const struct rma_peer *peer, uint8_t *ret,
		    struct error *error)
{
	struct ibv_ah_attr path = verbs_path(&nic->port, peer);
	struct mlx5dv_ah insides = { 0 };
	struct mlx5dv_obj object = { .ah = { ibv_create_ah(nic->port.pd, &path), &insides } };
	int code = object.ah.in ? mlx5dv_init_obj(&object, MLX5DV_OBJ_AH) : errno;

	if (insides.av)
		memcpy(ret, insides.av->rmac, sizeof(insides.av->rmac));
	if (object.ah.in)
		ibv_destroy_ah(object.ah.in);
	return insides.av ? 0 : verbs_cannot_connect(&nic->port, peer, code ? code : EINVAL, error);
}

int mlx5_route_find(const struct mlx5_nic *nic, const struct rma_peer *peer, uint64_t timeout_ns,
		    struct mlx5_route *ret, struct error *error)
{
	struct mlx5_route route = {
		.ours = verbs_read_contact(&peer->ours),
		.theirs = verbs_read_contact(&peer->theirs),
		.try_exponent = verbs_try_exponent(timeout_ns),
	};

	if (verbs_check_contact(&nic->port, peer, error) < 0 ||
	    (verbs_port_is_roce(&nic->port) && find_mac(nic, peer, route.mac, error) < 0))
		return error_result(error);
	memcpy(route.gid, peer->theirs.host.ip, sizeof(route.gid));
	*ret = route;
	return 0;
}

/* Switches choose among paths by the source port, so each pair of queue pairs has its own. */
static uint32_t source_port(const struct mlx5_nic *nic, uint32_t ours, uint32_t theirs)
{
	uint32_t least = nic->caps.least_udp_port;

	return least + ((ours + theirs) * 0x9e3779b1U >> 16) % (0x10000 - least);
}

static void set_path(const struct mlx5_nic *nic, const struct mlx5_route *route, uint32_t udp_port,
		     uint8_t *in)
{
	const struct verbs_port *port = &nic->port;

	memcpy(prm_bytes(in, ADS_RGID_RIP), route->gid, sizeof(route->gid));
	prm_set(in, ADS_SRC_ADDR_INDEX, port->gid.gid_index);
	prm_set(in, ADS_HOP_LIMIT, VERBS_HOP_LIMIT);
	prm_set(in, ADS_VHCA_PORT_NUM, port->gid.port_num);
	if (!verbs_port_is_roce(port)) {
		/* Global, so that a forged LID reaches no other GID. */
		prm_set(in, ADS_GRH, 1);
		prm_set(in, ADS_RLID, route->theirs.lid);
		prm_set(in, ADS_SL, port->service_level);
	} else {
		memcpy(prm_bytes(in, ADS_RMAC_47_32), route->mac, sizeof(route->mac));
		prm_set(in, ADS_ETH_PRIO, port->service_level);
	}
	if (port->gid.gid_type == IBV_GID_TYPE_ROCE_V2) {
		prm_set(in, ADS_UDP_SPORT, udp_port);
		prm_set(in, ADS_DSCP, port->traffic_class >> 2);
	} else {
		prm_set(in, ADS_TCLASS, port->traffic_class);
	}
}

static unsigned floor_log2(unsigned n)
{
	return 31 - (unsigned)__builtin_clz(n);
}

int mlx5_qp_connect(const struct mlx5_nic *nic, const struct mlx5_object *qp,
		    const struct mlx5_route *route, uint32_t their_number, struct error *error)
{
	uint8_t serve[PRM_LONG_BYTES] = { 0 }, send[PRM_LONG_BYTES] = { 0 };

	prm_set(serve, IN_OPT_PARAM_MASK, PRM_OPT_RRE_RAE_RWE);
	prm_set(serve, QPC_RRE, 1);
	prm_set(serve, QPC_RWE, 1);
	prm_set(serve, QPC_RAE, 1);
	prm_set(serve, QPC_ATOMIC_MODE, PRM_STANDARD_ATOMICS);
	prm_set(serve, QPC_MTU, MIN(route->ours.mtu, route->theirs.mtu));
	prm_set(serve, QPC_LOG_MSG_MAX, nic->caps.message_bits);
	prm_set(serve, QPC_REMOTE_QPN, their_number);
	prm_set(serve, QPC_NEXT_RCV_PSN, route->theirs.psn);
	prm_set(serve, QPC_LOG_RRA_MAX, floor_log2(route->ours.reads));
	set_path(nic, route, source_port(nic, qp->number, their_number), serve);

	prm_set(send, QPC_NEXT_SEND_PSN, route->ours.psn);
	prm_set(send, QPC_LOG_SRA_MAX,
		MIN(nic->caps.sent_read_bits, floor_log2(route->theirs.reads)));
	prm_set(send, QPC_RETRY_COUNT, VERBS_RETRIES);
	prm_set(send, QPC_LOG_ACK_REQ_FREQ, ACK_EVERY_BITS);
	prm_set(send, ADS_ACK_TIMEOUT, route->try_exponent);

	if (modify(nic, qp, PRM_INIT2RTR_QP, serve, "connect a queue pair", error) < 0)
		return error_result(error);
	return modify(nic, qp, PRM_RTR2RTS_QP, send, "let a queue pair send", error);
}

enum mlx5_health mlx5_qp_health(const struct mlx5_object *qp)
{
	uint8_t in[PRM_SHORT_BYTES] = { 0 }, out[PRM_LONG_BYTES] = { 0 };

	prm_set(in, IN_OPCODE, PRM_QUERY_QP);
	prm_set(in, IN_QPN, qp->number);
	if (mlx5dv_devx_obj_query(qp->devx, in, sizeof(in), out, sizeof(out)) != 0 ||
	    prm_get(out, QPC_STATE) != PRM_STATE_RTS)
		return MLX5_BROKEN;
	if (prm_get(out, QPC_HW_SQ_WQEBB_COUNTER) != prm_get(out, QPC_SW_SQ_WQEBB_COUNTER) ||
	    ((prm_get(out, QPC_LAST_ACKED_PSN) + 1) & PSN_MASK) != prm_get(out, QPC_NEXT_SEND_PSN))
		return MLX5_BUSY;
	return MLX5_IDLE;
}

void mlx5_qp_stop(const struct mlx5_object *qp)
{
	uint8_t in[PRM_SHORT_BYTES] = { 0 }, out[PRM_SHORT_BYTES] = { 0 };

	prm_set(in, IN_OPCODE, PRM_2ERR_QP);
	prm_set(in, IN_QPN, qp->number);
	if (qp->devx)
		mlx5dv_devx_obj_modify(qp->devx, in, sizeof(in), out, sizeof(out));
}
