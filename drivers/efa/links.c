#include <endian.h>

#include <gpudx/detail/efa.h>

#include "common/address.h"
#include "drivers/efa/srd.h"

#define GRACE_NS GPUDX_SECOND /* for the device to end an ended link's copies */

int link_offer(struct rma_queue *q, uint32_t peer, struct error *error)
{
	const struct srd_queue *s = q->state;
	struct rma_contact *ours = &q->peers[peer].ours;
	struct efa_contact contact = { htole32(s->qp.key), htole16((uint16_t)s->qp.verbs->qp_num),
				       htole16((uint16_t)(s->transport.message_bytes / 4096)) };

	(void)error;
	memcpy(ours->bytes, &contact, sizeof(contact));
	ours->host = (struct gpudx_address){ 0 };
	memcpy(ours->host.ip, s->port.verbs.gid.gid.raw, sizeof(ours->host.ip));
	return 0;
}

static void free_link(struct srd_queue *s, struct link *link)
{
	if (link->raw_handle)
		ibv_destroy_ah(link->raw_handle);
	if (link->handle)
		ibv_destroy_ah(link->handle);
	s->q->peers[link->peer].state = NULL;
	free(link);
}

int link_connect(struct rma_queue *q, uint32_t peer, struct error *error)
{
	const struct rma_contact *from = &q->peers[peer].theirs;
	struct srd_queue *s = q->state;
	struct efa_contact theirs;
	struct link *link;
	uint16_t number = 0;

	memcpy(&theirs, from->bytes, sizeof(theirs));
	if (from->host.port || address_is_any(&from->host) || address_is_multicast(&from->host))
		return fail(error, EINVAL, "the address names no EFA device");
	if (le16toh(theirs.message_pages) * 4096U != s->transport.message_bytes)
		return fail(error, EPROTONOSUPPORT, "the two devices' messages differ in size");
	link = calloc(1, sizeof(*link));
	if (!link)
		return fail(error, ENOMEM, "the daemon is out of memory");
	link->peer = peer;
	link->qp_number = le16toh(theirs.qp_number);
	link->queue_key = le32toh(theirs.queue_key);
	list_init(&link->in_waiting);
	q->peers[peer].state = link;
	if (efa_meet(&s->port, from->host.ip, &link->handle, NULL, error) < 0 ||
	    (s->raw &&
	     efa_meet(raw_port(s->raw), from->host.ip, &link->raw_handle, &number, error) < 0) ||
	    relay_connect(s->relay, peer, error) < 0) {
		free_link(s, link);
		return error_result(error);
	}
	link->route = gpudx_efa_route(number, (uint16_t)link->qp_number, link->queue_key);
	return 0;
}

void link_disconnect(struct rma_queue *q, uint32_t peer, bool is_polite)
{
	struct srd_queue *s = q->state;
	struct link *link = link_of(s, peer);
	uint64_t deadline = gpudx_now() + GRACE_NS;

	if (!link)
		return;
	/* A goodbye could overtake copies, and adds have yet to follow those. */
	while (is_polite && !link->end && (link->copies || !list_empty(&link->in_waiting)) &&
	       srd_wait(s, deadline))
		;
	relay_disconnect(s->relay, peer, is_polite);
	link->end = FAULT_GONE;
	for (deadline = gpudx_now() + GRACE_NS; link->copies && srd_wait(s, deadline);)
		;
	works_forsake(s, link);
	srd_advance(s, link);
	free_link(s, link);
}

void links_watch(struct srd_queue *s, uint64_t now)
{
	uint64_t timeout = s->q->peer_timeout_ns, period = MIN(timeout, GRACE_NS) / 8;
	/* A long pause of ours says nothing of the peers. */
	uint64_t passed = MIN(now - s->watched_at, 2 * period);

	if (passed < period)
		return;
	s->watched_at = now;
	for (uint32_t peer = 0; s->free_count < s->depth && peer < s->q->peer_count; peer++) {
		struct link *link = link_of(s, peer);

		if (!link || !link->copies)
			continue;
		link->quiet_ns += passed;
		if (link->end && link->quiet_ns > MIN(timeout, GRACE_NS))
			works_forsake(s, link);
		else if (link->quiet_ns > timeout)
			relay_lost(s->relay, peer);
	}
}
