/* Every fault reaches whoever posts, no signal covers what was lost, and the queue recovers. */
#include "tests/rma/conformance/conformance.h"

#define NO_PEER UINT32_MAX
#define SHORT_TIMEOUT_MS 1000

#define STEP(...)                                                                                  \
	{                                                                                          \
		.call = __VA_ARGS__                                                                \
	}

static void use_plainest_poster(void)
{
	poster = settings.queues == GPUDX_MEMORY_GPU ? BY_WARP : BY_HOST;
}

static void assert_recovery(struct end *e, int fault, uint32_t culprit)
{
	uint32_t peer;

	assert_int_equal(gpudx_rma_status(e->q), fault);
	assert_ok(gpudx_rma_recover(e->q, &peer));
	assert_int_equal(peer, culprit);
	assert_ok(gpudx_rma_status(e->q));
}

/* The add after the bad step must not happen, and the fault must stick to every channel. */
static void assert_faults(const struct link *l, struct step bad, int fault)
{
	plan_step(bad);
	plan(ADD, .word = l->words, .value = 1);
	plan(FLUSH);
	assert_run(l->self, fault);
	how.channel = 1;
	plan(ADD, .word = l->words, .value = 1);
	assert_run(l->self, fault);
	how.channel = 0;
}

CASE(bad_arguments)
{
	struct link l = open_pair((struct shape){ 0 }).out;
	struct end *e = l.self;

	for_each_poster() {
		for (enum call call = PUT; call <= TAKE; call++) {
			plan(call, l.data, e->data.place, 8, l.words)->how.channel = CHANNELS;
			assert_run(e, -EINVAL);
		}
		for (unsigned size = 0; size <= 9; size += 9) {
			plan(PUT_VALUE, .to = l.data, .size = size);
			assert_run(e, -EINVAL);
		}
		assert_ok(gpudx_rma_status(e->q));

		plan(WAIT, .word = l.words);
		assert_run(e, -EBADF);
		assert_ok(gpudx_rma_recover(e->q, NULL));
		plan(WAIT, .word = e->words.place + 4);
		assert_run(e, -EINVAL);
		assert_ok(gpudx_rma_recover(e->q, NULL));
		settle(&l);
	}
}

static gpudx_place dropped_place(struct end *e)
{
	struct gpudx_region *region;
	gpudx_place place;

	assert_ok(gpudx_region_create(e->tenant, settings.regions, 4096, &region));
	assert_ok(gpudx_rma_attach(e->q, region, &place));
	gpudx_region_destroy(region);
	return place;
}

CASE(bad_places)
{
	struct link l = open_pair((struct shape){ 0 }).out;
	const gpudx_place mine = l.self->data.place, theirs = l.data, gone = dropped_place(l.self);
	const uint64_t end = DATA_BYTES;
	const struct {
		struct step step;
		int fault;
		uint32_t peer;
	} cases[] = {
		{ STEP(PUT, 0, mine, 8), -EBADF, NO_PEER },
		{ STEP(PUT, theirs, 0, 8), -EBADF, NO_PEER },
		{ STEP(PUT, mine + 64, mine, 8), -EBADF, NO_PEER },
		{ STEP(PUT, theirs + 64, theirs, 100), -EBADF, NO_PEER },
		{ STEP(PUT, l.data_export, mine, 8), -EBADF, NO_PEER },
		{ STEP(PUT, theirs, gone, 100), -EBADF, NO_PEER },
		{ STEP(PUT, theirs | UINT64_C(1) << 63, mine, 8), -EBADF, NO_PEER },
		{ STEP(PUT_VALUE, theirs - 1, 0, 2), -EBADF, NO_PEER },
		{ STEP(GET, theirs, mine, 8), -EBADF, NO_PEER },
		{ STEP(ADD, .word = 0, .value = 1), -EBADF, NO_PEER },
		{ STEP(ADD, .word = l.self->words.place, .value = 1), -EBADF, NO_PEER },
		{ STEP(PUT, theirs + end - 99, mine, 100), -ERANGE, l.peer },
		{ STEP(PUT, theirs, mine + end - 7, 8), -ERANGE, NO_PEER },
		{ STEP(PUT, theirs, mine, UINT64_MAX), -ERANGE, NO_PEER },
		{ STEP(PUT_VALUE, theirs + end, 0, 1), -ERANGE, l.peer },
		{ STEP(PUT_SIGNAL, theirs + end - 70000, mine, 70001, l.words, 1), -ERANGE,
		  l.peer },
		{ STEP(GET, mine + end - 70000, theirs, 70001), -ERANGE, NO_PEER },
		{ STEP(GET, mine, theirs + end, 1), -ERANGE, l.peer },
		{ STEP(ADD, .word = l.words + WORDS * sizeof(uint64_t), .value = 1), -ERANGE,
		  l.peer },
		{ STEP(ADD, .word = l.words + 4, .value = 1), -EINVAL, l.peer },
	};

	for_each_poster() {
		for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
			if (settings.percent < 50 && poster != BY_HOST && i % 5 != poster % 5)
				continue;
			assert_faults(&l, cases[i].step, cases[i].fault);
			assert_recovery(l.self, cases[i].fault, cases[i].peer);
		}
		assert_ok(gpudx_rma_status(l.other->q));
		exercise(&l);
	}
}

