/* From a shape to its normal form. A shape that is used many times is worked out once. */
#include <search.h>

#include "dataplane/types/form_graph.h"
#include "dataplane/types/shape.h"

/* An entry of MIXED takes the room of so many entries of a LIST. */
#define MIXED_TO_LIST 3

struct known {
	const struct shape *shape;
	part part;
};

static part part_of(struct graph *g, const struct shape *shape);

static int compare(const void *left, const void *right)
{
	uintptr_t a = (uintptr_t)((const struct known *)left)->shape;
	uintptr_t b = (uintptr_t)((const struct known *)right)->shape;

	return (a > b) - (a < b);
}

/* An entry for each copy, if they are few. */
static bool spell_out(struct graph *g, const struct shape *list, struct entries *e)
{
	uint64_t total = 0;
	int64_t *at;

	for (int64_t i = 0; i < list->count; i++)
		total += (uint64_t)list->copies[i];
	if (total > MIXED_TO_LIST * e->count)
		return false;
	e->at = at = graph_allocate(g, total, sizeof(*at));
	e->count = total;
	for (int64_t i = 0; i < list->count; i++)
		for (int64_t j = 0; j < list->copies[i]; j++)
			*at++ = list->at[i] + j * list->of.stride;
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the type, which is limited */
static struct entries entries_of(struct graph *g, const struct shape *list)
{
	struct entries e = { (uint64_t)list->count, list->at, NULL, 0 };
	part *parts;

	if (!list->members) {
		e.only = part_of(g, list->of.shape);
		if (!list->copies)
			return e;
		if (!(is_block(e.only) && e.only == list->of.stride) && spell_out(g, list, &e))
			return e;
	}
	parts = graph_allocate(g, e.count, sizeof(*parts));
	for (uint64_t i = 0; i < e.count; i++) {
		const struct member *m = list->members ? &list->members[i] : &list->of;

		parts[i] = graph_loop(g, list->copies ? (uint64_t)list->copies[i] : 1, m->stride,
				      list->members ? part_of(g, m->shape) : e.only);
	}
	return (struct entries){ e.count, e.at, parts, 0 };
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the type, which is limited */
static part part_of(struct graph *g, const struct shape *shape)
{
	struct known **found, *known;

	if (shape->kind == SHAPE_BYTES)
		return shape->count;
	found = tfind(&(struct known){ shape, 0 }, &g->shapes, compare);
	if (found)
		return (*found)->part;

	known = graph_allocate(g, 1, sizeof(*known));
	known->shape = shape;
	if (shape->kind == SHAPE_LOOP)
		known->part = graph_loop(g, (uint64_t)shape->count, shape->of.stride,
					 part_of(g, shape->of.shape));
	else
		known->part = graph_sequence(g, entries_of(g, shape));
	if (!tsearch(known, &g->shapes, compare))
		longjmp(g->out_of_memory, 1);
	return known->part;
}

/* Apart from its caller, whose variables a longjmp() must not spoil. */
static __attribute__((noinline)) int attempt(struct graph *g, const struct shape *shape,
					     struct form *ret)
{
	if (setjmp(g->out_of_memory))
		return -ENOMEM;
	graph_write(g, part_of(g, shape), ret);
	return 0;
}

int form_create(const struct shape *shape, int64_t first, struct form *ret)
{
	struct form form = { .first = first, .word = 16 };
	struct graph g = { 0 };
	int r = shape ? attempt(&g, shape, &form) : 0;

	graph_end(&g);
	if (r == 0)
		*ret = form;
	return r;
}
