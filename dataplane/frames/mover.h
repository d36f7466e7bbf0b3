/*
 * The processor that holds frames and writes payloads into them: the CPU at once, or a GPU later.
 */
#pragma once

#include "common/error.h"
#include "dataplane/frames/grid.h"

struct mover;

/*
 * Payload bytes. A GPU reads them in place if they last until the ticket is done, or else a copy.
 */
struct payload {
	const uint8_t *host;
	const uint8_t *lasting; /* as the mover addresses it, or NULL */
};

struct mover_ops {
	int (*prepare)(struct mover *mover, const struct geometry *geometry,
		       const struct grid *grid, enum gpudx_sample type, struct error *error);
	/*
	 * Converts `size` bytes; with no payload, writes as many zeros. Moves may run in any order.
	 */
	void (*move)(struct mover *mover, uint8_t *to, struct payload from, uint32_t size);

	/* The rest may be called from any thread. */
	void *(*alloc)(struct mover *mover, size_t size);
	void (*free)(struct mover *mover, void *data, void *fence);
	/* Whether the work that a frame's fence waits for is over. */
	bool (*passed)(struct mover *mover, void *fence);
	void (*destroy)(struct mover *mover);
};

struct mover {
	const struct mover_ops *ops;
	int device;      /* -1 for the host */
	uint64_t ticket; /* covers every move so far */
	uint64_t done;   /* the highest ticket whose moves have all been made */
};

/* Returns NULL if memory is short. */
struct mover *host_mover_new(void);
