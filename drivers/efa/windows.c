/* Attachments, exports and imports, as the NIC knows them. An export is a registration. */
#include <endian.h>
#include <stdio.h>

#include <gpudx/detail/sync.h>

#include "drivers/efa/srd.h"

#define HELD_NS GPUDX_SECOND /* for a long operation to finish, when its window is dropped */

static struct reach *add_reach(struct rma_window *w, struct error *error)
{
	w->state = calloc(1, sizeof(struct reach));
	if (!w->state)
		error_set(error, ENOMEM, "the daemon is out of memory");
	return w->state;
}

static void remove_reach(struct rma_window *w)
{
	verbs_deregister(&reach_of(w)->registration);
	verbs_unpin(&reach_of(w)->pinned);
	free(w->state);
	w->state = NULL;
}

void srd_tell_path(struct srd_queue *s, const struct error *why_staged)
{
	const char *first = s->why_no_doorbell, *second = why_staged ? why_staged->message : "";
	char both[sizeof(s->why_no_doorbell) + sizeof(why_staged->message) + 2];

	s->q->is_direct = !why_staged;
	snprintf(both, sizeof(both), "%s%s%s", first, *first && *second ? "; " : "", second);
	snprintf(s->q->why, sizeof(s->q->why), "%.191s", both);
}

static int pin(struct srd_queue *s, const struct rma_window *w, struct error *error)
{
	struct reach *reach = reach_of(w);

	if (verbs_pin(&s->port.verbs, rma_grant_of(s->q, w)->memory, w->size, &reach->pinned,
		      error) < 0)
		return error_result(error);
	/* A kernel could not flush its own gets. */
	if (s->raw && !reach->pinned.needs_flush &&
	    verbs_register_again(&raw_port(s->raw)->verbs, &reach->pinned, IBV_ACCESS_LOCAL_WRITE,
				 &reach->registration, error) < 0) {
		verbs_unpin(&reach->pinned);
		return error_result(error);
	}
	return 0;
}

int window_attach(struct rma_queue *q, struct rma_window *w, struct error *error)
{
	const struct memory *memory = rma_grant_of(q, w)->memory;
	struct reach *reach = add_reach(w, error);
	struct srd_queue *s = q->state;
	struct error why;

	if (!reach)
		return error_result(error);
	reach->is_direct = pin(s, w, &why) == 0;
	if (!reach->is_direct && (memory->host || q->must_be_direct)) {
		remove_reach(w);
		return fail(error, why.code, "%s%s",
			    memory->host ? "" : "the region would be staged, not direct: ",
			    why.message);
	}
	/* The queue is direct until one of its GPU regions has had to be staged. */
	if (!memory->host && !s->has_staged) {
		s->has_staged = !reach->is_direct;
		srd_tell_path(s, reach->is_direct ? NULL : &why);
	}
	if (!reach->is_direct)
		return 0;
	w->address = reach->pinned.local.address;
	reach->key = reach->pinned.local.mr->lkey;
	if (reach->pinned.needs_flush)
		s->flushed_gpu = memory->context;
	return 0;
}

int window_export(struct rma_queue *q, struct rma_window *w, struct rma_key *key,
		  struct error *error)
{
	const struct rma_grant *grant = rma_grant_of(q, w);
	const struct reach *attached = reach_of(proxy_window(&q->proxy, grant->attached));
	unsigned access = (grant->rights & USE_GET ? IBV_ACCESS_REMOTE_READ : 0) |
			  (grant->rights & USE_PUT ? IBV_ACCESS_REMOTE_WRITE : 0);
	const struct srd_queue *s = q->state;
	struct reach *reach = add_reach(w, error);
	struct efa_key ours = { 0 };

	if (!reach)
		return error_result(error);
	if (attached->is_direct && access) {
		if (verbs_register_again(&s->port.verbs, &attached->pinned,
					 access | IBV_ACCESS_LOCAL_WRITE, &reach->registration,
					 error) < 0) {
			remove_reach(w);
			return error_result(error);
		}
		ours = (struct efa_key){ htole64(reach->registration.address),
					 htole32(reach->registration.mr->rkey), htole32(1) };
	}
	memcpy(key->bytes, &ours, sizeof(ours));
	return 0;
}

int window_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		  struct error *error)
{
	const struct srd_queue *s = q->state;
	struct reach *reach = add_reach(w, error);
	struct efa_key theirs;

	if (!reach)
		return error_result(error);
	memcpy(&theirs, key->bytes, sizeof(theirs));
	w->address = le64toh(theirs.address);
	reach->key = le32toh(theirs.rkey);
	reach->is_direct = theirs.is_direct != 0;
	relay_import(s->relay, w, key);
	return 0;
}

void window_drop(struct rma_queue *q, struct rma_window *w)
{
	struct srd_queue *s = q->state;
	uint64_t deadline = gpudx_now() + HELD_NS;

	/* A fault ends what is held, and links_watch() the copies that stall. */
	while (srd_is_holding(s, w))
		if (!srd_wait(s, deadline))
			proxy_fault(&q->proxy, FAULT_HANDLE, RMA_NO_PEER);
	while (works_using(s, w))
		srd_wait(s, 0);
	relay_drop(s->relay, w);
	remove_reach(w);
}
