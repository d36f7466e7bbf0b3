/* The lender, between a NIC that returns buffers in any order and a tenant that is slow at will. */
#include <sys/mman.h>

#include "drivers/net/lender.h"
#include "tests/harness/check.h"

struct rig {
	struct ring ring;
	struct ring_saved saved;
	struct lender lender;
	void *memory;
	unsigned barriers;
	bool barrier_fails;
};

static bool is_published(const struct rig *r, uint64_t position, uint64_t *word)
{
	struct gpudx_descriptor q = r->ring.shared;

	q.slot_bits = r->ring.geometry.slot_bits;
	return gpudx_rx_peek(&q, (uint32_t)position, word);
}

static bool barrier(void *context)
{
	struct rig *r = context;
	uint64_t word;

	assert_false(is_published(r, r->ring.tail, &word));
	r->barriers++;
	return !r->barrier_fails;
}

/* The ring has no data area, as when that is in GPU memory. */
static int start(struct rig *r, uint32_t slots, uint64_t bytes, uint32_t room, uint32_t lead)
{
	struct ring_geometry geometry;
	struct error error;
	int result;

	*r = (struct rig){ 0 };
	assert_int_equal(ring_plan(&geometry, RX, slots, 0, bytes, &error), 0);
	r->memory = mmap(NULL, geometry.data, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			 -1, 0);
	ring_init(&r->ring, &geometry, r->memory, &r->saved, -1);
	r->ring.shared.data = NULL;
	result = lender_init(&r->lender, &r->ring, room, lead, &error);
	r->lender.barrier = barrier;
	r->lender.context = r;
	return result;
}

static void stop(struct rig *r)
{
	lender_destroy(&r->lender);
	munmap(r->memory, r->ring.geometry.data);
}

static void release(const struct rig *r, uint64_t position)
{
	r->ring.shared.done[ring_slot(&r->ring, position)] = ring_lap(&r->ring, position);
}

TEST(buffers_lie_apart_in_the_area_with_aligned_payloads)
{
	static const uint32_t rooms[] = { 60, 1472, 1514, 2048, 8972, 65535 };
	static const uint32_t leads[] = { 0, 42, 62, 170 };
	struct rig r;

	for (size_t i = 0; i < ARRAY_SIZE(rooms) * ARRAY_SIZE(leads); i++) {
		uint32_t room = rooms[i / ARRAY_SIZE(leads)], lead = leads[i % ARRAY_SIZE(leads)];
		const struct lender *l = &r.lender;

		assert_int_equal(start(&r, 0, MiB, room, lead), 0);
		assert_in_range(l->room, room, l->stride);
		assert_in_range(l->count, MIN(MiB / (room + 192), 2048), 2048);
		assert_int_equal(l->free_count, l->count);
		assert_true(lender_offset(l, l->count - 1) + l->room <= MiB);
		assert_int_equal((lender_offset(l, 0) + lead) % 64, 0);
		assert_int_equal((lender_offset(l, 1) + lead) % 64, 0);
		stop(&r);
	}
	assert_int_equal(start(&r, 0, 256 * KiB, 200000, 0), -EINVAL);
	stop(&r);
}

