/* Each call does what it says, and touches nothing else. */
#include "tests/rma/conformance/conformance.h"

#define ANY_ALIGNMENT random_below(16)

static void plan_or_settle(const struct link *l, enum call call, size_t size, unsigned to,
			   unsigned from)
{
	if (!has_room(l, size))
		settle(l);
	if (call == PUT_SIGNAL)
		plan_signal(l, plan_transfer(l, PUT, size, to, from), random_below(WORDS), 1);
	else
		plan_transfer(l, call, size, to, from);
}

static void plan_each_transfer(const struct link *l, size_t size, unsigned to, unsigned from)
{
	plan_or_settle(l, PUT, size, to, from);
	plan_or_settle(l, GET, size, to, from);
	plan_or_settle(l, PUT_SIGNAL, size, to, from);
}

static bool is_sampled(void)
{
	return random_below(100) < settings.percent;
}

CASE(sizes_and_alignments)
{
	struct link l = open_pair((struct shape){ 0 }).out;

	for_each_poster() {
		for (unsigned size = 0; size < 300; size++)
			if (size < 10 || size - 255 < 3 || is_sampled())
				plan_each_transfer(&l, size, ANY_ALIGNMENT, ANY_ALIGNMENT);
		for (unsigned both = 0; both < 256; both++)
			if (both == 0 || is_sampled())
				plan_each_transfer(&l, 1 + random_below(1 << random_below(13)),
						   both / 16, both % 16);
		for (unsigned both = 0; both < 64; both++)
			if (both % 8 == 0 || is_sampled())
				plan_or_settle(&l, PUT_VALUE, 1 + both / 8, both % 8, 0);
		settle(&l);
	}
}

/* Fragments, slices and copies all have sizes that are powers of two. */
CASE(large_transfers)
{
	struct link l = open_pair((struct shape){ 0 }).out;

	for_each_poster() {
		/* One thread takes long over these. */
		size_t most = MAX(scaled(poster == BY_THREAD ? 128 * KiB : MiB), 64 * KiB);

		for (size_t size = 512; size <= most; size *= 2) {
			plan_each_transfer(&l, size - 1 + random_below(3), ANY_ALIGNMENT,
					   ANY_ALIGNMENT);
			if (is_sampled())
				plan_each_transfer(&l, size, 0, 0);
		}
		plan_each_transfer(&l, most + most / 3, 0, 0);
		settle(&l);
	}
}

/* Cuts the last transfer into pieces that touch. The last piece keeps any signal. */
static void cut_up(struct step *whole, unsigned piece)
{
	while (whole->size > piece) {
		struct step rest = *whole;

		whole->call = whole->call == GET ? GET : PUT;
		whole->size = piece;
		rest.to += piece;
		rest.from += piece;
		rest.size -= piece;
		whole = plan_step(rest);
	}
}

CASE(neighbours_and_edges)
{
	struct link l = open_pair((struct shape){ 0 }).out;
	struct area *near = &l.self->data, *far = &l.other->data;
	size_t size = 0;

	for_each_poster() {
		struct step *put = plan_transfer(&l, PUT, 9000, 5, 9);

		plan_signal(&l, put, WORDS - 1, 1);
		cut_up(put, 300);
		cut_up(plan_transfer(&l, PUT, 200, 0, 0), 8);
		cut_up(plan_transfer(&l, GET, 9000, 0, 3), 512);

		size = size * 7 + 3;
		plan(PUT, .to = l.data + DATA_BYTES - size, .from = near->place, .size = size);
		plan(GET, .to = near->place + DATA_BYTES - size, .from = l.data, .size = size);
		memcpy(far->expected + DATA_BYTES - size, near->expected, size);
		memcpy(near->expected + DATA_BYTES - size, far->expected, size);
		settle(&l);
	}
}

