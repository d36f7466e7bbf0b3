/*
 * systemd's descriptor store, which holds things open while no daemon runs. Each descriptor's name
 * is a kind and an id. With no store, putting and forgetting do nothing.
 */
#pragma once

#include "common/error.h"

enum kept_kind {
	KEPT_DAEMON = 's', /* a record */
	KEPT_LISTENER = 'l',
	KEPT_TENANT = 't', /* a record */
	KEPT_CONNECTION = 'c',
	KEPT_REGION = 'r', /* a record */
	KEPT_MEMORY = 'g',
	KEPT_QUEUE = 'q', /* a record */
	KEPT_RING = 'm',
	KEPT_BELL = 'b',
	KEPT_DRIVER = 'd',
};

/* A place in the store; all zeros if there is none. */
struct kept {
	enum kept_kind kind;
	uint64_t id;
};

/* Reads the environment, and gathers what was passed in. */
int fdstore_init(struct error *error);

/* How many descriptors the store takes; 0 if there is none. */
uint64_t fdstore_capacity(void);

static inline bool fdstore_enabled(void)
{
	return fdstore_capacity() > 0;
}

/* These three may block, and may run in any thread. */
int fdstore_put(struct kept *kept, enum kept_kind kind, uint64_t id, int fd, struct error *error);
void fdstore_forget(struct kept *kept);
void fdstore_settle(void); /* waits until forgotten descriptors are closed, and their ports free */

/* The rest are for start-up. These return a descriptor that the caller then owns, or -1. */
int fdstore_take(struct kept *kept, enum kept_kind kind, uint64_t id);
int fdstore_take_activated(void);

/* The least id of that kind above `after` that has not been taken, or 0. */
uint64_t fdstore_next(enum kept_kind kind, uint64_t after);

/* Closes and forgets all that nobody took. */
void fdstore_sweep(void);
