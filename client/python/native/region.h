/* What an RMA queue and its regions share. None of it is a Python object: tensors may outlive
 * Python. */
#pragma once

#include <stdatomic.h>

#include "client/python/native/memory.h"

/* A tenant, which lasts until its queue is closed and its regions' tensors are gone. */
struct home {
	atomic_uint holders;
	unsigned generation;
	struct gpudx_tenant *tenant;
	int gpu; /* the queue's, or NO_GPU */
};

/* These two need no GIL, and may block. */
void home_drop(struct home *home);
void home_await_gpu(const struct home *home);

/* Makes a gpudx._native.Region, on the home's GPU or on the host. */
PyObject *region_new(struct home *home, size_t size, bool on_gpu, struct gpudx_region **ret);
