/* From what a caller names to a side of a move: checked, and found in memory. */
#pragma once

#include "client/types/type.h"

/* Checks everything about a view, and gives its layout for the CPU. */
int view_check(const struct gpudx_view *view, struct gpudx_layout *ret);

/* The GPU of one call. Start with zeros: it is looked for only when a type has one. */
struct visit {
	struct cuda_context *context;
	bool has_entered;
};

int visit_start(struct visit *visit);

static inline void visit_end(const struct visit *visit)
{
	if (visit->has_entered)
		gpu_leave();
}

/* Makes a side with the CPU's layout into one for kernels. `type` is NULL for packed bytes. */
int side_for_kernels(struct side *side, const struct gpudx_type *type, const struct visit *visit,
		     const struct pointer_facts *facts);

/* For a type that no GPU knows: an error is better than a fault. */
int refuse_gpu_memory(const void *pointer);
