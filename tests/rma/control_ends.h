/* One end of a pair, for the tests of the control calls: a tenant, a queue and a region. */
#pragma once

#include <gpudx/rma.h>

#include "tests/harness/daemon.h"

#define END_BYTES 10000 /* not whole pages */
#define NO_PEER UINT32_MAX

#define RMA_OPTIONS(...)                                                                           \
	(&(struct gpudx_rma_options){ .size = sizeof(struct gpudx_rma_options), __VA_ARGS__ })

struct end {
	struct gpudx_tenant *tenant;
	struct gpudx_queue *q;
	struct gpudx_region *region;
	uint64_t *words;
	gpudx_place mine;
	uint32_t peer;
};

struct end end_open(const char *name, enum gpudx_memory queue, enum gpudx_memory region);
void end_close(struct end *e);

#define autoend __attribute__((cleanup(end_close)))

/* Sets both ends' `peer`. */
void ends_connect(struct end *a, struct end *b);

/* Returns the place at which `to` has the region of `from`. `ret_export` may be NULL. */
gpudx_place end_share(const struct end *from, const struct end *to, uint32_t rights,
		      gpudx_place *ret_export);

/* Puts a word, and flushes. */
int end_put(const struct end *e, gpudx_place to, uint64_t value);
