/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* Memory that is held in place and mapped for a board. */
#ifndef GPUDX_LITEPCIE_REGION_H
#define GPUDX_LITEPCIE_REGION_H

#include <linux/dma-buf.h>
#include <linux/scatterlist.h>

#include "engine.h"

/* All zeroes is no region. */
struct region {
	struct device *dev;
	u32 source;
	struct engine_segment *segments;
	u64 segment_count;

	struct dma_buf *dma_buf;
	struct dma_buf_attachment *attachment;
	bool is_pinned;

	struct page **pages;
	unsigned long page_count;
	struct mm_struct *mm; /* charged with `charge` pages */
	unsigned long charge;
	struct sg_table table;

	struct sg_table *mapped; /* `table`, or the exporter's */
};

int region_import(struct region *region, struct device *dev,
		  const struct gpudx_litepcie_import *import, const char **why);

/* Only once DMA has stopped. Own pages outlive this wherever they are still mapped. */
void region_release(struct region *region);

/* For a board that may still use it: the memory stays held until the host restarts. */
void region_abandon(struct region *region);

#endif
