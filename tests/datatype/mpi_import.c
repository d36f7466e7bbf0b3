/* <gpudx/mpi.h> and the host engine, with the MPI library as a second opinion. */
#include <gpudx/mpi.h>

#include "tests/datatype/mpi_random.h"
#include "tests/harness/check.h"

#define SEEDS 3000

static void expect(bool holds, const char *what, uint64_t seed)
{
	if (!holds)
		failf("gpudx and MPI disagree on %s, with seed %d", what, (int)seed);
}

/* In pieces of `piece` bytes, last first. */
static void move(const struct gpudx_view *view, char *packed, size_t size, size_t piece, bool packs)
{
	for (size_t end = size, at; end; end = at) {
		at = end - MIN(end, piece);
		assert_ok(packs ? gpudx_pack(view, at, packed + at, end - at, NULL)
				: gpudx_unpack(view, at, packed + at, end - at, NULL));
	}
}

/* Frees the type. What is unpacked was packed before, so bytes named twice get one value. */
static void compare(struct drawn d, uint64_t seed)
{
	autofree char *source = draw_bytes(seed, d.room), *packed = draw_bytes(1, d.size);
	autofree char *theirs = draw_bytes(2, d.room);
	const size_t pieces[] = { d.size, d.size / 3 + 5 };
	struct gpudx_type *type = NULL;
	MPI_Aint lb, extent;

	assert_ok(gpudx_type_from_mpi(d.type, &type));
	MPI_Type_get_extent(d.type, &lb, &extent);
	MPI_Pack(source + d.origin, d.count, d.type, packed, d.size, &(int){ 0 }, MPI_COMM_SELF);
	MPI_Unpack(packed, d.size, &(int){ 0 }, theirs + d.origin, d.count, d.type, MPI_COMM_SELF);
	MPI_Type_free(&d.type);

	expect(gpudx_type_bounds(type).size * d.count == d.size, "the size", seed);
	expect(gpudx_type_bounds(type).lb == lb, "the lower bound", seed);
	expect(gpudx_type_bounds(type).extent == extent, "the extent", seed);
	assert_ok(gpudx_type_commit(type, GPUDX_MEMORY_HOST));
	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++) {
		autofree char *ours = draw_bytes(2, d.room), *repacked = draw_bytes(3, d.size);
		struct gpudx_view from = { type, d.count, source, d.room, (int64_t)d.origin };
		struct gpudx_view to = { type, d.count, ours, d.room, (int64_t)d.origin };

		move(&from, repacked, d.size, pieces[i], true);
		expect(memcmp(repacked, packed, d.size) == 0, "packing", seed);
		move(&to, packed, d.size, pieces[i], false);
		expect(memcmp(ours, theirs, d.room) == 0, "unpacking", seed);
	}
	gpudx_type_free(type);
}

TEST(random_types_agree)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++)
		compare(draw_type(seed), seed);
}

TEST(predefined_types_agree)
{
	MPI_Datatype all[] = { MPI_DATATYPE_NULL, MPI_DATATYPE_NULL, MPI_FLOAT_INT,
			       MPI_LONG_INT,      MPI_SHORT_INT,     MPI_DOUBLE_INT,
			       MPI_2INT,          MPI_WCHAR,         MPI_C_BOOL,
			       MPI_AINT,          MPI_PACKED,        MPI_C_FLOAT_COMPLEX };
	struct gpudx_type *pair = NULL;
	MPI_Datatype type;

	MPI_Type_create_f90_real(12, MPI_UNDEFINED, &all[0]);
	MPI_Type_create_f90_integer(4, &all[1]);
	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		MPI_Type_vector(3, 2, 5, all[i], &type);
		compare(drawn_of(type, 2), i);
	}

	/* A library may skip the padding inside a long double, so only the bounds compare. */
	assert_ok(gpudx_type_from_mpi(MPI_LONG_DOUBLE_INT, &pair));
	assert_int_equal(gpudx_type_bounds(pair).size, sizeof(long double) + sizeof(int));
	assert_int_equal(gpudx_type_bounds(pair).extent, 2 * sizeof(long double));
	gpudx_type_free(pair);
}

/* In each of these, one library or the other departs from the standard's extent. */
TEST(an_import_steps_as_its_library_does)
{
	MPI_Datatype odd[3], marked, type;

	MPI_Type_create_hvector(2, 1, 5, MPI_INT, &odd[0]);
	MPI_Type_create_struct(3, (int[]){ 1, 1, 1 }, (MPI_Aint[]){ 8, 1, 0 },
			       (MPI_Datatype[]){ MPI_DOUBLE, MPI_CHAR, MPI_CHAR }, &odd[1]);
	MPI_Type_create_resized(MPI_INT, 0, 4, &marked);
	MPI_Type_create_struct(2, (int[]){ 1, 1 }, (MPI_Aint[]){ 0, 16 },
			       (MPI_Datatype[]){ marked, MPI_INT }, &odd[2]);
	MPI_Type_free(&marked);
	for (size_t i = 0; i < ARRAY_SIZE(odd); i++) {
		MPI_Type_vector(2, 3, 7, odd[i], &type);
		compare(drawn_of(type, 2), i);
		compare(drawn_of(odd[i], 3), i);
	}

	MPI_Type_create_resized(MPI_INT, 0, -4, &type);
	compare(drawn_of(type, 3), 0);
}

