#include "dataplane/frames/formats/spead_heap.h"

#define OPEN_HEAPS 16
#define SPARE_BYTES (16 * MiB) /* what open heaps may hold beyond their regular size */

struct heap {
	uint64_t counter;
	uint64_t touched; /* on the clock below */
	uint64_t received;
	uint32_t packets;
	uint8_t *
		data; /* then a bit for each offset at which a packet has started; NULL if closed */
	struct pointers pointers;
};

struct heaps {
	struct heap open[OPEN_HEAPS];
	uint64_t clock;
	uint64_t bytes;
	uint8_t *lent; /* the last whole heap */
};

void pointers_add(struct pointers *pointers, const uint8_t *packet, const struct spead_packet *p)
{
	for (uint32_t at = SPEAD_HEADER; at < p->start; at += 8) {
		uint64_t pointer = load_be64(packet + at);
		uint32_t id = spead_id(pointer, pointers->address_bits), i = 0;

		if (id >= SPEAD_HEAP_COUNTER && id <= SPEAD_PAYLOAD_SIZE)
			continue;
		while (i < pointers->count && pointers->list[i] != pointer)
			i++;
		if (i == pointers->count && i < HEAP_MAX_POINTERS)
			pointers->list[pointers->count++] = pointer;
	}
}

/* Immediate values go last. Empty items share an offset with the next, so the sort is stable. */
void pointers_sort(struct pointers *pointers)
{
	uint64_t mask = UINT64_C(1) << 63 | low_bits(UINT64_MAX, pointers->address_bits);
	uint64_t *list = pointers->list;

	for (uint32_t i = 1; i < pointers->count; i++) {
		uint64_t pointer = list[i];
		uint32_t at = i;

		for (; at && (list[at - 1] & mask) > (pointer & mask); at--)
			list[at] = list[at - 1];
		list[at] = pointer;
	}
}

uint32_t pointers_item(const struct pointers *pointers, uint32_t i, struct item_span *ret)
{
	const uint64_t *list = pointers->list;
	uint64_t offset = low_bits(list[i], pointers->address_bits), end = pointers->heap_bytes;

	if (i + 1 < pointers->count && list[i + 1] >> 63 == 0)
		end = low_bits(list[i + 1], pointers->address_bits);
	if (list[i] >> 63 || offset > end || end > pointers->heap_bytes)
		return SPEAD_PADDING;
	*ret = (struct item_span){ offset, end - offset };
	return spead_id(list[i], pointers->address_bits);
}

bool pointers_find(const struct pointers *pointers, uint32_t id, struct item_span *ret)
{
	for (uint32_t i = 0; i < pointers->count; i++)
		if (pointers_item(pointers, i, ret) == id)
			return true;
	return false;
}

static uint8_t *close_heap(struct heaps *heaps, struct heap *heap)
{
	uint8_t *data = heap->data;

	if (data)
		heaps->bytes -= heap->pointers.heap_bytes;
	heap->data = NULL;
	return data;
}

static struct heap *stalest(struct heaps *heaps)
{
	struct heap *found = NULL;

	for (struct heap *heap = heaps->open; heap < heaps->open + OPEN_HEAPS; heap++)
		if (heap->data && (!found || heap->touched < found->touched))
			found = heap;
	return found;
}

/* Finds the packet's heap or opens it, giving up on the stalest ones to make room. */
static struct heap *find_heap(struct heaps *heaps, const struct spead_parser *d,
			      const struct spead_packet *p)
{
	uint64_t budget =
		MIN((uint64_t)OPEN_HEAPS * d->heap_bytes, 2 * MAX_CELL_BYTES) + SPARE_BYTES;
	struct heap *vacant = NULL, *old;

	for (struct heap *heap = heaps->open; heap < heaps->open + OPEN_HEAPS; heap++) {
		if (!heap->data)
			vacant = heap;
		else if (heap->counter == p->heap && heap->pointers.heap_bytes == p->heap_bytes)
			return heap;
	}
	while ((!vacant || heaps->bytes + p->heap_bytes > budget) && (old = stalest(heaps))) {
		free(close_heap(heaps, old));
		vacant = old;
	}
	if (!vacant || !(vacant->data = calloc(1, p->heap_bytes + p->heap_bytes / 8 + 1)))
		return NULL;
	heaps->bytes += p->heap_bytes;
	vacant->counter = p->heap;
	vacant->received = vacant->packets = vacant->pointers.count = 0;
	vacant->pointers.address_bits = d->address_bits;
	vacant->pointers.heap_bytes = p->heap_bytes;
	return vacant;
}

