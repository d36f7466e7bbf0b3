/* RTP. A cell is a packet's payload or, in ST 2110-20 video, a picture. */
#pragma once

#include "dataplane/frames/wire.h"

#define RTP_HEADER 12U
#define RTP_SEGMENT 6U /* bytes that describe a part of a row */
#define RTP_MAX_SEGMENTS 64U
#define RTP_FRACTION_BITS 2 /* of a picture's counter: at 23.976 Hz one lasts 3753.75 ticks */

enum rtp_mode {
	RTP_BY_PACKET,
	RTP_BY_TIMESTAMP,
	RTP_BY_PICTURE
};

struct rtp_parser {
	uint32_t mode; /* enum rtp_mode */
	uint32_t type;
	uint32_t ssrc;
	bool one_ssrc;
	uint32_t unit; /* by timestamp: a payload is a multiple of this */
	uint32_t rows, row_bytes;
	uint32_t pgroup, pixel_shift; /* `pgroup` bytes hold 1 << pixel_shift pixels */
};

struct rtp_header {
	uint32_t type, sequence, timestamp, ssrc;
	uint32_t start, end; /* of the payload */
	bool marked;
};

struct rtp_segment {
	uint32_t bytes, row, pixel;
	bool more;
};

GPUDX_INLINE bool rtp_is_control(uint32_t type)
{
	return type >= 64 && type < 96;
}

GPUDX_INLINE enum verdict rtp_read_header(struct wire w, struct rtp_header *h)
{
	if (w.size < 8)
		return VERDICT_MALFORMED;

	uint32_t word = load_be32(w.data);

	if (word >> 30 != 2)
		return VERDICT_MALFORMED;
	h->type = word >> 16 & 0x7f;
	if (rtp_is_control(h->type))
		return VERDICT_IGNORED;
	h->marked = word >> 23 & 1;
	h->sequence = word & 0xffff;
	h->start = RTP_HEADER + 4 * (word >> 24 & 15);
	h->end = w.size;
	if (word >> 28 & 1) {
		if (h->start + 4 > w.size)
			return VERDICT_MALFORMED;
		h->start += 4 + 4 * load_be16(w.data + h->start + 2);
	}
	if (h->start > w.size)
		return VERDICT_MALFORMED;
	if (word >> 29 & 1) {
		/* The last byte counts the padding. */
		if (w.reach < w.size)
			return VERDICT_SPECIAL;
		if (w.data[w.size - 1] == 0 || w.data[w.size - 1] > w.size - h->start)
			return VERDICT_MALFORMED;
		h->end -= w.data[w.size - 1];
	}
	h->timestamp = load_be32(w.data + 4);
	h->ssrc = load_be32(w.data + 8);
	return VERDICT_DATA;
}

GPUDX_INLINE struct rtp_segment rtp_read_segment(const uint8_t *p)
{
	uint32_t pixel = load_be16(p + 4);
	struct rtp_segment segment = { load_be16(p), load_be16(p + 2) & 0x7fff, pixel & 0x7fff,
				       pixel >> 15 != 0 };

	return segment;
}

GPUDX_INLINE enum verdict rtp_parse_rows(const struct rtp_parser *r, struct wire w,
					 const struct rtp_header *h, struct sighting *s)
{
	uint32_t at = h->start + 2;

	for (bool more = true; more; at += RTP_SEGMENT) {
		if (at + RTP_SEGMENT > h->end || at > h->start + RTP_MAX_SEGMENTS * RTP_SEGMENT)
			return VERDICT_MALFORMED;
		if (at + RTP_SEGMENT > w.reach)
			return VERDICT_SPECIAL;

		struct rtp_segment segment = rtp_read_segment(w.data + at);
		uint32_t groups = segment.pixel >> r->pixel_shift, column = groups * r->pgroup;
		uint32_t offset = segment.row * r->row_bytes + column;

		if (segment.row >= r->rows || groups << r->pixel_shift != segment.pixel ||
		    column + segment.bytes > r->row_bytes)
			return VERDICT_MALFORMED;
		if (s->size == 0)
			s->offset = offset;
		else if (offset != s->offset + s->size)
			return VERDICT_MALFORMED;
		s->size += segment.bytes;
		more = segment.more;
	}
	if (s->size > h->end - at)
		return VERDICT_MALFORMED;
	s->start = at;
	s->counter = (uint64_t)h->timestamp << RTP_FRACTION_BITS;
	s->time = load_be16(w.data + h->start) << 16 | h->sequence;
	return VERDICT_DATA;
}

GPUDX_INLINE enum verdict rtp_parse(const struct rtp_parser *r, struct wire w, struct sighting *s)
{
	struct rtp_header h;
	enum verdict verdict = rtp_read_header(w, &h);

	if (verdict != VERDICT_DATA)
		return verdict;
	if (h.type != r->type || (r->one_ssrc && h.ssrc != r->ssrc))
		return VERDICT_IGNORED;
	s->sender = h.ssrc;
	s->marked = h.marked && r->mode != RTP_BY_PACKET;
	if (r->mode == RTP_BY_PICTURE)
		return rtp_parse_rows(r, w, &h, s);
	s->counter = h.sequence;
	s->time = h.timestamp;
	s->start = h.start;
	s->size = h.end - h.start;
	return r->unit > 1 && s->size % r->unit ? VERDICT_MALFORMED : VERDICT_DATA;
}
