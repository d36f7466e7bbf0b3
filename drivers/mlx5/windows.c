/*
 * Attachments, exports and imports, as the NIC knows them. An attachment's key gives peers no
 * right. An export is a registration of its own, so dropping it revokes it.
 */
#include "drivers/mlx5/dpa/dpa.h"

int check_gpu_memory(const struct memory *memory, struct error *error)
{
	int r = memory_check_peer_writes(memory, error);

	/* That would take a CPU between a put and its signal. */
	return r > 0 ? fail(error, EOPNOTSUPP, "the GPU sees a NIC's writes only after a flush")
		     : r;
}

int window_attach(struct rma_queue *q, struct rma_window *w, struct error *error)
{
	const struct memory *memory = rma_grant_of(q, w)->memory;
	struct mlx5_queue *m = q->state;
	struct pinned *pinned = malloc(sizeof(*pinned));
	struct error why;

	if (!pinned)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if ((!memory->host && check_gpu_memory(memory, &why) < 0) ||
	    verbs_pin(&m->nic.port, memory, w->size, pinned, &why) < 0) {
		free(pinned);
		if (memory->host)
			return fail(error, why.code, "%s", why.message);
		return fail(
			error, EOPNOTSUPP,
			"the NIC cannot reach this region, which driver = verbs would stage: %s",
			why.message);
	}
	w->address = pinned->local.address;
	w->key = pinned->local.mr->lkey;
	w->state = pinned;
	if (m->dpa)
		dpa_set_window(m, w->place, w);
	return 0;
}

int window_export(struct rma_queue *q, struct rma_window *w, struct rma_key *key,
		  struct error *error)
{
	const struct rma_grant *grant = rma_grant_of(q, w);
	const struct pinned *pinned = proxy_window(&q->proxy, grant->attached)->state;
	struct registration *registration = malloc(sizeof(*registration));
	const struct mlx5_queue *m = q->state;
	unsigned access = IBV_ACCESS_LOCAL_WRITE |
			  (grant->rights & USE_GET ? IBV_ACCESS_REMOTE_READ : 0) |
			  (grant->rights & USE_PUT ? IBV_ACCESS_REMOTE_WRITE : 0) |
			  (grant->rights & USE_ADD ? IBV_ACCESS_REMOTE_ATOMIC : 0);
	struct verbs_key ours;

	if (!registration)
		return fail(error, ENOMEM, "the daemon is out of memory");
	if (verbs_register_again(&m->nic.port, pinned, access, registration, error) < 0) {
		free(registration);
		return error_result(error);
	}
	w->state = registration;
	peer_of(q, w->peer)->has_exported = true;
	ours = (struct verbs_key){ htole64(registration->address), htole32(registration->mr->rkey),
				   htole32(KEY_COPIES | KEY_ADDS) };
	memcpy(key->bytes, &ours, sizeof(ours));
	return 0;
}

int window_import(struct rma_queue *q, struct rma_window *w, const struct rma_key *key,
		  struct error *error)
{
	struct mlx5_link *link = &peer_of(q, w->peer)->link;
	struct mlx5_queue *m = q->state;
	struct verbs_key theirs;

	(void)error;
	memcpy(&theirs, key->bytes, sizeof(theirs));
	w->address = le64toh(theirs.address);
	w->key = le32toh(theirs.rkey);
	if (m->dpa)
		dpa_set_window(m, w->place, w);
	/* A key shows that the other side has connected, and a greeting shows it that we have. */
	if (!link->is_watched)
		queue_greet(m, link, MLX5_HELLO);
	link->is_watched = true;
	return 0;
}

/* What kernels have posted is not waited for: without its key, it fails. */
void window_drop(struct rma_queue *q, struct rma_window *w)
{
	uint64_t deadline = gpudx_now() + q->peer_timeout_ns;
	struct mlx5_queue *m = q->state;
	struct mlx5_link *link;

	while ((link = m->dpa ? dpa_find_user(m, w) : mlx5_backend_user(&m->backend, w)))
		if (!queue_wait(m, deadline))
			queue_end_link(m, link, FAULT_UNREACHABLE);
	if (m->dpa)
		dpa_set_window(m, w->place, NULL);
	if (w->uses == USE_LOCAL)
		verbs_unpin(w->state);
	else if (w->uses == USE_EXPORT)
		verbs_deregister(w->state);
	free(w->state);
}
