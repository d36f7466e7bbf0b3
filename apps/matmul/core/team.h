/*
 * The server is written once, for a team of threads that handles one packet at a time: a block on
 * the GPU, a single thread on the CPU. Whoever includes this folder defines the functions declared
 * here.
 *
 * A function that takes a team is called by all its threads, with equal arguments. So it branches
 * only on the packet, on a pinned request's plan, and on what the leader has shared.
 */
#ifndef MATMUL_TEAM_H
#define MATMUL_TEAM_H

#include <string.h>

#include "atomic.h"
#include "state.h"

#ifdef __CUDA_ARCH__
#define TEAM_UNROLL _Pragma("unroll 16")
#else
#define TEAM_UNROLL
#endif

#define TEAM_BATCH 24U /* packets reserved at once */
#define TEAM_SEND_TIMEOUT GPUDX_SECOND

/* One a team. */
struct scratch {
	struct gpudx_packet in, out[TEAM_BATCH];
	uint32_t due[TABLE_SIZE / 32]; /* a bit for each request that a tick must visit */
};

/* One a thread; equal in all threads of a team but for `rank`. */
struct team {
	uint32_t rank, size;
	const struct server *server;
	struct scratch *scratch;
	uint8_t *stage; /* MATMUL_MAX_DATAGRAM bytes of fast memory, aligned to 16 */

	const uint8_t *packet; /* aligned to 16, and perhaps in `stage` */
	uint32_t bytes;        /* only the first MATMUL_MAX_DATAGRAM may be read */
	uint32_t window;       /* fair_window() when it came */
	uint64_t now;

	bool quick;  /* the last packet was answered at once, so the next is likely to be */
	bool spare;  /* scratch->out[0] was reserved ahead of need */
	int failure; /* the tx queue's final status */
};

TEAM_INLINE void team_sync(struct team *t);

/* Returns the leader's `value`, and synchronises. */
TEAM_INLINE uint64_t team_share(struct team *t, uint64_t value);

/* Returns 0 with `packet`, `bytes`, `window` and scratch->in set, or a status. Sets `now`. */
TEAM_INLINE int team_recv(struct team *t, uint64_t timeout_ns);

/* Synchronises, and gives back the packet and any spare. */
TEAM_INLINE void team_release(struct team *t);

/* Fills in 1 to `max` of scratch->out and returns how many, or a status. */
TEAM_INLINE int team_reserve(struct team *t, uint32_t max);

/* Synchronises and sends what was reserved: packets of `size` bytes, but for the last. */
TEAM_INLINE void team_send(struct team *t, uint32_t count, uint32_t size, uint32_t last_size,
			   const struct gpudx_address *peer);

/* These three do not synchronise. */
TEAM_INLINE void team_copy(struct team *t, void *to, const void *from, uint32_t bytes);

/* Deals `bytes` out to the reserved packets, `each` to a packet, after their native headers. */
TEAM_INLINE void team_scatter(struct team *t, const uint8_t *from, uint32_t bytes, uint32_t each);

TEAM_INLINE void team_multiply(struct team *t, const float *a, const float *b, float *c, uint32_t m,
			       uint32_t k, uint32_t n);

/* For one thread: tell the host thread that a job will come soon, or has. */
TEAM_INLINE void host_alert(const struct server *s, uint64_t now);
TEAM_INLINE void host_wake(const struct server *s);

/*
 * For one thread that has tried the table's lock in vain: waits a little. The holder waits for
 * nothing, so a long wait is a fault, and ends the server. On a GPU, the host thread sees to that.
 */
TEAM_INLINE void lock_pause(uint32_t tries);

/* For one thread: copy a header to or from memory that is aligned to 16, in the widest words. */
TEAM_INLINE void put_aligned(void *to, const void *from, size_t bytes);
TEAM_INLINE void get_aligned(void *to, const void *from, size_t bytes);

TEAM_INLINE bool leads(const struct team *t)
{
	return t->rank == 0;
}

TEAM_INLINE void tally(struct team *t, enum counter counter)
{
	if (leads(t))
		atom_add_relaxed64(&t->server->table->counters[counter], 1);
}

/* Returns how many packets were reserved; 0 drops the reply. */
TEAM_INLINE uint32_t reserve(struct team *t, uint32_t max)
{
	int n = team_reserve(t, max);

	if (n > 0)
		return (uint32_t)n;
	if (n != -ETIMEDOUT)
		t->failure = n;
	tally(t, COUNT_UNSENT);
	return 0;
}

/* team_multiply() for any team. Neighbours take neighbouring columns, and each four rows. */
TEAM_INLINE void multiply_together(struct team *t, const float *a, const float *b, float *c,
				   uint32_t m, uint32_t k, uint32_t n)
{
	/* With a thread for each element, only the length of its chain of steps counts. */
	if (m * n <= t->size) {
		const float *row = a + (size_t)(t->rank / n) * k, *column = b + t->rank % n;
		float sum = 0;

		if (t->rank >= m * n)
			return;
		TEAM_UNROLL
		for (uint32_t j = 0; j < k; j++)
			sum += row[j] * column[(size_t)j * n];
		c[t->rank] = sum;
		return;
	}
	for (uint32_t item = t->rank; item < (m + 3) / 4 * n; item += t->size) {
		uint32_t row = item / n * 4, column = item % n;
		float sums[4] = { 0, 0, 0, 0 };

		for (uint32_t j = 0; j < k; j++)
			for (uint32_t i = 0; i < 4; i++)
				sums[i] +=
					a[matmul_min(row + i, m - 1) * k + j] * b[j * n + column];
		for (uint32_t i = 0; i < 4; i++)
			if (row + i < m)
				c[(row + i) * n + column] = sums[i];
	}
}

#endif
