/* A test's own use of a GPU, or of the model: whichever libcuda.so.1 the loader finds. */
#pragma once

#include "common/cuda.h"
#include "tests/harness/check.h"

#define assert_cuda(function, ...) assert_int_equal(cuda.function(__VA_ARGS__), 0)

/* Makes the first GPU's context this thread's. */
void gpu_start(void);

uint64_t gpu_upload(const void *from, size_t size);
void gpu_download(void *to, uint64_t from, size_t size);
