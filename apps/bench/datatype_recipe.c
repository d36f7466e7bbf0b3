/* What all layouts share: their memory, their sizes, and the way from a recipe to a type. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "datatype_layouts.h"

struct owned {
	struct owned *next;
	int64_t data[];
};

struct layout *layout_new(const char *format, ...)
{
	struct layout *layout = must_alloc(sizeof(*layout));
	va_list args;

	va_start(args, format);
	vsnprintf(layout->name, sizeof(layout->name), format, args);
	va_end(args);
	layout->count = 1;
	return layout;
}

void layout_free(struct layout *layout)
{
	for (struct owned *next, *owned = layout->owned; owned; owned = next) {
		next = owned->next;
		free(owned);
	}
	free(layout);
}

void *layout_alloc(struct layout *layout, size_t size)
{
	struct owned *owned = must_alloc(sizeof(*owned) + size);

	owned->next = layout->owned;
	layout->owned = owned;
	return owned->data;
}

const struct recipe *layout_step(struct layout *layout, struct recipe step)
{
	struct recipe *kept = layout_alloc(layout, sizeof(*kept));

	*kept = step;
	return kept;
}

int64_t *layout_scatter(struct layout *layout, int64_t count, unsigned bits, int64_t step)
{
	int64_t *list = layout_alloc(layout, (size_t)count * sizeof(*list));
	uint64_t mask = (UINT64_C(1) << bits) - 1;

	for (int64_t i = 0; i < count; i++) {
		uint64_t x = (uint64_t)i * 2654435761 & mask;

		list[i] = (int64_t)((x ^ x >> bits / 2) * 2246822519 & mask) * step;
	}
	return list;
}

static int64_t entry_size(const struct part *part, int64_t i)
{
	return part->starts ? part->starts[i + 1] - part->starts[i] : part->block;
}

static const struct recipe *part_recipe(struct layout *layout, const struct part *part)
{
	struct recipe step = { RECIPE_CONTIGUOUS, part->block, .displacements = part->places };

	step.of = layout_step(layout, (struct recipe){ RECIPE_PRIMITIVE, .block = 1 });
	if (part->entries) {
		step.kind = part->starts ? RECIPE_INDEXED : RECIPE_INDEXED_BLOCK;
		step.count = part->entries;
		step.block = part->block;
	}
	if (part->starts) {
		int64_t *blocks = layout_alloc(layout, (size_t)part->entries * sizeof(*blocks));

		for (int64_t i = 0; i < part->entries; i++)
			blocks[i] = entry_size(part, i);
		step.blocks = blocks;
	}
	for (int i = 0; i < MAX_LOOPS && part->loops[i].count; i++)
		step = (struct recipe){ RECIPE_HVECTOR, part->loops[i].count, 1,
					part->loops[i].stride, .of = layout_step(layout, step) };
	return layout_step(layout, step);
}

static const struct recipe *shape_recipe(struct layout *layout)
{
	int64_t *origins = layout_alloc(layout, MAX_PARTS * sizeof(*origins));
	struct recipe all = { RECIPE_STRUCT, layout->shape.count, .displacements = origins };

	for (int i = 0; i < layout->shape.count; i++) {
		origins[i] = layout->shape.parts[i].origin;
		all.members[i] = part_recipe(layout, &layout->shape.parts[i]);
	}
	return layout_step(layout, all);
}

struct layout *layout_finish(struct layout *layout)
{
	for (int i = 0; i < layout->shape.count; i++) {
		struct part *part = &layout->shape.parts[i];
		int64_t end = part->block;

		for (int64_t j = 0; j < part->entries; j++)
			end = MAX(end, part->places[j] + entry_size(part, j));
		part->size = part_body_size(part);
		for (int j = 0; j < MAX_LOOPS && part->loops[j].count; j++) {
			part->size *= part->loops[j].count;
			end += MAX(0, (part->loops[j].count - 1) * part->loops[j].stride);
		}
		layout->size += (size_t)part->size;
		layout->span = MAX(layout->span, (size_t)(part->origin + end));
		if (!layout->recipe)
			layout->index_bytes += 4 * (size_t)part->entries;
	}
	if (!layout->recipe)
		layout->recipe = shape_recipe(layout);
	return layout;
}

/* NOLINTBEGIN(misc-no-recursion): recipes are a few steps deep. */

static int build_struct(const struct recipe *r, struct gpudx_type **ret)
{
	struct gpudx_type *members[MAX_PARTS];
	int64_t ones[MAX_PARTS];
	int result;

	for (int i = 0; i < r->count; i++) {
		bool again = i && r->members[i] == r->members[i - 1];

		members[i] = again ? members[i - 1] : recipe_build(r->members[i]);
		ones[i] = 1;
	}
	result = gpudx_type_struct(r->count, ones, r->displacements, members, ret);
	for (int i = 0; i < r->count; i++)
		if (i == 0 || r->members[i] != r->members[i - 1])
			gpudx_type_free(members[i]);
	return result;
}

static int build(const struct recipe *r, struct gpudx_type *of, struct gpudx_type **ret)
{
	switch (r->kind) {
	case RECIPE_PRIMITIVE:
		return gpudx_type_dup(gpudx_type_primitive((unsigned)r->block, (unsigned)r->block),
				      ret);
	case RECIPE_CONTIGUOUS:
		return gpudx_type_contiguous(r->count, of, ret);
	case RECIPE_VECTOR:
		return gpudx_type_vector(r->count, r->block, r->stride, of, ret);
	case RECIPE_HVECTOR:
		return gpudx_type_hvector(r->count, r->block, r->stride, of, ret);
	case RECIPE_INDEXED:
		return gpudx_type_indexed(r->count, r->blocks, r->displacements, of, ret);
	case RECIPE_INDEXED_BLOCK:
		return gpudx_type_indexed_block(r->count, r->block, r->displacements, of, ret);
	case RECIPE_RESIZED:
		return gpudx_type_resized(of, 0, r->stride, ret);
	case RECIPE_SUBARRAY:
		return gpudx_type_subarray((int)r->count, r->sizes, r->subsizes, r->starts,
					   GPUDX_ORDER_C, of, ret);
	case RECIPE_STRUCT:
		break;
	}
	return build_struct(r, ret);
}

struct gpudx_type *recipe_build(const struct recipe *recipe)
{
	struct gpudx_type *of = recipe->of ? recipe_build(recipe->of) : NULL, *type = NULL;

	must_gpudx(build(recipe, of, &type), "building a type");
	gpudx_type_free(of);
	return type;
}

/* NOLINTEND(misc-no-recursion) */