TEST(no_buffer_has_two_holders_and_none_is_lost)
{
	enum {
		SLOTS = 256
	};
	uint32_t nic[SLOTS], nic_count = 0, of_slot[SLOTS] = { 0 }, dropped = 0;
	uint64_t bytes = 0, word, released = RING_FIRST_SEQ;
	bool is_out[SLOTS] = { 0 };
	unsigned short seed[3] = { 7 };
	struct rig r;
	struct lender *l = &r.lender;

	assert_int_equal(start(&r, SLOTS, MiB, 1472, 0), 0);
	assert_int_equal(l->count, SLOTS);
	for (int round = 0; round < 5000; round++) {
		uint64_t first = r.ring.tail, position = first;
		unsigned barriers = r.barriers;

		assert_int_equal(lender_reclaim(l), 0);
		assert_int_equal(l->free_count + nic_count + (first - released), SLOTS);
		while (l->free_count && nic_count < 100) {
			nic[nic_count] = lender_take(l);
			assert_false(is_out[nic[nic_count]]);
			is_out[nic[nic_count++]] = true;
		}
		for (long left = nrand48(seed) % 60; left && nic_count; left--) {
			uint32_t *pick = &nic[nrand48(seed) % nic_count], buffer = *pick;

			*pick = nic[--nic_count];
			if (nrand48(seed) % 8 == 0) {
				lender_drop(l, buffer, DROP_RUNT);
				is_out[buffer] = false;
				dropped++;
				continue;
			}
			lender_fill(l, buffer, 4, buffer * 5,
				    &(struct gpudx_ring_meta){ .time_ns = position });
			of_slot[position++ % SLOTS] = buffer;
			bytes += (uint64_t)buffer * 5;
		}
		assert_int_equal(lender_publish(l), position - first);
		assert_int_equal(r.barriers - barriers, position > first);
		assert_int_equal(r.ring.shared.header->limit, (uint32_t)position);
		for (; first < position; first++) {
			assert_true(is_published(&r, first, &word));
			assert_int_equal(gpudx_word_size(word), of_slot[first % SLOTS] * 5);
			assert_int_equal((uint32_t)word, of_slot[first % SLOTS] * 1472 + 4);
			assert_int_equal(r.ring.shared.meta[first % SLOTS].time_ns, first);
		}
		for (long left = nrand48(seed) % 50; left && released < position; left--) {
			is_out[of_slot[released % SLOTS]] = false;
			release(&r, released++);
		}
	}
	assert_true(r.ring.tail - RING_FIRST_SEQ > 100000);
	assert_int_equal(r.ring.counters.packets, r.ring.tail - RING_FIRST_SEQ);
	assert_int_equal(r.ring.counters.bytes, bytes);
	assert_int_equal(r.ring.counters.drops[DROP_RUNT], dropped);
	stop(&r);
}

TEST(what_cannot_be_published_is_counted_and_free_again)
{
	struct gpudx_ring_meta meta = { 0 };
	struct rig r;
	struct lender *l = &r.lender;
	uint64_t word;

	assert_int_equal(start(&r, 0, MiB, 1472, 0), 0);
	lender_fill(l, lender_take(l), 1, l->room, &meta);
	lender_fill(l, lender_take(l), 42, UINT32_MAX - 7, &meta);
	lender_fill(l, lender_take(l), 0, l->room, &meta);
	r.barrier_fails = true;
	assert_int_equal(lender_publish(l), -EIO);
	assert_false(is_published(&r, RING_FIRST_SEQ, &word));
	assert_int_equal(r.ring.counters.drops[DROP_TOO_LARGE], 2);
	assert_int_equal(r.ring.counters.drops[DROP_CLOSED], 1);
	assert_int_equal(r.ring.counters.packets, 0);
	assert_int_equal(l->free_count, l->count);
	stop(&r);
}

TEST(a_damaged_ring_frees_nothing)
{
	struct rig r;
	struct lender *l = &r.lender;

	assert_int_equal(start(&r, 0, MiB, 1472, 0), 0);
	lender_fill(l, lender_take(l), 0, 1, &(struct gpudx_ring_meta){ 0 });
	assert_int_equal(lender_publish(l), 1);
	r.ring.shared.done[ring_slot(&r.ring, RING_FIRST_SEQ)] += 100;
	assert_int_equal(lender_reclaim(l), -EPROTO);
	assert_int_equal(l->free_count, l->count - 1);
	stop(&r);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(buffers_lie_apart_in_the_area_with_aligned_payloads),
		cmocka_unit_test(no_buffer_has_two_holders_and_none_is_lost),
		cmocka_unit_test(what_cannot_be_published_is_counted_and_free_again),
		cmocka_unit_test(a_damaged_ring_frees_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