CASE(missing_rights)
{
	struct end *near = open_end(NEAR, (struct shape){ 0 });
	struct end *far = open_end(FAR, (struct shape){ 0 });
	struct link reads =
		join_with(near, far, (struct rights){ GPUDX_RMA_GET, GPUDX_RMA_ADD }).out;
	struct link writes =
		join_with(near, far, (struct rights){ GPUDX_RMA_PUT, GPUDX_RMA_ADD }).out;

	for_each_poster() {
		assert_faults(&reads, (struct step)STEP(PUT, reads.data, near->data.place, 8),
			      -EPERM);
		assert_recovery(near, -EPERM, reads.peer);
		assert_faults(&writes, (struct step)STEP(GET, near->data.place, writes.data, 8),
			      -EPERM);
		assert_recovery(near, -EPERM, writes.peer);
		assert_faults(&writes, (struct step)STEP(ADD, .word = writes.data, .value = 1),
			      -EPERM);
		assert_recovery(near, -EPERM, writes.peer);
		plan_transfer(&reads, GET, 100, 0, 0);
		plan_transfer(&writes, PUT, 100, 0, 0);
		settle(&reads);
	}
}

/* Threads that map both peers need not notice, since for them the order holds anyway. */
CASE(signal_at_another_peer)
{
	const struct rights fewer = { GPUDX_RMA_GET | GPUDX_RMA_PUT, GPUDX_RMA_ADD };
	struct end *near = open_end(NEAR, (struct shape){ 0 });
	struct end *far = open_end(FAR, (struct shape){ 0 });
	struct link one = join_with(near, far, fewer).out, two = join_with(near, far, fewer).out;

	for_each_poster() {
		assert_faults(
			&one,
			(struct step)STEP(PUT_SIGNAL, one.data, near->data.place, 8, two.words, 1),
			-EINVAL);
		assert_recovery(near, -EINVAL, two.peer);
		exercise(&two);
	}
}

/* Threads learn of the fault at different times. None of their slots may outlive the recovery. */
CASE(fault_in_a_crowd)
{
	struct link l = open_pair((struct shape){ .slots = 64 }).out;

	for (uint32_t turn = 0; turn < 2 + scaled(10); turn++) {
		for (uint32_t i = 0; i < 1500; i++) {
			how.channel = i % 2;
			if (i == 400 + turn)
				plan(PUT, .size = 8);
			else
				plan(i % 50 ? ADD : FLUSH, .word = l.words, .value = 1);
		}
		poster = BY_CROWD;
		run(l.self);
		use_plainest_poster();
		for (how.channel = 0; how.channel < 2; how.channel++)
			plan(FLUSH);
		how.channel = 0;
		assert_run(l.self, -EBADF);
		assert_recovery(l.self, -EBADF, NO_PEER);

		area_read(l.other, &l.other->words, 0, l.other->words.expected, sizeof(uint64_t));
		for (uint32_t i = 0; i < 1 + turn; i++)
			exercise(&l);
	}
}

CASE(completions_after_a_fault)
{
	struct link l = open_pair((struct shape){ 0 }).out;

	for_each_poster_from(BY_THREAD) {
		bool is_posted;

		plan(PUT, .size = 8);
		plan(NOTIFY, .value = 1);
		plan(FLUSH);
		assert_run(l.self, -EBADF);
		is_posted = board->steps[1].status == 0;
		if (is_posted) {
			plan(TAKE);
			assert_run(l.self, 0);
			assert_int_equal(board->steps[0].completion.id, 1);
			assert_int_equal(board->steps[0].completion.status, -EBADF);
		}
		plan(TAKE)->how.timeout_ns = GPUDX_MS;
		assert_run(l.self, -EBADF);
		assert_recovery(l.self, -EBADF, NO_PEER);

		plan(NOTIFY, .value = 2);
		plan(TAKE);
		assert_run(l.self, 0);
		assert_int_equal(board->steps[1].completion.id, 2);
		assert_int_equal(board->steps[1].completion.status, 0);
	}
}

CASE(revoked_export)
{
	struct pair p = open_pair((struct shape){ 0 });

	for_each_poster() {
		gpudx_place mine = p.out.self->data.place;

		exercise(&p.out);
		assert_ok(gpudx_rma_drop(p.back.self->q, p.back.data_export));
		if (poster % 3 == 2) {
			plan(GET, mine, p.out.data, 70000);
			plan(FLUSH);
			assert_run(p.out.self, -EKEYREVOKED);
		} else {
			assert_faults(
				&p.out,
				(struct step)STEP(PUT, p.out.data, mine, poster % 3 ? 70000 : 100),
				-EKEYREVOKED);
		}
		assert_recovery(p.out.self, -EKEYREVOKED, p.out.peer);
		assert_contents(p.out.self);
		assert_contents(p.back.self);
		rejoin(&p);
	}
	use_plainest_poster();
	exercise(&p.out);
	exercise(&p.back);
}

