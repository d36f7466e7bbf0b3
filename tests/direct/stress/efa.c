/* The stress test on the EFA model, which reorders. Queues take the kinds of entry in turn. */
#include <stdlib.h>

#include <gpudx/detail/efa.h>

#include "tests/direct/stress/stress.h"
#include "tests/models/efa/engine.h"

#define NIC_OFFSET 0x1122000000000000
#define QUEUE_KEY 0x61626364
#define COMPLETION_BYTES 32

static const struct kind {
	uint16_t entry_bytes, max_inline;
	bool has_wide_ids;
} kinds[] = { { 128, 8, true }, { 64, 0, false }, { 64, 0, true } };

static struct efa_model_traits traits;
static struct efa_model *model;
static struct efa_model_pd *pd;
static uint32_t key;
static unsigned turn;

static uint16_t add_pair(const struct kind *kind, unsigned bits, struct gpudx_raw_geometry *g)
{
	struct efa_model_cq_setup completions = {
		.ring = g->completions = stress_pages((size_t)COMPLETION_BYTES << bits),
		.depth = 1U << bits,
		.entry_bytes = COMPLETION_BYTES,
		.doorbell = g->record,
		.has_wide_ids = kind->has_wide_ids,
	};
	struct efa_model_qp_setup sends = {
		.ring = g->ring = stress_pages((size_t)kind->entry_bytes << bits),
		.doorbell = g->doorbell = stress_pages(sizeof(uint32_t)),
		.depth = 1U << bits,
		.entry_bytes = kind->entry_bytes,
		.has_wide_ids = kind->has_wide_ids,
		.cq = efa_model_cq_new(model, &completions),
	};
	struct efa_model_qp *qp = efa_model_qp_new(pd, &sends);

	efa_model_qp_set(qp, (struct efa_model_qp_mode){ EFA_MODEL_RTS, QUEUE_KEY, 0 });
	return efa_model_qp_number(qp);
}

static void open_nic(void *memory, size_t size, struct stress_args *args)
{
	unsigned rights = EFA_MODEL_LOCAL_WRITE | EFA_MODEL_REMOTE_WRITE | EFA_MODEL_REMOTE_READ;
	struct gpudx_raw_geometry target = { 0 };

	traits = efa_model_traits(getenv("GPUDX_EFA_MODEL"));
	traits.split_keys = 0;
	model = efa_model_new(&traits);
	pd = efa_model_pd_new(model, 0);
	key = efa_model_mr_new(pd, memory, (uintptr_t)memory + NIC_OFFSET, size, rights).local;
	args->key = key;
	args->nic_offset = NIC_OFFSET;
	args->route =
		gpudx_efa_route(efa_model_ah_new(pd, 0), add_pair(kinds, 5, &target), QUEUE_KEY);
}

static void add_queue(unsigned index, unsigned bits, struct gpudx_raw_geometry *ret)
{
	const struct kind *kind = &kinds[(index + turn) % (sizeof(kinds) / sizeof(*kinds))];

	*ret = (struct gpudx_raw_geometry){
		.record = index % 2 ? stress_pages(sizeof(uint32_t)) : NULL,
		.scratch = stress_pages(sizeof(uint64_t) * GPUDX_EFA_SCRATCH_WORDS << bits),
		.scratch_key = key,
		.flags = GPUDX_RAW_IS_REMOTE | (kind->has_wide_ids ? GPUDX_RAW_HAS_WIDE_IDS : 0),
		.max_size = traits.max_rdma,
		.max_batch = efa_model_max_batch(&traits, 1U << bits, kind->entry_bytes),
		.entry_bytes = kind->entry_bytes,
		.completion_bytes = COMPLETION_BYTES,
		.max_inline = kind->max_inline,
		.entry_bits = (uint8_t)bits,
		.completion_bits = (uint8_t)bits,
	};
	ret->scratch_address = (uintptr_t)ret->scratch + NIC_OFFSET;
	ret->number = add_pair(kind, bits, ret);
}

static void pause_nic(bool is_paused)
{
	efa_model_pause(model, is_paused);
}

static void close_nic(void)
{
	efa_model_free(model);
	turn++;
}

int main(int argc, char **argv)
{
	static const struct stress_nic nic = { .kernel = "stress_efa",
					       .bad_key_error = EFA_MODEL_BAD_RKEY,
					       .error_mask = 0xff,
					       .open = open_nic,
					       .add_queue = add_queue,
					       .pause = pause_nic,
					       .close = close_nic };

	return stress_main(&nic, argc, argv);
}
