#include "datatype_rig.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define GUARD ((size_t)4096)
#define HOST_SHRINK 2
#define RUNS_A_REPEAT 7
#define FEWEST_RUNS 3
#define PATIENCE_US 30000

static void *host_alloc(size_t size, bool pinned)
{
	(void)pinned;
	return must_alloc(size);
}

static void host_free(void *memory, bool pinned)
{
	(void)pinned;
	free(memory);
}

static void *host_stream(void)
{
	return NULL;
}

static void host_copy(void *to, const void *from, size_t size)
{
	memcpy(to, from, size);
}

static void host_nothing(const void *unused)
{
	(void)unused;
}

static struct tally host_sweep(const struct sweep *sweep, uint64_t steps)
{
	struct tally tally = { 0 };

	for (uint64_t i = 0; i < steps; i++)
		sweep_step(sweep, i, &tally);
	return tally;
}

static void host_time(action *run, const void *arg, bool cold, unsigned runs, double *us)
{
	(void)cold;
	for (unsigned i = 0; i < runs; i++) {
		uint64_t start = gpudx_now();

		run(arg);
		us[i] = (double)MAX(gpudx_now() - start, 1) / 1000;
	}
}

const struct device *device(void)
{
	static const struct device host = {
		host_alloc,   host_free, host_stream, host_copy,
		host_nothing, NULL,      host_sweep,  host_time,
	};

	return ON_GPU ? &gpu_device : &host;
}

unsigned shrink(void)
{
	return (unsigned)MAX(settings.shrink, ON_GPU ? 0 : HOST_SHRINK);
}

/* Memory that is kept from case to case, since allocating takes longer than measuring. */
static struct room {
	char *memory;
	size_t size;
} buffer_room, packed_room, pinned_room, shape_room;

static char *take(struct room *room, size_t size)
{
	if (size > room->size) {
		if (room->memory)
			device()->free(room->memory, room == &pinned_room);
		*room = (struct room){ device()->alloc(size, room == &pinned_room), size };
	}
	return room->memory;
}

static int64_t *upload_table(char **next, const int64_t *table, int64_t count)
{
	char *copy = *next;

	if (!table)
		return NULL;
	device()->copy(copy, table, (size_t)count * sizeof(*table));
	*next += (size_t)count * sizeof(*table);
	return (int64_t *)copy;
}

static const struct shape *upload_shape(struct shape shape)
{
	size_t size = sizeof(shape);
	char *next;

	for (int i = 0; i < shape.count; i++)
		size += (2 * (size_t)shape.parts[i].entries + 1) * sizeof(int64_t);
	next = take(&shape_room, size);
	for (struct part *part = shape.parts; part < shape.parts + shape.count; part++) {
		part->places = upload_table(&next, part->places, part->entries);
		part->starts = upload_table(&next, part->starts, part->entries + 1);
	}
	device()->copy(next, &shape, sizeof(shape));
	return (const struct shape *)next;
}

struct gpudx_type *recipe_commit(const struct recipe *recipe)
{
	struct gpudx_type *type = recipe_build(recipe);

	must_gpudx(gpudx_type_commit(type, ON_GPU ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST),
		   "committing a type");
	return type;
}

struct rig rig_open(struct layout *layout, struct gpudx_type *type, bool pinned)
{
	size_t span = roundup(layout->span, GUARD) + 2 * GUARD;
	size_t size = roundup(layout->size, GUARD) + 2 * GUARD;
	char *buffer = take(&buffer_room, span);
	char *packed = take(pinned ? &pinned_room : &packed_room, size);

	return (struct rig){
		.layout = layout,
		.view = { type ? type : recipe_commit(layout->recipe), layout->count,
			  buffer + GUARD, layout->span, 0 },
		.packed = packed + GUARD,
		.sweep = { .buffer = { (uint8_t *)buffer, noise(1) },
			   .packed = { (uint8_t *)packed, noise(2) },
			   .guard = GUARD,
			   .shape = upload_shape(layout->shape) },
		.buffer_room = span,
		.packed_room = size,
	};
}

void rig_close(struct rig *rig)
{
	gpudx_type_free((struct gpudx_type *)rig->view.type);
	layout_free(rig->layout);
}

