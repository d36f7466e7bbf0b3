/* What the stress test's threads post, for any NIC. */
#pragma once

#include <gpudx/detail/raw_layout.h>
#include <gpudx/detail/sync.h>

/* Operations of a thread between two drains, each on a cell of its own. */
#define STRESS_ROUND 16U
#define STRESS_TABLE 65536U
#define STRESS_WRONG 1 /* a status: a cell did not hold what its operation should have left */

/* A thread goes on from here at the next launch. */
struct poster {
	uint32_t posted, checked;
	int32_t status;
	uint32_t error;
	uint64_t added; /* by this thread to `sum` */
	uint64_t sum;
};

/* The NIC reaches host memory at `address + nic_offset`, with `key`. */
struct stress_args {
	struct gpudx_raw_queue *queues;
	uint32_t queue_count;
	uint32_t neighbours; /* threads in a row that use one queue */
	uint32_t rounds;
	uint32_t deferred; /* of 4 operations */
	uint32_t bad_step; /* from 1: where thread 0 uses a wrong key */
	uint32_t key;
	bool has_adds;
	uint64_t nic_offset, route, timeout_ns;
	const uint32_t *stop;
	const uint64_t *table; /* stress_mix() of each index */
	uint64_t *cells;
	struct poster *posters;
};

GPUDX_INLINE uint64_t stress_mix(uint64_t x)
{
	x = (x + 1) * 0x9e3779b97f4a7c15;
	x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
	return x ^ x >> 32;
}
