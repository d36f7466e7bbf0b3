/* Memory that the daemon allocates for one tenant. It is freed, never reused. */
#pragma once

#include "common/cuda.h"
#include "daemon/tenant.h"
#include "drivers/rma/rma.h"

struct region {
	uint64_t id;
	struct tenant *tenant;
	struct list link;
	uint64_t serial; /* of the request that made it */
	bool gpu;
	struct cuda_uuid uuid;
	uint64_t size;
	uint64_t charged;
	int fd;
	struct record record;
	struct kept kept_memory;

	struct list attachments; /* to RMA queues */
	struct memory memory;    /* zeros unless it has any */
};

/* Checks the tenant's request, and charges for it. */
int region_new(struct tenant *tenant, struct region **ret, struct error *error);

/* In the thread pool. Call region_release() even if the first fails. */
int region_allocate(struct region *region, struct error *error);
void region_release(struct region *region);

/* In the thread pool, around its attachments. */
int region_map(struct region *region, struct error *error);
void region_unmap_if_unused(struct region *region);

/* NULL, with an error, if the tenant has none of that id. */
struct region *region_find(struct tenant *tenant, uint64_t id, struct error *error);

/* Takes over `record`. */
int region_resume(struct tenant *tenant, uint64_t id, const Gpudx__State__Region *facts,
		  struct record *record, struct error *error);

void region_list(struct region *region);

/* After region_release(). */
void region_free(struct region *region);
