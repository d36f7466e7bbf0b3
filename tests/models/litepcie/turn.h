#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* A mutex that a busy board_run() cannot keep from a register access. */
struct turn {
	pthread_mutex_t mutex;
	atomic_uint waiters;
};

static inline void turn_init(struct turn *turn)
{
	turn->mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

static inline void turn_take(struct turn *turn)
{
	unsigned tries = 4000; /* a turn is short, and waking from a sleep would bound the rate */

	turn->waiters++;
	while (tries && pthread_mutex_trylock(&turn->mutex) != 0)
		tries--;
	if (!tries)
		pthread_mutex_lock(&turn->mutex);
	turn->waiters--;
}

static inline bool turn_try(struct turn *turn)
{
	return !turn->waiters && pthread_mutex_trylock(&turn->mutex) == 0;
}

static inline void turn_end(struct turn *turn)
{
	pthread_mutex_unlock(&turn->mutex);
}
