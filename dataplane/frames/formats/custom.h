/* A header that the user declares, field by field. A cell is a packet's payload. */
#pragma once

#include "dataplane/frames/wire.h"

#define CUSTOM_TERMS 4

/* Bits of a word, times a scale. An absent field has no `bytes`. */
struct custom_field {
	uint32_t scale;
	uint16_t offset;
	uint8_t bytes, shift, bits;
	bool big_endian;
};

struct custom_parser {
	struct custom_field counter, major, channel, time, length;
	struct custom_field extra[CUSTOM_TERMS], match[CUSTOM_TERMS];
	uint64_t wanted[CUSTOM_TERMS]; /* of `match` */
	uint32_t extras, matches;
	uint32_t header_bytes; /* holds every field */
	uint32_t length_from;
};

GPUDX_INLINE uint64_t custom_read(struct custom_field f, const uint8_t *header)
{
	const uint8_t *p = header + f.offset;
	uint64_t word = 0;

	if (f.bytes == 0)
		return 0;
	if (f.bytes == 8)
		word = load_le64(p);
	else if (f.bytes == 4)
		word = load_le32(p);
	else if (f.bytes == 2)
		word = load_le16(p);
	else
		for (uint32_t i = 0; i < f.bytes; i++)
			word |= (uint64_t)p[i] << 8 * i;
	if (f.big_endian)
		word = swap64(word) >> (64 - 8 * f.bytes);
	return low_bits(word >> f.shift, f.bits) * f.scale;
}

GPUDX_INLINE enum verdict custom_parse(const struct custom_parser *c, struct wire w,
				       struct sighting *s)
{
	uint64_t start = c->header_bytes, end = w.size;

	if (w.size < start)
		return VERDICT_MALFORMED;
	/* Constant bounds let these unroll, so that a kernel's copy of `c` needs no indexing. */
	for (uint32_t i = 0; i < CUSTOM_TERMS; i++)
		if (i < c->matches && custom_read(c->match[i], w.data) != c->wanted[i])
			return VERDICT_IGNORED;
	for (uint32_t i = 0; i < CUSTOM_TERMS; i++)
		if (i < c->extras)
			start += custom_read(c->extra[i], w.data);
	if (c->length.bytes)
		end = c->length_from + custom_read(c->length, w.data);
	if (end > w.size || start >= end)
		return VERDICT_MALFORMED;
	s->counter = custom_read(c->major, w.data) + custom_read(c->counter, w.data);
	s->time = custom_read(c->time, w.data);
	s->channel = (uint32_t)custom_read(c->channel, w.data);
	s->start = (uint32_t)start;
	s->size = (uint32_t)(end - start);
	return VERDICT_DATA;
}
