#include "common/cuda.h"

#include <dlfcn.h>
#include <pthread.h>

struct cuda cuda;
static struct error missing;

static const char *describe(int result)
{
	const char *text = NULL;

	cuda.cuGetErrorString(result, &text);
	return text ? text : "unknown error";
}

static void load(void)
{
	static const struct {
		const char *symbol;
		void *slot;
	} functions[] = {
#define X(name, suffix, parameters) { #name suffix, (void *)&cuda.name },
		CUDA_FUNCTIONS(X)
#undef X
	};
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	int result, count = 0;

	if (!library) {
		error_set(&missing, ENODEV,
			  "no GPU: NVIDIA's driver (libcuda.so.1) is not installed");
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
		void *function = dlsym(library, functions[i].symbol);

		if (!function) {
			error_set(&missing, ENODEV,
				  "no GPU: NVIDIA's driver lacks %s: install release 525 or later",
				  functions[i].symbol);
			return;
		}
		*(void **)functions[i].slot = function;
	}
	*(void **)&cuda.cuCtxRecordEvent = dlsym(library, "cuCtxRecordEvent");

	result = cuda.cuInit(0);
	if (result == 0)
		result = cuda.cuDeviceGetCount(&count);
	if (result != 0 || count == 0)
		error_set(&missing, ENODEV, "no GPU: %s", result ? describe(result) : "none found");
}

int cuda_load(struct error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	if (missing.code)
		*error = missing;
	return -missing.code;
}

int cuda_check(int result, const char *function, struct error *error)
{
	if (result == 0)
		return 0;
	return fail(error, result == CUDA_OUT_OF_MEMORY ? ENOMEM : EIO, "%s: %s (CUDA error %d)",
		    function, describe(result), result);
}
