/* A queue against a peer written with plain verbs. */
#include "tests/rma/verbs/plain.h"
#include "tests/rma/verbs/rig.h"

#define SIZE 10000 /* not whole pages, so that an export could reach too far */

struct pair {
	struct plain plain;
	uint32_t peer;
};

static void meet(struct gpudx_queue *q, struct pair *p, size_t size)
{
	struct gpudx_blob ours, theirs;

	plain_open(&p->plain, "rxe1", size);
	memcpy(theirs.bytes, p->plain.address, sizeof(theirs));
	assert_ok(gpudx_rma_offer(q, &p->peer, &ours));
	assert_ok(gpudx_rma_connect(q, p->peer, &theirs));
	plain_connect(&p->plain, ours.bytes);
}

static void part(struct gpudx_queue *q, struct pair *p)
{
	assert_ok(gpudx_rma_disconnect(q, p->peer));
	plain_close(&p->plain);
}

static struct plain_target lend(struct gpudx_queue *q, const struct pair *p,
				const struct area *area, uint32_t rights, gpudx_place *ret_export)
{
	struct gpudx_blob key;

	assert_ok(gpudx_rma_export(q, area->place, p->peer, rights, &key, ret_export));
	return plain_import(key.bytes);
}

static gpudx_place borrow(struct gpudx_queue *q, const struct pair *p, uint32_t rkey)
{
	struct gpudx_blob key;
	gpudx_place place;

	plain_export(&p->plain, rkey, key.bytes);
	assert_ok(gpudx_rma_import(q, p->peer, &key, &place));
	return place;
}

static void check_access(unsigned traits)
{
	struct gpudx_queue *q = open_on("rma://a", traits, PATIENT_TIMEOUT_MS);
	struct area area = attach(q, GPUDX_MEMORY_HOST, SIZE);
	struct plain_target target;
	struct pair p;

	meet(q, &p, SIZE);
	target = lend(q, &p, &area, GPUDX_RMA_ALL, NULL);
	fill(p.plain.bytes, 1, SIZE - 11);
	assert_false(plain_do(&p.plain, IBV_WR_RDMA_WRITE, target, 11, SIZE - 11));
	assert_false(plain_do(&p.plain, IBV_WR_ATOMIC_FETCH_AND_ADD, target, 0, 0x1234));
	assert_ok(gpudx_wait_signal(q, area.place, 0x1234, NULL));
	assert_int_equal(word_at(&area, 0), 0x1234);
	assert_true(is_filled(area.bytes + 11, 1, SIZE - 11));

	fill(area.bytes + 100, 2, 5000);
	assert_false(plain_do(&p.plain, IBV_WR_RDMA_READ, target, 100, 5000));
	assert_true(is_filled(p.plain.bytes, 2, 5000));
	part(q, &p);
}

TEST(it_writes_reads_and_adds)
{
	check_access(0);
	check_access(NIC_NO_WINDOWS);
}

TEST(it_takes_puts_gets_and_adds)
{
	const size_t size = 2 * MiB + 77; /* several pieces */
	struct gpudx_queue *q = open_on("rma://a", NIC_NO_INLINE, PATIENT_TIMEOUT_MS);
	struct area area = attach(q, GPUDX_MEMORY_HOST, size);
	uint64_t words[3];
	gpudx_place theirs;
	struct pair p;

	meet(q, &p, size + 64);
	theirs = borrow(q, &p, p.plain.mr->rkey);
	fill(area.bytes, 3, size);
	assert_ok(gpudx_put_signal(q, theirs + 64, area.place, size, theirs, 5, NULL));
	assert_ok(gpudx_add(q, theirs + 8, UINT64_MAX - 1, NULL));
	assert_ok(gpudx_put_value(q, theirs + 16, 0x1122334455667788, 3, NULL));
	assert_ok(gpudx_rma_flush(q, NULL));
	memcpy(words, p.plain.bytes, sizeof(words));
	assert_memory_equal(words, ((uint64_t[]){ 5, UINT64_MAX - 1, 0x667788 }), sizeof(words));
	assert_true(is_filled(p.plain.bytes + 64, 3, size));

	fill(p.plain.bytes + 1, 4, MiB + 1);
	assert_ok(gpudx_get(q, area.place + 2, theirs + 1, MiB + 1, NULL));
	assert_ok(gpudx_rma_flush(q, NULL));
	assert_true(is_filled(area.bytes + 2, 4, MiB + 1));
	assert_int_equal(nic->count.message_bytes, 0);
	part(q, &p);
}

