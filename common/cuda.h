/*
 * The part of the CUDA driver API that we use, loaded at run time. It is declared here so that a
 * build needs no toolkit and runs with or without a GPU; a test compares it with NVIDIA's header.
 */
#pragma once

#include "common/error.h"

struct cuda_context;
struct cuda_stream;
struct cuda_event;
struct cuda_module;
struct cuda_function;

enum {
	CUDA_OUT_OF_MEMORY = 2,
	CUDA_NOT_INITIALIZED = 3,
	CUDA_NOT_READY = 600,
	CUDA_LAUNCH_PRIORITY = 8,
	CUDA_EVENT_NO_TIMING = 2,
	CUDA_POINTER_MEMORY_TYPE = 2,
	CUDA_POINTER_DEVICE_POINTER = 3,
	CUDA_POINTER_DEVICE_ORDINAL = 9,
	CUDA_MEMORY_HOST = 1,
	CUDA_MEMORY_DEVICE = 2,
	CUDA_ATTRIBUTE_MULTIPROCESSORS = 16,
	CUDA_ALLOCATION_PINNED = 1,
	CUDA_HANDLE_POSIX_FD = 1,
	CUDA_LOCATION_DEVICE = 1,
	CUDA_ACCESS_READ_WRITE = 3,
	CUDA_REGISTER_PORTABLE_MAPPED = 1 | 2,
	CUDA_REGISTER_IO_MEMORY = 4,
	CUDA_STREAM_NON_BLOCKING = 1,
	CUDA_ATTRIBUTE_RDMA_WITH_VMM = 110,
	CUDA_ATTRIBUTE_RDMA_FLUSHES = 117,
	CUDA_ATTRIBUTE_RDMA_ORDERING = 118,
	CUDA_ATTRIBUTE_DMA_BUF = 124,
	CUDA_RANGE_DMA_BUF = 1,
	CUDA_RDMA_FLUSH_BY_HOST = 1,
	CUDA_RDMA_OF_CURRENT_CONTEXT = 0,
	CUDA_RDMA_TO_OWNER = 100,
	CUDA_RDMA_TO_ALL_DEVICES = 200,
};

struct cuda_uuid {
	uint8_t bytes[16];
};

struct cuda_location {
	int type;
	int id;
};

struct cuda_allocation {
	int type;
	int handle_types;
	struct cuda_location location;
	void *win32;
	uint8_t compression;
	uint8_t rdma_capable;
	uint16_t usage;
	uint8_t reserved[4];
};

struct cuda_access {
	struct cuda_location location;
	int flags;
};

struct cuda_launch_attribute {
	int id;
	int padding;
	int value;
	int rest[15];
};

struct cuda_launch {
	unsigned grid[3], block[3], shared_bytes;
	struct cuda_stream *stream;
	struct cuda_launch_attribute *attributes;
	unsigned attribute_count;
};

struct cuda_rows {
	struct cuda_rows_end {
		size_t x, y;
		int memory;
		const void *host;
		uint64_t device;
		void *array;
		size_t pitch;
	} from, to;
	size_t width, height;
};