void rig_move(const void *arg)
{
	const struct rig *rig = arg;
	size_t size = rig->layout->size;

	if (rig->direction == PACK)
		must_gpudx(gpudx_pack(&rig->view, 0, rig->packed, size, device()->stream()),
			   "packing");
	else
		must_gpudx(gpudx_unpack(&rig->view, 0, rig->packed, size, device()->stream()),
			   "unpacking");
}

void rig_copy(const void *arg)
{
	const struct rig *rig = arg;

	if (rig->direction == PACK)
		device()->copy(rig->packed, rig->view.buffer, rig->layout->size);
	else
		device()->copy(rig->view.buffer, rig->packed, rig->layout->size);
}

static struct tally sweep(struct rig *rig, enum sweep_kind kind, uint64_t steps)
{
	rig->sweep.kind = kind;
	return device()->sweep(&rig->sweep, steps);
}

static uint64_t sweep_both(struct rig *rig, enum sweep_kind kind)
{
	struct sweep packed = { kind, .buffer = rig->sweep.packed };

	return sweep(rig, kind, rig->buffer_room / 8).wrong +
	       device()->sweep(&packed, rig->packed_room / 8).wrong;
}

bool rig_is_right(struct rig *rig, action *run, enum direction direction)
{
	rig->direction = direction;
	sweep_both(rig, SWEEP_FILL);
	run(rig);
	if (sweep(rig, direction == PACK ? SWEEP_PACKED : SWEEP_UNPACKED, rig->layout->size).wrong)
		return false;
	return sweep_both(rig, SWEEP_COMPARE) == 0;
}

void rig_check(struct rig *rig, action *run, enum direction direction)
{
	if (!rig_is_right(rig, run, direction))
		fail("%s %s gives wrong bytes", direction == PACK ? "packing" : "unpacking",
		     rig->layout->name);
}

struct series time_action(action *run, const void *arg, bool cold)
{
	double first[2], runs = (double)MIN(RUNS_A_REPEAT * settings.repeats, MAX_TIMED);
	struct series series = { 0 };

	device()->time(run, arg, cold, 2, first);
	series.count = (size_t)MAX(FEWEST_RUNS, MIN(runs, PATIENCE_US / first[1]));
	device()->time(run, arg, cold, (unsigned)series.count, series.values);
	return series;
}

struct series rig_measure(struct rig *rig, action *run, enum direction direction)
{
	rig_check(rig, run, direction);
	return time_action(run, rig, true);
}

static void copy_half(const void *arg)
{
	const struct room *room = arg;

	device()->copy(room->memory + room->size / 2, room->memory, room->size / 2);
}

const struct rates *machine_rates(void)
{
	static struct rates rates;
	struct sweep fill = { .kind = SWEEP_FILL };
	struct room room = { 0 };

	if (rates.copy.count)
		return &rates;
	fill.buffer.bytes = (uint8_t *)take(&room, 2 * GiB >> 2 * shrink());
	device()->sweep(&fill, room.size / 8);
	rates.launch = time_action(device()->launch_nothing, NULL, true);
	rates.copy = time_action(copy_half, &room, true);
	for (size_t i = 0; i < rates.copy.count; i++)
		rates.copy.values[i] = (double)room.size / rates.copy.values[i];
	device()->free(room.memory, false);
	return &rates;
}

/* Reads fetch 64 bytes at a time, and a write to part of a 32-byte sector must read it first. */
struct floors rig_floors(struct rig *rig)
{
	double rate = median(&machine_rates()->copy), launch = median(&machine_rates()->launch);
	size_t either_way = rig->layout->size + rig->layout->index_bytes;
	struct floors f;
	struct tally census;

	sweep(rig, SWEEP_FILL, rig->buffer_room / 8);
	sweep(rig, SWEEP_MARK, rig->layout->size);
	census = sweep(rig, SWEEP_CENSUS, rig->buffer_room / 64);
	f.s32 = 32 * census.sectors;
	f.s64 = 64 * census.units;
	f.partial = 32 * census.partial;
	f.us[PACK] = launch + (double)(either_way + f.s64) / rate;
	f.us[UNPACK] = launch + (double)(either_way + f.s32 + f.partial) / rate;
	return f;
}
