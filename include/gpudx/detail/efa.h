/*
 * EFA's send and completion rings: work requests, and the steps that one thread takes at a time.
 * An implementation detail of <gpudx/rma.cuh>. The device is little-endian, as are its hosts.
 *
 * Version 1 writes 64-byte entries with 16-bit ids. Version 2 takes both from the geometry, and
 * puts values inline where entries are wide. Functions that differ are given the version.
 */
#ifndef GPUDX_EFA_H
#define GPUDX_EFA_H

#include <gpudx/detail/raw_layout.h>
#include <gpudx/detail/sync.h>

/* Words of `scratch` for each entry: the values, then the tags that 16-bit ids have no room for. */
#define GPUDX_EFA_SCRATCH_WORDS 2

/* The most requests between the oldest unfinished one and the newest: a bit for each. */
#define GPUDX_EFA_MAX_SPAN 1024

/* No device's status: a completion named a request that was not outstanding. */
#define GPUDX_EFA_STRAY 0xff

/* Counts of requests, which only grow, in a queue's `indices`. */
#define GPUDX_EFA_ADMITTED(q) (&(q)->indices[0][0]) /* have room; briefly, some more */
#define GPUDX_EFA_NUMBERED(q) (&(q)->indices[0][1])
#define GPUDX_EFA_RETIRED(q) (&(q)->indices[0][2]) /* complete, as are all before them */
#define GPUDX_EFA_ERROR(q) (&(q)->indices[0][3])   /* no count: tag:24 | status:8, or 0 */
#define GPUDX_EFA_WRITTEN(q) (&(q)->indices[1][0])
/* These two are doubled, and odd while a thread is at work on them. */
#define GPUDX_EFA_RUNG(q) (&(q)->indices[1][4])
#define GPUDX_EFA_REAPED(q) (&(q)->indices[0][8])
/* A bit for each request that has completed and is not retired. */
#define GPUDX_EFA_DONE(q) ((q)->indices[2])

/* The first 64 bytes of an entry. The rest of a wide one is zeros. */
struct gpudx_efa_entry {
	uint64_t words[8];
};

GPUDX_INLINE uint64_t gpudx_efa_route(uint16_t address_handle, uint16_t queue_pair, uint32_t key)
{
	return (uint64_t)key << 32 | (uint32_t)queue_pair << 16 | address_handle;
}

/* 24 bits by which an error names its route. Queue keys are random, so routes rarely share one. */
GPUDX_INLINE uint32_t gpudx_efa_tag(uint64_t route)
{
	return (uint32_t)(route ^ route >> 32) & 0xffffff;
}

/* A read or a write; GPUDX_RAW_WRITE_VALUE goes inline. An id above 16 bits needs the device's. */
GPUDX_INLINE struct gpudx_efa_entry gpudx_efa_encode(const struct gpudx_raw_request *r, uint64_t id,
						     uint32_t phase)
{
	bool is_inline = r->op == GPUDX_RAW_WRITE_VALUE;
	uint32_t kind = 0x80U | (is_inline ? 0x20U : 0) | (r->op == GPUDX_RAW_READ ? 1U : 2U);
	uint32_t control = 0x1c | phase; /* first, last, and a completion is wanted */
	struct gpudx_efa_entry e;

	e.words[0] = (id & 0xffff) | kind << 16 | control << 24 | (r->route >> 16 & 0xffff) << 32 |
		     (uint64_t)(is_inline ? r->size : 1) << 48;
	e.words[1] = (r->route & 0xffff) << 32;
	e.words[2] = r->route >> 32;
	e.words[3] = id >> 16 << 16;
	e.words[4] = r->size | (uint64_t)r->remote_key << 32;
	e.words[5] = r->remote;
	e.words[6] = is_inline ? r->local & ~0ULL >> (64 - 8 * r->size)
			       : r->size | (uint64_t)(r->local_key & 0xffffff) << 32;
	e.words[7] = is_inline ? 0 : r->local;
	return e;
}

GPUDX_INLINE uint32_t gpudx_efa_entry_bytes(const struct gpudx_raw_geometry *g, unsigned version)
{
	return version == 1 ? 64 : g->entry_bytes;
}

GPUDX_INLINE bool gpudx_efa_has_wide_ids(const struct gpudx_raw_geometry *g, unsigned version)
{
	return version > 1 && g->flags & GPUDX_RAW_HAS_WIDE_IDS;
}

GPUDX_INLINE uint32_t gpudx_efa_slot(const struct gpudx_raw_geometry *g, uint64_t number)
{
	return (uint32_t)number & ((1U << g->entry_bits) - 1);
}

