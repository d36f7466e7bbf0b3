/* From a form and a count to a layout. Every pack and unpack comes through here. */
#include "dataplane/types/form_graph.h"

bool form_needs_image(const struct form *form)
{
	const struct gpudx_node *n = form->root;

	if (!n)
		return false;
	/* The count may take a loop. */
	for (int i = 1; i < GPUDX_LAYOUT_LOOPS && n->kind == GPUDX_NODE_LOOP; i++)
		n = gpudx_node_at(n, n->child);
	return n->kind != GPUDX_NODE_BLOCK;
}

void form_layout(const struct form *form, uint64_t count, int64_t extent, char *origin,
		 struct gpudx_layout *ret)
{
	/* With absolute displacements the origin is NULL, which pointers may not be added to. */
	char *first = (char *)((uintptr_t)origin + (uintptr_t)form->first);
	const struct gpudx_node *n = form->root;
	struct gpudx_loop loops[GPUDX_LAYOUT_LOOPS];
	uint64_t bits = form->word, size = n ? count * n->size : 0;
	uint32_t depth = 0;

	if (!size || (n->kind == GPUDX_NODE_BLOCK && (count == 1 || extent == (int64_t)n->size))) {
		*ret = layout_of_bytes(first, size);
		return;
	}
	if (count > 1 && n->kind == GPUDX_NODE_LOOP && steps_to(n->count, n->stride, extent)) {
		loops[depth++] = (struct gpudx_loop){ count * n->count, n->stride };
		n = gpudx_node_at(n, n->child);
	} else if (count > 1) {
		loops[depth++] = (struct gpudx_loop){ count, extent };
		bits |= (uint64_t)extent;
	}
	for (; depth < GPUDX_LAYOUT_LOOPS && n->kind == GPUDX_NODE_LOOP;
	     n = gpudx_node_at(n, n->child))
		loops[depth++] = (struct gpudx_loop){ n->count, n->stride };

	*ret = (struct gpudx_layout){ .first = first,
				      .body = n->kind == GPUDX_NODE_BLOCK ? NULL : n,
				      .body_size = n->size,
				      .size = size,
				      .word = (uint32_t)(bits & -bits),
				      .loop_count = depth };
	for (uint32_t i = 0; i < depth; i++)
		ret->loops[i] = loops[depth - 1 - i];
}
