/* No header: a cell is a packet, and its step is its place in the queue. */
#pragma once

#include "dataplane/frames/wire.h"

struct raw_parser {
	uint32_t payload_bytes;
};

/* Leaves the counter to the caller, who knows the place: see geometry.by_position. */
GPUDX_INLINE enum verdict raw_parse(const struct raw_parser *raw, struct wire w, struct sighting *s)
{
	s->size = w.size;
	return w.size == raw->payload_bytes ? VERDICT_DATA : VERDICT_MALFORMED;
}