/* The device's memory, which must never be read. */
GPUDX_INLINE uint64_t *gpudx_efa_entry_of(const struct gpudx_raw_geometry *g, unsigned version,
					  uint64_t number)
{
	return (uint64_t *)(g->ring + (uint64_t)gpudx_efa_slot(g, number) *
					      gpudx_efa_entry_bytes(g, version));
}

/* How far requests may run ahead of the retired ones. */
GPUDX_INLINE uint32_t gpudx_efa_span(const struct gpudx_raw_geometry *g)
{
	uint32_t span =
		1U << (g->entry_bits < g->completion_bits ? g->entry_bits : g->completion_bits);

	return span < GPUDX_EFA_MAX_SPAN ? span : GPUDX_EFA_MAX_SPAN;
}

/* Makes the entry of the queue's request `number`, and fills its scratch words. */
GPUDX_INLINE struct gpudx_efa_entry gpudx_efa_prepare(const struct gpudx_raw_geometry *g,
						      unsigned version, uint64_t number,
						      struct gpudx_raw_request r)
{
	uint32_t slot = gpudx_efa_slot(g, number), tag = gpudx_efa_tag(r.route);
	uint64_t id = number & 0xffff;

	if (gpudx_efa_has_wide_ids(g, version))
		id = (uint64_t)tag << 40 | (number << 24 >> 24);
	else
		gpudx_sys_store64(&g->scratch[(1U << g->entry_bits) + slot], tag);
	if (r.op == GPUDX_RAW_WRITE_VALUE && (version == 1 || r.size > g->max_inline)) {
		gpudx_sys_store64(&g->scratch[slot], r.local);
		r.op = GPUDX_RAW_WRITE;
		r.local = g->scratch_address + 8ULL * slot;
		r.local_key = g->scratch_key;
	}
	return gpudx_efa_encode(&r, id, (uint32_t)(number >> g->entry_bits) & 1);
}

GPUDX_INLINE const uint32_t *gpudx_efa_completion_of(const struct gpudx_raw_geometry *g,
						     uint64_t number)
{
	return (const uint32_t *)(g->completions + (number & ((1U << g->completion_bits) - 1)) *
							   g->completion_bytes);
}

/* `head` is a completion's first word, which holds its phase, status and the id's low 16 bits. */
GPUDX_INLINE bool gpudx_efa_has_come(const struct gpudx_raw_geometry *g, uint64_t number,
				     uint32_t head)
{
	return ((head >> 24 ^ number >> g->completion_bits) & 1) != 0;
}

GPUDX_INLINE uint32_t gpudx_efa_status(uint32_t head)
{
	return head >> 16 & 0xff;
}

/* Of a completion that has come. */
GPUDX_INLINE uint64_t gpudx_efa_id(const uint32_t *completion, bool is_wide)
{
	uint64_t id = gpudx_sys_load_acquire32(completion) & 0xffff;

	if (is_wide)
		id |= (gpudx_sys_load32(completion + 1) & 0xffff0000) |
		      (uint64_t)gpudx_sys_load32(completion + 2) << 32;
	return id;
}

/* Keeps the first error. */
GPUDX_INLINE void gpudx_efa_fail(struct gpudx_raw_queue *q, unsigned version, uint64_t number,
				 uint32_t status)
{
	const struct gpudx_raw_geometry *g = &q->geometry;
	bool is_wide = gpudx_efa_has_wide_ids(g, version);
	uint64_t id = gpudx_efa_id(gpudx_efa_completion_of(g, number), is_wide);
	uint64_t tag =
		is_wide ? id >> 40
			: gpudx_sys_load64(
				  &g->scratch[(1U << g->entry_bits) + gpudx_efa_slot(g, id)]);

	gpudx_dev_cas64(GPUDX_EFA_ERROR(q), 0, (tag & 0xffffff) << 8 | status);
}

/* Clears the run of bits that begins at `retired`, and returns where it ends. */
GPUDX_INLINE uint64_t gpudx_efa_retire(uint64_t *done, uint64_t retired)
{
	for (;;) {
		uint64_t *word = &done[retired % GPUDX_EFA_MAX_SPAN / 64];
		uint64_t bits = *word >> retired % 64, run = bits & ~(bits + 1);

		if (!run)
			return retired;
		*word ^= run << retired % 64;
#ifdef __CUDA_ARCH__
		retired += (uint32_t)__popcll(run);
#else
		retired += (uint32_t)__builtin_popcountll(run);
#endif
	}
}

#endif
