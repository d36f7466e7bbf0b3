#include "common/cuda_memory.h"

void cuda_unmap(uint64_t address, size_t size)
{
	cuda.cuMemUnmap(address, size);
	cuda.cuMemAddressFree(address, size);
}

int cuda_map(int device, uint64_t handle, size_t size, uint64_t *ret_address, struct error *error)
{
	struct cuda_access access = { { CUDA_LOCATION_DEVICE, device }, CUDA_ACCESS_READ_WRITE };
	uint64_t address = 0;
	int r = CUDA_CALL(error, cuMemAddressReserve, &address, size, 0, 0, 0);

	if (r == 0) {
		r = CUDA_CALL(error, cuMemMap, address, size, 0, handle, 0);
		if (r < 0)
			cuda.cuMemAddressFree(address, size);
	}
	cuda.cuMemRelease(handle);
	if (r < 0)
		return r;

	r = CUDA_CALL(error, cuMemSetAccess, address, size, &access, 1);
	if (r < 0)
		cuda_unmap(address, size);
	else
		*ret_address = address;
	return r;
}

int cuda_map_fd(int device, int fd, size_t size, uint64_t *ret_address, struct error *error)
{
	uint64_t handle;
	int r = CUDA_CALL(error, cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd,
			  CUDA_HANDLE_POSIX_FD);

	return r < 0 ? r : cuda_map(device, handle, size, ret_address, error);
}
