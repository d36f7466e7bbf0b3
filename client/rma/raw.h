/*
 * A queue's raw queues. These do nothing for a queue that has none. A set that cannot be mapped is
 * no failure: the proxy carries its operations, and the path says why.
 */
#pragma once

#include "client/rma/rma.h"

/* After rma_map(). */
int raw_open(struct gpudx_queue *q);

/* These three need the tenant's `rma_lock`, and come after the daemon's part. */
int raw_connect(struct gpudx_queue *q, uint32_t peer);
void raw_disconnect(struct gpudx_queue *q, uint32_t peer);
void raw_close(struct gpudx_queue *q);

/* Waits for all raw queues, with a kernel, and forgets their errors. -EAGAIN if operations are
 * left. */
int raw_settle(struct gpudx_queue *q, uint64_t timeout_ns, struct error *error);
