/*
 * Waking the other side of a ring. A sleeper raises its flag in the ring's header, looks at the
 * ring once more, and waits on a socket; whoever then makes progress clears the flag and sends a
 * byte. The two fences ensure that at least one of them sees the other.
 *
 * It is a socket because an eventfd shares O_NONBLOCK with the tenant, who could then block us.
 */
#pragma once

#include <sys/socket.h>

#include "common/util.h"

static inline void bell_fence(void)
{
#ifdef __SANITIZE_THREAD__
	/* The sanitizer refuses fences; any atomic exchange is one where it runs. */
	int scratch;

	__atomic_exchange_n(&scratch, 0, __ATOMIC_SEQ_CST);
#else
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

static inline void bell_arm(uint32_t *asleep)
{
	__atomic_store_n(asleep, 1, __ATOMIC_RELAXED);
	bell_fence();
}

static inline void bell_ring(uint32_t *asleep, int bell)
{
	bell_fence();
	if (!__atomic_load_n(asleep, __ATOMIC_RELAXED) ||
	    !__atomic_exchange_n(asleep, 0, __ATOMIC_RELAXED))
		return;
	/* If this fails, either bytes are waiting already or nobody is left to wake. */
	send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static inline void bell_drain(int bell)
{
	char bytes[256];

	recv(bell, bytes, sizeof(bytes), MSG_DONTWAIT);
}