CASE(addends)
{
	static const unsigned sizes[] = { 0, 8, 200, 5000 }, bits[] = { 0, 27, 32, 48, 62 };
	struct link l = open_pair((struct shape){ 0 }).out;

	for_each_poster() {
		for (unsigned word = 0; word < ARRAY_SIZE(sizes) * ARRAY_SIZE(bits); word++) {
			uint64_t addend = UINT64_C(1) << bits[word % ARRAY_SIZE(bits)];
			unsigned size = sizes[word / ARRAY_SIZE(bits)];

			plan_signal(&l, plan_transfer(&l, PUT, size, 0, 0), word, addend - 1);
			plan_signal(&l, plan_transfer(&l, PUT, size, 8, 1), word, addend);
		}
		plan_add(&l, 30, UINT64_C(1) << 63);
		plan_add(&l, 31, UINT64_MAX);
		plan_add(&l, 32, UINT64_C(0xfedcba9876543210));
		/* With no flush: the last add covers all before it. */
		plan_add(&l, 33, UINT64_C(3) << 61);
		assert_run(l.self, 0);
		plan_wait(l.other, 33);
		assert_run(l.other, 0);
		assert_contents(l.other);
		settle(&l);
	}
}

CASE(deferred_operations)
{
	struct link l = open_pair((struct shape){ .slots = 16 }).out;

	for_each_poster() {
		/* More than the ring holds, so they cannot all be waiting for the doorbell. */
		how.flags = GPUDX_DEFER;
		for (unsigned i = 0; i < 40; i++)
			plan_transfer(&l, PUT, 1 + random_below(600), ANY_ALIGNMENT, ANY_ALIGNMENT);
		plan_add(&l, 0, 1);
		how.flags = 0;
		plan_add(&l, 0, 1);
		assert_run(l.self, 0);
		plan_wait(l.other, 0);
		assert_run(l.other, 0);
		assert_contents(l.other);

		how.flags = GPUDX_DEFER;
		exercise(&l);
		how.flags = 0;
	}
}

/* In stream order nobody is there to be told, so the queue faults. */
static void assert_gives_up(struct end *e, int status)
{
	assert_run(e, is_in_stream_order() ? -ETIME : status);
	assert_int_equal(gpudx_rma_status(e->q), is_in_stream_order() ? -ETIME : 0);
	assert_ok(gpudx_rma_recover(e->q, NULL));
}

CASE(waits_that_give_up)
{
	struct pair p = open_pair((struct shape){ 0 });
	struct end *e = p.out.self;

	for_each_poster() {
		how = (struct gpudx_how){ .flags = GPUDX_NO_WAIT };
		plan(WAIT, .word = e->words.place, .value = 0);
		plan(WAIT, .word = e->words.place, .value = UINT64_MAX);
		assert_run(e, 0);
		plan(WAIT, .word = e->words.place, .value = 1);
		assert_gives_up(e, -EAGAIN);
		plan(TAKE);
		assert_run(e, -EAGAIN);

		how = (struct gpudx_how){ .timeout_ns = 2 * GPUDX_MS };
		plan(WAIT, .word = e->words.place, .value = INT64_MAX);
		assert_gives_up(e, -ETIMEDOUT);
		plan(TAKE);
		assert_run(e, -ETIMEDOUT);

		how = (struct gpudx_how){ 0 };
		exercise(&p.out);
	}
	poster = settings.queues == GPUDX_MEMORY_GPU ? BY_WARP : BY_HOST;
	exercise(&p.back);
}

static uint64_t id_of(uint32_t number)
{
	return number == 0 ? UINT64_MAX : (uint64_t)scramble(number - 1) << 32 | (number - 1);
}

static void assert_completions(struct end *e, uint32_t first, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		plan(TAKE);
	assert_run(e, 0);
	for (uint32_t i = 0; i < count; i++) {
		struct gpudx_completion c = board->steps[i].completion;

		if (c.id != id_of(first + i) || c.status)
			failf("taken by %s: completion %u has id %#" PRIx64 " and status %d",
			      poster_name(), first + i, c.id, c.status);
	}
}

