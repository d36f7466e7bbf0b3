/* Compiles only if common/cuda.h agrees with NVIDIA's header. */
#include "common/cuda.h"

#include <cuda.h>
#include <string_view>
#include <type_traits>

/* Two types are passed alike: of one size, and pointing to things of one size. */
template <class Ours, class Theirs>
constexpr bool alike()
{
	if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>)
		return false;
	else if constexpr (std::is_same_v<Ours, cuda_context *>)
		return std::is_same_v<Theirs, CUcontext>;
	else if constexpr (std::is_same_v<Ours, cuda_stream *>)
		return std::is_same_v<Theirs, CUstream>;
	else if constexpr (std::is_same_v<Ours, cuda_event *>)
		return std::is_same_v<Theirs, CUevent>;
	else if constexpr (std::is_same_v<Ours, cuda_module *>)
		return std::is_same_v<Theirs, CUmodule>;
	else if constexpr (std::is_same_v<Ours, cuda_function *>)
		return std::is_same_v<Theirs, CUfunction>;
	else if constexpr (std::is_pointer_v<Ours>)
		return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
	else if constexpr (std::is_void_v<Ours>)
		return std::is_void_v<Theirs>;
	else
		return sizeof(Ours) == sizeof(Theirs);
}

template <class... Ours, class... Theirs>
constexpr bool called_alike(int (*)(Ours...), CUresult (*)(Theirs...))
{
	return (alike<Ours, Theirs>() && ...);
}

#if CUDA_VERSION < 13000
#define cuDeviceGetUuid cuDeviceGetUuid_v2
#endif

/* NVIDIA's macros turn each name into the current version's symbol. */
#define TEXT(name) #name
/* NOLINTBEGIN(bugprone-macro-parentheses): `parameters` has its own */
#define X(name, suffix, parameters)                                                                \
	static_assert(std::string_view(TEXT(name)) == #name suffix, #name);                        \
	static_assert(called_alike((int(*) parameters) nullptr, (decltype(&name))nullptr), #name);
/* NOLINTEND(bugprone-macro-parentheses) */
CUDA_FUNCTIONS(X)
#if CUDA_VERSION >= 12050
X(cuCtxRecordEvent, "", (cuda_context *, cuda_event *))
#endif

#define SAME(ours, theirs) static_assert((int)(ours) == (int)(theirs), #ours)

SAME(CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(CUDA_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED);
SAME(CUDA_NOT_READY, CUDA_ERROR_NOT_READY);
SAME(CUDA_EVENT_NO_TIMING, CU_EVENT_DISABLE_TIMING);
SAME(CUDA_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(CUDA_POINTER_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
SAME(CUDA_POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(CUDA_MEMORY_HOST, CU_MEMORYTYPE_HOST);
SAME(CUDA_MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE);
SAME(CUDA_ATTRIBUTE_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(CUDA_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME(CUDA_HANDLE_POSIX_FD, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
SAME(CUDA_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
SAME(CUDA_ACCESS_READ_WRITE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME(CUDA_REGISTER_PORTABLE_MAPPED, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
SAME(CUDA_REGISTER_IO_MEMORY, CU_MEMHOSTREGISTER_IOMEMORY);
SAME(CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(CUDA_ATTRIBUTE_RDMA_WITH_VMM, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
SAME(CUDA_ATTRIBUTE_DMA_BUF, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
SAME(CUDA_ATTRIBUTE_RDMA_FLUSHES, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
SAME(CUDA_ATTRIBUTE_RDMA_ORDERING, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
SAME(CUDA_RANGE_DMA_BUF, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
SAME(CUDA_RDMA_FLUSH_BY_HOST, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
SAME(CUDA_RDMA_OF_CURRENT_CONTEXT, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
SAME(CUDA_RDMA_TO_OWNER, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
SAME(CUDA_RDMA_TO_OWNER, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
SAME(CUDA_RDMA_TO_ALL_DEVICES, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);

SAME(offsetof(cuda_location, id), offsetof(CUmemLocation, id));
SAME(offsetof(cuda_access, flags), offsetof(CUmemAccessDesc, flags));
SAME(offsetof(cuda_allocation, handle_types), offsetof(CUmemAllocationProp, requestedHandleTypes));
SAME(offsetof(cuda_allocation, location), offsetof(CUmemAllocationProp, location));
SAME(offsetof(cuda_allocation, rdma_capable),
     offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable));
SAME(CUDA_LAUNCH_PRIORITY, CU_LAUNCH_ATTRIBUTE_PRIORITY);
SAME(offsetof(cuda_launch_attribute, value), offsetof(CUlaunchAttribute, value.priority));
SAME(sizeof(cuda_launch_attribute), sizeof(CUlaunchAttribute));
SAME(offsetof(cuda_launch, stream), offsetof(CUlaunchConfig, hStream));
SAME(offsetof(cuda_launch, attribute_count), offsetof(CUlaunchConfig, numAttrs));
SAME(offsetof(cuda_rows, from.pitch), offsetof(CUDA_MEMCPY2D, srcPitch));
SAME(offsetof(cuda_rows, to.device), offsetof(CUDA_MEMCPY2D, dstDevice));
SAME(offsetof(cuda_rows, width), offsetof(CUDA_MEMCPY2D, WidthInBytes));
