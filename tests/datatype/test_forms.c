/* The normal form: descriptions of one layout meet, and a form is no larger than it need be. */
#include "tests/datatype/make.h"

#include <gpudx/detail/walk.h>

#define C GPUDX_ORDER_C

static struct gpudx_layout layout_of(type t, int64_t count)
{
	struct gpudx_view view = { committed(t), count, NULL, GPUDX_UNCHECKED, 1 << 20 };
	struct gpudx_layout layout;

	assert_ok(gpudx_view_get_layout(&view, GPUDX_LAYOUT_VERSION, &layout));
	return layout;
}

static const struct gpudx_node *child_of(const struct gpudx_node *n, uint64_t i)
{
	return gpudx_node_at(n, n->kind == GPUDX_NODE_MIXED ? gpudx_node_children(n)[i] : n->child);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the type, which is limited */
static void describe_node(FILE *out, const struct gpudx_node *n)
{
	static const char *const names[] = { "", "loop", "list", "runs", "mixed" };

	fprintf(out, "%s%lu", names[n->kind], n->kind == GPUDX_NODE_BLOCK ? n->size : n->count);
	if (n->kind == GPUDX_NODE_BLOCK || n->kind == GPUDX_NODE_RUNS)
		return;
	for (uint64_t i = 0; i < (n->kind == GPUDX_NODE_MIXED ? n->count : 1); i++) {
		fputs(i ? ", " : "(", out);
		describe_node(out, child_of(n, i));
	}
	fputs(")", out);
}

/* Such as "4x list9(8)": the layout's loops, outermost first, and then its body. */
static void expect_form(type t, int64_t count, const char *expected)
{
	struct gpudx_layout layout = layout_of(t, count);
	char text[512];
	FILE *out = fmemopen(text, sizeof(text), "w");

	assert_non_null(out);
	for (uint32_t i = layout.loop_count; i-- > 0;)
		fprintf(out, "%lux ", layout.loops[i].count);
	if (layout.body)
		describe_node(out, layout.body);
	else
		fprintf(out, "%lu", layout.body_size);
	fclose(out);
	assert_string_equal(text, expected);
	gpudx_type_free(t);
}

/* The same bytes, as a list of each one. */
static type byte_by_byte(type t)
{
	struct gpudx_layout layout = layout_of(t, 1);
	autofree int64_t *at = calloc(layout.size, sizeof(*at));

	assert_non_null(at);
	for (uint64_t i = 0; i < layout.size; i++)
		at[i] = (intptr_t)gpudx_locate(&layout, i).at;
	return indexed_block((int64_t)layout.size, 1, at, GPUDX_BYTE);
}

static void expect_either_way(type t, const char *expected)
{
	expect_form(byte_by_byte(t), 1, expected);
	expect_form(t, 1, expected);
}

static type gather(int64_t count, int64_t block, unsigned bits, type of)
{
	autofree int64_t *at = calloc((size_t)count, sizeof(*at));

	assert_non_null(at);
	for (int64_t i = 0; i < count; i++)
		at[i] = block * scatter((uint64_t)i, bits);
	return indexed_block(count, block, at, of);
}

TEST(loops_fold_into_blocks_and_each_other)
{
	expect_either_way(vector(5, 3, 3, contiguous(2, I32)), "120");
	expect_either_way(hvector(7, 1, 60, vector(5, 2, 3, I32)), "35x 8");
	expect_either_way(members(2, N(0, 480), TYPES(vector(40, 2, 3, I32), vector(9, 2, 3, I32))),
			  "49x 8");
	expect_form(contiguous(3, I32), 5, "60");
	expect_form(resized(vector(4, 1, 2, I32), 0, 32), 5, "20x 4");
}

TEST(a_list_that_spells_an_array_becomes_loops)
{
	expect_either_way(subarray(3, N(9, 8, 7), N(5, 4, 3), N(1, 2, 3), C, F64), "5x 4x 24");
	expect_either_way(hvector(6, 1, 4, vector(7, 1, -6, I32)), "6x 7x 4");
	expect_either_way(gather(50, 1, 20, vector(7, 1, 3, I32)), "list50(loop7(4))");
	/* Each row's end touches the next row. */
	expect_either_way(contiguous(20, vector(3, 1, 2, I32)), "20x 3x 4");
	expect_either_way(darray(0, 1, N(602), N(3), N(2), C, I32), "mixed2(loop100(12), 8)");
	expect_either_way(hvector(30, 1, 100, members(2, N(0, 8), TYPES(GPUDX_BYTE, F64))),
			  "30x runs2");
}

TEST(nested_structs_are_one_table)
{
	expect_either_way(members(2, N(0, 9),
				  TYPES(members(2, N(0, 8), TYPES(I32, GPUDX_BYTE)),
					members(2, N(0, 11), TYPES(F64, I32)))),
			  "runs3");
}

TEST(a_gather_stays_a_list_though_some_indices_touch)
{
	expect_either_way(gather(1000, 1, 10, I32), "list1000(4)");
	expect_form(indexed(5, N(1, 2, 1, 1, 1), N(9, 3, 20, 0, 14), I32), 1, "list6(4)");
}

TEST(a_struct_splits_into_stretches_of_equal_members)
{
	type a = subarray(2, N(108, 32), N(100, 3), N(4, 22), C, I32);
	type b = subarray(3, N(108, 5, 32), N(100, 5, 3), N(4, 0, 22), C, I32);
	type d = subarray(4, N(2, 108, 5, 32), N(1, 100, 5, 3), N(1, 4, 0, 22), C, I32);
	type y = gather(100, 1, 20, F64);

	expect_form(members(3, N(0, 55296, 262656),
			    TYPES(contiguous(4, a), contiguous(3, b), contiguous(2, d))),
		    1, "mixed3(loop4(loop100(12)), loop3(loop500(12)), loop2(loop500(12)))");
	expect_form(members(4, N(0, 3 << 23, 4 << 23, 5 << 23),
			    TYPES(gather(100, 3, 20, F64), gather(100, 1, 20, F64),
				  gather(100, 1, 20, F64), y)),
		    1, "mixed2(list100(24), loop3(list100(8)))");
}

TEST(a_regular_type_takes_room_by_its_depth)
{
	expect_form(darray(0, 2, N(6000000002, 602), N(3, 3), N(2, 2), C, I32), 1,
		    "mixed2(loop1000000000(loop3(mixed2(loop100(12), 8))), "
		    "loop2(mixed2(loop100(12), 8)))");
}

TEST(a_shared_type_is_worked_out_once)
{
	type t = GPUDX_BYTE;
	struct gpudx_layout layout;

	/* Each level holds the one below twice, and a byte that keeps them from being a loop. */
	for (int i = 0; i < 55; i++) {
		int64_t extent = gpudx_type_bounds(t).extent;
		type below = t;

		assert_ok(gpudx_type_struct(3, N(1, 1, 1), N(0, extent + 1, extent + 3),
					    TYPES(below, GPUDX_BYTE, below), &t));
		gpudx_type_free(below);
	}
	layout = layout_of(t, 1);
	assert_int_equal(layout.size, (UINT64_C(1) << 56) - 1);
	assert_int_equal((intptr_t)gpudx_locate(&layout, layout.size - 1).at - (1 << 20),
			 gpudx_type_bounds(t).extent - 1);
	gpudx_type_free(t);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(loops_fold_into_blocks_and_each_other),
		cmocka_unit_test(a_list_that_spells_an_array_becomes_loops),
		cmocka_unit_test(nested_structs_are_one_table),
		cmocka_unit_test(a_gather_stays_a_list_though_some_indices_touch),
		cmocka_unit_test(a_struct_splits_into_stretches_of_equal_members),
		cmocka_unit_test(a_regular_type_takes_room_by_its_depth),
		cmocka_unit_test(a_shared_type_is_worked_out_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
