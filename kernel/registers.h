/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* What has been the same in every LitePCIe since release 2022.08, and so comes from no map. */
#ifndef GPUDX_LITEPCIE_REGISTERS_H
#define GPUDX_LITEPCIE_REGISTERS_H

#include "engine.h"

#define BLOCK_BYTES 0x400 /* LiteX starts each block on a multiple of this, at the least */
#define NO_ANSWER 0xffffffffU

/* One direction of a channel. */
#define DMA_ENABLE 0x00
#define DMA_ENABLE_RUN 1U
#define DMA_ENABLE_IDLE 2U
#define DMA_LENGTH 0x04
#define DMA_LENGTH_NO_INTERRUPT (1U << 24)
#define DMA_LENGTH_NO_LAST (1U << 25)
#define DMA_ADDRESS_LOW 0x08
#define DMA_ADDRESS_HIGH 0x0c /* writing it pushes the descriptor */
#define DMA_LOOP 0x10
#define DMA_STATUS 0x14
#define DMA_LEVEL 0x18
#define DMA_RESET 0x1c
#define DMA_BYTES 0x20

#define DMA_PARTS 0x40 /* where a channel's optional parts begin */
#define DMA_PARTS_END 0x80
#define SYNCHRONIZER_MODE 0x04
#define SYNCHRONIZER_MODE_PPS 2U

#define CTRL_SCRATCH 0x04
#define MSI_VECTOR 0x08

#define REQUEST_BYTES 512 /* the most in one read or write on the bus */

static inline __u32 core_read(struct core *core, __u32 offset)
{
	return core->ops->read(core, offset);
}

static inline void core_write(struct core *core, __u32 offset, __u32 value)
{
	core->ops->write(core, offset, value);
}

/* Stops a direction whose longest descriptor has `longest` bytes. Returns as engine_stop(). */
int core_halt(struct core *core, __u32 channel, __u32 direction, __u32 longest);

/* Sets a channel's loopback and synchronizer as its running directions ask. */
void core_set_parts(struct core *core, __u32 number);

#endif
