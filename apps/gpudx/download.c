/* CUDA's driver is looked up at the first frame on a GPU, so the program starts without one. */
#include "download.h"

#include <dlfcn.h>

static struct {
	int (*retain_context)(void **ret, int device);
	int (*push_context)(void *context);
	int (*allocate_pinned)(void **ret, size_t bytes, unsigned flags);
	int (*free_pinned)(void *memory);
	int (*copy_to_host)(void *to, uint64_t from, size_t bytes, void *stream);
	int (*synchronize)(void *stream);
	int (*describe)(int result, const char **ret);
} cuda;

static void *pinned;
static size_t room;

static int check(int result)
{
	const char *why = "unknown error";

	if (result == 0)
		return 0;
	cuda.describe(result, &why);
	return complain("cannot copy a frame from the GPU: %s", why);
}

/* The library uses the primary context, since this program has no other. */
static int load(int device)
{
	const struct {
		void *function;
		const char *name;
	} symbols[] = {
		{ &cuda.retain_context, "cuDevicePrimaryCtxRetain" },
		{ &cuda.push_context, "cuCtxPushCurrent_v2" },
		{ &cuda.allocate_pinned, "cuMemHostAlloc" },
		{ &cuda.free_pinned, "cuMemFreeHost" },
		{ &cuda.copy_to_host, "cuMemcpyDtoHAsync_v2" },
		{ &cuda.synchronize, "cuStreamSynchronize" },
		{ &cuda.describe, "cuGetErrorString" },
	};
	void *library = dlopen("libcuda.so.1", RTLD_NOW), *context;

	for (size_t i = 0; i < sizeof(symbols) / sizeof(*symbols); i++)
		if (!library || !(*(void **)symbols[i].function = dlsym(library, symbols[i].name)))
			return complain("cannot copy a frame from the GPU: %s", dlerror());
	if (check(cuda.retain_context(&context, device)) < 0)
		return -1;
	return check(cuda.push_context(context));
}

void download_end(void)
{
	if (room)
		cuda.free_pinned(pinned);
	room = 0;
}

const void *download(const struct gpudx_frame *frame)
{
	if (!(frame->flags & GPUDX_FRAME_ON_GPU))
		return frame->data;
	if (frame->bytes > room) {
		download_end();
		if ((!cuda.describe && load(frame->device) < 0) ||
		    check(cuda.allocate_pinned(&pinned, frame->bytes, 0)) < 0)
			return NULL;
		room = frame->bytes;
	}
	if (check(cuda.copy_to_host(pinned, (uintptr_t)frame->data, frame->bytes, NULL)) < 0 ||
	    check(cuda.synchronize(NULL)) < 0)
		return NULL;
	return pinned;
}
