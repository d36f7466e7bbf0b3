/* Splitting a plan's core into parts, and making their tables. */
#include "client/types/plan.h"

/* A node is spelt out word by word if it has this few words, or this few to an entry. */
#define FEW_WORDS 16384
#define FEW_WORDS_AN_ENTRY 8

/* Runs of up to this many words are looked up word by word. The walk is quicker on longer ones. */
#define SHORT_RUN_WORDS 256
#define LONG_RUN_WORDS 8192 /* past this, the marks would take too much memory */

/* The functions here return 1, 0 for a node that parts cannot describe, or an error. */
struct splitter {
	struct plan *plan;
	uint32_t word;
	struct error *error;
};

/* Adds a step for `count` displacements, the first of them 0, of things that pack to `size`. */
static int add_list(const struct splitter *s, struct part *part, const int64_t *displacements,
		    uint64_t count, uint64_t size)
{
	int64_t least = 0, most = 0, bits = 1 << 24;
	double travel = 0;
	int shift, r;

	if (part->step_count == PART_STEPS || count > INT32_MAX)
		return 0;
	for (uint64_t i = 1; i < count; i++) {
		least = MIN(least, displacements[i]);
		most = MAX(most, displacements[i]);
		bits |= displacements[i];
		travel += (double)llabs(displacements[i] - displacements[i - 1]);
	}
	shift = __builtin_ctzll((uint64_t)bits);
	if (least >> shift < INT32_MIN || most >> shift > INT32_MAX)
		return 0;

	autofree int32_t *table = calloc(count, sizeof(*table));
	struct step *step = &part->steps[part->step_count++];

	if (!table)
		return fail(s->error, ENOMEM, "out of memory");
	for (uint64_t i = 0; i < count; i++)
		table[i] = (int32_t)(displacements[i] >> shift);
	*step = (struct step){ .count = count,
			       .stride = INT64_C(1) << shift,
			       .packed_stride = size,
			       .jump = (uint64_t)(travel / (double)count) };
	r = plan_upload(s->plan, table, count * sizeof(*table), &step->table, s->error);
	if (r == 0)
		r = plan_reorder(s->plan, step, table, (int32_t)(least >> shift),
				 (int32_t)(most >> shift), s->error);
	return r < 0 ? r : 1;
}

static int add_part(const struct splitter *s, struct part *part, uint64_t block, uint64_t run)
{
	if (s->plan->part_count == PLAN_PARTS)
		return 0;
	part->block = block;
	part->run = run;
	s->plan->parts[s->plan->part_count++] = *part;
	return 1;
}

static int spell_out(const struct splitter *s, const struct gpudx_node *node, struct part *part)
{
	const uintptr_t base = UINTPTR_MAX / 2; /* from which no displacement wraps */
	uint64_t count = node->size / s->word, runs = 0;
	autofree int64_t *displacements = calloc(count, sizeof(*displacements));
	int r;

	if (!displacements)
		return fail(s->error, ENOMEM, "out of memory");
	for (uint64_t i = 0; i < count; runs++) {
		struct gpudx_run run = gpudx_node_locate(node, (char *)base, i * s->word);
		int64_t first = (int64_t)((uintptr_t)run.at - base);

		for (uint64_t at = 0; at < run.size; at += s->word)
			displacements[i++] = first + (int64_t)at;
	}
	r = add_list(s, part, displacements, count, s->word);
	return r <= 0 ? r : add_part(s, part, s->word, node->size / MAX(runs, 1));
}

/* Its own, which may be wider than the form's. */
static uint32_t word_of_runs(const struct gpudx_node *node)
{
	uint64_t bits = 16;

	for (uint64_t i = 0; i < node->count; i++)
		bits |= (uint64_t)gpudx_node_displacements(node)[i] |
			gpudx_node_starts(node)[i + 1];
	return (uint32_t)(bits & -bits);
}

