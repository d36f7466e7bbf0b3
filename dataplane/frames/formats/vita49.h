/* VITA 49, and its DIFI profile. A cell is a data packet's payload, placed by its time. */
#pragma once

#include "dataplane/frames/wire.h"

#define VITA49_COUNT 0x000f0000U

struct vita49_parser {
	uint64_t ticks;  /* of the counter in a second; 0 if the fraction runs on by itself */
	uint32_t header; /* a data packet's first word, without its count */
	uint32_t payload_bytes;
	uint8_t stream_at, seconds_at, fraction_at; /* 0 if the field is absent */
	uint8_t payload_at;
	bool by_count;
};

GPUDX_INLINE enum verdict vita49_parse(const struct vita49_parser *v, struct wire w,
				       struct sighting *s)
{
	if (w.size < 4)
		return VERDICT_MALFORMED;

	uint32_t header = load_be32(w.data), type = header >> 28, bytes = (header & 0xffff) * 4;

	if (bytes > w.size || bytes == 0 || type > 7)
		return VERDICT_MALFORMED;
	if ((header & ~VITA49_COUNT) != v->header)
		return type < 2 || type / 2 == v->header >> 29 ? VERDICT_MALFORMED
							       : VERDICT_IGNORED;
	if (v->stream_at)
		s->channel = load_be32(w.data + v->stream_at);
	if (v->seconds_at)
		s->time = load_be32(w.data + v->seconds_at);
	if (v->by_count)
		s->counter = (header & VITA49_COUNT) >> 16;
	else
		s->counter = s->time * v->ticks + load_be64(w.data + v->fraction_at);
	s->start = v->payload_at;
	s->size = v->payload_bytes;
	return VERDICT_DATA;
}
