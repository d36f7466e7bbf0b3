/* Memory that the daemon allocates for one tenant. It is freed, never reused. */
#pragma once

#include "common/error.h"
#include "common/list.h"
#include "proto/gpudx.pb-c.h"

struct region {
	uint64_t id;
	struct list link;
	bool gpu;
	uint64_t size;
	int fd;
};

/* These block, so they run in the thread pool. */
int region_create(const Gpudx__V1__CreateRegion *request, struct region **ret, struct error *error);
void region_free(struct region *region);
