/* A stream's frames: free, being filled, closed and in line, or on loan. */
#pragma once

#include <pthread.h>

#include "common/list.h"
#include "dataplane/frames/mover.h"

struct buffer {
	struct gpudx_frame frame;
	struct pool *pool;
	struct list link;
	uint64_t ticket;       /* the mover's, when the frame closed */
	void *fence;           /* the mover's */
	struct sighting first; /* the packet that opened it */
	uint8_t *mask;
	uint32_t part_sizes[]; /* by timestamp */
};

struct pool {
	struct mover *mover;
	struct gpudx_frame blank; /* what all frames share */
	char dtype[8];
	bool has_part_sizes;
	uint32_t limit;
	struct list spare, closed; /* the stream's own: no lock */
	uint32_t spares;
	uint64_t frames; /* closed so far */

	pthread_mutex_t lock; /* over the rest */
	struct list returned, fenced;
	uint32_t allocated;
	bool abandoned;
	uint32_t channel_ids[];
};

/* Takes over the mover, unless it returns NULL. Copies `blank` and what it points to. */
struct pool *pool_new(struct mover *mover, const struct gpudx_frame *blank, bool has_part_sizes,
		      uint32_t limit);

/* Frees all but the frames on loan, and the rest along with the last of those. Takes NULL. */
void pool_abandon(struct pool *pool);

bool pool_restock(struct pool *pool, uint32_t count);

/* Whether pool_take() will succeed `count` times. */
static inline bool pool_reserve(struct pool *pool, uint32_t count)
{
	return pool->spares >= count || pool_restock(pool, count);
}

struct buffer *pool_take(struct pool *pool);

/* Puts a frame in line, behind the moves that have been asked for so far. */
void pool_close(struct pool *pool, struct buffer *buffer);

/* The next frame in line if its moves have been made, or NULL. */
struct buffer *pool_lend(struct pool *pool);

/* Whether frames are on their way back, so that waiting will help. */
bool pool_expects_returns(struct pool *pool);

/* From any thread. If `fenced`, the frame is free once the mover says that its fence has passed. */
void pool_give_back(struct buffer *buffer, bool fenced);
