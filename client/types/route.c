#include "client/types/route.h"

void route_of_part(const struct gpudx_layout *layout, const struct part *part, struct route *ret)
{
	uint64_t size = layout->body_size;
	unsigned n = 0;

	ret->first = layout->first + part->displacement;
	ret->start = 0;
	ret->block = part->block;
	for (; n < part->step_count; n++)
		ret->steps[n] = part->steps[part->step_count - 1 - n];
	for (unsigned i = 0; i < layout->loop_count; size *= layout->loops[i++].count)
		ret->steps[n++] = (struct step){ .count = layout->loops[i].count,
						 .stride = layout->loops[i].stride,
						 .packed_stride = size,
						 .jump = (uint64_t)llabs(layout->loops[i].stride) };
	ret->step_count = n;
}

void route_of_packed(const struct route *route, char *first, struct route *ret)
{
	ret->first = first;
	ret->start = route->start;
	ret->block = route->block;
	ret->step_count = route->step_count;
	for (unsigned i = 0; i < route->step_count; i++) {
		uint64_t stride = route->steps[i].packed_stride;

		ret->steps[i] = (struct step){ .count = route->steps[i].count,
					       .stride = (int64_t)stride,
					       .packed_stride = stride,
					       .jump = stride };
	}
}

uint64_t route_bytes_before(const struct route *route, uint64_t size)
{
	uint64_t blocks = 0;

	for (unsigned i = route->step_count; i--;) {
		const struct step *step = &route->steps[i];
		uint64_t whole = MIN(size / step->packed_stride, step->count - 1);

		blocks = blocks * step->count + whole;
		size -= whole * step->packed_stride;
	}
	return blocks * route->block + MIN(size, route->block);
}

bool route_sort(struct route *route, struct route *packed)
{
	for (unsigned i = 0; i < route->step_count; i++) {
		if (route->steps[i].reordering) {
			route->steps[i].table = route->steps[i].reordering->unpack.entries;
			packed->steps[i].table = route->steps[i].reordering->unpack.positions;
			return true;
		}
	}
	return false;
}

void route_join(struct route *route)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < route->step_count; i++) {
		const struct step *step = &route->steps[i];
		struct step *last = kept ? &route->steps[kept - 1] : NULL;
		int64_t reach;

		if (!step->table && !last && step->stride == (int64_t)route->block)
			route->block *= step->count;
		else if (!step->table && last && !last->table &&
			 !__builtin_mul_overflow(last->stride, last->count, &reach) &&
			 step->stride == reach)
			last->count *= step->count;
		else
			route->steps[kept++] = *step;
	}
	route->step_count = kept;
}

static uint64_t alignment_of(const struct route *route)
{
	uint64_t bits = (uintptr_t)route->first | route->start;

	for (unsigned i = 0; i < route->step_count; i++)
		bits |= (uint64_t)route->steps[i].stride | route->block;
	return bits;
}

uint32_t route_width(const struct route *to, const struct route *from, uint64_t size)
{
	uint64_t bits = alignment_of(to) | alignment_of(from) | size | 16;

	return (uint32_t)(bits & -bits);
}
