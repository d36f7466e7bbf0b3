/* Writing the arguments of the kernels that follow routes. */
#include "client/types/route.h"

static bool fits(int64_t n)
{
	return n >= -INT32_MAX && n <= INT32_MAX;
}

static struct axis axis_of(uint64_t count, int32_t stride, const int32_t *table, bool has_runs)
{
	struct divisor d = divisor_of((uint32_t)count);

	return (struct axis){ d.value, d.magic, (uint8_t)d.shift, has_runs, stride, table };
}

/* Returns how many axes, or -1 if they do not fit. */
static int write_axes(const struct route *route, int shift, struct axis *axes, int32_t *last_stride)
{
	uint64_t block = route->block >> shift;
	int n = 0;

	*last_stride = 1;
	if (route->step_count == 0)
		return 0;
	if (block > INT32_MAX)
		return -1;
	if (block > 1)
		axes[n++] = axis_of(block, 1, NULL, false);

	for (unsigned i = 0; i < route->step_count; i++) {
		const struct step *step = &route->steps[i];

		if (!fits(step->stride >> shift))
			return -1;
		*last_stride = (int32_t)(step->stride >> shift);
		/* The outermost digit is what is left, so a plain one needs no division. */
		if (i + 1 == route->step_count && !step->table)
			break;
		if (n == WORDS_MOST_AXES || step->count > INT32_MAX)
			return -1;
		axes[n++] = axis_of(step->count, *last_stride, step->table, step->has_runs);
	}
	return n;
}

bool words_job_make(const struct route *to, const struct route *from, uint64_t size,
		    struct words_args *ret)
{
	struct words_job *job = &ret->job;
	uint32_t width = route_width(to, from, size);
	int shift = __builtin_ctz(width), to_axes, from_axes;

	if ((MAX(to->start, from->start) + size) >> shift > INT32_MAX)
		return false;
	*job = (struct words_job){ .to = to->first,
				   .from = from->first,
				   .to_start = (uint32_t)(to->start >> shift),
				   .from_start = (uint32_t)(from->start >> shift),
				   .count = (uint32_t)(size >> shift),
				   .width = (uint8_t)width };
	to_axes = write_axes(to, shift, ret->axes, &job->to_stride);
	if (to_axes < 0)
		return false;
	from_axes = write_axes(from, shift, ret->axes + to_axes, &job->from_stride);
	job->to_axes = (uint8_t)to_axes;
	job->from_axes = (uint8_t)from_axes;
	return from_axes >= 0;
}

/* The step along which a route's blocks lie closest. */
static unsigned closest_step(const struct route *route)
{
	unsigned best = 0;

	for (unsigned i = 1; i < route->step_count; i++)
		if (route->steps[i].jump < route->steps[best].jump)
			best = i;
	return best;
}

static uint32_t rows_at_once(uint32_t length, uint32_t element)
{
	return JOB_THREADS / (length * element);
}

/* In the threads' registers. */
static uint32_t rows_held(uint32_t length, const struct tiles_args *args)
{
	return TILE_DEPTH(args->width) * rows_at_once(length, args->element.value);
}

/* Rows that start an odd number of banks apart spread a column over all of them. */
static uint32_t pitch_of(uint32_t length, uint32_t element, uint32_t width)
{
	if (element * width >= 4)
		return (length | 1) * element;
	return ((length * element * width + 3) / 4 | 1) * 4 / width;
}

/* As square as the counts allow, and as large as the threads and shared memory can hold. */
static void shape_tile(uint64_t x_count, uint64_t y_count, struct tiles_args *args)
{
	uint32_t element = args->element.value, longest = JOB_THREADS / element;
	uint32_t x = longest, y;

	while (x / 2 >= MIN(y_count, rows_held(x / 2, args)) && y_count > rows_held(x, args) &&
	       x > 3)
		x /= 2;
	x = (uint32_t)MIN(x, x_count);
	args->pitch = pitch_of(x, element, args->width);
	y = MIN(MIN(longest, rows_held(x, args)), TILE_ROOM / (args->pitch * args->width));
	y = (uint32_t)MIN(y, y_count);

	args->read = (struct tile_side){ divisor_of(x), rows_at_once(x, element) };
	args->write = (struct tile_side){ divisor_of(y), rows_at_once(y, element) };
}

/* Whether moving in packed order, which the words kernel does, wastes most of a route's lines. */
static bool is_across(const struct route *route, unsigned closest)
{
	const struct step *step = &route->steps[closest];

	return closest > 0 && step->jump <= 64 && step->jump > 0 && route->steps[0].jump >= 128 &&
	       step->packed_stride >= 16 * route->block;
}

uint32_t tiles_job_make(const struct route *to, const struct route *from, struct tiles_args *ret)
{
	if (to->step_count < 2 || to->step_count > GPUDX_LAYOUT_LOOPS || to->block > 48)
		return 0;

	unsigned x = closest_step(from), y = closest_step(to);
	uint32_t width = route_width(to, from, 0);
	uint64_t blocks = 1;

	if (x == y || !(is_across(from, x) || is_across(to, y)))
		return 0;
	*ret = (struct tiles_args){ .to = to->first,
				    .from = from->first,
				    .width = width,
				    .element = divisor_of((uint32_t)to->block / width) };
	shape_tile(to->steps[x].count, to->steps[y].count, ret);

	for (unsigned i = 0; i < to->step_count; i++) {
		struct tile_axis *axis = i == x   ? &ret->x
					 : i == y ? &ret->y
						  : &ret->outer[ret->outer_count++];
		uint64_t length = i == x   ? ret->read.length.value
				  : i == y ? ret->write.length.value
					   : 1;
		uint64_t count = to->steps[i].count, tiles = (count + length - 1) / length;

		blocks *= tiles;
		if (to->steps[i].table || from->steps[i].table || MAX(count, blocks) > INT32_MAX)
			return 0;
		*axis = (struct tile_axis){ (uint32_t)count, divisor_of((uint32_t)tiles),
					    to->steps[i].stride / width,
					    from->steps[i].stride / width };
	}
	return (uint32_t)blocks;
}

uint32_t settle_job_make(struct route *packed, struct route *from, struct settle_args *ret)
{
	const struct reordering *reordering = from->step_count ? from->steps[0].reordering : NULL;
	uint64_t copies = from->step_count > 1 ? from->steps[1].count : 1, windows;

	if (!reordering || !reordering->sources || from->step_count > 2 ||
	    route_width(packed, from, 0) != from->block)
		return 0;
	windows = (from->steps[0].count * from->block - 1) / SETTLE_BYTES + 1;
	if (copies * from->steps[0].count > INT32_MAX)
		return 0;
	*ret = (struct settle_args){
		packed->first,         reordering->sources,
		(uint32_t)from->block, (uint32_t)from->steps[0].count,
		(uint32_t)windows,     copies > 1 ? from->steps[1].packed_stride : 0
	};
	from->steps[0].table = reordering->pack.entries;
	packed->steps[0].table = reordering->pack.positions;
	return (uint32_t)(copies * windows);
}
