/* A lock that workers only ever try. They stand back while another thread waits for it. */
#pragma once

#include "common/patience.h"

/* All zeros is a free one. */
struct turn {
	bool taken;
	unsigned waiting;
};

static inline bool turn_take(struct turn *t)
{
	return !__atomic_load_n(&t->taken, __ATOMIC_RELAXED) &&
	       !__atomic_exchange_n(&t->taken, true, __ATOMIC_ACQUIRE);
}

static inline bool turn_try(struct turn *t)
{
	return !__atomic_load_n(&t->waiting, __ATOMIC_RELAXED) && turn_take(t);
}

static inline void turn_wait(struct turn *t)
{
	struct patience patience = { 0 };

	__atomic_fetch_add(&t->waiting, 1, __ATOMIC_RELAXED);
	while (!turn_take(t)) {
		patience_or_abort(&patience, "the holder of a NIC's queue");
		usleep(20);
	}
	__atomic_fetch_sub(&t->waiting, 1, __ATOMIC_RELAXED);
}

static inline void turn_end(struct turn *t)
{
	__atomic_store_n(&t->taken, false, __ATOMIC_RELEASE);
}
