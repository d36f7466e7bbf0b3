#include "client/types/map.h"

struct map map_copy(const struct map *of)
{
	shape_hold(of->shape);
	return *of;
}

void map_release(struct map *m)
{
	shape_release(m->shape);
	m->shape = NULL;
}

static void widen(bool is_first, int64_t *lb, int64_t *ub, int64_t low, int64_t high)
{
	*lb = is_first ? low : MIN(*lb, low);
	*ub = is_first ? high : MAX(*ub, high);
}

void map_include(struct map *m, const struct map *of, int64_t copies, int64_t low, int64_t high)
{
	if (of->trouble)
		m->trouble = of->trouble;
	if (!copies)
		return;
	if (of->has_markers) {
		widen(!m->has_markers, &m->lb, &m->ub, map_add(m, low, of->lb),
		      map_add(m, high, of->ub));
		m->has_markers = true;
	}
	if (of->size) {
		widen(!m->size, &m->true_lb, &m->true_ub, map_add(m, low, of->true_lb),
		      map_add(m, high, of->true_ub));
		m->size = map_add(m, m->size, map_multiply(m, copies, of->size));
		m->alignment = MAX(m->alignment, of->alignment);
	}
}

static void replace(struct map *m, struct map with)
{
	if (with.size && !with.shape && !with.trouble)
		with.trouble = ENOMEM;
	map_release(m);
	*m = with;
}

void map_shift(struct map *m, int64_t offset)
{
	struct map shifted = { .shape = shape_hold(m->shape) };

	map_include(&shifted, m, 1, offset, offset);
	if (m->size)
		shifted.first = map_add(&shifted, m->first, offset);
	replace(m, shifted);
}

void map_repeat(struct map *m, int64_t count, int64_t stride)
{
	struct map all = { 0 };
	int64_t last = count && !map_is_void(m) ? map_multiply(&all, count - 1, stride) : 0;

	map_include(&all, m, count, MIN(last, 0), MAX(last, 0));
	if (all.size && !all.trouble) {
		all.shape = shape_loop(count, (struct member){ m->shape, stride });
		all.first = m->first;
	}
	replace(m, all);
}

static struct shape *pair(const struct map *a, const struct map *b)
{
	const struct map *both[] = { a, b };
	struct shape *list = shape_list(ARRAY_SIZE(both), NULL, false);

	for (size_t i = 0; list && i < ARRAY_SIZE(both); i++) {
		list->at[i] = both[i]->first;
		list->members[list->count++] = (struct member){ shape_hold(both[i]->shape), 0 };
	}
	return list;
}

void map_append(struct map *m, const struct map *next)
{
	const struct map *leader = m->size ? m : next;
	struct map both = { .first = leader->first };

	map_include(&both, m, 1, 0, 0);
	map_include(&both, next, 1, 0, 0);
	if (!both.trouble)
		both.shape = m->size && next->size ? pair(m, next) : shape_hold(leader->shape);
	replace(m, both);
}

void map_mark(struct map *m, int64_t lb, int64_t extent)
{
	m->has_markers = true;
	m->lb = lb;
	m->ub = map_add(m, lb, extent);
}

void map_finish(struct map *m)
{
	int64_t extent;

	if (__builtin_sub_overflow(m->true_ub, m->true_lb, &extent))
		m->trouble = EOVERFLOW;
	if (!m->has_markers) {
		uint64_t padding = m->size ? -(uint64_t)extent & (m->alignment - 1) : 0;

		m->lb = m->true_lb;
		m->ub = map_add(m, m->true_ub, (int64_t)padding);
	}
	if (__builtin_sub_overflow(m->ub, m->lb, &extent))
		m->trouble = EOVERFLOW;
}
