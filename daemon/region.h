/* Memory that the daemon allocates for one tenant. It is freed, never reused. */
#pragma once

#include "daemon/tenant.h"

struct region {
	uint64_t id;
	struct tenant *tenant;
	struct list link;
	uint64_t serial; /* of the request that made it */
	bool gpu;
	uint64_t size;
	uint64_t charged;
	int fd;
	struct record record;
	struct kept kept_memory;
};

/* Checks the tenant's request, and charges for it. */
int region_new(struct tenant *tenant, struct region **ret, struct error *error);

/* In the thread pool. Call region_release() even if the first fails. */
int region_allocate(struct region *region, struct error *error);
void region_release(struct region *region);

/* Takes over `record`. */
int region_resume(struct tenant *tenant, uint64_t id, const Gpudx__State__Region *facts,
		  struct record *record, struct error *error);

void region_list(struct region *region);

/* After region_release(). */
void region_free(struct region *region);
