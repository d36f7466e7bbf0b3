/*
 * libefa and a kernel post the same requests, each on a queue pair of its own, and their rings and
 * doorbells must agree. Keys and addresses are random, so the model fails every request.
 */
#include <gpudx/detail/efa.h>
#include <string.h>

#include "tests/direct/efa_model/product.h"
#include "tests/direct/efa_model/rig.h"

#define DEPTH 64
/* Past the 16 bits of libefa's doorbell, and of narrow ids. */
#define REQUESTS 67000

struct variant {
	const char *traits;
	unsigned version;
	uint16_t flags;
};

struct oracle {
	struct gpudx_raw_queue ours;
	struct gpudx_raw_geometry theirs;
	struct rig rig;
	unsigned version;
	uint16_t ah;
	uint64_t random, count, scratch[DEPTH * GPUDX_EFA_SCRATCH_WORDS];
};

static struct gpudx_raw_geometry geometry_of(const struct end *end)
{
	struct ring_attributes ring = end_send_ring(end), completions = end_completion_ring(end);

	return (struct gpudx_raw_geometry){
		.ring = (char *)ring.bytes,
		.completions = (char *)completions.bytes,
		.doorbell = ring.doorbell,
		.record = completions.doorbell,
		.flags = ring.has_wide_ids ? GPUDX_RAW_HAS_WIDE_IDS : 0,
		.max_batch = ring.max_batch,
		.entry_bytes = (uint16_t)ring.entry_bytes,
		.completion_bytes = (uint16_t)completions.entry_bytes,
		.max_inline = ring.entry_bytes > 64 ? 8 : 0,
		.entry_bits = (uint8_t)__builtin_ctz(ring.depth),
		.completion_bits = (uint8_t)__builtin_ctz(completions.depth),
	};
}

static struct gpudx_raw_request random_request(struct oracle *o)
{
	static const uint32_t ops[] = { GPUDX_RAW_WRITE, GPUDX_RAW_WRITE_VALUE, GPUDX_RAW_READ };
	struct gpudx_raw_request r = { .op = ops[next_random(&o->random) % ARRAY_SIZE(ops)] };
	uint64_t bits = next_random(&o->random);

	r.size = r.op == GPUDX_RAW_WRITE_VALUE ? 1 + bits % 8 : (uint32_t)(bits >> 32) >> bits % 32;
	r.local = next_random(&o->random);
	r.remote = next_random(&o->random);
	bits = next_random(&o->random);
	r.local_key = (uint32_t)bits;
	r.remote_key = (uint32_t)(bits >> 32);
	bits = next_random(&o->random);
	r.route = gpudx_efa_route(o->ah, (uint16_t)bits, (uint32_t)(bits >> 32));
	return r;
}

/* A value that cannot go inline is written from its entry's word of scratch. */
static struct gpudx_raw_request as_sent(const struct oracle *o, struct gpudx_raw_request r,
					uint64_t number)
{
	if (r.op != GPUDX_RAW_WRITE_VALUE || o->theirs.entry_bytes > 64)
		return r;
	assert_memory_equal(&o->scratch[number % DEPTH], &r.local, r.size);
	r.op = GPUDX_RAW_WRITE;
	r.local = o->ours.geometry.scratch_address + number % DEPTH * sizeof(uint64_t);
	r.local_key = o->ours.geometry.scratch_key;
	return r;
}

static void tell_libefa(const struct oracle *o, struct gpudx_raw_request r, uint64_t id)
{
	struct ibv_qp_ex *qp = o->rig.near.post;

	qp->wr_id = id;
	if (r.op == GPUDX_RAW_READ)
		ibv_wr_rdma_read(qp, r.remote_key, r.remote);
	else
		ibv_wr_rdma_write(qp, r.remote_key, r.remote);
	if (r.op == GPUDX_RAW_WRITE_VALUE)
		ibv_wr_set_inline_data(qp, &r.local, r.size);
	else
		ibv_wr_set_sge(qp, r.local_key, r.local, r.size);
	ibv_wr_set_ud_addr(qp, o->rig.near.ah, (uint16_t)(r.route >> 16), r.route >> 32);
}

static void compare_entry(const struct oracle *o, uint64_t number, struct gpudx_raw_request r,
			  uint64_t id)
{
	size_t size = o->theirs.entry_bytes, offset = number % DEPTH * size;
	uint8_t theirs[128], ours[128];
	uint16_t low;

	memcpy(theirs, o->theirs.ring + offset, size);
	memcpy(ours, o->ours.geometry.ring + offset, size);

	/* Without wide ids, libefa hands the device one of its own. */
	memcpy(&low, theirs, sizeof(low));
	struct gpudx_efa_entry encoded =
		gpudx_efa_encode(&r, o->theirs.flags ? id : low, number / DEPTH % 2);
	assert_memory_equal(&encoded, theirs, sizeof(encoded));

	/* A kernel chooses its ids too. All else is the same. */
	memcpy(theirs, ours, 2);
	if (o->theirs.flags && o->version > 1)
		memcpy(theirs + 26, ours + 26, 6);
	else
		memset(theirs + 26, 0, 6);
	assert_memory_equal(ours, theirs, size);
}

