/*
 * The standard layouts: dense matrices, halos, DDTBench's applications scaled up, and LLM serving.
 */
#include "datatype_layouts.h"

/* Where these are used, `l` is the layout. */
#define STEP(kind, ...) layout_step(l, (struct recipe){ RECIPE_##kind, __VA_ARGS__ })
#define PART(...) layout_add(l, (struct part){ __VA_ARGS__ })
#define LOOPS(...) .loops = { __VA_ARGS__ }

static const struct recipe u16 = { RECIPE_PRIMITIVE, .block = 2 };
static const struct recipe f32 = { RECIPE_PRIMITIVE, .block = 4 };
static const struct recipe f64 = { RECIPE_PRIMITIVE, .block = 8 };

static int64_t *numbers(struct layout *l, int64_t count)
{
	return layout_alloc(l, (size_t)count * sizeof(int64_t));
}

static void submatrix(struct layout *l, unsigned shrink)
{
	int64_t n = 4000 >> shrink;

	l->recipe = STEP(VECTOR, n, n, 2 * n, .of = &f64);
	PART(0, 8 * n, LOOPS({ n, 16 * n }));
}

static void triangle(struct layout *l, unsigned shrink)
{
	int64_t n = 6000 >> shrink;
	int64_t *blocks = numbers(l, n), *displacements = numbers(l, n);
	int64_t *places = numbers(l, n), *starts = numbers(l, n + 1);

	for (int64_t i = 0; i < n; i++) {
		blocks[i] = n - i;
		displacements[i] = (n + 1) * i;
		places[i] = 8 * displacements[i];
		starts[i + 1] = starts[i] + 8 * blocks[i];
	}
	l->recipe = STEP(INDEXED, n, .blocks = blocks, .displacements = displacements, .of = &f64);
	PART(.entries = n, .places = places, .starts = starts);
}

static void transpose(struct layout *l, unsigned shrink)
{
	int64_t n = 4096 >> shrink;

	l->recipe = STEP(HVECTOR, n, 1, 8, .of = STEP(VECTOR, n, 1, n, .of = &f64));
	PART(0, 8, LOOPS({ n, 8 * n }, { n, 8 }));
}

/* Eight fields, with a radius of 3. */
static void halo(struct layout *l, int64_t n, int64_t z, int64_t y, int64_t x)
{
	int64_t side = n + 6, row = 8 * side, plane = row * side;

	l->recipe = STEP(SUBARRAY, 3, .sizes = { side, side, side }, .subsizes = { z, y, x },
			 .starts = { 3, 3, 3 }, .of = &f64);
	l->count = 8;
	PART(3 * (plane + row + 8), 8 * x, LOOPS({ y, row }, { z, plane }, { 8, plane * side }));
}

static void halo_x(struct layout *l, unsigned shrink)
{
	halo(l, 512 >> shrink, 512 >> shrink, 512 >> shrink, 3);
}

static void halo_y(struct layout *l, unsigned shrink)
{
	halo(l, 512 >> shrink, 512 >> shrink, 3, 512 >> shrink);
}

static void halo_z(struct layout *l, unsigned shrink)
{
	halo(l, 512 >> shrink, 3, 512 >> shrink, 512 >> shrink);
}

static void milc(struct layout *l, unsigned shrink)
{
	int64_t n = 8192 >> 2 * shrink;

	l->recipe = STEP(HVECTOR, 2, 1, n * 49152,
			 .of = STEP(VECTOR, n, 128, 2048, .of = STEP(CONTIGUOUS, 6, .of = &f32)));
	PART(0, 3072, LOOPS({ 2 * n, 49152 }));
}

static void wrf(struct layout *l, unsigned shrink)
{
	int64_t n = 16384 >> 2 * shrink, rows = n + 8, flat = rows * 128, at = 0;
	int64_t *displacements = numbers(l, 9);
	const struct recipe *a = STEP(SUBARRAY, 2, .sizes = { rows, 32 }, .subsizes = { n, 3 },
				      .starts = { 4, 22 }, .of = &f32);
	const struct recipe *b = STEP(SUBARRAY, 3, .sizes = { rows, 65, 32 },
				      .subsizes = { n, 65, 3 }, .starts = { 4, 0, 22 }, .of = &f32);
	const struct recipe *d =
		STEP(SUBARRAY, 4, .sizes = { 2, rows, 65, 32 }, .subsizes = { 1, n, 65, 3 },
		     .starts = { 1, 4, 0, 22 }, .of = &f32);

	for (int i = 0; i < 9; i++) {
		displacements[i] = at;
		at += flat * (i < 4 ? 1 : i < 7 ? 65 : 130);
	}
	l->recipe = STEP(STRUCT, 9, .displacements = displacements,
			 .members = { a, a, a, a, b, b, b, d, d });
	PART(4 * 128 + 88, 12, LOOPS({ n, 128 }, { 4, flat }));
	PART(4 * flat + (4 * 65 * 128 + 88), 12, LOOPS({ 65 * n, 128 }, { 3, 65 * flat }));
	PART(264 * flat + (4 * 65 * 128 + 88), 12, LOOPS({ 65 * n, 128 }, { 2, 130 * flat }));
}

