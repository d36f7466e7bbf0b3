/* The memory that types move: what the caller lends, and what pack() returns. */
#pragma once

#include "client/python/native/dlpack.h"
#include "common/cuda.h"

#define NO_GPU (-1)

struct memory {
	void *data;
	size_t size;
	int gpu; /* or NO_GPU */
};

/* From a memoryview or a DLPack capsule, and valid as long as that. Raises if it returns false. */
bool memory_borrow(PyObject *lender, const char *name, bool to_write, struct memory *ret);

/* Makes a Packed of `memory->size` bytes on `memory->gpu`, and fills in `memory->data`. */
PyObject *packed_new(struct memory *memory);

/* Makes the GPU's primary context current, which is the one that tensors live in. Needs no GIL. */
int context_enter(int gpu, struct error *error);
void context_leave(void);
