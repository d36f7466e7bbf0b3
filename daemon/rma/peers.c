/* Making and ending pairs of peers. */
#include <sys/random.h>

#include "daemon/rma/rma.h"

static void forget(struct rma *rma, uint32_t peer)
{
	rma->core.peers[peer] = (struct rma_peer){ 0 };
	index_give_back(&rma->peers, peer);
}

int rma_offer(struct rma *rma, uint32_t *ret_peer, struct error *error)
{
	struct rma_contact ours = { .queue = rma->core.id };

	if (getrandom(ours.secret, sizeof(ours.secret), 0) != sizeof(ours.secret))
		return fail_errno(error, "the daemon cannot make a secret");
	ours.peer = index_take(&rma->peers);
	rma->core.peer_count = rma->peers.fresh;
	rma->core.peers[ours.peer] = (struct rma_peer){ .is_in_use = true, .ours = ours };
	list_init(&rma->tables->peer_handles[ours.peer]);
	if (rma->driver->offer(&rma->core, ours.peer, error) < 0) {
		forget(rma, ours.peer);
		return error_result(error);
	}
	*ret_peer = ours.peer;
	return 0;
}

int rma_connect(struct rma *rma, uint32_t peer, const struct rma_contact *theirs,
		struct error *error)
{
	struct rma_peer *p = &rma->core.peers[peer];

	p->theirs = *theirs;
	if (rma->driver->connect(&rma->core, peer, error) < 0) {
		p->theirs = (struct rma_contact){ 0 };
		return error_result(error);
	}
	p->is_connected = true;
	return 0;
}

void rma_disconnect(struct rma *rma, uint32_t peer, bool is_polite)
{
	raw_revoke_peer(rma, peer);
	rma->driver->disconnect(&rma->core, peer, is_polite);
	list_for_each(struct handle, h, &rma->tables->peer_handles[peer], peer_link)
		rma_drop(h);
	forget(rma, peer);
}

void rma_disconnect_all(struct rma *rma, bool is_polite)
{
	for (uint32_t peer = 0; peer < rma->core.peer_count; peer++)
		if (rma->core.peers[peer].is_in_use)
			rma_disconnect(rma, peer, is_polite);
}
