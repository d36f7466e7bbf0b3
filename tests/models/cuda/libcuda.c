#include "tests/models/cuda/model.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/cuda.h"

#define INVALID_DEVICE 101
#define GPUS 2
#define GRANULE (2 * MiB)

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "CUDA model: %s needs %s\n", __func__, #condition);        \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

enum kind {
	UNUSED,
	HANDLE,
	RESERVATION,
	MAPPING,
	REGISTRATION,
	STREAM
};

static struct object {
	enum kind kind;
	char *address; /* as the GPU sees it; for a stream, where its pending copy goes */
	size_t size;
	char *host;      /* registration: the CPU's address; stream: the pending bytes */
	int fd;          /* handle: the memory, and then one byte that names its GPU */
	int gpu;         /* handle, mapping */
	bool accessible; /* mapping, registration */
} objects[256];

struct cuda_context {
	int ordinal;
};

static struct cuda_context contexts[GPUS] = { { 0 }, { 1 } };
static _Thread_local struct cuda_context *stack[8];
static _Thread_local unsigned depth;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool started, kernels_run;
static unsigned calls_until_failure;

static void unlock(const int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&mutex);
}

static bool fails_now(void)
{
	if (calls_until_failure == 0)
		return false;
	return --calls_until_failure == 0;
}

#define LOCK __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&mutex)
#define ENTER                                                                                      \
	LOCK;                                                                                      \
	REQUIRE(started)
#define ENTER_FALLIBLE                                                                             \
	ENTER;                                                                                     \
	if (fails_now())                                                                           \
	return CUDA_OUT_OF_MEMORY

static bool in_daemon(void)
{
	return strcmp(program_invocation_short_name, "gpudxd") == 0;
}

static int gpu_of(int ordinal)
{
	REQUIRE(ordinal >= 0 && ordinal < GPUS);
	return in_daemon() ? GPUS - 1 - ordinal : ordinal;
}

static struct object *add(struct object object)
{
	struct object *o = objects;

	while (o->kind != UNUSED)
		REQUIRE(++o < objects + ARRAY_SIZE(objects));
	*o = object;
	return o;
}

/* The object of that kind whose range has `address`, or NULL. */
static struct object *find(enum kind kind, uint64_t address)
{
	for (struct object *o = objects; o < objects + ARRAY_SIZE(objects); o++)
		if (o->kind == kind &&
		    address - (uintptr_t)(kind == REGISTRATION ? o->host : o->address) < o->size)
			return o;
	return NULL;
}

static struct object *find_exactly(enum kind kind, uint64_t address, size_t size)
{
	struct object *o = find(kind, address);

	REQUIRE(o && (uintptr_t)o->address == address && o->size == size);
	return o;
}

static struct object *by_handle(enum kind kind, uint64_t handle)
{
	uint64_t index = (handle - (uintptr_t)objects) / sizeof(*objects);

	REQUIRE(index < ARRAY_SIZE(objects) && objects[index].kind == kind);
	return &objects[index];
}

static void protect(const struct object *o, bool open)
{
	if (o->accessible)
		REQUIRE(mprotect(o->address, o->size, open ? PROT_READ | PROT_WRITE : PROT_NONE) ==
			0);
}

static char *reserve(char *at, size_t size)
{
	char *address =
		mmap(at, size, PROT_NONE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);

	REQUIRE(address != MAP_FAILED);
	return address;
}

/* Each function gets its type and its symbol from the list that the product loads. */
#define X(name, suffix, parameters) int name parameters __asm__(#name suffix);
CUDA_FUNCTIONS(X)

int cuInit(unsigned flags)
{
	LOCK;
	REQUIRE(flags == 0);
	started = true;
	return 0;
}

int cuGetErrorString(int result, const char **text)
{
	*text = result == CUDA_OUT_OF_MEMORY ? "out of memory" : NULL;
	return !*text;
}

int cuDeviceGetCount(int *count)
{
	ENTER;
	*count = GPUS;
	return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
	ENTER;
	if (ordinal < 0 || ordinal >= GPUS)
		return INVALID_DEVICE;
	*device = ordinal;
	return 0;
}

int cuDeviceGetName(char *name, int room, int device)
{
	snprintf(name, (size_t)room, "Model GPU %d", gpu_of(device));
	return 0;
}

int cuDeviceGetUuid(struct cuda_uuid *uuid, int device)
{
	memset(uuid, 0xa0 + gpu_of(device), sizeof(*uuid));
	return 0;
}

int cuDeviceGetPCIBusId(char *id, int room, int device)
{
	snprintf(id, (size_t)room, "0000:%02x:00.0", 0x10 + gpu_of(device));
	return 0;
}

/* Only GPU 0 can do RDMA. */
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	REQUIRE(attribute == CUDA_ATTRIBUTE_RDMA_WITH_VMM || attribute == CUDA_ATTRIBUTE_DMA_BUF);
	*value = gpu_of(device) == 0;
	return 0;
}

