/*
 * SPEAD. A cell is one item of a heap. Only a heap's first packet need say where its items lie, so
 * the parser places the packets of *regular* heaps, which have the usual size and no descriptors.
 * Other heaps are gathered whole: see spead_heap.h.
 */
#pragma once

#include "dataplane/frames/wire.h"

#define SPEAD_HEADER 8U
#define SPEAD_ABSENT UINT64_MAX

enum spead_item {
	SPEAD_PADDING,
	SPEAD_HEAP_COUNTER,
	SPEAD_HEAP_SIZE,
	SPEAD_HEAP_OFFSET,
	SPEAD_PAYLOAD_SIZE,
	SPEAD_DESCRIPTOR,
	SPEAD_CONTROL,
};

struct spead_parser {
	uint32_t address_bits;
	uint32_t item, time_item, channel_item, subchannel_item; /* ids; the last two may be 0 */
	uint32_t heap_bytes, item_offset, item_bytes;            /* in a regular heap */
	bool gather_all;
};

/* Values are SPEAD_ABSENT where a packet lacks them. */
struct spead_packet {
	uint64_t heap, heap_bytes, offset, size;
	uint64_t time, channel, subchannel, item_offset;
	uint32_t start; /* of the payload */
	bool descriptors, control;
};

/* A packet's first four bytes. */
GPUDX_INLINE uint32_t spead_magic(uint32_t address_bits)
{
	return 0x53040000 | (8 - address_bits / 8) << 8 | address_bits / 8;
}

GPUDX_INLINE uint32_t spead_id(uint64_t pointer, uint32_t address_bits)
{
	return (uint32_t)(pointer << 1 >> (address_bits + 1));
}

GPUDX_INLINE void spead_note(const struct spead_parser *d, uint64_t pointer, struct spead_packet *p)
{
	uint32_t id = spead_id(pointer, d->address_bits);
	uint64_t value = low_bits(pointer, d->address_bits);

	if (pointer >> 63 == 0) {
		p->descriptors |= id == SPEAD_DESCRIPTOR;
		if (id == d->item)
			p->item_offset = value;
		return;
	}
	if (id == d->time_item)
		p->time = value;
	if (id == SPEAD_HEAP_COUNTER)
		p->heap = value;
	else if (id == SPEAD_HEAP_SIZE)
		p->heap_bytes = value;
	else if (id == SPEAD_HEAP_OFFSET)
		p->offset = value;
	else if (id == SPEAD_PAYLOAD_SIZE)
		p->size = value;
	else if (id == SPEAD_CONTROL)
		p->control = true;
	else if (id == d->channel_item)
		p->channel = value;
	else if (id == d->subchannel_item)
		p->subchannel = value;
}

GPUDX_INLINE void spead_clear(struct spead_packet *p)
{
	p->heap = p->heap_bytes = p->offset = p->size = SPEAD_ABSENT;
	p->time = p->channel = p->subchannel = p->item_offset = SPEAD_ABSENT;
	p->descriptors = p->control = false;
}

GPUDX_INLINE enum verdict spead_read(const struct spead_parser *d, struct wire w,
				     struct spead_packet *p)
{
	if (w.size < SPEAD_HEADER)
		return VERDICT_MALFORMED;

	uint64_t header = load_be64(w.data);

	p->start = SPEAD_HEADER + 8 * (uint32_t)(header & 0xffff);
	if (header >> 32 != spead_magic(d->address_bits) || p->start > w.size)
		return VERDICT_MALFORMED;
	if (p->start > w.reach)
		return VERDICT_SPECIAL;
	spead_clear(p);
	for (uint32_t at = SPEAD_HEADER; at < p->start; at += 8)
		spead_note(d, load_be64(w.data + at), p);
	if (p->heap == SPEAD_ABSENT || p->offset == SPEAD_ABSENT || p->size > w.size - p->start ||
	    p->offset + p->size > p->heap_bytes)
		return VERDICT_MALFORMED;
	return p->control ? VERDICT_IGNORED : VERDICT_DATA;
}

/* Gives the step and the channel's id, if the items for them are there. */
GPUDX_INLINE bool spead_locate(const struct spead_parser *d, const struct spead_packet *p,
			       struct sighting *s)
{
	uint64_t channel = d->channel_item ? p->channel : 0;

	if (d->subchannel_item) {
		if ((channel | p->subchannel) > 0xffff)
			return false;
		channel = channel << 16 | p->subchannel;
	}
	s->counter = p->time;
	s->channel = (uint32_t)channel;
	return p->time != SPEAD_ABSENT && channel <= UINT32_MAX;
}

GPUDX_INLINE bool spead_is_regular(const struct spead_parser *d, const struct spead_packet *p)
{
	return (p->heap_bytes == d->heap_bytes || p->heap_bytes == SPEAD_ABSENT) &&
	       (p->item_offset == d->item_offset || p->item_offset == SPEAD_ABSENT) &&
	       !p->descriptors;
}

/* Cuts a regular packet's payload down to the item. */
GPUDX_INLINE bool spead_clip(const struct spead_parser *d, const struct spead_packet *p,
			     struct sighting *s)
{
	uint64_t from = p->offset > d->item_offset ? p->offset : d->item_offset;
	uint64_t end = p->offset + p->size, item_end = d->item_offset + d->item_bytes;
	uint64_t to = end < item_end ? end : item_end;

	s->offset = (uint32_t)(from - d->item_offset);
	s->start = p->start + (uint32_t)(from - p->offset);
	s->size = (uint32_t)(to - from);
	return from < to;
}

GPUDX_INLINE enum verdict spead_parse(const struct spead_parser *d, struct wire w,
				      struct sighting *s)
{
	struct spead_packet p;
	enum verdict verdict = spead_read(d, w, &p);

	if (verdict != VERDICT_DATA)
		return verdict;
	if (d->gather_all || !spead_is_regular(d, &p))
		return VERDICT_SPECIAL;
	if (!spead_clip(d, &p, s))
		return VERDICT_IGNORED;
	return spead_locate(d, &p, s) ? VERDICT_DATA : VERDICT_MALFORMED;
}