static void compare_completions(const struct oracle *o, const uint64_t *ids, unsigned count)
{
	const struct gpudx_raw_geometry *g = &o->theirs;
	uint64_t end = o->count + count, seen = 0;

	for (uint64_t number = o->count; number < end; number++) {
		const uint32_t *entry = gpudx_efa_completion_of(g, number);
		struct ibv_wc theirs = next_completion(o->rig.near.cq);

		assert_true(gpudx_efa_has_come(g, number, *entry));
		assert_int_equal(gpudx_efa_status(*entry), theirs.vendor_err);
		if (g->flags)
			assert_int_equal(gpudx_efa_id(entry, true), theirs.wr_id);
		for (unsigned i = 0; i < count; i++)
			seen |= (uint64_t)(ids[i] == theirs.wr_id) << i;
	}
	assert_int_equal(__builtin_popcountll(seen), count);
	assert_false(gpudx_efa_has_come(g, end, *gpudx_efa_completion_of(g, end)));
}

/* The error names the route of one of the requests. It is wiped, so that the queue goes on. */
static void take_error(struct oracle *o, const struct gpudx_raw_request *requests, unsigned count)
{
	uint64_t *error = GPUDX_EFA_ERROR(&o->ours);
	bool is_named = false;

	assert_int_equal(product_drain(&o->ours, o->version), -EIO);
	for (unsigned i = 0; i < count; i++)
		is_named |= gpudx_efa_tag(requests[i].route) == *error >> 8;
	assert_true(is_named);
	*error = 0;
	assert_int_equal(product_drain(&o->ours, o->version), 0);
}

static void run_burst(struct oracle *o, unsigned count)
{
	struct gpudx_raw_request requests[DEPTH];
	uint64_t ids[DEPTH];

	for (unsigned i = 0; i < count; i++)
		requests[i] = random_request(o);
	assert_int_equal(product_post(&o->ours, o->version, requests, count), 0);

	ibv_wr_start(o->rig.near.post);
	for (unsigned i = 0; i < count; i++) {
		requests[i] = as_sent(o, requests[i], o->count + i);
		ids[i] = next_random(&o->random) | UINT64_C(1) << 63;
		tell_libefa(o, requests[i], ids[i]);
	}
	assert_int_equal(ibv_wr_complete(o->rig.near.post), 0);

	for (unsigned i = 0; i < count; i++)
		compare_entry(o, o->count + i, requests[i], ids[i]);
	/* libefa rings only the low half of the count. */
	assert_int_equal(*(uint32_t *)o->ours.geometry.doorbell & 0xffff,
			 *(uint32_t *)o->theirs.doorbell);

	settle();
	compare_completions(o, ids, count);
	take_error(o, requests, count);
	assert_int_equal(*o->ours.geometry.record, *o->theirs.record);
	o->count += count;
}

static void agrees(void **state)
{
	const struct variant *variant = *state;
	struct oracle o = { .version = variant->version, .random = variant->version };
	struct efadv_ah_attr ah;

	assert_true(is_new_libefa());
	rig_open(&o.rig, variant->traits,
		 (struct end_options){ .depth = DEPTH, .max_inline = 8, .flags = variant->flags });
	assert_int_equal(efadv_query_ah(o.rig.near.ah, &ah, sizeof(ah)), 0);
	o.ah = ah.ahn;
	o.theirs = geometry_of(&o.rig.near);
	o.ours.geometry = geometry_of(&o.rig.far);
	o.ours.geometry.scratch = o.scratch;
	o.ours.geometry.scratch_address = 0xe1e2e3e4e5e6e7e0;
	o.ours.geometry.scratch_key = 0xd1d2d3;
	/* Junk, so that a byte that is left out shows; but no header, which the model would see. */
	memset(o.ours.geometry.ring, 0x5a, (size_t)DEPTH * o.theirs.entry_bytes);

	while (o.count < REQUESTS)
		run_burst(&o, 1 + next_random(&o.random) % DEPTH);
	rig_close(&o.rig);
}

#define VARIANT(name, ...)                                                                         \
	{                                                                                          \
		name, agrees, NULL, NULL, &(struct variant)                                        \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		VARIANT("version_1", "v1", 1, 0),
		VARIANT("version_1_on_a_newer_device", "", 1, 0),
		VARIANT("version_2_on_an_older_device", "v1 batch=0 min_depth=0", 2, 0),
		VARIANT("version_2_with_narrow_entries", "odd", 2, 0),
		VARIANT("version_2_with_narrow_ids", "wide_ids=0", 2, RIG_INLINE_WRITE),
		VARIANT("version_2", "odd", 2, RIG_INLINE_WRITE),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
