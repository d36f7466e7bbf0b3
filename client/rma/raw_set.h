/* Mapping a set of a NIC's queues for kernels. With the GPU's context current. */
#pragma once

#include <gpudx/detail/raw_layout.h>

#include "client/rma/rma.h"

struct area {
	void *host;
	size_t size;
	bool is_pinned;
	struct gpu_mapping on_gpu;
	uint64_t address; /* for kernels, or 0 */
};

struct set {
	uint32_t first, count; /* among the state's queues */
	struct error why_relayed;

	/* Once it is retired. */
	struct list link;
	struct cuda_event *last_use; /* NULL if that is unknown */

	size_t area_count;
	struct area areas[];
};

/* Maps what the daemon has described. Registers that it may relay are left out if need be. */
int set_map(struct gpudx_queue *q, uint32_t peer, const Gpudx__V1__RawSet *facts, struct set **ret,
	    struct error *error);

/* Fills in `count` zeroed queues. `bells` are the words that a relayed set rings. */
int set_describe(const struct set *set, const Gpudx__V1__RawSet *facts, uint64_t bells,
		 struct gpudx_raw_queue *queues, struct error *error);

/* Takes NULL. */
void set_free(const struct gpu *gpu, struct set *set);
