#include "dataplane/frames/formats/spead_heap.h"

#define FIRST_ITEM (SPEAD_CONTROL + 1)
#define LAST_ITEM 0x7fffff
#define MAX_DESCRIPTOR (64 * KiB)
#define USUAL_GRAIN 8 /* spead2 cuts heaps at multiples of this, wherever its pointers end */

enum {
	MEERKAT_TIMESTAMP = 0x1600,
	MEERKAT_ENGINE = 0x4101,
	MEERKAT_FREQUENCY = 0x4103
};

enum {
	KEY_ITEM = KEY_OWN,
	KEY_TIME,
	KEY_PERIOD,
	KEY_CHANNEL,
	KEY_SUBCHANNEL,
	KEYS
};

static const struct key keys[KEYS] = {
	[KEY_ITEM] = { "item", .min = FIRST_ITEM, .max = LAST_ITEM, .hex = true },
	[KEY_TIME] = { "time", .min = SPEAD_HEAP_COUNTER, .max = LAST_ITEM, .hex = true },
	[KEY_PERIOD] = { "period", .min = 1, .max = INT64_MAX },
	[KEY_CHANNEL] = { "channel", .min = 0, .max = LAST_ITEM, .hex = true },
	[KEY_SUBCHANNEL] = { "subchannel", .min = 0, .max = LAST_ITEM, .hex = true },
};

/* One heap among the held packets. */
struct seen {
	size_t first, packets; /* in the study, which is sorted by heap */
	uint64_t counter, bytes;
	uint32_t largest; /* the id of its largest item; 0 if it has none, or that is unknown */
	bool has_start;
	/* Where the chosen item would lie, were there no descriptors. Size 0 if it is absent. */
	uint64_t bare_bytes;
	struct item_span item;
};

struct census {
	struct spead_parser *parser;
	struct study *study;
	struct seen *heaps;
	size_t count;
	struct pointers pointers; /* of the heap in hand */
	struct description description;
	bool described;
};

static bool resembles(struct wire w)
{
	return w.size >= SPEAD_HEADER &&
	       (load_be32(w.data) == spead_magic(40) || load_be32(w.data) == spead_magic(48));
}

/* Only for packets that sort_heaps() has kept. */
static struct spead_packet packet_at(const struct census *c, size_t i)
{
	struct spead_packet p = { 0 };

	spead_read(c->parser, c->study->packets[i], &p);
	return p;
}

static int compare_heaps(const void *left, const void *right, void *parser)
{
	struct spead_packet a = { 0 }, b = { 0 };

	spead_read(parser, *(const struct wire *)left, &a);
	spead_read(parser, *(const struct wire *)right, &b);
	if (a.heap != b.heap)
		return a.heap > b.heap ? 1 : -1;
	return (a.offset > b.offset) - (a.offset < b.offset);
}

/* Leaves only the main flavour's packets, in order, and lists their heaps. */
static void sort_heaps(struct census *c)
{
	struct study *study = c->study;
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++)
		if (resembles(study->packets[i]))
			study->values[count++] = study->packets[i].data[3];
	c->parser->address_bits = tally_mode(study->values, count).value == 6 ? 48 : 40;
	count = 0;
	for (size_t i = 0; i < study->count; i++) {
		struct spead_packet p;

		if (spead_read(c->parser, study->packets[i], &p) == VERDICT_DATA)
			study->packets[count++] = study->packets[i];
	}
	study->count = count;
	qsort_r(study->packets, count, sizeof(*study->packets), compare_heaps, c->parser);
	for (size_t i = 0; i < count; i++) {
		struct spead_packet p = packet_at(c, i);
		struct seen *heap;

		if (!c->count || c->heaps[c->count - 1].counter != p.heap)
			c->heaps[c->count++] = (struct seen){ .first = i,
							      .counter = p.heap,
							      .has_start = p.offset == 0 };
		heap = &c->heaps[c->count - 1];
		heap->packets++;
		heap->bytes = MAX(heap->bytes,
				  p.heap_bytes == SPEAD_ABSENT ? p.offset + p.size : p.heap_bytes);
	}
}

static void take_in_hand(struct census *c, const struct seen *heap)
{
	c->pointers.count = 0;
	c->pointers.address_bits = c->parser->address_bits;
	c->pointers.heap_bytes = heap->bytes;
	for (size_t i = heap->first; i < heap->first + heap->packets; i++) {
		struct spead_packet p = packet_at(c, i);

		pointers_add(&c->pointers, c->study->packets[i].data, &p);
	}
	pointers_sort(&c->pointers);
}

