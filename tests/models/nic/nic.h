/*
 * Preloaded into gpudxd, this makes Soft-RoCE pass for other NICs, and counts what it is asked. The
 * traffic still crosses the kernel's RDMA stack. GPU memory is that of tests/models/cuda.
 *
 * The daemon and the test map one struct nic_model, from the file that GPUDX_NIC_MODEL names.
 */
#pragma once

#include <stdatomic.h>

enum nic_trait {
	NIC_DMA_BUF = 1 << 0,
	NIC_PEERMEM = 1 << 1,
	NIC_NO_WINDOWS = 1 << 2,
	NIC_NO_ATOMICS = 1 << 3,
	NIC_NO_INLINE = 1 << 4,
	NIC_LAGS =
		1 << 5, /* its writes reach a GPU only at a flush, which GPUs then say they need */
	NIC_GOES_DEAF = 1 << 6,
};

struct nic_model {
	atomic_uint traits;    /* of devices that are opened from now on */
	atomic_uint is_deaf;   /* those with NIC_GOES_DEAF report no completions */
	atomic_uint dies;      /* one of them reports a fatal error */
	atomic_uint is_frozen; /* polling blocks */

	atomic_uint open_devices, registrations; /* at present */
	struct {
		atomic_uint dma_bufs, peermems, flushes, drains;
		atomic_uint doorbells, writes, inline_writes, signalled_writes, message_bytes;
	} count;
};
