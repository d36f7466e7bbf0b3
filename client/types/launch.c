/* Choosing a kernel for each move by its shape, and batching those that go word by word. */
#include <string.h>

#include "client/kernels.h"
#include "client/types/route.h"

/* Below this a launch outweighs the move, so the simplest kernel wins. */
#define SMALL (256 * KiB)

struct batch {
	const struct plan *plan; /* any will do, for its kernels */
	unsigned job_count, axis_count;
	uint64_t deep_words;
	struct batch_args args;
};

_Static_assert(sizeof(struct batch) <= sizeof(((struct launcher *)0)->room), "a batch must fit");
_Static_assert(sizeof(struct batch_args) <= 4096, "the limit before CUDA 12.1");

struct move {
	struct launcher *launcher;
	const struct plan *plan;
	const struct side *to, *from;
	uint64_t size;
	struct error *error;
};

static struct batch *batch_of(struct launcher *launcher)
{
	return (struct batch *)launcher->room;
}

void launcher_start(struct launcher *launcher, struct cuda_stream *stream)
{
	struct batch *batch = batch_of(launcher);

	launcher->stream = stream;
	batch->job_count = batch->axis_count = 0;
	batch->deep_words = 0;
}

static uint32_t blocks_of(const struct words_job *job, bool is_deep)
{
	uint32_t words = JOB_THREADS * (is_deep ? WORDS_DEPTH(job->width) : 1);

	return (job->count + words - 1) / words;
}

int launcher_finish(struct launcher *launcher, struct error *error)
{
	struct batch *batch = batch_of(launcher);
	struct batch_args *args = &batch->args;
	unsigned count = batch->job_count;
	bool is_deep = batch->deep_words >= SMALL;
	uint32_t blocks = 0;

	if (count == 0)
		return 0;
	launcher_start(launcher, launcher->stream);
	if (count == 1) {
		struct words_args one;

		one.job = args->jobs[0];
		memcpy(one.axes, args->axes, sizeof(one.axes));
		return kernel_launch(
			batch->plan->kernels[(is_deep ? KERNEL_DEEP_WORDS : KERNEL_WORDS) +
					     __builtin_ctz(one.job.width)],
			blocks_of(&one.job, is_deep), JOB_THREADS, launcher->stream, &one, error);
	}
	memset(args->starts, 0xff, sizeof(args->starts));
	for (unsigned i = 0; i < count; i++) {
		args->starts[i] = blocks;
		blocks += blocks_of(&args->jobs[i], is_deep);
	}
	return kernel_launch(batch->plan->kernels[is_deep ? KERNEL_DEEP_BATCH : KERNEL_BATCH],
			     blocks, JOB_THREADS, launcher->stream, args, error);
}

/* From here on, functions return 1, 0 for a move that they cannot make, or an error. */

static bool is_sparse(const struct route *route)
{
	return route->step_count && route->block < 64 && route->steps[0].jump >= route->block + 64;
}

static bool has_table(const struct route *route)
{
	return route->step_count && route->steps[0].table;
}

/* See WORDS_DEPTH. Depth also hides a table's trip to memory. */
static bool gains_from_depth(const struct route *to, const struct route *from, uint32_t width)
{
	if (width < 4)
		return true;
	if (is_sparse(to) || (is_sparse(from) && from->block == width))
		return false;
	return width < 16 || has_table(to) || has_table(from);
}

static bool has_close_gaps(const struct route *route)
{
	return route->step_count && route->block < 128 && !route->steps[0].table &&
	       route->steps[0].jump > route->block && route->steps[0].jump < route->block + 32;
}

static int add_words(const struct move *m, struct route *to, struct route *from, uint64_t size,
		     uint64_t run, enum store store)
{
	struct batch *batch = batch_of(m->launcher);
	struct words_args one;
	unsigned axes;

	route_join(to);
	route_join(from);
	if (!words_job_make(to, from, size, &one))
		return 0;
	/* The walk moves long rows 16 bytes at a time, however aligned, but it takes the whole
	 * move. */
	if (one.job.width < 4 && size >= SMALL && size > m->size / 4 * 3 &&
	    run >= UINT64_C(256) * one.job.width)
		return 0;
	if (store == STORE_PLAIN && has_close_gaps(to) && !m->to->is_across_pcie)
		store = STORE_FETCHED;

	axes = one.job.to_axes + one.job.from_axes;
	if (batch->job_count == BATCH_JOBS || batch->axis_count + axes > BATCH_AXES) {
		int r = launcher_finish(m->launcher, m->error);

		if (r < 0)
			return r;
	}
	one.job.store = (uint8_t)store;
	one.job.first_axis = (uint8_t)batch->axis_count;
	batch->plan = m->plan;
	batch->args.jobs[batch->job_count++] = one.job;
	memcpy(batch->args.axes + batch->axis_count, one.axes, axes * sizeof(*one.axes));
	batch->axis_count += axes;
	if (gains_from_depth(to, from, one.job.width))
		batch->deep_words += one.job.count;
	return 1;
}

