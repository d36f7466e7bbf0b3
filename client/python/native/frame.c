/* gpudx.Frame: a frame on loan, seen through DLPack and the buffer protocol. */
#include "client/python/native/dlpack.h"

#include <stdatomic.h>

/* Shared by Frames and tensors. It is no Python object, as tensors may outlive Python. */
struct loan {
	atomic_uint holders;
	unsigned generation;
	const struct gpudx_frame *frame;
};

struct element {
	const char *dtype;
	const char *format; /* of the struct module */
	uint8_t code, bytes;
};

struct frame {
	PyObject head;
	struct loan *loan;
	/* A copy, since a fork's child cannot trust the library's, and as_bytes() changes it. */
	struct gpudx_frame about;
	const struct element *element;
	Py_ssize_t strides[GPUDX_FRAME_MAX_AXES];
};

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "a buffer shares the frame's shape");

static const struct element elements[] = {
	{ "|u1", "B", DL_UINT, 1 },        { "|i1", "b", DL_INT, 1 },
	{ "<f2", "e", DL_FLOAT, 2 },       { "<f4", "f", DL_FLOAT, 4 },
	{ "<V2", NULL, DL_BFLOAT, 2 },     { "<c8", "Zf", DL_COMPLEX, 8 },
	{ "<i2", "h", DL_INT, 2 },         { ">i2", ">h", DL_INT, 2 },
	{ "<u2", "H", DL_UINT, 2 },        { ">u2", ">H", DL_UINT, 2 },
	{ "<i4", "i", DL_INT, 4 },         { ">i4", ">i", DL_INT, 4 },
	{ "<u4", "I", DL_UINT, 4 },        { ">u4", ">I", DL_UINT, 4 },
	{ "<i8", "q", DL_INT, 8 },         { ">i8", ">q", DL_INT, 8 },
	{ "<u8", "Q", DL_UINT, 8 },        { ">u8", ">Q", DL_UINT, 8 },
	{ ">f2", ">e", DL_FLOAT, 2 },      { ">f4", ">f", DL_FLOAT, 4 },
	{ "<f8", "d", DL_FLOAT, 8 },       { ">f8", ">d", DL_FLOAT, 8 },
	{ ">c8", ">Zf", DL_COMPLEX, 8 },   { "<c16", "Zd", DL_COMPLEX, 16 },
	{ ">c16", ">Zd", DL_COMPLEX, 16 }, { "|b1", "?", DL_BOOL, 1 },
};

static PyTypeObject *frame_type;

static void give_back(const struct gpudx_frame *frame)
{
	/*
	 * A tensor is freed as soon as its last kernel is queued, on a stream that we cannot know.
	 */
	if (frame->flags & GPUDX_FRAME_ON_GPU)
		gpudx_frame_release_after(frame, NULL);
	else
		gpudx_frame_release(frame);
}

static void loan_hold(void *context)
{
	struct loan *loan = context;

	atomic_fetch_add(&loan->holders, 1);
}

static void loan_drop(void *context)
{
	struct loan *loan = context;

	if (atomic_fetch_sub(&loan->holders, 1) > 1)
		return;
	if (loan->generation == process_generation())
		give_back(loan->frame);
	free(loan);
}

static const struct element *find_element(const char *dtype)
{
	for (size_t i = 0; i < ARRAY_SIZE(elements); i++)
		if (strcmp(elements[i].dtype, dtype) == 0)
			return &elements[i];
	PyErr_Format(PyExc_ValueError, "Python cannot take frames of type '%s'", dtype);
	return NULL;
}

static PyObject *frame_new(struct loan *loan, const struct gpudx_frame *about)
{
	const struct element *element = find_element(about->dtype);
	struct frame *self = element ? PyObject_New(struct frame, frame_type) : NULL;
	Py_ssize_t stride;

	if (!self)
		return NULL;
	loan_hold(loan);
	self->loan = loan;
	self->about = *about;
	self->element = element;
	stride = element->bytes;
	for (unsigned axis = about->axes; axis-- > 0; stride *= about->shape[axis])
		self->strides[axis] = stride;
	return &self->head;
}

