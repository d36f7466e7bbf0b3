/* What the direct benchmark's cases share with its kernels. */
#pragma once

#include <gpudx/detail/raw_layout.h>
#include <gpudx/rma.h>

#include "gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

#define DIRECT_MOST_QUEUES 128
#define DIRECT_MOST_THREADS 512
#define DIRECT_PUT_BYTES 64U

/* Every WQE puts from an offset of one made-up window to the same offset of another. */
#define DIRECT_WINDOW_BYTES (UINT64_C(1) << 30)
#define DIRECT_LOCAL UINT64_C(0x7f1100000000)
#define DIRECT_REMOTE UINT64_C(0x7e2200000000)
#define DIRECT_LOCAL_KEY 0x112233U
#define DIRECT_REMOTE_KEY 0x445566U
#define DIRECT_ROUTE UINT64_C(0x778899aa00bb00cc)

enum direct_nic {
	DIRECT_MLX5,
	DIRECT_EFA,
};

enum direct_method {
	DIRECT_POST,   /* the NIC's own header */
	DIRECT_PUT,    /* gpudx::put(), which looks both places up first */
	DIRECT_LOCKED, /* the baseline */
	DIRECT_STORES, /* the floor: nobody reads them */
	DIRECT_FENCED, /* the same, and a ring with its fences */
};

/* The baseline's state for a queue. */
struct direct_lock {
	uint64_t reserved __attribute__((aligned(128)));
	uint64_t ready __attribute__((aligned(128)));
	uint64_t rung __attribute__((aligned(128)));
	uint64_t is_held;
};

struct direct_totals {
	uint64_t posted, posted_sum; /* of offsets */
	uint64_t seen, seen_sum, wrong;
	int32_t status;
	uint64_t finished __attribute__((aligned(128))); /* warps */
};

struct direct_run {
	struct gpudx_raw_queue *queues;
	struct direct_lock *locks;
	struct direct_totals *totals;
	struct gpudx_rma_descriptor descriptor; /* with a channel for each queue */
	gpudx_place local, remote;
	uint32_t queue_count, blocks, threads;
	uint32_t warps, lanes; /* of each block and warp, that post */
	uint32_t batch;        /* the baseline rings at least this often */
	bool defer;
	uint64_t run_ns, timeout_ns;
};

/* Runs posters and the NIC's stand-in in one grid, to their end. Returns the seconds taken. */
double gpu_run_direct(enum direct_nic nic, enum direct_method method, const struct direct_run *run);

/* Of a kernel that posts once, and does nothing else. */
int gpu_direct_registers(enum direct_nic nic, enum direct_method method);

/* Thread i of a grid puts the i-th DIRECT_PUT_BYTES, again and again, and then flushes. */
struct direct_puts {
	struct gpudx_rma_descriptor q;
	gpudx_place local, remote;
	uint32_t blocks, threads;
	bool flushes_each;
	uint64_t run_ns, timeout_ns;
	struct direct_totals *totals;
};

double gpu_run_puts(const struct direct_puts *puts);

/* direct_rings.c */
void direct_rate(enum direct_nic nic, unsigned queues, double target);
void direct_single(enum direct_nic nic);

/* direct_device.c */
void direct_device(const void *arg);

#ifdef __cplusplus
}
#endif
