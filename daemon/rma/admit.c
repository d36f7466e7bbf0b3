/* Which device an RMA queue gets, what it costs, and whom it may reach. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/rma/rma.h"

#define DEFAULT_SLOTS 4096
#define MIN_SLOTS 2
#define MAX_SLOTS (1U << 20)
#define MAX_BYTES (2 * GiB)
#define DEFAULT_TIMEOUT_NS (5 * GPUDX_SECOND)
#define MIN_TIMEOUT_NS (10 * GPUDX_MS)
/* A drop may wait so long, and its caller waits 30 s. */
#define MAX_TIMEOUT_NS (20 * GPUDX_SECOND)
#define PAGE (64 * KiB)              /* the largest that a host has */
#define TYPICAL_OPERATION (64 * KiB) /* sizes the batches of a paced queue */

static struct device_slot *first_allowed(const struct tenant *t)
{
	struct error unused;

	for (unsigned i = 0; i < t->daemon->device_count; i++) {
		const struct device *d = &t->daemon->devices[i].device;

		if (d->driver->rma && !d->driver->default_device &&
		    policy_check_device(&t->policy, d->name, &unused) == 0)
			return &t->daemon->devices[i];
	}
	return device_named(t->daemon, LOCAL_DEVICE);
}

static int pick_device(struct queue *q, struct error *error)
{
	const struct url *url = q->url;

	if (strcmp(url->scheme, "rma") != 0 || url->port >= 0 || *url->path || url->option_count)
		return fail(error, EINVAL, "an RMA queue's URL is rma:// or rma://DEVICE");
	q->device =
		*url->host ? device_named(q->tenant->daemon, url->host) : first_allowed(q->tenant);
	if (!q->device || !q->device->device.driver->rma)
		return fail(error, ENODEV,
			    "there is no RMA device '%.64s': try rma://, or see 'gpudxctl devices'",
			    url->host);
	snprintf(q->task.channel.url, URL_ROOM, "rma://%s", q->device->device.name);
	return 0;
}

static int check_options(const Gpudx__V1__OpenQueue *o, struct error *error)
{
	if (o->channels > GPUDX_RMA_MAX_CHANNELS)
		return fail(error, EINVAL, "a queue has at most %d channels, not %u",
			    GPUDX_RMA_MAX_CHANNELS, o->channels);
	if (o->slots && (o->slots < MIN_SLOTS || o->slots > MAX_SLOTS || !powerof2(o->slots)))
		return fail(error, EINVAL, "slots is a power of two from %d to %u, not %u",
			    MIN_SLOTS, MAX_SLOTS, o->slots);
	if (o->peer_timeout_ns &&
	    (o->peer_timeout_ns < MIN_TIMEOUT_NS || o->peer_timeout_ns > MAX_TIMEOUT_NS))
		return fail(error, EINVAL,
			    "the peer timeout is from 10 ms to 20 s, not %" PRIu64 " ns",
			    o->peer_timeout_ns);
	if (o->memory == GPUDX__V1__MEMORY__GPU && o->gpu_uuid.len != sizeof(struct cuda_uuid))
		return fail(error, EINVAL, "an RMA queue for kernels names its GPU by UUID");
	return 0;
}

static enum doorbell choose_doorbell(const struct queue *q, uint32_t without_nics,
				     struct error *why)
{
	const struct device *device = &q->device->device;

	if (*device->handed_over)
		return DOORBELL_CPU;
	if (device->doorbell != DOORBELL_GPU)
		return device->doorbell;
	if (!q->task.silent)
		error_set(why, EINVAL, "only a queue for kernels has the gpu doorbell");
	else if (without_nics & device->driver->rma->raw->nic)
		error_set(why, EINVAL, "the program's GPUDX_RMA_NICS leaves this NIC out");
	else if (policy_check_raw_device(&q->tenant->policy, device->name, why) == 0)
		return DOORBELL_GPU;
	return DOORBELL_CPU;
}

