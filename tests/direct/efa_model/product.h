/* The calls of <gpudx/detail/efa.cuh>, made by one thread of a kernel that runs on the CPU. */
#pragma once

#include <gpudx/detail/raw_layout.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Defers all but the last. */
int product_post(struct gpudx_raw_queue *q, unsigned version,
		 const struct gpudx_raw_request *requests, unsigned count);
int product_drain(struct gpudx_raw_queue *q, unsigned version);

#ifdef __cplusplus
}
#endif
