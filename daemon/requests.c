#include "daemon/requests.h"

#include <inttypes.h>

#include "common/text.h"
#include "daemon/region.h"

#define MAX_QUEUES 1024 /* a tenant */
#define MAX_REGIONS 1024

/* A handler either sees to the reply and returns 0, or returns an error to be the reply. */

static int hello(struct tenant *t, const Gpudx__V1__Hello *request, struct error *error)
{
	Gpudx__V1__Id body = GPUDX__V1__ID__INIT;

	if (t->id)
		return fail(error, EALREADY, "this connection has said hello already");
	if (request->name.len)
		text_printable(t->name, sizeof(t->name), request->name.data, request->name.len);
	body.id = t->id = ++t->daemon->last_tenant;
	list_append(&t->daemon->tenants, &t->link);
	tenant_reply(t, &REPLY(WELCOME, welcome, &body), NULL);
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

static int start_queue(struct tenant *t)
{
	int r = queue_start(t->job.queue, t->peer.uid, &t->job.error);

	if (r < 0)
		queue_stop(t->job.queue, -r);
	return r;
}

static void queue_started(struct tenant *t)
{
	Gpudx__V1__OpenedQueue body = GPUDX__V1__OPENED_QUEUE__INIT;
	Gpudx__V1__RingLayout layout = GPUDX__V1__RING_LAYOUT__INIT;
	struct queue *q = t->job.queue;
	const struct ring_geometry *g = &queue_ring(q)->geometry;
	autoclose int bell = take_fd(&q->tenant_bell);
	struct queue_report report;

	if (t->job.result < 0) {
		queue_free(q);
		tenant_reply_error(t, &t->job.error);
		return;
	}
	q->id = ++t->daemon->last_queue;
	q->tenant = t;
	list_append(&t->daemon->queues, &q->link);
	list_append(&t->queues, &q->tenant_link);
	t->usage.queues++;
	t->usage.host_bytes += g->size;

	layout.size = g->size;
	layout.slot_bits = g->slot_bits;
	layout.stride = g->stride;
	layout.max_packet = g->max_packet;
	layout.first_seq = RING_FIRST_SEQ;
	layout.words = g->words;
	layout.meta = g->meta;
	layout.done = g->done;
	layout.data = g->data;
	body.ring = &layout;
	body.queue = report_queue(q, &report);
	tenant_reply(t, &REPLY(OPENED_QUEUE, opened_queue, &body),
		     &(struct wire_fds){ { q->memfd, bell }, 2 });
}

static int open_queue(struct tenant *t, const Gpudx__V1__OpenQueue *request, struct error *error)
{
	struct queue *from = request->from ? find_queue(t, request->from, error) : NULL;
	int r;

	if (request->from && !from)
		return error_result(error);
	if (t->usage.queues >= MAX_QUEUES)
		return fail(error, EDQUOT, "a tenant has at most %d queues", MAX_QUEUES);
	r = queue_new(t->daemon, request, from, &t->job.queue, error);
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

static int stop_queue(struct tenant *t)
{
	queue_stop(t->job.queue, ECANCELED);
	return 0;
}

static void queue_stopped(struct tenant *t)
{
	t->usage.queues--;
	t->usage.host_bytes -= queue_ring(t->job.queue)->geometry.size;
	queue_free(t->job.queue);
	tenant_reply_done(t);
}

static int close_queue(struct tenant *t, uint64_t id, struct error *error)
{
	t->job.queue = find_queue(t, id, error);
	if (!t->job.queue)
		return error_result(error);
	list_remove(&t->job.queue->tenant_link);
	queue_unlist(t->job.queue);
	tenant_start_job(t, stop_queue, queue_stopped);
	return 0;
}

static uint64_t *bytes_like(struct tenant *t, const struct region *region)
{
	return region->gpu ? &t->usage.gpu_bytes : &t->usage.host_bytes;
}

static int make_region(struct tenant *t)
{
	return region_create(t->request->create_region, &t->job.region, &t->job.error);
}

static void region_made(struct tenant *t)
{
	Gpudx__V1__Region body = GPUDX__V1__REGION__INIT;
	struct region *region = t->job.region;

	if (t->job.result < 0) {
		tenant_reply_error(t, &t->job.error);
		return;
	}
	body.id = region->id = ++t->daemon->last_region;
	body.size = region->size;
	list_append(&t->regions, &region->link);
	t->usage.regions++;
	*bytes_like(t, region) += region->size;
	tenant_reply(t, &REPLY(REGION, region, &body), &(struct wire_fds){ { region->fd }, 1 });
}

static int create_region(struct tenant *t, struct error *error)
{
	if (t->usage.regions >= MAX_REGIONS)
		return fail(error, EDQUOT, "a tenant has at most %d regions", MAX_REGIONS);
	tenant_start_job(t, make_region, region_made);
	return 0;
}

static int free_region(struct tenant *t)
{
	region_free(t->job.region);
	return 0;
}

static int destroy_region(struct tenant *t, uint64_t id, struct error *error)
{
	list_for_each(struct region, region, &t->regions, link) {
		if (region->id != id)
			continue;
		list_remove(&region->link);
		t->usage.regions--;
		*bytes_like(t, region) -= region->size;
		t->job.region = region;
		tenant_start_job(t, free_region, tenant_reply_done);
		return 0;
	}
	return fail(error, ENOENT, "this tenant has no region %" PRIu64, id);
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
	if (!t->id && (request->kind_case == GPUDX__V1__REQUEST__KIND_OPEN_QUEUE ||
		       request->kind_case == GPUDX__V1__REQUEST__KIND_CREATE_REGION))
		return fail(error, ENOTCONN, "say hello before asking for queues or regions");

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
	case GPUDX__V1__REQUEST__KIND_EVICT:
		return evict(t, request->evict->id, error);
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
