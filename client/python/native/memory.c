#include "client/python/native/memory.h"

#include <stdatomic.h>

/* Shared by a Packed and its tensors. It is no Python object, as tensors may outlive Python. */
struct store {
	atomic_uint holders;
	unsigned generation;
	struct memory memory;
};

struct packed {
	PyObject head;
	struct store *store;
};

static PyTypeObject *packed_type;

int context_enter(int gpu, struct error *error)
{
	struct cuda_context *context;
	int device, r;

	if ((r = cuda_load(error)) < 0 || (r = CUDA_CALL(error, cuDeviceGet, &device, gpu)) < 0 ||
	    (r = CUDA_CALL(error, cuDevicePrimaryCtxRetain, &context, device)) < 0)
		return r;
	return CUDA_CALL(error, cuCtxPushCurrent, context);
}

void context_leave(void)
{
	struct cuda_context *context;

	cuda.cuCtxPopCurrent(&context);
}

static bool refuse(const char *name, const char *why)
{
	PyErr_Format(PyExc_ValueError, "%s %s", name, why);
	return false;
}

static bool is_contiguous(const struct dl_tensor *tensor, bool fortran)
{
	int64_t step = 1;

	for (int i = 0; tensor->strides && i < tensor->axes; i++) {
		int axis = fortran ? i : tensor->axes - 1 - i;

		if (tensor->shape[axis] != 1 && tensor->strides[axis] != step)
			return false;
		step *= tensor->shape[axis];
	}
	return true;
}

/* What a lender says of its memory. */
struct offer {
	struct memory memory;
	bool is_contiguous, is_read_only;
};

static bool read_view(PyObject *view, struct offer *ret)
{
	Py_buffer buffer;

	if (PyObject_GetBuffer(view, &buffer, PyBUF_FULL_RO) < 0)
		return false;
	*ret = (struct offer){ { buffer.buf, (size_t)buffer.len, NO_GPU },
			       PyBuffer_IsContiguous(&buffer, 'A'),
			       buffer.readonly };
	PyBuffer_Release(&buffer);
	return true;
}

/* The capsule is left as it is, so it still frees the tensor. */
static bool read_capsule(PyObject *capsule, const char *name, struct offer *ret)
{
	const struct dl_tensor *tensor;
	size_t bits;

	if (PyCapsule_IsValid(capsule, DL_VERSIONED_NAME)) {
		const struct dl_versioned *managed =
			PyCapsule_GetPointer(capsule, DL_VERSIONED_NAME);

		if (managed->major != 1)
			return refuse(name, "has an unknown version of DLPack");
		tensor = &managed->tensor;
		/* Writing to a copy would change nothing. */
		ret->is_read_only = managed->flags & (DL_READ_ONLY | DL_IS_COPIED);
	} else if (PyCapsule_IsValid(capsule, DL_LEGACY_NAME)) {
		tensor = PyCapsule_GetPointer(capsule, DL_LEGACY_NAME);
	} else {
		return refuse(name, "gave no DLPack capsule");
	}

	if (tensor->device.type == DL_CUDA || tensor->device.type == DL_CUDA_MANAGED)
		ret->memory.gpu = tensor->device.id;
	else if (tensor->device.type != DL_CPU && tensor->device.type != DL_CUDA_HOST)
		return refuse(name, "is neither on the host nor on a CUDA GPU");
	bits = (size_t)tensor->type.bits * tensor->type.lanes;
	for (int axis = 0; axis < tensor->axes; axis++)
		bits *= (size_t)tensor->shape[axis];
	ret->memory.data = (char *)tensor->data + tensor->byte_offset;
	ret->memory.size = bits / 8;
	ret->is_contiguous = !bits || is_contiguous(tensor, false) || is_contiguous(tensor, true);
	return true;
}

bool memory_borrow(PyObject *lender, const char *name, bool to_write, struct memory *ret)
{
	struct offer offer = { .memory.gpu = NO_GPU };

	if (!(PyMemoryView_Check(lender) ? read_view(lender, &offer)
					 : read_capsule(lender, name, &offer)))
		return false;
	if (!offer.is_contiguous)
		return refuse(name, "is not contiguous: pass the whole array, and let the type "
				    "pick from it");
	if (to_write && offer.is_read_only)
		return refuse(name, "is read-only");
	*ret = offer.memory;
	return true;
}

static int allocate(struct memory *memory, struct error *error)
{
	size_t size = round_up(memory->size + 1, 256);
	uint64_t address = 0;
	int r;

	if (memory->gpu == NO_GPU) {
		memory->data = aligned_alloc(256, size);
		return memory->data ? 0 : fail(error, ENOMEM, "cannot allocate %zu bytes", size);
	}
	if ((r = context_enter(memory->gpu, error)) < 0)
		return r;
	r = CUDA_CALL(error, cuMemAlloc, &address, size);
	context_leave();
	memory->data = (void *)(uintptr_t)address;
	return r;
}

