/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * All that touches a LitePCIe board's registers: core.c for the board as a whole, and engine.c for
 * one direction of a channel. It is plain C that neither allocates nor locks, so that tests run the
 * same code outside the kernel. Failures are -errno, as uapi.h lists them, and set `why`.
 */
#ifndef GPUDX_LITEPCIE_ENGINE_H
#define GPUDX_LITEPCIE_ENGINE_H

#ifdef __KERNEL__
#include <linux/errno.h>
#else
#include <errno.h>
#include <stdbool.h>
#endif

#include "uapi.h"

struct core;

struct core_ops {
	__u32 (*read)(struct core *core, __u32 offset);
	void (*write)(struct core *core, __u32 offset, __u32 value);
	/* Lets the board run for at least this long. Only configuring and stopping pause. */
	void (*pause)(struct core *core, __u32 microseconds);
	__u64 (*now_ns)(struct core *core);
};

struct core_range {
	__u64 offset;
	__u64 bytes;
};

struct core {
	/* The owner sets these, and zeroes the rest. */
	const struct core_ops *ops;
	void *context;
	__u64 bar_bytes;
	struct core_range msix_table; /* which no map may name; empty if it is not in BAR0 */

	struct gpudx_litepcie_map map;
	__u32 armed; /* a bit for each interrupt source */
	struct core_side {
		__u32 depth;
		__u32 flags; /* of the START that has it */
		bool has_idle_bit;
		bool is_taken;
	} side[GPUDX_LITEPCIE_CHANNELS][2];
};

/* A region is a list of these, in order and with no gaps. All are multiples of 512 bytes. */
struct engine_segment {
	__u64 offset;
	__u64 bus;
	__u64 bytes;
};

/* Its counts are of descriptors, unless they say otherwise. */
struct engine {
	struct core *core;
	struct core_side *side;
	const struct engine_segment *segments;
	__u64 segment_count;
	__u32 channel;
	__u32 direction;
	__u32 base;
	__u32 source; /* its interrupt's bit, or 0 */
	__u32 buffer_bytes;
	bool reports_early;

	__u64 pushed;
	__u64 pushed_buffers;
	__u64 reported; /* finished, as the board has it */
	__u64 done;     /* truly finished */
	__u32 position; /* the status when last read */
	__u64 aging;    /* `reported` at `aging_since_ns` */
	__u64 aging_since_ns;
	struct engine_entry {
		__u32 buffer; /* the low bits of its number */
		__u32 requests;
	} entries[GPUDX_LITEPCIE_DEPTH];
};

static inline int refuse(const char **why, int code, const char *text)
{
	*why = text;
	return code;
}

/* These three exclude one another on a core. No engine may be running when it is configured. */
int core_configure(struct core *core, const struct gpudx_litepcie_map *map, const char **why);
/* `segments` must last until engine_stop(). Sets `start->depth`. */
int engine_start(struct engine *engine, struct core *core, const struct engine_segment *segments,
		 __u64 segment_count, struct gpudx_litepcie_start *start, const char **why);
/* 0 once the region is safe to free; -ENODEV if nothing answers; -ETIMEDOUT if it will not stop. */
int engine_stop(struct engine *engine);

/* STEP, but for arming, which comes first. It ignores `step->buffers`, and takes a copy of them. */
int engine_step(struct engine *engine, const struct gpudx_litepcie_buffer *buffers,
		struct gpudx_litepcie_step *step);

/* These three exclude one another on a core. Disarm an engine before stopping it. */
void engine_arm(struct engine *engine);
void engine_disarm(struct engine *engine);
/* Vector `vector` of `vectors` came. Disarms the sources behind it, and returns their bits. */
__u32 core_interrupt(struct core *core, __u32 vector, __u32 vectors);

#endif
