#include "client/gpu.h"

#include <pthread.h>

#include "common/cuda_memory.h"

/* Kept for good, as the CUDA runtime does: to let go would destroy the program's allocations. */
static struct gpu first_gpu;
static struct error first_gpu_error;

static void retain_first_gpu(void)
{
	if (CUDA_CALL(&first_gpu_error, cuDeviceGet, &first_gpu.device, 0) == 0)
		CUDA_CALL(&first_gpu_error, cuDevicePrimaryCtxRetain, &first_gpu.context,
			  first_gpu.device);
}

static int find(struct gpu *gpu, struct error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int r = cuda_load(error);

	if (r == 0)
		r = CUDA_CALL(error, cuCtxGetCurrent, &gpu->context);
	if (r < 0)
		return r;
	if (gpu->context) {
		r = CUDA_CALL(error, cuCtxGetDevice, &gpu->device);
	} else {
		pthread_once(&once, retain_first_gpu);
		if (first_gpu_error.code)
			return fail(error, ENODEV, "no usable GPU: %s", first_gpu_error.message);
		*gpu = first_gpu;
	}
	return r < 0 ? r : CUDA_CALL(error, cuDeviceGetUuid, &gpu->uuid, gpu->device);
}

int gpu_choose(uint32_t memory, struct gpu *ret, struct error *why)
{
	int r;

	why->message[0] = '\0';
	if (memory == GPUDX_MEMORY_HOST)
		return 0;
	if (memory > GPUDX_MEMORY_AUTO)
		return fail(why, EINVAL, "%u is not an enum gpudx_memory", memory);
	r = find(ret, why);
	if (r == -ENODEV && memory == GPUDX_MEMORY_AUTO)
		return 0;
	return r < 0 ? r : 1;
}

int gpu_describe_pointer(const void *pointer, struct pointer_facts *ret, struct error *error)
{
	int attributes[] = { CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_DEVICE_POINTER };
	uint32_t type = 0;
	uint64_t address = 0;
	void *values[] = { &type, &address };
	int r = CUDA_CALL(error, cuPointerGetAttributes, ARRAY_SIZE(attributes), attributes, values,
			  (uintptr_t)pointer);

	*ret = (struct pointer_facts){ type == CUDA_MEMORY_DEVICE,
				       type ? (void *)(uintptr_t)address : NULL };
	if (r == 0 && ret->is_on_gpu && !address)
		return fail(error, EINVAL,
			    "the memory at %p is on a GPU that this one cannot reach", pointer);
	return r;
}

static void unmap(struct gpu_mapping *m)
{
	if (m->address)
		cuda_unmap(m->address, m->size);
	m->address = 0;
}

int gpu_import(const struct gpu *gpu, int fd, size_t size, struct gpu_mapping *ret,
	       struct error *error)
{
	int r = CUDA_CALL(error, cuCtxPushCurrent, gpu->context);

	if (r < 0)
		return r;
	ret->size = size;
	r = cuda_map_fd(gpu->device, fd, size, &ret->address, error);
	gpu_leave();
	return r;
}

void gpu_unmap(const struct gpu *gpu, struct gpu_mapping *mapping)
{
	if (!gpu_enter(gpu))
		return;
	unmap(mapping);
	gpu_leave();
}

/* Neither cuMemAlloc nor the default stream: both lead to waits for every running kernel. */
static int upload_claim(struct gpu_ring *ring, const struct gpudx_claim *claim, struct error *error)
{
	struct cuda_allocation how = { .type = CUDA_ALLOCATION_PINNED,
				       .location = { CUDA_LOCATION_DEVICE, ring->gpu.device } };
	struct cuda_stream *stream;
	uint64_t handle;
	int r = CUDA_CALL(error, cuMemGetAllocationGranularity, &ring->claim.size, &how, 0);

	if (r == 0)
		r = CUDA_CALL(error, cuMemCreate, &handle, ring->claim.size, &how, 0);
	if (r == 0)
		r = cuda_map(ring->gpu.device, handle, ring->claim.size, &ring->claim.address,
			     error);
	if (r == 0)
		r = CUDA_CALL(error, cuStreamCreate, &stream, CUDA_STREAM_NON_BLOCKING);
	if (r)
		return r;
	r = CUDA_CALL(error, cuMemcpyHtoDAsync, ring->claim.address, claim, sizeof(*claim), stream);
	if (r == 0)
		r = CUDA_CALL(error, cuStreamSynchronize, stream);
	cuda.cuStreamDestroy(stream);
	return r;
}

static void *moved(const void *pointer, const void *from, uint64_t to)
{
	return (void *)(uintptr_t)(to + (uint64_t)((const char *)pointer - (const char *)from));
}

int gpu_ring_attach(struct gpu_ring *ring, const struct gpudx_descriptor *host, size_t size,
		    struct error *error)
{
	int r = CUDA_CALL(error, cuCtxPushCurrent, ring->gpu.context);
	struct gpudx_descriptor *d = &ring->descriptor;
	uint64_t base = 0;

	if (r < 0)
		return r;
	r = CUDA_CALL(error, cuMemHostRegister, host->header, size, CUDA_REGISTER_PORTABLE_MAPPED);
	if (r == 0) {
		ring->registered = host->header;
		r = CUDA_CALL(error, cuMemHostGetDevicePointer, &base, host->header, 0);
	}
	if (r == 0)
		r = upload_claim(ring, host->claim, error);
	gpu_leave();
	if (r < 0)
		return r;

	*d = *host;
	d->header = moved(host->header, host->header, base);
	d->words = moved(host->words, host->header, base);
	d->meta = moved(host->meta, host->header, base);
	d->done = moved(host->done, host->header, base);
	d->data = host->data ? moved(host->data, host->header, base)
			     : (uint8_t *)(uintptr_t)ring->data.address;
	d->claim = (struct gpudx_claim *)(uintptr_t)ring->claim.address;
	return 0;
}

void gpu_ring_detach(struct gpu_ring *ring)
{
	if (ring->data.address)
		gpu_unmap(&ring->gpu, &ring->data);
	if (!ring->registered || !gpu_enter(&ring->gpu))
		return;
	unmap(&ring->claim);
	cuda.cuMemHostUnregister(ring->registered);
	gpu_leave();
}
