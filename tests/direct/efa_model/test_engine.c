/* The engine with no provider: each breach that it aborts at, and many queues on many threads. */
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/util.h"
#include "tests/models/efa/engine.h"

#include <cmocka.h>

#define DEPTH 64
#define KEY 0x61626364
#define QPS 128

struct queue {
	uint8_t ring[DEPTH][128], completions[DEPTH][32];
	uint32_t doorbell, cq_doorbell, receives[4][4], receive_doorbell;
	uint32_t entry_bytes, posted, reaped;
	struct efa_model_qp *qp;
};

/* Every queue writes to itself. */
struct bench {
	struct efa_model *model;
	struct efa_model_pd *pd;
	struct efa_model_keys keys;
	uint16_t ah;
	uint64_t words[QPS][DEPTH];
	struct queue queues[QPS];
};

static struct bench bench;

static void start(struct efa_model_traits traits)
{
	memset(&bench, 0, sizeof(bench));
	bench.model = efa_model_new(&traits);
	bench.pd = efa_model_pd_new(bench.model, 0);
	bench.ah = efa_model_ah_new(bench.pd, 0);
	bench.keys = efa_model_mr_new(bench.pd, bench.words, 0, sizeof(bench.words),
				      EFA_MODEL_LOCAL_WRITE | EFA_MODEL_REMOTE_WRITE);
}

static void add_queue(struct queue *q, uint32_t entry_bytes, uint32_t cq_depth, bool has_doorbell)
{
	struct efa_model_cq_setup completions = { .ring = q->completions,
						  .depth = cq_depth,
						  .entry_bytes = 32,
						  .doorbell =
							  has_doorbell ? &q->cq_doorbell : NULL };
	struct efa_model_cq *cq = efa_model_cq_new(bench.model, &completions);
	struct efa_model_qp_setup setup = { .ring = q->ring,
					    .doorbell = &q->doorbell,
					    .depth = DEPTH,
					    .entry_bytes = entry_bytes,
					    .cq = cq,
					    .receive_ring = q->receives,
					    .receive_doorbell = &q->receive_doorbell,
					    .receive_depth = 4,
					    .receive_cq = cq };

	q->entry_bytes = entry_bytes;
	q->qp = efa_model_qp_new(bench.pd, &setup);
	efa_model_qp_set(q->qp, (struct efa_model_qp_mode){ EFA_MODEL_RTS, KEY, 0 });
}

/* A write to a word: of `value`, inline, where entries are wide, and otherwise of word 0. */
static uint8_t *write_entry(struct queue *q, uint32_t word, uint64_t value)
{
	bool is_inline = q->entry_bytes == 128;
	uint32_t n = q->posted++, control = (is_inline ? 0x1ca2 : 0x1c82) | (n / DEPTH % 2) << 8;
	uint32_t entry[16] = {
		[0] = (n & 0xffff) | control << 16,
		[1] = efa_model_qp_number(q->qp) | (is_inline ? 8 : 1) << 16,
		[3] = bench.ah,
		[4] = KEY,
		[8] = 8,
		[9] = bench.keys.remote,
		[10] = 8 * word,
		[12] = is_inline ? (uint32_t)value : 8,
		[13] = is_inline ? (uint32_t)(value >> 32) : bench.keys.local,
	};

	return memcpy((uint8_t *)q->ring + (size_t)(n % DEPTH) * q->entry_bytes, entry, 64);
}

static void ring(struct queue *q)
{
	__atomic_store_n(&q->doorbell, q->posted, __ATOMIC_RELEASE);
}

static void write_entries(struct queue *q, unsigned count)
{
	while (count--)
		write_entry(q, 0, 0);
}

static void rung_too_early(struct queue *q)
{
	q->posted++;
}

static void one_batch(struct queue *q)
{
	write_entries(q, 16);
	efa_model_step(bench.model);
}

static void over_a_batch(struct queue *q)
{
	write_entries(q, 17);
	efa_model_step(bench.model);
}

static void over_the_ring(struct queue *q)
{
	write_entries(q, DEPTH + 1);
}

static void going_back(struct queue *q)
{
	write_entries(q, 2);
	ring(q);
	efa_model_step(bench.model);
	q->posted--;
}

static void wrong_high_half(struct queue *q)
{
	write_entries(q, 1);
	q->posted += 1 << 16;
}

static void not_ready(struct queue *q)
{
	efa_model_qp_set(q->qp, (struct efa_model_qp_mode){ EFA_MODEL_RTR, KEY, 0 });
	write_entries(q, 1);
	ring(q);
	efa_model_qp_set(q->qp, (struct efa_model_qp_mode){ EFA_MODEL_RTS, KEY, 0 });
}

