/* The one parser that the CPU and the GPU both run. */
#pragma once

#include "dataplane/frames/formats/list.h"

enum format_id {
#define X(name) FORMAT_##name,
	FORMATS(X)
#undef X
};

/* Plain data, under 1 KiB: a kernel takes it by value. */
struct parser {
	struct geometry geometry;
	uint32_t id;   /* enum format_id */
	uint32_t skip; /* bytes ahead of the header */
	union {
#define X(name) struct name##_parser name;
		FORMATS(X)
#undef X
	};
};

/* Turns a channel's id into its index. */
GPUDX_INLINE bool find_channel(const struct geometry *g, uint32_t *channel)
{
	uint32_t id = *channel, low = 0, high = g->channels;

	if (g->channel_stride) {
		uint32_t distance = id - g->first_channel;

		*channel = g->channel_stride == 1 ? distance : distance / g->channel_stride;
		return *channel < g->channels && *channel * g->channel_stride == distance;
	}
	while (high - low > 1) {
		uint32_t middle = (low + high) / 2;

		if (g->channel_ids[middle] <= id)
			low = middle;
		else
			high = middle;
	}
	*channel = low;
	return g->channel_ids[low] == id;
}

GPUDX_INLINE bool fits_cell(const struct geometry *g, uint32_t offset, uint32_t size)
{
	if (offset > g->cell_bytes || size > g->cell_bytes - offset)
		return false;
	if (g->by_timestamp)
		return true;
	if (g->one_grain_packets)
		return size == g->grain && (offset == 0 || offset % g->grain == 0);
	return size && offset % g->grain == 0 &&
	       (offset + size == g->cell_bytes || size % g->grain == 0);
}

/* format_parse(), reading as far as `reach`. */
GPUDX_INLINE struct sighting parse_within(const struct parser *parser, const uint8_t *packet,
					  uint32_t size, uint32_t reach)
{
	struct sighting s = { 0, 0, 0, 0, 0, 0, 0, VERDICT_MALFORMED, false };

	if (size < parser->skip)
		return s;

	struct wire wire = { packet + parser->skip, size - parser->skip, reach - parser->skip };

	switch (parser->id) {
#define X(name)                                                                                    \
	case FORMAT_##name:                                                                        \
		s.verdict = (uint8_t)name##_parse(&parser->name, wire, &s);                        \
		break;
		FORMATS(X)
#undef X
	default:
		break;
	}
	if (s.verdict != VERDICT_DATA)
		return s;
	s.start += parser->skip;
	if (!fits_cell(&parser->geometry, s.offset, s.size))
		s.verdict = VERDICT_MALFORMED;
	else if (!find_channel(&parser->geometry, &s.channel))
		s.verdict = VERDICT_UNKNOWN_CHANNEL;
	return s;
}

/* Safe on any bytes at any alignment. Reads only the first MAX_HEADER of `size`. */
GPUDX_INLINE struct sighting format_parse(const struct parser *parser, const uint8_t *packet,
					  uint32_t size)
{
	return parse_within(parser, packet, size, size < MAX_HEADER ? size : MAX_HEADER);
}
