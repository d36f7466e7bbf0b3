/*
 * Between the GPU and ordinary host memory, through a ring of pinned slots: the GPU works on some
 * while the CPU works on another. These follow the stream's earlier work and return when done.
 */
#pragma once

#include "client/types/launch.h"

/* With the GPU's context current. `gpu` is a side for kernels, and `host` one for the CPU. */
int staging_download(const struct side *host, const struct side *gpu, uint64_t size,
		     struct cuda_stream *stream, struct error *error);
int staging_upload(const struct side *gpu, const struct side *host, uint64_t size,
		   struct cuda_stream *stream, struct error *error);
