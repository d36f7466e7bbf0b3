/*
 * The daemon's use of GPUs. It only allocates, and so needs no CUDA context: anything that it ran
 * on a GPU would take a time slice from its tenants' kernels. These calls block.
 */
#pragma once

#include "common/cuda.h"

struct gpu {
	char name[16];
	char description[192];
};

/* Returns how many it described, or -ENODEV. */
int gpu_list(struct gpu *gpus, int max, struct error *error);

/* Returns a descriptor that alone keeps the memory alive. Rounds `*size` up. */
int gpu_allocate(const struct cuda_uuid *uuid, uint64_t *size, struct error *error);
