/* The control calls of <gpudx/rma.h>: a request each, and the mappings kept in step. */
#include <string.h>

#include "client/rma/memory.h"
#include "client/rma/raw.h"
#include "common/shm.h"

static void unlock(struct gpudx_tenant **t)
{
	if (*t)
		pthread_mutex_unlock(&(*t)->rma_lock);
}

static int check(const struct gpudx_queue *q)
{
	return q->rma ? 0
		      : fail(last_error(), EINVAL,
			     "this queue carries packets: open one with gpudx_rma_open()");
}

static struct gpudx_tenant *lock(struct gpudx_queue *q)
{
	if (check(q) < 0)
		return NULL;
	pthread_mutex_lock(&q->tenant->rma_lock);
	return q->tenant;
}

/* Until the end of the block; or returns, for a packet queue. */
#define LOCK_OR_RETURN(q)                                                                          \
	__attribute__((cleanup(unlock))) struct gpudx_tenant *locked = lock(q);                    \
	if (!locked)                                                                               \
	return -EINVAL

static int ending_of(const struct gpudx_queue *q)
{
	return -(int)gpudx_sys_load32(&q->rma->host.header->status);
}

static ProtobufCBinaryData bytes_of(const struct gpudx_blob *blob)
{
	return (ProtobufCBinaryData){ sizeof(*blob), (uint8_t *)blob };
}

int rma_ask(struct gpudx_queue *q, Gpudx__V1__RmaCall *body, Gpudx__V1__Reply **ret,
	    struct wire_fds *fds)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	int r;

	body->queue = q->opened->opened_queue->queue->id;
	request.kind_case = GPUDX__V1__REQUEST__KIND_RMA_CALL;
	request.rma_call = body;
	r = tenant_call(q->tenant, &request, GPUDX__V1__REPLY__KIND_RMA_RESULT, ret, fds);
	/* The daemon that is there now never had the queue. */
	return r == -ENOENT && ending_of(q) == -ENETRESET ? fail_with_status(-ENETRESET) : r;
}

void rma_note_path(struct gpudx_queue *q, const Gpudx__V1__RmaResult *result)
{
	queue_note_path(q, result->direct ? "direct" : "staged", result->doorbell, result->why);
}

static int take_blob(const Gpudx__V1__Reply *reply, struct gpudx_blob *ret)
{
	if (reply->rma_result->blob.len != sizeof(*ret))
		return fail(last_error(), EPROTO, "the daemon sent a blob of the wrong size");
	memcpy(ret, reply->rma_result->blob.data, sizeof(*ret));
	return 0;
}

int gpudx_rma_offer(struct gpudx_queue *q, uint32_t *ret_peer, struct gpudx_blob *ret_address)
{
	autoreply Gpudx__V1__Reply *reply = NULL;
	int r = check(q);

	if (r == 0)
		r = rma_ask(q, RMA_CALL(OFFER), &reply, NULL);
	if (r == 0)
		r = take_blob(reply, ret_address);
	if (r == 0)
		*ret_peer = reply->rma_result->peer;
	return r;
}

int gpudx_rma_connect(struct gpudx_queue *q, uint32_t peer, const struct gpudx_blob *address)
{
	int r;
	LOCK_OR_RETURN(q);

	r = rma_ask(q, RMA_CALL(CONNECT, .peer = peer, .blob = bytes_of(address)), NULL, NULL);
	return r ? r : raw_connect(q, peer);
}

int gpudx_rma_disconnect(struct gpudx_queue *q, uint32_t peer)
{
	int r;
	LOCK_OR_RETURN(q);

	r = rma_ask(q, RMA_CALL(DISCONNECT, .peer = peer), NULL, NULL);
	rma_forget_peer(q, peer);
	if (r == 0)
		raw_disconnect(q, peer);
	return r;
}

static int drop(struct gpudx_queue *q, gpudx_place place)
{
	int r = rma_ask(q, RMA_CALL(DROP, .place = place), NULL, NULL);

	rma_forget_place(q, place);
	return r;
}

int gpudx_rma_drop(struct gpudx_queue *q, gpudx_place place)
{
	LOCK_OR_RETURN(q);

	return drop(q, place);
}

/* Returns the latest failure again. */
static int undo(struct gpudx_queue *q, gpudx_place place)
{
	struct error cause = *last_error();

	drop(q, place);
	*last_error() = cause;
	return error_result(&cause);
}

int gpudx_rma_attach(struct gpudx_queue *q, struct gpudx_region *region, gpudx_place *ret)
{
	autoreply Gpudx__V1__Reply *reply = NULL;
	int r;
	LOCK_OR_RETURN(q);

	if (region->tenant != q->tenant)
		return fail(last_error(), EINVAL,
			    "the region and the queue have different tenants");
	/* Here, so that the pages are on this process's account and not on the daemon's. */
	r = region->on_gpu ? 0 : shm_populate(region->data, region->size, last_error());
	if (r == 0)
		r = rma_ask(q, RMA_CALL(ATTACH, .region = region->id, .size = region->asked_size),
			    &reply, NULL);
	if (r)
		return r;
	if (rma_reach_region(q, reply->rma_result->place, region, last_error()) < 0)
		return undo(q, reply->rma_result->place);
	if (region->on_gpu)
		rma_note_path(q, reply->rma_result);
	*ret = reply->rma_result->place;
	return 0;
}

