/*
 * Where a layout's packed bytes lie, stated without constructors. Results are checked against it,
 * floors are counted from it, and the baselines are built from it. Kernels compile it too.
 */
#pragma once

#include <gpudx/detail/sync.h>

#define MAX_PARTS 26
#define MAX_LOOPS 4

/* Loops around a list of blocks, or around one block. All is in bytes. */
struct part {
	int64_t origin;
	int64_t block; /* 0 if the list has `starts` */
	struct {
		int64_t count, stride;
	} loops[MAX_LOOPS]; /* innermost first, up to a count of 0 */
	int64_t entries;
	int64_t *places;
	int64_t *starts; /* packed offsets of the entries and of their end */
	int64_t size;    /* packed */
};

struct shape {
	int count;
	struct part parts[MAX_PARTS];
};

GPUDX_INLINE int64_t part_body_size(const struct part *part)
{
	if (part->starts)
		return part->starts[part->entries];
	return part->entries ? part->entries * part->block : part->block;
}

GPUDX_INLINE int64_t part_list_place(const struct part *part, int64_t offset)
{
	int64_t low = 0, high = part->entries;

	if (!part->starts)
		return part->places[offset / part->block] + offset % part->block;
	while (high - low > 1) {
		int64_t middle = (low + high) / 2;

		if (part->starts[middle] <= offset)
			low = middle;
		else
			high = middle;
	}
	return part->places[low] + offset - part->starts[low];
}

GPUDX_INLINE int64_t shape_place(const struct shape *shape, int64_t offset)
{
	const struct part *part = shape->parts;

	for (; offset >= part->size; part++)
		offset -= part->size;

	int64_t body = part_body_size(part), index = offset / body, rest = offset % body;
	int64_t place = part->origin + (part->entries ? part_list_place(part, rest) : rest);

	for (int i = 0; index; i++) {
		place += index % part->loops[i].count * part->loops[i].stride;
		index /= part->loops[i].count;
	}
	return place;
}
