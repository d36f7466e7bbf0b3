#include "rma_typed_cutouts.h"

#include <stdlib.h>

#include "bench.h"

#define TRIANGLE 2828
#define CUBE 200
#define DEPTH 3
#define MOST_RUNS ((size_t)3 * CUBE * CUBE)

static void add_run(struct cutout *s, int64_t first, int64_t words)
{
	s->runs[s->run_count++] = (struct cutout_run){ (size_t)first, (size_t)words };
	s->bytes += (size_t)words * sizeof(uint64_t);
}

static void add_box(struct cutout *s, const int64_t sizes[3], const int64_t box[3],
		    const int64_t start[3])
{
	must_gpudx(gpudx_type_subarray(3, sizes, box, start, GPUDX_ORDER_C, GPUDX_FLOAT64,
				       &s->parts[s->part_count++]),
		   "making a type");
	for (int64_t z = start[0]; z < start[0] + box[0]; z++)
		for (int64_t y = start[1]; y < start[1] + box[1]; y++)
			add_run(s, (z * sizes[1] + y) * sizes[2] + start[2], box[2]);
}

static void add_triangle(struct cutout *s)
{
	int64_t blocks[TRIANGLE], rows[TRIANGLE];

	for (int64_t i = 0; i < TRIANGLE; i++) {
		blocks[i] = i + 1;
		rows[i] = i * TRIANGLE;
		add_run(s, rows[i], blocks[i]);
	}
	must_gpudx(gpudx_type_indexed(TRIANGLE, blocks, rows, GPUDX_FLOAT64,
				      &s->parts[s->part_count++]),
		   "making a type");
}

static void add_faces(struct cutout *s)
{
	for (int face = 0; face < 6; face++) {
		int64_t box[] = { CUBE - 2 * DEPTH, CUBE - 2 * DEPTH, CUBE - 2 * DEPTH };
		int64_t start[] = { DEPTH, DEPTH, DEPTH };

		box[face / 2] = DEPTH;
		start[face / 2] = face % 2 ? CUBE - DEPTH : 0;
		add_box(s, (const int64_t[]){ CUBE, CUBE, CUBE }, box, start);
	}
}

void cutout_make(struct cutout *ret, enum cutout_kind kind, enum gpudx_memory memory)
{
	static const int64_t ones[CUTOUT_MOST_PARTS] = { 1, 1, 1, 1, 1, 1 },
			     zeros[CUTOUT_MOST_PARTS];

	*ret = (struct cutout){ .runs = must_alloc(MOST_RUNS * sizeof(*ret->runs)) };
	if (kind == CUTOUT_SUB_MATRIX)
		add_box(ret, (const int64_t[]){ 1, 2000, 4000 }, (const int64_t[]){ 1, 2000, 2000 },
			(const int64_t[]){ 0, 0, 1000 });
	else if (kind == CUTOUT_TRIANGLE)
		add_triangle(ret);
	else
		add_faces(ret);
	must_gpudx(
		gpudx_type_struct((int64_t)ret->part_count, ones, zeros, ret->parts, &ret->whole),
		"making a type");
	must_gpudx(gpudx_type_commit(ret->whole, memory), "committing a type");
	for (size_t i = 0; i < ret->part_count; i++)
		must_gpudx(gpudx_type_commit(ret->parts[i], memory), "committing a type");
}

void cutout_free(struct cutout *cutout)
{
	for (size_t i = 0; i < cutout->part_count; i++)
		gpudx_type_free(cutout->parts[i]);
	gpudx_type_free(cutout->whole);
	free(cutout->runs);
}
