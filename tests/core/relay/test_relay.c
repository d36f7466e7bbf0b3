/* The relay's promises, on the rig's network and stager. */
#include "tests/core/relay/rig.h"
#include "tests/harness/check.h"
#include "tests/harness/pattern.h"

#define ALL (USE_GET | USE_PUT | USE_ADD)
#define TIMEOUT_MS 40
#define POLLS_A_MS 100
#define SEEDS 24

#define poll_until(condition)                                                                      \
	for (unsigned polls_ = 0; !(condition); rig_poll())                                        \
		if (++polls_ > 100000)                                                             \
	failf("gave up waiting for %s", #condition)

/* One node's way into a region of another. */
struct path {
	struct node *from, *to;
	uint64_t source, target, exported, remote;
};

static struct node *const a = &nodes[0], *const b = &nodes[1], *const c = &nodes[2];

static void start(uint32_t seed)
{
	rig_start(&(struct rig_options){ seed, seed % 4 == 0, seed & 2, TIMEOUT_MS });
}

static void poll_ms(unsigned ms)
{
	for (unsigned i = 0; i < ms * POLLS_A_MS; i++)
		rig_poll();
}

static struct path make_path(struct node *from, struct node *to, uint64_t size, uint32_t rights)
{
	struct path p = { from, to, rig_attach(from, size), rig_attach(to, size), 0, 0 };

	p.exported = rig_export(to, p.target, from, rights);
	p.remote = rig_import(from, to, p.exported);
	return p;
}

static uint64_t word_at(const struct path *p, uint64_t offset)
{
	return *(uint64_t *)rig_bytes(p->to, p->target + offset);
}

static struct rma_op transfer(const struct path *p, enum rma_kind kind, uint64_t at, uint32_t size)
{
	return (struct rma_op){ kind, size, { p->source + at }, p->remote + at, 0, 0 };
}

static struct rma_op add(uint64_t word)
{
	return (struct rma_op){ .kind = RMA_ADD, .signal = word, .addend = 1 };
}

static void post(struct node *n, struct rma_op op)
{
	poll_until(n->q.proxy.fault.code || rig_try(n, op));
}

/* Returns the fault, and recovers from it. */
static enum rma_fault flush(struct node *n)
{
	enum rma_fault code;

	rig_ring(n, true);
	poll_until(n->finished == n->posted);
	code = n->q.proxy.fault.code;
	n->q.proxy.fault.code = 0;
	return code;
}

#define PIECES 100
#define PIECE_ROOM 20000
#define PIECE_AT(i) (16 + (uint64_t)(i)*PIECE_ROOM)

/* Puts or gets numbered pieces. Each put is counted in one of two words, by turns. */
struct flow {
	struct path path;
	bool gets, owes_add;
	uint32_t next, seen;
	uint32_t sizes[PIECES];
};

static void start_flow(struct flow *f, struct node *from, struct node *to, bool gets)
{
	*f = (struct flow){ .path = make_path(from, to, PIECE_AT(PIECES), ALL), .gets = gets };
	for (uint32_t i = 0; i < PIECES; i++) {
		f->sizes[i] = 1 + rig_random(rig_random(3) ? 300 : PIECE_ROOM);
		pattern_fill(gets ? rig_bytes(to, f->path.target + PIECE_AT(i))
				  : rig_bytes(from, f->path.source + PIECE_AT(i)),
			     i + 1, f->sizes[i]);
	}
}

static bool push(struct flow *f)
{
	const struct path *p = &f->path;
	struct rma_op op = add(p->remote + (uint64_t)(f->next / 3 % 2) * 8);
	uint64_t word = op.signal;

	if (f->next == PIECES)
		return false;
	if (!f->owes_add) {
		op = transfer(p, f->gets ? RMA_GET : RMA_PUT, PIECE_AT(f->next), f->sizes[f->next]);
		op.signal = !f->gets && rig_random(2) ? word : 0;
		op.addend = 1;
	}
	if (op.kind == RMA_PUT && op.size <= GPUDX_SLOT_PAYLOAD && rig_random(2)) {
		op.kind = RMA_PUT_BYTES;
		op.bytes = rig_bytes(p->from, op.local);
	}
	if (!rig_try(p->from, op))
		return false;
	f->owes_add = !f->gets && !op.signal;
	f->next += !f->owes_add;
	return true;
}

static void check_pieces(struct flow *f, uint64_t count)
{
	const struct path *p = &f->path;

	assert_true(count <= PIECES);
	for (; f->seen < count; f->seen++)
		assert_true(
			pattern_matches(f->gets ? rig_bytes(p->from, p->source + PIECE_AT(f->seen))
						: rig_bytes(p->to, p->target + PIECE_AT(f->seen)),
					f->seen + 1, f->sizes[f->seen]));
}

static void run_flows(struct flow *flows, unsigned count)
{
	for (unsigned left = count, polls = 0; left; rig_poll()) {
		assert_true(++polls < 100000);
		left = 0;
		for (struct flow *f = flows; f < flows + count; f++) {
			while (rig_random(16) && push(f))
				;
			rig_ring(f->path.from, !rig_random(8));
			if (!f->gets)
				check_pieces(f, word_at(&f->path, 0) + word_at(&f->path, 8));
			left += f->next < PIECES;
		}
	}
	for (struct flow *f = flows; f < flows + count; f++) {
		assert_int_equal(flush(f->path.from), 0);
		check_pieces(f, PIECES);
		assert_int_equal(word_at(&f->path, 0), f->gets ? 0 : 51);
		assert_int_equal(word_at(&f->path, 8), f->gets ? 0 : 49);
	}
}

TEST(signals_follow_their_data_while_all_put_and_get_at_one_node)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		struct flow flows[RIG_NODES + 3];

		start(seed);
		for (unsigned i = 0; i < RIG_NODES; i++)
			start_flow(&flows[i], &nodes[i], a, false);
		start_flow(&flows[RIG_NODES], a, b, false);
		start_flow(&flows[RIG_NODES + 1], a, b, true);
		start_flow(&flows[RIG_NODES + 2], b, a, true);
		run_flows(flows, ARRAY_SIZE(flows));
		rig_stop();
	}
}

