/* The data path of RMA queues for CPU code. These return a status, and store no error. */
#pragma once

#include "client/rma/rma.h"

int rma_host_call(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_rma_request r);
int rma_host_take(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_completion *ret);

/* The halves of a flush. The first returns a count of 1 and its slot's number, or a status. */
struct gpudx_span rma_host_mark(struct gpudx_queue *q, const struct gpudx_how *how);
int rma_host_await(struct gpudx_queue *q, const struct gpudx_how *how, uint32_t seq);
