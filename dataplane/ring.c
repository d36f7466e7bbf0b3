#include "dataplane/ring.h"

#include <assert.h>
#include <inttypes.h>

#include "common/bell.h"

static_assert(sizeof(struct gpudx_ring_header) == 384, "shared layout");
static_assert(sizeof(struct gpudx_ring_meta) == 32, "shared layout");
static_assert(sizeof(struct gpudx_address) == 24, "shared layout");
static_assert(DROP_CAUSES <= ARRAY_SIZE((struct counters){ 0 }.drops), "each has a counter");
static_assert(sizeof(struct ring_saved) == 424, "restart records hold it");

#define DEFAULT_BYTES (16 * MiB)
#define MIN_RX_BYTES (256 * KiB)
#define MAX_BYTES (2 * GiB)
#define MAX_SLOTS (1U << 22)
#define MIN_RX_SLOTS 256
#define FILL_SAMPLES 16
#define RX_BYTES_A_SLOT 512
#define PAGE (64 * KiB) /* the largest that a host has */

static uint32_t bits_for(uint64_t n)
{
	return n <= 2 ? 1 : 64 - (uint32_t)__builtin_clzll(n - 1);
}

int ring_plan(struct ring_geometry *geometry, enum direction direction, uint32_t slots,
	      uint32_t max_packet, uint64_t bytes, struct error *error)
{
	return ring_plan_aligned(geometry, direction, slots, max_packet, bytes, 0, error);
}

int ring_plan_aligned(struct ring_geometry *geometry, enum direction direction, uint32_t slots,
		      uint32_t max_packet, uint64_t bytes, uint32_t alignment, struct error *error)
{
	struct ring_geometry g = { .direction = direction };

	if (slots > MAX_SLOTS)
		return fail(error, EINVAL, "a ring has at most %u slots, not %u", MAX_SLOTS, slots);
	if (max_packet > GPUDX_MAX_PACKET)
		return fail(error, EINVAL, "max_packet is at most %u, not %u", GPUDX_MAX_PACKET,
			    max_packet);
	if (bytes > MAX_BYTES)
		return fail(error, EINVAL, "ring_bytes is at most 2 GiB, not %" PRIu64, bytes);
	if (bytes == 0)
		bytes = DEFAULT_BYTES;

	if (direction == RX) {
		g.data_bytes = round_up(MAX(bytes, MIN_RX_BYTES), PAGE);
		g.slot_bits = bits_for(MAX(slots ? slots : bytes / RX_BYTES_A_SLOT, MIN_RX_SLOTS));
	} else {
		g.max_packet = max_packet ? max_packet : GPUDX_MAX_PACKET;
		g.stride = (uint32_t)round_up(g.max_packet, MAX(alignment, 16));
		/* The most slots that fit: the least power of two above half as many. */
		g.slot_bits = bits_for(slots ? slots : MIN(bytes / g.stride, MAX_SLOTS) / 2 + 1);
		g.data_bytes = (uint64_t)g.stride << g.slot_bits;
		if (g.data_bytes > MAX_BYTES)
			return fail(
				error, EINVAL,
				"%u slots of %u bytes are over 2 GiB: lower slots or max_packet",
				1U << g.slot_bits, g.stride);
	}

	g.words = sizeof(struct gpudx_ring_header);
	g.meta = round_up(g.words + (sizeof(uint64_t) << g.slot_bits), 128);
	g.done = round_up(g.meta + (sizeof(struct gpudx_ring_meta) << g.slot_bits), 128);
	g.data = round_up(g.done + (direction == RX ? 1U << g.slot_bits : 0), 4 * KiB);
	g.size = round_up(g.data + g.data_bytes, PAGE);
	*geometry = g;
	return 0;
}

uint64_t ring_size_without_data(const struct ring_geometry *geometry)
{
	return round_up(geometry->data, PAGE);
}

bool ring_geometry_fits(const struct ring_geometry *g, uint64_t size)
{
	uint64_t slots = UINT64_C(1) << MIN(g->slot_bits, 63);
	bool data_fits = g->direction == RX
				 ? g->data_bytes >= MIN_RX_BYTES && g->stride == 0
				 : g->data_bytes >= slots * g->stride && g->max_packet &&
					   g->max_packet <= MIN(g->stride, GPUDX_MAX_PACKET);

	return slots >= 2 && slots <= MAX_SLOTS && data_fits && g->data_bytes <= MAX_BYTES &&
	       g->size == size && MAX(MAX(g->words, g->meta), MAX(g->done, g->data)) < size &&
	       (g->words | g->meta | g->done | g->data) % 16 == 0 &&
	       g->words >= sizeof(struct gpudx_ring_header) &&
	       g->meta >= g->words + slots * sizeof(uint64_t) &&
	       g->done >= g->meta + slots * sizeof(struct gpudx_ring_meta) &&
	       g->data >= g->done + (g->direction == RX ? slots : 0) &&
	       size >= g->data + g->data_bytes;
}

static void attach(struct ring *ring, const struct ring_geometry *geometry, void *memory,
		   struct ring_saved *saved, int bell)
{
	uint8_t *base = memory;

	*ring = (struct ring){
		.geometry = *geometry,
		.shared = { .header = memory,
			    .words = (uint64_t *)(base + geometry->words),
			    .meta = (struct gpudx_ring_meta *)(base + geometry->meta),
			    .done = base + geometry->done,
			    .data = base + geometry->data },
		.saved = saved,
		.bell = bell,
	};
}