TEST(a_refusal_faults_the_sender_alone_and_stops_its_adds_until_it_recovers)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		struct path good, other, gone, limited;

		start(seed);
		good = make_path(a, b, 65536, ALL);
		gone = make_path(a, b, 65536, ALL);
		limited = make_path(a, b, 64, 0);
		other = make_path(c, b, 64, ALL);
		other.source = good.source;
		other.remote = rig_import(a, b, other.exported);
		rig_drop(b, gone.exported);
		rig_export(b, gone.target, a, ALL); /* in the same index */
		memset(rig_bytes(a, gone.source), 1, 65536);

		const struct {
			struct rma_op op;
			enum rma_fault fault;
		} cases[] = {
			{ transfer(&gone, RMA_PUT, 0, 65536), FAULT_REVOKED },
			{ transfer(&other, RMA_PUT, 0, 8), FAULT_REVOKED },
			{ transfer(&limited, RMA_PUT, 0, 8), FAULT_RIGHTS },
			{ add(limited.remote), FAULT_RIGHTS },
			{ add(good.remote + 65536), FAULT_RANGE },
			{ add(good.remote + 12), FAULT_INVALID },
			{ { RMA_PUT, 9, { good.source }, good.remote + 65528, 0, 0 }, FAULT_RANGE },
			{ transfer(&limited, RMA_GET, 0, 8), FAULT_RIGHTS },
			{ transfer(&gone, RMA_GET, 0, 65536), FAULT_REVOKED },
		};
		for (unsigned i = 0; i < ARRAY_SIZE(cases); i++) {
			post(a, transfer(&good, RMA_PUT, 8, 30000));
			post(a, cases[i].op);
			for (unsigned j = 0; j < 5 && cases[i].op.kind != RMA_GET; j++) {
				rig_ring(a, false);
				post(a, add(good.remote));
			}
			assert_int_equal(flush(a), cases[i].fault);
			assert_int_equal(word_at(&good, 0), i);
			post(a, add(good.remote));
			assert_int_equal(flush(a), 0);
		}
		assert_int_equal(word_at(&gone, 0), 0);
		assert_int_equal(b->q.proxy.fault.code, 0);
		rig_stop();
	}
}

