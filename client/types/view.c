#include "client/types/view.h"

#include <inttypes.h>

#include "dataplane/types/host.h"

static int check_range(const struct gpudx_view *view)
{
	const struct map *m = &view->type->map;
	int64_t last, low, high, span, size;

	if (__builtin_mul_overflow(view->count, m->size, &size) ||
	    __builtin_mul_overflow(view->count - 1, map_extent(m), &last) ||
	    __builtin_add_overflow(m->true_lb, MIN(last, 0), &low) ||
	    __builtin_add_overflow(m->true_ub, MAX(last, 0), &high) ||
	    __builtin_sub_overflow(high, low, &span) ||
	    __builtin_add_overflow(low, view->origin, &low) ||
	    __builtin_add_overflow(high, view->origin, &high))
		return fail(last_error(), EOVERFLOW,
			    "the size or bounds of %" PRId64 " items at origin %" PRId64
			    " overflow 63 bits",
			    view->count, view->origin);
	if (view->size == GPUDX_UNCHECKED)
		return 0;
	if (low < 0 || (uint64_t)high > view->size)
		return fail(last_error(), ERANGE,
			    "the type touches bytes %" PRId64 " to %" PRId64
			    ", outside the buffer of %zu bytes",
			    low, high - 1, view->size);
	if (!view->buffer)
		return fail(last_error(), EINVAL, "the buffer is NULL");
	return 0;
}

int view_check(const struct gpudx_view *view, struct gpudx_layout *ret)
{
	const struct gpudx_type *type = view ? view->type : NULL;
	int r;

	if (!type)
		return fail(last_error(), EINVAL, "the view or its type is NULL");
	if (!atomic_load_explicit(&type->has_form, memory_order_acquire))
		return fail(last_error(), EINVAL,
			    "the type is not committed: call gpudx_type_commit()");
	if (view->count < 0)
		return fail(last_error(), EINVAL, "the count is negative: %" PRId64, view->count);
	r = view->count && type->map.size ? check_range(view) : 0;
	if (r < 0)
		return r;
	form_layout(&type->form, (uint64_t)view->count, map_extent(&type->map),
		    (char *)((uintptr_t)view->buffer + (uintptr_t)view->origin), ret);
	return 0;
}

int visit_start(struct visit *visit)
{
	struct error why;
	struct gpu gpu;
	int r;

	if (visit->context || (cuda.cuCtxGetCurrent(&visit->context) == 0 && visit->context))
		return 0;
	r = gpu_choose(GPUDX_MEMORY_GPU, &gpu, &why);
	if (r >= 0)
		r = CUDA_CALL(&why, cuCtxPushCurrent, gpu.context);
	if (r < 0) {
		*last_error() = why;
		return r;
	}
	*visit = (struct visit){ gpu.context, true };
	return 0;
}

static int not_for_this_gpu(void)
{
	return fail(last_error(), EINVAL,
		    "the type is not committed for this GPU: call gpudx_type_commit() with "
		    "GPUDX_MEMORY_GPU");
}

int side_for_kernels(struct side *side, const struct gpudx_type *type, const struct visit *visit,
		     const struct pointer_facts *facts)
{
	side->layout.first = facts->for_kernels;
	side->is_across_pcie = !facts->is_on_gpu;
	if (type) {
		const struct commitment *c = type_commitment(type, visit->context);

		if (!c)
			return not_for_this_gpu();
		side->plan = c->plan;
	}
	return 0;
}

int refuse_gpu_memory(const void *pointer)
{
	int attribute = CUDA_POINTER_MEMORY_TYPE;
	uint32_t type = 0;
	void *value = &type;

	if (types_use_gpu())
		cuda.cuPointerGetAttributes(1, &attribute, &value, (uintptr_t)pointer);
	return type == CUDA_MEMORY_DEVICE ? not_for_this_gpu() : 0;
}

int gpudx_view_iovec(const struct gpudx_view *view, uint64_t *offset, struct iovec *runs, int max)
{
	struct gpudx_layout layout;
	int r = view_check(view, &layout);

	if (r < 0)
		return r;
	if (!offset || !runs || max < 1)
		return fail(last_error(), EINVAL, "an offset and room for a run are needed");
	if (*offset > layout.size)
		return fail(last_error(), ERANGE,
			    "offset %" PRIu64 " lies past the %" PRIu64 " packed bytes", *offset,
			    layout.size);
	return *offset == layout.size ? 0 : layout_iovec(&layout, offset, runs, max);
}

/* Ordinary host memory keeps the CPU's layout, since no kernel could use it. */
static int relocate(struct side *side, const struct gpudx_type *type, struct visit *visit)
{
	struct pointer_facts facts;
	int r;

	if (!type_knows_a_gpu(type))
		return refuse_gpu_memory(side->layout.first);
	r = visit_start(visit);
	if (r == 0)
		r = gpu_describe_pointer(side->layout.first, &facts, last_error());
	if (r < 0 || !facts.for_kernels)
		return r;
	r = side_for_kernels(side, type, visit, &facts);
	if (r == 0 && side->layout.body)
		plan_relocate(side->plan, &side->layout);
	return r;
}

int gpudx_view_get_layout(const struct gpudx_view *view, uint32_t version, struct gpudx_layout *ret)
{
	struct visit visit = { 0 };
	struct side side = { 0 };
	int r;

	if (version != GPUDX_LAYOUT_VERSION)
		return fail(
			last_error(), EPROTONOSUPPORT,
			"this program was built for layouts of version %u, but the library makes "
			"version %d: rebuild it",
			version, GPUDX_LAYOUT_VERSION);
	if (!ret)
		return fail(last_error(), EINVAL, "the place for the layout is NULL");
	r = view_check(view, &side.layout);
	if (r == 0 && side.layout.size)
		r = relocate(&side, view->type, &visit);
	visit_end(&visit);
	if (r == 0)
		*ret = side.layout;
	return r;
}
