/* An RMA queue's control calls: checked on the control thread, and carried out in a job. */
#include "daemon/requests.h"

#include <inttypes.h>

#include "daemon/rma/blob.h"
#include "daemon/rma/loans.h"
#include "daemon/rma/raw_report.h"

struct rma_call {
	struct tenant *tenant;
	struct rma *rma;
	const Gpudx__V1__RmaCall *request;
	const struct call_kind *kind;

	/* What the checks found. */
	struct rma_peer *peer;
	struct rma_window *window;
	struct region *region;
	struct rma_contact contact;
	struct rma_key key;

	Gpudx__V1__RmaResult result;
	struct gpudx_blob blob;
	struct loaned loaned;
	struct raw_report *set;
	int area_fd; /* not ours */
};

static const char *driver_of(const struct rma_call *c)
{
	return c->rma->queue->device->device.driver->name;
}

static int find_peer(struct rma_call *c, struct error *error)
{
	uint32_t peer = c->request->peer;

	if (peer >= c->rma->core.peer_count || !c->rma->core.peers[peer].is_in_use)
		return fail(error, ENOENT, "this queue has no peer %u", peer);
	c->peer = &c->rma->core.peers[peer];
	return 0;
}

static int find_connected_peer(struct rma_call *c, struct error *error)
{
	if (find_peer(c, error) < 0)
		return error_result(error);
	if (!c->peer->is_connected)
		return fail(error, ENOTCONN, "connect peer %u before swapping keys with it",
			    c->request->peer);
	return 0;
}

static int find_window(struct rma_call *c, struct error *error)
{
	uint64_t place = c->request->place;

	c->window = &c->rma->core.windows[GPUDX_PLACE_INDEX(place)];
	if (GPUDX_PLACE_INDEX(place) >= c->rma->handles.fresh || !c->window->uses ||
	    c->window->place != place)
		return fail(error, EBADF,
			    "%#" PRIx64 " is not the first byte of an attachment, export or import "
			    "of this queue",
			    place);
	return 0;
}

static int check_handle_room(struct rma_call *c, struct error *error)
{
	if (c->rma->handles.used == GPUDX_RMA_MAX_HANDLES)
		return fail(error, EDQUOT,
			    "a queue has at most %d attachments, exports and imports",
			    GPUDX_RMA_MAX_HANDLES);
	return tenant_may_take(c->tenant, RULE_HOST_MEMORY, RMA_HANDLE_BYTES, error);
}

static void give_blob(struct rma_call *c)
{
	c->result.blob = (ProtobufCBinaryData){ sizeof(c->blob), c->blob.bytes };
}

static int check_offer(struct rma_call *c, struct error *error)
{
	if (c->rma->peers.used == GPUDX_RMA_MAX_PEERS)
		return fail(error, EDQUOT, "a queue has at most %d peers", GPUDX_RMA_MAX_PEERS);
	return tenant_may_take(c->tenant, RULE_HOST_MEMORY, c->rma->cost.peer_bytes, error);
}

static int run_offer(struct rma_call *c, struct error *error)
{
	if (rma_offer(c->rma, &c->result.peer, error) < 0)
		return error_result(error);
	blob_write_address(&c->blob, driver_of(c), &c->rma->core.peers[c->result.peer].ours);
	give_blob(c);
	return 0;
}

static int check_connect(struct rma_call *c, struct error *error)
{
	const ProtobufCBinaryData *blob = &c->request->blob;

	if (find_peer(c, error) < 0)
		return error_result(error);
	if (c->peer->is_connected)
		return fail(error, EISCONN, "peer %u is connected already: offer a new one",
			    c->request->peer);
	if (blob_read_address(blob->data, blob->len, driver_of(c), &c->contact, error) < 0)
		return error_result(error);
	return rma_judge_peer(c->rma, c->request->peer, &c->contact.host, error);
}

static int run_connect(struct rma_call *c, struct error *error)
{
	return rma_connect(c->rma, c->request->peer, &c->contact, error);
}

static int run_disconnect(struct rma_call *c, struct error *error)
{
	(void)error;
	rma_disconnect(c->rma, c->request->peer, true);
	return 0;
}

