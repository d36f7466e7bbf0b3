/* What the files of the benchmark `fpga` share. A model's channel 0 counts in 64-bit words. */
#pragma once

#include "flow.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "bench.h"

/* In memory that the CPU and the GPU share. */
struct fpga_tally {
	uint32_t wrong; /* 0, or 1 + the number of a buffer that failed its check */
	int32_t status; /* of a failed wait */
	uint32_t checked[MAX_WARPS] __attribute__((aligned(128))); /* buffers, by each warp */
};

static inline bool is_counter(const void *data, uint64_t first, uint64_t count)
{
	const uint64_t *words = (const uint64_t *)data;
	uint64_t differs = 0;

	for (uint64_t i = 0; i < count; i++)
		differs |= words[i] ^ (first + i);
	return !differs;
}

/* fpga_kernels.cu */

/* Checks until the queue is stopped. */
void gpu_start_counter_reader(struct gpudx_descriptor rx, uint32_t size, struct fpga_tally *tally);

/* Starts a copy from pinned memory to the GPU, and with a tally, a check of it there. */
void gpu_upload_counter(void *to, const void *from, uint64_t first, uint64_t count,
			struct fpga_tally *tally);
void gpu_await_upload(void);

void *gpu_device_alloc(size_t size);
void gpu_device_free(void *memory);

/* fpga_rivals.c. The last three return Gb/s, from one run. */

/* The path of a part of the tests' model, or NULL. It is valid until the next call. */
const char *fpga_model_part(const char *name);
unsigned fpga_model_threads(void);

double fpga_model_alone(uint32_t size, uint64_t ring_bytes);
double fpga_stock_way(void);
double fpga_pcie_copy(void);

#ifdef __cplusplus
}
#endif
