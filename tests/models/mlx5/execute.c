/* Reads WQEs, and does what they say at both ends. */
#include "tests/models/mlx5/engine.h"

#define OPCODE_DUMP 0x23
#define SEGMENT 16
#define MOST_SEGMENTS (MOST_WQE_BYTES / SEGMENT)
#define KNOWN_FLAGS (7 << 5 | 3 << 2 | MLX5_WQE_CTRL_SOLICITED)
/* Beside the syndromes: the request waits for a retry. */
#define UNANSWERED 0xff

union segment {
	struct mlx5_wqe_ctrl_seg control;
	struct mlx5_wqe_raddr_seg remote;
	struct mlx5_wqe_atomic_seg atomic;
	struct mlx5_wqe_data_seg data;
	uint8_t bytes[SEGMENT];
};

/* A copy, since the poster may change the ring at any time. */
struct request {
	union segment segments[MOST_SEGMENTS];
	unsigned size, blocks;
	uint8_t opcode;
	/* Its local side. */
	struct part {
		uint8_t *bytes;
		uint64_t size;
	} parts[MOST_SEGMENTS];
	unsigned part_count;
	uint64_t bytes;
};

static void fetch_block(const struct qp *qp, struct request *request, unsigned block)
{
	size_t index = (qp->done + block) % (1U << qp->config.log_size);

	memcpy(&request->segments[block * MLX5_SEND_WQE_BB / SEGMENT],
	       (const char *)qp->config.ring + index * MLX5_SEND_WQE_BB, MLX5_SEND_WQE_BB);
}

