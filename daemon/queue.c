/* What the control thread knows of a queue: where it belongs, what it costs, and who allows it. */
#include "daemon/queue.h"

#include <string.h>

#include "common/address.h"
#include "daemon/rma/rma.h"
#include "daemon/user.h"

#define MAX_QUEUES 1024 /* a tenant */
#define KEPT_A_QUEUE 4

static bool asks_for_other_users(const struct url *url)
{
	for (unsigned i = 0; i < url->option_count; i++)
		if (strcmp(url->options[i].key, FANOUT_KEY) == 0)
			return strcasecmp(url->options[i].value, FANOUT_TO_ALL_USERS) == 0;
	return false;
}

static struct queue *allocate(struct tenant *t, uint64_t serial, const char *url,
			      struct error *error)
{
	/* Whole cache lines, so that no two workers write to one. */
	struct queue *q = aligned_alloc(128, round_up(sizeof(*q), 128));
	struct url *parsed = *url ? malloc(sizeof(*parsed)) : NULL;
	struct error unused;

	if (!q || (*url && !parsed)) {
		error_set(error, ENOMEM, "the daemon is out of memory");
	} else if (!parsed || url_parse(url, parsed, error) == 0) {
		*q = (struct queue){ .serial = serial,
				     .tenant = t,
				     .has_url = parsed,
				     .memfd = -1,
				     .bell = -1,
				     .tenant_bell = -1,
				     .gpu.fd = -1,
				     .url = parsed };
		q->has_address = parsed && url_address(parsed, &q->address, &unused) == 0;
		q->with_other_users = q->has_address && !address_is_multicast(&q->address) &&
				      asks_for_other_users(parsed);
		list_init(&q->link);
		list_init(&q->tenant_link);
		return q;
	}
	free(parsed);
	free(q);
	return NULL;
}

static void discard(struct queue *q)
{
	rma_free(q->rma);
	free(q->refusal);
	free(q->url);
	free(q);
}

static int judge(struct queue *q, struct error *error)
{
	struct tenant *t = q->tenant;
	const struct policy *policy = &t->policy;
	int r = tenant_judged(t, RULE_DEVICES,
			      policy_check_device(policy, q->device->device.name, error), error);

	if (!r && q->source_port)
		r = tenant_judged(t, RULE_PORTS, policy_check_port(policy, q->source_port, error),
				  error);
	if (!r && q->with_other_users && queue_direction(q) == RX)
		r = tenant_judged(t, RULE_FANOUT_PORTS,
				  policy_check_fanout(policy, q->address.port, error), error);
	if (!r && q->rma)
		r = rma_judge(q->rma, error);
	if (r || !q->has_address)
		return r;
	if (queue_direction(q) == RX)
		return tenant_judged(t, RULE_PORTS,
				     policy_check_port(policy, q->address.port, error), error);
	return tenant_judged(t, RULE_DESTINATIONS,
			     policy_check_destination(policy, &q->address, error), error);
}

static uint64_t send_rate(const struct queue *q)
{
	uint64_t rate = q->tenant->policy.rules.limit[RULE_SEND_RATE];

	return queue_direction(q) == TX && rate != UNLIMITED ? rate : 0;
}

static struct share *sibling_share(const struct queue *q)
{
	list_for_each(struct queue, other, &q->tenant->queues, tenant_link)
		if (other != q && other->worker == q->worker)
			return other->task.share;
	return NULL;
}

/* Gives it a worker and charges for it. From here on it takes queue_free(). */
static int settle(struct queue *q, struct error *error)
{
	struct tenant *t = q->tenant;

	/* Requests and their answers on one core: the answer finds its worker awake. */
	q->worker = q->from ? q->from->worker : device_worker(t->daemon, q->device, q->near_cpu);
	q->task.share = sibling_share(q);
	if (!q->task.share) {
		q->task.share = aligned_alloc(128, round_up(sizeof(struct share), 128));
		if (!q->task.share)
			return fail(error, ENOMEM, "the daemon is out of memory");
		*q->task.share = (struct share){ .account = &t->user->account };
	}
	q->task.poll = q->device->device.driver->poll[queue_direction(q)];
	q->task.channel.destinations = t->policy.rules.destinations;
	q->task.send_rate = send_rate(q);
	q->worker->queues++;
	q->device->queues++;
	tenant_charge_kept(t, KEPT_A_QUEUE);
	tenant_charge(t, RULE_QUEUES, 1);
	queue_charge_memory(q);
	return 0;
}

