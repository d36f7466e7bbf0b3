/* Protection domains and memory regions. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/models/uverbs/kernel.h"

static uint8_t *page_of(const uint8_t *byte)
{
	return (uint8_t *)((uintptr_t)byte & ~(uintptr_t)(UVERBS_PAGE - 1));
}

static bool is_mapped(const uint8_t *bytes, uint64_t size)
{
	return msync(page_of(bytes), (size_t)(bytes - page_of(bytes)) + size, MS_ASYNC) == 0;
}

/* Nobody maps the device's first page, so the kernel can try the bytes by copying them there. */
static bool is_host_memory(const struct uverbs_context *context, const uint8_t *bytes,
			   uint64_t size)
{
	return pwrite(context->fd, bytes, 1, 0) == 1 &&
	       pwrite(context->fd, bytes + size - 1, 1, 0) == 1;
}

int uverbs_pin(const struct uverbs_context *context, int fd, uint64_t start, uint64_t size,
	       struct uverbs_memory *ret)
{
	uint64_t into = start % UVERBS_PAGE;
	uint8_t *bytes = (uint8_t *)(uintptr_t)start, *mapping;
	struct stat file;

	if (size == 0 || start + size < start)
		return -EINVAL;
	if (fd >= 0) {
		if (uverbs_has("no-dma-buf"))
			return -EOPNOTSUPP;
		if (fstat(fd, &file) < 0)
			return -EBADF;
		if (start + size > (uint64_t)file.st_size)
			return -EINVAL;
		mapping = mmap(NULL, into + size, PROT_NONE, MAP_SHARED, fd, (off_t)(start - into));
	} else if (!is_mapped(bytes, size)) {
		return -EFAULT;
	} else if (is_host_memory(context, bytes, size)) {
		*ret = (struct uverbs_memory){ bytes, size, false };
		return 0;
	} else {
		mapping = uverbs_has("peermem")
				  ? mremap(page_of(bytes), 0, into + size, MREMAP_MAYMOVE)
				  : MAP_FAILED;
	}
	if (mapping == MAP_FAILED)
		return -EFAULT;
	if (mprotect(mapping, into + size, PROT_READ | PROT_WRITE) < 0) {
		munmap(mapping, into + size);
		return -EFAULT;
	}
	*ret = (struct uverbs_memory){ mapping + into, size, true };
	return 0;
}

void uverbs_unpin(const struct uverbs_memory *memory)
{
	uint8_t *page = page_of(memory->bytes);

	if (memory->is_gpu)
		munmap(page, (size_t)(memory->bytes - page) + memory->size);
	else if (!is_mapped(memory->bytes, memory->size))
		uverbs_abort("memory was unmapped while the NIC could still reach it");
}

static int alloc_pd(struct uverbs_call *call)
{
	struct uverbs_object *pd =
		uverbs_object_new(call->context, UVERBS_OBJECT_PD, sizeof(*pd), NULL);
	int r = uverbs_nic.alloc_pd ? uverbs_nic.alloc_pd(call, pd) : 0;

	((struct ib_uverbs_alloc_pd_resp *)call->out)->pd_handle = pd->handle;
	if (r < 0)
		uverbs_object_free(pd);
	return r;
}

static void release_region(struct uverbs_object *object)
{
	struct uverbs_region *region = (struct uverbs_region *)object;

	if (uverbs_nic.remove_region)
		uverbs_nic.remove_region(region);
	uverbs_unpin(&region->memory);
}

static int add_region(struct uverbs_context *context, int fd, const struct ib_uverbs_reg_mr *in,
		      struct uverbs_region **ret)
{
	static uint8_t tag;
	struct uverbs_object *pd = uverbs_object_find(context, UVERBS_OBJECT_PD, in->pd_handle);
	uint32_t changes = IB_UVERBS_ACCESS_REMOTE_WRITE | IB_UVERBS_ACCESS_REMOTE_ATOMIC;
	struct uverbs_memory memory;
	struct uverbs_region *region;
	int r;

	if (!pd || (in->start ^ in->hca_va) % UVERBS_PAGE ||
	    ((in->access_flags & changes) && !(in->access_flags & IB_UVERBS_ACCESS_LOCAL_WRITE)))
		return -EINVAL;
	if (in->access_flags & IB_UVERBS_ACCESS_ON_DEMAND)
		return -EOPNOTSUPP;
	r = uverbs_pin(context, fd, in->start, in->length, &memory);
	if (r < 0)
		return r;
	region = uverbs_object_new(context, UVERBS_OBJECT_MR, sizeof(*region), NULL);
	region->pd = pd;
	region->memory = memory;
	region->address = in->hca_va;
	region->key = region->object.handle << 8 | ++tag;
	region->access = in->access_flags;
	r = uverbs_nic.add_region ? uverbs_nic.add_region(region) : 0;
	if (r < 0) {
		uverbs_unpin(&memory);
		uverbs_object_free(&region->object);
		return r;
	}
	region->object.release = release_region;
	uverbs_object_use(&region->object, pd);
	*ret = region;
	return 0;
}

struct uverbs_region *uverbs_region_find(uint32_t key)
{
	struct uverbs_region *region = uverbs_object_find(NULL, UVERBS_OBJECT_MR, key >> 8);

	return region && region->key == key ? region : NULL;
}

static int register_host(struct uverbs_call *call)
{
	struct ib_uverbs_reg_mr_resp *out = call->out;
	struct uverbs_region *region;
	int r = add_region(call->context, -1, call->in, &region);

	if (r < 0)
		return r;
	out->mr_handle = region->object.handle;
	out->lkey = out->rkey = region->key;
	return 0;
}

static int register_dma_buf(struct uverbs_call *call)
{
	struct ib_uverbs_reg_mr in = {
		.start = uverbs_number(call, UVERBS_ATTR_REG_DMABUF_MR_OFFSET),
		.length = uverbs_number(call, UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
		.hca_va = uverbs_number(call, UVERBS_ATTR_REG_DMABUF_MR_IOVA),
		.pd_handle = (uint32_t)uverbs_number(call, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE),
		.access_flags =
			(uint32_t)uverbs_number(call, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS),
	};
	int fd = (int)uverbs_number(call, UVERBS_ATTR_REG_DMABUF_MR_FD);
	struct uverbs_region *region;
	int r = fd < 0 ? -EBADF : add_region(call->context, fd, &in, &region);

	if (r < 0)
		return r;
	uverbs_output_handle(call, UVERBS_ATTR_REG_DMABUF_MR_HANDLE, &region->object);
	uverbs_output(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, &region->key, sizeof(region->key));
	uverbs_output(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, &region->key, sizeof(region->key));
	return 0;
}

const struct uverbs_handler memory_handlers[] = {
	{ UVERBS_WRITE(ALLOC_PD), alloc_pd },
	{ UVERBS_METHOD(UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY), uverbs_destroy },
	{ UVERBS_WRITE(REG_MR), register_host },
	{ UVERBS_METHOD(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR), register_dma_buf },
	{ UVERBS_METHOD(UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY), uverbs_destroy },
	{ 0 },
};
