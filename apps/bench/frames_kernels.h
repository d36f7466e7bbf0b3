/* The GPU's side of frames/gpu-* and frames/pinned-*. Each call waits for its work. */
#pragma once

#include "frames_signal.h"

#ifdef __cplusplus
extern "C" {
#endif

void *gpu_alloc(size_t size);
void gpu_free(void *memory);

void gpu_pin(void *memory, size_t size);
void gpu_unpin(void *memory);

void gpu_copy(void *to, const void *from, size_t size);

/* Writes the `count` packets that arrive from position `first` on, back to back. */
void gpu_write_packets(const struct signal *signal, void *packets, uint64_t first, uint32_t count);

/* Returns 0, or 1 + the index of a wrong place in the frame that starts at packet `first`. */
uint32_t gpu_check_frame(const struct signal *signal, const void *frame, uint64_t first,
			 uint32_t steps);

/*
 * The baseline, for 8-bit VDIF: the format is compiled in, a packet's slot is its sequence number
 * modulo `count`, and nothing is checked or noted. The result is one frame of all `count` packets.
 * That and the payload's size must be powers of two.
 */
void gpu_reorder(const struct signal *signal, void *frame, const void *packets, uint32_t count);

#ifdef __cplusplus
}
#endif