TEST(messages_are_few)
{
	struct path there, back;
	uint64_t value = 7;

	start(1);
	there = make_path(a, b, 4096, ALL);
	back = make_path(b, a, 4096, ALL);
	poll_ms(1);
	a->sent = b->sent = 0;
	for (uint64_t round = 1; round <= 50; round++) {
		for (const struct path *p = &there; p; p = p == &there ? &back : NULL) {
			post(p->from, (struct rma_op){ RMA_PUT_BYTES, 8, .bytes = &value,
						       p->remote + 8, p->remote, 1 });
			rig_ring(p->from, false);
			poll_until(word_at(p, 0) == round);
		}
	}
	assert_true(a->sent == 50 && b->sent == 50 && a->writes == 50 && b->writes == 50);

	/* Unasked, the last is acknowledged too. */
	poll_until(b->finished == 50);
	a->sent = b->sent = 0;
	for (uint64_t i = 0; i < 50; i++)
		post(a,
		     (struct rma_op){ RMA_PUT_BYTES, 8, .bytes = &value, there.remote + i * 16 });
	assert_int_equal(flush(a), 0);
	poll_ms(1);
	assert_true(a->sent == 1 && b->sent == 1);
	rig_stop();
}

TEST(a_silent_peer_is_dead_and_holds_up_nobody_else)
{
	for (uint32_t seed = 0; seed < 4; seed++) {
		struct path dead, living;

		start(seed);
		dead = make_path(a, b, MiB, ALL);
		living = make_path(a, c, MiB, ALL);
		make_path(c, b, 8, ALL);
		poll_ms(3 * TIMEOUT_MS);
		b->is_cut_off = true;
		post(a, transfer(&dead, RMA_GET, 0, 8));
		post(a, transfer(&dead, RMA_PUT, 0, MiB));
		poll_ms(1);
		post(a, transfer(&living, RMA_PUT, 0, 100000));
		poll_until(a->finished == 1);
		assert_int_equal(a->q.proxy.fault.code | c->q.proxy.fault.code, 0);

		assert_int_equal(flush(a), FAULT_UNREACHABLE);
		poll_until(c->q.proxy.fault.code == FAULT_UNREACHABLE);
		assert_true(a->q.proxy.fault.peer == 1 && c->q.proxy.fault.peer == 1);
		post(a, transfer(&living, RMA_PUT, 0, MiB));
		assert_int_equal(flush(a), 0);
		rig_stop();
	}
}

TEST(a_pause_of_our_own_kills_no_peer)
{
	start(1);
	make_path(a, b, 8, ALL);
	poll_ms(1);
	rig_skip_ms(100 * TIMEOUT_MS);
	poll_ms(2 * TIMEOUT_MS);
	assert_int_equal(a->q.proxy.fault.code | b->q.proxy.fault.code, 0);
	rig_stop();
}

TEST(only_an_abrupt_end_faults_an_idle_survivor)
{
	for (uint32_t seed = 0; seed < 8; seed++) {
		struct path polite, abrupt;

		start(seed);
		polite = make_path(a, b, 8, ALL);
		abrupt = make_path(a, c, 8, ALL);
		post(a, add(polite.remote));
		poll_until(word_at(&polite, 0));
		relay_disconnect(b->relay, 0, true);
		poll_ms(2 * TIMEOUT_MS);
		assert_int_equal(flush(a), 0);
		post(a, add(polite.remote));
		assert_int_equal(flush(a), FAULT_GONE);

		relay_disconnect(c->relay, 0, false);
		poll_ms(1);
		assert_int_equal(flush(a), FAULT_UNREACHABLE);
		post(a, add(abrupt.remote));
		assert_int_equal(flush(a), FAULT_UNREACHABLE);
		assert_int_equal(b->q.proxy.fault.code | c->q.proxy.fault.code, 0);
		rig_stop();
	}
}

