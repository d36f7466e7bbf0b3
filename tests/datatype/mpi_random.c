#include "tests/datatype/mpi_random.h"

#include <gpudx/mpi.h>

#include "common/util.h"

#define GUARD 64
#define MOST 6
#define MAX_BYTES (256 << 10)

static uint64_t next(uint64_t *state)
{
	uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);

	x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	return x ^ x >> 27;
}

static int between(uint64_t *state, int low, int high)
{
	return low + (int)((next(state) >> 16) % (uint64_t)(high - low + 1));
}

static int extent_of(MPI_Datatype type)
{
	MPI_Aint lb, extent;

	MPI_Type_get_extent(type, &lb, &extent);
	return (int)extent;
}

static void release(MPI_Datatype type)
{
	if (gpudx_mpi_is_derived(type))
		MPI_Type_free(&type);
}

static MPI_Datatype draw_named(uint64_t *s)
{
	const MPI_Datatype all[] = {
		MPI_BYTE,   MPI_CHAR,      MPI_SHORT,      MPI_INT,  MPI_FLOAT,
		MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_2INT, MPI_C_DOUBLE_COMPLEX,
	};

	return all[between(s, 0, ARRAY_SIZE(all) - 1)];
}

/* Open MPI takes a step of -1 bytes for "none given". */
static int draw_step(uint64_t *s, int most, int unit)
{
	int step = between(s, -most, most);

	return step * unit == -1 ? 2 : step;
}

static MPI_Datatype draw_array(uint64_t *s, MPI_Datatype of)
{
	int axes = between(s, 1, 3), order = between(s, 0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
	int sizes[3], subsizes[3], starts[3], distribs[3], dargs[3], psizes[3], ranks = 1;
	MPI_Datatype type;

	for (int i = 0; i < axes; i++) {
		int how = between(s, 0, 2);

		/* Every rank owns something. */
		psizes[i] = how ? between(s, 1, 2) : 1;
		sizes[i] = between(s, 2 * psizes[i], 7);
		subsizes[i] = between(s, 1, sizes[i]);
		starts[i] = between(s, 0, sizes[i] - subsizes[i]);
		distribs[i] = how == 0   ? MPI_DISTRIBUTE_NONE
			      : how == 1 ? MPI_DISTRIBUTE_BLOCK
					 : MPI_DISTRIBUTE_CYCLIC;
		dargs[i] = how == 2 && between(s, 0, 1) ? 2 : MPI_DISTRIBUTE_DFLT_DARG;
		ranks *= psizes[i];
	}
	if (between(s, 0, 1))
		MPI_Type_create_subarray(axes, sizes, subsizes, starts, order, of, &type);
	else
		MPI_Type_create_darray(ranks, between(s, 0, ranks - 1), axes, sizes, distribs,
				       dargs, psizes, order, of, &type);
	return type;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static MPI_Datatype draw(uint64_t *s, int depth)
{
	int count = between(s, 1, MOST), block = between(s, 1, 3), blocks[MOST], places[MOST];
	MPI_Datatype of, type, members[MOST];
	MPI_Aint bytes[MOST];

	if (depth == 0)
		return draw_named(s);
	of = draw(s, depth - 1);
	for (int i = 0; i < count; i++) {
		blocks[i] = between(s, i == 0, 3);
		places[i] = between(s, -12, 12);
		bytes[i] = between(s, -200, 200);
	}

	switch (between(s, 0, 11)) {
	case 0:
		MPI_Type_contiguous(count, of, &type);
		break;
	case 1:
		MPI_Type_vector(count, block, draw_step(s, 6, extent_of(of)), of, &type);
		break;
	case 2:
		MPI_Type_create_hvector(count, block, draw_step(s, 100, 1), of, &type);
		break;
	case 3:
		MPI_Type_indexed(count, blocks, places, of, &type);
		break;
	case 4:
		MPI_Type_create_hindexed(count, blocks, bytes, of, &type);
		break;
	case 5:
		MPI_Type_create_indexed_block(count, block, places, of, &type);
		break;
	case 6:
		MPI_Type_create_hindexed_block(count, block, bytes, of, &type);
		break;
	case 7:
		for (int i = 0; i < count; i++)
			members[i] = between(s, 0, 1) ? of : draw(s, between(s, 0, depth - 1));
		MPI_Type_create_struct(count, blocks, bytes, members, &type);
		for (int i = 0; i < count; i++)
			if (members[i] != of)
				release(members[i]);
		break;
	case 8:
		MPI_Type_create_resized(of, places[0], between(s, 1, 80), &type);
		break;
	case 9:
		MPI_Type_dup(of, &type);
		break;
	default:
		type = draw_array(s, of);
	}
	release(of);
	return type;
}

struct drawn drawn_of(MPI_Datatype type, int count)
{
	MPI_Aint lb, span, reach = (MPI_Aint)(count - 1) * extent_of(type);
	MPI_Aint low, high;
	int size;

	MPI_Type_commit(&type);
	MPI_Type_size(type, &size);
	MPI_Type_get_true_extent(type, &lb, &span);
	low = MIN(0, lb + MIN(0, reach)) - GUARD;
	high = MAX(0, lb + span + MAX(0, reach)) + GUARD;
	return (struct drawn){ type, count, size * count, (size_t)(high - low), (size_t)-low };
}

struct drawn draw_type(uint64_t seed)
{
	for (uint64_t state = seed << 32;;) {
		MPI_Datatype type = draw(&state, between(&state, 1, 3));
		struct drawn d = drawn_of(type, between(&state, 1, 4));

		if (d.size <= MAX_BYTES && d.room <= MAX_BYTES)
			return d;
		MPI_Type_free(&d.type);
	}
}

char *draw_bytes(uint64_t seed, size_t size)
{
	uint64_t *words = malloc(size + sizeof(*words)), state = seed << 32;

	if (!words)
		abort();
	for (size_t i = 0; i <= size / sizeof(*words); i++)
		words[i] = next(&state);
	return (char *)words;
}
