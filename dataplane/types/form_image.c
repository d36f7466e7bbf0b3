/* Writes the nodes that a root leads to as an image: see <gpudx/detail/walk.h>. */
#include "dataplane/types/form_graph.h"

struct image {
	struct graph *graph;
	struct node **last;
	size_t size;
	uint64_t bits; /* of every size and step */
};

/* The least that gives no more hints than entries. */
static uint32_t hint_shift(const struct node *n)
{
	uint32_t shift = 0;

	while ((n->size - 1) >> shift >= n->entries.count)
		shift++;
	return shift;
}

static uint64_t hint_count(const struct node *n)
{
	return ((n->size - 1) >> hint_shift(n)) + 2;
}

static size_t table_size(const struct node *n)
{
	uint64_t count = n->entries.count;

	if (!n->entries.at)
		return 0;
	if (n->kind == GPUDX_NODE_LIST)
		return count * sizeof(int64_t);
	return (count * (n->kind == GPUDX_NODE_MIXED ? 3 : 2) + 1) * sizeof(int64_t) +
	       round_up(hint_count(n) * sizeof(uint32_t), sizeof(int64_t));
}

static struct node *node_for(struct graph *g, part p)
{
	if (is_block(p))
		p = graph_node(g, GPUDX_NODE_BLOCK, (struct entries){ 1, .only = p }, 0);
	return node_of(p);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the type, which is limited */
static void place(struct image *image, part p)
{
	struct node *n = node_for(image->graph, p);

	if (n->is_in_image)
		return;
	n->is_in_image = true;
	n->image_offset = image->size;
	image->size += sizeof(struct gpudx_node) + table_size(n);
	*image->last = n;
	image->last = &n->next_in_image;

	if (n->kind == GPUDX_NODE_LOOP || n->kind == GPUDX_NODE_LIST)
		place(image, n->entries.only);
	for (uint64_t i = 0; n->kind == GPUDX_NODE_MIXED && i < n->entries.count; i++)
		place(image, n->entries.parts[i]);
}

static int64_t distance(struct image *image, const struct node *from, part to)
{
	return (int64_t)(node_for(image->graph, to)->image_offset - from->image_offset);
}

static void write_displacements(struct image *image, const struct node *n, struct gpudx_node *out)
{
	int64_t *displacements = (int64_t *)gpudx_node_displacements(out), bits = 0;
	const struct entries e = n->entries;

	for (uint64_t i = 0; i < e.count; i++) {
		displacements[i] = e.at[i] - e.at[0];
		bits |= displacements[i];
	}
	image->bits |= (uint64_t)bits;
}

static void write_starts(struct image *image, const struct node *n, struct gpudx_node *out)
{
	uint64_t *starts = (uint64_t *)gpudx_node_starts(out), hinted = 0, bits = 0;
	uint32_t *hints = (uint32_t *)gpudx_node_hints(out), shift = hint_shift(n);
	const struct entries e = n->entries;

	out->shift = shift;
	starts[0] = 0;
	for (uint64_t i = 0; i < e.count; i++) {
		starts[i + 1] = starts[i] + size_of(e.parts[i]);
		bits |= starts[i + 1];
		while (hinted <= (starts[i + 1] - 1) >> shift)
			hints[hinted++] = (uint32_t)i;
	}
	hints[hinted++] = (uint32_t)(e.count - 1);
	if (hinted % 2)
		hints[hinted] = 0; /* equal forms are equal in every byte */
	image->bits |= bits;
}

static void write_node(struct image *image, const struct node *n, struct gpudx_node *out)
{
	const struct entries *e = &n->entries;

	*out = (struct gpudx_node){ n->kind, 0, n->size, e->count, n->stride, 0 };
	image->bits |= n->size | (uint64_t)n->stride;
	if (n->kind == GPUDX_NODE_LOOP || n->kind == GPUDX_NODE_LIST)
		out->child = distance(image, n, e->only);
	if (e->at)
		write_displacements(image, n, out);
	if (e->parts)
		write_starts(image, n, out);
	for (uint64_t i = 0; e->parts && n->kind == GPUDX_NODE_MIXED && i < e->count; i++)
		((int64_t *)gpudx_node_children(out))[i] = distance(image, n, e->parts[i]);
}

void graph_write(struct graph *g, part root, struct form *ret)
{
	struct node *first = NULL;
	struct image image = { g, &first, 0, 16 };
	char *bytes;

	place(&image, root);
	bytes = malloc(MAX(image.size, 1));
	if (!bytes)
		longjmp(g->out_of_memory, 1);
	for (const struct node *n = first; n; n = n->next_in_image)
		write_node(&image, n, (struct gpudx_node *)(bytes + n->image_offset));

	ret->image = bytes;
	ret->image_size = image.size;
	ret->root = ret->image;
	ret->word = (uint32_t)(image.bits & -image.bits);
}