CASE(disconnected_peer)
{
	struct pair p = open_pair((struct shape){ 0 });
	struct end *near = p.out.self, *far = p.back.self;

	for_each_poster() {
		exercise(&p.out);
		assert_ok(gpudx_rma_disconnect(far->q, p.back.peer));
		assert_ok(gpudx_rma_status(near->q));
		assert_faults(&p.out, (struct step)STEP(PUT, p.out.data, near->data.place, 100),
			      -ENOTCONN);
		assert_recovery(near, -ENOTCONN, p.out.peer);
		assert_faults(&p.back, (struct step)STEP(PUT, p.back.data, far->data.place, 100),
			      -EBADF);
		assert_recovery(far, -EBADF, NO_PEER);
		assert_ok(gpudx_rma_disconnect(near->q, p.out.peer));
		p = join(near, far);
	}
	use_plainest_poster();
	exercise(&p.out);
}

/* What was posted still arrives, and the survivor does not fault, however long it waits. */
CASE(polite_close)
{
	struct pair p = open_pair((struct shape){ .peer_timeout_ms = SHORT_TIMEOUT_MS });
	struct end *survivor = p.back.self;

	use_plainest_poster();
	exercise(&p.out);
	plan_transfer(&p.out, PUT, scaled(MiB), 0, 0);
	plan_signal(&p.out, plan_transfer(&p.out, PUT, 100, 0, 0), 0, 1);
	assert_run(p.out.self, 0);
	gpudx_queue_close(p.out.self->q);

	plan_wait(survivor, 0);
	assert_run(survivor, 0);
	assert_contents(survivor);
	usleep(SHORT_TIMEOUT_MS * 1200);
	assert_ok(gpudx_rma_status(survivor->q));
	plan(ADD, .word = p.back.words, .value = 1);
	plan(FLUSH);
	assert_run(survivor, -ENOTCONN);
}

CASE(stopped_queue)
{
	struct link l = open_pair((struct shape){ 0 }).out;

	gpudx_queue_stop(l.self->q);
	for_each_poster() {
		plan(WAIT, .word = l.self->words.place, .value = 1);
		assert_run(l.self, -ECANCELED);
		plan(TAKE);
		assert_run(l.self, -ECANCELED);
		plan(FLUSH);
		assert_run(l.self, -ECANCELED);
	}
	assert_int_equal(gpudx_rma_recover(l.self->q, NULL), -ECANCELED);
}

/* The same queue then serves a new peer. */
static void assert_carries_on(const struct link *lost, int fault)
{
	struct end *e = lost->self;
	struct pair p;

	assert_recovery(e, fault, lost->peer);
	assert_ok(gpudx_rma_disconnect(e->q, lost->peer));
	end_child();
	area_write(e, &e->data, 0, e->data.expected, DATA_BYTES);
	p = join(e, open_end(FAR, (struct shape){ 0 }));
	exercise(&p.out);
	exercise(&p.back);
}

/* The child acts on the first add, with transfers before and behind it. */
static void transfer_until(enum deed deed, int fault)
{
	struct end *e = open_end(NEAR, (struct shape){ .peer_timeout_ms = SHORT_TIMEOUT_MS });
	struct link l = start_child(e, deed);
	uint64_t deadline = gpudx_now() + settings.patience_ns;
	int status = 0;

	use_plainest_poster();
	while (status == 0 && gpudx_now() < deadline) {
		for (int i = 0; i < 8; i++) {
			plan(PUT_SIGNAL, l.data, e->data.place, 1000 + scaled(300000), l.words, 1);
			plan(GET, e->data.place + 2 * MiB, l.data + MiB, 1000 + scaled(300000));
		}
		plan(FLUSH);
		status = run(e);
	}
	assert_status(e, status, fault, __FILE__, __LINE__);
	assert_carries_on(&l, fault);
}

CASE(peer_killed_while_receiving)
{
	transfer_until(DIE, -EHOSTUNREACH);
}

CASE(region_freed_in_transfer)
{
	transfer_until(FREE_DATA, -EKEYREVOKED);
}

CASE(link_cut_in_transfer)
{
	transfer_until(CUT_LINK, -EHOSTUNREACH);
}

/* The survivor has nothing under way, and only waits. */
CASE(peer_killed_while_sending)
{
	struct end *e = open_end(NEAR, (struct shape){ .peer_timeout_ms = SHORT_TIMEOUT_MS });
	struct link l = start_child(e, DIE_SENDING);

	use_plainest_poster();
	plan(ADD, .word = l.words, .value = 1);
	plan(WAIT, .word = e->words.place, .value = 1);
	assert_run(e, -EHOSTUNREACH);
	assert_carries_on(&l, -EHOSTUNREACH);
}
