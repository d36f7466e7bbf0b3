#include "common/cuda.h"
#include "selftest_sides.h"

/* As bin2c writes it. */
#ifdef HAVE_KERNELS
extern const unsigned long long selftest_kernels[];
#else
static const unsigned long long selftest_kernels[] = { 0 };
#endif

static struct cuda_function *kernels[2];
static void *findings;

/* The library uses GPU 0's primary context, since this program has no other. */
static int load(struct error *error)
{
	struct cuda_context *context;
	struct cuda_module *module;
	int device;

	if (cuda_load(error) < 0 || CUDA_CALL(error, cuDeviceGet, &device, 0) < 0 ||
	    CUDA_CALL(error, cuDevicePrimaryCtxRetain, &context, device) < 0 ||
	    CUDA_CALL(error, cuCtxPushCurrent, context) < 0)
		return -1;
	if (CUDA_CALL(error, cuModuleLoadData, &module, selftest_kernels) < 0)
		return selftest_kernels[0] ? -1
					   : fail(error, ENODEV, "gpudx was built without nvcc");
	if (CUDA_CALL(error, cuModuleGetFunction, &kernels[SELFTEST_SEND], module,
		      "selftest_send") < 0 ||
	    CUDA_CALL(error, cuModuleGetFunction, &kernels[SELFTEST_CHECK], module,
		      "selftest_check") < 0)
		return -1;
	return CUDA_CALL(error, cuMemHostAlloc, &findings,
			 SELFTEST_MAX_ROUND * sizeof(struct selftest_finding),
			 CUDA_REGISTER_PORTABLE_MAPPED);
}

struct selftest_finding *selftest_open_gpu(void)
{
	struct error error;

	if (load(&error) < 0)
		say("cannot check on the GPU: %s; try --memory host", error.message);
	return findings;
}

void selftest_close_gpu(void)
{
	if (findings)
		cuda.cuMemFreeHost(findings);
	findings = NULL;
}

int selftest_on_gpu(enum selftest_job job, struct gpudx_queue *queue, struct selftest_round round,
		    unsigned count)
{
	struct error error;

	if (gpudx_queue_get_descriptor(queue, GPUDX_DESCRIPTOR_VERSION, &round.queue) < 0)
		return complain("%s", gpudx_last_error());
	if (CUDA_CALL(&error, cuLaunchKernel, kernels[job], count, 1, 1, SELFTEST_THREADS, 1, 1, 0,
		      NULL, (void *[]){ &round }, NULL) < 0 ||
	    CUDA_CALL(&error, cuStreamSynchronize, NULL) < 0)
		return complain("%s", error.message);
	return 0;
}