/* Random types are too small to reach these paths of the host engine. */
TEST(every_size_of_block_agrees)
{
	int places[300];

	for (int size = 1; size <= 140; size++) {
		MPI_Datatype block, type;

		MPI_Type_contiguous(size, MPI_BYTE, &block);
		for (int i = 0; i < 300; i++)
			places[i] = i * i % 307 * 2;
		MPI_Type_create_indexed_block(300, 1, places, block, &type);
		compare(drawn_of(type, 2), size);
		MPI_Type_create_hvector(300, 1, size % 2 ? size + 70 : -size - 70, block, &type);
		compare(drawn_of(type, 1), size);
		MPI_Type_create_struct(2, (int[]){ 1, 1 }, (MPI_Aint[]){ 5, 0 },
				       (MPI_Datatype[]){ block, MPI_SHORT }, &type);
		compare(drawn_of(type, 700), size);
		MPI_Type_free(&block);
	}
}

TEST(transposes_agree)
{
	static const int sizes[] = { 1, 3, 4, 8, 16, 24, 64 };
	static const int shapes[][2] = { { 139, 150 }, { 3, 6000 }, { 6000, 3 } };

	for (size_t i = 0; i < ARRAY_SIZE(sizes) * ARRAY_SIZE(shapes); i++) {
		int size = sizes[i % ARRAY_SIZE(sizes)], step = i % 2 ? size : -size - 1;
		const int *shape = shapes[i / ARRAY_SIZE(sizes)];
		MPI_Datatype column, type;

		MPI_Type_create_hvector(shape[0], size, shape[1] * (size + 1) + 65, MPI_BYTE,
					&column);
		MPI_Type_create_hvector(shape[1], 1, step, column, &type);
		MPI_Type_free(&column);
		compare(drawn_of(type, 1), i);
	}
}

TEST(a_move_past_the_cache_agrees)
{
	MPI_Datatype type;

	MPI_Type_vector(17000, 1027, 1031, MPI_BYTE, &type);
	compare(drawn_of(type, 1), 0);
}

#if MPI_VERSION >= 4
TEST(large_count_constructors_agree)
{
	const MPI_Count sizes[] = { 5, 7 }, subsizes[] = { 2, 3 }, starts[] = { 3, 1 };
	MPI_Datatype types[5];

	MPI_Type_vector_c(3, 2, 5, MPI_INT, &types[0]);
	MPI_Type_indexed_c(2, subsizes, starts, MPI_INT, &types[1]);
	MPI_Type_create_struct_c(2, subsizes, (MPI_Count[]){ 40, 0 },
				 (MPI_Datatype[]){ MPI_INT, MPI_SHORT }, &types[2]);
	MPI_Type_create_subarray_c(2, sizes, subsizes, starts, MPI_ORDER_FORTRAN, MPI_INT,
				   &types[3]);
	MPI_Type_create_darray_c(4, 1, 2, sizes,
				 (int[]){ MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC },
				 (int[]){ MPI_DISTRIBUTE_DFLT_DARG, 2 }, (int[]){ 2, 2 },
				 MPI_ORDER_C, MPI_INT, &types[4]);
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		compare(drawn_of(types[i], 2), i);
}
#endif

TEST(an_empty_type_imports)
{
	struct gpudx_type *type = NULL;
	MPI_Datatype empty;

	MPI_Type_indexed(0, (int[]){ 0 }, (int[]){ 0 }, MPI_INT, &empty);
	assert_ok(gpudx_type_from_mpi(empty, &type));
	assert_int_equal(gpudx_type_bounds(type).size, 0);
	gpudx_type_free(type);
	MPI_Type_free(&empty);
}

TEST(a_null_or_too_deep_type_is_refused)
{
	struct gpudx_type *type = NULL;
	MPI_Datatype deep = MPI_INT, outer;

	assert_fails(gpudx_type_from_mpi(MPI_DATATYPE_NULL, &type), EINVAL, "MPI_DATATYPE_NULL");
	for (int i = 0; i <= GPUDX_TYPE_MAX_DEPTH; i++, deep = outer) {
		MPI_Type_contiguous(1, deep, &outer);
		if (i)
			MPI_Type_free(&deep);
	}
	assert_fails(gpudx_type_from_mpi(deep, &type), E2BIG, "deeper");
	assert_null(type);
	MPI_Type_free(&deep);
}

/* Each level names the one below twice, and MPI itself does not spell that out. */
TEST(a_type_that_multiplies_at_every_level_is_refused)
{
	struct gpudx_type *type = NULL;
	MPI_Datatype deep, outer;

	MPI_Type_contiguous(1, MPI_BYTE, &deep);
	for (int i = 0; i < 40; i++, deep = outer) {
		MPI_Type_create_struct(3, (int[]){ 1, 0, 0 }, (MPI_Aint[]){ 0, 0, 0 },
				       (MPI_Datatype[]){ deep, MPI_BYTE, deep }, &outer);
		MPI_Type_free(&deep);
	}
	assert_fails(gpudx_type_from_mpi(deep, &type), E2BIG, "too many");
	assert_null(type);
	MPI_Type_free(&deep);
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_types_agree),
		cmocka_unit_test(predefined_types_agree),
		cmocka_unit_test(an_import_steps_as_its_library_does),
		cmocka_unit_test(every_size_of_block_agrees),
		cmocka_unit_test(transposes_agree),
		cmocka_unit_test(a_move_past_the_cache_agrees),
#if MPI_VERSION >= 4
		cmocka_unit_test(large_count_constructors_agree),
#endif
		cmocka_unit_test(an_empty_type_imports),
		cmocka_unit_test(a_null_or_too_deep_type_is_refused),
		cmocka_unit_test(a_type_that_multiplies_at_every_level_is_refused),
	};
	int failed;

	MPI_Init(&argc, &argv);
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	MPI_Finalize();
	return failed;
}
