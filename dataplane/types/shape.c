#include "dataplane/types/shape.h"

struct shape *shape_hold(struct shape *shape)
{
	if (shape && shape->kind != SHAPE_BYTES)
		atomic_fetch_add_explicit(&shape->references, 1, memory_order_relaxed);
	return shape;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the type, which is limited */
void shape_release(struct shape *shape)
{
	if (!shape || shape->kind == SHAPE_BYTES || atomic_fetch_sub(&shape->references, 1) > 1)
		return;
	for (int64_t i = 0; shape->members && i < shape->count; i++)
		shape_release(shape->members[i].shape);
	shape_release(shape->of.shape);
	free(shape);
}

static struct shape *create(enum shape_kind kind, struct member of, size_t tables)
{
	struct shape *shape = malloc(sizeof(*shape) + tables);

	if (shape)
		*shape = (struct shape){ 1, kind, .of = { shape_hold(of.shape), of.stride } };
	return shape;
}

struct shape *shape_loop(int64_t count, struct member of)
{
	struct shape *shape;

	if (count == 1)
		return shape_hold(of.shape);
	shape = create(SHAPE_LOOP, of, 0);
	if (shape)
		shape->count = count;
	return shape;
}

struct shape *shape_list(int64_t room, const struct member *of, bool has_copies)
{
	size_t numbers = (size_t)room * (has_copies ? 2 : 1);
	size_t members = of ? 0 : (size_t)room;
	struct shape *shape = create(SHAPE_LIST, of ? *of : (struct member){ 0 },
				     numbers * sizeof(int64_t) + members * sizeof(struct member));

	if (!shape)
		return NULL;
	shape->at = (int64_t *)(shape + 1);
	if (has_copies)
		shape->copies = shape->at + room;
	if (!of)
		shape->members = (struct member *)(shape->at + numbers);
	return shape;
}
