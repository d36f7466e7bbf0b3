#include "drivers/verbs/memory.h"

#include <sys/random.h>
#include <sys/resource.h>

/* The low bits stay the memory's own, or the NIC could not map it in large pages. */
#define RANDOM_BITS ((UINT64_C(1) << 62) - 2 * MiB)
#define FEWER_RANDOM_BITS ((UINT64_C(1) << 46) - 2 * MiB)

#define MOST_WINDOW_BYTES (UINT64_C(1) << 31) /* that mlx5 binds; no query tells */

static int pick_address(const struct verbs_port *port, uint64_t start, uint64_t *ret,
			struct error *error)
{
	uint64_t random;

	if (getrandom(&random, sizeof(random), 0) < 0)
		return fail_errno(error, "getrandom");
	*ret = (random & (port->has_short_addresses ? FEWER_RANDOM_BITS : RANDOM_BITS)) |
	       start % (2 * MiB);
	return 0;
}

static int refused(const struct verbs_port *port, uint64_t size, struct error *error)
{
	struct rlimit limit;

	if (errno == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
	    limit.rlim_cur != RLIM_INFINITY)
		return fail(error, ENOMEM,
			    "%s cannot pin %ju more bytes: the daemon may lock only %ju in all; "
			    "see 'ulimit -l'",
			    verbs_port_name(port), (uintmax_t)size, (uintmax_t)limit.rlim_cur);
	return fail_errno(error, "%s cannot register %ju bytes", verbs_port_name(port),
			  (uintmax_t)size);
}

int verbs_register(const struct verbs_port *port, void *start, uint64_t size, unsigned access,
		   struct registration *ret, struct error *error)
{
	if (pick_address(port, (uintptr_t)start, &ret->address, error) < 0)
		return error_result(error);
	ret->mr = ibv_reg_mr_iova2(port->pd, start, size, ret->address, access);
	return ret->mr ? 0 : refused(port, size, error);
}

int verbs_register_buffers(const struct verbs_port *port, void *start, uint64_t size,
			   struct registration *ret, struct error *error)
{
	ret->address = (uintptr_t)start;
	ret->mr = ibv_reg_mr_iova2(port->pd, start, size, ret->address, IBV_ACCESS_LOCAL_WRITE);
	return ret->mr ? 0 : refused(port, size, error);
}

void verbs_deregister(struct registration *registration)
{
	if (registration->mr)
		ibv_dereg_mr(registration->mr);
	registration->mr = NULL;
}

int verbs_register_again(const struct verbs_port *port, const struct pinned *pinned,
			 unsigned access, struct registration *ret, struct error *error)
{
	const struct memory *m = pinned->memory;

	access |= port->more_access;
	if (!pinned->is_dma_buf)
		return verbs_register(port, m->host ? m->host : (char *)m->gpu, pinned->size,
				      access, ret, error);
	if (pick_address(port, 0, &ret->address, error) < 0)
		return error_result(error);
	ret->mr = ibv_reg_dmabuf_mr(port->pd, 0, pinned->size, ret->address, pinned->dma_buf,
				    (int)access);
	return ret->mr ? 0 : fail_errno(error, "%s takes no dma-buf", verbs_port_name(port));
}

bool verbs_may_reach_gpus(const struct verbs_port *port, struct error *why)
{
	/* A provider and a kernel that know dma-bufs get as far as the bad descriptor. */
	if (!ibv_reg_dmabuf_mr(port->pd, 0, 1, 0, -1, 0) && errno != EOPNOTSUPP &&
	    errno != EPROTONOSUPPORT)
		return true;
	if (access("/sys/module/nvidia_peermem", F_OK) == 0 ||
	    access("/sys/kernel/mm/memory_peers/nv_mem", F_OK) == 0)
		return true;
	error_set(why, EOPNOTSUPP, "%s takes no dma-buf, and nvidia-peermem is not loaded",
		  verbs_port_name(port));
	return false;
}

static int pin_by_address(const struct verbs_port *port, struct pinned *p, struct error *error)
{
	p->takes_windows = p->size <= MOST_WINDOW_BYTES && port->limits.max_mw > 0 &&
			   (port->limits.device_cap_flags &
			    (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B));
	return verbs_register_again(
		port, p, IBV_ACCESS_LOCAL_WRITE | (p->takes_windows ? IBV_ACCESS_MW_BIND : 0),
		&p->local, error);
}

/* Linux lets no memory window be bound to one. */
static int pin_by_dma_buf(const struct verbs_port *port, struct pinned *p, struct error *error)
{
	int r = memory_dma_buf(p->memory, p->size, error);

	if (r < 0)
		return r;
	p->dma_buf = r;
	p->is_dma_buf = true;
	r = verbs_register_again(port, p, IBV_ACCESS_LOCAL_WRITE, &p->local, error);
	if (r)
		verbs_unpin(p);
	return r;
}

static int pin_gpu(const struct verbs_port *port, struct pinned *p, struct error *error)
{
	struct error dma_buf, peermem;
	int r = memory_check_peer_writes(p->memory, error);

	if (r < 0)
		return r;
	p->needs_flush = r;
	if (pin_by_dma_buf(port, p, &dma_buf) == 0 || pin_by_address(port, p, &peermem) == 0)
		return 0;
	return fail(error, EOPNOTSUPP, "%s; and by nvidia-peermem, %s", dma_buf.message,
		    peermem.message);
}

int verbs_pin(const struct verbs_port *port, const struct memory *memory, uint64_t size,
	      struct pinned *ret, struct error *error)
{
	struct pinned p = { .memory = memory, .size = size };
	int r = memory->host ? pin_by_address(port, &p, error) : pin_gpu(port, &p, error);

	if (!r)
		*ret = p;
	return r;
}

void verbs_unpin(struct pinned *pinned)
{
	verbs_deregister(&pinned->local);
	if (pinned->is_dma_buf)
		close_fd(&pinned->dma_buf);
	pinned->is_dma_buf = false;
}
