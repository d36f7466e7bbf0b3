/* A numbered flow of packets, as its two ends share it. Either end may be a kernel. */
#pragma once

#include <gpudx/detail/sync.h>

#define MAX_FLOWS 16
#define MAX_WARPS 1024
#define MAX_FLOW_PACKETS (1U << 31)

struct flow {
	uint32_t size;   /* of each packet: a multiple of 16 */
	uint32_t period; /* see flow_salt() */
	uint32_t window; /* packets that may be sent but not yet checked */
	uint32_t first;  /* the `seq` that packet 0 has in a GPU queue */

	uint32_t stop;  /* tells the writer to end */
	uint32_t wrong; /* 0, or 1 + the number of a packet that failed its check */
	int32_t status; /* of a kernel's failed wait */

	/* PCIe has no atomics, so each warp keeps its own counts. A CPU thread uses the first. */
	uint32_t checked[MAX_WARPS] __attribute__((aligned(128)));
	uint32_t sent[MAX_WARPS]; /* stored when the writer ends */
};

/*
 * The first 32-bit word of a packet is its number. The others depend on that number modulo
 * `period`, so that a CPU can send from a pool and only stamp the first.
 */
GPUDX_INLINE uint32_t flow_salt(uint32_t number, uint32_t period)
{
	return (number % period + 1) * 0x85ebca6bU;
}

GPUDX_INLINE uint32_t flow_word(uint32_t salt, uint32_t index)
{
	return salt + index * 0x9e3779b1U;
}