int cuDeviceTotalMem(size_t *bytes, int device)
{
	gpu_of(device);
	*bytes = MODEL_GPU_BYTES;
	return 0;
}

int cuDevicePrimaryCtxRetain(struct cuda_context **context, int device)
{
	ENTER_FALLIBLE;
	/* Without a context, the daemon cannot take the SMs from its tenants. */
	REQUIRE(!in_daemon());
	*context = &contexts[gpu_of(device)];
	return 0;
}

int cuCtxGetCurrent(struct cuda_context **context)
{
	ENTER;
	*context = depth ? stack[depth - 1] : NULL;
	return 0;
}

int cuCtxGetDevice(int *device)
{
	REQUIRE(depth);
	*device = stack[depth - 1]->ordinal;
	return 0;
}

int cuCtxPushCurrent(struct cuda_context *context)
{
	REQUIRE(context >= contexts && context < contexts + GPUS && depth < ARRAY_SIZE(stack));
	stack[depth++] = context;
	return 0;
}

int cuCtxPopCurrent(struct cuda_context **context)
{
	REQUIRE(depth);
	depth--;
	if (context)
		*context = stack[depth];
	return 0;
}

int cuStreamCreate(struct cuda_stream **stream, unsigned flags)
{
	ENTER_FALLIBLE;
	/* Any other stream would wait for a resident kernel. */
	REQUIRE(depth && flags == CUDA_STREAM_NON_BLOCKING);
	*stream = (struct cuda_stream *)add((struct object){ .kind = STREAM });
	return 0;
}

int cuMemcpyHtoDAsync(uint64_t to, const void *from, size_t size, struct cuda_stream *stream)
{
	ENTER_FALLIBLE;
	struct object *s = by_handle(STREAM, (uintptr_t)stream), *m = find(MAPPING, to);

	REQUIRE(depth && !s->host && m && m->accessible && m == find(MAPPING, to + size - 1));
	s->address = m->address + (to - (uintptr_t)m->address);
	s->size = size;
	s->host = malloc(size);
	REQUIRE(s->host);
	memcpy(s->host, from, size);
	return 0;
}

/* A copy happens at the last moment that CUDA allows. */
int cuStreamSynchronize(struct cuda_stream *stream)
{
	ENTER;
	struct object *s = by_handle(STREAM, (uintptr_t)stream);
	struct object *m = find(MAPPING, (uintptr_t)s->address);

	if (s->host) {
		REQUIRE(m);
		protect(m, true);
		memcpy(s->address, s->host, s->size);
		protect(m, kernels_run);
		free(s->host);
		s->host = NULL;
	}
	return 0;
}

int cuStreamDestroy(struct cuda_stream *stream)
{
	ENTER;
	struct object *s = by_handle(STREAM, (uintptr_t)stream);

	REQUIRE(!s->host);
	s->kind = UNUSED;
	return 0;
}

/* The GPU sees the pages at another address, as it may on real hosts. */
int cuMemHostRegister(void *host, size_t size, unsigned flags)
{
	ENTER_FALLIBLE;
	char *alias = reserve(NULL, size);

	REQUIRE(depth && flags == CUDA_REGISTER_PORTABLE_MAPPED);
	REQUIRE(!find(REGISTRATION, (uintptr_t)host));
	REQUIRE(mremap(host, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, alias) == alias);
	protect(add((struct object){ REGISTRATION, alias, size, host, .accessible = true }),
		kernels_run);
	return 0;
}

int cuMemHostGetDevicePointer(uint64_t *pointer, void *host, unsigned flags)
{
	ENTER_FALLIBLE;
	struct object *o = find(REGISTRATION, (uintptr_t)host);

	REQUIRE(depth && o && flags == 0);
	*pointer = (uintptr_t)(o->address + ((char *)host - o->host));
	return 0;
}

int cuMemHostUnregister(void *host)
{
	ENTER;
	struct object *o = find(REGISTRATION, (uintptr_t)host);
	bool still_mapped = o && msync(host, o->size, MS_ASYNC) == 0;

	REQUIRE(depth && still_mapped && o->host == host);
	munmap(o->address, o->size);
	o->kind = UNUSED;
	return 0;
}

static int check_allocation(const struct cuda_allocation *a)
{
	REQUIRE(a->type == CUDA_ALLOCATION_PINNED && a->location.type == CUDA_LOCATION_DEVICE);
	REQUIRE(!a->rdma_capable || gpu_of(a->location.id) == 0);
	return gpu_of(a->location.id);
}

int cuMemGetAllocationGranularity(size_t *size, const struct cuda_allocation *a, int option)
{
	ENTER;
	check_allocation(a);
	REQUIRE(option == 0 || option == 1);
	*size = GRANULE;
	return 0;
}

