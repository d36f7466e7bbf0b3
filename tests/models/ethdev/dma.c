/* The IOMMU, and the way to a GPU. */
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_gpudev.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "tests/models/cuda/model.h"
#include "tests/models/ethdev/model.h"

static struct window {
	uint64_t iova;
	size_t size; /* 0 if it is unused */
	char *view;
	bool is_gpu;
} windows[4 * QUEUES];

/* Writes on their way to a GPU, oldest first. */
static struct late {
	struct late *next;
	char *to;
	size_t size;
	char data[];
} * late, **late_end = &late;

/* The latest dma-buf to be registered. */
static struct {
	void *address;
	int fd;
	uint64_t offset;
} dma_buf;

static void land(void)
{
	for (struct late *write; (write = late); free(write)) {
		memcpy(write->to, write->data, write->size);
		late = write->next;
	}
	late_end = &late;
}

static void barrier(const char *name)
{
	static const char *told;
	LOCK;

	if (told != name)
		TELL("barrier by %s", name);
	told = name;
	land();
}

static void flush(void)
{
	barrier("CUDA");
}

struct cuda_model_nic cuda_model_nic = { flush };

int16_t rte_gpu_find_next(int16_t id, int16_t parent)
{
	REQUIRE(parent == RTE_GPU_ID_NONE);
	return (int16_t)(has("gpudev") && id < 2 ? id : RTE_GPU_ID_NONE);
}

/* The first is some other GPU. */
int rte_gpu_info_get(int16_t id, struct rte_gpu_info *info)
{
	*info = (struct rte_gpu_info){ .name = id ? "0000:10:00.0" : "0000:99:00.0", .dev_id = id };
	return 0;
}

int rte_gpu_wmb(int16_t id)
{
	REQUIRE(id == 1);
	barrier("gpudev");
	return 0;
}

typedef int registration(void *address, size_t size, int fd, uint64_t offset, rte_iova_t *iovas,
			 unsigned iova_count, size_t page);

static int register_dma_buf(void *address, size_t size, int fd, uint64_t offset, rte_iova_t *iovas,
			    unsigned iova_count, size_t page)
{
	dma_buf.address = address;
	dma_buf.fd = fd;
	dma_buf.offset = offset;
	return rte_extmem_register(address, size, iovas, iova_count, page);
}

static __attribute__((used)) registration *find_registration(void)
{
	return has("dma-buf") ? register_dma_buf : NULL;
}

registration rte_extmem_register_dmabuf __attribute__((ifunc("find_registration")));

static bool cpu_can_read(void *address)
{
	char byte;

	return process_vm_readv(getpid(), &(struct iovec){ &byte, 1 }, 1,
				&(struct iovec){ address, 1 }, 1, 0) == 1;
}

static bool gpu_is_a_model(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

	return library && dlsym(library, "cuda_model");
}

static struct window *window_of(uint64_t iova, size_t size)
{
	for (struct window *w = windows; w < windows + ARRAY_SIZE(windows); w++)
		if (w->size && size <= w->size && iova - w->iova <= w->size - size)
			return w;
	return NULL;
}

int rte_dev_dma_map(struct rte_device *device, void *address, uint64_t iova, size_t size)
{
	const struct rte_memseg_list *list = rte_mem_virt2memseg_list(address);
	struct window w = { iova, size, address, !cpu_can_read(address) }, *unused = windows;
	bool by_fd = dma_buf.address == address;
	LOCK;

	REQUIRE(device && list && list->external && list->len == size && !window_of(iova, 1));
	dma_buf.address = NULL;
	if (w.is_gpu && (!gpu_is_a_model() || (!by_fd && has("no-peermem")))) {
		rte_errno = EINVAL;
		return -1;
	}
	if (w.is_gpu) {
		w.view = by_fd ? mmap(NULL, size, PROT_NONE, MAP_SHARED, dma_buf.fd,
				      (off_t)dma_buf.offset)
			       : mremap(address, 0, size, MREMAP_MAYMOVE);
		REQUIRE(w.view != MAP_FAILED && !mprotect(w.view, size, PROT_READ | PROT_WRITE));
	}
	while (unused->size)
		REQUIRE(++unused < windows + ARRAY_SIZE(windows));
	*unused = w;
	TELL("mapped %s", !w.is_gpu ? "host memory" : by_fd ? "a dma-buf" : "GPU memory");
	return 0;
}

int rte_dev_dma_unmap(struct rte_device *device, void *address, uint64_t iova, size_t size)
{
	LOCK;
	struct window *w = window_of(iova, size);

	REQUIRE(device && w && w->size == size && !rx_holds(iova, size) && !tx_holds(iova, size));
	REQUIRE(rte_mem_virt2memseg_list(address) && msync(address, size, MS_ASYNC) == 0);
	land();
	if (w->is_gpu)
		munmap(w->view, size);
	w->size = 0;
	TELL("unmapped");
	return 0;
}

/* DPDK maps its own memory by itself. */
static char *translate(uint64_t iova, size_t size, bool *is_gpu)
{
	const struct window *w = window_of(iova, size);
	const struct rte_memseg_list *list = w ? NULL : rte_mem_virt2memseg_list((void *)iova);

	REQUIRE(w || (list && !list->external));
	*is_gpu = w && w->is_gpu;
	return w ? w->view + (iova - w->iova) : (char *)iova;
}

void dma_check(uint64_t iova, size_t size)
{
	translate(iova, size, &(bool){ false });
}

void dma_read(uint64_t iova, void *data, size_t size)
{
	memcpy(data, translate(iova, size, &(bool){ false }), size);
}

void dma_write(uint64_t iova, const void *data, size_t size)
{
	bool is_gpu;
	char *to = translate(iova, size, &is_gpu);

	if (is_gpu) {
		struct late *write = malloc(sizeof(*write) + size);

		REQUIRE(write);
		*write = (struct late){ NULL, to, size };
		*late_end = write;
		late_end = &write->next;
		to = write->data;
	}
	memcpy(to, data, size);
}