/* Each refusal breaks its connection. */
static void check_refusals(unsigned traits)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		uint32_t rights;
		int64_t offset;
		uint32_t key_bits;
		bool is_dropped;
	} cases[] = {
		{ IBV_WR_RDMA_WRITE, .rights = GPUDX_RMA_GET | GPUDX_RMA_ADD },
		{ IBV_WR_RDMA_READ, .rights = GPUDX_RMA_PUT | GPUDX_RMA_ADD },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, .rights = GPUDX_RMA_GET | GPUDX_RMA_PUT },
		{ IBV_WR_RDMA_WRITE, GPUDX_RMA_ALL, .offset = SIZE - 7 },
		{ IBV_WR_RDMA_READ, GPUDX_RMA_ALL, .offset = -1 },
		{ IBV_WR_RDMA_WRITE, GPUDX_RMA_ALL, .key_bits = 1 },
		{ IBV_WR_RDMA_WRITE, GPUDX_RMA_ALL, .is_dropped = true },
	};
	struct gpudx_queue *q = open_on("rma://a", traits, PATIENT_TIMEOUT_MS);
	struct area area = attach(q, GPUDX_MEMORY_HOST, SIZE);

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct plain_target target;
		gpudx_place export;
		struct pair p;

		meet(q, &p, 8);
		memset(p.plain.bytes, 0xee, 8);
		target = lend(q, &p, &area, cases[i].rights, &export);
		target.rkey ^= cases[i].key_bits;
		if (cases[i].is_dropped)
			assert_ok(gpudx_rma_drop(q, export));
		if (plain_do(&p.plain, cases[i].opcode, target, (uint64_t)cases[i].offset, 8) !=
		    IBV_WC_REM_ACCESS_ERR)
			failf("case %zu was not refused", i);
		assert_true(is_zero(area.bytes, SIZE) && p.plain.bytes[0] == 0xee);
		part(q, &p);
	}
	assert_ok(gpudx_rma_status(q));
}

TEST(a_window_refuses_other_keys_ranges_and_rights)
{
	check_refusals(0);
}

TEST(so_does_a_registration)
{
	check_refusals(NIC_NO_WINDOWS);
}

static enum ibv_wc_status use_anothers_key(struct gpudx_queue *owner, struct gpudx_queue *reached)
{
	struct area area = attach(owner, GPUDX_MEMORY_HOST, SIZE);
	struct pair rightful, other;
	enum ibv_wc_status status;

	meet(owner, &rightful, 8);
	meet(reached, &other, 8);
	status = plain_do(&other.plain, IBV_WR_RDMA_READ,
			  lend(owner, &rightful, &area, GPUDX_RMA_ALL, NULL), 0, 8);
	part(owner, &rightful);
	part(reached, &other);
	return status;
}