PyObject *frame_wrap(const struct gpudx_frame *frame)
{
	struct loan *loan = malloc(sizeof(*loan));
	PyObject *self;

	if (!loan) {
		give_back(frame);
		return PyErr_NoMemory();
	}
	*loan = (struct loan){ 1, process_generation(), frame };
	self = frame_new(loan, frame);
	loan_drop(loan);
	return self;
}

static void frame_dealloc(struct frame *self)
{
	loan_drop(self->loan);
	PyObject_Free(self);
	Py_DECREF(frame_type);
}

static bool on_gpu(const struct frame *self)
{
	return self->about.flags & GPUDX_FRAME_ON_GPU;
}

static bool check_process(const struct frame *self)
{
	if (self->loan->generation == process_generation())
		return true;
	PyErr_SetString(PyExc_RuntimeError, "a frame does not survive fork(): copy it first");
	return false;
}

static struct dl_device device_of(const struct frame *self)
{
	return on_gpu(self) ? (struct dl_device){ DL_CUDA, self->about.device }
			    : (struct dl_device){ DL_CPU, 0 };
}

static PyObject *frame_dlpack(struct frame *self, PyObject *args, PyObject *keywords)
{
	const struct element *element = self->element;
	struct dl_tensor tensor = {
		.data = self->about.data,
		.device = device_of(self),
		.axes = self->about.axes,
		.type = { element->code, element->bytes * 8, 1 },
		.shape = self->about.shape,
	};

	if (!check_process(self))
		return NULL;
	if (element->dtype[0] == '>')
		return PyErr_Format(PyExc_BufferError,
				    "DLPack cannot describe big-endian samples ('%s'): open the "
				    "stream with convert=, or use %sframe.as_bytes()",
				    element->dtype, on_gpu(self) ? "" : "numpy.asarray(frame) or ");
	return dlpack_export(&tensor, (struct dl_owner){ loan_hold, loan_drop, self->loan }, args,
			     keywords);
}

static PyObject *frame_dlpack_device(struct frame *self, PyObject *Py_UNUSED(args))
{
	struct dl_device device = device_of(self);

	return Py_BuildValue("ii", device.type, device.id);
}

static const char *why_no_buffer(const struct frame *self, int flags)
{
	if (on_gpu(self))
		return "this frame is on the GPU: use torch.from_dlpack(frame) or "
		       "cupy.from_dlpack(frame), or open the stream with memory=\"host\"";
	if (!self->element->format)
		return "NumPy and buffers have no bfloat16: use torch.from_dlpack(frame) or "
		       "frame.as_bytes()";
	if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && self->about.axes > 1)
		return "a frame is in C order";
	return NULL;
}

static int frame_get_buffer(struct frame *self, Py_buffer *view, int flags)
{
	const char *why = why_no_buffer(self, flags);

	view->obj = NULL;
	if (why)
		PyErr_SetString(PyExc_BufferError, why);
	if (why || !check_process(self))
		return -1;
	*view = (Py_buffer){
		.obj = Py_NewRef(&self->head),
		.buf = self->about.data,
		.len = self->about.bytes,
		.itemsize = self->element->bytes,
		.format = flags & PyBUF_FORMAT ? (char *)self->element->format : NULL,
		.ndim = flags & PyBUF_ND ? self->about.axes : 1,
		.shape = flags & PyBUF_ND ? (Py_ssize_t *)self->about.shape : NULL,
		.strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES ? self->strides : NULL,
	};
	return 0;
}

