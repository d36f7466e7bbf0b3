/*
 * Pools for a hardware queue that one thread drives at a time. Each is a plain stack, with neither
 * locks nor caches, so its owner knows exactly which mbufs the NIC has.
 */
#pragma once

#include <rte_mbuf.h>

#include "common/error.h"

struct stack {
	unsigned count;
	void *mbufs[];
};

struct pool {
	struct rte_mempool *mempool;
	struct stack *stack;
	char *first; /* of bare mbufs, which lie 2^shift bytes apart */
	unsigned shift;
};

/* Ordinary mbufs with `room` bytes behind the headroom. They start on the stack. */
int pool_of_headers(struct pool *p, unsigned count, uint16_t room, int node, struct error *error);

/*
 * Mbufs with no buffers, outside DPDK's heap so that a large ring cannot use that up. The stack
 * starts empty. With a `room`, it is a pinned external pool, for pool_attach() to complete.
 */
int pool_of_bare_mbufs(struct pool *p, unsigned count, uint16_t room, struct error *error);
void pool_attach(const struct pool *p, uint32_t index, void *buffer);

/* Takes a zeroed pool too. */
void pool_destroy(struct pool *p);

static inline struct rte_mbuf *pool_mbuf(const struct pool *p, uint32_t index)
{
	return (struct rte_mbuf *)(p->first + ((size_t)index << p->shift));
}

static inline uint32_t pool_index(const struct pool *p, const struct rte_mbuf *m)
{
	return (uint32_t)((size_t)((const char *)m - p->first) >> p->shift);
}

static inline void pool_push(const struct pool *p, struct rte_mbuf *m)
{
	p->stack->mbufs[p->stack->count++] = m;
}

static inline void pool_push_all(const struct pool *p, const uint32_t *indices, uint32_t count)
{
	const struct pool copy = *p;
	void **top = p->stack->mbufs + p->stack->count;

	for (uint32_t i = 0; i < count; i++)
		top[i] = pool_mbuf(&copy, indices[i]);
	p->stack->count += count;
}

static inline struct rte_mbuf *pool_pop(const struct pool *p)
{
	return p->stack->mbufs[--p->stack->count];
}
