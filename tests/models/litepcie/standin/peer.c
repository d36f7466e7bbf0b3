/*
 * GPU memory behind a dma-buf. The board writes to a host twin, as if to the wire, and its writes
 * land later: at a flush that the GPU would not skip, or by the copy engines at each step.
 */
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include "common/cuda.h"
#include "common/list.h"
#include "tests/models/dma/engine.h"
#include "tests/models/litepcie/standin/standin.h"

#define GRAIN 1024

/* The daemon's, and so missing if something else is started with this library. */
#pragma weak cuda

struct peer {
	struct list link;
	struct memory gpu;
	struct engine engine;
	bool is_prompt;
	pthread_mutex_t landing;
	uint8_t *marks; /* 1 for each grain that has been written and has not landed */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list peers = { &peers, &peers };
static struct cuda real;

/* The driver imports what its thread has just exported. */
static _Thread_local struct {
	int fd;
	struct memory gpu;
} exported;

static void finish(struct peer *p)
{
	if (!engine_finish(&p->engine))
		standin_abort("%s", p->engine.error.message);
}

/* The board's threads go on meanwhile, and mark again what they write after a mark is taken. */
static void land(struct peer *p)
{
	uint8_t *end = p->marks + p->gpu.size / GRAIN, *at;

	pthread_mutex_lock(&p->landing);
	at = memchr(p->marks, 1, (size_t)(end - p->marks));
	if (at) {
		engine_begin(&p->engine);
		for (; at; at = memchr(at, 1, (size_t)(end - at))) {
			uint8_t *first = at;

			for (; at < end && __atomic_load_n(at, __ATOMIC_RELAXED); at++)
				__atomic_store_n(at, 0, __ATOMIC_RELAXED);
			__atomic_thread_fence(__ATOMIC_SEQ_CST);
			engine_write(&p->engine, (uint64_t)(first - p->marks) * GRAIN,
				     (uint32_t)(at - first) * GRAIN);
		}
		finish(p);
	}
	pthread_mutex_unlock(&p->landing);
}

static int flush(int target, int scope)
{
	pthread_mutex_lock(&lock);
	list_for_each(struct peer, p, &peers, link)
		if (p->engine.aperture && scope > CUDA_RDMA_TO_OWNER)
			land(p);
	pthread_mutex_unlock(&lock);
	return real.cuFlushGPUDirectRDMAWrites(target, scope);
}

static int export(void *fd, uint64_t address, size_t size, int type, uint64_t flags)
{
	int result = real.cuMemGetHandleForAddressRange(fd, address, size, type, flags);

	exported.fd = *(int *)fd;
	exported.gpu = (struct memory){ .size = size, .gpu = address };
	cuda.cuCtxGetCurrent(&exported.gpu.context);
	return result;
}

void peer_watch_cuda(void)
{
	pthread_mutex_lock(&lock);
	if (&cuda && cuda.cuFlushGPUDirectRDMAWrites && cuda.cuFlushGPUDirectRDMAWrites != flush) {
		real = cuda;
		cuda.cuMemGetHandleForAddressRange = export;
		cuda.cuFlushGPUDirectRDMAWrites = flush;
	}
	pthread_mutex_unlock(&lock);
}

static bool is_on_model(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);

	return library && dlsym(library, "cuda_model");
}

struct peer *peer_open(const struct slot *slot, int dma_buf, uint64_t bytes, void **ret_host)
{
	struct peer *p = calloc(1, sizeof(*p));
	struct error error;

	if (!p || dma_buf != exported.fd || bytes > exported.gpu.size)
		standin_abort("that is not the dma-buf that CUDA gave");
	p->gpu = exported.gpu;
	p->marks = calloc(p->gpu.size / GRAIN, 1);
	if (!p->marks)
		standin_abort("out of memory");
	pthread_mutex_init(&p->landing, NULL);
	if (engine_open(&p->engine, &p->gpu, &error) < 0)
		standin_abort("%s", error.message);
	if (is_on_model() && !slot->copies) {
		p->engine.aperture =
			mmap(NULL, p->gpu.size, PROT_READ | PROT_WRITE, MAP_SHARED, dma_buf, 0);
		if (p->engine.aperture == MAP_FAILED)
			standin_abort("cannot map the dma-buf: %s", strerror(errno));
		p->is_prompt = slot->is_prompt;
	}
	*ret_host = p->is_prompt ? p->engine.aperture : p->engine.host;
	pthread_mutex_lock(&lock);
	list_append(&peers, &p->link);
	pthread_mutex_unlock(&lock);
	return p;
}

void peer_close(struct peer *p)
{
	pthread_mutex_lock(&lock);
	list_remove(&p->link);
	pthread_mutex_unlock(&lock);
	engine_close(&p->engine);
	free(p->marks);
	free(p);
}

const uint8_t *peer_aperture(const struct peer *p)
{
	return p->engine.aperture;
}

void peer_written(struct peer *p, uint64_t offset, size_t length)
{
	if (p->is_prompt)
		return;
	for (uint64_t i = offset / GRAIN; i * GRAIN < offset + length; i++)
		__atomic_store_n(&p->marks[i], 1, __ATOMIC_RELEASE);
}

void peer_fetch(struct peer *p, const struct gpudx_litepcie_buffer *buffers, uint32_t count)
{
	if (p->engine.aperture || !count)
		return;
	engine_begin(&p->engine);
	for (uint32_t i = 0; i < count; i++)
		engine_read(&p->engine, buffers[i].offset, buffers[i].bytes);
	finish(p);
}

void peer_stepped(struct peer *p)
{
	if (!p->engine.aperture)
		land(p);
}