TEST(a_window_answers_one_peer_and_a_registration_one_queue)
{
	struct gpudx_queue *with = open_on("rma://a", 0, PATIENT_TIMEOUT_MS);
	struct gpudx_queue *without = open_on("rma://a", NIC_NO_WINDOWS, PATIENT_TIMEOUT_MS);

	assert_int_equal(use_anothers_key(with, with), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(use_anothers_key(without, with), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(use_anothers_key(without, without), IBV_WC_SUCCESS);
}

TEST(its_refusal_faults_the_queue_and_stops_the_signal)
{
	struct gpudx_queue *q = open_on("rma://a", 0, PATIENT_TIMEOUT_MS);
	struct area area = attach(q, GPUDX_MEMORY_HOST, SIZE);
	gpudx_place good, bad;
	struct pair p, other;
	uint32_t culprit;

	meet(q, &other, SIZE);
	meet(q, &p, SIZE);
	good = borrow(q, &p, p.plain.mr->rkey);
	bad = borrow(q, &p, p.plain.mr->rkey ^ 1);
	memset(area.bytes, 1, SIZE);
	assert_ok(gpudx_put_signal(q, bad + 8, area.place, 100, good, 1, NULL));
	assert_int_equal(gpudx_rma_flush(q, NULL), -EKEYREVOKED);
	assert_ok(gpudx_rma_recover(q, &culprit));
	assert_int_equal(culprit, p.peer);
	assert_true(is_zero(p.plain.bytes, SIZE));
	part(q, &p);

	assert_ok(gpudx_put(q, borrow(q, &other, other.plain.mr->rkey), area.place, SIZE, NULL));
	assert_ok(gpudx_rma_flush(q, NULL));
	assert_memory_equal(other.plain.bytes, area.bytes, SIZE);
	part(q, &other);
}

TEST(its_death_is_found_on_an_idle_link)
{
	struct gpudx_queue *q = open_on("rma://a", 0, BRIEF_TIMEOUT_MS);
	struct pair p;

	meet(q, &p, 8);
	borrow(q, &p, p.plain.mr->rkey);
	usleep(BRIEF_TIMEOUT_MS * 1500);
	assert_ok(gpudx_rma_status(q));
	plain_close(&p.plain);
	await(gpudx_rma_status(q) != 0);
	assert_fails(gpudx_rma_status(q), EHOSTUNREACH, "192.0.2.2");
}

TEST(a_batch_has_one_doorbell_and_few_completions)
{
	struct gpudx_queue *q = open_on("rma://a", 0, PATIENT_TIMEOUT_MS);
	const unsigned count = 100;
	gpudx_place theirs;
	struct pair p;

	meet(q, &p, 2 * (size_t)count);
	theirs = borrow(q, &p, p.plain.mr->rkey);
	nic->is_frozen = true;
	for (size_t i = 0; i < count; i++)
		assert_ok(gpudx_put_value(q, theirs + 2 * i, i, 1, NULL));
	nic->is_frozen = false;
	assert_ok(gpudx_rma_flush(q, NULL));
	for (size_t i = 0; i < count; i++)
		assert_int_equal(p.plain.bytes[2 * i], i);
	assert_int_equal(nic->count.inline_writes, count);
	/* The worker may have taken some before it froze. */
	assert_in_range(nic->count.doorbells, 1, 2);
	assert_in_range(nic->count.signalled_writes, 1, 6);
	part(q, &p);
}

TEST(staged_memory_is_refused_to_it)
{
	struct gpudx_queue *q = open_on("rma://a", 0, PATIENT_TIMEOUT_MS);
	struct area area = attach(q, GPUDX_MEMORY_GPU, SIZE);
	struct gpudx_blob key;
	struct pair p;

	meet(q, &p, 8);
	assert_fails(gpudx_rma_export(q, area.place, p.peer, GPUDX_RMA_ALL, &key, NULL), EOPNOTSUPP,
		     "staged");
	assert_ok(gpudx_put(q, borrow(q, &p, p.plain.mr->rkey), area.place, 8, NULL));
	assert_int_equal(gpudx_rma_flush(q, NULL), -EINVAL);
	part(q, &p);
}

TEST(bad_addresses_are_refused_and_leave_the_offer_open)
{
	static const struct {
		size_t at, size;
		uint64_t value;
		int code;
		const char *words;
	} cases[] = {
		{ 96, 4, 1, EINVAL, "no RDMA connection" },
		{ 96, 4, 0xffffff, EINVAL, "no RDMA connection" },
		{ 100, 4, 1 << 24, EINVAL, "no RDMA connection" },
		{ 106, 1, 3, EINVAL, "no RDMA connection" },
		{ 106, 1, 1, EINVAL, "uses RoCE v1" },
		{ 107, 1, 6, EINVAL, "no RDMA connection" },
		{ 108, 1, 0, EINVAL, "no RDMA connection" },
		/* Policy allows 192.0.2.0/30, and judges the port too. */
		{ 52, 4, 53, EINVAL, "no RDMA connection" },
		{ 71, 1, 9, EACCES, "192.0.2.9" },
	};
	struct gpudx_queue *q = open_on("rma://a", 0, PATIENT_TIMEOUT_MS);
	struct gpudx_blob ours, theirs;
	struct pair p;

	plain_open(&p.plain, "rxe1", 8);
	assert_ok(gpudx_rma_offer(q, &p.peer, &ours));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		memcpy(theirs.bytes, p.plain.address, sizeof(theirs));
		plain_set(theirs.bytes, cases[i].at, cases[i].size, cases[i].value);
		assert_fails(gpudx_rma_connect(q, p.peer, &theirs), cases[i].code, cases[i].words);
	}
	memcpy(theirs.bytes, p.plain.address, sizeof(theirs));
	assert_ok(gpudx_rma_connect(q, p.peer, &theirs));
	part(q, &p);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(it_writes_reads_and_adds),
		rig_test(it_takes_puts_gets_and_adds),
		rig_test(a_window_refuses_other_keys_ranges_and_rights),
		rig_test(so_does_a_registration),
		rig_test(a_window_answers_one_peer_and_a_registration_one_queue),
		rig_test(its_refusal_faults_the_queue_and_stops_the_signal),
		rig_test(its_death_is_found_on_an_idle_link),
		rig_test(a_batch_has_one_doorbell_and_few_completions),
		rig_test(staged_memory_is_refused_to_it),
		rig_test(bad_addresses_are_refused_and_leave_the_offer_open),
	};

	(void)argc;
	return run_tests_matching(argv, tests, rig_start);
}
