/* The daemon's side of a ring. An input's first byte picks the part. */
#include <setjmp.h>

#include "dataplane/lanes.h"
#include "rig.h"

int __wrap_setsockopt(int fd, int level, int option, const void *value, socklen_t size);
ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags);

struct rig rig;

static jmp_buf crash;
static bool polling;

/* The bell, which follows a checkpoint. */
ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags)
{
	(void)fd, (void)bytes, (void)flags;
	rig_crash_point();
	return (ssize_t)size;
}

int __wrap_setsockopt(int fd, int level, int option, const void *value, socklen_t size)
{
	(void)fd, (void)level, (void)option, (void)value, (void)size;
	return 0;
}

void rig_begin(enum direction direction, uint32_t slots, uint32_t max_packet, uint64_t bytes)
{
	struct ring_geometry geometry;
	struct error error;

	REQUIRE(ring_plan(&geometry, direction, slots, max_packet, bytes, &error) == 0);
	/* Not geometry.size, so that the sanitizer guards the data's end. */
	rig.memory = malloc(geometry.data + geometry.data_bytes);
	REQUIRE(rig.memory);
	memset(rig.memory, 0, geometry.data);
	ring_init(&rig.channel.ring, &geometry, rig.memory, &rig.saved, -1);
	rig.channel.saved = rig.batch;
	rig.endpoint.fd = -1;
	rig.may_scribble = below(&rig.in, 2);
	rig.may_crash = below(&rig.in, 2);

	rig.claim.state = gpudx_claim_state(RING_FIRST_SEQ, 0);
	rig.tenant = rig.channel.ring.shared;
	rig.tenant.slot_bits = geometry.slot_bits;
	rig.tenant.stride = geometry.stride;
	rig.tenant.max_packet = geometry.max_packet;
	rig.tenant.claim = &rig.claim;
}

static bool is_rx(void)
{
	return rig.channel.ring.geometry.direction == RX;
}

void rig_start(void)
{
	rig.channel.why[0] = '\0';
	REQUIRE((is_rx() ? socket_rx_start : socket_tx_start)(&rig.channel, &rig.endpoint,
							      &rig.options) == 0);
}

void rig_crash_point(void)
{
	if (polling && rig.may_crash && below(&rig.in, 4) == 1)
		longjmp(crash, 1);
}

static bool resume(void)
{
	struct ring_geometry geometry = rig.channel.ring.geometry;

	rig.crashed = true;
	free(rig.channel.state);
	rig.channel.state = NULL;
	if (!ring_resume(&rig.channel.ring, &geometry, rig.memory, &rig.saved, -1))
		return false;
	rig_start();
	return (is_rx() ? socket_rx_replay : socket_tx_replay)(&rig.channel);
}

/* A damaged record may be refused or taken up, but must not lead outside the ring. */
static void resume_damaged(void)
{
	rig.batch[0] = (uint8_t)rig.saved.sequence;
	if (is_rx())
		rig.saved.checkpoints[rig.saved.sequence % 2].head -= below(&rig.in, 2);
	for (uint32_t n = 4; n; n--) {
		uint32_t at = below(&rig.in, sizeof(rig.saved) + sizeof(rig.batch) - 8);

		if (at < sizeof(rig.saved))
			((uint8_t *)&rig.saved)[at] = (uint8_t)take(&rig.in, 1);
		else
			take_bytes(&rig.in, &rig.batch[at - sizeof(rig.saved)], 4);
	}
	if (resume())
		REQUIRE(ring_used(&rig.channel.ring) <= ring_slots(&rig.channel.ring));
}

void rig_end(void)
{
	uint8_t damage[32] = { 0 };

	/* The input is used up, so its end is read again. */
	if (rig.may_crash && rig.size >= sizeof(damage)) {
		memcpy(damage, rig.in.at + rig.in.left - sizeof(damage), sizeof(damage));
		rig.in = (struct input){ damage, sizeof(damage) };
		resume_damaged();
	}
	free(rig.channel.state);
	free(rig.memory);
}

void rig_scribble(void)
{
	const struct ring *ring = &rig.channel.ring;
	uint64_t position = ring->head, word;
	uint32_t slot, size;

	if (!rig.may_scribble)
		return;
	rig.scribbled = true;
	position += below(&rig.in, 256);
	slot = ring_slot(ring, position);
	switch (below(&rig.in, 5)) {
	case 0:
		size = (uint32_t)take(&rig.in, 2);
		word = gpudx_word(ring_lap(ring, position), size,
				  below(&rig.in, GPUDX_TX_TIMED + 2));
		for (uint32_t n = 1 + below(&rig.in, 256); n && slot < ring_slots(ring); n--)
			rig.tenant.words[slot++] = word;
		break;
	case 1:
		rig.tenant.words[slot] = take(&rig.in, 8);
		break;
	case 2:
		take_bytes(&rig.in, &rig.tenant.meta[slot], sizeof(struct gpudx_ring_meta));
		break;
	case 3:
		if (ring->geometry.direction == RX)
			memset(rig.tenant.done, (int)take(&rig.in, 1), slot + 1);
		break;
	default:
		slot = below(&rig.in, ring->geometry.data);
		rig.memory[slot] = (uint8_t)take(&rig.in, 1);
	}
}

