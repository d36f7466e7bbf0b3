#include "drivers/memory.h"

#include "common/cuda.h"

static int attribute_of(const struct memory *memory, int attribute)
{
	int value;

	return cuda.cuDeviceGetAttribute(&value, attribute, memory->device) == 0 ? value : 0;
}

int memory_check_peer_writes(const struct memory *memory, struct error *error)
{
	if (!attribute_of(memory, CUDA_ATTRIBUTE_RDMA_WITH_VMM))
		return fail(error, EOPNOTSUPP, "the GPU has no GPUDirect RDMA");
	if (attribute_of(memory, CUDA_ATTRIBUTE_RDMA_ORDERING) >= CUDA_RDMA_TO_OWNER)
		return 0;
	if (attribute_of(memory, CUDA_ATTRIBUTE_RDMA_FLUSHES) & CUDA_RDMA_FLUSH_BY_HOST)
		return 1;
	return fail(error, EOPNOTSUPP, "the GPU can neither order nor flush a device's writes");
}

int memory_dma_buf(const struct memory *memory, uint64_t size, struct error *error)
{
	int r, fd = -1;

	if (!attribute_of(memory, CUDA_ATTRIBUTE_DMA_BUF))
		return fail(error, EOPNOTSUPP, "the GPU's driver gives no dma-buf");
	if (CUDA_CALL(error, cuCtxPushCurrent, memory->context) < 0)
		return error_result(error);
	r = CUDA_CALL(error, cuMemGetHandleForAddressRange, &fd, memory->gpu,
		      round_up(size, (uint64_t)getpagesize()), CUDA_RANGE_DMA_BUF, 0);
	cuda.cuCtxPopCurrent(NULL);
	return r ? r : fd;
}

static bool flush(struct cuda_context *context, int scope)
{
	int result;

	if (cuda.cuCtxPushCurrent(context) != 0)
		return false;
	result = cuda.cuFlushGPUDirectRDMAWrites(CUDA_RDMA_OF_CURRENT_CONTEXT, scope);
	cuda.cuCtxPopCurrent(NULL);
	return result == 0;
}

bool memory_flush(struct cuda_context *context)
{
	return flush(context, CUDA_RDMA_TO_OWNER);
}

bool memory_flush_widely(struct cuda_context *context)
{
	return flush(context, CUDA_RDMA_TO_ALL_DEVICES);
}