int gpudx_rma_export(struct gpudx_queue *q, gpudx_place attached, uint32_t peer, uint32_t rights,
		     struct gpudx_blob *ret_key, gpudx_place *ret_export)
{
	autoreply Gpudx__V1__Reply *reply = NULL;
	int r = check(q);

	if (r == 0)
		r = rma_ask(q, RMA_CALL(EXPORT, .place = attached, .peer = peer, .rights = rights),
			    &reply, NULL);
	if (r == 0)
		r = take_blob(reply, ret_key);
	if (r == 0 && ret_export)
		*ret_export = reply->rma_result->place;
	return r;
}

int gpudx_rma_import(struct gpudx_queue *q, uint32_t peer, const struct gpudx_blob *key,
		     gpudx_place *ret)
{
	autoreply Gpudx__V1__Reply *reply = NULL;
	autofds struct wire_fds fds = { 0 };
	struct error unmapped;
	gpudx_place place;
	int r;
	LOCK_OR_RETURN(q);

	r = rma_ask(q, RMA_CALL(IMPORT, .peer = peer, .blob = bytes_of(key)), &reply, &fds);
	if (r)
		return r;
	place = reply->rma_result->place;
	/* What cannot be mapped, as on a GPU that ours does not reach, goes through the daemon. */
	if (fds.count == 1 &&
	    rma_reach_import(q, peer, reply->rma_result, fds.fd[0], &unmapped) < 0)
		rma_forget_place(q, place);
	else if (fds.count == 1 && rma_ask(q, RMA_CALL(MAPPED, .place = place), NULL, NULL) < 0)
		return undo(q, place);
	*ret = place;
	return 0;
}

int gpudx_rma_status(struct gpudx_queue *q)
{
	autoreply Gpudx__V1__Reply *reply = NULL;
	const Gpudx__V1__Error *cause = NULL;
	int status;

	if (check(q) < 0)
		return -EINVAL;
	status = ending_of(q);
	if (!status)
		status = -(int)gpudx_sys_load32(&q->rma->host.header->fault);
	if (!status)
		return 0;
	if (queue_ask(q, &reply) == 0 && reply->queue->rma)
		cause = reply->queue->ended ? reply->queue->ended : reply->queue->rma->fault;
	if (!cause || (int)cause->code != -status)
		return fail_with_status(status);
	return fail(last_error(), -status, "%s", cause->message);
}

/* The daemon never waits for a tenant, so we ask again. */
static int call_until_idle(struct gpudx_queue *q, Gpudx__V1__RmaCall *body, uint64_t timeout_ns,
			   Gpudx__V1__Reply **ret)
{
	uint64_t deadline = gpudx_now() + timeout_ns;

	for (uint64_t nap = GPUDX_MS / 10;; nap = MIN(2 * nap, 20 * GPUDX_MS)) {
		int r = rma_ask(q, body, ret, NULL);

		if (r != -EAGAIN || gpudx_now() > deadline)
			return r;
		nanosleep(&(struct timespec){ .tv_nsec = (long)nap }, NULL);
	}
}

int gpudx_rma_recover(struct gpudx_queue *q, uint32_t *ret_peer)
{
	autoreply Gpudx__V1__Reply *reply = NULL;
	uint64_t patience;
	int r;

	if (check(q) < 0)
		return -EINVAL;
	if (ending_of(q))
		return fail_with_status(ending_of(q));
	patience = 2 * q->opened->opened_queue->rma->peer_timeout_ns + GPUDX_SECOND;
	r = raw_settle(q, patience, last_error());
	if (r == 0)
		r = call_until_idle(q, RMA_CALL(RECOVER), patience, &reply);
	if (r == 0)
		r = rma_reset(q, last_error());
	if (r == 0 && ret_peer)
		*ret_peer = reply->rma_result->peer;
	return r;
}

void rma_drain(struct gpudx_queue *q)
{
	if (!ending_of(q))
		raw_settle(q, GPUDX_SECOND, last_error());
	call_until_idle(q, RMA_CALL(SETTLE), GPUDX_SECOND, NULL);
}

int rma_check_version(uint32_t version)
{
	if (version - 1 < GPUDX_RMA_DESCRIPTOR_VERSION)
		return 0;
	return fail(last_error(), EPROTONOSUPPORT,
		    "libgpudx " GPUDX_VERSION " has descriptor versions 1 to %d, not %u",
		    GPUDX_RMA_DESCRIPTOR_VERSION, version);
}

/* Both versions have the same members. */
int gpudx_rma_get_descriptor(const struct gpudx_queue *q, uint32_t version,
			     struct gpudx_rma_descriptor *ret)
{
	if (check(q) < 0 || rma_check_version(version) < 0 || queue_check_for_kernels(q) < 0)
		return error_result(last_error());
	*ret = q->rma->gpu;
	ret->version = version;
	return 0;
}
