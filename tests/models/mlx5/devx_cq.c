/* Completion queues that DEVX makes. */
#include "tests/models/mlx5/command.h"

#define CQC(at, bits) FIELD(0x80 + (at), bits)
#define DBR_UMEM_VALID CQC(0x6, 1)
#define CQE_SZ CQC(0x8, 3)
#define CC CQC(0xb, 1)
#define OI CQC(0xe, 1)
#define DBR_UMEM_ID CQC(0x20, 32)
#define LOG_CQ_SIZE CQC(0x63, 5)
#define UAR_PAGE CQC(0x68, 24)
#define C_EQN CQC(0xb8, 8)
#define LOG_PAGE_SIZE CQC(0xc3, 5)
#define PRODUCER_COUNTER CQC(0x168, 24)
#define DBR_ADDR CQC(0x1c0, 64)
#define CQ_UMEM_OFFSET FIELD(0x280, 64)
#define CQ_UMEM_ID FIELD(0x2c0, 32)
#define CQ_UMEM_VALID FIELD(0x2e0, 1)

void *umem_bytes(struct command *command, const char *what, uint32_t umem, uint64_t offset,
		 uint64_t size, uint64_t alignment)
{
	const struct memory *memory = object_of(command->context, KIND_UMEM, umem);

	if (!memory)
		refuse(command, BAD_RESOURCE, "its %s is in %#x, which is no umem of this context",
		       what, umem);
	else if (size > memory->size || offset > memory->size - size)
		refuse(command, BAD_PARAM, "its %s ends outside the umem", what);
	else if ((uintptr_t)(memory->bytes + offset) % alignment)
		refuse(command, BAD_PARAM, "its %s is not aligned to %u bytes", what,
		       (unsigned)alignment);
	else
		return memory->bytes + offset;
	return NULL;
}

bool create_cq(struct command *command)
{
	struct connectx_cq_config config = {
		.log_size = (unsigned)take(command, LOG_CQ_SIZE),
		.is_collapsed = take(command, CC),
		.ignores_overrun = take(command, OI),
		.uar = (uint32_t)take(command, UAR_PAGE),
		.umems = { (uint32_t)take(command, CQ_UMEM_ID),
			   (uint32_t)take(command, DBR_UMEM_ID) },
	};
	uint64_t offset = take(command, CQ_UMEM_OFFSET), record = take(command, DBR_ADDR);
	uint64_t eqn = take(command, C_EQN);

	/* The kernel sets both, whatever it was given. */
	take(command, CQ_UMEM_VALID);
	take(command, DBR_UMEM_VALID);
	take(command, LOG_PAGE_SIZE);
	if (take(command, CQE_SZ))
		return refuse(command, BAD_PARAM, "only entries of 64 bytes are modelled");
	if (!is_all_taken(command))
		return false;
	if (config.log_size > LOG_MOST_CQ || (config.ignores_overrun && uverbs_has("no-cq-oi")))
		return refuse(command, BAD_PARAM, "log_cq_size or oi is beyond its capabilities");
	if (eqn < FIRST_EQN || eqn >= FIRST_EQN + VECTORS)
		return refuse(command, BAD_RESOURCE, "c_eqn is no event queue");
	if (!object_of(command->context, KIND_UAR, config.uar))
		return refuse(command, BAD_RESOURCE, "uar_page is no UAR of this context");
	config.entries =
		umem_bytes(command, "ring", config.umems[0], offset,
			   sizeof(struct mlx5_cqe64) << config.log_size, sizeof(struct mlx5_cqe64));
	if (!config.entries)
		return false;
	config.record = umem_bytes(command, "record", config.umems[1], record, 8, 8);
	if (!config.record)
		return false;
	command->object = held_new(command->context, MLX5_IB_OBJECT_DEVX_OBJ, sizeof(struct held),
				   connectx_cq_new(&config));
	return true;
}

bool query_cq(struct command *command)
{
	const struct cq *cq;

	if (!is_all_taken(command))
		return false;
	lock_alone();
	cq = object_find(KIND_CQ, command->object->number);
	field_put(command->out, CC, cq->config.is_collapsed);
	field_put(command->out, OI, cq->config.ignores_overrun);
	field_put(command->out, LOG_CQ_SIZE, cq->config.log_size);
	field_put(command->out, UAR_PAGE, cq->config.uar);
	field_put(command->out, PRODUCER_COUNTER, cq->produced);
	unlock();
	return true;
}