uint32_t rig_offset(const struct iovec *iov)
{
	uint64_t bytes = rig.channel.ring.geometry.data_bytes;
	uintptr_t offset = (uintptr_t)iov->iov_base - (uintptr_t)rig.tenant.data;

	REQUIRE(offset <= bytes && iov->iov_len <= bytes - offset);
	return (uint32_t)offset;
}

static int poll_or_resume(void)
{
	volatile int r = POLL_BUSY;

	polling = true;
	if (setjmp(crash)) {
		REQUIRE(resume());
	} else {
		rig_crash_point();
		rig.tenant.header->tenant_asleep = rig.may_crash;
		r = (is_rx() ? socket_rx_poll : socket_tx_poll)(&rig.channel);
	}
	polling = false;
	return r;
}

int rig_poll(void)
{
	const struct ring *ring = &rig.channel.ring;
	uint64_t head = ring->head, tail = ring->tail;
	int r = poll_or_resume();

	REQUIRE(r == POLL_IDLE || r == POLL_BUSY || r == POLL_BLOCKED ||
		(r == -EPROTO && rig.scribbled) || (r == -EIO && rig.faulted));
	REQUIRE(ring->head >= head || (is_rx() && rig.crashed));
	REQUIRE(ring->head <= head + ring_slots(ring) && ring->tail - tail <= ring_slots(ring));
	REQUIRE(ring_used(ring) <= ring_slots(ring));
	return r;
}

/* Whatever a tenant asks for, the parts of its ring lie in order, apart, and within the limits. */
static void fuzz_plan(void)
{
	enum direction direction = below(&rig.in, 2);
	uint32_t slots = (uint32_t)take(&rig.in, 4), max_packet = (uint32_t)take(&rig.in, 4);
	uint64_t bytes = take(&rig.in, 8), n;
	struct ring_geometry g;
	struct error error;

	if (ring_plan(&g, direction, slots, max_packet, bytes, &error) < 0) {
		require_sentence(error.message);
		return;
	}
	n = UINT64_C(1) << g.slot_bits;
	REQUIRE(n >= MAX(slots, 2) && n <= 1 << 22 && g.data_bytes <= 2 * GiB);
	REQUIRE(g.words >= sizeof(struct gpudx_ring_header) && g.meta >= g.words + 8 * n);
	REQUIRE(g.done >= g.meta + 32 * n && g.data >= g.done + (direction == RX ? n : 0));
	REQUIRE(g.size >= g.data + g.data_bytes && g.data % 16 == 0);
	if (direction == RX)
		REQUIRE(g.data_bytes >= bytes && lanes_pages(g.data_bytes) >= 4);
	else
		REQUIRE(g.stride >= g.max_packet && g.stride % 16 == 0 &&
			g.data_bytes == n * g.stride);
}

/* Against a list of what is on loan: no buffer on offer overlaps that, or another on offer. */
static void fuzz_lanes(void)
{
	static struct {
		uint32_t start, end;
	} loans[512];
	uint64_t bytes = (uint64_t)LANE_PAGE * (4 + below(&rig.in, 256)), head = 0, tail = 0;
	autofree uint64_t *pages = allocate(lanes_pages(bytes) * sizeof(*pages));
	struct lanes lanes;

	lanes_init(&lanes, bytes, pages);
	while (rig.in.left && tail + LANES_MAX <= ARRAY_SIZE(loans)) {
		uint32_t at[LANES_MAX], max = 1 + below(&rig.in, LANES_MAX);
		uint32_t offered = lanes_offer(&lanes, head, max, at);

		REQUIRE(offered <= max && (offered || head < tail));
		for (uint32_t i = 0; i < offered; i++) {
			REQUIRE(at[i] + LANE_PAGE <= bytes);
			for (uint32_t j = 0; j < i; j++)
				REQUIRE(at[i] + LANE_PAGE <= at[j] || at[j] + LANE_PAGE <= at[i]);
			for (uint64_t p = head; p < tail; p++)
				REQUIRE(at[i] + LANE_PAGE <= loans[p].start ||
					loans[p].end <= at[i]);
		}
		for (uint32_t i = 0, used = below(&rig.in, offered + 1); i < used; i++) {
			uint32_t size = LANE_PAGE - (uint32_t)take(&rig.in, 2);

			loans[tail].start = at[i];
			loans[tail++].end = at[i] + size;
			lanes_use(&lanes, at[i], size, tail);
		}
		head += below(&rig.in, tail - head + 1);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const parts[])(void) = { fuzz_rx, fuzz_tx, fuzz_lanes, fuzz_plan };

	rig = (struct rig){ .in = { data, size }, .size = size };
	parts[below(&rig.in, ARRAY_SIZE(parts))]();
	return 0;
}