static void lammps(struct layout *l, unsigned shrink)
{
	unsigned bits = 24 - 2 * shrink;
	int64_t n = INT64_C(1) << (bits - 4), array = INT64_C(8) << bits;
	int64_t *displacements = numbers(l, 4);
	const struct recipe *x = STEP(INDEXED_BLOCK, n, 3, .of = &f64,
				      .displacements = layout_scatter(l, n, bits, 3));
	const struct recipe *y = STEP(INDEXED_BLOCK, n, 1, .of = &f64,
				      .displacements = layout_scatter(l, n, bits, 1));

	for (int i = 1; i < 4; i++)
		displacements[i] = (i + 2) * array;
	l->recipe = STEP(STRUCT, 4, .displacements = displacements, .members = { x, y, y, y });
	l->index_bytes = 4 * (size_t)n;
	PART(0, 24, .entries = n, .places = layout_scatter(l, n, bits, 24));
	PART(3 * array, 8, LOOPS({ 3, array }), .entries = n,
	     .places = layout_scatter(l, n, bits, 8));
}

static void gather(struct layout *l, int64_t n, unsigned bits, int64_t block,
		   const struct recipe *of)
{
	l->recipe = STEP(INDEXED_BLOCK, n, block, .of = of,
			 .displacements = layout_scatter(l, n, bits, block));
	l->index_bytes = 4 * (size_t)n;
	PART(0, block * of->block, .entries = n,
	     .places = layout_scatter(l, n, bits, block * of->block));
}

static void specfem_oc(struct layout *l, unsigned shrink)
{
	gather(l, 1 << (23 - 2 * shrink), 28 - 2 * shrink, 1, &f32);
}

static void specfem_mt(struct layout *l, unsigned shrink)
{
	int64_t n = 1 << (23 - 2 * shrink);

	l->recipe = STEP(VECTOR, n, 1, 2, .of = STEP(CONTIGUOUS, 3, .of = &f32));
	PART(0, 12, LOOPS({ n, 24 }));
}

static void nas_lu(struct layout *l, unsigned shrink)
{
	int64_t n = 1 << (20 - 2 * shrink);

	l->recipe = STEP(VECTOR, n, 1, 66, .of = STEP(CONTIGUOUS, 5, .of = &f64));
	PART(0, 40, LOOPS({ n, 2640 }));
}

static void nas_mg(struct layout *l, unsigned shrink)
{
	int64_t n = 2048 >> shrink, plane = (n + 2) * 272;

	l->recipe = STEP(HVECTOR, n, 1, plane, .of = STEP(VECTOR, n, 1, 34, .of = &f64));
	PART(0, 8, LOOPS({ n, 272 }, { n, plane }));
}

static void fft(struct layout *l, unsigned shrink)
{
	int64_t n = 2048 >> shrink;
	const struct recipe *column =
		STEP(VECTOR, n, 1, 4 * n, .of = STEP(CONTIGUOUS, 2, .of = &f64));

	l->recipe = STEP(CONTIGUOUS, n, .of = STEP(RESIZED, .stride = 16, .of = column));
	PART(0, 16, LOOPS({ n, 64 * n }, { n, 16 }));
}

static void kv_cache(struct layout *l, unsigned shrink)
{
	int64_t n = 64 >> shrink, layer = 1 << (26 - shrink);

	gather(l, n, 11 - shrink, 16384, &u16);
	l->recipe = STEP(HVECTOR, n, 1, layer, .of = l->recipe);
	l->shape.parts[0].loops[0].count = n;
	l->shape.parts[0].loops[0].stride = layer;
}

static void moe(struct layout *l, unsigned shrink)
{
	gather(l, 8192 >> 2 * shrink, 15 - 2 * shrink, 7168, &u16);
}

struct layout *layout_standard(unsigned number, unsigned shrink)
{
	static const struct {
		const char *name;
		void (*make)(struct layout *l, unsigned shrink);
	} all[LAYOUTS] = {
		{ "submatrix", submatrix },
		{ "triangle", triangle },
		{ "transpose", transpose },
		{ "halo-x", halo_x },
		{ "halo-y", halo_y },
		{ "halo-z", halo_z },
		{ "milc", milc },
		{ "wrf", wrf },
		{ "lammps", lammps },
		{ "specfem-oc", specfem_oc },
		{ "specfem-mt", specfem_mt },
		{ "nas-lu", nas_lu },
		{ "nas-mg", nas_mg },
		{ "fft", fft },
		{ "kv-cache", kv_cache },
		{ "moe", moe },
	};
	struct layout *l = layout_new("%02u-%s", number, all[number - 1].name);

	all[number - 1].make(l, shrink);
	return layout_finish(l);
}
