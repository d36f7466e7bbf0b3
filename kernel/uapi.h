/* SPDX-License-Identifier: BSD-3-Clause OR (GPL-2.0-only WITH Linux-syscall-note) */
/*
 * What the gpudx-litepcie module offers the daemon. One open file is one direction of one channel:
 *
 *	open, READ (to check the map), CONFIGURE, IMPORT, START, then STEP and poll, then close
 *
 * Close returns once DMA has stopped. A mapping holds the file open, so unmap first.
 * After the device is removed, every call answers ENODEV and poll says POLLHUP.
 * Where there is a `why`, a refusal fills it in. Unknown flags give EINVAL.
 */
#ifndef GPUDX_LITEPCIE_UAPI_H
#define GPUDX_LITEPCIE_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* The PCI driver's name, and the start of a node's: /dev/gpudx-litepcie-0000:01:00.0. */
#define GPUDX_LITEPCIE_NAME "gpudx-litepcie"
#define GPUDX_LITEPCIE_NODE "/dev/" GPUDX_LITEPCIE_NAME "-"

#define GPUDX_LITEPCIE_CHANNELS 16
#define GPUDX_LITEPCIE_DEPTH 256 /* of a table, and of a batch; a deeper table is used this far */
#define GPUDX_LITEPCIE_MAX_BUFFER (8U << 20)
#define GPUDX_LITEPCIE_MAX_REGION (64ULL << 30)
#define GPUDX_LITEPCIE_MAX_OWN (256U << 20)
#define GPUDX_LITEPCIE_ALIGN 64 /* of a buffer's offset; a multiple of 512 saves a descriptor */
#define GPUDX_LITEPCIE_ABSENT 0xffffffffU
#define GPUDX_LITEPCIE_WHY 128

enum gpudx_litepcie_direction {
	GPUDX_LITEPCIE_WRITER, /* from the board to memory */
	GPUDX_LITEPCIE_READER,
};

enum gpudx_litepcie_interrupts {
	GPUDX_LITEPCIE_POLLED,
	GPUDX_LITEPCIE_MSI,
	GPUDX_LITEPCIE_MSI_MULTI,
	GPUDX_LITEPCIE_MSIX,
};

/* Up to GPUDX_LITEPCIE_DEPTH consecutive registers. ERANGE past BAR0; `count` may be 0. */
struct gpudx_litepcie_read {
	__u64 values; /* points to `count` __u32 */
	__u32 offset;
	__u32 count;
	__u64 bar_bytes; /* out */
};

/* Offsets in BAR0, or GPUDX_LITEPCIE_ABSENT. */
struct gpudx_litepcie_channel {
	__u32 engine[2];    /* writer_enable and reader_enable */
	__u32 interrupt[2]; /* their source numbers, below 32, or GPUDX_LITEPCIE_ABSENT */
	__u32 loopback;     /* loopback_enable */
	__u32 synchronizer; /* synchronizer_bypass */
	__u32 status;       /* status_control, which is only ever switched off */
};

/* Zero it first: two maps are compared byte for byte. */
struct gpudx_litepcie_map {
	__u32 address_bits; /* 32 or 64 */
	__u32 release;      /* of LitePCIe, as 202608; 0 if unknown, which is taken for 202312 */
	__u32 scratch;      /* ctrl_scratch, which is tested by writing; may be absent */
	__u32 interrupts;   /* enum gpudx_litepcie_interrupts */
	__u32 msi;          /* pcie_msi_enable; may be absent if polled */
	__u32 channels;     /* list every one that the bitstream has, so that each gets stopped */
	struct gpudx_litepcie_channel channel[GPUDX_LITEPCIE_CHANNELS];
};

/*
 * The first file checks the map against the board and stops all its channels. While a configured
 * file is open, others must bring the same map (EBUSY). EINVAL: no bitstream has such a map.
 * ENXIO: this board does not.
 */
struct gpudx_litepcie_configure {
	struct gpudx_litepcie_map map;
	__u32 interrupts; /* out: the map's, or polled if the host has no vectors that it reaches */
	__u32 reserved;
	char why[GPUDX_LITEPCIE_WHY];
};

