#include "dataplane/types/form_graph.h"

#include <search.h>

struct allocation {
	struct allocation *next;
	int64_t room[];
};

void *graph_allocate(struct graph *g, size_t count, size_t size)
{
	struct allocation *a = malloc(sizeof(*a) + count * size);

	if (!a)
		longjmp(g->out_of_memory, 1);
	a->next = g->allocations;
	g->allocations = a;
	return a->room;
}

static void keep(void *key)
{
	(void)key;
}

void graph_end(struct graph *g)
{
	tdestroy(g->nodes, keep);
	tdestroy(g->shapes, keep);
	for (struct allocation *a = g->allocations, *next; a; a = next) {
		next = a->next;
		free(a);
	}
}

#define ORDER_BY(a, b)                                                                             \
	do {                                                                                       \
		if ((a) != (b))                                                                    \
			return (a) < (b) ? -1 : 1;                                                 \
	} while (0)

static int compare(const void *left, const void *right)
{
	const struct node *a = left, *b = right;
	const struct entries *x = &a->entries, *y = &b->entries;

	ORDER_BY(a->kind, b->kind);
	ORDER_BY(x->count, y->count);
	ORDER_BY(x->only, y->only);
	ORDER_BY(a->stride, b->stride);
	for (uint64_t i = 0; x->at && i < x->count; i++) {
		ORDER_BY(x->at[i] - x->at[0], y->at[i] - y->at[0]);
		ORDER_BY(entry_part(x, i), entry_part(y, i));
	}
	return 0;
}

static void measure(struct node *n)
{
	const struct entries *e = &n->entries;

	if (!e->parts) {
		n->size = e->count * size_of(e->only);
		n->blocks = e->count * blocks_of(e->only);
		return;
	}
	for (uint64_t i = 0; i < e->count; i++) {
		n->size += size_of(e->parts[i]);
		n->blocks += blocks_of(e->parts[i]);
	}
}

part graph_node(struct graph *g, enum gpudx_node_kind kind, struct entries entries, int64_t stride)
{
	struct node wanted = { .kind = kind, .entries = entries, .stride = stride }, *n;
	struct node **found = tfind(&wanted, &g->nodes, compare);

	if (found)
		return -(part)(uintptr_t)*found;
	n = graph_allocate(g, 1, sizeof(*n));
	*n = wanted;
	measure(n);
	if (!tsearch(n, &g->nodes, compare))
		longjmp(g->out_of_memory, 1);
	return -(part)(uintptr_t)n;
}
