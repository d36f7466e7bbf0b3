/*
 * The send and completion rings of an mlx5 queue pair, for a little-endian CPU, GPU or DPA. Use
 * them through <gpudx/rma.cuh>. This needs no C library.
 *
 * What the driver makes, and says in struct gpudx_raw_geometry:
 *   ring         2^entry_bits entries of 64 bytes, 2^7 to 2^15 of them, with any contents. Each
 *                WQE takes one entry, and the first has index 0.
 *   completions  A CQ of this queue pair alone, of 64-byte entries and not collapsed: at least as
 *                many as the ring has, so that it cannot overrun, and at most 2^15. It has `oi`
 *                set, since nobody writes its doorbell record. It starts as zeros, or with the
 *                invalid opcode in each entry.
 *   record       Both words of the doorbell record, as zeros; NULL in the modes that have none.
 *   doorbell     The register for the queue pair's send_dbr_mode, or a word that starts as 0.
 *   scratch      Only the address and key are used. With GPUDX_RAW_MUST_FLUSH_READS it must lie in
 *                the GPU's memory.
 */
#ifndef GPUDX_MLX5_H
#define GPUDX_MLX5_H

#include <gpudx/detail/raw_layout.h>
#include <gpudx/detail/sync.h>

#define GPUDX_MLX5_ENTRY_BYTES 64 /* in both rings */
#define GPUDX_MLX5_SEGMENTS 4     /* of an entry */
#define GPUDX_MLX5_MIN_ENTRY_BITS 7
#define GPUDX_MLX5_MAX_ENTRY_BITS 15

/* Besides enum gpudx_raw_op. Neither uses the rest of its request. */
enum gpudx_mlx5_op {
	GPUDX_MLX5_NOP = 16,
	GPUDX_MLX5_DUMP, /* reads a byte of scratch, which pushes the NIC's earlier writes home */
};

enum gpudx_mlx5_flags {
	GPUDX_MLX5_SIGNAL = 0x08, /* make a completion; a failure makes one anyway */
	GPUDX_MLX5_FENCE = 0x80,  /* start once earlier reads and adds have finished */
};

/* Sixteen bytes of a WQE, as they lie in memory. */
struct gpudx_mlx5_segment {
	uint64_t first, second;
};

GPUDX_INLINE uint32_t gpudx_mlx5_swap(uint32_t x)
{
#ifdef __CUDA_ARCH__
	return __byte_perm(x, 0, 0x0123);
#else
	/* The built-in would be a library call on RISC-V. */
	return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24;
#endif
}

/* Two big-endian fields in a row. */
GPUDX_INLINE uint64_t gpudx_mlx5_fields(uint32_t first, uint32_t second)
{
	return (uint64_t)gpudx_mlx5_swap(second) << 32 | gpudx_mlx5_swap(first);
}

GPUDX_INLINE uint64_t gpudx_mlx5_wide_field(uint64_t x)
{
	return gpudx_mlx5_fields((uint32_t)(x >> 32), (uint32_t)x);
}

GPUDX_INLINE struct gpudx_mlx5_segment gpudx_mlx5_segment_of(uint64_t first, uint64_t second)
{
	struct gpudx_mlx5_segment s = { first, second };

	return s;
}

GPUDX_INLINE struct gpudx_mlx5_segment gpudx_mlx5_data(uint64_t address, uint32_t key,
						       uint32_t size)
{
	return gpudx_mlx5_segment_of(gpudx_mlx5_fields(size, key), gpudx_mlx5_wide_field(address));
}

GPUDX_INLINE struct gpudx_mlx5_segment gpudx_mlx5_inline(uint64_t value, uint32_t size)
{
	value &= ~0ULL >> (64 - 8 * size) % 64;
	return gpudx_mlx5_segment_of(value << 32 | gpudx_mlx5_swap(1U << 31 | size), value >> 32);
}

GPUDX_INLINE uint32_t gpudx_mlx5_opcode(uint32_t op)
{
	return op == GPUDX_RAW_READ    ? 0x10
	       : op == GPUDX_RAW_ADD   ? 0x12
	       : op == GPUDX_MLX5_NOP  ? 0x00
	       : op == GPUDX_MLX5_DUMP ? 0x23
				       : 0x08;
}

/* An empty transfer has no data segment, where a size of 0 would mean 2 GiB. */
GPUDX_INLINE uint32_t gpudx_mlx5_segment_count(const struct gpudx_raw_request *r)
{
	return r->op == GPUDX_RAW_ADD                 ? 4
	       : r->op == GPUDX_MLX5_NOP              ? 1
	       : r->op == GPUDX_MLX5_DUMP || !r->size ? 2
						      : 3;
}

GPUDX_INLINE uint32_t gpudx_mlx5_entries(const struct gpudx_raw_geometry *g)
{
	return 1U << g->entry_bits;
}

GPUDX_INLINE uint64_t *gpudx_mlx5_entry(const struct gpudx_raw_geometry *g, uint32_t index)
{
	return (uint64_t *)g->ring + (uint64_t)(index & (gpudx_mlx5_entries(g) - 1)) * 8;
}