/* Returns whether this packet completes the heap. */
static bool add_packet(struct heap *heap, const uint8_t *packet, const struct spead_packet *p)
{
	uint8_t *started = heap->data + p->heap_bytes + p->offset / 8, bit = 1 << p->offset % 8;

	pointers_add(&heap->pointers, packet, p);
	if (*started & bit)
		return false;
	if (p->size)
		*started |= bit;
	memcpy(heap->data + p->offset, packet + p->start, p->size);
	heap->received += p->size;
	heap->packets++;
	return heap->received >= p->heap_bytes;
}

static enum verdict judge(const struct parser *parser, struct heap *heap, struct sighting *s)
{
	const struct spead_parser *d = &parser->spead;
	struct spead_packet p;
	struct item_span item = { 0 };

	pointers_sort(&heap->pointers);
	spead_clear(&p);
	for (uint32_t i = 0; i < heap->pointers.count; i++)
		spead_note(d, heap->pointers.list[i], &p);
	if (d->time_item == SPEAD_HEAP_COUNTER)
		p.time = heap->counter;
	if (!pointers_find(&heap->pointers, d->item, &item)) {
		bool takes_a_step =
			d->time_item == SPEAD_HEAP_COUNTER && parser->geometry.channels == 1;

		s->counter = heap->counter;
		return takes_a_step ? VERDICT_VOID : VERDICT_IGNORED;
	}
	if (item.size != d->item_bytes || !spead_locate(d, &p, s))
		return VERDICT_MALFORMED;
	s->offset = 0;
	s->start = (uint32_t)item.offset;
	s->size = d->item_bytes;
	return VERDICT_DATA;
}

enum verdict spead_gather(struct format *format, struct wire packet, struct sighting *sighting,
			  struct gathered *gathered)
{
	const struct spead_parser *d = &format->parser.spead;
	struct heaps *heaps = format->state;
	enum verdict verdict;
	struct spead_packet p;
	struct heap *heap;

	if (spead_read(d, packet, &p) != VERDICT_DATA)
		return VERDICT_MALFORMED;
	if (p.heap_bytes == SPEAD_ABSENT)
		p.heap_bytes = p.descriptors ? p.offset + p.size : d->heap_bytes;
	if (p.heap_bytes > d->heap_bytes + SPARE_BYTES || p.offset + p.size > p.heap_bytes)
		return VERDICT_MALFORMED;
	if (!heaps && !(heaps = format->state = calloc(1, sizeof(*heaps))))
		return VERDICT_IGNORED;
	heap = find_heap(heaps, d, &p);
	if (!heap)
		return VERDICT_IGNORED;
	heap->touched = ++heaps->clock;
	if (!add_packet(heap, packet.data, &p))
		return VERDICT_IGNORED;

	verdict = judge(&format->parser, heap, sighting);
	free(heaps->lent);
	heaps->lent = close_heap(heaps, heap);
	if (verdict == VERDICT_DATA)
		*gathered = (struct gathered){ heaps->lent, heap->packets - 1 };
	return verdict;
}

void spead_free_heaps(void *state)
{
	struct heaps *heaps = state;

	for (size_t i = 0; i < OPEN_HEAPS; i++)
		free(heaps->open[i].data);
	free(heaps->lent);
	free(heaps);
}
