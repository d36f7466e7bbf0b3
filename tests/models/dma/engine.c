#include "tests/models/dma/engine.h"

#include <string.h>
#include <sys/mman.h>

#include "common/cuda.h"
#include "common/shm.h"

/* The daemon's. A library that has this file may be preloaded into other programs too. */
#pragma weak cuda

static bool mode_is(const char *name)
{
	const char *mode = getenv("GPUDX_MODEL_DMA");

	return mode && strcmp(mode, name) == 0;
}

bool engine_exists(void)
{
	return !mode_is("none");
}

static int open_aperture(struct engine *e, struct error *error)
{
	int r = memory_check_peer_writes(e->gpu, error);
	autoclose int fd = r < 0 ? r : memory_dma_buf(e->gpu, e->gpu->size, error);

	return fd < 0 ? fd : shm_map(fd, e->gpu->size, (void **)&e->aperture, error);
}

int engine_open(struct engine *e, const struct memory *gpu, struct error *error)
{
	int r;

	*e = (struct engine){ .gpu = gpu };
	engine_begin(e);
	r = mode_is("dma-buf")
		    ? open_aperture(e, error)
		    : CUDA_CALL(error, cuStreamCreate, &e->stream, CUDA_STREAM_NON_BLOCKING);
	if (r == 0)
		r = CUDA_CALL(error, cuMemHostAlloc, (void **)&e->host, gpu->size, 0);
	if (r == 0)
		memset(e->host, 0, gpu->size);
	engine_finish(e);
	return r;
}

void engine_close(struct engine *e)
{
	engine_begin(e);
	if (e->aperture)
		munmap(e->aperture, e->gpu->size);
	if (e->stream)
		cuda.cuStreamDestroy(e->stream);
	if (e->host)
		cuda.cuMemFreeHost(e->host);
	e->stream = NULL;
	engine_finish(e);
}

void engine_begin(struct engine *e)
{
	CUDA_CALL(&e->error, cuCtxPushCurrent, e->gpu->context);
}

bool engine_finish(struct engine *e)
{
	struct cuda_context *ours;

	if (e->stream)
		CUDA_CALL(&e->error, cuStreamSynchronize, e->stream);
	cuda.cuCtxPopCurrent(&ours);
	return !e->error.code;
}

/* Two rows go to a copy engine, where a small plain upload would wait for the tenant's kernel. */
void engine_write(struct engine *e, uint64_t offset, uint32_t size)
{
	size_t half = (size + 1) / 2;
	struct cuda_rows rows = {
		.from = { .memory = CUDA_MEMORY_HOST, .host = e->host + offset, .pitch = half },
		.to = { .memory = CUDA_MEMORY_DEVICE,
			.device = e->gpu->gpu + offset,
			.pitch = half },
		.width = half,
		.height = 2,
	};

	if (e->aperture)
		memcpy(e->aperture + offset, e->host + offset, size);
	else if (size)
		CUDA_CALL(&e->error, cuMemcpy2DAsync, &rows, e->stream);
}

void engine_read(struct engine *e, uint64_t offset, uint32_t size)
{
	if (e->aperture)
		memcpy(e->host + offset, e->aperture + offset, size);
	else if (size)
		CUDA_CALL(&e->error, cuMemcpyDtoHAsync, e->host + offset, e->gpu->gpu + offset,
			  size, e->stream);
}
