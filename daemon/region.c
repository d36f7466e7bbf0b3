#include "daemon/region.h"

#include <inttypes.h>
#include <string.h>

#include "common/shm.h"
#include "daemon/gpu.h"

#define MAX_BYTES (1024 * GiB)

static int allocate(const Gpudx__V1__CreateRegion *request, uint64_t *size, struct error *error)
{
	struct cuda_uuid uuid;

	if (request->memory == GPUDX__V1__MEMORY__HOST) {
		*size = round_up(*size, (uint64_t)getpagesize());
		return shm_create("gpudx-region", *size, error);
	}
	if (request->memory != GPUDX__V1__MEMORY__GPU || request->gpu_uuid.len != sizeof(uuid))
		return fail(error, EINVAL, "a region is in host memory, or on a GPU named by UUID");
	memcpy(&uuid, request->gpu_uuid.data, sizeof(uuid));
	return gpu_allocate(&uuid, size, error);
}

int region_create(const Gpudx__V1__CreateRegion *request, struct region **ret, struct error *error)
{
	uint64_t size = request->size;
	autoclose int fd = -1;
	struct region *region;

	if (size == 0 || size > MAX_BYTES)
		return fail(error, EINVAL, "a region has 1 byte to 1 TiB, not %" PRIu64, size);
	fd = allocate(request, &size, error);
	if (fd < 0)
		return fd;
	region = malloc(sizeof(*region));
	if (!region)
		return fail(error, ENOMEM, "the daemon is out of memory");
	*region = (struct region){ .gpu = request->memory == GPUDX__V1__MEMORY__GPU,
				   .size = size,
				   .fd = take_fd(&fd) };
	*ret = region;
	return 0;
}

void region_free(struct region *region)
{
	close(region->fd);
	free(region);
}
