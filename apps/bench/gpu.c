#include <jansson.h>
#include <string.h>

#include "launch.h"
#include "threads.h"

cudaStream_t gpu_stream;

void must_cuda(cudaError_t error, const char *what)
{
	if (error != cudaSuccess)
		fail("%s: %s", what, cudaGetErrorString(error));
}

json_t *gpu_open(const char **why)
{
	struct cudaDeviceProp properties;
	int count = 0, driver = 0;
	cudaError_t error = cudaGetDeviceCount(&count);

	if (error != cudaSuccess || count == 0) {
		cudaDriverGetVersion(&driver);
		*why = driver ? cudaGetErrorString(error ? error : cudaErrorNoDevice)
			      : "no CUDA driver is installed";
		return NULL;
	}
	must_cuda(cudaSetDeviceFlags(cudaDeviceScheduleSpin), "asking for spinning waits");
	must_cuda(cudaSetDevice(0), "choosing GPU 0");
	must_cuda(cudaStreamCreateWithFlags(&gpu_stream, cudaStreamNonBlocking), "making a stream");
	must_cuda(cudaGetDeviceProperties(&properties, 0), "describing the GPU");
	must_cuda(cudaDriverGetVersion(&driver), "reading the driver's version");
	return json_pack("{ss si si}", "name", properties.name, "multiprocessors",
			 properties.multiProcessorCount, "cuda_driver", driver);
}

bool gpu_stream_idle(cudaStream_t stream)
{
	cudaError_t error = cudaStreamQuery(stream);

	if (error == cudaErrorNotReady)
		cudaGetLastError(); /* lest the next launch be blamed for it */
	else
		must_cuda(error, "a kernel failed");
	return error == cudaSuccess;
}

void gpu_check(void)
{
	gpu_stream_idle(gpu_stream);
}

void gpu_finish(void)
{
	for (uint64_t start = gpudx_now(); !gpu_stream_idle(gpu_stream); sleep_ns(GPUDX_MS / 10))
		if (gpudx_now() - start > PATIENCE)
			fail("a kernel does not end");
}

struct gpudx_descriptor gpu_descriptor(const struct gpudx_queue *q)
{
	struct gpudx_descriptor descriptor;

	must_gpudx(gpudx_queue_get_descriptor(q, GPUDX_DESCRIPTOR_VERSION, &descriptor),
		   "getting a descriptor");
	return descriptor;
}

void *gpu_host_alloc(size_t size)
{
	void *memory;

	must_cuda(cudaHostAlloc(&memory, size, cudaHostAllocMapped), "allocating pinned memory");
	return memset(memory, 0, size);
}

void gpu_host_free(void *memory)
{
	must_cuda(cudaFreeHost(memory), "freeing pinned memory");
}
