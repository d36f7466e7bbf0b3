/* Limits and bad arguments: a clear error, with nothing written. */
#include "tests/datatype/make.h"

#include <gpudx/detail/walk.h>

#define C GPUDX_ORDER_C
#define VIEW(...) (&(struct gpudx_view){ __VA_ARGS__ })

TEST(constructors_refuse_what_overflows)
{
	type t = NULL;

	assert_fails(gpudx_type_contiguous(INT64_MAX / 4 + 1, I32, &t), EOVERFLOW, "63 bits");
	assert_fails(gpudx_type_vector(2, 1, INT64_MAX / 2, I32, &t), EOVERFLOW, "vector");
	assert_fails(gpudx_type_hvector(INT64_MAX, 1, 0, I32, &t), EOVERFLOW, "hvector");
	assert_fails(gpudx_type_hindexed_block(2, 1, N(INT64_MIN, 0), I32, &t), EOVERFLOW, "63");
	assert_fails(gpudx_type_resized(I32, 1, INT64_MAX, &t), EOVERFLOW, "resized");
	assert_fails(gpudx_type_subarray(2, N(4 * GiB, GiB), N(1, 1), N(0, 0), C, I32, &t),
		     EOVERFLOW, "subarray");
	assert_null(t);
}

TEST(constructors_name_a_bad_argument)
{
	const enum gpudx_distribution block = GPUDX_DISTRIBUTE_BLOCK;
	type t = NULL;

	assert_fails(gpudx_type_vector(-1, 1, 1, I32, &t), EINVAL, "count is negative");
	assert_fails(gpudx_type_indexed(2, N(1, -3), N(0, 1), I32, &t), EINVAL, "block length 1");
	assert_fails(gpudx_type_indexed(2, NULL, N(0, 1), I32, &t), EINVAL, "NULL");
	assert_fails(gpudx_type_dup(gpudx_type_primitive(3, 1), &t), EINVAL, "NULL");
	assert_fails(gpudx_type_subarray(1, N(4), N(3), N(2), C, I32, &t), EINVAL, "axis 0");
	assert_fails(gpudx_type_darray(2, 0, 1, N(9), &block, N(4), N(2), C, I32, &t), EINVAL,
		     "do not cover");
	assert_fails(gpudx_type_darray(3, 0, 1, N(9), &block, N(5), N(2), C, I32, &t), EINVAL,
		     "process grid");
	assert_null(t);
}

TEST(limits_are_exact)
{
	type t = I32, past = NULL;

	for (int i = 0; i < GPUDX_TYPE_MAX_DEPTH; i++)
		t = members(2, N(0, 1), TYPES(GPUDX_BYTE, t));
	assert_fails(gpudx_type_dup(committed(t), &past), E2BIG, "128 deep");
	assert_fails(gpudx_type_subarray(GPUDX_TYPE_MAX_AXES + 1, N(1), N(1), N(0), C, I32, &past),
		     E2BIG, "axes");
	assert_fails(gpudx_type_indexed_block(GPUDX_TYPE_MAX_ENTRIES + 1, 1, N(0), I32, &past),
		     E2BIG, "entries");
	gpudx_type_free(t);
}

TEST(a_refused_move_writes_nothing)
{
	char from[64], to[64] = { 0 }, zeros[64] = { 0 };
	type t = vector(3, 2, -4, I32);
	struct gpudx_piece pieces[40];
	struct gpudx_layout layout;

	memset(from, 1, sizeof(from));
	assert_fails(gpudx_unpack(VIEW(t, 1, to, 40, 32), 0, from, 24, NULL), EINVAL, "committed");
	committed(t);
	assert_fails(gpudx_unpack(VIEW(t, 1, to, 39, 32), 0, from, 24, NULL), ERANGE, "0 to 39");
	assert_fails(gpudx_unpack(VIEW(t, 1, to, 40, 31), 0, from, 24, NULL), ERANGE, "-1 to 38");
	assert_fails(gpudx_unpack(VIEW(t, 1, to, 40, 32), 1, from, 24, NULL), ERANGE, "24 packed");
	assert_fails(gpudx_unpack(VIEW(t, -1, to, 40, 32), 0, from, 0, NULL), EINVAL, "negative");
	assert_fails(gpudx_pack(VIEW(t, INT64_MAX, from, 40, 32), 0, to, 1, NULL), EOVERFLOW, "63");
	assert_fails(gpudx_pack(VIEW(t, 1, from, 40, 32), 0, NULL, 1, NULL), EINVAL, "NULL");
	assert_fails(gpudx_copy(VIEW(t, 1, to, 40, 32), VIEW(I32, 7, from, 64, 0), NULL), EINVAL,
		     "28 bytes");
	assert_fails(gpudx_view_get_layout(VIEW(t, 1, to, 40, 32), 0, &layout), EPROTONOSUPPORT,
		     "rebuild");

	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
		pieces[i] = (struct gpudx_piece){ { t, 1, to, 40, 32 }, 0, from, i < 39 ? 24 : 25 };
	assert_fails(gpudx_unpack_many(pieces, 40, NULL), ERANGE, "piece 39");
	assert_memory_equal(to, zeros, sizeof(to));
	assert_ok(gpudx_unpack_many(pieces, 39, NULL));
	assert_int_equal(to[39], 1);
	gpudx_type_free(t);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(constructors_refuse_what_overflows),
		cmocka_unit_test(constructors_name_a_bad_argument),
		cmocka_unit_test(limits_are_exact),
		cmocka_unit_test(a_refused_move_writes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