static uint8_t malformed(const struct qp *qp, const struct request *request, const char *fault)
{
	const struct mlx5_wqe_ctrl_seg *control = &request->segments[0].control;

	breach("the WQE at index %u of QP %#x %s: it starts %08x %08x", qp->done, qp->object.number,
	       fault, be32toh(control->opmod_idx_opcode), be32toh(control->qpn_ds));
	return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

/* Each of these returns a syndrome, or 0. */

static uint8_t fetch(const struct qp *qp, uint16_t ready, struct request *request)
{
	const struct mlx5_wqe_ctrl_seg *control = &request->segments[0].control;
	uint32_t first, second;
	unsigned blocks;

	fetch_block(qp, request, 0);
	first = be32toh(control->opmod_idx_opcode);
	second = be32toh(control->qpn_ds);
	request->opcode = (uint8_t)first;
	request->size = second & 0x3f;
	request->blocks = 1;
	request->part_count = 0;
	request->bytes = 0;
	blocks = (request->size * SEGMENT + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;

	if ((uint16_t)(first >> 8) != qp->done)
		return malformed(qp, request, "has another index");
	if (second >> 8 != qp->object.number)
		return malformed(qp, request, "names another QP");
	if (blocks == 0 || blocks > ready)
		return malformed(qp, request, "is empty, or longer than what was rung");
	if (first >> 24 || (second & 0xc0) || control->signature || request->segments[0].bytes[9] ||
	    request->segments[0].bytes[10] || (control->fm_ce_se & ~KNOWN_FLAGS))
		return malformed(qp, request, "has reserved bits set in its control segment");
	for (; request->blocks < blocks; request->blocks++)
		fetch_block(qp, request, request->blocks);
	return 0;
}

static uint8_t find_parts(const struct qp *qp, struct request *request, unsigned first,
			  unsigned access)
{
	for (unsigned i = first; i < request->size;) {
		union segment *segment = &request->segments[i];
		struct part *part = &request->parts[request->part_count++];
		uint32_t count = be32toh(segment->data.byte_count);

		if (count & MLX5_INLINE_SEG) {
			part->bytes = (uint8_t *)segment + sizeof(struct mlx5_wqe_inl_data_seg);
			part->size = count & ~MLX5_INLINE_SEG;
			i += (sizeof(struct mlx5_wqe_inl_data_seg) + part->size + SEGMENT - 1) /
			     SEGMENT;
			if (request->opcode != MLX5_OPCODE_RDMA_WRITE || i > request->size)
				return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
		} else {
			part->size = count ? count : 2 * GiB;
			part->bytes = key_reach(qp->config.pd, be32toh(segment->data.lkey),
						be64toh(segment->data.addr), part->size, access);
			i++;
		}
		request->bytes += part->size;
		if (request->bytes > qp->connection.most_bytes)
			return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
		if (!part->bytes)
			return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
	}
	return 0;
}

/* The queue pair that would answer, if there is one. */
static struct qp *find_peer(const struct qp *qp)
{
	struct qp *peer = object_find(KIND_QP, qp->connection.peer);

	if (!peer || (peer->state != STATE_RTR && peer->state != STATE_RTS) ||
	    (int)peer->config.device != qp->connection.device ||
	    peer->connection.device != (int)qp->config.device ||
	    peer->connection.peer != qp->object.number)
		return NULL;
	/* A NIC would take the requests for duplicates, and acknowledge them without a word. */
	if (peer->connection.receive_psn != qp->connection.send_psn)
		model_abort("QP %#x sends PSN %#x, but its peer expects %#x", qp->object.number,
			    qp->connection.send_psn, peer->connection.receive_psn);
	return peer;
}

/* A try lasts 4.096 us * 2^timeout, and for ever if that is 0. */
static uint8_t retry(struct qp *qp)
{
	const struct connection *c = &qp->connection;

	if (!qp->unanswered_at)
		qp->unanswered_at = model_now();
	if (c->timeout &&
	    (getenv("GPUDX_CONNECTX_HASTE") ||
	     model_now() - qp->unanswered_at >= (UINT64_C(4096) << c->timeout) * (c->retries + 1)))
		return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
	return UNANSWERED;
}

/* memmove() may store a word twice, or in halves. */
static void move(uint8_t *to, const uint8_t *from, uint64_t size)
{
	uint64_t word;

	if (size != sizeof(word) || (uintptr_t)to % sizeof(word)) {
		memmove(to, from, size);
		return;
	}
	memcpy(&word, from, sizeof(word));
	__atomic_store_n((uint64_t *)to, word, __ATOMIC_RELEASE);
}

/* Both ends' words are in the host's order, as Linux sets the NIC up. */
static void apply_atomic(const struct request *request, uint64_t *word)
{
	const struct mlx5_wqe_atomic_seg *atomic = &request->segments[2].atomic;
	uint64_t old = be64toh(atomic->compare);

	if (request->opcode == MLX5_OPCODE_ATOMIC_FA)
		old = __atomic_fetch_add(word, be64toh(atomic->swap_add), __ATOMIC_SEQ_CST);
	else
		__atomic_compare_exchange_n(word, &old, be64toh(atomic->swap_add), false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	move(request->parts[0].bytes, (const uint8_t *)&old, sizeof(old));
}

static uint8_t respond(const struct qp *qp, const struct qp *peer, const struct request *request,
		       unsigned access)
{
	const struct mlx5_wqe_raddr_seg *remote = &request->segments[1].remote;
	uint32_t mtu = qp->connection.mtu, other_mtu = peer->connection.mtu;
	uint64_t address = be64toh(remote->raddr);
	uint8_t *far;

	if (!(peer->connection.access & access) ||
	    (access == CONNECTX_REMOTE_ATOMIC && address % sizeof(uint64_t)) ||
	    (mtu != other_mtu && request->bytes > (mtu < other_mtu ? mtu : other_mtu)))
		return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
	if (request->bytes == 0)
		return 0; /* with no look at the key */
	far = key_reach(peer->config.pd, be32toh(remote->rkey), address, request->bytes, access);
	if (!far)
		return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
	if (access == CONNECTX_REMOTE_ATOMIC) {
		apply_atomic(request, (uint64_t *)far);
		return 0;
	}
	for (const struct part *p = request->parts; p < request->parts + request->part_count; p++) {
		if (access == CONNECTX_REMOTE_WRITE)
			move(far, p->bytes, p->size);
		else
			move(p->bytes, far, p->size);
		far += p->size;
	}
	return 0;
}

static uint8_t transmit(struct qp *qp, struct request *request, unsigned access, bool is_cut)
{
	bool is_atomic = access == CONNECTX_REMOTE_ATOMIC;
	struct connection *c = &qp->connection;
	struct qp *peer;
	uint8_t syndrome;

	if (is_atomic ? request->size != 4 : request->size < 2)
		return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	if (request->segments[1].remote.reserved)
		return malformed(qp, request, "has reserved bits set in its remote segment");
	syndrome = find_parts(qp, request, is_atomic ? 3 : 2,
			      access == CONNECTX_REMOTE_WRITE ? 0 : CONNECTX_LOCAL_WRITE);
	if (syndrome)
		return syndrome;
	if (is_atomic && request->bytes != sizeof(uint64_t))
		return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	peer = is_cut ? NULL : find_peer(qp);
	if (!peer)
		return retry(qp);
	qp->unanswered_at = 0;
	syndrome = respond(qp, peer, request, access);
	if (syndrome) {
		peer->state = STATE_ERROR; /* as a responder does that refuses a request */
		return syndrome;
	}
	c->send_psn += request->bytes > c->mtu ? (request->bytes + c->mtu - 1) / c->mtu : 1;
	c->send_psn &= PSN_MASK;
	peer->connection.receive_psn = c->send_psn;
	return 0;
}

static uint8_t perform(struct qp *qp, struct request *request, bool is_cut)
{
	switch (request->opcode) {
	case MLX5_OPCODE_NOP:
		return 0;
	case OPCODE_DUMP:
		return request->size == 2 ? find_parts(qp, request, 1, 0)
					  : MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	case MLX5_OPCODE_RDMA_WRITE:
		return transmit(qp, request, CONNECTX_REMOTE_WRITE, is_cut);
	case MLX5_OPCODE_RDMA_READ:
		return transmit(qp, request, CONNECTX_REMOTE_READ, is_cut);
	case MLX5_OPCODE_ATOMIC_CS:
	case MLX5_OPCODE_ATOMIC_FA:
		return transmit(qp, request, CONNECTX_REMOTE_ATOMIC, is_cut);
	default:
		return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	}
}

unsigned qp_execute(struct qp *qp, uint16_t blocks)
{
	bool is_cut = is_link_cut();
	struct request request;
	unsigned count = 0;

	for (; blocks; blocks -= request.blocks, count++) {
		uint8_t syndrome = fetch(qp, blocks, &request);

		if (qp->state == STATE_ERROR)
			syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
		else if (!syndrome)
			syndrome = perform(qp, &request, is_cut);
		if (syndrome == UNANSWERED)
			break;
		if (syndrome)
			qp->state = STATE_ERROR;
		else
			qp->executed++;
		if (syndrome || (request.segments[0].control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE)) {
			cq_complete(qp, request.opcode, (uint32_t)request.bytes, syndrome);
			qp->reported = (uint16_t)(qp->done + request.blocks);
		}
		qp->done += request.blocks;
	}
	return count;
}
