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

/* What adding to the batch needs, as a local that a tight loop keeps in registers. */
struct lender_run {
	uint32_t first, stride, room, slot_bits;
	uint64_t position, *word;
	uint32_t *lent;
	struct gpudx_ring_meta *meta;
};

static inline struct lender_run lender_begin_run(struct lender *l)
{
	return (struct lender_run){ l->first,
				    l->stride,
				    l->room,
				    l->ring->geometry.slot_bits,
				    l->ring->tail + l->batch_count,
				    l->batch + l->batch_count,
				    l->lent,
				    l->ring->shared.meta };
}

/* The payload must fit the buffer's `room`. */
static inline struct gpudx_ring_meta *lender_run_add(struct lender_run *run, uint32_t buffer,
						     uint32_t at, uint32_t size)
{
	uint32_t seq = (uint32_t)run->position++, slot = gpudx_ring_slot(run->slot_bits, seq);

	run->lent[slot] = buffer;
	*run->word++ = gpudx_word(gpudx_ring_lap(run->slot_bits, seq), size,
				  run->first + buffer * run->stride + at);
	return &run->meta[slot];
}

static inline void lender_end_run(struct lender *l, const struct lender_run *run, uint64_t bytes)
{
	l->batch_count = (uint32_t)(run->word - l->batch);
	l->batch_bytes += bytes;
}

/*
 * Adds to the batch a buffer whose payload starts `at` bytes in, and returns where to write its
 * meta. One that overruns is dropped, with NULL.
 */
static inline struct gpudx_ring_meta *lender_add(struct lender *l, uint32_t buffer, uint32_t at,
						 uint32_t size)
{
	struct lender_run run = lender_begin_run(l);
	struct gpudx_ring_meta *meta;

	if ((uint64_t)at + size > l->room) {
		lender_drop(l, buffer, DROP_TOO_LARGE);
		return NULL;
	}
	meta = lender_run_add(&run, buffer, at, size);
	lender_end_run(l, &run, size);
	return meta;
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