/* The item that is most often its heap's largest. */
static uint32_t usual_item(struct census *c)
{
	size_t count = 0;

	for (struct seen *heap = c->heaps; heap < c->heaps + c->count; heap++) {
		uint64_t most = 0;

		take_in_hand(c, heap);
		for (uint32_t i = 0; i < c->pointers.count; i++) {
			struct item_span e;
			uint32_t id = pointers_item(&c->pointers, i, &e);

			if (id >= FIRST_ITEM && e.size > most) {
				most = e.size;
				heap->largest = id;
			}
		}
		if (most)
			c->study->values[count++] = heap->largest;
	}
	return (uint32_t)tally_mode(c->study->values, count).value;
}

static void read_descriptor(struct census *c, const struct seen *heap, struct item_span e)
{
	autofree uint8_t *copy = e.size && e.size <= MAX_DESCRIPTOR ? malloc(e.size) : NULL;
	uint64_t have = 0;

	for (size_t i = heap->first; i < heap->first + heap->packets && copy && have < e.size;
	     i++) {
		struct spead_packet p = packet_at(c, i);
		uint64_t from = e.offset + have, size;

		if (from < p.offset || from >= p.offset + p.size)
			continue;
		size = MIN(p.offset + p.size - from, e.size - have);
		memcpy(copy + have, c->study->packets[i].data + p.start + (from - p.offset), size);
		have += size;
	}
	if (copy && have == e.size)
		c->described =
			spead_describe((struct wire){ copy, (uint32_t)have, (uint32_t)have },
				       c->parser->address_bits, c->parser->item, &c->description);
}

static void measure_heap(struct census *c, struct seen *heap)
{
	uint64_t descriptors = 0;

	take_in_hand(c, heap);
	for (uint32_t i = 0; i < c->pointers.count; i++) {
		struct item_span e;
		uint32_t id = pointers_item(&c->pointers, i, &e);

		if (id == c->parser->item)
			heap->item = (struct item_span){ e.offset - descriptors, e.size };
		if (id != SPEAD_DESCRIPTOR)
			continue;
		descriptors += e.size;
		if (!c->described)
			read_descriptor(c, heap, e);
	}
	heap->bare_bytes = heap->bytes - descriptors;
}

/* Sets the layout that most heaps with the item share, and returns how many do. */
static size_t learn_layout(struct census *c)
{
	struct spead_parser *d = c->parser;
	uint64_t *values = c->study->values;
	size_t count = 0;
	struct vote sizes;

	for (struct seen *heap = c->heaps; heap < c->heaps + c->count; heap++) {
		measure_heap(c, heap);
		/* Of equally common ones the largest wins: an unsized heap may be cut short. */
		if (heap->item.size && heap->bare_bytes <= MAX_CELL_BYTES)
			values[count++] = ~(heap->item.size << 32 | heap->bare_bytes);
	}
	sizes = tally_mode(values, count);
	d->item_bytes = (uint32_t)(~sizes.value >> 32);
	d->heap_bytes = (uint32_t)~sizes.value;
	count = 0;
	for (const struct seen *heap = c->heaps; heap < c->heaps + c->count; heap++)
		if (heap->item.size == d->item_bytes && heap->bare_bytes == d->heap_bytes)
			values[count++] = heap->item.offset;
	d->item_offset = (uint32_t)tally_mode(values, count).value;

	/* If other heaps have the same size, a later packet cannot tell which kind it is from. */
	count = 0;
	for (const struct seen *heap = c->heaps; heap < c->heaps + c->count; heap++)
		count += heap->bytes == d->heap_bytes && heap->has_start &&
			 (heap->item.size ? heap->item.offset != d->item_offset
					  : heap->largest || heap->bare_bytes != heap->bytes);
	d->gather_all = count > 1 || count * 8 > sizes.votes;
	return sizes.votes;
}

/* Whether most packets of the heaps with data have an immediate item. */
static bool in_every_packet(const struct census *c, uint32_t id)
{
	struct spead_parser probe = *c->parser;
	size_t with = 0, all = 0;

	probe.time_item = id;
	for (const struct seen *heap = c->heaps; heap < c->heaps + c->count; heap++) {
		for (size_t i = 0; i < heap->packets && heap->item.size; i++) {
			struct spead_packet p;

			all++;
			with += spead_read(&probe, c->study->packets[heap->first + i], &p) ==
					VERDICT_DATA &&
				p.time != SPEAD_ABSENT;
		}
	}
	return with * 8 > all * 7;
}

/* Heaps without data use up heap counters too, which counts if `with_void`. */
static size_t find_spots(struct census *c, bool with_void)
{
	const struct spead_parser *d = c->parser;
	size_t count = 0;

	for (const struct seen *heap = c->heaps; heap < c->heaps + c->count; heap++) {
		struct spead_packet p = packet_at(c, heap->first);
		struct sighting s;

		take_in_hand(c, heap);
		for (uint32_t i = 0; i < c->pointers.count; i++)
			spead_note(d, c->pointers.list[i], &p);
		if ((with_void || heap->item.size ||
		     (!heap->has_start && spead_is_regular(d, &p))) &&
		    spead_locate(d, &p, &s))
			c->study->spots[count++] = (struct spot){ s.counter, s.channel };
	}
	return count;
}

