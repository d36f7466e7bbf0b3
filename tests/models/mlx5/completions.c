/* Completion entries. */
#include <sched.h>

#include "tests/models/mlx5/engine.h"

#define COUNTER_MASK 0xffffff

static void check_room(const struct cq *cq)
{
	uint32_t consumed = be32toh(__atomic_load_n(cq->config.record, __ATOMIC_ACQUIRE));

	if (((cq->produced - consumed) & COUNTER_MASK) >> cq->config.log_size)
		model_abort("CQ %#x is overrun: %u entries were made, its record says that %u were "
			    "taken, and it holds %u",
			    cq->object.number, cq->produced & COUNTER_MASK, consumed,
			    1U << cq->config.log_size);
}

/* For the WQE at `qp->done`. A syndrome of 0 is success. */
void cq_complete(struct qp *qp, uint8_t opcode, uint32_t bytes, uint8_t syndrome)
{
	struct cq *cq = qp->cq;
	union {
		struct mlx5_cqe64 good;
		struct mlx5_err_cqe bad;
		uint64_t words[8];
	} entry = { .words = { 0 } };
	uint64_t *to = cq->config.entries;

	entry.good.srqn_uidx = htobe32(qp->config.user_index);
	entry.good.sop_drop_qpn = htobe32((uint32_t)opcode << 24 | qp->object.number);
	entry.good.wqe_counter = htobe16(qp->done);
	if (syndrome)
		entry.bad.syndrome = syndrome;
	else
		entry.good.byte_cnt = htobe32(bytes);

	while (atomic_flag_test_and_set_explicit(&cq->is_busy, memory_order_acquire))
		sched_yield();
	if (!cq->config.ignores_overrun)
		check_room(cq);
	entry.good.op_own = (uint8_t)((syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ) << 4 |
				      (cq->produced >> cq->config.log_size & MLX5_CQE_OWNER_MASK));
	if (!cq->config.is_collapsed)
		to += ARRAY_SIZE(entry.words) * (cq->produced % (1U << cq->config.log_size));
	/* The last word holds the counter and the owner, and publishes the others. */
	for (size_t i = 0; i < ARRAY_SIZE(entry.words); i++)
		__atomic_store_n(&to[i], entry.words[i], __ATOMIC_RELEASE);
	cq->produced++;
	atomic_flag_clear_explicit(&cq->is_busy, memory_order_release);
}
