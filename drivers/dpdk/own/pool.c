#include "drivers/dpdk/own/pool.h"

#include <pthread.h>
#include <rte_errno.h>
#include <stdio.h>

#include "drivers/dpdk/eal.h"

#define OPS "gpudx_stack"
/* With its mempool header, a bare mbuf takes a power of two. */
#define BARE_BYTES ((size_t)4 * RTE_CACHE_LINE_SIZE)

static int stack_make(struct rte_mempool *mp)
{
	mp->pool_data = calloc(1, sizeof(struct stack) + mp->size * sizeof(void *));
	return mp->pool_data ? 0 : -ENOMEM;
}

static void stack_free(struct rte_mempool *mp)
{
	free(mp->pool_data);
}

static int stack_put(struct rte_mempool *mp, void *const *mbufs, unsigned count)
{
	struct stack *s = mp->pool_data;

	for (unsigned i = 0; i < count; i++)
		s->mbufs[s->count + i] = mbufs[i];
	s->count += count;
	return 0;
}

static int stack_get(struct rte_mempool *mp, void **mbufs, unsigned count)
{
	struct stack *s = mp->pool_data;
	unsigned top = s->count;

	if (count > top)
		return -ENOBUFS;
	for (unsigned i = 0; i < count; i++)
		mbufs[i] = s->mbufs[top - 1 - i];
	s->count = top - count;
	return 0;
}

static unsigned stack_count(const struct rte_mempool *mp)
{
	return ((const struct stack *)mp->pool_data)->count;
}

static void register_ops(void)
{
	static const struct rte_mempool_ops ops = { .name = OPS,
						    .alloc = stack_make,
						    .free = stack_free,
						    .enqueue = stack_put,
						    .dequeue = stack_get,
						    .get_count = stack_count };

	rte_mempool_register_ops(&ops);
}

static void begin(char name[RTE_MEMPOOL_NAMESIZE])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static unsigned serial;

	eal_forget();
	pthread_once(&once, register_ops);
	snprintf(name, RTE_MEMPOOL_NAMESIZE, "own%u",
		 __atomic_fetch_add(&serial, 1, __ATOMIC_RELAXED));
}

int pool_of_headers(struct pool *p, unsigned count, uint16_t room, int node, struct error *error)
{
	char name[RTE_MEMPOOL_NAMESIZE];

	begin(name);
	p->mempool = rte_pktmbuf_pool_create_by_ops(name, count, 0, 0, RTE_PKTMBUF_HEADROOM + room,
						    node, OPS);
	if (!p->mempool)
		return eal_fail(error, EOPNOTSUPP, "DPDK has no memory for %u headers", count);
	p->stack = p->mempool->pool_data;
	return 0;
}

static void free_chunk(struct rte_mempool_memhdr *chunk, void *memory)
{
	(void)chunk;
	free(memory);
}

static int populate(struct pool *p, unsigned count)
{
	size_t size = count * BARE_BYTES;
	char *memory = aligned_alloc(BARE_BYTES, size);
	int r = memory ? rte_mempool_populate_iova(p->mempool, memory, (uintptr_t)memory, size,
						   free_chunk, memory)
		       : -ENOMEM;

	if (r <= 0) {
		free(memory);
		return -ENOMEM;
	}
	p->first = memory + p->mempool->header_size;
	p->shift = (unsigned)__builtin_ctz(BARE_BYTES);
	p->stack = p->mempool->pool_data;
	p->stack->count = 0;
	return r == (int)count && !p->mempool->trailer_size ? 0 : -EINVAL;
}

int pool_of_bare_mbufs(struct pool *p, unsigned count, uint16_t room, struct error *error)
{
	struct rte_pktmbuf_pool_private about = { .mbuf_data_room_size = room,
						  .flags = room ? RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF
								: 0 };
	char name[RTE_MEMPOOL_NAMESIZE];

	begin(name);
	p->mempool = rte_mempool_create_empty(
		name, count, BARE_BYTES - RTE_CACHE_LINE_SIZE, 0, sizeof(about), SOCKET_ID_ANY,
		RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG);
	if (p->mempool)
		rte_pktmbuf_pool_init(p->mempool, &about);
	if (!p->mempool || rte_mempool_set_ops_byname(p->mempool, OPS, NULL) < 0 ||
	    populate(p, count) < 0)
		return eal_fail(error, EOPNOTSUPP, "DPDK cannot make a pool of %u mbufs", count);

	for (unsigned i = 0; i < count; i++) {
		struct rte_mbuf *m = memset(pool_mbuf(p, i), 0, sizeof(*m));

		m->pool = p->mempool;
		m->nb_segs = 1;
		m->buf_len = room;
		m->port = RTE_MBUF_PORT_INVALID;
		rte_mbuf_refcnt_set(m, 1);
	}
	return 0;
}

void pool_attach(const struct pool *p, uint32_t index, void *buffer)
{
	struct rte_mbuf *m = pool_mbuf(p, index);

	m->buf_addr = buffer;
	rte_mbuf_iova_set(m, (uintptr_t)buffer);
	m->ol_flags = RTE_MBUF_F_EXTERNAL;
	/* Nothing clones these, so the count stays 1 and no callback is ever due. */
	m->shinfo = memset(m + 1, 0, sizeof(*m->shinfo));
	rte_mbuf_ext_refcnt_set(m->shinfo, 1);
}

void pool_destroy(struct pool *p)
{
	rte_mempool_free(p->mempool);
	p->mempool = NULL;
}
