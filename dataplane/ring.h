/*
 * The daemon's side of a ring; <gpudx/detail/ring.h> has the layout and the tenant's side.
 *
 * The tenant can rewrite all of the shared memory at any moment. So the geometry and the indices
 * here are private, and each shared value is loaded once, checked, and used from the copy.
 */
#pragma once

#include <time.h>

#include <gpudx/detail/ring.h>

#include "common/error.h"
#include "dataplane/counters.h"

/* Just short of wrapping, so that every run and every test crosses that point. */
#define RING_FIRST_SEQ (UINT32_MAX - 99)

struct ring_geometry {
	enum direction direction;
	uint32_t slot_bits;
	uint32_t stride;
	uint32_t max_packet;
	uint64_t words, meta, done, data; /* offsets */
	uint64_t data_bytes;
	uint64_t size;
};

/*
 * What outlives the daemon, in memory that the tenant never sees. A checkpoint is written beside
 * the current one and then made current by one store, so a crash finds a whole one. A driver tags
 * each batch with `sequence`; if that still matches after a crash, the batch is to be done again.
 */
struct ring_saved {
	uint64_t sequence; /* from 1; its low bit picks the checkpoint */
	struct ring_checkpoint {
		uint64_t head, tail;
		struct counters counters;
	} checkpoints[2];
};

struct ring {
	struct ring_geometry geometry;
	struct gpudx_descriptor shared;
	struct ring_saved *saved;
	int bell;
	/* The low halves are `seq`s. Counting in 64 bits lets old positions be compared. */
	uint64_t head; /* rx: the oldest slot on loan; tx: the next slot to take */
	uint64_t tail; /* rx: the next slot to fill */
	struct counters counters;
	/* tx: how long before its time a packet is handed over. A driver whose NIC can wait sets
	 * it. */
	uint64_t lead_ns;
	/* tx: what this poll has learnt from timed packets. The worker clears it beforehand. */
	struct ring_timing {
		uint64_t clock;   /* its latest reading of ring_clock() */
		uint64_t hold_ns; /* how much longer a packet is held back, or 0 if none is */
	} timing;
};

/* The clock of packets' times. */
static inline uint64_t ring_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * GPUDX_SECOND + (uint64_t)now.tv_nsec;
}

/* Checks what a tenant asked for, where zero means the default, and lays it out. */
int ring_plan(struct ring_geometry *geometry, enum direction direction, uint32_t slots,
	      uint32_t max_packet, uint64_t bytes, struct error *error);

/* The same, with each tx buffer on a multiple of `alignment`: a power of two up to 4096, or 0. */
int ring_plan_aligned(struct ring_geometry *geometry, enum direction direction, uint32_t slots,
		      uint32_t max_packet, uint64_t bytes, uint32_t alignment, struct error *error);

/* What `size` is if the data lies elsewhere. */
uint64_t ring_size_without_data(const struct ring_geometry *geometry);

/* Whether a stored geometry describes parts that lie apart, within `size` bytes. */
bool ring_geometry_fits(const struct ring_geometry *geometry, uint64_t size);

/* Sets up a new ring in `memory`. That and `saved` are zeroed. */
void ring_init(struct ring *ring, const struct ring_geometry *geometry, void *memory,
	       struct ring_saved *saved, int bell);

/* Takes up a ring at its last checkpoint. Returns false if that makes no sense. */
bool ring_resume(struct ring *ring, const struct ring_geometry *geometry, void *memory,
		 struct ring_saved *saved, int bell);

/* Makes the indices and counters last. Publishing and completing include this. */
void ring_checkpoint(struct ring *ring);

/* Tells the tenant why nothing more will happen, unless it has been told already. */
void ring_end(struct ring *ring, int code);

/* How many slots hold a packet, taking slots to be given back in order. Any thread may ask. */
uint32_t ring_used(const struct ring *ring);

/*
 * From 0 to 1: the share of slots in use, or, if that is more, an estimate of the share of bytes.
 */
double ring_fill(const struct ring *ring);

static inline uint32_t ring_slots(const struct ring *ring)
{
	return 1U << ring->geometry.slot_bits;
}

static inline uint32_t ring_slot(const struct ring *ring, uint64_t position)
{
	return gpudx_ring_slot(ring->geometry.slot_bits, (uint32_t)position);
}

static inline uint8_t ring_lap(const struct ring *ring, uint64_t position)
{
	return gpudx_ring_lap(ring->geometry.slot_bits, (uint32_t)position);
}

/* Takes back the slots that the tenant has released. Returns how many are free, or -EPROTO. */
int ring_rx_reclaim(struct ring *ring);

#define RING_PREFETCH 2304U /* bytes: a small packet's worth, fetched during a system call */

/* Has the lines ready that a packet of `size` bytes at `offset` will be written to. */
static inline void ring_rx_expect(const struct ring *ring, uint32_t offset, uint32_t size)
{
	prefetch_to_write(&ring->shared.meta[ring_slot(ring, ring->tail)]);
	for (uint32_t at = 0; at < MIN(size, RING_PREFETCH); at += 64)
		prefetch_to_write(ring->shared.data + offset + at);
}

