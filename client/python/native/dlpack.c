/* Capsules for from_dlpack(). They hold no Python object, so their deleters need no GIL. */
#include "client/python/native/dlpack.h"

#include "client/python/native/memory.h"

struct export
{
	union {
		struct dl_legacy legacy;
		struct dl_versioned versioned;
	};
	struct dl_owner owner;
	size_t bytes;
	int64_t extents[]; /* the shape, then the strides */
};

struct request {
	bool versioned, copy;
	struct dl_device device;
};

static void export_free(struct export *export)
{
	export->owner.drop(export->owner.context);
	free(export);
}

static void delete_legacy(struct dl_legacy *self)
{
	export_free(self->context);
}

static void delete_versioned(struct dl_versioned *self)
{
	export_free(self->context);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void destroy_capsule(PyObject *capsule)
{
	const char *name = PyCapsule_GetName(capsule);

	if (name && (strcmp(name, DL_LEGACY_NAME) == 0 || strcmp(name, DL_VERSIONED_NAME) == 0))
		export_free(PyCapsule_GetPointer(capsule, name));
}

static bool refuse(PyObject *type, const char *message)
{
	PyErr_SetString(type, message);
	return false;
}

static bool read_pair(PyObject *pair, int *first, int *second)
{
	if (pair == Py_None)
		return true;
	if (!PyTuple_Check(pair) || PyTuple_Size(pair) != 2)
		return refuse(PyExc_TypeError, "max_version and dl_device are pairs of integers");
	return PyArg_ParseTuple(pair, "ii", first, second);
}

static bool read_request(PyObject *args, PyObject *keywords, struct dl_device here,
			 struct request *ret)
{
	static char *names[] = { "stream", "max_version", "dl_device", "copy", NULL };
	PyObject *stream = Py_None, *version = Py_None, *device = Py_None, *copy = Py_None;
	struct dl_device there = here;
	int major = 0, minor = 0;
	bool moves;

	if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$OOOO:__dlpack__", names, &stream,
					 &version, &device, &copy) ||
	    !read_pair(version, &major, &minor) || !read_pair(device, &there.type, &there.id))
		return false;
	/* The data is finished, so no consumer's stream has anything to wait for. */
	if (stream != Py_None && !PyLong_Check(stream))
		return refuse(PyExc_TypeError, "stream is an integer or None");
	if (copy != Py_None && !PyBool_Check(copy))
		return refuse(PyExc_TypeError, "copy is True, False or None");

	moves = there.type != here.type || (here.type != DL_CPU && there.id != here.id);
	if (moves && copy == Py_False)
		return refuse(PyExc_BufferError, "the data is on another device, and copy=False");
	*ret = (struct request){ major >= 1, moves || copy == Py_True, there };
	if (ret->copy && there.type != DL_CPU)
		return refuse(PyExc_BufferError, "gpudx copies only to the host: take the tensor "
						 "as it is, then clone or move it");
	return true;
}

static int copy_from_gpu(void *to, const struct dl_tensor *from, size_t bytes, struct error *error)
{
	int r = context_enter(from->device.id, error);

	if (r < 0)
		return r;
	r = CUDA_CALL(error, cuMemcpyDtoHAsync, to, (uintptr_t)from->data, bytes, NULL);
	if (r == 0)
		r = CUDA_CALL(error, cuStreamSynchronize, NULL);
	context_leave();
	return r;
}

static void *copy_to_host(const struct dl_tensor *tensor, size_t bytes)
{
	void *copy = aligned_alloc(256, round_up(bytes + 1, 256));
	PyThreadState *thread;
	struct error error;
	int r = 0;

	if (!copy)
		return PyErr_NoMemory();
	thread = PyEval_SaveThread();
	if (tensor->device.type == DL_CPU)
		memcpy(copy, tensor->data, bytes);
	else
		r = copy_from_gpu(copy, tensor, bytes, &error);
	PyEval_RestoreThread(thread);
	if (r == 0)
		return copy;
	free(copy);
	return raise_status(r, error.message);
}

/* Points the tensor at a shape and strides that live as long as the export. */
static struct export *export_new(struct dl_tensor *tensor)
{
	struct export *export = malloc(sizeof(*export) + 2 * sizeof(int64_t) * tensor->axes);
	int64_t elements = 1, *strides;

	if (!export)
		return NULL;
	strides = export->extents + tensor->axes;
	for (int axis = tensor->axes - 1; axis >= 0; axis--) {
		export->extents[axis] = tensor->shape[axis];
		strides[axis] = elements;
		elements *= tensor->shape[axis];
	}
	export->bytes = (size_t)elements * (tensor->type.bits / 8);
	tensor->shape = export->extents;
	tensor->strides = strides;
	return export;
}

PyObject *dlpack_export(const struct dl_tensor *tensor, struct dl_owner owner, PyObject *args,
			PyObject *keywords)
{
	struct dl_tensor given = *tensor;
	struct request request;
	struct export *export;
	PyObject *capsule;

	if (!read_request(args, keywords, tensor->device, &request))
		return NULL;
	if (!(export = export_new(&given)))
		return PyErr_NoMemory();
	if (!request.copy) {
		owner.hold(owner.context);
		export->owner = owner;
	} else if ((given.data = copy_to_host(tensor, export->bytes))) {
		given.device = request.device;
		export->owner = (struct dl_owner){ .drop = free, .context = given.data };
	} else {
		free(export);
		return NULL;
	}

	if (request.versioned)
		export->versioned = (struct dl_versioned){
			.major = 1,
			.context = export,
			.deleter = delete_versioned,
			.flags = request.copy ? DL_IS_COPIED : 0,
			.tensor = given,
		};
	else
		export->legacy = (struct dl_legacy){ given, export, delete_legacy };
	capsule = PyCapsule_New(export, request.versioned ? DL_VERSIONED_NAME : DL_LEGACY_NAME,
				destroy_capsule);
	if (!capsule)
		export_free(export);
	return capsule;
}
