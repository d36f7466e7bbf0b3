/* Attachments, exports and imports, as the NIC knows them. */
#include <stdio.h>

#include <gpudx/detail/sync.h>

#include "drivers/verbs/rc.h"

#define HELD_NS GPUDX_SECOND /* for a long operation to finish, when its window is dropped */

static struct reach *add_reach(struct rma_window *w, struct error *error)
{
	struct reach *reach = calloc(1, sizeof(*reach));

	if (reach)
		list_init(&reach->in_exports);
	else
		error_set(error, ENOMEM, "the daemon is out of memory");
	w->state = reach;
	return reach;
}

static void unbind(struct reach *reach)
{
	if (reach->mw)
		ibv_dealloc_mw(reach->mw);
	reach->mw = NULL;
	list_remove(&reach->in_exports);
}

void windows_unbind(struct link *link)
{
	list_for_each(struct reach, reach, &link->exports, in_exports)
		unbind(reach);
}

static void remove_reach(struct rma_window *w)
{
	struct reach *reach = reach_of(w);

	unbind(reach);
	verbs_deregister(&reach->registration);
	verbs_unpin(&reach->pinned);
	free(reach);
	w->state = NULL;
}

/* The queue is direct until one of its GPU regions has had to be staged. */
static void note_path(struct rc_queue *rc, const struct error *why_staged)
{
	if (rc->has_staged)
		return;
	rc->has_staged = why_staged != NULL;
	rc->q->is_direct = !why_staged;
	snprintf(rc->q->why, sizeof(rc->q->why), "%.191s", why_staged ? why_staged->message : "");
}

int window_attach(struct rma_queue *q, struct rma_window *w, struct error *error)
{
	const struct memory *memory = rma_grant_of(q, w)->memory;
	struct reach *reach = add_reach(w, error);
	struct rc_queue *rc = q->state;
	struct error why;
	bool is_pinned;

	if (!reach)
		return error_result(error);
	is_pinned = verbs_pin(&rc->port, memory, w->size, &reach->pinned, &why) == 0;
	if (!is_pinned && (memory->host || q->must_be_direct)) {
		remove_reach(w);
		return fail(error, why.code, "%s%s",
			    memory->host ? "" : "the region would be staged, not direct: ",
			    why.message);
	}
	if (!memory->host)
		note_path(rc, is_pinned ? NULL : &why);
	if (!is_pinned)
		return 0;

	w->address = reach->pinned.local.address;
	reach->key = reach->pinned.local.mr->lkey;
	reach->flags = KEY_COPIES;
	if (reach->pinned.needs_flush) {
		reach->flags |= KEY_NEEDS_FLUSH;
		rc->flushed_gpu = memory->context;
	} else if (rc_has_atomics(rc)) {
		reach->flags |= KEY_ADDS;
	}
	return 0;
}

/* Waits until no work uses the window, and breaks the links that are too slow. */
static void outwait(struct rc_queue *rc, const struct rma_window *w)
{
	uint64_t deadline = gpudx_now() + rc->q->peer_timeout_ns;
	struct link *link;

	while ((link = works_using(rc, w)))
		if (!rc_wait(rc, deadline))
			link_break(rc, link, FAULT_UNREACHABLE);
}

/* A type 2 window answers only on the QP that bound it. */
static int bind_window(struct rc_queue *rc, struct rma_window *w, const struct pinned *pinned,
		       unsigned access, struct error *error)
{
	uint64_t deadline = gpudx_now() + rc->q->peer_timeout_ns;
	struct link *link = link_of(rc, w->peer);
	struct reach *reach = reach_of(w);
	struct work *work;

	while (!link->end && !has_room(rc, link, false))
		if (!rc_wait(rc, deadline))
			link_break(rc, link, FAULT_UNREACHABLE);
	if (!link->end) {
		reach->mw = ibv_alloc_mw(rc->port.pd, IBV_MW_TYPE_2);
		if (!reach->mw)
			return fail_errno(error, "%s gives no further memory window",
					  verbs_port_name(&rc->port));
		list_append(&link->exports, &reach->in_exports);
		reach->key = ibv_inc_rkey(reach->mw->rkey);
		w->address = pinned->local.address;

		work = work_start(rc, link, IBV_WR_BIND_MW, 0);
		work->windows[1] = w;
		work->request.bind_mw.mw = reach->mw;
		work->request.bind_mw.rkey = reach->key;
		work->request.bind_mw.bind_info =
			(struct ibv_mw_bind_info){ pinned->local.mr, w->address, w->size, access };
		outwait(rc, w);
	}
	if (link->end)
		return fail(error, link->end == FAULT_GONE ? ENOTCONN : EHOSTUNREACH,
			    "the connection to peer %u has ended", w->peer);
	return 0;
}

