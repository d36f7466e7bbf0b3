#include "tests/frames/gpu.h"

/* It waits for no other, so it shows a frame that was lent before it was finished. */
static struct cuda_stream *stream;

static void stop(void)
{
	cuda.cuStreamDestroy(stream);
}

void gpu_start(void)
{
	struct cuda_context *context;
	struct error error;

	if (cuda_load(&error) < 0)
		failf("%s", error.message);
	assert_cuda(cuDevicePrimaryCtxRetain, &context, 0);
	assert_cuda(cuCtxPushCurrent, context);
	assert_cuda(cuStreamCreate, &stream, CUDA_STREAM_NON_BLOCKING);
	atexit(stop);
}

uint64_t gpu_upload(const void *from, size_t size)
{
	uint64_t address;

	assert_cuda(cuMemAlloc, &address, size);
	assert_cuda(cuMemcpyHtoDAsync, address, from, size, stream);
	assert_cuda(cuStreamSynchronize, stream);
	return address;
}

void gpu_download(void *to, uint64_t from, size_t size)
{
	assert_cuda(cuMemcpyDtoHAsync, to, from, size, stream);
	assert_cuda(cuStreamSynchronize, stream);
}
