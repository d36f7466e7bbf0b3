/* From a stream's geometry and the user's options to the size and shape of its frames. */
#pragma once

#include "common/error.h"
#include "dataplane/frames/grid.h"

#define MAX_WINDOW 4096

struct layout {
	struct grid grid;
	struct gpudx_frame blank;
	uint32_t window;
	uint32_t pool_frames;
};

/* `options->pool_bytes` is set. If the whole stream is known to be `steps` long, no frame is
 * longer. */
int layout_frames(const struct geometry *geometry, const struct gpudx_stream_options *options,
		  uint64_t steps, struct layout *ret, struct error *error);

/* For a stream by timestamp: the window that puts its packets in order, one a frame. */
int layout_packets(const struct geometry *geometry, const struct gpudx_stream_options *options,
		   struct layout *ret, struct error *error);