static int check_request(const Gpudx__V1__OpenQueue *request, const struct queue *from,
			 struct error *error)
{
	static const uint32_t versions[] = { GPUDX_DESCRIPTOR_VERSION,
					     GPUDX_RMA_DESCRIPTOR_VERSION };
	bool is_rma = request->direction == GPUDX__V1__DIRECTION__RMA;
	uint32_t version = versions[is_rma];

	if (is_rma ? request->ring_version - 1 >= version : request->ring_version != version)
		return fail(error, EPROTONOSUPPORT,
			    "this daemon has ring version %u, not %u: upgrade gpudxd", version,
			    request->ring_version);
	if ((unsigned)request->direction > GPUDX__V1__DIRECTION__RMA ||
	    (unsigned)request->memory > GPUDX__V1__MEMORY__GPU)
		return fail(error, EINVAL, "unknown direction or kind of memory");
	if (from && (request->direction != GPUDX__V1__DIRECTION__TX || queue_direction(from) != RX))
		return fail(error, EINVAL, "`from` is for a tx queue, and names an rx queue");
	if (!from && !*request->url)
		return fail(error, EINVAL, "a queue needs a URL, such as %s",
			    request->direction == GPUDX__V1__DIRECTION__RMA
				    ? "rma://"
				    : "udp://127.0.0.1:4991");
	return 0;
}

static int plan_ring(struct queue *q, const Gpudx__V1__OpenQueue *request, struct error *error)
{
	enum direction direction = request->direction == GPUDX__V1__DIRECTION__RX ? RX : TX;

	if (q->url && strcmp(q->url->scheme, "rma") == 0)
		return fail(error, EPROTONOSUPPORT,
			    "rma:// carries no packets: open it with gpudx_rma_open()");
	q->device = q->from ? q->from->device : device_for(q->tenant->daemon, q->url, direction);
	if (q->url && !q->device && strcmp(q->url->scheme, "fpga") == 0)
		return fail(error, ENODEV, "there is no board '%s': see 'gpudxctl devices'",
			    q->url->host);
	if (q->url && (!q->device || strcmp(q->url->scheme, q->device->device.driver->scheme) != 0))
		return fail(error, EPROTONOSUPPORT,
			    "no device serves %s:// URLs: try udp://, or see 'gpudxctl devices'",
			    q->url->scheme);
	return ring_plan_aligned(&queue_ring(q)->geometry, direction, request->slots,
				 request->max_packet, request->ring_bytes,
				 q->device->device.driver->tx_alignment, error);
}

static int admit(struct queue *q, const Gpudx__V1__OpenQueue *request, struct error *error)
{
	struct tenant *t = q->tenant;
	int r = (request->direction == GPUDX__V1__DIRECTION__RMA ? rma_plan : plan_ring)(q, request,
											 error);

	if (!r && t->used[RULE_QUEUES] >= MAX_QUEUES)
		r = fail(error, EDQUOT, "a tenant has at most %d queues", MAX_QUEUES);
	if (!r)
		r = judge(q, error);
	if (!r)
		r = tenant_may_take(t, RULE_QUEUES, 1, error);
	if (!r)
		r = queue_plan_memory(q, request, error);
	if (!r)
		r = tenant_may_keep(t, KEPT_A_QUEUE, error);
	return r ? r : settle(q, error);
}

int queue_new(struct tenant *t, struct queue *from, struct queue **ret, struct error *error)
{
	const Gpudx__V1__OpenQueue *request = t->request->open_queue;
	struct queue *q;
	int r = check_request(request, from, error);

	if (r)
		return r;
	q = allocate(t, t->request->serial, request->url, error);
	if (!q)
		return error_result(error);
	q->task.busy_poll = request->busy_poll;
	q->task.silent = request->memory == GPUDX__V1__MEMORY__GPU;
	q->near_cpu = request->near_cpu;
	q->require_direct = request->require_direct;
	q->from = from;
	q->source_port = from ? from->address.port : 0;
	r = admit(q, request, error);
	if (r) {
		discard(q);
		return r;
	}
	q->id = ++t->daemon->live->last_queue;
	*ret = q;
	return 0;
}

