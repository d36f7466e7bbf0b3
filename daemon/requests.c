#include "daemon/requests.h"

#include <inttypes.h>

#include "common/text.h"
#include "daemon/region.h"
#include "daemon/reload.h"
#include "daemon/rma/rma.h"

/* A handler either sees to the reply and returns 0, or returns an error to be the reply. */

static void welcome(struct tenant *t)
{
	Gpudx__V1__Welcome body = GPUDX__V1__WELCOME__INIT;

	body.tenant = t->id;
	tenant_reply(t, &REPLY(WELCOME, welcome, &body), NULL);
}

static int keep_tenant(struct tenant *t)
{
	Gpudx__State__Tenant facts = GPUDX__STATE__TENANT__INIT;
	struct error *error = &t->job.error;
	int r = record_new(&t->record, sizeof(*t->live), error);

	facts.name = t->name;
	facts.since_ns = t->since;
	if (!r) {
		*(struct tenant_live *)t->record.live = t->unrecorded;
		r = fdstore_put(&t->kept_connection, KEPT_CONNECTION, t->id, t->fd, error);
	}
	if (!r)
		r = record_keep(&t->record, KEPT_TENANT, t->id, &facts.base, error);
	if (r) {
		record_free(&t->record);
		fdstore_forget(&t->kept_connection);
	}
	return r;
}

static void tenant_kept(struct tenant *t)
{
	if (t->job.result < 0) {
		t->id = 0;
		tenant_reply_error(t, &t->job.error);
		return;
	}
	t->live = t->record.live;
	if (!t->dropped)
		list_insert_by_id(&t->daemon->tenants, t, link);
	welcome(t);
}

static int hello(struct tenant *t, const Gpudx__V1__Hello *request, struct error *error)
{
	if (t->id && !t->may_repeat)
		return fail(error, EALREADY, "this connection has said hello already");
	if (t->id) {
		welcome(t);
		return 0;
	}
	if (tenant_may_keep(t, 0, error) < 0)
		return error_result(error);
	if (request->name.len)
		text_printable(t->name, sizeof(t->name), request->name.data, request->name.len);
	t->id = ++t->daemon->live->last_tenant;
	tenant_start_job(t, keep_tenant, tenant_kept);
	return 0;
}

static struct queue *find_queue(struct tenant *t, uint64_t id, struct error *error)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		if (q->id == id)
			return q;
	error_set(error, ENOENT, "this tenant has no queue %" PRIu64, id);
	return NULL;
}

static int stop_queue(struct tenant *t)
{
	queue_stop(t->job.queue, ECANCELED);
	fdstore_settle();
	return 0;
}

static int start_queue(struct tenant *t)
{
	int r = queue_start(t->job.queue, &t->job.error);

	if (r < 0)
		stop_queue(t);
	return r;
}

static void reply_with_ring(struct tenant *t, const struct queue *q, Gpudx__V1__OpenedQueue body,
			    int bell)
{
	Gpudx__V1__RingLayout layout = GPUDX__V1__RING_LAYOUT__INIT;
	const struct ring_geometry *g = &q->task.channel.ring.geometry;

	layout.size = g->size;
	layout.slot_bits = g->slot_bits;
	layout.stride = g->stride;
	layout.max_packet = g->max_packet;
	layout.first_seq = RING_FIRST_SEQ;
	layout.words = g->words;
	layout.meta = g->meta;
	layout.done = g->done;
	layout.data = g->data;
	layout.gpu_data_bytes = q->gpu.bytes;
	body.ring = &layout;
	tenant_reply(t, &REPLY(OPENED_QUEUE, opened_queue, &body),
		     &(struct wire_fds){ { q->memfd, bell, q->gpu.fd }, q->gpu.bytes ? 3 : 2 });
}

