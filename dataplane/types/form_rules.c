/*
 * The rules that choose a node for a table of entries. Loops come first, since they need no table;
 * then a LIST, which needs no search; then RUNS and MIXED. Where they can, the rules look at where
 * the bytes lie and not at how that was said, so that descriptions of one layout meet.
 */
#include "dataplane/types/form_patterns.h"

enum {
	FEW_BLOCKS = 32,      /* so few are spelled out, and so have just one form */
	FEW_PROGRESSIONS = 4, /* so few become a loop each */
	LONG_STRETCH = 16,    /* so many equal entries are always worth a node */
	FEW_ENTRIES = 256,    /* a table so short is worth tidying entry by entry */
};

struct table {
	uint64_t count;
	int64_t *at;
	part *parts;
};

static part arrange(struct graph *g, struct entries e);

static struct table table_create(struct graph *g, uint64_t room)
{
	return (struct table){ 0, graph_allocate(g, room, sizeof(int64_t)),
			       graph_allocate(g, room, sizeof(part)) };
}

static void append(struct table *t, int64_t at, part p)
{
	t->at[t->count] = at;
	t->parts[t->count++] = p;
}

static struct entries entries_of(const struct table *t)
{
	return (struct entries){ t->count, t->at, t->parts, 0 };
}

static struct entries slice(struct entries e, uint64_t start, uint64_t count)
{
	return (struct entries){ count, e.at + start, e.parts ? e.parts + start : NULL, e.only };
}

/* Loops */

part graph_loop(struct graph *g, uint64_t count, int64_t stride, part child)
{
	if (count == 1)
		return child;
	if (is_block(child) && stride == child)
		return (part)count * child;
	if (kind_of(child) == GPUDX_NODE_LOOP) {
		const struct node *inner = node_of(child);

		if (steps_to(inner->entries.count, inner->stride, stride)) {
			count *= inner->entries.count;
			stride = inner->stride;
			child = inner->entries.only;
		}
	}
	return graph_node(g, GPUDX_NODE_LOOP, (struct entries){ count, .only = child }, stride);
}

static struct entries group(struct graph *g, struct entries e, uint64_t size)
{
	uint64_t count = e.count / size;
	int64_t *at = graph_allocate(g, count, sizeof(*at));

	for (uint64_t i = 0; i < count; i++)
		at[i] = e.at[i * size];
	return (struct entries){ count, at, NULL, graph_loop(g, size, e.at[1] - e.at[0], e.only) };
}

/* Turns what inner loops there are into the entries' part. */
static struct entries fold_inner_loops(struct graph *g, struct entries e)
{
	if (!has_one_part(&e))
		return e;
	e = (struct entries){ e.count, e.at, NULL, entry_part(&e, 0) };
	for (uint64_t size; (size = inner_loop(&e)) > 1;)
		e = group(g, e, size);
	return e;
}

static void append_progressions(struct graph *g, struct table *t, struct entries e)
{
	for (uint64_t i = 0, length; i < e.count; i += length) {
		length = progression(&e, i);
		append(t, e.at[i],
		       graph_loop(g, length, length > 1 ? e.at[i + 1] - e.at[i] : 0,
				  entry_part(&e, i)));
	}
}

/* Blocks */

static bool has_only_blocks(const struct entries *e)
{
	for (uint64_t i = 0; i < (e->parts ? e->count : 1); i++)
		if (!is_block(entry_part(e, i)))
			return false;
	return true;
}

static bool touches_previous(const struct entries *e, uint64_t i)
{
	part previous = entry_part(e, i - 1);

	return e->at[i] - e->at[i - 1] == previous && is_block(previous) &&
	       is_block(entry_part(e, i));
}

static uint64_t count_touches(const struct entries *e)
{
	uint64_t touches = 0;

	for (uint64_t i = 1; i < e->count; i++)
		touches += touches_previous(e, i);
	return touches;
}

static struct entries join_blocks(struct graph *g, struct entries e, uint64_t touches)
{
	struct table t = table_create(g, e.count - touches);

	append(&t, e.at[0], entry_part(&e, 0));
	for (uint64_t i = 1; i < e.count; i++)
		if (touches_previous(&e, i))
			t.parts[t.count - 1] += entry_part(&e, i);
		else
			append(&t, e.at[i], entry_part(&e, i));
	return entries_of(&t);
}

