/* Any nest of constructors: it is refused with a sentence, or its bytes lie where a plain list
 * says. */
#include <gpudx/detail/walk.h>
#include <gpudx/types.h>

#include "fuzz.h"

enum {
	TYPES = 8,
	ENTRIES = 48,
	BYTES = 2048
};

struct known {
	struct gpudx_type *type;
	bool is_listed; /* small enough for `at` */
	int64_t size, at[BYTES];
};

static struct known pool[TYPES], next;

/* Mostly small, at times near a power of two. */
static int64_t number(struct input *in, int least, unsigned choices)
{
	uint32_t choice = below(in, 256);

	if (choice < 252)
		return least + (int64_t)(choice % choices);
	return (int64_t)((UINT64_C(1) << below(in, 64)) - below(in, 2));
}

/* It may wrap, but then the constructor must refuse. */
static int64_t product(int64_t a, int64_t b)
{
	return (int64_t)((uint64_t)a * (uint64_t)b);
}

static int64_t extent(const struct known *k)
{
	return gpudx_type_bounds(k->type).extent;
}

static void place(const struct known *of, int64_t at, int64_t copies)
{
	if (!of->is_listed || copies > BYTES ||
	    (copies > 0 && next.size + copies * of->size > BYTES))
		next.is_listed = false;
	for (int64_t i = 0; next.is_listed && i < copies; i++)
		for (int64_t j = 0; j < of->size; j++)
			next.at[next.size++] = (int64_t)((uint64_t)at + (uint64_t)of->at[j] +
							 (uint64_t)product(i, extent(of)));
}

static int make_hvector(struct input *in, const struct known *of)
{
	int64_t count = number(in, 0, 42), block = number(in, 0, 4), stride = number(in, -16, 84);

	next.is_listed = count <= BYTES;
	for (int64_t i = 0; next.is_listed && i < count; i++)
		place(of, product(i, stride), block);
	return gpudx_type_hvector(count, block, stride, of->type, &next.type);
}

/* An entry often follows on from the one before, so that there are patterns to find. */
static int make_listed(struct input *in, const struct known *of, bool is_struct)
{
	int64_t count = below(in, ENTRIES), blocks[ENTRIES], at[ENTRIES], step = 0, block = 1;
	struct gpudx_type *types[ENTRIES];

	for (int64_t i = 0; i < count; i++) {
		uint32_t changes = below(in, 256);

		if (changes & 1)
			step = number(in, -8, 28);
		if (changes & 2)
			block = number(in, 0, 7);
		if (changes & 4 && is_struct)
			of = &pool[below(in, TYPES)];
		at[i] = (int64_t)((i ? (uint64_t)at[i - 1] : 0) + (uint64_t)step);
		blocks[i] = block;
		types[i] = of->type;
		place(of, is_struct ? at[i] : product(at[i], extent(of)), block);
	}
	return is_struct ? gpudx_type_struct(count, blocks, at, types, &next.type)
			 : gpudx_type_indexed(count, blocks, at, of->type, &next.type);
}

static int make_array(struct input *in, const struct known *of, bool is_darray)
{
	const enum gpudx_distribution how[] = { GPUDX_DISTRIBUTE_CYCLIC, GPUDX_DISTRIBUTE_CYCLIC };
	int64_t sizes[2], blocks[2], third[2], rank = below(in, 4);
	int r;

	for (int i = 0; i < 2; i++) {
		sizes[i] = number(in, 0, 21);
		blocks[i] = number(in, 0, 6);
		third[i] = number(in, is_darray, 3); /* the grid, or the starts */
	}
	r = is_darray ? gpudx_type_darray(product(third[0], third[1]), rank, 2, sizes, how, blocks,
					  third, GPUDX_ORDER_C, of->type, &next.type)
		      : gpudx_type_subarray(2, sizes, blocks, third, GPUDX_ORDER_C, of->type,
					    &next.type);
	next.is_listed = r == 0 && sizes[0] <= ENTRIES && sizes[1] <= ENTRIES;
	for (int64_t i = 0; next.is_listed && i < sizes[0] * sizes[1]; i++) {
		int64_t y = i / sizes[1], x = i % sizes[1];

		if (is_darray
			    ? y / blocks[0] % third[0] * third[1] + x / blocks[1] % third[1] == rank
			    : y >= third[0] && y < third[0] + blocks[0] && x >= third[1] &&
				      x < third[1] + blocks[1])
			place(of, product(i, extent(of)), 1);
	}
	return r;
}

static int make(struct input *in)
{
	const struct known *of = &pool[below(in, TYPES)];
	uint32_t kind = below(in, 6);
	int64_t lb;

	next.is_listed = true;
	next.size = 0;
	if (kind == 0)
		return make_hvector(in, of);
	if (kind <= 2)
		return make_listed(in, of, kind == 2);
	if (kind <= 4)
		return make_array(in, of, kind == 4);
	place(of, 0, 1);
	lb = number(in, -4, 9);
	return gpudx_type_resized(of->type, lb, number(in, -8, 42), &next.type);
}

static void check(const struct known *k)
{
	struct gpudx_view view = { k->type, 1, NULL, GPUDX_UNCHECKED, 0 };
	struct gpudx_bounds bounds = gpudx_type_bounds(k->type);
	int64_t low = INT64_MAX, high = INT64_MIN;
	struct gpudx_layout layout;

	REQUIRE(gpudx_type_commit(k->type, GPUDX_MEMORY_HOST) == 0);
	REQUIRE(gpudx_view_get_layout(&view, GPUDX_LAYOUT_VERSION, &layout) == 0);
	REQUIRE(layout.size == (uint64_t)bounds.size && (!k->is_listed || k->size == bounds.size));
	if (!k->is_listed || !k->size)
		return;
	for (int64_t i = 0; i < k->size; i++) {
		low = MIN(low, k->at[i]);
		high = MAX(high, k->at[i]);
	}
	REQUIRE(low == bounds.true_lb && high - low + 1 == bounds.true_extent);

	REQUIRE((intptr_t)layout.first == k->at[0]);
	layout.first = (char *)(uintptr_t)(k->at[0] - low + 1); /* so that no address wraps */
	for (int64_t i = 0; i < k->size; i++) {
		struct gpudx_run run = gpudx_locate(&layout, (uint64_t)i);

		REQUIRE((intptr_t)run.at == k->at[i] - low + 1);
		REQUIRE(run.size && (i + (int64_t)run.size) % layout.word == 0);
		REQUIRE(i % layout.word || (k->at[i] - k->at[0]) % layout.word == 0);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = { data, size };

	for (unsigned i = 0; i < TYPES; i++) {
		pool[i].size = 1 << i % 4;
		pool[i].type = gpudx_type_primitive(1U << i % 4, 1U << i % 4);
		pool[i].is_listed = true;
		for (int j = 0; j < pool[i].size; j++)
			pool[i].at[j] = j;
	}
	for (int step = 0; in.left && step < 24; step++) {
		struct known *slot = &pool[below(&in, TYPES)];
		int r = make(&in);

		if (r < 0) {
			REQUIRE(r == -EINVAL || r == -EOVERFLOW);
			require_sentence(gpudx_last_error());
			continue;
		}
		gpudx_type_free(slot->type);
		*slot = next;
		check(slot);
	}
	for (unsigned i = 0; i < TYPES; i++)
		gpudx_type_free(pool[i].type);
	return 0;
}