static void reply_with_channels(struct tenant *t, const struct queue *q,
				Gpudx__V1__OpenedQueue body, int bell)
{
	Gpudx__V1__RmaLayout layout = GPUDX__V1__RMA_LAYOUT__INIT;
	const struct rma *rma = q->rma;
	const struct proxy *p = &rma->core.proxy;

	layout.size = q->task.channel.ring.geometry.size;
	layout.flags = (p->has_payloads ? GPUDX_RMA_HAS_PAYLOADS | GPUDX_RMA_HAS_MAILBOX : 0) |
		       (rma->core.maps_peers ? GPUDX_RMA_MAPS_PEERS : 0) | raw_flags(rma);
	layout.bells = rma->raw.bells_offset;
	layout.channels = p->channel_count;
	layout.slot_bits = p->slot_bits;
	layout.channel_bytes = proxy_channel_bytes(p->slot_bits, p->has_payloads);
	layout.state = rma->state_offset;
	layout.gpu_state_bytes = rma->gpu_state_bytes;
	layout.peer_timeout_ns = rma->core.peer_timeout_ns;
	body.rma = &layout;
	tenant_reply(t, &REPLY(OPENED_QUEUE, opened_queue, &body),
		     &(struct wire_fds){ { q->memfd, bell, rma->gpu_state_fd },
					 q->task.silent ? 3 : 2 });
}

static void queue_started(struct tenant *t)
{
	Gpudx__V1__OpenedQueue body = GPUDX__V1__OPENED_QUEUE__INIT;
	struct queue *q = t->job.queue;
	autoclose int bell = take_fd(&q->tenant_bell);
	struct queue_report report;

	if (t->job.result < 0) {
		queue_free(q);
		tenant_reply_error(t, &t->job.error);
		return;
	}
	queue_list(q);
	if (t->job.reloads != t->daemon->reload_applied)
		queue_apply_policy(q);
	body.queue = report_queue(q, &report);
	(q->rma ? reply_with_channels : reply_with_ring)(t, q, body, bell);
}

static int open_queue(struct tenant *t, const Gpudx__V1__OpenQueue *request, struct error *error)
{
	struct queue *from = request->from ? find_queue(t, request->from, error) : NULL;
	int r;

	if (request->from && !from)
		return error_result(error);
	r = queue_new(t, from, &t->job.queue, error);
	if (r == 0)
		tenant_start_job(t, start_queue, queue_started);
	return r;
}

static int get_queue(struct tenant *t, uint64_t id, struct error *error)
{
	struct queue *q = find_queue(t, id, error);
	struct queue_report report;

	if (!q)
		return error_result(error);
	tenant_reply(t, &REPLY(QUEUE, queue, report_queue(q, &report)), NULL);
	return 0;
}

static int call_rma(struct tenant *t, uint64_t id, struct error *error)
{
	struct queue *q = find_queue(t, id, error);

	return q ? rma_request(t, q, error) : error_result(error);
}

/* After closing or destroying: that was the request, or made way for it. */
static void go_on(struct tenant *t)
{
	Gpudx__V1__Request__KindCase kind = t->request->kind_case;

	if (t->dropped || kind == GPUDX__V1__REQUEST__KIND_CLOSE_QUEUE ||
	    kind == GPUDX__V1__REQUEST__KIND_DESTROY_REGION)
		tenant_reply_done(t);
	else
		request_handle(t);
}

static void queue_stopped(struct tenant *t)
{
	queue_free(t->job.queue);
	go_on(t);
}

static int close_queue(struct tenant *t, uint64_t id, struct error *error)
{
	t->job.queue = find_queue(t, id, error);
	if (!t->job.queue)
		return error_result(error);
	queue_unlist(t->job.queue);
	tenant_start_job(t, stop_queue, queue_stopped);
	return 0;
}

static int release_region(struct tenant *t)
{
	rma_drop_region(t->job.region);
	region_release(t->job.region);
	return 0;
}

static int make_region(struct tenant *t)
{
	int r = region_allocate(t->job.region, &t->job.error);

	if (r < 0)
		release_region(t);
	return r;
}

static void region_made(struct tenant *t)
{
	Gpudx__V1__Region body = GPUDX__V1__REGION__INIT;
	struct region *region = t->job.region;

	if (t->job.result < 0) {
		region_free(region);
		tenant_reply_error(t, &t->job.error);
		return;
	}
	region_list(region);
	body.id = region->id;
	body.size = region->size;
	tenant_reply(t, &REPLY(REGION, region, &body), &(struct wire_fds){ { region->fd }, 1 });
}

static int create_region(struct tenant *t, struct error *error)
{
	int r = region_new(t, &t->job.region, error);

	if (r == 0)
		tenant_start_job(t, make_region, region_made);
	return r;
}