/* X(name, suffix of the symbol, parameters). CUDA 12.0, which is driver 525, has them all. */
/* clang-format off */
#define CUDA_FUNCTIONS(X) \
	X(cuInit, "", (unsigned)) \
	X(cuGetErrorString, "", (int, const char **)) \
	X(cuDeviceGetCount, "", (int *)) \
	X(cuDeviceGet, "", (int *, int)) \
	X(cuDeviceGetName, "", (char *, int, int)) \
	X(cuDeviceGetUuid, "_v2", (struct cuda_uuid *, int)) \
	X(cuDeviceGetPCIBusId, "", (char *, int, int)) \
	X(cuDeviceGetAttribute, "", (int *, int, int)) \
	X(cuDeviceTotalMem, "_v2", (size_t *, int)) \
	X(cuDevicePrimaryCtxRetain, "", (struct cuda_context **, int)) \
	X(cuCtxGetCurrent, "", (struct cuda_context **)) \
	X(cuCtxGetDevice, "", (int *)) \
	X(cuCtxGetId, "", (struct cuda_context *, uint64_t *)) \
	X(cuCtxPushCurrent, "_v2", (struct cuda_context *)) \
	X(cuCtxPopCurrent, "_v2", (struct cuda_context **)) \
	X(cuStreamCreate, "", (struct cuda_stream **, unsigned)) \
	X(cuStreamQuery, "", (struct cuda_stream *)) \
	X(cuStreamSynchronize, "", (struct cuda_stream *)) \
	X(cuStreamDestroy, "_v2", (struct cuda_stream *)) \
	X(cuMemcpyHtoDAsync, "_v2", (uint64_t, const void *, size_t, struct cuda_stream *)) \
	X(cuMemcpyDtoHAsync, "_v2", (void *, uint64_t, size_t, struct cuda_stream *)) \
	X(cuMemcpy2DAsync, "_v2", (const struct cuda_rows *, struct cuda_stream *)) \
	X(cuStreamWriteValue64, "_v2", (struct cuda_stream *, uint64_t, uint64_t, unsigned)) \
	X(cuEventCreate, "", (struct cuda_event **, unsigned)) \
	X(cuEventRecord, "", (struct cuda_event *, struct cuda_stream *)) \
	X(cuEventQuery, "", (struct cuda_event *)) \
	X(cuEventSynchronize, "", (struct cuda_event *)) \
	X(cuEventDestroy, "_v2", (struct cuda_event *)) \
	X(cuCtxSynchronize, "", (void)) \
	X(cuModuleLoadData, "", (struct cuda_module **, const void *)) \
	X(cuModuleGetFunction, "", (struct cuda_function **, struct cuda_module *, const char *)) \
	X(cuLaunchKernel, "", (struct cuda_function *, unsigned, unsigned, unsigned, unsigned, \
			       unsigned, unsigned, unsigned, struct cuda_stream *, void **, void **)) \
	X(cuLaunchKernelEx, "", (const struct cuda_launch *, struct cuda_function *, void **, void **)) \
	X(cuMemAlloc, "_v2", (uint64_t *, size_t)) \
	X(cuMemFree, "_v2", (uint64_t)) \
	X(cuMemHostAlloc, "", (void **, size_t, unsigned)) \
	X(cuMemFreeHost, "", (void *)) \
	X(cuPointerGetAttributes, "", (unsigned, int *, void **, uint64_t)) \
	X(cuMemHostRegister, "_v2", (void *, size_t, unsigned)) \
	X(cuMemHostUnregister, "", (void *)) \
	X(cuMemHostGetDevicePointer, "_v2", (uint64_t *, void *, unsigned)) \
	X(cuMemGetAllocationGranularity, "", (size_t *, const struct cuda_allocation *, int)) \
	X(cuMemCreate, "", (uint64_t *, size_t, const struct cuda_allocation *, uint64_t)) \
	X(cuMemRelease, "", (uint64_t)) \
	X(cuMemExportToShareableHandle, "", (void *, uint64_t, int, uint64_t)) \
	X(cuMemImportFromShareableHandle, "", (uint64_t *, void *, int)) \
	X(cuMemAddressReserve, "", (uint64_t *, size_t, size_t, uint64_t, uint64_t)) \
	X(cuMemAddressFree, "", (uint64_t, size_t)) \
	X(cuMemMap, "", (uint64_t, size_t, size_t, uint64_t, uint64_t)) \
	X(cuMemGetHandleForAddressRange, "", (void *, uint64_t, size_t, int, uint64_t)) \
	X(cuFlushGPUDirectRDMAWrites, "", (int, int)) \
	X(cuMemUnmap, "", (uint64_t, size_t)) \
	X(cuMemSetAccess, "", (uint64_t, size_t, const struct cuda_access *, size_t))
/* clang-format on */

struct cuda {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define X(name, suffix, parameters) int(*name) parameters;
	CUDA_FUNCTIONS(X)
#undef X
	/* NULL before CUDA 12.5. */
	int (*cuCtxRecordEvent)(struct cuda_context *, struct cuda_event *);
};

/* Valid once cuda_load() has succeeded. */
extern struct cuda cuda;

/* Loads and starts the driver, once; that can take seconds. -ENODEV says why there is no GPU. */
int cuda_load(struct error *error);

/* Returns 0 for a result of 0, else -ENOMEM or -EIO. */
int cuda_check(int result, const char *function, struct error *error);

#define CUDA_CALL(error, function, ...) cuda_check(cuda.function(__VA_ARGS__), #function, error)
