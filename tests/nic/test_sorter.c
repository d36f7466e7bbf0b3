/* The sorter, fed by hand with what only a NIC would give it. */
#include <sys/mman.h>

#include "drivers/net/datagram.h"
#include "drivers/net/envelope.h"
#include "drivers/net/precedent.h"
#include "drivers/net/sorter.h"
#include "tests/harness/check.h"
#include "tests/harness/pattern.h"

#define HEADERS 42
#define ROOM (SORTER_MAX_FRAME + 1)

struct rig {
	struct channel channel;
	struct ring_saved saved;
	struct receiver receiver;
	uint64_t next; /* the tenant's */
};

static const struct sorter_ops no_ops;
static struct sorter sorters[2];
static struct rig rigs[2];
static uint8_t buffers[SORTER_BURST][ROOM];

static struct gpudx_address address_of(const char *ip, uint32_t port)
{
	struct gpudx_address address;

	assert_true(address_parse(ip, &address));
	address.port = port;
	return address;
}

/* Port 0 is any. Two rigs may have the same port, on one sorter or on two. */
static struct rig *start(struct rig *r, struct sorter *sorter, uint32_t port)
{
	struct udp_options options = { address_of("127.0.0.1", port), .share = true };
	struct ring_geometry geometry;
	struct error error;
	void *memory;

	*r = (struct rig){ .next = RING_FIRST_SEQ };
	sorter->ops = &no_ops;
	sorter->is_polled = true;
	assert_int_equal(ring_plan(&geometry, RX, 256, 0, MiB, &error), 0);
	memory = mmap(NULL, geometry.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		      0);
	ring_init(&r->channel.ring, &geometry, memory, &r->saved, -1);
	r->channel.ring.shared.slot_bits = geometry.slot_bits;
	assert_int_equal(receiver_open(&r->receiver, sorter, &r->channel, &options, 0, 64, &error),
			 0);
	return r;
}

static void stop(struct rig *r)
{
	receiver_close(&r->receiver);
	munmap(r->channel.ring.shared.header, r->channel.ring.geometry.size);
}

static struct nic_frame frame_for(const struct rig *r, unsigned buffer, uint32_t number,
				  uint32_t size)
{
	struct envelope_spec spec = { .from = address_of("10.0.0.2", 1 + number % 999),
				      .to = r->channel.local,
				      .ttl = 1 };
	uint8_t *bytes = buffers[buffer];
	struct envelope e;

	envelope_init(&e, &spec);
	pattern_fill(bytes + HEADERS, number, size);
	envelope_write(&e, bytes, (uint16_t)r->channel.local.port, size);
	envelope_seal(&e, bytes, checksum_bytes(bytes + HEADERS, size));
	return (struct nic_frame){ bytes, HEADERS + size, .time_ns = 1 + number };
}

static uint64_t poll_with(struct rig *r, const struct nic_frame *frames, uint32_t count)
{
	uint64_t unclaimed;

	assert_int_equal(receiver_begin(&r->receiver), 0);
	unclaimed = sorter_sort(r->receiver.sorter, &r->receiver, frames, count);
	receiver_end(&r->receiver);
	receiver_refresh(&r->receiver, 0);
	return unclaimed;
}

/* Its `data` is NULL if there is none, and lasts until the next poll. */
static struct gpudx_packet take(struct rig *r)
{
	const struct gpudx_descriptor *q = &r->channel.ring.shared;
	uint64_t word;

	if (!gpudx_rx_peek(q, (uint32_t)r->next, &word))
		return (struct gpudx_packet){ 0 };
	gpudx_ring_release(q, (uint32_t)r->next);
	return gpudx_rx_packet(q, (uint32_t)r->next++, word);
}

static void expect(struct rig *r, uint32_t number, uint32_t size)
{
	struct gpudx_address from = address_of("10.0.0.2", 1 + number % 999);
	struct gpudx_packet packet = take(r);

	assert_non_null(packet.data);
	assert_int_equal(packet.size, size);
	assert_true(pattern_matches(packet.data, number, size));
	assert_int_equal(packet.time_ns, 1 + number);
	assert_memory_equal(&packet.peer, &from, sizeof(from));
}

TEST(what_a_nic_says_of_a_frame_is_heeded)
{
	struct rig *r = start(rigs, sorters, 0);
	const uint64_t *drops = r->channel.ring.counters.drops;
	struct nic_frame frames[8];
	uint64_t before = ring_clock();

	for (uint32_t i = 0; i < 8; i++)
		frames[i] = frame_for(r, i, i,
				      i == 1 || i == 2 ? SORTER_MAX_FRAME - HEADERS + i - 1 : 100);
	frames[3].missing = 1;
	buffers[4][HEADERS - 1] ^= 1;
	buffers[5][HEADERS - 1] ^= 1;
	frames[5].is_verified = true;
	buffers[6][HEADERS - 5] ^= 1; /* another port */
	frames[7].time_ns = 0;

	assert_int_equal(poll_with(r, frames, 8), 1 << 6);
	expect(r, 0, 100);
	expect(r, 1, 9216 - HEADERS);
	expect(r, 5, 100);
	assert_in_range(take(r).time_ns, before, ring_clock());
	assert_null(take(r).data);
	assert_int_equal(drops[DROP_TOO_LARGE], 2);
	assert_int_equal(drops[DROP_BAD_CHECKSUM], 1);
	stop(r);
}

