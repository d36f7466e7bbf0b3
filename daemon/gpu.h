/*
 * The daemon's use of GPUs. It runs nothing on the SMs, which would take a time slice from its
 * tenants' kernels, and has a CUDA context only once a queue needs one. These calls block.
 */
#pragma once

#include "common/cuda.h"
#include "drivers/rma/rma.h"

#define USUAL_GPU_PAGE (2 * MiB)

struct gpu {
	char name[16];
	char description[192];
};

/* Returns how many it described, or -ENODEV. */
int gpu_list(struct gpu *gpus, int max, struct error *error);

/* Returns a descriptor that alone keeps the memory alive. Rounds `*size` up. */
int gpu_allocate(const struct cuda_uuid *uuid, uint64_t *size, struct error *error);

/* Maps such a descriptor into the daemon's context on that GPU, which the first call makes. */
int gpu_map(const struct cuda_uuid *uuid, int fd, uint64_t size, struct memory *ret,
	    struct error *error);
void gpu_unmap(const struct memory *memory);

int gpu_stream_create(const struct memory *memory, struct cuda_stream **ret, struct error *error);
void gpu_stream_destroy(const struct memory *memory, struct cuda_stream *stream);

int gpu_clear(const struct memory *memory, struct error *error);

/* Writes a word of mapped memory, and waits for that. */
int gpu_store(const struct memory *memory, struct cuda_stream *stream, uint64_t offset,
	      uint64_t value, struct error *error);
