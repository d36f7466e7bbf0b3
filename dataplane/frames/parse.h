/* The one parser that the CPU and the GPU both run. */
#pragma once

#include "dataplane/frames/sighting.h"

/* Plain data, under 1 KiB: a kernel takes it by value. */
struct parser {
	struct geometry geometry;
};

/* Safe on any bytes at any alignment. Reads only the first MAX_HEADER of `size`. */
GPUDX_INLINE struct sighting format_parse(const struct parser *parser, const uint8_t *packet,
					  uint32_t size);
