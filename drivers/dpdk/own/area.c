#include "drivers/dpdk/own/area.h"

#include <dlfcn.h>
#include <rte_errno.h>
#include <rte_gpudev.h>

#include "common/cuda.h"
#include "drivers/dpdk/eal.h"

#define GPU_PAGE (64 * KiB)

/* No release has this, but vendors' builds do. The others need nvidia-peermem. */
typedef int register_dma_buf(void *address, size_t size, int fd, uint64_t offset, rte_iova_t *iovas,
			     unsigned iova_count, size_t page);

/* gpudev names a GPU by its PCI address, and works in its primary context, as the daemon does. */
static int16_t find_gpudev(const struct memory *memory)
{
	struct rte_gpu_info info;
	char address[32];

	if (cuda.cuDeviceGetPCIBusId(address, sizeof(address), memory->device) != 0)
		return RTE_GPU_ID_NONE;
	for (int16_t id = 0; (id = rte_gpu_find_next(id, RTE_GPU_ID_NONE)) >= 0; id++)
		if (rte_gpu_info_get(id, &info) == 0 && strcasecmp(info.name, address) == 0)
			return id;
	return RTE_GPU_ID_NONE;
}

static int prepare_for_writes(struct area *a, const struct memory *memory, struct error *error)
{
	int r = memory_check_peer_writes(memory, error);

	if (r < 0)
		return r;
	a->must_flush = r;
	a->gpudev = find_gpudev(memory);
	return 0;
}

static int declare(struct area *a, const struct memory *gpu)
{
	register_dma_buf *by_fd =
		(register_dma_buf *)dlsym(RTLD_DEFAULT, "rte_extmem_register_dmabuf");
	struct error ignored;

	if (gpu && by_fd && (a->dma_buf = memory_dma_buf(gpu, gpu->size, &ignored)) >= 0)
		return by_fd(a->data + a->begin, a->end - a->begin, a->dma_buf, a->begin, NULL, 0,
			     a->page);
	a->dma_buf = -1;
	return rte_extmem_register(a->data + a->begin, a->end - a->begin, NULL, 0, a->page);
}

int area_map(struct area *a, struct port *port, const struct channel *channel, uint64_t page,
	     struct error *error)
{
	const struct ring_geometry *g = &channel->ring.geometry;
	const struct memory *gpu = channel->gpu_data;
	uintptr_t base = gpu ? gpu->gpu : (uintptr_t)channel->ring.shared.data;
	uint64_t size = gpu ? gpu->size : round_up(g->data_bytes, (uint64_t)getpagesize());

	page = MAX(page, gpu ? GPU_PAGE : (uint64_t)getpagesize());
	*a = (struct area){ .data = (uint8_t *)base,
			    .begin = round_up(base, page) - base,
			    .end = (base + size) / page * page - base,
			    .page = page,
			    .context = gpu ? gpu->context : NULL,
			    .gpudev = RTE_GPU_ID_NONE };
	/* A bifurcated driver has the kernel translate, whatever DPDK's own addresses are. */
	if (rte_eal_iova_mode() != RTE_IOVA_VA && port->side != SIDE_BIFURCATED &&
	    !port->is_virtual)
		return fail(error, EOPNOTSUPP, "%s has no IOMMU to confine it to a ring",
			    port->name);
	if (gpu && g->direction == RX && prepare_for_writes(a, gpu, error) < 0)
		return error_result(error);

	eal_forget();
	if (declare(a, gpu) < 0) {
		eal_fail(error, EOPNOTSUPP, "DPDK takes no more external memory");
	} else if (rte_dev_dma_map(port->info.device, a->data + a->begin, base + a->begin,
				   a->end - a->begin) != 0) {
		eal_fail(error, EOPNOTSUPP, "%s cannot map %s", port->name,
			 gpu ? "GPU memory (is nvidia-peermem loaded?)"
			     : "the ring (is the daemon's limit of locked memory too low?)");
		rte_extmem_unregister(a->data + a->begin, a->end - a->begin);
	} else {
		a->port = port;
		return 0;
	}
	close_fd(&a->dma_buf);
	return error_result(error);
}

void area_unmap(struct area *a)
{
	uint8_t *start;

	if (!a->port)
		return;
	start = a->data + a->begin;
	rte_dev_dma_unmap(a->port->info.device, start, (uintptr_t)start, a->end - a->begin);
	rte_extmem_unregister(start, a->end - a->begin);
	close_fd(&a->dma_buf);
	a->port = NULL;
}

bool area_barrier(void *area)
{
	const struct area *a = area;

	if (a->gpudev != RTE_GPU_ID_NONE && rte_gpu_wmb(a->gpudev) == 0)
		return true;
	return !a->must_flush || memory_flush(a->context);
}
