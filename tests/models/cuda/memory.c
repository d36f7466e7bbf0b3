#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "tests/models/cuda/objects.h"

#define GRANULE (2 * MiB)
#define ALIGNMENT 256
#define POISON 0xdb
#define INVALID_VALUE 1
#define PEER_ACCESS_UNSUPPORTED 217
#define NOT_PERMITTED 800

static char *reserve(char *at, size_t size)
{
	char *address =
		mmap(at, size, PROT_NONE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);

	REQUIRE(address != MAP_FAILED);
	return address;
}

struct object *find_pinned(const void *host)
{
	struct object *o = find(REGISTRATION, (uintptr_t)host);

	return o ? o : find(PINNED, (uintptr_t)host);
}

/* Mapped privately wherever junk is needed, so that memory costs nothing until it is touched. */
static int junk_file(void)
{
	static int fd = -1;
	char page[4096];

	if (fd < 0) {
		fd = memfd_create("junk", MFD_CLOEXEC);
		memset(page, POISON, sizeof(page));
		for (size_t done = 0; done < GRANULE; done += sizeof(page))
			REQUIRE(write(fd, page, sizeof(page)) == sizeof(page));
	}
	return fd;
}

/* Junk, as near to a page that faults as its alignment allows. */
static char *allocate(size_t size)
{
	size_t pages = round_up(size, PAGE);
	char *start = reserve(NULL, pages + PAGE);

	REQUIRE(depth && size);
	for (size_t at = 0; at < pages; at += GRANULE)
		REQUIRE(mmap(start + at, MIN(pages - at, GRANULE), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_FIXED, junk_file(), 0) == start + at);
	return start + pages - round_up(size, ALIGNMENT);
}

/* Like the driver's, it waits for the GPU. */
static int deallocate(enum kind kind, uint64_t address)
{
	struct object *o = find(kind, address);

	REQUIRE(depth && o && (uintptr_t)o->address == address);
	finish_all_work();
	munmap(o->address - address % PAGE, round_up(o->size, PAGE) + PAGE);
	o->kind = UNUSED;
	return 0;
}

int cuMemAlloc(uint64_t *address, size_t size)
{
	ENTER_FALLIBLE;
	struct object *o;

	if (size > MODEL_GPU_BYTES)
		return CUDA_OUT_OF_MEMORY;
	o = add((struct object){ ALLOCATION, allocate(size), size, .gpu = current_ordinal(),
				 .accessible = true });
	protect(o, kernels_run);
	*address = (uintptr_t)o->address;
	return 0;
}

int cuMemFree(uint64_t address)
{
	ENTER;
	return deallocate(ALLOCATION, address);
}

int cuMemHostAlloc(void **host, size_t size, unsigned flags)
{
	ENTER_FALLIBLE;
	REQUIRE(flags < 8);
	*host = allocate(size);
	add((struct object){ PINNED, *host, size, *host, .accessible = true });
	return 0;
}

int cuMemFreeHost(void *host)
{
	ENTER;
	return deallocate(PINNED, (uintptr_t)host);
}

/* Memory that the driver does not know gives zeros, and no error. */
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, uint64_t pointer)
{
	ENTER;
	struct object *pinned = find_pinned((void *)pointer);
	struct object *o = pinned ? pinned : find_for_gpu(pointer, 1);
	unsigned type = !o ? 0 : o->host ? CUDA_MEMORY_HOST : CUDA_MEMORY_DEVICE;

	if (pinned)
		pointer += (uintptr_t)o->address - (uintptr_t)o->host;
	for (unsigned i = 0; i < count; i++) {
		if (attributes[i] == CUDA_POINTER_MEMORY_TYPE) {
			*(unsigned *)values[i] = type;
		} else if (attributes[i] == CUDA_POINTER_DEVICE_ORDINAL) {
			*(int *)values[i] = o ? o->gpu : -2;
		} else {
			REQUIRE(attributes[i] == CUDA_POINTER_DEVICE_POINTER);
			*(uint64_t *)values[i] = o ? pointer : 0;
		}
	}
	return 0;
}

/* The GPU sees shared pages at another address, as it may on real hosts. */
int cuMemHostRegister(void *host, size_t size, unsigned flags)
{
	ENTER_FALLIBLE;
	static const void *refused;
	char *alias;

	REQUIRE(depth &&
		(flags & ~(unsigned)CUDA_REGISTER_IO_MEMORY) == CUDA_REGISTER_PORTABLE_MAPPED);
	REQUIRE(!find_pinned(host));
	if (flags & CUDA_REGISTER_IO_MEMORY && getenv("GPUDX_MODEL_NO_IO_MEMORY")) {
		refused = host;
		return NOT_PERMITTED;
	}
	/* A device's registers cannot be pinned as memory either. */
	if (refused == host) {
		refused = NULL;
		return INVALID_VALUE;
	}
	alias = reserve(NULL, size);
	if (mremap(host, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, alias) != alias) {
		munmap(alias, size);
		alias = host;
	}
	protect(add((struct object){ REGISTRATION, alias, size, host, .accessible = true }),
		kernels_run);
	return 0;
}