static void over_the_cq(struct queue *q)
{
	write_entries(q, DEPTH / 2 + 1);
}

static void cq_rung_ahead(struct queue *q)
{
	write_entries(q, 1);
	q->cq_doorbell = 5;
}

static void cq_rung_with_junk(struct queue *q)
{
	write_entries(q, 1);
	q->cq_doorbell = 1 << 16;
}

static void send_nothing(struct queue *q, uint32_t flags, uint32_t rung)
{
	uint8_t *entry = write_entry(q, 0, 0);

	entry[2] = 0x80;
	entry[6] = 0;
	memset(entry + 32, 0, 32);
	q->receives[0][3] = flags << 24 | bench.keys.local;
	q->receive_doorbell = rung;
}

static void good_receive(struct queue *q)
{
	send_nothing(q, 0xc0, 1);
}

static void endless_receive(struct queue *q)
{
	send_nothing(q, 0x40, 1);
}

static void headless_receive(struct queue *q)
{
	send_nothing(q, 0x80, 1);
}

static void reserved_receive(struct queue *q)
{
	send_nothing(q, 0xc1, 1);
}

static void over_the_receives(struct queue *q)
{
	send_nothing(q, 0xc0, 5);
}

/* Either `act` posts, or one good write is posted with `bits` of one byte flipped. */
static const struct breach {
	const char *sentence; /* NULL if nothing is wrong */
	void (*act)(struct queue *q);
	uint8_t byte, bits;
	bool is_wide, has_no_cq_doorbell;
} breaches[] = {
	{ NULL, .byte = 14, .bits = 0x01 },
	{ NULL, .is_wide = true },
	{ NULL, .act = one_batch },
	{ NULL, .act = good_receive },
	{ "has no header", .act = rung_too_early },
	{ "wrong phase", .byte = 3, .bits = 0x01 },
	{ "first and last", .byte = 3, .bits = 0x04 },
	{ "first and last", .byte = 3, .bits = 0x08 },
	{ "no completion", .byte = 3, .bits = 0x10 },
	{ "reserved bit", .byte = 2, .bits = 0x40 },
	{ "reserved bit", .byte = 3, .bits = 0x02 },
	{ "reserved bit", .byte = 3, .bits = 0x80 },
	{ "reserved bit", .byte = 14, .bits = 0x04 },
	{ "reserved bit", .byte = 25, .bits = 0x01 },
	{ "id of over 16 bits", .byte = 31, .bits = 0x80 },
	{ "read with an immediate", .byte = 2, .bits = 0x13 },
	{ "inline read", .byte = 2, .bits = 0x03, .is_wide = true },
	{ "needs entries of 128 B", .byte = 2, .bits = 0x20 },
	{ "more inline bytes", .byte = 6, .bits = 8 ^ 81, .is_wide = true },
	{ "number of buffers", .byte = 6, .bits = 0x03 },
	{ "key of over 24 bits", .byte = 55, .bits = 0x01 },
	{ "different local and remote", .byte = 32, .bits = 0x01 },
	{ "unused bytes", .byte = 127, .bits = 0x01, .is_wide = true },
	{ "more than max_batch, 16,", .act = over_a_batch },
	{ "more than max_batch, 8,", .act = one_batch, .is_wide = true },
	{ "send ring of queue pair 36865 is overrun", .act = over_the_ring },
	{ "it says 1 after 2", .act = going_back },
	{ "it says 65537 after 0", .act = wrong_high_half },
	{ "before it was ready", .act = not_ready },
	{ "32 entries is overrun\n", .act = over_the_cq },
	{ "by the requests under way", .act = over_the_cq, .has_no_cq_doorbell = true },
	{ "past what was written", .act = cq_rung_ahead },
	{ "doorbell of 0x10000", .act = cq_rung_with_junk },
	{ "no last buffer", .act = endless_receive },
	{ "wrongly marked first", .act = headless_receive },
	{ "reserved bit set, in the receive ring", .act = reserved_receive },
	{ "receive ring of queue pair 36865 is overrun", .act = over_the_receives },
};

static int commit(const struct breach *breach)
{
	struct queue *q = bench.queues;

	prctl(PR_SET_DUMPABLE, 0);
	start(efa_model_traits("threads=0"));
	add_queue(q, breach->is_wide ? 128 : 64, DEPTH / 2, !breach->has_no_cq_doorbell);
	if (breach->act)
		breach->act(q);
	else
		write_entry(q, 1, 0)[breach->byte] ^= breach->bits;
	ring(q);
	while (efa_model_step(bench.model))
		continue;

	struct efa_model_counts counts = efa_model_counts(bench.model);
	return counts.failed || counts.completed != q->posted;
}

