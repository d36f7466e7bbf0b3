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
#include "tests/models/litepcie/turn.h"

/* The daemon's, and so missing if something else is started with this library. */
#pragma weak cuda

struct peer {
	struct list link;
	struct memory gpu;
	struct engine engine;
	bool is_prompt;
	pthread_mutex_t landing;
	struct turn turn; /* for the list, to which each of the board's threads adds */
	size_t count, room;
	struct range {
		uint64_t offset, bytes;
	} * held;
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

static int by_offset(const void *a, const void *b)
{
	uint64_t first = ((const struct range *)a)->offset,
		 second = ((const struct range *)b)->offset;

	return (first > second) - (first < second);
}

/* The board's threads write in any order, and go on meanwhile. Each copy costs microseconds. */
static void land(struct peer *p)
{
	struct range *held;
	size_t count;

	pthread_mutex_lock(&p->landing);
	turn_take(&p->turn);
	held = p->held;
	count = p->count;
	p->held = NULL;
	p->count = p->room = 0;
	turn_end(&p->turn);
	if (count) {
		qsort(held, count, sizeof(*held), by_offset);
		engine_begin(&p->engine);
		for (size_t i = 0; i < count;) {
			uint64_t start = held[i].offset, end = start;

			for (; i < count && held[i].offset <= end; i++)
				end = MAX(end, held[i].offset + held[i].bytes);
			engine_write(&p->engine, start, (uint32_t)(end - start));
		}
		finish(p);
	}
	pthread_mutex_unlock(&p->landing);
	free(held);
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
	turn_init(&p->turn);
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
	free(p->held);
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
	turn_take(&p->turn);
	if (p->count == p->room) {
		p->room = 2 * p->room + 256;
		p->held = reallocarray(p->held, p->room, sizeof(*p->held));
	}
	if (!p->held)
		standin_abort("out of memory");
	if (p->count && p->held[p->count - 1].offset + p->held[p->count - 1].bytes == offset)
		p->held[p->count - 1].bytes += length;
	else
		p->held[p->count++] = (struct range){ offset, length };
	turn_end(&p->turn);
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
