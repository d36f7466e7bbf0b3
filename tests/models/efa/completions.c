/* Completion queues: room, phases and events. */
#include "tests/models/efa/objects.h"

#define SEQUENCE(doorbell) ((doorbell) >> 29 & 3)
#define RESERVED 0x1fff0000U
/* A consumer may post again before it rings for what it has taken, so a full CQ gets this long. */
#define GRACE_NS UINT64_C(2000000000)

static uint32_t read_doorbell(const struct efa_model_cq *cq)
{
	uint32_t doorbell = __atomic_load_n(cq->setup.doorbell, __ATOMIC_ACQUIRE);

	if (doorbell & RESERVED)
		efa_breach("a completion doorbell of %#x has a reserved bit set", doorbell);
	return doorbell;
}

bool efa_has_room(struct efa_model_cq *cq, uint64_t now_ns)
{
	/* The doorbell's 16 bits say nothing about a deeper queue. */
	if (!cq->setup.doorbell || cq->setup.depth > UINT16_MAX)
		return true;

	uint16_t unread = (uint16_t)(cq->total - read_doorbell(cq));
	if (unread > cq->setup.depth)
		efa_breach("a completion doorbell went back, or past what was written");
	if (unread < cq->setup.depth) {
		cq->full_since_ns = 0;
		return true;
	}
	if (!cq->full_since_ns)
		cq->full_since_ns = now_ns;
	else if (now_ns > cq->full_since_ns + GRACE_NS)
		efa_breach("a completion queue of %u entries is overrun", cq->setup.depth);
	return false;
}

void efa_append(struct efa_model_cq *cq, const struct completion *completion)
{
	const struct efa_model_cq_setup *setup = &cq->setup;
	size_t sub = completion->qp % cq->model->traits.sub_cqs;
	uint32_t index = cq->written[sub]++;
	size_t slot = sub * setup->depth + (index & (setup->depth - 1));

	efa_encode((char *)setup->ring + slot * setup->entry_bytes, setup->entry_bytes,
		   !(index & setup->depth), completion);
	cq->total++;
}

/*
 * A poll rings too, and may wipe the request to arm before the model has looked. So a CQ counts as
 * armed once its sequence number shows that the last event was taken, and it has rung at all: that
 * gives an event too many at times, which the verbs allow, and never one too few.
 */
bool efa_notify(struct efa_model_cq *cq)
{
	if (!cq->setup.notify || !cq->setup.doorbell)
		return false;

	pthread_mutex_lock(&cq->lock);
	uint32_t doorbell = read_doorbell(cq);
	cq->has_rung |= doorbell != 0;
	bool is_due = cq->has_rung && SEQUENCE(doorbell) == (cq->events & 3) &&
		      (uint16_t)doorbell != (uint16_t)cq->total;
	cq->events += is_due;
	pthread_mutex_unlock(&cq->lock);
	if (is_due)
		cq->setup.notify(cq->setup.context);
	return is_due;
}