static int readmit(struct queue *q, const Gpudx__State__Queue *facts, struct error *error)
{
	struct error refusal;

	queue_ring(q)->geometry = (struct ring_geometry){ .direction = facts->tx ? TX : RX,
							  .slot_bits = facts->slot_bits,
							  .stride = facts->stride,
							  .max_packet = facts->max_packet,
							  .words = facts->words,
							  .meta = facts->meta,
							  .done = facts->done,
							  .data = facts->data,
							  .data_bytes = facts->data_bytes,
							  .size = facts->size };
	q->device = device_named(q->tenant->daemon, facts->device);
	if (!q->device || strcmp(q->device->device.driver->name, facts->driver) != 0)
		return fail(error, ENODEV, "the device '%s' is gone", facts->device);
	if (!q->device->device.driver->resume)
		return fail(error, EOPNOTSUPP, "the %s driver cannot resume", facts->driver);
	if (facts->has_gpu_data)
		return fail(error, EOPNOTSUPP, "its data lay in GPU memory");
	if (facts->ring_version != GPUDX_DESCRIPTOR_VERSION || (!facts->tx && !q->url))
		return fail(error, EPROTONOSUPPORT, "its ring is of an unknown kind");

	list_for_each(struct queue, other, &q->tenant->queues, tenant_link)
		if (other->kept_fd && other->kept_fd->kept.id == facts->kept_id)
			q->from = other;
	/* The socket of an rx queue that is lost must go too, or its port could not be reopened. */
	if (!q->from && facts->kept_id && facts->kept_id != q->id &&
	    fdstore_next(KEPT_RING, facts->kept_id - 1) == facts->kept_id)
		return fail(error, ENOENT, "the queue that it sends from was lost");
	if (judge(q, &refusal) < 0) {
		q->task.ended = EACCES;
		q->refusal = strdup(refusal.message);
	}
	return settle(q, error);
}

int queue_resume(struct tenant *t, uint64_t id, const Gpudx__State__Queue *facts,
		 struct record *record, struct error *error)
{
	struct queue *q = allocate(t, facts->serial, facts->url_is_own ? facts->url : "", error);
	int r;

	if (!q)
		return error_result(error);
	q->id = id;
	q->task.busy_poll = facts->busy_poll;
	q->task.silent = facts->gpu;
	q->near_cpu = facts->near_cpu;
	q->source_port = facts->source_port;
	r = readmit(q, facts, error);
	if (r) {
		discard(q);
		return r;
	}
	q->record = *record;
	*record = (struct record){ 0 };
	r = queue_restart(q, facts, error);
	if (r) {
		queue_stop(q, ENETRESET);
		queue_free(q);
		return r;
	}
	queue_list(q);
	return 0;
}

void queue_list(struct queue *q)
{
	queue_charge_memory(q);
	if (queue_direction(q) == RX)
		q->address.port = q->task.channel.local.port;
	list_insert_by_id(&q->tenant->daemon->queues, q, link);
	list_append(&q->tenant->queues, &q->tenant_link);
}

void queue_apply_policy(struct queue *q)
{
	const struct destinations *allowed = &q->tenant->policy.rules.destinations;
	struct error refusal;

	/* The job that is changing it comes back here when it is done. */
	if (q->rma && q->rma->is_changing)
		return;
	if (!__atomic_load_n(&q->task.ended, __ATOMIC_RELAXED)) {
		if (judge(q, &refusal) < 0) {
			q->refusal = strdup(refusal.message);
			worker_end(q->worker->worker, &q->task, EACCES);
		} else if (queue_direction(q) == TX) {
			worker_restrict(q->worker->worker, &q->task, allowed, send_rate(q));
		}
	}
	if (q->rma && __atomic_load_n(&q->task.ended, __ATOMIC_RELAXED))
		tenant_sweep(q->tenant);
}

const char *queue_why_ended(const struct queue *q, int code)
{
	if (code == EACCES)
		return q->refusal ? q->refusal : "policy forbids it";
	return code == EPROTO ? "the tenant damaged the ring" : "the device failed";
}

void queue_refresh(struct queue *q)
{
	if (!q->rma && q->device->device.driver->refresh)
		q->device->device.driver->refresh(&q->task.channel);
}

void queue_unlist(struct queue *q)
{
	queue_refresh(q);
	list_remove(&q->link);
	list_append(&q->device->closing, &q->link);
}

void queue_free(struct queue *q)
{
	const struct counters *counters = &queue_ring(q)->counters;

	counters_add(&q->device->closed[queue_kind(q)], counters);
	if (!q->rma)
		counters_add(&q->tenant->live->closed[queue_direction(q)], counters);
	tenant_charge_kept(q->tenant, -KEPT_A_QUEUE);
	tenant_charge(q->tenant, RULE_QUEUES, -1);
	queue_refund_memory(q);
	q->worker->queues--;
	q->device->queues--;
	if (!sibling_share(q))
		free(q->task.share);
	list_remove(&q->link);
	list_remove(&q->tenant_link);
	discard(q);
}
