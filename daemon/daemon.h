/* The daemon's state. It belongs to the control thread, which runs the libuv loop. */
#pragma once

#include <uv.h>

#include "common/list.h"
#include "drivers/driver.h"

#define MAX_WORKERS 256
#define MAX_DEVICES 64

struct worker_slot {
	struct worker *worker;
	unsigned queues;
};

struct device_slot {
	struct device device;
	unsigned queues;
	struct list closing;       /* queues between queue_unlist() and queue_free() */
	struct counters closed[2]; /* of the queues that are gone, by direction */
};

struct daemon {
	uv_loop_t loop;
	uint64_t started; /* on gpudx_now() */
	struct listener *listener;
	struct metrics *metrics;

	struct worker_slot workers[MAX_WORKERS];
	unsigned worker_count;
	struct device_slot devices[MAX_DEVICES];
	unsigned device_count;

	struct list connections;
	struct list tenants; /* the connections that said hello; by id */
	struct list queues;  /* by id */
	uint64_t last_tenant, last_queue, last_region;
	unsigned connection_count;
};

/* What a tenant, or all of them, hold. */
struct usage {
	uint64_t queues, regions;
	uint64_t host_bytes, gpu_bytes;
};
