/* A type's handle: its map, and what commits have made of it. */
#pragma once

#include <gpudx/types.h>

#include "client/client.h"
#include "client/types/launch.h"
#include "client/types/map.h"

struct commitment {
	struct gpu gpu;
	uint64_t context_id; /* a context's address can come again after a reset */
	struct plan *plan;
	struct commitment *next;
};

/* Commits add to it under the lock, and publish with a release. Users take no lock. */
struct gpudx_type {
	struct map map;
	unsigned depth; /* 0 for a primitive */

	pthread_mutex_t lock;
	atomic_bool has_form;
	struct form form;
	_Atomic(struct commitment *) commitments; /* newest first */
};

/* Checks a constructor's child, and raises `*depth` to that of its parent. */
int type_check_child(const char *constructor, const struct gpudx_type *of, unsigned *depth);

int type_check_count(const char *constructor, const char *name, int64_t count);

/* Takes over the map, and reports its trouble. */
int type_create(const char *constructor, struct map *map, unsigned depth, struct gpudx_type **ret);

/* NULL if the type is not committed for that context. */
static inline const struct commitment *type_commitment(const struct gpudx_type *type,
						       const struct cuda_context *context)
{
	const struct commitment *c = atomic_load_explicit(&type->commitments, memory_order_acquire);

	while (c && c->gpu.context != context)
		c = c->next;
	return c;
}

/* Whether this process has committed any type for a GPU, so that the driver is there to ask. */
bool types_use_gpu(void);

static inline bool type_knows_a_gpu(const struct gpudx_type *type)
{
	return atomic_load_explicit(&type->commitments, memory_order_acquire) && types_use_gpu();
}