static void breaches_abort(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(breaches); i++) {
		const char *sentence = breaches[i].sentence;
		char said[512] = "";
		int ends[2], status;

		assert_int_equal(pipe(ends), 0);
		pid_t child = fork();
		if (child == 0) {
			dup2(ends[1], STDERR_FILENO);
			_exit(commit(&breaches[i]));
		}
		close(ends[1]);
		assert_true(read(ends[0], said, sizeof(said) - 1) >= 0);
		assert_int_equal(waitpid(child, &status, 0), child);
		close(ends[0]);
		if (sentence ? WTERMSIG(status) != SIGABRT || !strstr(said, sentence) : status != 0)
			fail_msg("case %zu ended with %#x and said: %s", i, status, said);
	}
}

static uint8_t status_with(struct efa_model_traits traits, uint8_t byte, uint8_t bits)
{
	struct queue *q = bench.queues;

	start(traits);
	add_queue(q, 64, DEPTH, true);
	write_entry(q, 1, 0)[byte] ^= bits;
	ring(q);
	while (efa_model_step(bench.model))
		continue;
	efa_model_free(bench.model);
	return q->completions[0][2];
}

/* Those that libefa cannot be made to show. */
static void more_statuses(void **state)
{
	struct efa_model_traits traits = efa_model_traits("threads=0");

	(void)state;
	assert_int_equal(status_with(traits, 2, 0x04), 3);
	assert_int_equal(status_with(efa_model_traits("threads=0 write=0"), 0, 0), 3);
	assert_int_equal(status_with(traits, 39, 0xc5), 7); /* the local key for the remote one */
	traits.cut_file = "/";
	assert_int_equal(status_with(traits, 0, 0), 15);
	traits.cut_file = "";
	assert_int_equal(status_with(traits, 0, 0), 0);
}

static void a_seed_gives_one_order(void **state)
{
	const char *runs[] = { "threads=0 seed=5", "threads=0 seed=5", "threads=0 seed=6" };
	static uint8_t orders[3][sizeof(bench.queues->completions)];
	struct queue *q = bench.queues;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(runs); i++) {
		start(efa_model_traits(runs[i]));
		add_queue(q, 64, DEPTH, true);
		write_entries(q, DEPTH);
		ring(q);
		while (efa_model_step(bench.model))
			continue;
		memcpy(orders[i], q->completions, sizeof(orders[i]));
		efa_model_free(bench.model);
	}
	assert_memory_equal(orders[0], orders[1], sizeof(orders[0]));
	assert_memory_not_equal(orders[0], orders[2], sizeof(orders[0]));
}

/* Checks what has completed, and posts a new lap once the last is over. */
static void tend(uint32_t index, uint32_t count)
{
	struct queue *q = &bench.queues[index];

	for (; q->reaped < q->posted; q->reaped++) {
		uint32_t head = __atomic_load_n((uint32_t *)q->completions[q->reaped % DEPTH],
						__ATOMIC_ACQUIRE);

		if ((head >> 24 & 1) == q->reaped / DEPTH % 2)
			return;

		uint64_t *word = &bench.words[index][head % DEPTH];
		assert_int_equal(head >> 16 & 0xff, 0);
		assert_int_equal(*word, q->posted - DEPTH + head % DEPTH + 1);
		*word = 0;
	}
	for (uint32_t i = 0; q->posted < count && i < DEPTH; i++) {
		write_entry(q, index * DEPTH + i, q->posted + 1);
		if (i % 8 == 7)
			ring(q);
	}
}

static void many_queues_on_several_threads(void **state)
{
	const char *laps = getenv("GPUDX_LAPS");
	uint32_t count = DEPTH * (laps ? (uint32_t)strtoul(laps, NULL, 10) : 20);

	(void)state;
	start(efa_model_traits("threads=3"));
	for (uint32_t i = 0; i < QPS; i++)
		add_queue(&bench.queues[i], 128, DEPTH, false);
	for (bool is_busy = true; is_busy; sched_yield()) {
		is_busy = false;
		for (uint32_t i = 0; i < QPS; i++) {
			tend(i, count);
			is_busy |= bench.queues[i].reaped < count;
		}
	}

	struct efa_model_counts counts = efa_model_counts(bench.model);
	assert_int_equal(counts.completed, (uint64_t)QPS * count);
	assert_int_equal(counts.bytes, 8 * counts.fetched);
	efa_model_free(bench.model);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(breaches_abort),
		cmocka_unit_test(more_statuses),
		cmocka_unit_test(a_seed_gives_one_order),
		cmocka_unit_test(many_queues_on_several_threads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