void ring_checkpoint(struct ring *ring)
{
	uint64_t sequence = ring->saved->sequence + 1;
	struct ring_checkpoint next = { .head = ring->head, .tail = ring->tail };

	counters_add(&next.counters, &ring->counters);
	ring->saved->checkpoints[sequence % 2] = next;
	__atomic_store_n(&ring->saved->sequence, sequence, __ATOMIC_RELEASE);
}

static void set_limit(struct ring *ring)
{
	uint64_t limit =
		ring->geometry.direction == RX ? ring->tail : ring->head + ring_slots(ring);

	__atomic_store_n(&ring->shared.header->limit, (uint32_t)limit, __ATOMIC_RELEASE);
	bell_ring(&ring->shared.header->tenant_asleep, ring->bell);
}

void ring_init(struct ring *ring, const struct ring_geometry *geometry, void *memory,
	       struct ring_saved *saved, int bell)
{
	attach(ring, geometry, memory, saved, bell);
	ring->head = ring->tail = RING_FIRST_SEQ;

	/* Every slot looks as if the lap before the first had used it. */
	for (uint64_t p = ring->head - ring_slots(ring); p < ring->head; p++) {
		ring->shared.words[ring_slot(ring, p)] = gpudx_word(ring_lap(ring, p), 0, 0);
		if (geometry->direction == RX)
			ring->shared.done[ring_slot(ring, p)] = ring_lap(ring, p);
	}
	ring_checkpoint(ring);
	set_limit(ring);
}

bool ring_resume(struct ring *ring, const struct ring_geometry *geometry, void *memory,
		 struct ring_saved *saved, int bell)
{
	const struct ring_checkpoint *last = &saved->checkpoints[saved->sequence % 2];

	attach(ring, geometry, memory, saved, bell);
	ring->head = last->head;
	ring->tail = last->tail;
	ring->counters = last->counters;
	if (saved->sequence == 0 || ring->head < RING_FIRST_SEQ || ring->head > INT64_MAX ||
	    (geometry->direction == RX && ring->tail - ring->head > ring_slots(ring)))
		return false;

	/* The last daemon may have died between clearing this flag and ringing. */
	gpudx_dev_store32(&ring->shared.header->tenant_asleep, 1);
	set_limit(ring);
	return true;
}

void ring_end(struct ring *ring, int code)
{
	uint32_t running = 0;

	__atomic_compare_exchange_n(&ring->shared.header->status, &running, (uint32_t)code, false,
				    __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	bell_ring(&ring->shared.header->tenant_asleep, ring->bell);
}

/* How many laps behind the tenant's mark on a slot is: 0 once it has given the slot back. */
static uint8_t laps_behind(const struct ring *ring, uint64_t position)
{
	uint32_t slot = ring_slot(ring, position);
	uint8_t lap = ring->geometry.direction == RX
			      ? __atomic_load_n(&ring->shared.done[slot], __ATOMIC_ACQUIRE)
			      : gpudx_word_lap(gpudx_dev_load64(&ring->shared.words[slot]));

	return ring_lap(ring, position) - lap;
}

uint32_t ring_used(const struct ring *ring)
{
	bool rx = ring->geometry.direction == RX;
	uint64_t head = counter_read(&ring->head);
	uint64_t end = rx ? counter_read(&ring->tail) : head + ring_slots(ring);
	uint64_t low = head, high = end;

	/* By halves, since a ring may have millions. The worker may be a lap further by now. */
	while (low < high) {
		uint64_t middle = low + (high - low) / 2;

		if ((int8_t)laps_behind(ring, middle) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return (uint32_t)MIN(rx ? end - MIN(low, end) : low - head, ring_slots(ring));
}

double ring_fill(const struct ring *ring)
{
	uint64_t used = ring_used(ring), tail = counter_read(&ring->tail), bytes = 0;
	uint64_t samples = ring->geometry.direction == RX ? MIN(used, FILL_SAMPLES) : 0;
	double by_slots = (double)used / ring_slots(ring), by_bytes;

	for (uint64_t i = 0; i < samples; i++)
		bytes += gpudx_word_size(gpudx_dev_load64(
			&ring->shared.words[ring_slot(ring, tail - 1 - i * used / samples)]));
	by_bytes = samples ? (double)(bytes * used) / (double)(samples * ring->geometry.data_bytes)
			   : 0;
	return MIN(MAX(by_slots, by_bytes), 1);
}

/* Whether the eight slots from a position, which is a multiple of that, have been given back. */
static bool are_eight_done(const struct ring *ring, uint64_t position)
{
	const uint8_t *marks = &ring->shared.done[ring_slot(ring, position)];

	return __atomic_load_n((const uint64_t *)marks, __ATOMIC_ACQUIRE) ==
	       ring_lap(ring, position) * UINT64_C(0x0101010101010101);
}

int ring_rx_reclaim(struct ring *ring)
{
	uint64_t head = ring->head;
	uint8_t behind = 0;

	while (head < ring->tail && (behind = laps_behind(ring, head)) == 0)
		for (head++; head % 8 == 0 && ring->tail - head >= 8 && are_eight_done(ring, head);)
			head += 8;
	if (behind > 1)
		return -EPROTO;
	gpudx_dev_store64(&ring->head, head);
	return (int)(ring_slots(ring) - (ring->tail - head));
}

void ring_rx_publish(struct ring *ring, uint64_t tail)
{
	gpudx_dev_store64(&ring->tail, tail);
	ring_checkpoint(ring);
	set_limit(ring);
}

void ring_tx_complete(struct ring *ring, uint64_t head)
{
	gpudx_dev_store64(&ring->head, head);
	ring_checkpoint(ring);
	set_limit(ring);
}