CASE(completions)
{
	struct link l = open_pair((struct shape){ 0 }).out;

	for_each_poster() {
		uint32_t count = 2 + scaled(100);

		/* CPU code and kernels may not share a channel's completions. */
		how.channel = is_in_stream_order() ? 1 : 2;
		for (uint32_t i = 0; i < count; i++) {
			plan_transfer(&l, i % 2 ? GET : PUT, 1 + random_below(9000), 0, 0);
			plan(NOTIFY, .value = id_of(i));
		}
		assert_run(l.self, 0);
		assert_completions(l.self, 0, count);
		assert_contents(l.self);
		assert_contents(l.other);
		settle(&l);
	}
}

/* Posts until the channel has stalled. Returns how many are waiting. */
static uint32_t fill_with_completions(struct end *e)
{
	uint64_t deadline = gpudx_now() + settings.patience_ns;
	uint32_t posted = 0, taken;

	how.flags = GPUDX_NO_WAIT;
	do {
		for (uint32_t i = 0; i < 2000; i++)
			plan(NOTIFY, .value = id_of(posted + i));
		assert_run(e, -EAGAIN);
		for (taken = 0; board->steps[taken].status == 0;)
			taken++;
		posted += taken;
		usleep(500);
	} while ((taken || posted <= GPUDX_RMA_COMPLETIONS) && posted < 2000 &&
		 gpudx_now() < deadline);
	how.flags = 0;
	assert_in_range(posted, GPUDX_RMA_COMPLETIONS + 1, 1999);
	return posted;
}

CASE(full_completion_ring)
{
	struct link l = open_pair((struct shape){ .slots = 512 }).out;

	for_each_poster_from(BY_THREAD) {
		uint32_t posted = fill_with_completions(l.self);

		how.channel = 1;
		plan_transfer(&l, PUT, 100, 0, 0);
		plan(FLUSH);
		assert_run(l.self, 0);
		how.channel = 0;
		assert_completions(l.self, 0, posted);
		how.flags = GPUDX_NO_WAIT;
		plan(TAKE);
		assert_run(l.self, -EAGAIN);
		settle(&l);
	}
}

/* A graph keeps no count of its own. The rings lap, and their counters wrap after 100 slots. */
CASE(repeated_scripts)
{
	struct link l = open_pair((struct shape){ .slots = 2 }).out;

	for_each_poster() {
		unsigned times = 15 + scaled(30);

		plan_transfer(&l, GET, 500, 0, 0);
		plan_signal(&l, plan_transfer(&l, PUT, 20000, 0, 0), 0, 3);
		plan(FLUSH);
		assert_status(l.self, run_times(l.self, times), 0, __FILE__, __LINE__);
		*(uint64_t *)l.other->words.expected += UINT64_C(3) * (times - 1);
		settle(&l);
	}
}

static void run_crowd(const struct link *l, unsigned count, bool is_uniform)
{
	for (unsigned i = 0; i < count; i++) {
		unsigned kind = is_uniform ? 0 : random_below(12);
		size_t size = is_uniform ? 264 : 1 + random_below(400);

		how.channel = is_uniform ? 0 : random_below(CHANNELS);
		how.flags = random_below(4) ? 0 : GPUDX_DEFER;
		if (kind < 6)
			plan_signal(l, plan_transfer(l, PUT, size, ANY_ALIGNMENT, ANY_ALIGNMENT),
				    is_uniform ? 0 : kind % 2, kind == 5 ? UINT64_C(1) << 40 : 1);
		else if (kind < 8)
			plan_transfer(l, kind == 6 ? GET : PUT, size, 0, 0);
		else if (kind < 10)
			plan_transfer(l, PUT_VALUE, 1 + size % 8, ANY_ALIGNMENT, 0);
		else if (kind == 10)
			plan_add(l, 0, i);
		else
			plan(FLUSH);
	}
	poster = BY_CROWD;
	assert_run(l->self, 0);
	poster = l->self->memory == GPUDX_MEMORY_GPU ? BY_THREAD : BY_HOST;
	settle(l);
}