static int check_attach(struct rma_call *c, struct error *error)
{
	c->region = region_find(c->tenant, c->request->region, error);
	if (!c->region)
		return error_result(error);
	if (c->request->size - 1 >= c->region->size)
		return fail(error, EINVAL, "the region has 1 to %" PRIu64 " bytes to attach",
			    c->region->size);
	return check_handle_room(c, error);
}

static int run_attach(struct rma_call *c, struct error *error)
{
	if (rma_attach(c->rma, c->region, c->request->size, &c->window, error) < 0) {
		region_unmap_if_unused(c->region);
		return error_result(error);
	}
	c->result.place = c->window->place;
	return 0;
}

static int check_export(struct rma_call *c, struct error *error)
{
	if (find_window(c, error) < 0 || find_connected_peer(c, error) < 0)
		return error_result(error);
	if (c->window->uses != USE_LOCAL)
		return fail(error, EBADF, "only an attachment can be exported");
	if (c->request->rights - 1 >= GPUDX_RMA_ALL)
		return fail(error, EINVAL, "%#x is not one or more of enum gpudx_rma_rights",
			    c->request->rights);
	return check_handle_room(c, error);
}

static int run_export(struct rma_call *c, struct error *error)
{
	if (rma_export(c->rma, c->window, c->request->peer, c->request->rights, &c->key, error) < 0)
		return error_result(error);
	c->result.place = c->key.place;
	blob_write_key(&c->blob, driver_of(c), c->peer, &c->key);
	give_blob(c);
	return 0;
}

static int check_import(struct rma_call *c, struct error *error)
{
	const ProtobufCBinaryData *blob = &c->request->blob;

	if (find_connected_peer(c, error) < 0 ||
	    blob_read_key(blob->data, blob->len, driver_of(c), c->peer, &c->key, error) < 0)
		return error_result(error);
	return check_handle_room(c, error);
}

static int run_import(struct rma_call *c, struct error *error)
{
	if (rma_import(c->rma, c->request->peer, &c->key, &c->window, error) < 0)
		return error_result(error);
	c->result.place = c->window->place;
	if (c->rma->core.maps_peers && c->key.rights == GPUDX_RMA_ALL &&
	    loan_take(rma_handle(c->rma, c->window), &c->key, &c->loaned)) {
		c->result.map_bytes = c->loaned.bytes;
		c->result.memory =
			c->loaned.is_on_gpu ? GPUDX__V1__MEMORY__GPU : GPUDX__V1__MEMORY__HOST;
		c->result.other_gpu = c->loaned.is_on_other_gpu;
	}
	return 0;
}

static int check_mapped(struct rma_call *c, struct error *error)
{
	if (find_window(c, error) < 0)
		return error_result(error);
	return c->window->uses == GPUDX_RMA_ALL
		       ? 0
		       : fail(error, EBADF, "only an import with all rights is mapped");
}

static int run_mapped(struct rma_call *c, struct error *error)
{
	(void)error;
	loan_begin(rma_handle(c->rma, c->window));
	return 0;
}

static int run_drop(struct rma_call *c, struct error *error)
{
	(void)error;
	rma_drop(rma_handle(c->rma, c->window));
	return 0;
}

static int run_settle(struct rma_call *c, struct error *error)
{
	return rma_settle(c->rma, error);
}

static int run_recover(struct rma_call *c, struct error *error)
{
	return rma_recover(c->rma, &c->result.peer, error);
}

static int check_set(struct rma_call *c, struct error *error)
{
	if (!raw_is_on(c->rma))
		return fail(error, EPERM, "this queue has no raw queues");
	return raw_has_common_set(c->rma) ? 0 : find_connected_peer(c, error);
}

static int run_get_set(struct rma_call *c, struct error *error)
{
	struct raw_set set = raw_set_of(c->rma, c->request->peer);

	c->set = raw_report(&set);
	if (!c->set)
		return fail(error, ENOMEM, "the daemon is out of memory");
	c->result.set = &c->set->message;
	c->result.set->may_relay = raw_may_relay(c->rma);
	return 0;
}

static int run_get_area(struct rma_call *c, struct error *error)
{
	struct raw_set set = raw_set_of(c->rma, c->request->peer);

	if (c->request->area - 1 >= set.area_count)
		return fail(error, ENOENT, "the set has no area %u", c->request->area);
	c->area_fd = raw_area_fd(&set.areas[c->request->area - 1]);
	return 0;
}

