/* gpudx._native.Type: a gpudx_type, called without the GIL. types.py checks the arguments. */
#include "client/python/native/memory.h"

#include <gpudx/types.h>

#define MAX_LISTS 4

struct type {
	PyObject head;
	struct gpudx_type *type;
	unsigned generation;
};

/* A constructor's arguments, each kind in the order that Python gives them. */
struct arguments {
	const char *constructor;
	struct gpudx_type **types;
	long long numbers[3];
	const int64_t *lists[MAX_LISTS];
	int64_t count;
};

struct move {
	struct gpudx_type *type;
	struct memory buffer, packed;
	long long count, origin, offset;
	unsigned long long stream;
	int unpack, has_stream;
	bool wait;
};

PyObject *raise_type_status(int status, const char *message)
{
	if (status == -EOVERFLOW || status == -ENOMEM)
		return PyErr_Format(status == -ENOMEM ? PyExc_MemoryError : PyExc_OverflowError,
				    "%s", message);
	return raise_status(status == -ERANGE || status == -E2BIG ? -EINVAL : status, message);
}

static int construct_darray(const struct arguments *a, int axes, struct gpudx_type **ret)
{
	enum gpudx_distribution distribs[GPUDX_TYPE_MAX_AXES + 1] = { 0 };

	for (int i = 0; i < MIN(axes, GPUDX_TYPE_MAX_AXES + 1); i++)
		distribs[i] = (enum gpudx_distribution)a->lists[1][i];
	return gpudx_type_darray(a->numbers[0], a->numbers[1], axes, a->lists[0], distribs,
				 a->lists[2], a->lists[3], (enum gpudx_order)a->numbers[2],
				 a->types[0], ret);
}

static bool is(const struct arguments *a, const char *constructor)
{
	return strcmp(a->constructor, constructor) == 0;
}

static int construct(const struct arguments *a, struct gpudx_type **ret)
{
	const int64_t *const *lists = a->lists;
	const long long *n = a->numbers;
	struct gpudx_type *of = a->types[0];
	int axes = (int)MIN(a->count, INT_MAX);

	if (is(a, "primitive")) {
		*ret = gpudx_type_primitive((unsigned)n[0], (unsigned)n[1]);
		return *ret ? 0 : -EINVAL;
	}
	if (is(a, "contiguous"))
		return gpudx_type_contiguous(n[0], of, ret);
	if (is(a, "vector"))
		return gpudx_type_vector(n[0], n[1], n[2], of, ret);
	if (is(a, "hvector"))
		return gpudx_type_hvector(n[0], n[1], n[2], of, ret);
	if (is(a, "indexed"))
		return gpudx_type_indexed(a->count, lists[0], lists[1], of, ret);
	if (is(a, "hindexed"))
		return gpudx_type_hindexed(a->count, lists[0], lists[1], of, ret);
	if (is(a, "indexed_block"))
		return gpudx_type_indexed_block(a->count, n[0], lists[0], of, ret);
	if (is(a, "hindexed_block"))
		return gpudx_type_hindexed_block(a->count, n[0], lists[0], of, ret);
	if (is(a, "struct"))
		return gpudx_type_struct(a->count, lists[0], lists[1], a->types, ret);
	if (is(a, "resized"))
		return gpudx_type_resized(of, n[0], n[1], ret);
	if (is(a, "subarray"))
		return gpudx_type_subarray(axes, lists[0], lists[1], lists[2],
					   (enum gpudx_order)n[0], of, ret);
	if (is(a, "darray"))
		return construct_darray(a, axes, ret);
	return gpudx_type_dup(of, ret);
}

static bool read_lists(PyObject *lists, struct arguments *a)
{
	for (Py_ssize_t i = 0; i < MIN(PyTuple_Size(lists), MAX_LISTS); i++) {
		Py_ssize_t size;
		char *bytes;

		if (PyBytes_AsStringAndSize(PyTuple_GetItem(lists, i), &bytes, &size) < 0)
			return false;
		a->lists[i] = (const int64_t *)bytes;
		a->count = size / (Py_ssize_t)sizeof(int64_t);
	}
	return true;
}

static PyObject *type_new(PyTypeObject *class, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	autodecref PyObject *object = PyType_GenericAlloc(class, 0);
	autofree struct gpudx_type **handles = NULL;
	struct type *self = (struct type *)object;
	PyObject *types, *numbers, *lists;
	struct arguments a = { 0 };
	PyThreadState *thread;
	int r;

	if (!self ||
	    !PyArg_ParseTuple(args, "sO!O!O!", &a.constructor, &PyTuple_Type, &types, &PyTuple_Type,
			      &numbers, &PyTuple_Type, &lists) ||
	    !PyArg_ParseTuple(numbers, "|LLL", &a.numbers[0], &a.numbers[1], &a.numbers[2]) ||
	    !read_lists(lists, &a))
		return NULL;
	a.types = handles = calloc((size_t)PyTuple_Size(types) + 1, sizeof(struct gpudx_type *));
	if (!handles)
		return PyErr_NoMemory();
	for (Py_ssize_t i = 0; i < PyTuple_Size(types); i++)
		handles[i] = ((struct type *)PyTuple_GetItem(types, i))->type;

	self->generation = process_generation();
	thread = PyEval_SaveThread();
	r = construct(&a, &self->type);
	PyEval_RestoreThread(thread);
	return r < 0 ? raise_type_status(r, gpudx_last_error()) : Py_NewRef(object);
}