int cuMemCreate(uint64_t *handle, size_t size, const struct cuda_allocation *a, uint64_t flags)
{
	ENTER_FALLIBLE;
	char gpu = (char)check_allocation(a);
	int fd;

	REQUIRE(size && size % GRANULE == 0 && flags == 0);
	REQUIRE(!in_daemon() || a->handle_types == CUDA_HANDLE_POSIX_FD);
	if (size > MODEL_GPU_BYTES)
		return CUDA_OUT_OF_MEMORY;
	fd = memfd_create("gpu", MFD_CLOEXEC);
	REQUIRE(pwrite(fd, &gpu, 1, (off_t)size) == 1);
	*handle = (uintptr_t)add((struct object){ HANDLE, .size = size, .fd = fd, .gpu = gpu });
	return 0;
}

int cuMemRelease(uint64_t handle)
{
	ENTER;
	struct object *o = by_handle(HANDLE, handle);

	close(o->fd);
	o->kind = UNUSED;
	return 0;
}

int cuMemExportToShareableHandle(void *fd, uint64_t handle, int type, uint64_t flags)
{
	ENTER_FALLIBLE;
	REQUIRE(type == CUDA_HANDLE_POSIX_FD && flags == 0);
	*(int *)fd = fcntl(by_handle(HANDLE, handle)->fd, F_DUPFD_CLOEXEC, 0);
	return 0;
}

int cuMemImportFromShareableHandle(uint64_t *handle, void *shared, int type)
{
	ENTER_FALLIBLE;
	int fd = fcntl((int)(intptr_t)shared, F_DUPFD_CLOEXEC, 0);
	struct stat st;
	char gpu;

	REQUIRE(type == CUDA_HANDLE_POSIX_FD && fstat(fd, &st) == 0 && st.st_size % GRANULE == 1);
	REQUIRE(pread(fd, &gpu, 1, st.st_size - 1) == 1);
	*handle = (uintptr_t)add(
		(struct object){ HANDLE, .size = (size_t)st.st_size - 1, .fd = fd, .gpu = gpu });
	return 0;
}

int cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t hint,
			uint64_t flags)
{
	ENTER_FALLIBLE;
	REQUIRE(size && size % GRANULE == 0 && !(alignment & (alignment - 1)) && !hint && !flags);
	*address = (uintptr_t)add((struct object){ RESERVATION, reserve(NULL, size), .size = size })
			   ->address;
	return 0;
}

int cuMemAddressFree(uint64_t address, size_t size)
{
	ENTER;
	struct object *o = find_exactly(RESERVATION, address, size);

	REQUIRE(!find(MAPPING, address));
	munmap(o->address, size);
	o->kind = UNUSED;
	return 0;
}

int cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
	ENTER_FALLIBLE;
	struct object *h = by_handle(HANDLE, handle);
	char *at = find_exactly(RESERVATION, address, size)->address;

	REQUIRE(size == h->size && !offset && !flags && !find(MAPPING, address));
	REQUIRE(mmap(at, size, PROT_NONE, MAP_SHARED | MAP_FIXED, h->fd, 0) == at);
	add((struct object){ MAPPING, at, size, .gpu = h->gpu });
	return 0;
}

int cuMemUnmap(uint64_t address, size_t size)
{
	ENTER;
	struct object *o = find_exactly(MAPPING, address, size);

	reserve(o->address, size);
	o->kind = UNUSED;
	return 0;
}

int cuMemSetAccess(uint64_t address, size_t size, const struct cuda_access *access, size_t count)
{
	ENTER_FALLIBLE;
	struct object *o = find_exactly(MAPPING, address, size);

	REQUIRE(count == 1 && access->flags == CUDA_ACCESS_READ_WRITE);
	REQUIRE(access->location.type == CUDA_LOCATION_DEVICE);
	REQUIRE(gpu_of(access->location.id) == o->gpu);
	o->accessible = true;
	protect(o, kernels_run);
	return 0;
}

static void run_kernels(bool running)
{
	LOCK;
	kernels_run = running;
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		if (objects[i].kind != UNUSED)
			protect(&objects[i], running);
}

static void fail_call(unsigned n)
{
	LOCK;
	calls_until_failure = n;
}

static unsigned live_objects(void)
{
	LOCK;
	unsigned count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		count += objects[i].kind != UNUSED;
	return count;
}

static void set_device(int ordinal)
{
	depth = ordinal >= 0;
	stack[0] = depth ? &contexts[ordinal] : NULL;
}

static int current_device(void)
{
	REQUIRE(depth <= 1);
	return depth ? stack[0]->ordinal : -1;
}

static int device_of(const void *pointer)
{
	LOCK;
	struct object *o = find(MAPPING, (uintptr_t)pointer);

	return o ? o->gpu : -1;
}

__attribute__((destructor)) static void check_for_leaks(void)
{
	REQUIRE(live_objects() == 0);
}

const struct cuda_model cuda_model = {
	run_kernels, fail_call, live_objects, set_device, current_device, device_of,
};
