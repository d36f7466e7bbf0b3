/* Memory for a NIC's rings. Only a driver knows how much it needs, so its job does the charging. */
#include <sys/mman.h>

#include "common/shm.h"
#include "daemon/rma/rma.h"
#include "daemon/user.h"

struct ring_memory {
	struct memory memory;
	int fd;
	enum rule rule;
	uint64_t charged;
};

/* Charged before it is judged, so that two jobs of one user cannot both take the last of it. */
static int charge(const struct rma *rma, struct ring_memory *m, uint64_t size, struct error *error)
{
	struct tenant *t = rma->queue->tenant;

	tenant_charge(t, m->rule, (int64_t)size);
	m->charged = size;
	return policy_check_quota(&rma->policy, m->rule, t->user->used[m->rule] - size, size,
				  error);
}

static int allocate_on_gpu(const struct rma *rma, struct ring_memory *m, uint64_t size,
			   struct error *error)
{
	if (!rma->queue->task.silent)
		return fail(error, EOPNOTSUPP, "the queue has no GPU");
	m->fd = gpu_allocate(&rma->gpu_uuid, &size, error);
	if (m->fd < 0 || gpu_map(&rma->gpu_uuid, m->fd, size, &m->memory, error) < 0)
		return error_result(error);
	return gpu_clear(&m->memory, error);
}

static int allocate_on_host(struct ring_memory *m, uint64_t size, struct error *error)
{
	void *host;

	m->fd = shm_create("gpudx-raw", size, error);
	if (m->fd < 0 || shm_map(m->fd, size, &host, error) < 0)
		return error_result(error);
	m->memory = (struct memory){ .size = size, .host = host };
	return shm_populate(host, size, error);
}

static void release(struct rma_queue *q, struct memory *memory)
{
	struct ring_memory *m;

	if (!memory)
		return;
	m = CONTAINER_OF(memory, struct ring_memory, memory);
	if (memory->host)
		munmap(memory->host, memory->size);
	else if (memory->gpu)
		gpu_unmap(memory);
	close_fd(&m->fd);
	tenant_charge(CONTAINER_OF(q, struct rma, core)->queue->tenant, m->rule,
		      -(int64_t)m->charged);
	free(m);
}

static int allocate(struct rma_queue *q, uint64_t size, bool on_gpu, struct memory **ret,
		    struct error *error)
{
	const struct rma *rma = CONTAINER_OF(q, struct rma, core);
	struct ring_memory *m = malloc(sizeof(*m));
	int r;

	if (!m)
		return fail(error, ENOMEM, "the daemon is out of memory");
	*m = (struct ring_memory){ .fd = -1, .rule = on_gpu ? RULE_GPU_MEMORY : RULE_HOST_MEMORY };
	size = round_up(size, on_gpu ? USUAL_GPU_PAGE : (uint64_t)getpagesize());
	r = charge(rma, m, size, error);
	if (r == 0)
		r = on_gpu ? allocate_on_gpu(rma, m, size, error)
			   : allocate_on_host(m, size, error);
	if (r < 0) {
		release(q, &m->memory);
		return r;
	}
	*ret = &m->memory;
	return 0;
}

const struct raw_allocator raw_allocator = { allocate, release };

int raw_area_fd(const struct raw_area *area)
{
	return area->memory ? CONTAINER_OF(area->memory, const struct ring_memory, memory)->fd
			    : area->fd;
}