/* NumPy swallows a buffer's error and would make an array of one object. This says why instead. */
static PyObject *frame_array(PyObject *self, PyObject *args, PyObject *keywords)
{
	static char *names[] = { "dtype", "copy", NULL };
	PyObject *dtype = Py_None, *copy = Py_None;
	autodecref PyObject *view = NULL;
	autodecref PyObject *numpy = NULL;

	if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO:__array__", names, &dtype, &copy) ||
	    !(view = PyMemoryView_FromObject(self)) || !(numpy = PyImport_ImportModule("numpy")))
		return NULL;
	return PyObject_CallMethod(numpy, copy == Py_True ? "array" : "asarray", "OO", view, dtype);
}

static PyObject *frame_as_bytes(struct frame *self, PyObject *Py_UNUSED(args))
{
	struct gpudx_frame about = self->about;

	about.dtype = "|u1";
	about.axes = 1;
	about.shape[0] = about.bytes;
	return frame_new(self->loan, &about);
}

static PyObject *get_shape(struct frame *self, void *Py_UNUSED(closure))
{
	autodecref PyObject *shape = PyTuple_New(self->about.axes);

	for (unsigned axis = 0; shape && axis < self->about.axes; axis++) {
		PyObject *extent = PyLong_FromLongLong(self->about.shape[axis]);

		if (!extent || PyTuple_SetItem(shape, axis, extent) < 0)
			return NULL;
	}
	return Py_XNewRef(shape);
}

static PyObject *get_dtype(struct frame *self, void *Py_UNUSED(closure))
{
	return PyUnicode_FromString(self->element->format ? self->element->dtype : "bfloat16");
}

static PyObject *get_device(struct frame *self, void *Py_UNUSED(closure))
{
	return on_gpu(self) ? PyUnicode_FromFormat("cuda:%d", self->about.device)
			    : PyUnicode_FromString("cpu");
}

static PyObject *get_flag(struct frame *self, void *flag)
{
	return PyBool_FromLong((self->about.flags & (uintptr_t)flag) != 0);
}

/* A memoryview of a copy, so that keeping it does not keep the frame. It consumes `shape`. */
static PyObject *copy_table(const struct frame *self, const void *table, size_t bytes,
			    const char *format, PyObject *shape)
{
	autodecref PyObject *extents = shape;
	autodecref PyObject *copy = NULL;
	autodecref PyObject *view = NULL;

	if (!extents || !check_process(self) ||
	    !(copy = PyBytes_FromStringAndSize(table, (Py_ssize_t)bytes)) ||
	    !(view = PyMemoryView_FromObject(copy)))
		return NULL;
	return PyObject_CallMethod(view, "cast", "sO", format, extents);
}

static PyObject *copy_parts(const struct frame *self, const void *table, size_t item,
			    const char *format)
{
	const struct gpudx_frame *f = &self->about;

	if (!table)
		return none();
	return copy_table(self, table, item * f->channels * f->steps * f->parts, format,
			  Py_BuildValue("III", f->channels, f->steps, f->parts));
}

static PyObject *get_mask(struct frame *self, void *Py_UNUSED(closure))
{
	return copy_parts(self, self->about.mask, 1, "?");
}

static PyObject *get_part_sizes(struct frame *self, void *Py_UNUSED(closure))
{
	return copy_parts(self, self->about.part_sizes, sizeof(uint32_t), "I");
}

static PyObject *get_channel_ids(struct frame *self, void *Py_UNUSED(closure))
{
	const struct gpudx_frame *f = &self->about;
	autodecref PyObject *ids = copy_table(self, f->channel_ids, sizeof(uint32_t) * f->channels,
					      "I", Py_BuildValue("(I)", f->channels));

	return ids ? PySequence_Tuple(ids) : NULL;
}

static PyObject *frame_repr(struct frame *self)
{
	autodecref PyObject *shape = get_shape(self, NULL);
	autodecref PyObject *dtype = shape ? get_dtype(self, NULL) : NULL;
	autodecref PyObject *device = dtype ? get_device(self, NULL) : NULL;

	if (!device)
		return NULL;
	return PyUnicode_FromFormat("<gpudx.Frame %R %R on %U, step %llu, %s>", shape, dtype,
				    device, (unsigned long long)self->about.step,
				    self->about.flags & GPUDX_FRAME_WHOLE ? "whole" : "with holes");
}