/* Adds a table of runs: see jobs.h. */
static int add_runs(const struct splitter *s, const struct gpudx_node *node, uint32_t word,
		    struct part *part)
{
	const int64_t *displacements = gpudx_node_displacements(node);
	const uint64_t *starts = gpudx_node_starts(node);
	uint64_t words = node->size / word, groups = (words + 31) / 32;
	size_t size = groups * sizeof(struct run_marks) + node->count * sizeof(int32_t);
	int shift = __builtin_ctz(word), r;
	const struct run_marks *copy = NULL;

	if (part->step_count == PART_STEPS || words > INT32_MAX)
		return 0;

	autofree struct run_marks *marks = calloc(1, size);

	if (!marks)
		return fail(s->error, ENOMEM, "out of memory");
	for (uint64_t i = 0; i < node->count; i++) {
		int64_t first = displacements[i] >> shift, start = (int64_t)(starts[i] >> shift);

		if (first - start < INT32_MIN || first + (int64_t)words > INT32_MAX)
			return 0;
		((int32_t *)(marks + groups))[i] = (int32_t)(first - start);
		marks[groups - 1 - (uint64_t)start / 32].starts |= 1U << start % 32;
	}
	for (int64_t i = (int64_t)groups - 1, before = -1; i >= 0; i--) {
		marks[i].before = (int32_t)before;
		before += __builtin_popcount(marks[i].starts);
	}
	r = plan_upload(s->plan, marks, size, &copy, s->error);
	if (r < 0)
		return r;
	part->steps[part->step_count++] = (struct step){ .count = words,
							 .stride = word,
							 .packed_stride = word,
							 .jump = word,
							 .table = (const int32_t *)(copy + groups),
							 .has_runs = true };
	return add_part(s, part, word, node->size / node->count);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the type */
static int split(const struct splitter *s, const struct gpudx_node *node, struct part part)
{
	int r = 1;

	for (; node->kind == GPUDX_NODE_LOOP || node->kind == GPUDX_NODE_LIST;
	     node = gpudx_node_at(node, node->child)) {
		uint64_t size = node->size / node->count;

		if (node->kind == GPUDX_NODE_LIST)
			r = add_list(s, &part, gpudx_node_displacements(node), node->count, size);
		else if ((r = part.step_count < PART_STEPS))
			part.steps[part.step_count++] =
				(struct step){ .count = node->count,
					       .stride = node->stride,
					       .packed_stride = size,
					       .jump = (uint64_t)llabs(node->stride) };
		if (r <= 0)
			return r;
	}
	if (node->kind == GPUDX_NODE_BLOCK)
		return add_part(s, &part, node->size, node->size);
	if (node->kind == GPUDX_NODE_RUNS && node->size / s->word > FEW_WORDS) {
		uint32_t word = word_of_runs(node);
		/* The walk would take the whole core, with any parts that it is slow on. */
		bool is_alone = node == s->plan->core || node->count <= PLAN_PARTS;

		if (node->size / word / node->count <=
		    (is_alone ? SHORT_RUN_WORDS : LONG_RUN_WORDS))
			return add_runs(s, node, word, &part);
	}
	if (node->size / s->word <= MAX(FEW_WORDS, FEW_WORDS_AN_ENTRY * node->count))
		return spell_out(s, node, &part);

	const uint64_t *starts = gpudx_node_starts(node);

	for (uint64_t i = 0; i < node->count && r > 0; i++) {
		struct part entry = part;
		uint64_t size = starts[i + 1] - starts[i];

		entry.displacement += gpudx_node_displacements(node)[i];
		entry.start += starts[i];
		if (node->count > PLAN_PARTS)
			r = 0;
		else if (node->kind == GPUDX_NODE_RUNS)
			r = add_part(s, &entry, size, size);
		else
			r = split(s, gpudx_node_at(node, gpudx_node_children(node)[i]), entry);
	}
	return r;
}

int plan_split(struct plan *plan, uint32_t word, struct error *error)
{
	int r;

	plan->parts = malloc(PLAN_PARTS * sizeof(*plan->parts));
	if (!plan->parts)
		return fail(error, ENOMEM, "out of memory");
	r = split(&(struct splitter){ plan, word, error }, plan->core, (struct part){ 0 });
	if (r <= 0)
		plan->part_count = 0;
	return MIN(r, 0);
}