static void store_hold(void *context)
{
	struct store *store = context;

	atomic_fetch_add(&store->holders, 1);
}

static void store_drop(void *context)
{
	struct store *store = context;
	struct error error;

	if (atomic_fetch_sub(&store->holders, 1) > 1)
		return;
	if (store->memory.gpu == NO_GPU) {
		free(store->memory.data);
	} else if (store->memory.data && store->generation == process_generation() &&
		   context_enter(store->memory.gpu, &error) == 0) {
		/* A tensor is freed as soon as its last kernel is queued, on any stream. */
		cuda.cuCtxSynchronize();
		cuda.cuMemFree((uintptr_t)store->memory.data);
		context_leave();
	}
	free(store);
}

PyObject *packed_new(struct memory *memory)
{
	struct store *store = malloc(sizeof(*store));
	struct packed *self = NULL;
	struct error error;
	int r;

	if (!store)
		return PyErr_NoMemory();
	r = allocate(memory, &error);
	*store = (struct store){ 1, process_generation(), *memory };
	if (r < 0)
		raise_type_status(r, error.message);
	else
		self = PyObject_New(struct packed, packed_type);
	if (!self) {
		store_drop(store);
		return NULL;
	}
	self->store = store;
	return &self->head;
}

static void packed_dealloc(struct packed *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	store_drop(self->store);
	PyEval_RestoreThread(thread);
	PyObject_Free(self);
	Py_DECREF(packed_type);
}

static struct dl_device device_of(const struct packed *self)
{
	int gpu = self->store->memory.gpu;

	return gpu == NO_GPU ? (struct dl_device){ DL_CPU, 0 } : (struct dl_device){ DL_CUDA, gpu };
}

static PyObject *packed_dlpack(struct packed *self, PyObject *args, PyObject *keywords)
{
	int64_t size = (int64_t)self->store->memory.size;
	struct dl_tensor tensor = {
		.data = self->store->memory.data,
		.device = device_of(self),
		.axes = 1,
		.type = { DL_UINT, 8, 1 },
		.shape = &size,
	};

	return dlpack_export(&tensor, (struct dl_owner){ store_hold, store_drop, self->store },
			     args, keywords);
}

static PyObject *packed_dlpack_device(struct packed *self, PyObject *Py_UNUSED(args))
{
	return Py_BuildValue("ii", device_of(self).type, device_of(self).id);
}

static int packed_get_buffer(struct packed *self, Py_buffer *view, int flags)
{
	const struct memory *memory = &self->store->memory;

	if (memory->gpu == NO_GPU)
		return PyBuffer_FillInfo(view, &self->head, memory->data, (Py_ssize_t)memory->size,
					 false, flags);
	view->obj = NULL;
	PyErr_SetString(PyExc_BufferError, "these bytes are on the GPU: use torch.from_dlpack() or "
					   "cupy.from_dlpack()");
	return -1;
}

static PyObject *get_device(struct packed *self, void *Py_UNUSED(closure))
{
	int gpu = self->store->memory.gpu;

	return gpu == NO_GPU ? PyUnicode_FromString("cpu") : PyUnicode_FromFormat("cuda:%d", gpu);
}

static PyObject *get_nbytes(struct packed *self, void *Py_UNUSED(closure))
{
	return PyLong_FromSize_t(self->store->memory.size);
}

static PyGetSetDef attributes[] = {
	{ "device", (getter)get_device, NULL, "'cpu', or such as 'cuda:0'.", NULL },
	{ "nbytes", (getter)get_nbytes, NULL, "The size of the data.", NULL },
	{ 0 },
};

static PyMethodDef methods[] = {
	{ "__dlpack__", WITH_KEYWORDS(packed_dlpack), METH_VARARGS | METH_KEYWORDS, NULL },
	{ "__dlpack_device__", (PyCFunction)packed_dlpack_device, METH_NOARGS, NULL },
	{ 0 },
};

int packed_setup(PyObject *module)
{
	static PyType_Slot slots[] = {
		{ Py_tp_doc, "A row of packed bytes, for from_dlpack()." },
		{ Py_tp_dealloc, packed_dealloc },
		{ Py_tp_getset, attributes },
		{ Py_tp_methods, methods },
		{ Py_bf_getbuffer, packed_get_buffer },
		{ 0 },
	};
	static PyType_Spec spec = {
		.name = "gpudx.types.Packed",
		.basicsize = sizeof(struct packed),
		.flags = Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};

	packed_type = (PyTypeObject *)PyType_FromSpec(&spec);
	return packed_type ? PyModule_AddType(module, packed_type) : -1;
}