int rma_plan(struct queue *q, const Gpudx__V1__OpenQueue *request, struct error *error)
{
	uint32_t slots = request->slots ? request->slots : DEFAULT_SLOTS;
	uint64_t timeout = request->peer_timeout_ns ? request->peer_timeout_ns : DEFAULT_TIMEOUT_NS;
	uint64_t gpu_bytes = sizeof(struct gpudx_rma_state);
	struct rma *rma;

	if (check_options(request, error) < 0 || pick_device(q, error) < 0)
		return error_result(error);
	rma = q->rma = aligned_alloc(128, round_up(sizeof(*rma), 128));
	if (!rma)
		return fail(error, ENOMEM, "the daemon is out of memory");
	*rma = (struct rma){
		.core = { .proxy = { .channel_count = MAX(request->channels, 1),
				     .slot_bits = (uint32_t)__builtin_ctz(slots),
				     .has_payloads =
					     q->task.silent }, /* until the driver is open */
			  .tenant = q->tenant->id,
			  .peer_timeout_ns = timeout,
			  .allocator = &raw_allocator,
			  .descriptor_version = request->ring_version,
			  .fd = -1 },
		.queue = q,
		.driver = q->device->device.driver->rma,
		.gpu_state_fd = -1,
		.policy = q->tenant->policy,
	};
	list_init(&rma->raw.relayed);
	rma->core.doorbell = choose_doorbell(q, request->without_nics, &rma->raw.why);
	rma->cost = rma->driver->cost(&q->device->device);
	rma->state_offset = round_up(rma_shared_bytes(rma), PAGE);
	if (rma->state_offset > MAX_BYTES)
		return fail(error, EINVAL, "%u channels of %u slots are over 2 GiB: lower either",
			    rma->core.proxy.channel_count, slots);
	queue_ring(q)->geometry = (struct ring_geometry){
		.direction = TX,
		.slot_bits = rma->core.proxy.slot_bits,
		.max_packet = TYPICAL_OPERATION,
		.size = rma->state_offset + round_up(sizeof(struct gpudx_rma_state), PAGE),
	};
	if (raw_is_on(rma)) {
		rma->raw.bells_offset = queue_ring(q)->geometry.size;
		queue_ring(q)->geometry.size += GPUDX_RAW_QUEUES * sizeof(uint64_t);
		gpu_bytes += sizeof(struct gpudx_raw_state);
	}
	q->task.serves_peers = true;
	q->has_address = false;
	if (!q->task.silent)
		return 0;

	memcpy(&rma->gpu_uuid, request->gpu_uuid.data, sizeof(rma->gpu_uuid));
	gpu_bytes = round_up(gpu_bytes, USUAL_GPU_PAGE);
	if (tenant_may_take(q->tenant, RULE_GPU_MEMORY, gpu_bytes, error) < 0)
		return error_result(error);
	rma->gpu_state_bytes = gpu_bytes;
	rma_charge(rma);
	return 0;
}

void rma_charge(struct rma *rma)
{
	struct tenant *t = rma->queue->tenant;
	int64_t peers = (int64_t)rma->peers.used - rma->charged_peers;
	int64_t handles = (int64_t)rma->handles.used - rma->charged_handles;

	tenant_charge(t, RULE_HOST_MEMORY,
		      peers * (int64_t)rma->cost.peer_bytes + handles * RMA_HANDLE_BYTES);
	tenant_charge(t, RULE_GPU_MEMORY, (int64_t)(rma->gpu_state_bytes - rma->charged_gpu));
	rma->charged_peers = rma->peers.used;
	rma->charged_handles = rma->handles.used;
	rma->charged_gpu = rma->gpu_state_bytes;
}

void rma_free(struct rma *rma)
{
	if (!rma)
		return;
	rma->gpu_state_bytes = 0;
	rma_charge(rma);
	free(rma);
}

int rma_judge_peer(const struct rma *rma, uint32_t peer, const struct gpudx_address *host,
		   struct error *error)
{
	static const uint8_t nowhere[sizeof(host->ip)];
	struct tenant *t = rma->queue->tenant;

	/* Our own address tells whether the driver uses a network, since theirs may be forged. */
	if (memcmp(rma->core.peers[peer].ours.host.ip, nowhere, sizeof(nowhere)) == 0)
		return 0;
	return tenant_judged(t, RULE_DESTINATIONS,
			     policy_check_destination(&t->policy, host, error), error);
}

int rma_judge(const struct rma *rma, struct error *error)
{
	struct tenant *t = rma->queue->tenant;

	if (raw_is_on(rma) &&
	    tenant_judged(
		    t, RULE_RAW_DEVICES,
		    policy_check_raw_device(&t->policy, rma->queue->device->device.name, error),
		    error) < 0)
		return error_result(error);
	for (uint32_t i = 0; i < rma->core.peer_count; i++)
		if (rma->core.peers[i].is_connected &&
		    rma_judge_peer(rma, i, &rma->core.peers[i].theirs.host, error) < 0)
			return error_result(error);
	return 0;
}