/* One segment of the WQE at `index`, or zeros past its end. Threads can so share a WQE's stores. */
GPUDX_INLINE struct gpudx_mlx5_segment gpudx_mlx5_encode(const struct gpudx_raw_geometry *g,
							 const struct gpudx_raw_request *r,
							 uint32_t index, uint32_t flags,
							 uint32_t segment)
{
	uint32_t count = gpudx_mlx5_segment_count(r);

	if (segment >= count)
		return gpudx_mlx5_segment_of(0, 0);
	if (segment == 0)
		return gpudx_mlx5_segment_of(
			gpudx_mlx5_fields((index & 0xffff) << 8 | gpudx_mlx5_opcode(r->op),
					  g->number << 8 | count),
			gpudx_mlx5_fields(flags, 0));
	if (r->op == GPUDX_MLX5_DUMP)
		return gpudx_mlx5_data(g->scratch_address, g->scratch_key, 1);
	if (segment == 1)
		return gpudx_mlx5_segment_of(gpudx_mlx5_wide_field(r->remote),
					     gpudx_mlx5_fields(r->remote_key, 0));
	if (segment == 3)
		return gpudx_mlx5_data(g->scratch_address +
					       (uint64_t)(index & (gpudx_mlx5_entries(g) - 1)) * 8,
				       g->scratch_key, 8);
	if (r->op == GPUDX_RAW_ADD)
		return gpudx_mlx5_segment_of(gpudx_mlx5_wide_field(r->local), 0);
	if (r->op == GPUDX_RAW_WRITE_VALUE)
		return gpudx_mlx5_inline(r->local, r->size);
	return gpudx_mlx5_data(r->local, r->local_key, r->size);
}

/* What to store in the register once all entries before `next` are written. Good in every mode. */
GPUDX_INLINE uint64_t gpudx_mlx5_doorbell(uint32_t number, uint32_t next)
{
	return gpudx_mlx5_fields((next & 0xffff) << 8, number << 8);
}

/* The `next` of such a value, modulo 65536. */
GPUDX_INLINE uint32_t gpudx_mlx5_doorbell_index(uint64_t doorbell)
{
	return gpudx_mlx5_swap((uint32_t)doorbell) >> 8 & 0xffff;
}

GPUDX_INLINE void gpudx_mlx5_set_record(const struct gpudx_raw_geometry *g, uint32_t next)
{
	gpudx_sys_store32(&g->record[1], gpudx_mlx5_swap(next & 0xffff));
}

/* How far a queue's completions have been read. It starts as zeros, and fits one atomic word. */
struct gpudx_mlx5_progress {
	uint32_t finished; /* WQEs that succeeded; after a failure, the index of the one that did
			      not */
	uint16_t taken;    /* completions */
	uint8_t syndrome;  /* of the first failure */
	uint8_t has_failed;
};

/* Reads the next completion, if it has come. Nothing is read after a failure. */
GPUDX_INLINE bool gpudx_mlx5_take(const struct gpudx_raw_geometry *g, struct gpudx_mlx5_progress *p)
{
	uint32_t slot = p->taken & ((1U << g->completion_bits) - 1);
	uint32_t lap = (uint32_t)p->taken >> g->completion_bits & 1;
	const uint64_t *entry = (const uint64_t *)g->completions + (uint64_t)slot * 8;

	if (p->has_failed)
		return false;

	/* The queue pair's number, which is never 0; the WQE's index; the opcode and the owner. */
	uint64_t last = gpudx_sys_load_acquire64(&entry[7]);
	uint32_t tail = gpudx_mlx5_swap((uint32_t)(last >> 32)), opcode = tail >> 4 & 15;

	if (!last || opcode == 15 || (tail & 1) != lap)
		return false;
	p->taken++;
	p->finished += ((tail >> 16) - p->finished) & 0xffff;
	if (opcode == 0) {
		p->finished++;
	} else {
		p->syndrome = (uint8_t)(gpudx_sys_load64(&entry[6]) >> 56);
		p->has_failed = 1;
	}
	return true;
}

/* A queue that one thread posts to. It starts as zeros. */
struct gpudx_mlx5_sender {
	uint32_t next, rung;
	uint64_t last; /* how the newest WQE begins */
	struct gpudx_mlx5_progress progress;
};

/* Entries come free only as gpudx_mlx5_take() meets a signalled WQE at or after them. */
GPUDX_INLINE uint32_t gpudx_mlx5_room(const struct gpudx_raw_geometry *g,
				      const struct gpudx_mlx5_sender *s)
{
	return gpudx_mlx5_entries(g) - (s->next - s->progress.finished);
}

/* Writes a WQE, for which there must be room. `flags` are enum gpudx_mlx5_flags. */
GPUDX_INLINE void gpudx_mlx5_push(const struct gpudx_raw_geometry *g, struct gpudx_mlx5_sender *s,
				  const struct gpudx_raw_request *r, uint32_t flags)
{
	uint64_t *at = gpudx_mlx5_entry(g, s->next);

	for (uint32_t i = 0; i < GPUDX_MLX5_SEGMENTS; i++) {
		struct gpudx_mlx5_segment segment = gpudx_mlx5_encode(g, r, s->next, flags, i);

		*at++ = segment.first;
		*at++ = segment.second;
		if (i == 0)
			s->last = segment.first;
	}
	s->next++;
}

/* Hands the NIC what was pushed. A DPA thread has no register, and gives `next` to its outbox. */
GPUDX_INLINE void gpudx_mlx5_ring(const struct gpudx_raw_geometry *g, struct gpudx_mlx5_sender *s)
{
	if (s->rung == s->next)
		return;
	s->rung = s->next;
	gpudx_io_fence();
	if (g->record) {
		gpudx_mlx5_set_record(g, s->next);
		gpudx_io_fence();
	}
	gpudx_io_store64(g->doorbell,
			 g->record ? s->last : gpudx_mlx5_doorbell(g->number, s->next));
	/* The register may be write-combining, where a store would linger. */
	gpudx_io_fence();
}

#endif