/*
 * Whether runs are better cut into equal pieces: a gather stays a LIST though some of its indices
 * happen to be neighbours. A long LIST may grow until its table is as large as that of RUNS.
 */
static bool is_worth_cutting(uint64_t runs, uint64_t pieces)
{
	return pieces <= (runs > FEW_BLOCKS ? runs * 5 / 2 : runs * 5 / 4) && pieces <= UINT32_MAX;
}

/* Leaves the runs alone unless that is worth it. */
static struct entries cut_evenly(struct graph *g, struct entries e)
{
	uint64_t piece = (uint64_t)e.parts[0], size = 0, count = 0;
	int64_t *at;

	for (uint64_t i = 0; i < e.count; i++) {
		if (piece > 1 && (uint64_t)e.parts[i] != piece)
			piece = gcd((uint64_t)e.parts[i], piece);
		size += (uint64_t)e.parts[i];
	}
	if (!is_worth_cutting(e.count, size / piece))
		return e;
	at = graph_allocate(g, size / piece, sizeof(*at));
	for (uint64_t i = 0; i < e.count; i++)
		for (int64_t offset = 0; offset < e.parts[i]; offset += (int64_t)piece)
			at[count++] = e.at[i] + offset;
	return (struct entries){ count, at, NULL, (part)piece };
}

/* Unlike parts */

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the type, which is limited */
static void append_blocks(struct table *t, int64_t at, part p)
{
	const struct node *n;

	if (is_block(p)) {
		append(t, at, p);
		return;
	}
	n = node_of(p);
	for (uint64_t i = 0; i < n->entries.count; i++)
		append_blocks(t,
			      at + (n->entries.at ? n->entries.at[i] - n->entries.at[0]
						  : (int64_t)i * n->stride),
			      entry_part(&n->entries, i));
}

/* A short table inside a table, unless it is one of several alike. */
static bool is_worth_opening(const struct entries *e, uint64_t i)
{
	part p = e->parts[i];

	return !is_block(p) && node_of(p)->entries.parts &&
	       node_of(p)->entries.count <= FEW_BLOCKS && (i == 0 || e->parts[i - 1] != p) &&
	       (i + 1 == e->count || e->parts[i + 1] != p);
}

static struct entries open_tables(struct graph *g, struct entries e)
{
	uint64_t room = 0;
	struct table t;

	if (!e.parts || e.count > FEW_ENTRIES)
		return e;
	for (uint64_t i = 0; i < e.count; i++)
		room += is_worth_opening(&e, i) ? node_of(e.parts[i])->entries.count : 1;
	if (room == e.count)
		return e;
	t = table_create(g, room);
	for (uint64_t i = 0; i < e.count; i++) {
		struct entries inner =
			is_worth_opening(&e, i) ? node_of(e.parts[i])->entries : slice(e, i, 1);

		for (uint64_t j = 0; j < inner.count; j++)
			append(&t, e.at[i] + (inner.at[j] - inner.at[0]), inner.parts[j]);
	}
	return entries_of(&t);
}

/* How many turns of `loop` a part is: 0 if it is something else. */
static uint64_t turns_of(part p, const struct node *loop)
{
	if (p == loop->entries.only)
		return 1;
	if (kind_of(p) == GPUDX_NODE_LOOP && node_of(p)->stride == loop->stride &&
	    node_of(p)->entries.only == loop->entries.only)
		return node_of(p)->entries.count;
	return 0;
}

/* One loop for two parts, if one of them is a loop that the other carries on. Else 0. */
static part join_loops(struct graph *g, part first, part second, int64_t distance)
{
	const part both[] = { first, second };

	for (size_t i = 0; i < ARRAY_SIZE(both); i++) {
		if (kind_of(both[i]) != GPUDX_NODE_LOOP)
			continue;

		const struct node *loop = node_of(both[i]);
		uint64_t before = turns_of(first, loop), after = turns_of(second, loop);

		if (before && after && steps_to(before, loop->stride, distance))
			return graph_loop(g, before + after, loop->stride, loop->entries.only);
	}
	return 0;
}