static void region_released(struct tenant *t)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		if (q->rma)
			rma_charge(q->rma);
	region_free(t->job.region);
	go_on(t);
}

static int destroy_region(struct tenant *t, uint64_t id, struct error *error)
{
	t->job.region = region_find(t, id, error);
	if (!t->job.region)
		return error_result(error);
	tenant_start_job(t, release_region, region_released);
	return 0;
}

/* If the last daemon made something for this request and died before replying, that goes first. */
static bool undo_first_try(struct tenant *t, struct error *error)
{
	list_for_each(struct queue, q, &t->queues, tenant_link)
		if (q->serial == t->request->serial)
			return close_queue(t, q->id, error) == 0;
	list_for_each(struct region, region, &t->regions, link)
		if (region->serial == t->request->serial)
			return destroy_region(t, region->id, error) == 0;
	return false;
}

static int reload(struct tenant *t, struct error *error)
{
	if (!t->policy.administrator)
		return fail(error, EACCES, "only root and the daemon's own user may reload it");
	reload_start(t->daemon, t);
	return 0;
}

static int evict(struct tenant *t, uint64_t id, struct error *error)
{
	if (id && id == t->id)
		return fail(error, EINVAL, "a tenant cannot evict itself: close the connection");
	list_for_each(struct tenant, victim, &t->daemon->tenants, link) {
		if (victim->id != id || !tenant_may_manage(t, victim))
			continue;
		/* The reply waits until its ports are free. */
		uv_poll_stop(&t->readable);
		victim->evictor = t;
		tenant_drop(victim, ECONNABORTED, "evicted by uid %u", t->peer.uid);
		return 0;
	}
	return fail(error, ENOENT, "there is no tenant %" PRIu64 ": see 'gpudxctl tenants'", id);
}

static int dispatch(struct tenant *t, const Gpudx__V1__Request *request, struct error *error)
{
	bool makes = request->kind_case == GPUDX__V1__REQUEST__KIND_OPEN_QUEUE ||
		     request->kind_case == GPUDX__V1__REQUEST__KIND_CREATE_REGION;

	if (makes && !t->id)
		return fail(error, ENOTCONN, "say hello before asking for queues or regions");
	if (makes && t->may_repeat && undo_first_try(t, error))
		return 0;

	switch (request->kind_case) {
	case GPUDX__V1__REQUEST__KIND_HELLO:
		return hello(t, request->hello, error);
	case GPUDX__V1__REQUEST__KIND_OPEN_QUEUE:
		return open_queue(t, request->open_queue, error);
	case GPUDX__V1__REQUEST__KIND_GET_QUEUE:
		return get_queue(t, request->get_queue->id, error);
	case GPUDX__V1__REQUEST__KIND_CLOSE_QUEUE:
		return close_queue(t, request->close_queue->id, error);
	case GPUDX__V1__REQUEST__KIND_CREATE_REGION:
		return create_region(t, error);
	case GPUDX__V1__REQUEST__KIND_DESTROY_REGION:
		return destroy_region(t, request->destroy_region->id, error);
	case GPUDX__V1__REQUEST__KIND_RMA_CALL:
		return call_rma(t, request->rma_call->queue, error);
	case GPUDX__V1__REQUEST__KIND_EVICT:
		return evict(t, request->evict->id, error);
	case GPUDX__V1__REQUEST__KIND_RELOAD:
		return reload(t, error);
	case GPUDX__V1__REQUEST__KIND_GET_STATUS:
		report_status(t);
		return 0;
	case GPUDX__V1__REQUEST__KIND_LIST_DEVICES:
		report_devices(t);
		return 0;
	case GPUDX__V1__REQUEST__KIND_LIST_TENANTS:
		report_tenants(t, request->list_tenants->after);
		return 0;
	case GPUDX__V1__REQUEST__KIND_LIST_QUEUES:
		report_queues(t, request->list_queues->after);
		return 0;
	default:
		return fail(error, EOPNOTSUPP,
			    "gpudxd " GPUDX_VERSION " does not know this request");
	}
}

void request_handle(struct tenant *t)
{
	struct error error;

	if (dispatch(t, t->request, &error) < 0)
		tenant_reply_error(t, &error);
}
