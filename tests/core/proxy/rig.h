/* The proxy between a tenant's ring code and a back end that aborts on anything out of bounds. */
#pragma once

#include <gpudx/detail/rma_ring.h>

#include "dataplane/rma/proxy.h"

#define RIG_CHANNELS 3
#define RIG_BYTES 100000
#define RIG_MOST_OPS 8192

enum rig_window {
	OURS,
	THEIRS,
	READ_ONLY,
	ANOTHERS, /* at a second peer */
	EXPORTED,
	FREE,
	OURS_HUGE, /* as large as a place allows */
	THEIRS_HUGE,
	RIG_WINDOWS,
};

#define PLACE(window)                                                                              \
	((uint64_t)(window) << GPUDX_PLACE_INDEX_SHIFT | UINT64_C(5) << GPUDX_PLACE_OFFSET_BITS)

struct started {
	struct rma_op op; /* `local` has the first bytes of an RMA_PUT_BYTES */
	rma_ticket ticket;
	bool has_ended;
};

extern struct rig {
	struct proxy proxy;
	struct gpudx_rma_descriptor q;

	unsigned room;     /* how many more operations the back end takes */
	bool ends_at_once; /* within post() */
	/* Called after each of the proxy's loads of a slot's word. */
	void (*meddle)(uint64_t *word);

	struct started started[RIG_MOST_OPS];
	unsigned count, rung,
		awaited; /* how many had started: in all, and at the last such ring() */
} rig;

/* Every counter is close to wrapping. */
void rig_start(uint32_t slot_bits);
void rig_stop(void);

void rig_end(unsigned number);
void rig_end_all(void);

/* Writes those words of a slot that have a bit in `words`. */
void rig_write(uint32_t channel, uint32_t seq, const struct gpudx_rma_slot *slot, unsigned words);