static uint32_t size_of(uint32_t number)
{
	return scramble(number) % (number / 2048 % 2 ? 9000 : 80);
}

TEST(order_is_kept_through_a_full_ring_and_a_lapped_inbox)
{
	struct rig *r = start(rigs, sorters, 0);
	struct nic_frame frames[SORTER_BURST];
	uint32_t sent = 0, taken = 0;
	uint64_t bytes = 0;

	for (uint32_t round = 0; round < 32; round++) {
		for (uint32_t bursts = 1 + round % 12; bursts; bursts--) {
			for (uint32_t i = 0; i < SORTER_BURST; i++, sent++) {
				frames[i] = frame_for(r, i, sent, size_of(sent));
				bytes += size_of(sent);
			}
			assert_int_equal(poll_with(r, frames, SORTER_BURST), 0);
		}
		for (; taken < sent; taken++) {
			if (r->next == r->channel.ring.tail)
				poll_with(r, frames, 0);
			expect(r, taken, size_of(taken));
		}
	}
	assert_true(r->receiver.inbox->put > INBOX_BYTES);
	assert_int_equal(r->channel.ring.counters.packets, sent);
	assert_int_equal(r->channel.ring.counters.bytes, bytes);
	stop(r);
}

static void damage(struct nic_frame *frame, uint8_t *bytes, uint32_t draw)
{
	uint16_t sum;

	if (draw % 8 == 0)
		frame->size = draw / 8 % (frame->size + 9);
	if (draw % 8 >= 1 && draw % 8 <= 3)
		bytes[12 + draw / 8 % (HEADERS - 12)] ^= (uint8_t)(1 << draw / 1024 % 8);
	/* So that no checksum hides whether the field itself is looked at. */
	if (draw % 8 == 3) {
		memset(bytes + 24, 0, 2);
		memset(bytes + 40, 0, 2);
		sum = (uint16_t)~checksum_fold(checksum_words(bytes + 14, 20));
		memcpy(bytes + 24, &sum, 2);
	}
}

/* A lone frame goes through the whole parser, and a burst's later ones take the short cut. */
TEST(a_burst_is_judged_as_its_frames_are_one_by_one)
{
	struct rig *whole = start(&rigs[0], &sorters[0], 0);
	struct rig *single = start(&rigs[1], &sorters[1], whole->channel.local.port);
	struct nic_frame frames[SORTER_BURST];

	for (uint32_t number = 0; number < 300 * SORTER_BURST;) {
		struct gpudx_packet a, b;
		uint64_t unclaimed = 0;

		for (uint32_t i = 0; i < SORTER_BURST; i++, number++) {
			frames[i] = frame_for(whole, i, number, number % 90);
			damage(&frames[i], buffers[i], scramble(number));
			unclaimed |= poll_with(single, &frames[i], 1) << i;
		}
		assert_int_equal(poll_with(whole, frames, SORTER_BURST), unclaimed);
		do {
			a = take(whole);
			b = take(single);
			assert_memory_equal(&a.size, &b.size, sizeof(a) - sizeof(a.data));
			assert_true(!a.data || memcmp(a.data, b.data, a.size) == 0);
		} while (a.data);
	}
	assert_memory_equal(&whole->channel.ring.counters, &single->channel.ring.counters,
			    sizeof(struct counters));
	assert_true(whole->channel.ring.counters.drops[DROP_BAD_LENGTH] > 100);
	stop(whole);
	stop(single);
}

/* Offsets are those of RFC 791 and 768, behind an Ethernet header. */
static void a_precedent_covers_only_frames_that_parse_alike(void **state)
{
	struct rig r = { .channel.local = address_of("10.0.0.1", 9) };
	struct nic_frame frame = frame_for(&r, 0, 0, 100);
	struct precedent precedent;
	struct datagram d;

	(void)state;
	assert_int_equal(datagram_parse(frame.data, frame.size, frame.size, &d), DROP_NONE);
	for (int verdicts = 0; verdicts < 4; verdicts++) {
		bool ip = verdicts & 1, udp = verdicts & 2;

		precedent_set(&precedent, frame.data, &d, ip, udp);
		for (unsigned at = 0; at < frame.size; at++) {
			bool is_free = at >= HEADERS || (udp && at / 2 == 20) ||
				       (ip && (at / 2 == 9 || at / 2 == 12));

			buffers[0][at] ^= 1U << at % 8;
			assert_int_equal(precedent_covers(&precedent, frame.data), is_free);
			buffers[0][at] ^= 1U << at % 8;
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_a_nic_says_of_a_frame_is_heeded),
		cmocka_unit_test(order_is_kept_through_a_full_ring_and_a_lapped_inbox),
		cmocka_unit_test(a_burst_is_judged_as_its_frames_are_one_by_one),
		cmocka_unit_test(a_precedent_covers_only_frames_that_parse_alike),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