enum gpudx_litepcie_source {
	GPUDX_LITEPCIE_DMA_BUF, /* the first `bytes` of `fd` */
	GPUDX_LITEPCIE_PAGES,   /* writable memory at `address`, charged to RLIMIT_MEMLOCK */
	GPUDX_LITEPCIE_OWN,     /* new zeroed pages that any board reaches: mmap the file, shared */
};

/* One region a file. ERANGE: beyond the board's address width. A failure leaves the file usable. */
struct gpudx_litepcie_import {
	__u32 source;
	__s32 fd;
	__u64 address; /* a multiple of the page size, as is `bytes` */
	__u64 bytes;
	__u64 segments; /* out: how many pieces it is in on the bus */
	char why[GPUDX_LITEPCIE_WHY];
};

#define GPUDX_LITEPCIE_LOOP 1U     /* loop mode */
#define GPUDX_LITEPCIE_LOOPBACK 2U /* on while either direction of the channel asks for it */
#define GPUDX_LITEPCIE_PPS 4U      /* wait for the synchronizer, which is otherwise bypassed */
#define GPUDX_LITEPCIE_LAST 8U     /* a reader marks each buffer's end; from release 2026.08 */

/*
 * A buffer takes one descriptor for each piece that it is in on the bus. E2BIG: the table cannot
 * hold the longest buffer or, in loop mode, all of them. EBUSY: another file has this direction.
 * ENOENT: there is no such direction. EOPNOTSUPP: a flag needs a block that the channel lacks.
 */
struct gpudx_litepcie_start {
	__u32 channel;
	__u32 direction;
	__u32 flags;
	__u32 buffer_bytes; /* the longest; in loop mode, that of each */
	/* Loop mode runs at once, over buffers at offset + i * stride. */
	__u64 offset;
	__u32 stride;
	__u32 buffers;
	__u32 depth; /* out: of the table */
	__u32 reserved;
	char why[GPUDX_LITEPCIE_WHY];
};

struct gpudx_litepcie_buffer {
	__u64 offset;
	__u32 bytes; /* a multiple of 4; the board moves whole words of its data path */
	__u32 reserved;
};

/* Makes poll say POLLIN, once, when the board next finishes a buffer. The next STEP clears that. */
#define GPUDX_LITEPCIE_ARM 1U

/*
 * Reads the progress (one register, or none if nothing is outstanding), then pushes as many buffers
 * as the table takes (three writes a descriptor). Buffers are numbered from 0 at START.
 * EINVAL: buffer `taken` is misaligned, too long or outside the region; those before it went in.
 * EIO: the board's count is impossible, so it was reset or has gone.
 *
 * Before release 2026.08 a reader's last buffers become `done` some milliseconds after their
 * interrupt, so keep stepping while `done` is short of what was pushed.
 */
struct gpudx_litepcie_step {
	__u64 buffers; /* points to `count` struct gpudx_litepcie_buffer; none in loop mode */
	__u32 count;   /* up to GPUDX_LITEPCIE_DEPTH */
	__u32 flags;
	/* The rest is out, on failure too. */
	__u64 done;  /* buffers wholly written, or wholly read and free for reuse */
	__u64 begun; /* the board had touched no buffer from this one on; for loop mode */
	__u32 taken;
	__u32 room; /* descriptors that the table would still take */
};

#define GPUDX_LITEPCIE_READ _IOWR(0xd7, 0, struct gpudx_litepcie_read)
#define GPUDX_LITEPCIE_CONFIGURE _IOWR(0xd7, 1, struct gpudx_litepcie_configure)
#define GPUDX_LITEPCIE_IMPORT _IOWR(0xd7, 2, struct gpudx_litepcie_import)
#define GPUDX_LITEPCIE_START _IOWR(0xd7, 3, struct gpudx_litepcie_start)
#define GPUDX_LITEPCIE_STEP _IOWR(0xd7, 4, struct gpudx_litepcie_step)

#endif
