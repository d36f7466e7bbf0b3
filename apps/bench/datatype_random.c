/* Large layouts that nobody has tuned for. Each family fills in a part, and returns its span. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "datatype_layouts.h"
#include "datatype_sweep.h"

struct draw {
	struct layout *layout;
	uint64_t state;
	int64_t word;
};

static int64_t between(struct draw *d, int64_t low, int64_t high)
{
	return low + (int64_t)(noise(d->state++) % (uint64_t)(high - low + 1));
}

/* Every order of magnitude is as likely. */
static int64_t up_to(struct draw *d, int64_t most)
{
	return llround(pow((double)most, (double)between(d, 0, 1000) / 1000));
}

static int64_t strided(struct draw *d, struct part *part, int64_t size)
{
	int64_t loops = between(d, 1, MAX_LOOPS), span, left;

	span = part->block = d->word * up_to(d, 24);
	left = size / part->block;
	for (int i = 0; i < loops; i++) {
		int64_t even = (int64_t)pow((double)left, 1.0 / (double)(loops - i));
		int64_t count = i == loops - 1 ? left : between(d, even / 2, even * 2);
		int64_t gap = d->word * between(d, 1, (i ? span / 4 : 3 * span) / d->word + 1);

		part->loops[i].count = MAX(count, 2);
		part->loops[i].stride = span + gap;
		left /= part->loops[i].count;
		span = part->loops[i].count * part->loops[i].stride;
	}
	return span;
}

static int64_t transposed(struct draw *d, struct part *part, int64_t size)
{
	int64_t side = (int64_t)sqrt((double)size / (double)d->word);
	int64_t rows = between(d, side / 4, side * 2), columns = size / d->word / rows;
	int64_t pitch = (columns + between(d, 0, 9)) * d->word;

	*part = (struct part){ 0, d->word, .loops = { { rows, pitch }, { columns, d->word } } };
	return rows * pitch;
}

/* Bottom up, half of the time. */
static int64_t long_rows(struct draw *d, struct part *part, int64_t size)
{
	int64_t words = 300 + up_to(d, 30000), block = d->word * MIN(words, size / d->word / 2);
	int64_t rows = size / block, pitch = block + d->word * up_to(d, 3000);

	*part = (struct part){ 0, block, .loops = { { rows, pitch } } };
	if (between(d, 0, 1)) {
		part->origin = (rows - 1) * pitch;
		part->loops[0].stride = -pitch;
	}
	return rows * pitch;
}

static int64_t uneven(struct draw *d, struct part *part, int64_t size)
{
	int64_t most = 64 / d->word * up_to(d, 256), at = 0;
	size_t room;

	part->entries = MAX(2, 2 * size / d->word / (most + 1));
	room = (size_t)(part->entries + 1) * sizeof(int64_t);
	part->places = layout_alloc(d->layout, room);
	part->starts = layout_alloc(d->layout, room);
	for (int64_t i = 0; i < part->entries; i++) {
		int64_t block = d->word * between(d, 1, most);

		part->places[i] = at;
		part->starts[i + 1] = part->starts[i] + block;
		at += block + d->word * between(d, 1, most);
	}
	return at;
}

static int64_t scattered(struct draw *d, struct part *part, int64_t size)
{
	unsigned bits = (unsigned)between(d, 1, 3);

	part->block = d->word * up_to(d, 128);
	part->entries = MAX(2, size / MAX(part->block, 32));
	bits += (unsigned)log2((double)part->entries);
	part->places = layout_scatter(d->layout, part->entries, bits, part->block);
	return part->block << bits;
}

static const struct family {
	const char *name;
	int64_t (*draw)(struct draw *d, struct part *part, int64_t size);
} families[] = {
	{ "strided", strided }, { "transposed", transposed }, { "rows", long_rows },
	{ "uneven", uneven },   { "scattered", scattered },
};

struct layout *layout_random(unsigned seed, unsigned shrink)
{
	struct draw d = { layout_new("%u", seed), .state = noise(seed) };
	size_t turn = seed % (ARRAY_SIZE(families) + 1);
	int64_t parts = turn ? 1 : 3, at = 0;
	int64_t size = between(&d, 32 * MiB, 128 * MiB) / parts >> 2 * shrink;

	for (int i = 0; i < parts; i++) {
		size_t index = turn ? turn - 1 : (size_t)between(&d, 0, ARRAY_SIZE(families) - 1);
		size_t used = strlen(d.layout->name);
		struct part part = { 0 };
		int64_t span;

		d.word = INT64_C(1) << between(&d, 0, 4);
		at = roundup(at, 16) + d.word * between(&d, 0, 15);
		span = families[index].draw(&d, &part, size);
		part.origin += at;
		at += span;
		layout_add(d.layout, part);
		snprintf(d.layout->name + used, sizeof(d.layout->name) - used, "%c%s/%" PRId64,
			 i ? '+' : '-', families[index].name, d.word);
	}
	return layout_finish(d.layout);
}
