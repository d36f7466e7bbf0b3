/*
 * A committed type's normal form, and the walk from a packed offset to an address, which the
 * library and kernels both compile.
 *
 * A layout is a few loops around a block of bytes, or around a graph of nodes. The first packed
 * byte of every node lies at its displacement 0, so equal shapes are the same node.
 */
#ifndef GPUDX_WALK_H
#define GPUDX_WALK_H

#include <gpudx/detail/sync.h>
#include <gpudx/layout.h>

enum gpudx_node_kind {
	GPUDX_NODE_BLOCK, /* `size` bytes in a row */
	GPUDX_NODE_LOOP,  /* the child, at multiples of `stride` */
	GPUDX_NODE_LIST,  /* the child, at listed displacements */
	GPUDX_NODE_RUNS,  /* blocks of uneven sizes */
	GPUDX_NODE_MIXED, /* a child for each entry */
};

/*
 * Nodes lie in one image and name each other by their distance in bytes, so a copy works anywhere.
 * No node is empty, and all but blocks have a count of 2 or more. Tables follow their node:
 *
 *	int64_t displacements[count]                LIST, RUNS, MIXED
 *	uint64_t starts[count + 1]                  RUNS, MIXED: packed offsets
 *	int64_t children[count]                     MIXED
 *	uint32_t hints[(size - 1 >> shift) + 2]     RUNS, MIXED: the entry that holds i << shift,
 *						    and then count - 1
 */
struct gpudx_node {
	uint32_t kind;
	uint32_t shift;
	uint64_t size; /* packed */
	uint64_t count;
	int64_t stride;
	int64_t child;
};

struct gpudx_run {
	char *at;
	uint64_t size;
};

GPUDX_INLINE const struct gpudx_node *gpudx_node_at(const struct gpudx_node *n, int64_t distance)
{
	return (const struct gpudx_node *)((const char *)n + distance);
}

GPUDX_INLINE const int64_t *gpudx_node_displacements(const struct gpudx_node *n)
{
	return (const int64_t *)(n + 1);
}

GPUDX_INLINE const uint64_t *gpudx_node_starts(const struct gpudx_node *n)
{
	return (const uint64_t *)(gpudx_node_displacements(n) + n->count);
}

GPUDX_INLINE const int64_t *gpudx_node_children(const struct gpudx_node *n)
{
	return (const int64_t *)(gpudx_node_starts(n) + n->count + 1);
}

GPUDX_INLINE const uint32_t *gpudx_node_hints(const struct gpudx_node *n)
{
	return (const uint32_t *)(gpudx_node_children(n) +
				  (n->kind == GPUDX_NODE_MIXED ? n->count : 0));
}

/* The entry of a RUNS or MIXED node that holds a packed offset. */
GPUDX_INLINE uint32_t gpudx_node_entry(const struct gpudx_node *n, uint64_t offset)
{
	const uint32_t *hint = gpudx_node_hints(n) + (offset >> n->shift);
	const uint64_t *starts = gpudx_node_starts(n);
	uint32_t low = hint[0], high = hint[1];

	while (low < high) {
		uint32_t middle = high - (high - low) / 2;

		if (starts[middle] <= offset)
			low = middle;
		else
			high = middle - 1;
	}
	return low;
}

/* Returns the quotient and leaves the remainder. Narrow division is several times quicker. */
GPUDX_INLINE uint64_t gpudx_divide(uint64_t *n, uint64_t by)
{
	uint64_t quotient = (*n | by) >> 32 ? *n / by : (uint32_t)*n / (uint32_t)by;

	*n -= quotient * by;
	return quotient;
}

GPUDX_INLINE struct gpudx_run gpudx_node_locate(const struct gpudx_node *n, char *at,
						uint64_t offset)
{
	struct gpudx_run run;

	for (;;) {
		if (n->kind == GPUDX_NODE_BLOCK) {
			run.size = n->size - offset;
			break;
		}
		if (n->kind == GPUDX_NODE_LOOP || n->kind == GPUDX_NODE_LIST) {
			const struct gpudx_node *child = gpudx_node_at(n, n->child);
			uint64_t i = gpudx_divide(&offset, child->size);

			at += n->kind == GPUDX_NODE_LOOP ? (int64_t)i * n->stride
							 : gpudx_node_displacements(n)[i];
			n = child;
			continue;
		}

		uint32_t i = gpudx_node_entry(n, offset);

		at += gpudx_node_displacements(n)[i];
		run.size = gpudx_node_starts(n)[i + 1] - offset;
		offset -= gpudx_node_starts(n)[i];
		if (n->kind == GPUDX_NODE_RUNS)
			break;
		n = gpudx_node_at(n, gpudx_node_children(n)[i]);
	}
	run.at = at + offset;
	return run;
}

/* Where a packed byte lies, and how many lie in a row from there. `offset` is below the size. */
GPUDX_INLINE struct gpudx_run gpudx_locate(const struct gpudx_layout *layout, uint64_t offset)
{
	struct gpudx_run run = { layout->first, 0 };

	if (layout->loop_count) {
		uint64_t index = gpudx_divide(&offset, layout->body_size);
		uint32_t last = layout->loop_count - 1;

		GPUDX_NO_UNROLL
		for (uint32_t i = 0; i < last; i++) {
			uint64_t outer = gpudx_divide(&index, layout->loops[i].count);

			run.at += (int64_t)index * layout->loops[i].stride;
			index = outer;
		}
		run.at += (int64_t)index * layout->loops[last].stride;
	}
	if (layout->body)
		return gpudx_node_locate(layout->body, run.at, offset);
	run.at += offset;
	run.size = layout->body_size - offset;
	return run;
}

#endif
