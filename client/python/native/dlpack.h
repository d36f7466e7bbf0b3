/* DLPack 1.0, from its specification: Debian 12's header predates versioned capsules. */
#pragma once

#include "client/python/native/native.h"

#define DL_LEGACY_NAME "dltensor"
#define DL_VERSIONED_NAME "dltensor_versioned"

enum {
	DL_CPU = 1,
	DL_CUDA = 2,
	DL_CUDA_HOST = 3,
	DL_CUDA_MANAGED = 13
};
enum {
	DL_INT = 0,
	DL_UINT = 1,
	DL_FLOAT = 2,
	DL_BFLOAT = 4,
	DL_COMPLEX = 5,
	DL_BOOL = 6
};
enum {
	DL_READ_ONLY = 1 << 0,
	DL_IS_COPIED = 1 << 1
};

struct dl_device {
	int32_t type, id;
};

struct dl_type {
	uint8_t code, bits;
	uint16_t lanes;
};

struct dl_tensor {
	void *data;
	struct dl_device device;
	int32_t axes;
	struct dl_type type;
	const int64_t *shape;
	const int64_t *strides; /* in elements */
	uint64_t byte_offset;
};

/* In a capsule named "dltensor". */
struct dl_legacy {
	struct dl_tensor tensor;
	void *context;
	void (*deleter)(struct dl_legacy *self);
};

/* In a capsule named "dltensor_versioned". */
struct dl_versioned {
	uint32_t major, minor;
	void *context;
	void (*deleter)(struct dl_versioned *self);
	uint64_t flags;
	struct dl_tensor tensor;
};

/* Keeps a tensor's memory valid. `drop` runs in any thread, even after Python has ended. */
struct dl_owner {
	void (*hold)(void *context);
	void (*drop)(void *context);
	void *context;
};

/* Answers __dlpack__(**keywords) for a tensor in C order that no pending GPU work writes. */
PyObject *dlpack_export(const struct dl_tensor *tensor, struct dl_owner owner, PyObject *args,
			PyObject *keywords);
