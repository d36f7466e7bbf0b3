/* The data path of RMA queues for CPU code. These return a status, and store no error. */
#pragma once

#include "client/rma/rma.h"

int rma_host_call(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_rma_request r);
int rma_host_take(struct gpudx_queue *q, const struct gpudx_how *how, struct gpudx_completion *ret);
