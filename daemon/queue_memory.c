/* Whether a ring's data lies in GPU memory or in the memfd, and what each costs the tenant. */
#include "daemon/gpu.h"
#include "daemon/queue.h"
#include "daemon/rma/rma.h"
#include "daemon/user.h"

static uint64_t host_bytes(struct queue *q, bool with_data)
{
	const struct ring_geometry *geometry = &queue_ring(q)->geometry;

	if (q->rma)
		return geometry->size + q->rma->cost.queue_bytes;
	return with_data ? geometry->size : ring_size_without_data(geometry);
}

static uint64_t stage_bytes(const struct queue *q)
{
	if (q->opened)
		return q->task.channel.stage_bytes;
	return q->no_stage.code ? 0 : q->device->device.driver->stage_bytes;
}

static int check_quota(const struct tenant *t, enum rule rule, uint64_t more, struct error *error)
{
	return policy_check_quota(&t->policy, rule, t->user->used[rule], more, error);
}

static uint64_t gpu_bytes_to_try(struct queue *q, const Gpudx__V1__OpenQueue *request)
{
	const struct device *device = &q->device->device;
	uint64_t size = round_up(queue_ring(q)->geometry.data_bytes, USUAL_GPU_PAGE);
	struct error *why = &q->gpu.why_not;

	if (q->rma || !q->task.silent || !device->driver->may_reach_gpus ||
	    request->gpu_uuid.len != sizeof(q->gpu.uuid) ||
	    !device->driver->may_reach_gpus(device, queue_direction(q), why) ||
	    check_quota(q->tenant, RULE_GPU_MEMORY, size, why) < 0)
		return 0;
	memcpy(&q->gpu.uuid, request->gpu_uuid.data, sizeof(q->gpu.uuid));
	return size;
}

int queue_plan_memory(struct queue *q, const Gpudx__V1__OpenQueue *request, struct error *error)
{
	q->gpu.bytes = gpu_bytes_to_try(q, request);
	if (q->gpu.bytes)
		check_quota(q->tenant, RULE_HOST_MEMORY, host_bytes(q, true), &q->gpu.no_fallback);
	if (stage_bytes(q))
		check_quota(q->tenant, RULE_HOST_MEMORY, host_bytes(q, true) + stage_bytes(q),
			    &q->no_stage);
	return tenant_may_take(q->tenant, RULE_HOST_MEMORY, host_bytes(q, !q->gpu.bytes), error);
}

static void charge(struct queue *q, uint64_t host, uint64_t gpu)
{
	tenant_charge(q->tenant, RULE_HOST_MEMORY, (int64_t)(host - q->charged_host));
	tenant_charge(q->tenant, RULE_GPU_MEMORY, (int64_t)(gpu - q->charged_gpu));
	q->charged_host = host;
	q->charged_gpu = gpu;
}

void queue_charge_memory(struct queue *q)
{
	charge(q, host_bytes(q, !q->gpu.no_fallback.code) + stage_bytes(q), q->gpu.bytes);
}

void queue_refund_memory(struct queue *q)
{
	charge(q, 0, 0);
}

int queue_map_gpu_data(struct queue *q, struct error *error)
{
	q->gpu.fd = gpu_allocate(&q->gpu.uuid, &q->gpu.bytes, error);
	if (q->gpu.fd < 0)
		return q->gpu.fd;
	return gpu_map(&q->gpu.uuid, q->gpu.fd, q->gpu.bytes, &q->gpu.memory, error);
}

void queue_drop_gpu_data(struct queue *q)
{
	if (q->gpu.memory.size)
		gpu_unmap(&q->gpu.memory);
	close_fd(&q->gpu.fd);
	q->gpu.memory = (struct memory){ 0 };
	q->gpu.bytes = 0;
}