static int launch(const struct move *m, enum kernel kernel, uint64_t blocks, const void *args)
{
	int r = kernel_launch(m->plan->kernels[kernel], (unsigned)blocks,
			      kernel == KERNEL_SETTLE ? SETTLE_THREADS : JOB_THREADS,
			      m->launcher->stream, args, m->error);

	return r < 0 ? r : 1;
}

/* Moves what a part has within the range, to or from the side that is packed. */
static int add_part(const struct move *m, const struct part *part)
{
	bool is_packing = !m->to->plan;
	const struct side *side = is_packing ? m->from : m->to,
			  *other = is_packing ? m->to : m->from;
	uint64_t start = side->offset, end = start + m->size, size;
	struct route typed, packed;
	struct route *to = is_packing ? &packed : &typed, *from = is_packing ? &typed : &packed;

	route_of_part(&side->layout, part, &typed);
	if (start > part->start)
		typed.start = route_bytes_before(&typed, start - part->start);
	size = route_bytes_before(&typed, end - MIN(end, part->start)) - typed.start;
	if (size == 0)
		return 1;
	route_of_packed(&typed,
			other->layout.first + (int64_t)(other->offset + part->start - start),
			&packed);

	/* Changing the order of the bytes needs them all. */
	if (m->size == side->layout.size && size >= SMALL) {
		struct tiles_args tiles;
		struct settle_args settle;
		uint32_t blocks = tiles_job_make(to, from, &tiles);

		if (blocks)
			return launch(m, KERNEL_TILES, blocks, &tiles);
		if (other->is_across_pcie)
			return add_words(m, to, from, size, part->run, STORE_PLAIN);
		if (!is_packing && route_sort(&typed, &packed))
			return add_words(m, to, from, size, part->run, STORE_ONCE);
		if (is_packing && (blocks = settle_job_make(to, from, &settle))) {
			int r = add_words(m, to, from, size, part->run, STORE_PLAIN);

			if (r > 0 && launcher_finish(m->launcher, m->error) < 0)
				return error_result(m->error);
			return r > 0 ? launch(m, KERNEL_SETTLE, blocks, &settle) : r;
		}
	}
	return add_words(m, to, from, size, part->run, STORE_PLAIN);
}

/* Returns how many parts a side has: 0 if only the walk can follow it. */
static unsigned parts_of(const struct side *side, struct part *plain, const struct part **ret)
{
	*ret = plain;
	if (side->layout.body) {
		*ret = side->plan->parts;
		return side->layout.body == side->plan->core ? side->plan->part_count : 0;
	}
	plain->displacement = 0;
	plain->start = 0;
	plain->block = plain->run = side->layout.body_size;
	plain->step_count = 0;
	return 1;
}

static int add_parts(const struct move *m)
{
	const struct part *parts;
	struct part plain;
	unsigned count = parts_of(m->to->plan ? m->to : m->from, &plain, &parts);
	int r = count > 0;

	for (unsigned i = 0; i < count && r > 0; i++)
		r = add_part(m, &parts[i]);
	return r;
}

static int add_layouts(const struct move *m)
{
	const struct side *sides[] = { m->to, m->from };
	struct route routes[2];
	uint64_t run = UINT64_MAX;

	for (int i = 0; i < 2; i++) {
		const struct part *part;
		struct part plain;

		if (parts_of(sides[i], &plain, &part) != 1)
			return 0;
		route_of_part(&sides[i]->layout, part, &routes[i]);
		routes[i].start = sides[i]->offset;
		run = MIN(run, part->run);
	}
	return add_words(m, &routes[0], &routes[1], m->size, run, STORE_PLAIN);
}

static int walk(const struct move *m)
{
	struct walk_args args = { m->to->layout,   m->from->layout, m->to->offset,
				  m->from->offset, m->size,         WALK_LONGEST_SPAN };
	uint64_t warps = JOB_THREADS / 32;

	/* Some thousands of warps fill a GPU. */
	while (args.span > WALK_SHORTEST_SPAN && m->size / args.span < 4096)
		args.span /= 2;
	while (m->size / args.span / warps >= INT32_MAX)
		args.span *= 2;
	plan_relocate(m->to->plan, &args.to);
	plan_relocate(m->from->plan, &args.from);
	return launch(m, KERNEL_WALK, (m->size - 1) / args.span / warps + 1, &args);
}

/* To the kernels, a layout without gaps is packed bytes. */
static struct side simplified(const struct side *side)
{
	struct side simple = *side;

	if (!side->layout.body && !side->layout.loop_count)
		simple.plan = NULL;
	return simple;
}

int launcher_add(struct launcher *launcher, const struct side *to, const struct side *from,
		 uint64_t size, struct error *error)
{
	struct side sides[] = { simplified(to), simplified(from) };
	struct move m = { launcher, to->plan ? to->plan : from->plan, &sides[0], &sides[1], size,
			  error };
	int r;

	if (size == 0)
		return 0;
	r = m.to->plan && m.from->plan ? add_layouts(&m) : add_parts(&m);
	/* Parts that are queued already are moved twice, which does no harm. */
	if (r == 0)
		r = walk(&m);
	return MIN(r, 0);
}
