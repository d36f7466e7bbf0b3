/* gpudx._native.Region: a region's bytes, seen through DLPack and the buffer protocol. */
#include "client/python/native/region.h"

/* Shared by a Region and its tensors. */
struct lease {
	atomic_uint holders;
	struct home *home;
	struct gpudx_region *region;
	struct memory memory;
};

struct region {
	PyObject head;
	struct lease *lease;
};

static PyTypeObject *region_type;

void home_drop(struct home *home)
{
	if (atomic_fetch_sub(&home->holders, 1) > 1)
		return;
	if (home->generation == process_generation())
		gpudx_disconnect(home->tenant);
	free(home);
}

void home_await_gpu(const struct home *home)
{
	struct error error;

	if (home->gpu == NO_GPU || context_enter(home->gpu, &error) < 0)
		return;
	cuda.cuCtxSynchronize();
	context_leave();
}

static void lease_hold(void *context)
{
	struct lease *lease = context;

	atomic_fetch_add(&lease->holders, 1);
}

static void lease_drop(void *context)
{
	struct lease *lease = context;

	if (atomic_fetch_sub(&lease->holders, 1) > 1)
		return;
	if (lease->region && lease->home->generation == process_generation()) {
		/* A tensor is freed as soon as its last kernel is queued, on any stream. */
		home_await_gpu(lease->home);
		gpudx_region_destroy(lease->region);
	}
	home_drop(lease->home);
	free(lease);
}

static int create(struct lease *lease, struct error *error)
{
	bool on_gpu = lease->memory.gpu != NO_GPU;
	int r = on_gpu ? context_enter(lease->memory.gpu, error) : 0;

	if (r < 0)
		return r;
	r = gpudx_region_create(lease->home->tenant, on_gpu ? GPUDX_MEMORY_GPU : GPUDX_MEMORY_HOST,
				lease->memory.size, &lease->region);
	if (on_gpu)
		context_leave();
	if (r < 0)
		return fail(error, -r, "%s", gpudx_last_error());
	lease->memory.data = gpudx_region_data(lease->region);
	return 0;
}

PyObject *region_new(struct home *home, size_t size, bool on_gpu, struct gpudx_region **ret)
{
	struct lease *lease = malloc(sizeof(*lease));
	struct region *self = NULL;
	PyThreadState *thread;
	struct error error;
	int r;

	if (!lease)
		return PyErr_NoMemory();
	atomic_fetch_add(&home->holders, 1);
	*lease = (struct lease){ 1, home, NULL, { NULL, size, on_gpu ? home->gpu : NO_GPU } };
	thread = PyEval_SaveThread();
	r = create(lease, &error);
	PyEval_RestoreThread(thread);
	if (r < 0)
		raise_status(r, error.message);
	else
		self = PyObject_New(struct region, region_type);
	if (!self) {
		lease_drop(lease);
		return NULL;
	}
	self->lease = lease;
	*ret = lease->region;
	return &self->head;
}

static void region_dealloc(struct region *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	lease_drop(self->lease);
	PyEval_RestoreThread(thread);
	PyObject_Free(self);
	Py_DECREF(region_type);
}

static PyObject *region_dlpack(struct region *self, PyObject *args, PyObject *keywords)
{
	const struct memory *memory = &self->lease->memory;
	int64_t size = (int64_t)memory->size;
	struct dl_tensor tensor = {
		.data = memory->data,
		.device = { memory->gpu == NO_GPU ? DL_CPU : DL_CUDA, MAX(memory->gpu, 0) },
		.axes = 1,
		.type = { DL_UINT, 8, 1 },
		.shape = &size,
	};

	return dlpack_export(&tensor, (struct dl_owner){ lease_hold, lease_drop, self->lease },
			     args, keywords);
}

static int region_get_buffer(struct region *self, Py_buffer *view, int flags)
{
	const struct memory *memory = &self->lease->memory;

	if (memory->gpu == NO_GPU)
		return PyBuffer_FillInfo(view, &self->head, memory->data, (Py_ssize_t)memory->size,
					 false, flags);
	view->obj = NULL;
	PyErr_SetString(PyExc_BufferError, "this region is on the GPU: use torch.from_dlpack() or "
					   "cupy.from_dlpack()");
	return -1;
}

static PyMethodDef methods[] = {
	{ "__dlpack__", WITH_KEYWORDS(region_dlpack), METH_VARARGS | METH_KEYWORDS, NULL },
	{ 0 },
};

int region_setup(PyObject *module)
{
	static PyType_Slot slots[] = {
		{ Py_tp_dealloc, region_dealloc },
		{ Py_tp_methods, methods },
		{ Py_bf_getbuffer, region_get_buffer },
		{ 0 },
	};
	static PyType_Spec spec = {
		.name = "gpudx._native.Region",
		.basicsize = sizeof(struct region),
		.flags = Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};

	region_type = (PyTypeObject *)PyType_FromSpec(&spec);
	return region_type ? PyModule_AddType(module, region_type) : -1;
}
