/* Mapping GPU allocations into the current context. */
#pragma once

#include "common/cuda.h"

/* Takes over `handle`. */
int cuda_map(int device, uint64_t handle, size_t size, uint64_t *ret_address, struct error *error);

/* The same for a shareable handle, which stays the caller's. */
int cuda_map_fd(int device, int fd, size_t size, uint64_t *ret_address, struct error *error);

void cuda_unmap(uint64_t address, size_t size);
