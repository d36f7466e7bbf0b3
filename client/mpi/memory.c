#include "client/mpi/memory.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>

#define MAX_GPUS 64
#define MIN_ORDER 12
/* Pinning takes milliseconds and unpinning waits for the GPU, so the pool keeps a lot. */
#define MAX_IDLE_BYTES (2 * GiB)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct cuda_context *primaries[MAX_GPUS];
static struct buffer *idle[64];
static uint64_t idle_bytes;

static int count_loads(struct dl_phdr_info *info, size_t size, void *ret)
{
	(void)size;
	*(uint64_t *)ret = info->dlpi_adds;
	return 1;
}

/* Looking for the driver searches the disk, so it is tried only after a library has been loaded. */
static void *loaded_driver(void)
{
	static _Thread_local uint64_t loads_seen;
	static _Thread_local void *driver;
	uint64_t loads = 0;

	if (driver)
		return driver;
	dl_iterate_phdr(count_loads, &loads);
	if (loads != loads_seen)
		driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	loads_seen = loads;
	return driver;
}

bool memory_has_cuda(void)
{
	static atomic_bool started;
	int (*get_current)(struct cuda_context **);
	struct cuda_context *context;
	struct error error;
	void *driver;

	if (started)
		return true;
	driver = loaded_driver();
	if (!driver)
		return false;
	/* It fails before cuInit(), and until then the program may still be choosing its GPUs. */
	*(void **)&get_current = dlsym(driver, "cuCtxGetCurrent");
	if (!get_current || get_current(&context) != 0 || cuda_load(&error) < 0)
		return false;
	started = true;
	return true;
}

static unsigned memory_type(uintptr_t address, int *ordinal)
{
	int attributes[] = { CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_DEVICE_ORDINAL };
	unsigned type = 0;
	void *values[] = { &type, ordinal };

	if (cuda.cuPointerGetAttributes(ARRAY_SIZE(attributes), attributes, values, address) != 0)
		return 0;
	return type;
}

struct cuda_context *memory_context(uintptr_t address)
{
	struct cuda_context *context = NULL;
	int ordinal = -1, device, current;

	if (memory_type(address, &ordinal) != CUDA_MEMORY_DEVICE || ordinal < 0 ||
	    ordinal >= MAX_GPUS || cuda.cuDeviceGet(&device, ordinal) != 0)
		return NULL;
	if (cuda.cuCtxGetCurrent(&context) == 0 && context && cuda.cuCtxGetDevice(&current) == 0 &&
	    current == device)
		return context;

	/* A thread that only communicates may never have chosen a GPU. */
	pthread_mutex_lock(&mutex);
	if (!primaries[ordinal] && cuda.cuDevicePrimaryCtxRetain(&context, device) == 0)
		primaries[ordinal] = context;
	context = primaries[ordinal];
	pthread_mutex_unlock(&mutex);
	return context;
}

static struct buffer *take_idle(unsigned order, uint64_t context_id)
{
	struct buffer **link = &idle[order], *buffer;

	pthread_mutex_lock(&mutex);
	while ((buffer = *link) && buffer->context_id != context_id)
		link = &buffer->next;
	if (buffer) {
		*link = buffer->next;
		idle_bytes -= UINT64_C(1) << order;
	}
	pthread_mutex_unlock(&mutex);
	return buffer;
}

int buffer_take(struct cuda_context *context, uint64_t size, struct buffer **ret,
		struct error *error)
{
	struct buffer fresh = { .order = MIN_ORDER, .context = context }, *buffer;
	int r = CUDA_CALL(error, cuCtxGetId, context, &fresh.context_id);

	if (r < 0)
		return r;
	while (UINT64_C(1) << fresh.order < size)
		fresh.order++;
	buffer = take_idle(fresh.order, fresh.context_id);
	if (!buffer) {
		buffer = malloc(sizeof(*buffer));
		if (!buffer)
			return fail(error, ENOMEM, "out of memory");
		r = CUDA_CALL(error, cuMemHostAlloc, &fresh.data, UINT64_C(1) << fresh.order,
			      CUDA_REGISTER_PORTABLE_MAPPED);
		if (r < 0) {
			free(buffer);
			return r;
		}
		*buffer = fresh;
	}
	*ret = buffer;
	return 0;
}

/* After cudaDeviceReset(), the memory has gone already and the context has another id. */
static void buffer_free(struct buffer *buffer)
{
	struct cuda_context *ours;
	uint64_t id;
	int ordinal;

	if (memory_type((uintptr_t)buffer->data, &ordinal) == CUDA_MEMORY_HOST &&
	    cuda.cuCtxGetId(buffer->context, &id) == 0 && id == buffer->context_id &&
	    cuda.cuCtxPushCurrent(buffer->context) == 0) {
		cuda.cuMemFreeHost(buffer->data);
		cuda.cuCtxPopCurrent(&ours);
	}
	free(buffer);
}

void buffer_give(struct buffer *buffer)
{
	bool is_kept;

	if (!buffer)
		return;
	pthread_mutex_lock(&mutex);
	is_kept = idle_bytes < MAX_IDLE_BYTES;
	if (is_kept) {
		buffer->next = idle[buffer->order];
		idle[buffer->order] = buffer;
		idle_bytes += UINT64_C(1) << buffer->order;
	}
	pthread_mutex_unlock(&mutex);
	if (!is_kept)
		buffer_free(buffer);
}

void buffers_free(void)
{
	pthread_mutex_lock(&mutex);
	for (size_t order = 0; order < ARRAY_SIZE(idle); order++) {
		for (struct buffer *buffer; (buffer = idle[order]);) {
			idle[order] = buffer->next;
			buffer_free(buffer);
		}
	}
	idle_bytes = 0;
	pthread_mutex_unlock(&mutex);
}
