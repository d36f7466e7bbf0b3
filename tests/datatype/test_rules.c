/* MPI's rules for bounds and order, on cases worked out by hand. */
#include "tests/datatype/make.h"

#define BOUNDS(...) ((struct gpudx_bounds){ __VA_ARGS__ })
#define RUNS(...) N(__VA_ARGS__), ARRAY_SIZE(N(__VA_ARGS__)) / 2
#define NO_RUNS NULL, 0

/* Runs are pairs of an offset and a size. */
static void expect(type t, int64_t count, struct gpudx_bounds bounds, const int64_t *runs,
		   size_t run_count)
{
	struct gpudx_view view = { committed(t), count, NULL, GPUDX_UNCHECKED, 0 };
	struct gpudx_bounds got = gpudx_type_bounds(t);
	struct iovec found[8];
	uint64_t offset = 0;

	assert_memory_equal(&got, &bounds, sizeof(bounds));
	assert_int_equal(gpudx_view_iovec(&view, &offset, found, ARRAY_SIZE(found)), run_count);
	assert_int_equal(offset, count * bounds.size);
	for (size_t i = 0; i < run_count; i++) {
		assert_int_equal((intptr_t)found[i].iov_base, runs[2 * i]);
		assert_int_equal(found[i].iov_len, runs[2 * i + 1]);
	}
	gpudx_type_free(t);
}

TEST(strides_and_extents_may_be_negative_or_zero)
{
	expect(vector(3, 2, -4, I32), 2, BOUNDS(24, -32, 40, -32, 40),
	       RUNS(0, 8, -16, 8, -32, 8, 40, 8, 24, 8, 8, 8));
	expect(resized(I32, 0, -4), 3, BOUNDS(4, 0, -4, 0, 4), RUNS(0, 4, -4, 4, -8, 4));
	expect(resized(I32, 0, 0), 3, BOUNDS(4, 0, 0, 0, 4), RUNS(0, 4, 0, 4, 0, 4));
	expect(hvector(3, 1, -1, GPUDX_BYTE), 1, BOUNDS(3, -2, 3, -2, 3), RUNS(0, 1, -1, 1, -2, 1));
}

TEST(empty_parts_set_no_bounds_but_their_markers_do)
{
	expect(indexed(3, N(0, 2, 0), N(-5, 3, 100), I32), 1, BOUNDS(8, 12, 8, 12, 8), RUNS(12, 8));
	expect(members(2, N(0, 100), TYPES(I32, contiguous(0, I32))), 2, BOUNDS(4, 0, 4, 0, 4),
	       RUNS(0, 8));
	expect(contiguous(3, resized(contiguous(0, I32), 0, 8)), 1, BOUNDS(0, 0, 24, 0, 0),
	       NO_RUNS);
	expect(darray(3, 1, N(5), N(2), N(4), GPUDX_ORDER_C, I32), 1, BOUNDS(0, 0, 20, 0, 0),
	       NO_RUNS);
}

TEST(padding_counts_from_the_lower_bound_unless_there_are_markers)
{
	expect(members(2, N(1, 8), TYPES(GPUDX_BYTE, F64)), 2, BOUNDS(9, 1, 16, 1, 15),
	       RUNS(1, 1, 8, 8, 17, 1, 24, 8));
	expect(hvector(2, 1, 5, I32), 1, BOUNDS(8, 0, 12, 0, 9), RUNS(0, 4, 5, 4));
	expect(members(3, N(8, 1, 0), TYPES(F64, GPUDX_BYTE, GPUDX_BYTE)), 1,
	       BOUNDS(10, 0, 16, 0, 16), RUNS(8, 8, 1, 1, 0, 1));
	expect(members(2, N(0, 16), TYPES(resized(I32, 0, 4), I32)), 1, BOUNDS(8, 0, 4, 0, 20),
	       RUNS(0, 4, 16, 4));
}

TEST(arrays_follow_their_order)
{
	expect(subarray(2, N(4, 6), N(2, 3), N(1, 2), GPUDX_ORDER_C, I32), 1,
	       BOUNDS(24, 0, 96, 32, 36), RUNS(32, 12, 56, 12));
	expect(subarray(2, N(4, 6), N(2, 3), N(1, 2), GPUDX_ORDER_FORTRAN, I32), 1,
	       BOUNDS(24, 0, 96, 36, 40), RUNS(36, 8, 52, 8, 68, 8));
	expect(darray(1, 1, N(11), N(3), N(2), GPUDX_ORDER_C, I32), 1, BOUNDS(20, 0, 44, 12, 32),
	       RUNS(12, 12, 36, 8));
	expect(darray(1, 2, N(4, 4), N(2, 2), N(2, 2), GPUDX_ORDER_C, I32), 1,
	       BOUNDS(16, 0, 64, 8, 24), RUNS(8, 8, 24, 8));
	expect(darray(1, 2, N(4, 4), N(2, 2), N(2, 2), GPUDX_ORDER_FORTRAN, I32), 1,
	       BOUNDS(16, 0, 64, 32, 24), RUNS(32, 8, 48, 8));
}

TEST(bounds_pass_4_gib)
{
	expect(hvector(3, 1, 3 * GiB, F64), 1, BOUNDS(24, 0, 6442450952, 0, 6442450952),
	       RUNS(0, 8, 3 * GiB, 8, 6 * GiB, 8));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(strides_and_extents_may_be_negative_or_zero),
		cmocka_unit_test(empty_parts_set_no_bounds_but_their_markers_do),
		cmocka_unit_test(padding_counts_from_the_lower_bound_unless_there_are_markers),
		cmocka_unit_test(arrays_follow_their_order),
		cmocka_unit_test(bounds_pass_4_gib),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
