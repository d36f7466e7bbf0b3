/*
 * An rx ring's data area, as buffers that a NIC fills by itself. Each is free, with the NIC, or on
 * loan to the tenant. The area may be GPU memory: here it is only numbers, and is never touched.
 *
 * A driver's poll takes back what the tenant has released, fills or drops what the NIC has
 * returned, in any order, publishes, and gives the NIC free buffers again. One thread at a time.
 */
#pragma once

#include "dataplane/ring.h"

#define LENDER_BATCH 256U /* the most that may be filled between two publications */
#define LENDER_ALIGNMENT 64U

struct lender {
	/* Buffer i is the `room` bytes at `first + i * stride` in the data area. */
	uint32_t count, first, stride, room;

	/* Makes the NIC's writes visible to the tenant, or returns false. The driver may set it. */
	bool (*barrier)(void *context);
	void *context;

	struct ring *ring;
	uint32_t free_count;
	uint32_t *free; /* a stack, so that a tenant that keeps up stays within the cache */
	uint32_t *lent; /* by slot */

	uint32_t batch_count;
	uint64_t batch_bytes;
	uint64_t batch[LENDER_BATCH]; /* words, held back because a word alone publishes its slot */
};

/*
 * Cuts a new ring's area into free buffers of at least `room` bytes. A payload that starts `lead`
 * bytes into one is aligned: `lead` is the headroom and headers that come first, or 0 with a split.
 * There are no more buffers than slots, so a filled one always finds a slot.
 */
int lender_init(struct lender *l, struct ring *ring, uint32_t room, uint32_t lead,
		struct error *error);

/* With up to `spares` buffers more than slots. The driver then fills none while no slot is free. */
int lender_init_with_spares(struct lender *l, struct ring *ring, uint32_t room, uint32_t lead,
			    uint32_t spares, struct error *error);

/* Also takes a zeroed lender. */
void lender_destroy(struct lender *l);

static inline uint32_t lender_offset(const struct lender *l, uint32_t buffer)
{
	return l->first + buffer * l->stride;
}

/* Frees the buffers of the slots that the tenant has released. Returns 0 or -EPROTO. */
int lender_reclaim(struct lender *l);

/* A buffer for the NIC. `free_count` must not be 0. */
static inline uint32_t lender_take(struct lender *l)
{
	return l->free[--l->free_count];
}

/* For a buffer that was taken and holds nothing. */
static inline void lender_put_back(struct lender *l, uint32_t buffer)
{
	l->free[l->free_count++] = buffer;
}

static inline void lender_drop(struct lender *l, uint32_t buffer, enum drop_cause cause)
{
	counter_add(&l->ring->counters.drops[cause], 1);
	lender_put_back(l, buffer);
}

/*
 * Adds to the batch a buffer whose payload starts `at` bytes in, and returns where to write its
 * meta. One that overruns is dropped, with NULL.
 */
static inline struct gpudx_ring_meta *lender_add(struct lender *l, uint32_t buffer, uint32_t at,
						 uint32_t size)
{
	const struct ring *ring = l->ring;
	uint64_t position = ring->tail + l->batch_count;
	uint32_t slot = ring_slot(ring, position);

	if ((uint64_t)at + size > l->room) {
		lender_drop(l, buffer, DROP_TOO_LARGE);
		return NULL;
	}
	l->lent[slot] = buffer;
	l->batch_bytes += size;
	l->batch[l->batch_count++] =
		gpudx_word(ring_lap(ring, position), size, lender_offset(l, buffer) + at);
	return &ring->shared.meta[slot];
}

static inline void lender_fill(struct lender *l, uint32_t buffer, uint32_t at, uint32_t size,
			       const struct gpudx_ring_meta *meta)
{
	struct gpudx_ring_meta *place = lender_add(l, buffer, at, size);

	if (place)
		*place = *meta;
}

/*
 * Passes the barrier, counts the batch, and opens it to the tenant. Returns its length, which may
 * be 0, or -EIO if the barrier failed: the batch is then dropped as `closed`.
 */
int lender_publish(struct lender *l);
