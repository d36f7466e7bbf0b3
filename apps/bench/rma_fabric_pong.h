/* A ping-pong of puts with signals, which CPU threads and kernels play alike. */
#pragma once

#include <gpudx/place.h>

/* Where things lie in each side's region. */
#define PONG_SIGNAL 0
#define PONG_INBOX 128
#define PONG_OUTBOX 256
#define PONG_BYTES 384

/* A ball is the round's number, with this bit in the last round. */
#define PONG_LAST (UINT64_C(1) << 63)

struct pong_side {
	struct gpudx_rma_descriptor q; /* for a kernel */
	char *data;
	gpudx_place mine, theirs;
	uint64_t rounds; /* so far, over all games */

	/* Of a game. Side 0 serves, and times it. */
	uint64_t took_ns;
	int status;
	uint32_t stale; /* balls that were not the round's */
};

#ifdef __cplusplus
extern "C" {
#endif

/* A block for each side. `sides` is from gpu_host_alloc(). */
void gpu_start_pong(struct pong_side *sides, uint64_t duration_ns);

#ifdef __cplusplus
}
#endif
