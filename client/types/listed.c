/* The constructors that list displacements: the indexed ones, and struct. */
#include <inttypes.h>

#include "client/types/type.h"

struct listing {
	const char *name;
	int64_t count;
	const int64_t *blocks, *displacements;
	bool in_bytes;
};

static int check_listing(const struct listing *l, bool has_all_arrays)
{
	int r = type_check_count(l->name, "count", l->count);

	if (r < 0)
		return r;
	if (l->count > GPUDX_TYPE_MAX_ENTRIES)
		return fail(last_error(), E2BIG, "%s: %" PRId64 " entries are over the limit of %d",
			    l->name, l->count, GPUDX_TYPE_MAX_ENTRIES);
	if (l->count && (!l->displacements || !has_all_arrays))
		return fail(last_error(), EINVAL, "%s: an array is NULL", l->name);
	for (int64_t i = 0; l->blocks && i < l->count; i++)
		if (l->blocks[i] < 0)
			return fail(last_error(), EINVAL,
				    "%s: block length %" PRId64 " is negative: %" PRId64, l->name,
				    i, l->blocks[i]);
	return 0;
}

/* Gives the map its list, which may have stayed empty. */
static void adopt(struct map *m, struct shape *list)
{
	if (list && list->count) {
		m->shape = list;
		m->first = list->at[0];
	} else {
		shape_release(list);
	}
}

/* Copies of `of`, `extent` apart in a block. Without `blocks`, one at each displacement. */
static struct map list_one_type(const struct listing *l, const struct map *of, int64_t extent)
{
	int64_t unit = l->in_bytes ? 1 : extent, low = INT64_MAX, high = INT64_MIN, copies = 0;
	struct map m = { .trouble = of->trouble };
	struct shape *list = NULL;

	if (m.trouble || map_is_void(of))
		return m;
	if (of->size) {
		list = shape_list(l->count, &(struct member){ of->shape, extent }, l->blocks);
		if (!list)
			return (struct map){ .trouble = ENOMEM };
	}
	for (int64_t i = 0; i < l->count; i++) {
		int64_t block = l->blocks ? l->blocks[i] : 1, start, end;

		if (!block)
			continue;
		start = map_multiply(&m, l->displacements[i], unit);
		end = map_add(&m, start, map_multiply(&m, block - 1, extent));
		low = MIN(low, MIN(start, end));
		high = MAX(high, MAX(start, end));
		copies = list ? map_add(&m, copies, block) : 1;
		if (list && l->blocks)
			list->copies[list->count] = block;
		if (list)
			list->at[list->count++] = map_add(&m, start, of->first);
	}
	map_include(&m, of, copies, low, high);
	adopt(&m, list);
	return m;
}

static bool are_equal(const int64_t *numbers, int64_t count)
{
	for (int64_t i = 1; i < count; i++)
		if (numbers[i] != numbers[0])
			return false;
	return true;
}

/* `block` is NULL if the listing should have `blocks`. */
static int indexed(struct listing l, const int64_t *block, const struct gpudx_type *of,
		   struct gpudx_type **ret)
{
	struct map entry, m;
	unsigned depth = 0;
	int r = type_check_child(l.name, of, &depth);

	if (r == 0)
		r = check_listing(&l, block || l.blocks);
	if (r == 0 && block)
		r = type_check_count(l.name, "block length", *block);
	if (r < 0)
		return r;

	if (l.blocks && are_equal(l.blocks, l.count)) {
		block = l.blocks;
		l.blocks = NULL;
	}
	entry = map_copy(&of->map);
	map_repeat(&entry, !l.count ? 0 : block ? *block : 1, map_extent(&of->map));
	m = list_one_type(&l, &entry, map_extent(&of->map));
	map_release(&entry);
	return type_create(l.name, &m, depth, ret);
}

int gpudx_type_indexed(int64_t count, const int64_t *blocks, const int64_t *displacements,
		       struct gpudx_type *of, struct gpudx_type **ret)
{
	return indexed((struct listing){ "indexed", count, blocks, displacements, false }, NULL, of,
		       ret);
}

int gpudx_type_hindexed(int64_t count, const int64_t *blocks, const int64_t *displacements,
			struct gpudx_type *of, struct gpudx_type **ret)
{
	return indexed((struct listing){ "hindexed", count, blocks, displacements, true }, NULL, of,
		       ret);
}

int gpudx_type_indexed_block(int64_t count, int64_t block, const int64_t *displacements,
			     struct gpudx_type *of, struct gpudx_type **ret)
{
	return indexed((struct listing){ "indexed_block", count, NULL, displacements, false },
		       &block, of, ret);
}

int gpudx_type_hindexed_block(int64_t count, int64_t block, const int64_t *displacements,
			      struct gpudx_type *of, struct gpudx_type **ret)
{
	return indexed((struct listing){ "hindexed_block", count, NULL, displacements, true },
		       &block, of, ret);
}

static struct map list_members(const struct listing *l, struct gpudx_type *const *types)
{
	struct shape *list = shape_list(l->count, NULL, true);
	struct map m = { 0 };

	if (!list)
		return (struct map){ .trouble = ENOMEM };
	for (int64_t i = 0; i < l->count; i++) {
		const struct map *of = &types[i]->map;
		int64_t block = l->blocks[i], start = l->displacements[i], end;

		if (!block)
			continue;
		end = map_add(&m, start, map_multiply(&m, block - 1, map_extent(of)));
		map_include(&m, of, block, MIN(start, end), MAX(start, end));
		if (!of->size)
			continue;
		list->at[list->count] = map_add(&m, start, of->first);
		list->copies[list->count] = block;
		list->members[list->count++] =
			(struct member){ shape_hold(of->shape), map_extent(of) };
	}
	adopt(&m, list);
	return m;
}

int gpudx_type_struct(int64_t count, const int64_t *blocks, const int64_t *displacements,
		      struct gpudx_type *const *of, struct gpudx_type **ret)
{
	struct listing l = { "struct", count, blocks, displacements, true };
	unsigned depth = 1;
	struct map m;
	int r = check_listing(&l, blocks && of);

	for (int64_t i = 0; r == 0 && i < count; i++)
		r = type_check_child(l.name, of[i], &depth);
	if (r < 0)
		return r;
	m = list_members(&l, of);
	return type_create(l.name, &m, depth, ret);
}
