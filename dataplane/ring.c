#include "dataplane/ring.h"

#include <assert.h>
#include <inttypes.h>

#include "common/bell.h"

static_assert(sizeof(struct gpudx_ring_header) == 384, "shared layout");
static_assert(sizeof(struct gpudx_ring_meta) == 32, "shared layout");
static_assert(sizeof(struct gpudx_address) == 24, "shared layout");

#define DEFAULT_BYTES (16 * MiB)
#define MIN_RX_BYTES (256 * KiB)
#define MAX_BYTES (2 * GiB)
#define MAX_SLOTS (1U << 22)
#define MIN_RX_SLOTS 256
#define RX_BYTES_A_SLOT 512
#define PAGE (64 * KiB) /* the largest that a host has */

static uint32_t bits_for(uint64_t n)
{
	return n <= 2 ? 1 : 64 - (uint32_t)__builtin_clzll(n - 1);
}

int ring_plan(struct ring_geometry *geometry, enum direction direction, uint32_t slots,
	      uint32_t max_packet, uint64_t bytes, struct error *error)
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
		g.stride = (uint32_t)round_up(g.max_packet, 16);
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

static void set_limit(struct ring *ring, uint64_t limit)
{
	__atomic_store_n(&ring->shared.header->limit, (uint32_t)limit, __ATOMIC_RELEASE);
	bell_ring(&ring->shared.header->tenant_asleep, ring->bell);
}

void ring_init(struct ring *ring, const struct ring_geometry *geometry, void *memory, int bell)
{
	uint8_t *base = memory;

	*ring = (struct ring){
		.geometry = *geometry,
		.shared = { .header = memory,
			    .words = (uint64_t *)(base + geometry->words),
			    .meta = (struct gpudx_ring_meta *)(base + geometry->meta),
			    .done = base + geometry->done,
			    .data = base + geometry->data },
		.bell = bell,
		.head = RING_FIRST_SEQ,
		.tail = RING_FIRST_SEQ,
	};

	/* Every slot looks as if the lap before the first had used it. */
	for (uint64_t p = ring->head - ring_slots(ring); p < ring->head; p++) {
		ring->shared.words[ring_slot(ring, p)] = gpudx_word(ring_lap(ring, p), 0, 0);
		if (geometry->direction == RX)
			ring->shared.done[ring_slot(ring, p)] = ring_lap(ring, p);
	}
	set_limit(ring, geometry->direction == RX ? ring->tail : ring->head + ring_slots(ring));
}

void ring_end(struct ring *ring, int code)
{
	uint32_t running = 0;

	__atomic_compare_exchange_n(&ring->shared.header->status, &running, (uint32_t)code, false,
				    __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	bell_ring(&ring->shared.header->tenant_asleep, ring->bell);
}

/* Moves `*position` past released slots. Returns how many laps behind the next one is marked. */
static uint8_t skip_released(const struct ring *ring, uint64_t *position, uint64_t end)
{
	uint64_t p = *position;
	uint8_t behind = 0;

	for (; p < end; p++) {
		behind = ring_lap(ring, p) -
			 __atomic_load_n(&ring->shared.done[ring_slot(ring, p)], __ATOMIC_ACQUIRE);
		if (behind)
			break;
	}
	*position = p;
	return behind;
}

uint32_t ring_used(const struct ring *ring)
{
	uint64_t head = counter_read(&ring->head), end = head;

	if (ring->geometry.direction == RX) {
		end = counter_read(&ring->tail);
		skip_released(ring, &head, end);
		return end > head ? (uint32_t)MIN(end - head, ring_slots(ring)) : 0;
	}
	while (end - head < ring_slots(ring) &&
	       gpudx_word_lap(gpudx_dev_load64(&ring->shared.words[ring_slot(ring, end)])) ==
		       ring_lap(ring, end))
		end++;
	return (uint32_t)(end - head);
}

int ring_rx_reclaim(struct ring *ring)
{
	uint64_t head = ring->head;

	if (skip_released(ring, &head, ring->tail) > 1)
		return -EPROTO;
	gpudx_dev_store64(&ring->head, head);
	return (int)(ring_slots(ring) - (ring->tail - head));
}

void ring_rx_publish(struct ring *ring, uint64_t tail)
{
	gpudx_dev_store64(&ring->tail, tail);
	set_limit(ring, tail);
}

void ring_tx_complete(struct ring *ring, uint64_t head)
{
	gpudx_dev_store64(&ring->head, head);
	set_limit(ring, head + ring_slots(ring));
}