static struct pace find_pace(struct census *c)
{
	size_t spots = find_spots(c, c->parser->time_item == SPEAD_HEAP_COUNTER);

	return tally_pace(c->study->spots, spots, c->study->values);
}

/* MeerKAT's items are taken if every packet has them, and its timestamps advance evenly. */
static void find_meerkat(const struct value *values, struct census *c)
{
	struct spead_parser *d = c->parser, plain = *d;
	struct pace pace;

	if (values[KEY_TIME].given ? d->time_item != MEERKAT_TIMESTAMP
				   : !in_every_packet(c, MEERKAT_TIMESTAMP))
		return;
	d->time_item = MEERKAT_TIMESTAMP;
	if (!values[KEY_CHANNEL].given && !values[KEY_SUBCHANNEL].given) {
		if (in_every_packet(c, MEERKAT_ENGINE))
			d->channel_item = MEERKAT_ENGINE;
		if (in_every_packet(c, MEERKAT_FREQUENCY))
			*(d->channel_item ? &d->subchannel_item : &d->channel_item) =
				MEERKAT_FREQUENCY;
	}
	pace = find_pace(c);
	if (!values[KEY_TIME].given && !d->channel_item &&
	    (!pace.usual || pace.divisor * 8 < pace.usual))
		*d = plain;
}

static int learn_steps(struct format *format, struct census *c)
{
	struct geometry *g = &format->parser.geometry;
	struct value *values = format->values;
	struct spead_parser *d = c->parser;
	struct pace pace;
	size_t spots;

	d->time_item = (uint32_t)MAX(values[KEY_TIME].number, SPEAD_HEAP_COUNTER);
	d->channel_item = (uint32_t)values[KEY_CHANNEL].number;
	d->subchannel_item = (uint32_t)values[KEY_SUBCHANNEL].number;
	find_meerkat(values, c);
	settle(&values[KEY_TIME], d->time_item);
	settle_nonzero(&values[KEY_CHANNEL], d->channel_item);
	settle_nonzero(&values[KEY_SUBCHANNEL], d->subchannel_item);
	for (int key = KEY_TIME; key < KEYS; key++)
		if (key != KEY_PERIOD && values[key].number)
			d->gather_all |= !in_every_packet(c, (uint32_t)values[key].number);

	pace = find_pace(c);
	if (!pace.usual && !values[KEY_PERIOD].given && !c->study->last_chance)
		return 0;
	if (d->time_item != SPEAD_HEAP_COUNTER && pace.divisor * 8 < pace.usual)
		pace.divisor = pace.mean;
	g->period = settle(&values[KEY_PERIOD], MAX(pace.divisor, 1));
	g->counter_bits = d->address_bits;
	g->one_step_frames = true;
	spots = find_spots(c, false);
	if (!spots && c->study->last_chance)
		return fail(c->study->error, EINVAL,
			    "the heaps lack an immediate item that 'time', 'channel' or "
			    "'subchannel' names");
	return settle_channels(format, c->study, spots);
}

static int learn_samples(struct format *format, struct census *c)
{
	struct geometry *g = &format->parser.geometry;
	struct description *about = &c->description;
	uint64_t bits = g->cell_bytes * UINT64_C(8), described = about->element_bits;

	for (uint32_t i = 0; i < about->axes; i++)
		described = MIN(described, bits + 1) * about->shape[i];
	if (about->element_bits && (about->shapeless || described != bits)) {
		about->axes = 1;
		about->shape[0] = (int64_t)(bits / about->element_bits);
	}
	if (!about->element_bits || bits % about->element_bits)
		*about = (struct description){ .coding.big_endian = true };
	settle_coding(format, about->coding, false);
	if (!g->coding.bits && *about->dtype && c->study->need_coding)
		return fail(c->study->error, EINVAL,
			    "the item holds %s, and only integers of up to 24 bits are converted: "
			    "take it raw",
			    about->dtype);
	if (!about->element_bits || (g->coding.bits && g->coding.bits != about->element_bits))
		return 1;
	if (g->is_complex && (!about->axes || about->shape[about->axes - 1] % 2))
		return 1;
	if (g->is_complex && (about->shape[about->axes - 1] /= 2) == 1)
		about->axes--;
	g->shape[g->axes++] = 1;
	for (uint32_t i = 0; i < about->axes; i++)
		g->shape[g->axes++] = about->shape[i];
	if (!g->coding.bits ||
	    (g->coding.big_endian == about->coding.big_endian && !g->coding.offset &&
	     g->coding.is_unsigned == about->coding.is_unsigned))
		memcpy(g->raw_dtype, about->dtype, sizeof(g->raw_dtype));
	return 1;
}

