/* The constructors that take a part of an array: subarray and darray. */
#include <inttypes.h>

#include "client/types/type.h"

/* Of an axis's `length` elements: whole blocks, `period` apart, and then a shorter one. */
struct axis {
	int64_t length;
	int64_t start, blocks, block, period;
	int64_t tail_start, tail;
};

static int check_array(const char *name, int axes, bool has_all_arrays, enum gpudx_order order,
		       const struct gpudx_type *of, unsigned *depth)
{
	if (axes < 1)
		return fail(last_error(), EINVAL, "%s: an array needs an axis, and this has %d",
			    name, axes);
	if (axes > GPUDX_TYPE_MAX_AXES)
		return fail(last_error(), E2BIG, "%s: %d axes are over the limit of %d", name, axes,
			    GPUDX_TYPE_MAX_AXES);
	if (!has_all_arrays)
		return fail(last_error(), EINVAL, "%s: an array is NULL", name);
	if (order != GPUDX_ORDER_C && order != GPUDX_ORDER_FORTRAN)
		return fail(last_error(), EINVAL, "%s: %u is not an enum gpudx_order", name, order);
	return type_check_child(name, of, depth);
}

static void take_axis(struct map *m, const struct axis *a, int64_t stride)
{
	struct map tail = map_copy(m);

	map_repeat(m, a->blocks ? a->block : 0, stride);
	map_repeat(m, a->blocks, map_multiply(m, a->period, stride));
	map_shift(m, map_multiply(m, a->start, stride));

	map_repeat(&tail, a->tail, stride);
	map_shift(&tail, map_multiply(&tail, a->tail_start, stride));
	map_append(m, &tail);
	map_release(&tail);
}

static int create(const char *name, int count, const struct axis *axes, enum gpudx_order order,
		  const struct gpudx_type *of, unsigned depth, struct gpudx_type **ret)
{
	int64_t stride = map_extent(&of->map);
	struct map m = map_copy(&of->map);

	m.has_markers = false;
	for (int i = 0; i < count; i++) {
		const struct axis *a = &axes[order == GPUDX_ORDER_C ? count - 1 - i : i];

		take_axis(&m, a, stride);
		stride = map_multiply(&m, stride, a->length);
	}
	map_mark(&m, 0, stride);
	return type_create(name, &m, depth, ret);
}

int gpudx_type_subarray(int axes, const int64_t *sizes, const int64_t *subsizes,
			const int64_t *starts, enum gpudx_order order, struct gpudx_type *of,
			struct gpudx_type **ret)
{
	struct axis all[GPUDX_TYPE_MAX_AXES];
	unsigned depth = 0;
	int r = check_array("subarray", axes, sizes && subsizes && starts, order, of, &depth);

	if (r < 0)
		return r;
	for (int i = 0; i < axes; i++) {
		if (subsizes[i] < 0 || subsizes[i] > sizes[i] || starts[i] < 0 ||
		    starts[i] > sizes[i] - subsizes[i])
			return fail(last_error(), EINVAL,
				    "subarray: on axis %d, %" PRId64 " elements from %" PRId64
				    " on do not lie within %" PRId64,
				    i, subsizes[i], starts[i], sizes[i]);
		all[i] = (struct axis){ sizes[i], starts[i], .blocks = 1, .block = subsizes[i] };
	}
	return create("subarray", axes, all, order, of, depth, ret);
}

static int64_t divide_up(int64_t n, int64_t by)
{
	return n / by + (n % by != 0);
}

static int choose_block(int axis, int64_t length, enum gpudx_distribution how, int64_t darg,
			int64_t processes, int64_t *ret)
{
	int64_t share = MAX(divide_up(length, processes), 1);

	if (length < 0)
		return fail(last_error(), EINVAL, "darray: axis %d has a negative size: %" PRId64,
			    axis, length);
	if ((unsigned)how > GPUDX_DISTRIBUTE_NONE)
		return fail(last_error(), EINVAL, "darray: %u is not an enum gpudx_distribution",
			    how);
	if (how == GPUDX_DISTRIBUTE_NONE && processes != 1)
		return fail(
			last_error(), EINVAL,
			"darray: axis %d is not distributed, so it takes 1 process, not %" PRId64,
			axis, processes);
	if (how == GPUDX_DISTRIBUTE_NONE || darg == GPUDX_DEFAULT_DARG)
		darg = how == GPUDX_DISTRIBUTE_CYCLIC ? 1 : share;
	if (darg < 1)
		return fail(last_error(), EINVAL,
			    "darray: the block of axis %d must be positive, not %" PRId64, axis,
			    darg);
	if (how == GPUDX_DISTRIBUTE_BLOCK && darg < share)
		return fail(last_error(), EINVAL,
			    "darray: %" PRId64 " blocks of %" PRId64 " do not cover the %" PRId64
			    " elements of axis %d",
			    processes, darg, length, axis);
	*ret = darg;
	return 0;
}

/* Blocks are dealt to the processes in turn, and the last may be short. */
static struct axis deal(int64_t length, int64_t block, int64_t processes, int64_t coordinate)
{
	struct axis a = { .length = length, .block = block };
	int64_t whole = length / block;

	if (coordinate < whole) {
		a.start = coordinate * block;
		a.blocks = divide_up(whole - coordinate, processes);
		a.period = a.blocks > 1 ? processes * block : 0;
	}
	if (whole % processes == coordinate) {
		a.tail_start = whole * block;
		a.tail = length % block;
	}
	return a;
}

static int check_grid(int64_t size, int64_t rank, int axes, const int64_t *psizes)
{
	int64_t processes = 1;
	bool fits = true;

	if (rank < 0 || rank >= size)
		return fail(last_error(), EINVAL,
			    "darray: rank %" PRId64 " is not among %" PRId64 " processes", rank,
			    size);
	for (int i = 0; fits && i < axes; i++)
		fits = psizes[i] > 0 && !__builtin_mul_overflow(processes, psizes[i], &processes);
	if (!fits || processes != size)
		return fail(last_error(), EINVAL,
			    "darray: the process grid does not have %" PRId64 " processes", size);
	return 0;
}

int gpudx_type_darray(int64_t size, int64_t rank, int axes, const int64_t *gsizes,
		      const enum gpudx_distribution *distribs, const int64_t *dargs,
		      const int64_t *psizes, enum gpudx_order order, struct gpudx_type *of,
		      struct gpudx_type **ret)
{
	struct axis all[GPUDX_TYPE_MAX_AXES];
	unsigned depth = 0;
	int r = check_array("darray", axes, gsizes && distribs && dargs && psizes, order, of,
			    &depth);

	if (r == 0)
		r = check_grid(size, rank, axes, psizes);
	if (r < 0)
		return r;
	/* Ranks fill the grid row by row, whatever the array's order. */
	for (int i = axes - 1; i >= 0; i--) {
		int64_t block;

		r = choose_block(i, gsizes[i], distribs[i], dargs[i], psizes[i], &block);
		if (r < 0)
			return r;
		all[i] = deal(gsizes[i], block, psizes[i], rank % psizes[i]);
		rank /= psizes[i];
	}
	return create("darray", axes, all, order, of, depth, ret);
}