/* The rig spoils and frees a dropped region, so a late read shows at the other end. */
TEST(a_dropped_region_is_left_alone)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		bool gets = seed & 4, drops_target = seed & 8;
		struct path p;

		start(seed);
		p = make_path(a, b, 100000, ALL);
		post(a, transfer(&p, gets ? RMA_GET : RMA_PUT, 0, 100000));
		for (unsigned i = 0; i < 4; i++)
			rig_poll();
		if (drops_target)
			rig_drop(b, p.exported);
		rig_drop(drops_target ? b : a, drops_target ? p.target : p.source);
		assert_int_equal(flush(a), drops_target ? FAULT_REVOKED : FAULT_HANDLE);
		assert_null(memchr(drops_target ? rig_bytes(a, p.source) : rig_bytes(b, p.target),
				   0xdd, 100000));
		rig_stop();
	}
}

static bool mend_and_progress(struct rma_backend *backend)
{
	(void)backend;
	b->is_cut_off = false;
	return relay_backend(a->relay)->progress(relay_backend(a->relay));
}

TEST(a_drop_polls_the_drivers_own_back_end_while_it_waits)
{
	struct rma_backend own = { .progress = mend_and_progress };
	struct path p;

	start(2);
	p = make_path(a, b, 4096, ALL);
	b->is_cut_off = a->is_paused = true;
	post(a, transfer(&p, RMA_PUT, 0, 4096));
	a->q.proxy.backend = &own;
	rig_drop(a, p.source);
	a->q.proxy.backend = relay_backend(a->relay);
	a->is_paused = false;
	assert_int_equal(flush(a), 0);
	rig_stop();
}

TEST(a_put_ends_with_its_import)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		struct path p;

		start(seed);
		p = make_path(a, b, 100000, ALL);
		post(a, transfer(&p, RMA_PUT, 0, 100000));
		rig_drop(a, p.remote);
		assert_int_equal(flush(a), FAULT_HANDLE);
		rig_stop();
	}
}

/* Written out by hand, so that it also pins the layout. */
TEST(only_the_secret_opens_a_link_and_nonsense_shuts_it)
{
	uint8_t message[64] = {
		1,           1,        [8] = 0xd7,  0xff, 0xff,
		0xff,        0xd7,     0xff,        0xff, 0xff, /* numbered, from 0 */
		[16] = 0xc1, 0x5e,     [24] = 0x70, 0x7e,       /* the secret */
		[32] = 1,    [56] = 5,                          /* add 5 */
	};
	struct path p;

	start(0);
	p = make_path(a, b, 8, ALL);
	poll_ms(1);
	a->is_cut_off = true;
	for (unsigned i = 0; i < 8; i++)
		message[48 + i] = (uint8_t)(p.exported >> i * 8);
	message[31] = 1;
	rig_forge(b, message, sizeof(message));
	poll_ms(1);
	assert_int_equal(word_at(&p, 0), 0);

	/* A repeat is nonsense, so the next in line is not heard. */
	message[31] = 0;
	rig_forge(b, message, sizeof(message));
	rig_forge(b, message, sizeof(message));
	message[8]++;
	rig_forge(b, message, sizeof(message));
	poll_ms(2 * TIMEOUT_MS);
	assert_int_equal(word_at(&p, 0), 5);
	assert_int_equal(b->q.proxy.fault.code, 0);
	rig_stop();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(signals_follow_their_data_while_all_put_and_get_at_one_node),
		cmocka_unit_test(
			a_refusal_faults_the_sender_alone_and_stops_its_adds_until_it_recovers),
		cmocka_unit_test(messages_are_few),
		cmocka_unit_test(a_silent_peer_is_dead_and_holds_up_nobody_else),
		cmocka_unit_test(a_pause_of_our_own_kills_no_peer),
		cmocka_unit_test(only_an_abrupt_end_faults_an_idle_survivor),
		cmocka_unit_test(a_dropped_region_is_left_alone),
		cmocka_unit_test(a_drop_polls_the_drivers_own_back_end_while_it_waits),
		cmocka_unit_test(a_put_ends_with_its_import),
		cmocka_unit_test(only_the_secret_opens_a_link_and_nonsense_shuts_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