/* How the packets of regular heaps cut the item. */
struct cuts {
	struct vote usual, lead; /* sizes: of any but the item's last piece, and of its first */
	size_t pieces, uneven;
	uint32_t alignment;
};

static struct cuts find_cuts(struct census *c)
{
	const struct spead_parser *d = c->parser;
	struct study *study = c->study;
	struct cuts cuts = { .alignment = USUAL_GRAIN };
	struct spot *pieces = study->spots; /* an offset and a size */
	size_t count = 0;

	for (size_t i = 0; i < study->count; i++) {
		struct spead_packet p = packet_at(c, i);
		struct sighting s;

		if (spead_is_regular(d, &p) && spead_clip(d, &p, &s))
			pieces[cuts.pieces++] = (struct spot){ s.offset, s.size };
	}
	for (size_t i = 0; i < cuts.pieces; i++)
		if (pieces[i].counter == 0)
			study->values[count++] = pieces[i].channel;
	cuts.lead = tally_mode(study->values, count);
	count = 0;
	for (size_t i = 0; i < cuts.pieces; i++)
		if (pieces[i].counter && pieces[i].counter + pieces[i].channel < d->item_bytes)
			study->values[count++] = pieces[i].channel;
	cuts.usual = count ? tally_mode(study->values, count) : cuts.lead;
	if (!cuts.usual.votes)
		cuts.usual.value = d->item_bytes;
	for (size_t i = 0; i < cuts.pieces; i++) {
		cuts.uneven += pieces[i].channel != cuts.usual.value ||
			       pieces[i].counter % cuts.usual.value;
		cuts.alignment = (uint32_t)greatest_divisor(cuts.alignment, pieces[i].counter);
	}
	/* Heaps that were not seen may be cut anywhere that a sender cuts them. */
	cuts.alignment = (uint32_t)greatest_divisor(cuts.alignment, d->item_offset);
	return cuts;
}

static void learn_grain(struct format *format, struct census *c)
{
	struct geometry *g = &format->parser.geometry;
	struct spead_parser *d = c->parser;
	struct cuts cuts = find_cuts(c);
	uint32_t usual = (uint32_t)cuts.usual.value;
	bool even = cuts.pieces && cuts.uneven <= (cuts.pieces >= 8) && d->item_bytes % usual == 0;

	g->grain = even ? usual : MIN(cuts.alignment, d->item_bytes);
	g->packet_bytes = usual;
	g->part_bytes = g->cell_bytes;
	if (cuts.lead.votes && cuts.lead.value < usual)
		g->lead_bytes = usual - (uint32_t)cuts.lead.value;
	/* A sample that two packets share can be converted only once they are together. */
	d->gather_all |= g->grain % sample_unit(g) != 0;
	if (d->gather_all)
		g->grain = g->cell_bytes;
	g->one_grain_packets = even && !d->gather_all;
}

static int learn(struct format *format, struct study *study)
{
	autofree struct seen *heaps = calloc(study->count + 1, sizeof(*heaps));
	struct spead_parser *d = &format->parser.spead;
	struct census c = { .parser = d, .study = study, .heaps = heaps };
	uint32_t usual;
	size_t alike;
	int r;

	if (!heaps)
		return fail(study->error, ENOMEM, "no memory to study the heaps");
	sort_heaps(&c);
	usual = usual_item(&c);
	if (!usual)
		return await_data(format);
	d->item = (uint32_t)settle(&format->values[KEY_ITEM], usual);
	alike = learn_layout(&c);
	if (alike < 2 && !study->last_chance)
		return 0;
	if (!alike)
		return fail(study->error, EINVAL,
			    "no heap of up to 256 MiB has the item %#x; most have %#x", d->item,
			    usual);
	format->parser.geometry.cell_bytes = d->item_bytes;
	r = learn_steps(format, &c);
	if (r > 0)
		r = learn_samples(format, &c);
	if (r > 0)
		learn_grain(format, &c);
	return r;
}

static bool glimpse(const struct parser *parser, struct wire packet, struct sighting *sighting)
{
	struct spead_packet p;

	return spead_read(&parser->spead, packet, &p) == VERDICT_DATA &&
	       p.item_offset != SPEAD_ABSENT && spead_locate(&parser->spead, &p, sighting);
}

const struct kind spead_kind = {
	.name = "spead",
	.title = "SPEAD",
	.keys = keys,
	.key_count = KEYS,
	.learn = learn,
	.stamp = counter_stamp,
	.resembles = resembles,
	.gather = spead_gather,
	.glimpse = glimpse,
	.free_state = spead_free_heaps,
};
