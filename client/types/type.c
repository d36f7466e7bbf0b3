/* A type's life: made, committed and freed. */
#include "client/types/type.h"

#include <inttypes.h>

static atomic_bool uses_gpu;

int type_check_child(const char *constructor, const struct gpudx_type *of, unsigned *depth)
{
	if (!of)
		return fail(last_error(), EINVAL, "%s: the type to build on is NULL", constructor);
	if (of->depth >= GPUDX_TYPE_MAX_DEPTH)
		return fail(last_error(), E2BIG, "%s: types nest at most %d deep", constructor,
			    GPUDX_TYPE_MAX_DEPTH);
	*depth = MAX(*depth, of->depth + 1);
	return 0;
}

int type_check_count(const char *constructor, const char *name, int64_t count)
{
	if (count < 0)
		return fail(last_error(), EINVAL, "%s: the %s is negative: %" PRId64, constructor,
			    name, count);
	return 0;
}

int type_create(const char *constructor, struct map *map, unsigned depth, struct gpudx_type **ret)
{
	struct gpudx_type *type;

	map_finish(map);
	type = ret && !map->trouble ? malloc(sizeof(*type)) : NULL;
	if (type) {
		*type = (struct gpudx_type){ *map, depth, .lock = PTHREAD_MUTEX_INITIALIZER };
		*ret = type;
		return 0;
	}
	map_release(map);
	if (!ret)
		return fail(last_error(), EINVAL, "%s: the place for the result is NULL",
			    constructor);
	if (map->trouble == EOVERFLOW)
		return fail(last_error(), EOVERFLOW,
			    "%s: the type's size or bounds overflow 63 bits", constructor);
	return fail(last_error(), ENOMEM, "%s: out of memory", constructor);
}

struct gpudx_bounds gpudx_type_bounds(const struct gpudx_type *type)
{
	const struct map *m = type ? &type->map : &(struct map){ 0 };

	return (struct gpudx_bounds){ m->size, m->lb, map_extent(m), m->true_lb,
				      m->true_ub - m->true_lb };
}

static int commit_for_host(struct gpudx_type *type)
{
	if (atomic_load(&type->has_form))
		return 0;
	if (form_create(type->map.shape, type->map.first, &type->form) < 0)
		return fail(last_error(), ENOMEM, "out of memory for the type's tables");
	atomic_store(&type->has_form, true);
	return 0;
}

/* The driver refuses every call from a fork's child, which may still move host memory. */
static void forget_gpus(void)
{
	atomic_store(&uses_gpu, false);
}

static int commit_for_gpu(struct gpudx_type *type, const struct gpu *gpu)
{
	const struct commitment *known = type_commitment(type, gpu->context);
	struct error *error = last_error();
	struct commitment *c;
	uint64_t id;
	int r = CUDA_CALL(error, cuCtxGetId, gpu->context, &id);

	if (r < 0 || (known && known->context_id == id))
		return r;
	c = malloc(sizeof(*c));
	if (!c)
		return fail(error, ENOMEM, "out of memory");
	*c = (struct commitment){ *gpu, id, NULL, atomic_load(&type->commitments) };
	r = CUDA_CALL(error, cuCtxPushCurrent, gpu->context);
	if (r == 0) {
		r = plan_create(gpu, &type->form, &c->plan, error);
		gpu_leave();
	}
	if (r < 0) {
		free(c);
		return r;
	}
	atomic_store(&type->commitments, c);
	if (!atomic_exchange(&uses_gpu, true))
		pthread_atfork(NULL, NULL, forget_gpus);
	return 0;
}

int gpudx_type_commit(struct gpudx_type *type, enum gpudx_memory memory)
{
	struct error why;
	struct gpu gpu;
	int on_gpu, r;

	if (!type)
		return fail(last_error(), EINVAL, "the type to commit is NULL");
	on_gpu = gpu_choose(memory, &gpu, &why);
	if (on_gpu < 0) {
		*last_error() = why;
		return on_gpu;
	}
	pthread_mutex_lock(&type->lock);
	r = commit_for_host(type);
	if (r == 0 && on_gpu)
		r = commit_for_gpu(type, &gpu);
	pthread_mutex_unlock(&type->lock);
	return r;
}

bool types_use_gpu(void)
{
	return atomic_load_explicit(&uses_gpu, memory_order_acquire);
}

/* A context that has gone took the plan's memory along, and its addresses may be another's now. */
static void withdraw(struct commitment *c)
{
	uint64_t id;

	if (cuda.cuCtxGetId(c->gpu.context, &id) == 0 && id == c->context_id &&
	    gpu_enter(&c->gpu)) {
		plan_destroy(c->plan);
		gpu_leave();
	}
	free(c);
}

void gpudx_type_free(struct gpudx_type *type)
{
	if (!type || type->depth == 0)
		return;
	for (struct commitment *c = atomic_load(&type->commitments), *next; c; c = next) {
		next = c->next;
		withdraw(c);
	}
	free(type->form.image);
	map_release(&type->map);
	pthread_mutex_destroy(&type->lock);
	free(type);
}