static int run_use_set(struct rma_call *c, struct error *error)
{
	const Gpudx__V1__RmaCall *r = c->request;

	return raw_use_set(c->rma, r->peer, r->first, r->relayed ? r->why : NULL, error);
}

static int run_skip_set(struct rma_call *c, struct error *error)
{
	(void)error;
	raw_skip_set(c->rma, c->request->why);
	return 0;
}

#define CALL(name) GPUDX__V1__RMA_CALL__KIND__##name

static const struct call_kind {
	int (*check)(struct rma_call *c, struct error *error);
	int (*run)(struct rma_call *c, struct error *error);
	bool even_if_ended;
} kinds[] = {
	[CALL(OFFER)] = { check_offer, run_offer, false },
	[CALL(CONNECT)] = { check_connect, run_connect, false },
	[CALL(DISCONNECT)] = { find_peer, run_disconnect, true },
	[CALL(ATTACH)] = { check_attach, run_attach, false },
	[CALL(EXPORT)] = { check_export, run_export, false },
	[CALL(IMPORT)] = { check_import, run_import, false },
	[CALL(MAPPED)] = { check_mapped, run_mapped, false },
	[CALL(DROP)] = { find_window, run_drop, true },
	[CALL(SETTLE)] = { NULL, run_settle, false },
	[CALL(RECOVER)] = { NULL, run_recover, false },
	[CALL(GET_SET)] = { check_set, run_get_set, false },
	[CALL(GET_AREA)] = { check_set, run_get_area, false },
	[CALL(USE_SET)] = { check_set, run_use_set, false },
	[CALL(SKIP_SET)] = { check_set, run_skip_set, false },
};

static int run(struct tenant *t)
{
	struct rma_call *c = t->job.rma_call;
	int r;

	/* This can take seconds, so the queue runs on meanwhile. */
	if (c->region && region_map(c->region, &t->job.error) < 0)
		return error_result(&t->job.error);
	rma_pause(c->rma);
	r = c->kind->run(c, &t->job.error);
	rma_resume(c->rma);
	return r;
}

static void done(struct tenant *t)
{
	autofree struct rma_call *c = t->job.rma_call;
	autofree struct raw_report *set = c->set;
	autoclose int loaned_fd = c->loaned.fd;
	int fd = MAX(loaned_fd, c->area_fd);

	c->rma->is_changing = false;
	rma_charge(c->rma);
	rma_note_path(c->rma);
	c->result.direct = c->rma->queue->task.channel.direct;
	c->result.doorbell = (char *)doorbell_names[c->rma->doorbell];
	c->result.why = c->rma->why;
	if (t->job.reloads != t->daemon->reload_applied && !t->dropped)
		queue_apply_policy(c->rma->queue);
	if (t->job.result < 0)
		tenant_reply_error(t, &t->job.error);
	else
		tenant_reply(t, &REPLY(RMA_RESULT, rma_result, &c->result),
			     fd >= 0 ? &(struct wire_fds){ { fd }, 1 } : NULL);
}

int rma_request(struct tenant *t, struct queue *q, struct error *error)
{
	struct rma_call call = { .tenant = t,
				 .rma = q->rma,
				 .request = t->request->rma_call,
				 .result = GPUDX__V1__RMA_RESULT__INIT,
				 .loaned.fd = -1,
				 .area_fd = -1 };
	int ended = __atomic_load_n(&q->task.ended, __ATOMIC_RELAXED);

	if (!q->rma)
		return fail(error, EINVAL, "queue %" PRIu64 " carries packets, not RMA", q->id);
	if ((unsigned)call.request->kind >= ARRAY_SIZE(kinds))
		return fail(error, EOPNOTSUPP, "gpudxd " GPUDX_VERSION " does not know this call");
	call.kind = &kinds[call.request->kind];
	if (ended && !(call.kind->even_if_ended && q->rma->is_open))
		return fail(error, ended, "the queue has ended: %s", queue_why_ended(q, ended));
	if (call.kind->check && call.kind->check(&call, error) < 0)
		return error_result(error);

	t->job.rma_call = malloc(sizeof(call));
	if (!t->job.rma_call)
		return fail(error, ENOMEM, "the daemon is out of memory");
	*t->job.rma_call = call;
	q->rma->is_changing = true;
	q->rma->policy = t->policy;
	tenant_start_job(t, run, done);
	return 0;
}