static void join_all_loops(struct graph *g, struct table *t)
{
	uint64_t count = t->count;

	t->count = 1;
	for (uint64_t i = 1; i < count; i++) {
		uint64_t last = t->count - 1;
		part joined = join_loops(g, t->parts[last], t->parts[i], t->at[i] - t->at[last]);

		if (joined)
			t->parts[last] = joined;
		else
			append(t, t->at[i], t->parts[i]);
	}
}

/* The table is MIXED anyway, so a few more loops in it are better than a LIST inside it. */
static void append_stretch(struct graph *g, struct table *t, struct entries stretch)
{
	stretch = fold_inner_loops(g, stretch);
	if (count_progressions(&stretch, FEW_PROGRESSIONS) <= FEW_PROGRESSIONS)
		append_progressions(g, t, stretch);
	else
		append(t, stretch.at[0], arrange(g, stretch));
}

static part mix(struct graph *g, struct entries e)
{
	struct table t = table_create(g, e.count);

	for (uint64_t i = 0, length; i < e.count; i += length) {
		bool is_any_worth_it = e.count <= FEW_ENTRIES && !is_block(e.parts[i]);

		for (length = 1; i + length < e.count && e.parts[i + length] == e.parts[i];)
			length++;
		if (length >= (is_any_worth_it ? 2 : LONG_STRETCH))
			append_stretch(g, &t, slice(e, i, length));
		else
			for (uint64_t j = i; j < i + length; j++)
				append(&t, e.at[j], e.parts[j]);
	}
	join_all_loops(g, &t);
	e = entries_of(&t);
	return has_one_part(&e) ? arrange(g, e) : graph_node(g, GPUDX_NODE_MIXED, e, 0);
}

/* The order of the rules */

typedef part rule(struct graph *g, struct entries e);

/* Takes all loops out of the entries, inside and outside, and leaves what remains to `rest`. */
/* NOLINTNEXTLINE(misc-no-recursion): the entries halve each time */
static part with_loops(struct graph *g, struct entries e, rule *rest)
{
	uint64_t turns, period;

	e = fold_inner_loops(g, e);
	if (e.count == 1)
		return e.only;
	turns = outer_loop(&e);
	if (turns == 1)
		return rest(g, e);
	period = e.count / turns;
	return graph_loop(g, turns, e.at[period] - e.at[0],
			  with_loops(g, slice(e, 0, period), rest));
}

static part as_list(struct graph *g, struct entries e)
{
	return graph_node(g, GPUDX_NODE_LIST, e, 0);
}

static bool is_a_few_loops(const struct entries *e)
{
	return e->count > FEW_BLOCKS && count_progressions(e, FEW_PROGRESSIONS) <= FEW_PROGRESSIONS;
}

static part as_table(struct graph *g, struct entries e)
{
	if (is_a_few_loops(&e)) {
		struct table t = table_create(g, FEW_PROGRESSIONS);

		append_progressions(g, &t, e);
		e = entries_of(&t);
		return has_one_part(&e) ? arrange(g, e) : graph_node(g, GPUDX_NODE_MIXED, e, 0);
	}
	if (!e.parts)
		return as_list(g, e);
	if (!has_only_blocks(&e))
		return mix(g, e);
	e = cut_evenly(g, e);
	return e.parts ? graph_node(g, GPUDX_NODE_RUNS, e, 0) : with_loops(g, e, as_list);
}

/* Only once the loops are out: a row's end may touch the next row, and is still a row's end. */
static part joined(struct graph *g, struct entries e)
{
	uint64_t touches;

	e = open_tables(g, e);
	touches = count_touches(&e);
	return with_loops(g, touches ? join_blocks(g, e, touches) : e, as_table);
}

static part arrange(struct graph *g, struct entries e)
{
	return with_loops(g, e, joined);
}

part graph_sequence(struct graph *g, struct entries entries)
{
	part p = arrange(g, entries);
	struct table t;

	if (is_block(p) || blocks_of(p) > FEW_BLOCKS)
		return p;
	t = table_create(g, blocks_of(p));
	append_blocks(&t, 0, p);
	return arrange(g, entries_of(&t));
}
