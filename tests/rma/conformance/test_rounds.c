/* A signal is seen only after its data: rounds whose contents keep changing. */
#include <pthread.h>

#include "tests/rma/conformance/conformance.h"

struct player {
	const struct role *role;
	const struct end *end;
	struct outcome *outcome;
	pthread_t thread;
};

static int send_round(const struct player *p, uint32_t number)
{
	const struct role *role = p->role;
	const struct round r = round_of(role, number);
	gpudx_place to = role->theirs + r.at, from = role->mine + r.at;
	struct gpudx_queue *q = p->end->q;
	struct gpudx_how deferred = role->how;
	uint8_t bytes[ROUND_ROOM];
	int status = 0;

	if (number >= role->window)
		status = gpudx_wait_signal(q, role->my_word, number - role->window + 1, &role->how);
	if (status)
		return status;
	for (uint32_t i = 0; i < r.size; i++)
		bytes[i] = round_byte(&r, i);
	area_write(p->end, &p->end->data, from - p->end->data.place, bytes, r.size);
	if (!r.is_split)
		return gpudx_put_signal(q, to, from, r.size, role->their_word, r.addend,
					&role->how);
	deferred.flags = GPUDX_DEFER;
	return gpudx_put(q, to + 2, from + 2, r.size - 2, &deferred)
		       ?: gpudx_put(q, to, from, 2, &role->how)
		       ?: gpudx_add(q, role->their_word, r.addend, &role->how);
}

static int receive_round(const struct player *p, uint32_t number, uint64_t *sum)
{
	const struct role *role = p->role;
	const struct round r = round_of(role, number);
	uint8_t bytes[ROUND_ROOM];
	int status = gpudx_wait_signal(p->end->q, role->my_word, *sum += r.addend, &role->how);

	if (status)
		return status;
	area_read(p->end, &p->end->data, role->mine + r.at - p->end->data.place, bytes, r.size);
	for (uint32_t i = 0; i < r.size; i++)
		if (bytes[i] != round_byte(&r, i))
			p->outcome->stale = i + 1;
	return p->outcome->stale ? -EILSEQ : gpudx_add(p->end->q, role->their_word, 1, &role->how);
}

static void *play(void *argument)
{
	const struct player *p = argument;
	struct outcome *o = p->outcome;
	uint64_t sum = 0;

	if (p->end->stream)
		gpu_start();
	for (*o = (struct outcome){ 0 }; o->rounds < p->role->rounds && !o->status;
	     o->rounds += !o->status)
		o->status = p->role->sends ? send_round(p, o->rounds)
					   : receive_round(p, o->rounds, &sum);
	o->status = o->status ?: gpudx_rma_flush(p->end->q, &p->role->how);
	return NULL;
}

/* Each flow has its own part of the data and its own word, at both ends. */
static struct role role_of(const struct link *l, bool sends, unsigned flow, unsigned word)
{
	const struct end *e = l->self;
	size_t at = (size_t)flow * MOST_WINDOW * ROUND_ROOM;
	uint8_t *bytes = gpudx_region_data(e->data.region);

	if (e->memory == GPUDX_MEMORY_GPU && settings.regions == GPUDX_MEMORY_HOST)
		bytes = address_for_kernels(bytes);
	return (struct role){
		.q = e->descriptor,
		.how = { .channel = flow % 2, .timeout_ns = settings.patience_ns },
		.sends = sends,
		.seed = 77 * word,
		.bytes = bytes + at,
		.mine = e->data.place + at,
		.theirs = l->data + at,
		.my_word = e->words.place + word * sizeof(uint64_t),
		.their_word = l->words + word * sizeof(uint64_t),
	};
}

static void judge(const struct player *players, unsigned count)
{
	bool has_failed = false;

	for (const struct player *p = players; p < players + count; p++) {
		const struct outcome *o = p->outcome;
		struct round r = round_of(p->role, o->rounds);

		if (o->status)
			print_error("%s %s in round %u, of %u bytes and addend %#" PRIx64
				    "%s%s: %s (byte %d)\n",
				    poster_name(), p->role->sends ? "sending" : "receiving",
				    o->rounds, r.size, r.addend, r.is_split ? ", split" : "",
				    r.is_polled ? ", polled" : "",
				    o->stale ? "stale data" : strerrorname_np(-o->status),
				    (int)o->stale - 1);
		has_failed |= o->status != 0;
	}
	assert_false(has_failed);

	/* No add was lost or repeated. */
	for (const struct player *p = players; p < players + count; p++) {
		uint64_t word, sum = 0;

		for (uint32_t i = 0; i < p->role->rounds; i++)
			sum += p->role->sends ? 1 : round_of(p->role, i).addend;
		area_read(p->end, &p->end->words, p->role->my_word - p->end->words.place, &word,
			  sizeof(word));
		assert_int_equal(word, sum);
	}
}

static void play_rounds(const struct pair *flows, unsigned flow_count, uint32_t window,
			uint32_t rounds)
{
	struct rounds_args args = { .outcomes = board->outcomes };
	struct player players[MOST_ROLES];
	unsigned count = 2 * flow_count;

	for (unsigned i = 0; i < count; i++) {
		const struct link *l = i % 2 ? &flows[i / 2].back : &flows[i / 2].out;

		args.roles[i] = role_of(l, i % 2 == 0, i / 2, poster * MOST_ROLES + i / 2);
		args.roles[i].window = window;
		args.roles[i].rounds = MAX(rounds, 100);
		players[i] = (struct player){ &args.roles[i], l->self, &board->outcomes[i], 0 };
	}
	if (poster == BY_HOST) {
		for (struct player *p = players; p < players + count; p++)
			assert_int_equal(pthread_create(&p->thread, NULL, play, p), 0);
		for (struct player *p = players; p < players + count; p++)
			pthread_join(p->thread, NULL);
	} else {
		poster_launch(flows->out.self, "rounds", count, &args);
	}
	judge(players, count);
}

/* Kernels share the rounds among their scopes, and one thread alone is slow to fill and check. */
static uint32_t share_of(uint32_t rounds)
{
	return poster == BY_HOST ? rounds : poster == BY_THREAD ? rounds / 100 : rounds / 2;
}

CASE(rounds_in_step)
{
	struct pair p = open_pair((struct shape){ 0 });

	for_each_poster_from(BY_THREAD)
		play_rounds(&p, 1, 1, share_of(settings.rounds / 20));
}

CASE(rounds_in_a_window)
{
	struct pair p = open_pair((struct shape){ .slots = 64 });
	struct pair both_ways[] = { p, { p.back, p.out } };

	for_each_poster_from(BY_THREAD)
		play_rounds(both_ways, 2, MOST_WINDOW, share_of(settings.rounds / 2));
}

/* One waiter takes the mail for all, and the job changes hands. */
CASE(rounds_from_several_senders)
{
	struct end *receiver = open_end(FAR, (struct shape){ 0 });
	struct pair flows[3];

	for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
		flows[i] = join(open_end(NEAR, (struct shape){ 0 }), receiver);
	for_each_poster_from(BY_THREAD)
		play_rounds(flows, ARRAY_SIZE(flows), 2, share_of(settings.rounds / 40));
}