static void type_dealloc(struct type *self)
{
	PyTypeObject *class = Py_TYPE(&self->head);

	/* It may hold GPU memory, which a fork's child must leave alone. */
	if (self->generation == process_generation()) {
		PyThreadState *thread = PyEval_SaveThread();

		gpudx_type_free(self->type);
		PyEval_RestoreThread(thread);
	}
	PyObject_Free(self);
	Py_DECREF(class);
}

struct gpudx_type *type_unwrap(PyObject *type)
{
	return ((struct type *)type)->type;
}

static PyObject *type_bounds(struct type *self, PyObject *Py_UNUSED(args))
{
	struct gpudx_bounds b = gpudx_type_bounds(self->type);

	return Py_BuildValue("LLLLL", (long long)b.size, (long long)b.lb, (long long)b.extent,
			     (long long)b.true_lb, (long long)b.true_extent);
}

static int call_library(const struct move *m, enum gpudx_memory memory, struct error *error)
{
	struct gpudx_view view = { m->type, m->count, m->buffer.data, m->buffer.size, m->origin };
	void *stream = (void *)(uintptr_t)m->stream;
	int r = gpudx_type_commit(m->type, memory);

	if (r >= 0 && m->unpack)
		r = gpudx_unpack(&view, (uint64_t)m->offset, m->packed.data, m->packed.size,
				 stream);
	else if (r >= 0)
		r = gpudx_pack(&view, (uint64_t)m->offset, m->packed.data, m->packed.size, stream);
	return r < 0 ? fail(error, -r, "%s", gpudx_last_error()) : 0;
}

static int move_on_gpu(const struct move *m, int gpu, struct error *error)
{
	int r = context_enter(gpu, error);

	if (r < 0)
		return r;
	r = call_library(m, GPUDX_MEMORY_GPU, error);
	if (r == 0 && m->wait)
		r = CUDA_CALL(error, cuStreamSynchronize, NULL);
	context_leave();
	return r;
}

/* Raises if it returns false. */
static bool run(const struct move *m)
{
	/* A type that is committed for the host alone would not follow the stream. */
	enum gpudx_memory on_host = m->has_stream ? GPUDX_MEMORY_AUTO : GPUDX_MEMORY_HOST;
	int gpu = MAX(m->buffer.gpu, m->packed.gpu), r;
	PyThreadState *thread = PyEval_SaveThread();
	struct error error;

	if (m->offset < 0)
		r = fail(&error, EINVAL, "the offset, %lld, is negative", m->offset);
	else if (m->buffer.gpu != m->packed.gpu && MIN(m->buffer.gpu, m->packed.gpu) != NO_GPU)
		r = fail(&error, EINVAL, "buffer is on GPU %d, but packed on GPU %d", m->buffer.gpu,
			 m->packed.gpu);
	else if (gpu == NO_GPU)
		r = call_library(m, on_host, &error);
	else
		r = move_on_gpu(m, gpu, &error);
	PyEval_RestoreThread(thread);
	if (r < 0)
		raise_type_status(r, error.message);
	return r == 0;
}

static PyObject *type_move(struct type *self, PyObject *args)
{
	struct move m = { .type = self->type };
	PyObject *packed, *buffer;

	if (!PyArg_ParseTuple(args, "pOOLLLKp", &m.unpack, &packed, &buffer, &m.count, &m.origin,
			      &m.offset, &m.stream, &m.has_stream) ||
	    !memory_borrow(packed, "packed", !m.unpack, &m.packed) ||
	    !memory_borrow(buffer, "buffer", m.unpack, &m.buffer))
		return NULL;
	m.wait = !m.has_stream;
	return run(&m) ? none() : NULL;
}

static PyObject *type_pack(struct type *self, PyObject *args)
{
	struct move m = { .type = self->type, .packed.gpu = NO_GPU };
	autodecref PyObject *packed = NULL;
	PyObject *buffer;

	/* Moving nothing checks the view, before memory is taken for a size that may be absurd. */
	if (!PyArg_ParseTuple(args, "OLL", &buffer, &m.count, &m.origin) ||
	    !memory_borrow(buffer, "buffer", false, &m.buffer) || !run(&m))
		return NULL;
	m.packed.size = (size_t)gpudx_type_bounds(m.type).size * (size_t)m.count;
	m.packed.gpu = m.buffer.gpu;
	m.wait = true;
	if (!PyMemoryView_Check(buffer))
		packed = packed_new(&m.packed);
	else if ((packed = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)m.packed.size)))
		m.packed.data = PyBytes_AsString(packed);
	else
		PyErr_Format(PyExc_MemoryError, "cannot allocate %zu bytes", m.packed.size);
	return packed && run(&m) ? Py_NewRef(packed) : NULL;
}

static PyMethodDef methods[] = {
	{ "bounds", (PyCFunction)type_bounds, METH_NOARGS, NULL },
	{ "move", (PyCFunction)type_move, METH_VARARGS, NULL },
	{ "pack", (PyCFunction)type_pack, METH_VARARGS, NULL },
	{ 0 },
};

int type_setup(PyObject *module)
{
	static PyType_Slot slots[] = {
		{ Py_tp_new, type_new },
		{ Py_tp_dealloc, type_dealloc },
		{ Py_tp_methods, methods },
		{ 0 },
	};
	static PyType_Spec spec = {
		.name = "gpudx._native.Type",
		.basicsize = sizeof(struct type),
		.flags = Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};
	autodecref PyObject *class = PyType_FromSpec(&spec);

	return class ? PyModule_AddType(module, (PyTypeObject *)class) : -1;
}
