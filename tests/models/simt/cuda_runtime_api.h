/* The runtime calls that the GPU tests make. In the model, the CPU can reach all memory. */
#pragma once

#include <stdlib.h>
#include <string.h>

typedef int cudaError_t;

#define cudaGetErrorString(error) "out of memory"
#define cudaMalloc(pointer, size) posix_memalign(pointer, 256, size)
#define cudaHostAlloc(pointer, size, flags) cudaMalloc(pointer, size)
#define cudaFree(pointer) (free(pointer), 0)
#define cudaMemcpy(to, from, size, kind) (memcpy(to, from, size), 0)
#define cudaDeviceSynchronize() 0
