#include <dlfcn.h>

#include "common/cuda.h"
#include "tests/rma/conformance/conformance.h"

#define CAPTURE_GLOBAL 0

#ifdef HAVE_KERNELS
extern const unsigned long long conformance_kernels[];
#else
static const unsigned long long conformance_kernels[] = { 0 };
#endif

struct board *board;

static struct cuda_context *context;
static struct cuda_module *module;

/* A context that has failed fails everything after it. */
static void must(int result, const char *call)
{
	struct error error;

	if (cuda_check(result, call, &error) < 0) {
		fprintf(stderr, "posted by %s: %s\n", poster_name(), error.message);
		_exit(3);
	}
}

#define MUST(function, ...) must(cuda.function(__VA_ARGS__), #function)

/* For what the product never calls. */
#define MUST_BY_NAME(symbol, parameters, ...)                                                      \
	must(((int(*) parameters)find_symbol(symbol))(__VA_ARGS__), symbol)

static void *find_symbol(const char *name)
{
	void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);

	must(!symbol, name);
	return symbol;
}

void gpu_start(void)
{
	struct error error;

	if (context) {
		MUST(cuCtxPushCurrent, context);
		return;
	}
	if (cuda_load(&error) < 0) {
		fprintf(stderr, "%s\n", error.message);
		_exit(3);
	}
	MUST(cuDevicePrimaryCtxRetain, &context, 0);
	MUST(cuCtxPushCurrent, context);
	MUST(cuModuleLoadData, &module, conformance_kernels);
	MUST(cuMemHostAlloc, (void **)&board, sizeof(*board), 0);
}

void gpu_end(void)
{
	if (context)
		MUST(cuMemFreeHost, board);
}

struct cuda_stream *stream_create(void)
{
	struct cuda_stream *stream = NULL;

	if (context)
		MUST(cuStreamCreate, &stream, CUDA_STREAM_NON_BLOCKING);
	return stream;
}

void stream_wait(struct cuda_stream *stream)
{
	MUST(cuStreamSynchronize, stream);
}

void stream_destroy(struct cuda_stream *stream)
{
	if (!stream)
		return;
	stream_wait(stream);
	MUST(cuStreamDestroy, stream);
}

void stream_upload(struct cuda_stream *stream, void *to, const void *from, size_t size)
{
	MUST(cuMemcpyHtoDAsync, (uintptr_t)to, from, size, stream);
	stream_wait(stream);
}

void stream_download(struct cuda_stream *stream, void *to, const void *from, size_t size)
{
	MUST(cuMemcpyDtoHAsync, to, (uintptr_t)from, size, stream);
	stream_wait(stream);
}

void stream_launch(struct cuda_stream *stream, const char *kernel, unsigned blocks,
		   unsigned threads, const void *args)
{
	void *parameters[] = { (void *)args };
	struct cuda_function *function;

	MUST(cuModuleGetFunction, &function, module, kernel);
	MUST(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, NULL);
}

void stream_capture(struct cuda_stream *stream)
{
	MUST_BY_NAME("cuStreamBeginCapture_v2", (struct cuda_stream *, int), stream,
		     CAPTURE_GLOBAL);
}

void stream_replay(struct cuda_stream *stream, unsigned times)
{
	void *graph, *ready;

	MUST_BY_NAME("cuStreamEndCapture", (struct cuda_stream *, void **), stream, &graph);
	MUST_BY_NAME("cuGraphInstantiateWithFlags", (void **, void *, unsigned long long), &ready,
		     graph, 0);
	for (unsigned i = 0; i < times; i++)
		MUST_BY_NAME("cuGraphLaunch", (void *, struct cuda_stream *), ready, stream);
	stream_wait(stream);
	MUST_BY_NAME("cuGraphExecDestroy", (void *), ready);
	MUST_BY_NAME("cuGraphDestroy", (void *), graph);
}

void *address_for_kernels(void *host)
{
	uint64_t address;

	MUST(cuMemHostGetDevicePointer, &address, host, 0);
	return (void *)(uintptr_t)address;
}

void vigil_start(struct cuda_stream *stream)
{
	uint64_t deadline = gpudx_now() + settings.patience_ns;

	board->vigil = (struct vigil){ 0 };
	stream_launch(stream, "conformance_vigil", 1, 1,
		      &(struct vigil_args){ &board->vigil, settings.patience_ns });
	while (!gpudx_sys_load32(&board->vigil.has_started) && gpudx_now() < deadline)
		usleep(100);
}

uint32_t vigil_end(struct cuda_stream *stream)
{
	gpudx_sys_store32(&board->vigil.should_end, 1);
	stream_wait(stream);
	return board->vigil.stalls;
}
