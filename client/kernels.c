#include "client/kernels.h"

#include <pthread.h>

#ifndef HAVE_KERNELS
const unsigned long long frames_kernels[] = { 0 };
const unsigned long long rma_kernels[] = { 0 };
const unsigned long long types_kernels[] = { 0 };
#endif

/* Never unloaded: that would wait for every running kernel. */
struct module {
	struct module *next;
	uint64_t context; /* unlike its address, a context's id is not used again */
	const unsigned long long *image;
	struct cuda_module *handle;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct module *modules;

static int load(uint64_t context, const unsigned long long *image, struct cuda_module **ret,
		struct error *error)
{
	struct module *module;
	struct error why;

	for (module = modules; module; module = module->next)
		if (module->context == context && module->image == image) {
			*ret = module->handle;
			return 0;
		}

	/*
	 * An empty image goes to the driver too, as an empty text, since its model needs no code.
	 */
	if (CUDA_CALL(&why, cuModuleLoadData, ret, image) < 0) {
		if (!image[0])
			return fail(error, ENODEV,
				    "libgpudx was built without nvcc, so it has no kernels");
		return fail(error, why.code == ENOMEM ? ENOMEM : ENODEV,
			    "cannot load libgpudx's kernels (see its gpu_arch option, and whether "
			    "NVIDIA's driver is older than its nvcc): %s",
			    why.message);
	}
	module = malloc(sizeof(*module));
	if (module) {
		*module = (struct module){ modules, context, image, *ret };
		modules = module;
	}
	return 0;
}

int kernel_find(const struct gpu *gpu, const unsigned long long *image, const char *name,
		struct cuda_function **ret, struct error *error)
{
	struct cuda_module *module = NULL;
	uint64_t context;
	int r = CUDA_CALL(error, cuCtxGetId, gpu->context, &context);

	if (r < 0)
		return r;
	pthread_mutex_lock(&lock);
	r = load(context, image, &module, error);
	pthread_mutex_unlock(&lock);
	return r < 0 ? r : CUDA_CALL(error, cuModuleGetFunction, ret, module, name);
}
