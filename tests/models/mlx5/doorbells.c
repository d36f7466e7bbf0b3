/* Rings and records: how far each queue pair may run. */
#include "tests/models/mlx5/engine.h"

#define UNSEEN (1 << 16)
#define HALF_OF_INDICES 0x8000
/* A poster may ring before it writes the record, and may lose its processor in between. */
#define RECORD_PATIENCE_NS UINT64_C(5000000000)

static const char *const ways[] = {
	[CONNECTX_RECORD] = "at 0x800",
	[CONNECTX_NO_RECORD] = "at 0x600",
	[CONNECTX_INTERNAL] = "from inside the NIC",
};

static uint64_t *register_at(const struct uar *uar, size_t index)
{
	size_t offset = index ? CONNECTX_REGISTER + (index - 1) * BLUEFLAME_BYTES / 2
			      : CONNECTX_REGISTER_WITHOUT_RECORD;

	return (uint64_t *)(uar->page + offset);
}

static uint16_t record_of(const struct qp *qp)
{
	uint32_t word =
		be32toh(__atomic_load_n(&qp->config.record[MLX5_SND_DBR], __ATOMIC_ACQUIRE));

	if (word > UINT16_MAX)
		breach("the record of QP %#x holds %#x, which is more than 16 bits",
		       qp->object.number, word);
	return (uint16_t)word;
}

/* The queue pair, if it may be rung like this. */
static struct qp *find_rung(uint32_t uar, uint32_t number, enum connectx_doorbell way)
{
	struct qp *qp = object_find(KIND_QP, number);

	if (!qp) {
		/* A tenant may go on ringing after its eviction. */
		if (!object_has_been(number))
			breach("UAR %#x was rung for QP %#x, which has never been", uar, number);
	} else if (qp->config.uar != uar) {
		breach("QP %#x was rung on UAR %#x, but its uar_page is %#x", number, uar,
		       qp->config.uar);
	} else if (qp->config.doorbell != way) {
		breach("QP %#x was rung %s, but with send_dbr_mode %d it is rung %s", number,
		       ways[way], qp->config.doorbell, ways[qp->config.doorbell]);
	} else if (qp->state < STATE_RTS) {
		breach("QP %#x was rung before it was ready to send", number);
	} else {
		return qp;
	}
	return NULL;
}

static void advance(struct qp *qp, uint16_t end)
{
	uint16_t ahead = end - qp->rung;
	unsigned unreported = (uint16_t)(qp->rung - qp->reported) + ahead;

	if (ahead == 0 || ahead > HALF_OF_INDICES)
		return;
	if (unreported > 1U << qp->config.log_size)
		breach("the send queue of QP %#x is overrun: %u blocks are rung that no completion "
		       "has covered, and it holds %u",
		       qp->object.number, unreported, 1U << qp->config.log_size);
	else
		qp->rung = end;
}

static void take_ring(const struct uar *uar, size_t index, uint64_t value)
{
	uint32_t first = (uint32_t)(be64toh(value) >> 32), second = (uint32_t)be64toh(value);
	struct qp *qp = find_rung(uar->object.number, second >> 8,
				  index ? CONNECTX_RECORD : CONNECTX_NO_RECORD);

	if (qp)
		advance(qp, (uint16_t)((first >> 8) + ((second & 0x3f) + 3) / 4));
}

bool uar_take_rings(struct uar *uar)
{
	bool has_any = false;

	for (size_t i = 0; uar->page && i < REGISTERS; i++) {
		uint64_t value = __atomic_load_n(register_at(uar, i), __ATOMIC_ACQUIRE);

		if (value != uar->seen[i] && value) {
			take_ring(uar, i, value);
			has_any = true;
		}
		uar->seen[i] = value;
	}
	return has_any;
}

static uint16_t ready_blocks(struct qp *qp)
{
	uint16_t rung = qp->rung - qp->done, recorded;

	if (!rung || !qp->config.record)
		return rung;
	recorded = record_of(qp) - qp->done;
	if (recorded > HALF_OF_INDICES) {
		breach("the record of QP %#x has gone backwards", qp->object.number);
		return 0;
	}
	if (recorded) {
		qp->stalled_at = 0;
	} else if (!qp->stalled_at) {
		qp->stalled_at = model_now();
	} else if (model_now() - qp->stalled_at > RECORD_PATIENCE_NS) {
		breach("QP %#x was rung up to %u, but its record stays at %u", qp->object.number,
		       qp->rung, qp->done);
	}
	return recorded < rung ? recorded : rung;
}

unsigned uar_serve(struct uar *uar)
{
	bool was_rung = uar_take_rings(uar);
	unsigned count = 0;

	for (struct qp *qp = uar->qps; qp; qp = qp->next) {
		uint16_t blocks;

		if (qp->inner_ring & UNSEEN)
			advance(qp, (uint16_t)atomic_exchange(&qp->inner_ring, 0));
		if (was_rung && qp->config.shares_register && qp->state >= STATE_RTS)
			advance(qp, record_of(qp));
		blocks = ready_blocks(qp);
		if (blocks)
			count += qp_execute(qp, blocks);
	}
	return count;
}

/* After a reset, the same ring may come again. */
void uar_forget(struct uar *uar, uint32_t qp)
{
	for (size_t i = 0; uar->page && i < REGISTERS; i++) {
		uint64_t value = __atomic_load_n(register_at(uar, i), __ATOMIC_RELAXED);

		if ((uint32_t)be64toh(value) >> 8 == qp) {
			__atomic_compare_exchange_n(register_at(uar, i), &value, 0, false,
						    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
			uar->seen[i] = 0;
		}
	}
}

void connectx_ring(uint32_t uar, uint32_t qp, uint16_t next)
{
	struct qp *found;

	lock_shared();
	found = find_rung(uar, qp, CONNECTX_INTERNAL);
	if (found)
		found->inner_ring = UNSEEN | next;
	unlock();
}
