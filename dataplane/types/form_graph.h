/* A normal form in the making. It holds each node once, so equal parts have equal numbers. */
#pragma once

#include <setjmp.h>

#include "dataplane/types/form.h"

/* Above 0, a block of that many bytes. Below, the negated address of a node. */
typedef int64_t part;

/* Parts in packing order. The tables are borrowed until the graph ends. */
struct entries {
	uint64_t count;
	const int64_t *at; /* counted from at[0] */
	const part *parts; /* NULL if all are `only` */
	part only;
};

struct node {
	enum gpudx_node_kind kind;
	struct entries entries; /* a loop has no tables, and a block only `only` */
	int64_t stride;

	uint64_t size;
	uint64_t blocks; /* in all */

	struct node *next_in_image;
	size_t image_offset;
	bool is_in_image;
};

struct graph {
	void *nodes, *shapes; /* for tsearch() */
	struct allocation *allocations;
	jmp_buf out_of_memory; /* so that the rules, which only compute, need not pass errors on */
};

static inline bool is_block(part p)
{
	return p > 0;
}

static inline struct node *node_of(part p)
{
	return (struct node *)(uintptr_t)-p;
}

static inline enum gpudx_node_kind kind_of(part p)
{
	return is_block(p) ? GPUDX_NODE_BLOCK : node_of(p)->kind;
}

static inline uint64_t size_of(part p)
{
	return is_block(p) ? (uint64_t)p : node_of(p)->size;
}

static inline uint64_t blocks_of(part p)
{
	return is_block(p) ? 1 : node_of(p)->blocks;
}

static inline part entry_part(const struct entries *e, uint64_t i)
{
	return e->parts ? e->parts[i] : e->only;
}

/* Whether `count` steps of `stride` make `distance`. */
static inline bool steps_to(uint64_t count, int64_t stride, int64_t distance)
{
	int64_t product;

	return !__builtin_mul_overflow(count, stride, &product) && product == distance;
}

void *graph_allocate(struct graph *g, size_t count, size_t size) __attribute__((returns_nonnull));
void graph_end(struct graph *g);

/* The one node of that kind and content. No rule is applied. */
part graph_node(struct graph *g, enum gpudx_node_kind kind, struct entries entries, int64_t stride);

/* These apply the rules. */
part graph_loop(struct graph *g, uint64_t count, int64_t stride, part child);
part graph_sequence(struct graph *g, struct entries entries);

/* Fills in all but `first`. */
void graph_write(struct graph *g, part root, struct form *ret);
