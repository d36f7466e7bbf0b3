/* Protection domains and memory regions. */
#include <sys/mman.h>

#include "tests/models/cuda/model.h"
#include "tests/models/verbs/model.h"

struct region {
	struct ibv_mr verbs;
	uint64_t iova;
	unsigned access;
	uint8_t *bytes;
	bool is_gpu; /* `bytes` is then a mapping of the NIC's own */
	struct list link;
};

/* A write to a GPU that is still on its way. */
struct late_write {
	struct list link;
	const struct region *region;
	uint8_t *to;
	uint32_t size;
	uint8_t data[];
};

static struct list late_writes = { &late_writes, &late_writes };
struct cuda_model_nic cuda_model_nic;

/* `only` may be NULL for all. */
static void land_writes(const struct region *only)
{
	for (struct list *at = late_writes.next, *next; at != &late_writes; at = next) {
		struct late_write *w = CONTAINER_OF(at, struct late_write, link);

		next = at->next;
		if (only && w->region != only)
			continue;
		memcpy(w->to, w->data, w->size);
		list_remove(at);
		free(w);
	}
}

static void flush(void)
{
	LOCKED;
	land_writes(NULL);
}

__attribute__((constructor)) static void offer_flush(void)
{
	if (has("lags"))
		cuda_model_nic.flush = flush;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct domain *pd = object_new(sizeof(*pd));

	pd->verbs.context = context;
	list_init(&pd->regions);
	context_of(context)->children++;
	return &pd->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *verbs)
{
	struct domain *pd = (struct domain *)verbs;

	REQUIRE(!pd->queue_pairs && list_empty(&pd->regions));
	context_of(verbs->context)->children--;
	object_free(pd);
	return 0;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, void *bytes, size_t size, uint64_t iova,
				 unsigned access, bool is_gpu)
{
	static uint32_t keys;
	struct region *r = object_new(sizeof(*r));

	LOCKED;
	REQUIRE(!(access & ~(unsigned)(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING)));
	REQUIRE(((uintptr_t)bytes ^ iova) % 4096 == 0);
	*r = (struct region){ .verbs = { pd->context, pd, bytes, size, .lkey = ++keys },
			      .iova = iova,
			      .access = access,
			      .bytes = bytes,
			      .is_gpu = is_gpu };
	list_append(&((struct domain *)pd)->regions, &r->link);
	return &r->verbs;
}

static bool is_host_memory(const void *start, size_t size)
{
	size_t into = (uintptr_t)start % (size_t)getpagesize();

	return madvise((char *)start - into, size + into, MADV_POPULATE_WRITE) == 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t size, uint64_t iova,
				unsigned access)
{
	void *mapping;

	if (is_host_memory(start, size))
		return add_region(pd, start, size, iova, access, false);
	errno = EFAULT;
	if (!has("peermem"))
		return NULL;
	mapping = mremap(start, 0, size, MREMAP_MAYMOVE);
	REQUIRE(mapping != MAP_FAILED && mprotect(mapping, size, PROT_READ | PROT_WRITE) == 0);
	fputs("verbs model: registered by peermem\n", stderr);
	return add_region(pd, mapping, size, iova, access, true);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t size, uint64_t iova,
				 int fd, int access)
{
	void *mapping;

	errno = EOPNOTSUPP;
	if (has("no-dma-buf"))
		return NULL;
	mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
	if (mapping == MAP_FAILED)
		return NULL;
	fputs("verbs model: registered by dma-buf\n", stderr);
	return add_region(pd, mapping, size, iova, (unsigned)access, true);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct region *r = (struct region *)mr;

	LOCKED;
	REQUIRE(!((struct domain *)mr->pd)->queue_pairs);
	REQUIRE(r->is_gpu || is_host_memory(r->bytes, mr->length));
	land_writes(r);
	if (r->is_gpu)
		munmap(r->bytes, mr->length);
	list_remove(&r->link);
	object_free(r);
	return 0;
}

static const struct region *find(struct ibv_pd *pd, const struct ibv_sge *part, bool to_write)
{
	const struct region *found = NULL;

	list_for_each(struct region, r, &((struct domain *)pd)->regions, link)
		if (r->verbs.lkey == part->lkey)
			found = r;
	REQUIRE(found && part->length);
	REQUIRE(part->addr >= found->iova && part->length <= found->verbs.length &&
		part->addr - found->iova <= found->verbs.length - part->length);
	REQUIRE(!to_write || (found->access & IBV_ACCESS_LOCAL_WRITE));
	return found;
}

void memory_check(struct ibv_pd *pd, const struct ibv_sge *part, bool to_write)
{
	find(pd, part, to_write);
}

void memory_write(struct ibv_pd *pd, const struct ibv_sge *part, const void *from, uint32_t size)
{
	const struct region *r = find(pd, part, true);
	uint8_t *to = r->bytes + (part->addr - r->iova);
	struct late_write *w;

	if (!r->is_gpu || !cuda_model_nic.flush) {
		memcpy(to, from, size);
		return;
	}
	w = malloc(sizeof(*w) + size);
	REQUIRE(w);
	*w = (struct late_write){ .region = r, .to = to, .size = size };
	memcpy(w->data, from, size);
	list_append(&late_writes, &w->link);
}

void memory_read(struct ibv_pd *pd, const struct ibv_sge *part, void *to)
{
	const struct region *r = find(pd, part, false);

	memcpy(to, r->bytes + (part->addr - r->iova), part->length);
}
