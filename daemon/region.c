#include "daemon/region.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "common/shm.h"
#include "daemon/gpu.h"

#define MAX_BYTES (1024 * GiB)
#define MAX_REGIONS 1024 /* a tenant */
#define KEPT_A_REGION 2

static enum rule rule_for(bool gpu)
{
	return gpu ? RULE_GPU_MEMORY : RULE_HOST_MEMORY;
}

static void charge(struct region *region, uint64_t size)
{
	tenant_charge(region->tenant, rule_for(region->gpu), (int64_t)(size - region->charged));
	region->charged = size;
}

static struct region *make(struct tenant *t, uint64_t id, uint64_t serial, bool gpu, uint64_t size)
{
	struct region *region = malloc(sizeof(*region));

	if (!region)
		return NULL;
	*region = (struct region){
		.id = id, .tenant = t, .serial = serial, .gpu = gpu, .size = size, .fd = -1
	};
	list_init(&region->link);
	list_init(&region->attachments);
	charge(region, size);
	tenant_charge_kept(t, KEPT_A_REGION);
	t->region_count++;
	return region;
}

int region_new(struct tenant *t, struct region **ret, struct error *error)
{
	const Gpudx__V1__CreateRegion *request = t->request->create_region;
	bool gpu = request->memory == GPUDX__V1__MEMORY__GPU;
	uint64_t size = round_up(request->size, gpu ? USUAL_GPU_PAGE : (uint64_t)getpagesize());

	if (request->size == 0 || request->size > MAX_BYTES)
		return fail(error, EINVAL, "a region has 1 byte to 1 TiB, not %" PRIu64,
			    request->size);
	if (gpu ? request->gpu_uuid.len != sizeof(struct cuda_uuid)
		: request->memory != GPUDX__V1__MEMORY__HOST)
		return fail(error, EINVAL, "a region is in host memory, or on a GPU named by UUID");
	if (t->region_count >= MAX_REGIONS)
		return fail(error, EDQUOT, "a tenant has at most %d regions", MAX_REGIONS);
	if (tenant_may_take(t, rule_for(gpu), size, error) < 0 ||
	    tenant_may_keep(t, KEPT_A_REGION, error) < 0)
		return error_result(error);
	*ret = make(t, ++t->daemon->live->last_region, t->request->serial, gpu, size);
	return *ret ? 0 : fail(error, ENOMEM, "the daemon is out of memory");
}

int region_allocate(struct region *region, struct error *error)
{
	Gpudx__State__Region facts = GPUDX__STATE__REGION__INIT;
	int r;

	if (region->gpu) {
		memcpy(&region->uuid, region->tenant->request->create_region->gpu_uuid.data,
		       sizeof(region->uuid));
		facts.gpu_uuid = (ProtobufCBinaryData){ sizeof(region->uuid), region->uuid.bytes };
		region->fd = gpu_allocate(&region->uuid, &region->size, error);
	} else {
		region->fd = shm_create("gpudx-region", region->size, error);
	}
	if (region->fd < 0)
		return region->fd;

	facts.tenant = region->tenant->id;
	facts.serial = region->serial;
	facts.gpu = region->gpu;
	facts.size = region->size;
	r = fdstore_put(&region->kept_memory, KEPT_MEMORY, region->id, region->fd, error);
	if (r == 0)
		r = record_new(&region->record, 1, error);
	return r ? r : record_keep(&region->record, KEPT_REGION, region->id, &facts.base, error);
}

void region_release(struct region *region)
{
	record_free(&region->record);
	fdstore_forget(&region->kept_memory);
	close_fd(&region->fd);
}

int region_map(struct region *region, struct error *error)
{
	void *memory;

	if (region->memory.size)
		return 0;
	if (region->gpu)
		return gpu_map(&region->uuid, region->fd, region->size, &region->memory, error);
	if (shm_map(region->fd, region->size, &memory, error) < 0)
		return error_result(error);
	if (shm_populate(memory, region->size, error) < 0) {
		munmap(memory, region->size);
		return error_result(error);
	}
	region->memory = (struct memory){ .size = region->size, .host = memory };
	return 0;
}

void region_unmap_if_unused(struct region *region)
{
	if (!list_empty(&region->attachments))
		return;
	if (region->gpu)
		gpu_unmap(&region->memory);
	else
		munmap(region->memory.host, region->size);
	region->memory = (struct memory){ 0 };
}

struct region *region_find(struct tenant *t, uint64_t id, struct error *error)
{
	list_for_each(struct region, region, &t->regions, link)
		if (region->id == id)
			return region;
	error_set(error, ENOENT, "this tenant has no region %" PRIu64, id);
	return NULL;
}

int region_resume(struct tenant *t, uint64_t id, const Gpudx__State__Region *facts,
		  struct record *record, struct error *error)
{
	struct region *region = make(t, id, facts->serial, facts->gpu, MIN(facts->size, MAX_BYTES));

	if (!region)
		return fail(error, ENOMEM, "the daemon is out of memory");
	region->fd = fdstore_take(&region->kept_memory, KEPT_MEMORY, id);
	if (region->fd < 0) {
		region_free(region);
		return fail(error, ENOENT, "its memory was not kept");
	}
	if (facts->gpu_uuid.len == sizeof(region->uuid))
		memcpy(&region->uuid, facts->gpu_uuid.data, sizeof(region->uuid));
	region->record = *record;
	*record = (struct record){ 0 };
	region_list(region);
	return 0;
}

void region_list(struct region *region)
{
	charge(region, region->size);
	list_append(&region->tenant->regions, &region->link);
}

void region_free(struct region *region)
{
	charge(region, 0);
	tenant_charge_kept(region->tenant, -KEPT_A_REGION);
	region->tenant->region_count--;
	list_remove(&region->link);
	free(region);
}