static PyObject *get_u32(struct frame *self, void *offset)
{
	return PyLong_FromUnsignedLong(*(uint32_t *)((char *)&self->about + (size_t)offset));
}

static PyObject *get_u64(struct frame *self, void *offset)
{
	return PyLong_FromUnsignedLongLong(*(uint64_t *)((char *)&self->about + (size_t)offset));
}

#define FIELD(name) ((void *)offsetof(struct gpudx_frame, name))

static PyGetSetDef attributes[] = {
	{ "shape", (getter)get_shape, NULL, "Channel, time, and what the format adds.", NULL },
	{ "dtype", (getter)get_dtype, NULL, "As NumPy writes it, or 'bfloat16'.", NULL },
	{ "device", (getter)get_device, NULL, "'cpu', or such as 'cuda:0'.", NULL },
	{ "nbytes", (getter)get_u64, NULL, "The size of the data.", FIELD(bytes) },
	{ "mask", (getter)get_mask, NULL, "What arrived, by channel, step and part.", NULL },
	{ "part_sizes", (getter)get_part_sizes, NULL, "RTP: each packet's payload bytes.", NULL },
	{ "channel_ids", (getter)get_channel_ids, NULL, "Each channel's number.", NULL },
	{ "begin", (getter)get_u32, NULL, "The first step that the stream ran over.",
	  FIELD(begin) },
	{ "end", (getter)get_u32, NULL, "One past the last such step.", FIELD(end) },
	{ "step", (getter)get_u64, NULL, "The frame's start, from the stream's.", FIELD(step) },
	{ "lost_steps", (getter)get_u64, NULL, "Steps before `begin` that are in no frame.",
	  FIELD(lost_steps) },
	{ "timestamp", (getter)get_u64, NULL, "The frame's start on the format's clock.",
	  FIELD(timestamp) },
	{ "time_ns", (getter)get_u64, NULL, "The same since 1970, or 0.", FIELD(time_ns) },
	{ "whole", (getter)get_flag, NULL, "Nothing between `begin` and `end` is missing.",
	  (void *)GPUDX_FRAME_WHOLE },
	{ "restart", (getter)get_flag, NULL, "The sender started over, and so does `step`.",
	  (void *)GPUDX_FRAME_RESTART },
	{ "marked", (getter)get_flag, NULL, "RTP: a packet had the marker bit.",
	  (void *)GPUDX_FRAME_MARKED },
	{ 0 },
};

static PyMethodDef methods[] = {
	{ "__dlpack__", WITH_KEYWORDS(frame_dlpack), METH_VARARGS | METH_KEYWORDS, NULL },
	{ "__dlpack_device__", (PyCFunction)frame_dlpack_device, METH_NOARGS, NULL },
	{ "__array__", WITH_KEYWORDS(frame_array), METH_VARARGS | METH_KEYWORDS, NULL },
	{ "as_bytes", (PyCFunction)frame_as_bytes, METH_NOARGS,
	  "The same frame, with no copy, as one row of bytes." },
	{ 0 },
};

int frame_setup(PyObject *module)
{
	static PyType_Slot slots[] = {
		{ Py_tp_doc,
		  "An array of samples, for from_dlpack(). What did not arrive is zero." },
		{ Py_tp_dealloc, frame_dealloc },
		{ Py_tp_repr, frame_repr },
		{ Py_tp_getset, attributes },
		{ Py_tp_methods, methods },
		{ Py_bf_getbuffer, frame_get_buffer },
		{ 0 },
	};
	static PyType_Spec spec = {
		.name = "gpudx.Frame",
		.basicsize = sizeof(struct frame),
		.flags = Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};

	frame_type = (PyTypeObject *)PyType_FromSpec(&spec);
	return frame_type ? PyModule_AddType(module, frame_type) : -1;
}
