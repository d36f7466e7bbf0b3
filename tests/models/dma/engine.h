/*
 * Plays a device's DMA engine, between a host buffer and the same offsets in GPU memory.
 * GPUDX_MODEL_DMA picks how:
 *   copy (or unset)  with the GPU's copy engines, on a real GPU or on tests/models/cuda
 *   dma-buf          through a mapping of the model's dma-buf, which its GPU 1 cannot give
 *   none             the device says that it cannot reach GPUs
 */
#pragma once

#include "drivers/memory.h"

struct engine {
	const struct memory *gpu;
	uint8_t *host;     /* as large as the GPU memory, and zeroed */
	uint8_t *aperture; /* or `stream` */
	struct cuda_stream *stream;
	struct error error; /* the first failure of a transfer */
};

bool engine_exists(void);

/* Close it even if this fails. */
int engine_open(struct engine *e, const struct memory *gpu, struct error *error);
void engine_close(struct engine *e);

/* Transfers go between these two. The second returns whether all were made. */
void engine_begin(struct engine *e);
bool engine_finish(struct engine *e);

void engine_write(struct engine *e, uint64_t offset, uint32_t size);
void engine_read(struct engine *e, uint64_t offset, uint32_t size);
