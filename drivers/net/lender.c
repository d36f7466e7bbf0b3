#include "drivers/net/lender.h"

#include <inttypes.h>

int lender_init(struct lender *l, struct ring *ring, uint32_t room, uint32_t lead,
		struct error *error)
{
	return lender_init_with_spares(l, ring, room, lead, 0, error);
}

int lender_init_with_spares(struct lender *l, struct ring *ring, uint32_t room, uint32_t lead,
			    uint32_t spares, struct error *error)
{
	uint64_t bytes = ring->geometry.data_bytes;
	uint32_t first = -lead % LENDER_ALIGNMENT;
	/* An odd number of lines, or all the buffers would start in the same few cache sets. */
	uint64_t stride = round_up((uint64_t)first + room, LENDER_ALIGNMENT) | LENDER_ALIGNMENT;
	uint32_t count = (uint32_t)MIN(bytes / stride, (uint64_t)ring_slots(ring) + spares);

	*l = (struct lender){ 0 };
	if (count < 2)
		return fail(error, EINVAL,
			    "ring_bytes must hold two packets of %u bytes, and is %" PRIu64, room,
			    bytes);
	l->free = reallocarray(NULL, (size_t)count + ring_slots(ring), sizeof(*l->free));
	if (!l->free)
		return fail(error, ENOMEM, "the daemon is out of memory");
	l->lent = l->free + count;
	/* Faulted in now, and not on a worker. */
	for (uint32_t slot = 0; slot < ring_slots(ring); slot++)
		l->lent[slot] = UINT32_MAX;
	l->ring = ring;
	l->count = count;
	l->first = first;
	l->stride = (uint32_t)stride;
	l->room = l->stride - first;
	while (count)
		lender_put_back(l, --count);
	return 0;
}

void lender_destroy(struct lender *l)
{
	free(l->free);
	l->free = l->lent = NULL;
}

int lender_reclaim(struct lender *l)
{
	struct ring *ring = l->ring;
	uint64_t old_head = ring->head;
	uint32_t *top = l->free + l->free_count, mask = ring_slots(ring) - 1;

	if (ring_rx_reclaim(ring) < 0)
		return -EPROTO;
	/* The oldest goes on top, so that a run of buffers is taken in the same order again. */
	for (uint64_t position = ring->head; position > old_head;)
		*top++ = l->lent[--position & mask];
	l->free_count = (uint32_t)(top - l->free);
	return 0;
}

int lender_publish(struct lender *l)
{
	struct ring *ring = l->ring;
	uint64_t *words = ring->shared.words, tail = ring->tail, bytes = l->batch_bytes;
	uint32_t count = l->batch_count, mask = ring_slots(ring) - 1;

	if (!count)
		return 0;
	l->batch_count = 0;
	l->batch_bytes = 0;
	if (l->barrier && !l->barrier(l->context)) {
		for (uint32_t i = 0; i < count; i++)
			lender_drop(l, l->lent[(tail + i) & mask], DROP_CLOSED);
		return -EIO;
	}
	/* Counted first: a tenant that has a packet must find it in the counters. */
	counter_add(&ring->counters.packets, count);
	counter_add(&ring->counters.bytes, bytes);
	for (uint32_t i = 0; i < count; i++)
		gpudx_sys_store_release64(&words[(tail + i) & mask], l->batch[i]);
	ring_rx_publish(ring, tail + count);
	return (int)count;
}
