/* A ring's data area, in host or GPU memory, mapped for a port's DMA. */
#pragma once

#include "drivers/dpdk/port.h"

struct area {
	struct port *port;   /* NULL unless it is mapped */
	uint8_t *data;       /* the whole area. On a GPU this is only a number. */
	uint64_t begin, end; /* the offsets that are mapped: whole pages */
	uint64_t page;
	int dma_buf; /* or -1 */

	struct cuda_context *context; /* NULL in host memory */
	int16_t gpudev;               /* DPDK's number for the GPU, or RTE_GPU_ID_NONE */
	bool must_flush;
};

/*
 * Both with the port's `control`. DPDK is told of pages of at least `page` bytes. Unmapping takes
 * a zeroed area too, and must follow the end of DMA.
 */
int area_map(struct area *a, struct port *port, const struct channel *channel, uint64_t page,
	     struct error *error);
void area_unmap(struct area *a);

/* A lender's barrier, for a `struct area` on a GPU. */
bool area_barrier(void *area);
