#include "client/types/launch.h"

int plan_create(const struct gpu *gpu, const struct form *form, struct plan **ret,
		struct error *error)
{
	(void)gpu, (void)form, (void)ret;
	return fail(error, EOPNOTSUPP, "this build has no kernels for types");
}

void plan_destroy(struct plan *plan)
{
	(void)plan;
}

void plan_relocate(const struct plan *plan, struct gpudx_layout *layout)
{
	(void)plan, (void)layout;
}

void launcher_start(struct launcher *launcher, struct cuda_stream *stream)
{
	launcher->stream = stream;
}

int launcher_add(struct launcher *launcher, const struct side *to, const struct side *from,
		 uint64_t size, struct error *error)
{
	(void)to, (void)from, (void)size;
	return launcher_finish(launcher, error);
}

int launcher_finish(struct launcher *launcher, struct error *error)
{
	(void)launcher;
	return fail(error, EOPNOTSUPP, "this build has no kernels for types");
}