/* Fills a free slot at or past the tail. */
static inline void ring_rx_fill(struct ring *ring, uint64_t position, uint32_t offset,
				uint32_t size, const struct gpudx_ring_meta *meta)
{
	uint32_t slot = ring_slot(ring, position);

	ring->shared.meta[slot] = *meta;
	gpudx_sys_store_release64(&ring->shared.words[slot],
				  gpudx_word(ring_lap(ring, position), size, offset));
}

/* Opens the slots before `tail` to the tenant. */
void ring_rx_publish(struct ring *ring, uint64_t tail);

struct tx_entry {
	enum gpudx_tx_kind kind; /* never GPUDX_TX_TIMED: that becomes one of the first two */
	uint32_t size;
	uint8_t *data;
	struct gpudx_address peer; /* zeroed unless the kind is GPUDX_TX_TO_PEER */
	uint64_t time_ns;          /* 0 for now, or when to leave, at most `lead_ns` ahead */
	enum drop_cause refusal;   /* DROP_NONE, or why the driver must count it and send nothing */
};

/* The end of ring_tx_peek() for a timed packet. */
static inline int ring_tx_time(struct ring *ring, uint64_t time_ns, struct tx_entry *e)
{
	uint64_t ahead;

	e->kind = e->peer.port ? GPUDX_TX_TO_PEER : GPUDX_TX_DEFAULT;
	if (!e->peer.port)
		e->peer = (struct gpudx_address){ 0 };
	if (time_ns > ring->timing.clock)
		ring->timing.clock = ring_clock();
	ahead = time_ns - MIN(time_ns, ring->timing.clock);
	if (ahead > GPUDX_SEND_HORIZON) {
		e->refusal = DROP_TOO_FAR;
	} else if (ahead > ring->lead_ns) {
		ring->timing.hold_ns = ahead - ring->lead_ns;
		return 0;
	} else if (ahead) {
		e->time_ns = time_ns;
	}
	return 1;
}

/*
 * Reads the slot at or past the head. Returns 1 with a checked entry, 0 if the tenant has not sent
 * it yet or its time has not come, or -EPROTO.
 */
static inline int ring_tx_peek(struct ring *ring, uint64_t position, struct tx_entry *ret)
{
	uint32_t slot = ring_slot(ring, position);
	uint64_t word = gpudx_sys_load_acquire64(&ring->shared.words[slot]);
	uint8_t behind = ring_lap(ring, position) - gpudx_word_lap(word);
	union {
		uint64_t words[3];
		struct gpudx_address address;
	} peer = { { 0 } };

	/* A kernel's payload arrives a fence's time before its word: fetch it meanwhile. */
	if (position == ring->head) {
		__builtin_prefetch(ring->shared.data + (uint64_t)slot * ring->geometry.stride);
		__builtin_prefetch(&ring->shared.meta[slot]);
	}
	if (behind == 1 || position - ring->head >= ring_slots(ring))
		return 0;
	if (behind || (uint32_t)word > GPUDX_TX_TIMED ||
	    gpudx_word_size(word) > ring->geometry.max_packet)
		return -EPROTO;

	/* Atomic loads: the compiler may turn a memcpy into later re-reads of the slot. */
	if ((uint32_t)word == GPUDX_TX_TO_PEER || (uint32_t)word == GPUDX_TX_TIMED)
		for (size_t i = 0; i < ARRAY_SIZE(peer.words); i++)
			peer.words[i] = gpudx_dev_load64((uint64_t *)&ring->shared.meta[slot] + i);
	*ret = (struct tx_entry){ (uint32_t)word,
				  gpudx_word_size(word),
				  ring->shared.data + (uint64_t)slot * ring->geometry.stride,
				  peer.address,
				  0,
				  (uint32_t)word == GPUDX_TX_TOO_LARGE ? DROP_TOO_LARGE
								       : DROP_NONE };
	if (__builtin_expect((uint32_t)word == GPUDX_TX_TIMED, 0))
		return ring_tx_time(ring, gpudx_dev_load64(&ring->shared.meta[slot].time_ns), ret);
	return 1;
}

/* Counts up to `max` slots from `position` to the ring's end that send `size` bytes by default. */
static inline uint32_t ring_tx_alike(const struct ring *ring, uint64_t position, uint32_t size,
				     uint32_t max)
{
	uint64_t alike = gpudx_word(ring_lap(ring, position), size, GPUDX_TX_DEFAULT);
	uint32_t slot = ring_slot(ring, position), count = 0;

	max = MIN(max, slot ? ring_slots(ring) - slot : 0);
	max = (uint32_t)MIN(max, ring->head + ring_slots(ring) - position);
	while (count < max && gpudx_sys_load_acquire64(&ring->shared.words[slot + count]) == alike)
		count++;
	return count;
}

/* Opens the slots before `head` to the tenant again: the device has finished with them. */
void ring_tx_complete(struct ring *ring, uint64_t head);
