/* What an RMA queue has mapped: its own memory, and the regions that its threads can reach. */
#pragma once

#include "client/rma/rma.h"

/* Makes `q->rma`. Call rma_unmap() even if this fails. */
int rma_map(struct gpudx_queue *q, const Gpudx__V1__RmaLayout *layout, const struct wire_fds *fds,
	    struct error *error);

/* After a recovery. */
int rma_reset(struct gpudx_queue *q, struct error *error);

/* Whether this process has mapped the bytes of an import. The daemon may have revoked them. */
bool rma_has_mapped(const struct gpudx_queue *q, gpudx_place place, uint64_t size);

/* The rest need the tenant's `rma_lock`. */

void rma_unmap(struct gpudx_queue *q);

/* Enters an attachment in the mappings, if the queue's threads can reach it. */
int rma_reach_region(struct gpudx_queue *q, gpudx_place place, struct gpudx_region *region,
		     struct error *error);

/* Maps an import, and enters its address. The daemon turns the entry on. */
int rma_reach_import(struct gpudx_queue *q, uint32_t peer, const Gpudx__V1__RmaResult *import,
		     int fd, struct error *error);

/* These undo the last two, where they were done. */
void rma_forget_place(struct gpudx_queue *q, gpudx_place place);
void rma_forget_peer(struct gpudx_queue *q, uint32_t peer);
void rma_forget_region(struct gpudx_region *region);
