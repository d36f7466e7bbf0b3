/* The stress test on the ConnectX model. Queues take the three doorbell modes in turn. */
#include <pthread.h>
#include <unistd.h>

#include <gpudx/detail/mlx5.h>

#include "tests/direct/stress/stress.h"
#include "tests/models/mlx5/connectx.h"

#define PD 1
#define NIC_OFFSET 0x1122000000000000
#define REMOTE_ACCESS_ERROR 0x13

static struct queue {
	uint32_t uar, cq, qp;
	const uint64_t *word; /* in place of a register */
	uint64_t passed_on;
} queues[STRESS_MOST_QUEUES];

static uint32_t queue_count, is_closing, key;
static pthread_t worker;

static void *ring_for_kernels(void *arg)
{
	for (; !gpudx_sys_load32(&is_closing); usleep(20)) {
		for (uint32_t i = 0; i < gpudx_sys_load_acquire32(&queue_count); i++) {
			struct queue *q = &queues[i];
			uint64_t value = q->word ? gpudx_sys_load_acquire64(q->word) : 0;

			if (value != q->passed_on)
				connectx_ring(q->uar, q->qp,
					      (uint16_t)gpudx_mlx5_doorbell_index(value));
			q->passed_on = value;
		}
	}
	return arg;
}

static void open_nic(void *memory, size_t size, struct stress_args *args)
{
	key = connectx_key_new(PD, memory, (uintptr_t)memory + NIC_OFFSET, size,
			       CONNECTX_ANY_ACCESS);
	args->key = key;
	args->nic_offset = NIC_OFFSET;
	args->has_adds = true;
	queue_count = is_closing = 0;
	pthread_create(&worker, NULL, ring_for_kernels, NULL);
}

static void add_queue(unsigned index, unsigned bits, struct gpudx_raw_geometry *ret)
{
	enum connectx_doorbell mode = index % 3;
	size_t ring_bytes = (size_t)GPUDX_MLX5_ENTRY_BYTES << bits;
	struct queue *q = &queues[index];
	char *page = stress_pages(4096);

	*ret = (struct gpudx_raw_geometry){
		.ring = stress_pages(ring_bytes),
		.completions = stress_pages(ring_bytes),
		.doorbell = page + (mode == CONNECTX_RECORD ? CONNECTX_REGISTER
							    : CONNECTX_REGISTER_WITHOUT_RECORD),
		.record = mode == CONNECTX_RECORD ? stress_pages(8) : NULL,
		.scratch_address = (uintptr_t)stress_pages(sizeof(uint64_t) << bits) + NIC_OFFSET,
		.scratch_key = key,
		.flags = GPUDX_RAW_IS_REMOTE | (index % 2 ? GPUDX_RAW_MUST_FLUSH_READS : 0),
		.entry_bits = (uint8_t)bits,
		.completion_bits = (uint8_t)bits,
	};
	*q = (struct queue){ .uar = connectx_uar_new(mode == CONNECTX_INTERNAL ? NULL : page),
			     .word = mode == CONNECTX_INTERNAL ? ret->doorbell : NULL };
	q->cq = connectx_cq_new(&(struct connectx_cq_config){
		.entries = ret->completions, .log_size = bits, .ignores_overrun = true });
	q->qp = connectx_qp_new(&(struct connectx_qp_config){ .ring = ret->ring,
							      .record = ret->record,
							      .log_size = bits,
							      .doorbell = mode,
							      .pd = PD,
							      .cq = q->cq,
							      .uar = q->uar });
	connectx_connect(q->qp, q->qp);
	ret->number = q->qp;
	gpudx_dev_pass_on32(&queue_count, index + 1);
}

static void close_nic(void)
{
	gpudx_sys_store32(&is_closing, 1);
	pthread_join(worker, NULL);
	for (uint32_t i = 0; i < queue_count; i++) {
		connectx_free(queues[i].qp);
		connectx_free(queues[i].cq);
		connectx_free(queues[i].uar);
	}
	connectx_free(key);
}

int main(int argc, char **argv)
{
	static const struct stress_nic nic = { .kernel = "stress_mlx5",
					       .prelude = "stress_mlx5_age",
					       .bad_key_error = REMOTE_ACCESS_ERROR,
					       .error_mask = UINT32_MAX,
					       .open = open_nic,
					       .add_queue = add_queue,
					       .pause = connectx_pause,
					       .close = close_nic };

	return stress_main(&nic, argc, argv);
}