/* Lanes diverge, mix channels, and get fewer slots than they came for. */
CASE(crowds_on_small_rings)
{
	for (uint32_t slots = 8; slots <= 512; slots *= 8) {
		struct link l = open_pair((struct shape){ .slots = slots }).out;

		run_crowd(&l, 400 + scaled(2000), true);
		run_crowd(&l, 400 + scaled(2000), false);
	}
}

/* Where a driver maps what has all rights, data and signal go different ways. */
CASE(mixed_rights)
{
	static const struct rights mixes[] = { { GPUDX_RMA_ALL, GPUDX_RMA_ADD },
					       { GPUDX_RMA_GET | GPUDX_RMA_PUT, GPUDX_RMA_ALL } };
	struct end *near = open_end(NEAR, (struct shape){ 0 });
	struct end *far = open_end(FAR, (struct shape){ 0 });

	for (size_t i = 0; i < ARRAY_SIZE(mixes); i++) {
		struct link l = join_with(near, far, mixes[i]).out;

		for_each_poster() {
			plan_transfer(&l, PUT, 70000, 1, 0);
			plan_signal(&l, plan_transfer(&l, PUT, 40000, 0, 0), 0, 1);
			assert_run(near, 0);
			plan_wait(far, 0);
			assert_run(far, 0);
			assert_contents(far);
			settle(&l);
		}
	}
}

CASE(its_own_peer)
{
	struct end *e = open_end(NEAR, (struct shape){ 0 });
	struct link l = join(e, e).out;

	for_each_poster() {
		plan_signal(&l, plan_transfer(&l, PUT, 100, 3, 0), 0, 1);
		plan_wait(e, 0);
		exercise(&l);
	}
}

CASE(one_word_of_several_senders)
{
	struct end *receiver = open_end(FAR, (struct shape){ 0 });
	struct link links[3];

	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		links[i] = join(open_end(NEAR, (struct shape){ 0 }), receiver).out;
	for_each_poster() {
		for (size_t turn = 0; turn < 2 * ARRAY_SIZE(links); turn++) {
			const struct link *l = &links[turn % ARRAY_SIZE(links)];

			for (uint32_t i = 0; i < 3 + scaled(30); i++)
				plan_signal(l, plan_transfer(l, PUT, random_below(5000), 0, 0), 0,
					    1 + i);
			assert_run(l->self, 0);
		}
		plan_wait(receiver, 0);
		assert_run(receiver, 0);
		assert_contents(receiver);
		for (size_t i = 0; i < ARRAY_SIZE(links); i++)
			settle(&links[i]);
	}
}

/* A driver that takes a time slice for a small put costs the kernel one for each. */
static uint32_t send_small_puts(const struct link *l)
{
	static const unsigned sizes[] = { 2, 7, 8, 100, 256, 257, 4096, 65536 };
	uint32_t count = 400;

	poster = BY_HOST;
	for (uint32_t i = 0; i < count; i++) {
		plan(PUT, .to = l->data + i, .from = l->self->data.place,
		     .size = sizes[i % ARRAY_SIZE(sizes)]);
		plan(ADD, .word = l->words + 8, .value = 1);
		plan(FLUSH);
	}
	assert_run(l->self, 0);
	return count;
}

CASE(small_puts_stall_no_kernel)
{
	struct end *sender =
		open_end(NEAR, (struct shape){ .is_plain = true, .has_host_data = true });
	struct link to_us = join(sender, open_end(FAR, (struct shape){ 0 })).out, to_child;
	uint32_t puts, own, others;

	vigil_start(to_us.other->stream);
	puts = send_small_puts(&to_us);
	own = vigil_end(to_us.other->stream);

	to_child = start_child(sender, KEEP_VIGIL);
	send_small_puts(&to_us);
	assert_ok(gpudx_add(sender->q, to_child.words, 1, NULL));
	others = end_child();

	print_message("%u puts stalled the tenant's kernel %u times, and another's %u times\n",
		      puts, own, others);
	assert_true(own < puts / 16 && others < puts / 16);
}