static int open_to_peer(struct rc_queue *rc, struct rma_window *w, const struct pinned *pinned,
			unsigned access, struct error *error)
{
	struct reach *reach = reach_of(w);

	if (pinned->takes_windows)
		return bind_window(rc, w, pinned, access, error);
	if (verbs_register_again(&rc->port, pinned, access | IBV_ACCESS_LOCAL_WRITE,
				 &reach->registration, error) < 0)
		return error_result(error);
	w->address = reach->registration.address;
	reach->key = reach->registration.mr->rkey;
	return 0;
}

int window_export(struct rma_queue *q, struct rma_window *w, struct rma_key *key,
		  struct error *error)
{
	const struct rma_grant *grant = rma_grant_of(q, w);
	const struct reach *attached = reach_of(proxy_window(&q->proxy, grant->attached));
	struct rc_queue *rc = q->state;
	struct verbs_key ours;
	unsigned access = 0;

	if (!link_of(rc, w->peer)->relays && !(attached->flags & KEY_COPIES))
		return fail(error, EOPNOTSUPP, "only another gpudxd can reach staged memory: %s",
			    q->why);
	if (attached->flags & KEY_COPIES)
		access = (grant->rights & USE_GET ? IBV_ACCESS_REMOTE_READ : 0) |
			 (grant->rights & USE_PUT ? IBV_ACCESS_REMOTE_WRITE : 0);
	if ((attached->flags & KEY_ADDS) && (grant->rights & USE_ADD))
		access |= IBV_ACCESS_REMOTE_ATOMIC;

	if (!add_reach(w, error))
		return error_result(error);
	if (access && open_to_peer(rc, w, &attached->pinned, access, error) < 0) {
		remove_reach(w);
		return error_result(error);
	}
	ours = (struct verbs_key){ htole64(w->address), htole32(reach_of(w)->key),
				   htole32(attached->flags) };
	memcpy(key->bytes, &ours, sizeof(ours));
	return 0;
}

int window_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		  struct error *error)
{
	struct rc_queue *rc = q->state;
	struct link *link = link_of(rc, w->peer);
	struct verbs_key theirs;
	uint32_t flags;

	memcpy(&theirs, key->bytes, sizeof(theirs));
	flags = le32toh(theirs.flags) & ~(rc_has_atomics(rc) ? 0U : KEY_ADDS);
	if (!link->relays && (!(flags & KEY_COPIES) || (flags & KEY_NEEDS_FLUSH) ||
			      ((w->uses & USE_ADD) && !(flags & KEY_ADDS))))
		return fail(error, EOPNOTSUPP,
			    "the NICs alone cannot serve this key, and the peer is no gpudxd");
	if (!add_reach(w, error))
		return error_result(error);
	w->address = le64toh(theirs.address);
	reach_of(w)->key = le32toh(theirs.rkey);
	reach_of(w)->flags = flags;

	/* A key shows that the other side has connected. */
	if (link->relays)
		relay_import(rc->relay, w, key);
	else
		link->is_watched = true;
	return 0;
}

void window_drop(struct rma_queue *q, struct rma_window *w)
{
	struct rc_queue *rc = q->state;
	uint64_t deadline = gpudx_now() + HELD_NS;

	/* A fault ends all held operations. */
	while (rc_is_holding(rc, w))
		if (!rc_wait(rc, deadline))
			proxy_fault(&q->proxy, FAULT_HANDLE, RMA_NO_PEER);
	outwait(rc, w);
	relay_drop(rc->relay, w);
	remove_reach(w);
}