int cuMemHostGetDevicePointer(uint64_t *pointer, void *host, unsigned flags)
{
	ENTER_FALLIBLE;
	struct object *o = find_pinned(host);

	REQUIRE(depth && o && flags == 0);
	*pointer = (uintptr_t)(o->address + ((char *)host - o->host));
	return 0;
}

int cuMemHostUnregister(void *host)
{
	ENTER;
	struct object *o = find(REGISTRATION, (uintptr_t)host);
	bool still_mapped = o && msync(o->host - (uintptr_t)host % PAGE, o->size, MS_ASYNC) == 0;

	REQUIRE(depth && still_mapped && o->host == host);
	if (o->address != o->host)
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

/* In a guest, a device node that hands out real dma-bufs: udmabuf, or tests/fpga/guest's. */
static const char *exporter(void)
{
	return getenv("GPUDX_MODEL_EXPORTER");
}

static int export_memory(size_t size)
{
	autoclose int node = open(exporter(), O_RDWR | O_CLOEXEC);
	autoclose int pages = -1;

	if (strcmp(exporter(), "/dev/udmabuf") != 0)
		return ioctl(node, 0, size);
	size = round_up(size, PAGE);
	pages = memfd_create("gpu", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	REQUIRE(ftruncate(pages, (off_t)size) == 0 &&
		fcntl(pages, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
	return ioctl(node, UDMABUF_CREATE,
		     &(struct udmabuf_create){ (uint32_t)pages, UDMABUF_FLAGS_CLOEXEC, 0, size });
}

/* A file of the memory and one more byte, which in a memfd says whose memory it is. */
static int create_memory(size_t size, char gpu)
{
	int fd = exporter() ? export_memory(size + 1) : memfd_create("gpu", MFD_CLOEXEC);

	REQUIRE(exporter() ? fd >= 0 && gpu == 0 : pwrite(fd, &gpu, 1, (off_t)size) == 1);
	return fd;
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
	fd = create_memory(size, gpu);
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
	char gpu = 0;
	size_t size;

	REQUIRE(type == CUDA_HANDLE_POSIX_FD && fstat(fd, &st) == 0 && st.st_size % GRANULE);
	size = (size_t)st.st_size / GRANULE * GRANULE;
	REQUIRE(exporter() || pread(fd, &gpu, 1, (off_t)size) == 1);
	*handle = (uintptr_t)add((struct object){ HANDLE, .size = size, .fd = fd, .gpu = gpu });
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
	add((struct object){ MAPPING, at, size, .fd = fcntl(h->fd, F_DUPFD_CLOEXEC, 0),
			     .gpu = h->gpu });
	return 0;
}

int cuMemUnmap(uint64_t address, size_t size)
{
	ENTER;
	struct object *o = find_exactly(MAPPING, address, size);

	reserve(o->address, size);
	close(o->fd);
	o->kind = UNUSED;
	return 0;
}

/* The memory's own memfd stands for the dma-buf, so a range must start where that does. */
int cuMemGetHandleForAddressRange(void *fd, uint64_t address, size_t size, int type, uint64_t flags)
{
	ENTER_FALLIBLE;
	struct object *o = find(MAPPING, address);

	REQUIRE(depth && o && holds(o, address, size) && o->gpu == 0);
	REQUIRE(address == (uintptr_t)o->address);
	REQUIRE(size % PAGE == 0 && type == CUDA_RANGE_DMA_BUF && !flags);
	*(int *)fd = fcntl(o->fd, F_DUPFD_CLOEXEC, 0);
	REQUIRE(*(int *)fd >= 0);
	return 0;
}

int cuMemSetAccess(uint64_t address, size_t size, const struct cuda_access *access, size_t count)
{
	ENTER_FALLIBLE;
	struct object *o = find_exactly(MAPPING, address, size);

	REQUIRE(count == 1 && access->flags == CUDA_ACCESS_READ_WRITE);
	REQUIRE(access->location.type == CUDA_LOCATION_DEVICE);
	if (gpu_of(access->location.id) != o->gpu)
		return PEER_ACCESS_UNSUPPORTED;
	o->accessible = true;
	protect(o, kernels_run);
	return 0;
}
