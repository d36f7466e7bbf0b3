/* The GPU and the benchmarks' kernels. One kernel runs at a time, on a non-blocking stream. */
#pragma once

#include <stdlib.h>

#include "flow.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "bench.h"

/* Returns facts about the GPU, or NULL and why there is none. */
struct json_t *gpu_open(const char **why);

/* Fails the case if a kernel has crashed. */
void gpu_check(void);

/* Waits for the kernel, which has been told to end. */
void gpu_finish(void);

struct gpudx_descriptor gpu_descriptor(const struct gpudx_queue *q);

/* Zeroed, pinned and mapped. Neither call may be made while a kernel is resident. */
void *gpu_host_alloc(size_t size);
void gpu_host_free(void *memory);

static inline void *shared_alloc(size_t size)
{
	return ON_GPU ? gpu_host_alloc(size) : must_alloc(size);
}

static inline void shared_free(void *memory)
{
	if (ON_GPU)
		gpu_host_free(memory);
	else
		free(memory);
}

struct flow_launch {
	struct gpudx_descriptor queues[MAX_FLOWS];
	struct flow *flows[MAX_FLOWS];
	unsigned count;
	unsigned claim;
};

/* Skips one packet of each queue, then checks until the queues are stopped. */
void gpu_start_flow_reader(const struct flow_launch *launch);

/* Sends until flow->stop. */
void gpu_start_flow_writer(const struct flow_launch *launch);

/* Echoes until an empty packet comes. */
void gpu_start_echo(struct gpudx_descriptor rx, struct gpudx_descriptor tx);

#define BOUNCE_END UINT32_MAX

struct bounce_box {
	uint32_t request;
	uint64_t reply __attribute__((aligned(128)));
	uint32_t payload_in __attribute__((aligned(128)));
	uint32_t payload_out __attribute__((aligned(128)));
};

/* Answers each new request as a ring must, with a payload behind a flag, until BOUNCE_END. */
void gpu_start_bounce(struct bounce_box *box);

#ifdef __cplusplus
}
#endif
