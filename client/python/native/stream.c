/* gpudx._native.Stream: a receiver, called without the GIL. _stream.py checks the arguments. */
#include "client/python/native/native.h"

#include <gpudx/detail/sync.h>

#include "client/python/native/receiver.h"

/* Signal handlers, and other threads' calls, get their turn this often. */
#define SLICE_NS (GPUDX_SECOND / 40)

struct stream {
	PyObject head;
	struct receiver *receiver;
	unsigned generation;
	Py_buffer fed;
	PyObject *queues; /* a tuple of (url, port, why) */
};

static bool is_inherited(const struct stream *self)
{
	return self->generation != process_generation();
}

static PyObject *refuse_fork(void)
{
	return PyErr_Format(PyExc_RuntimeError,
			    "a stream does not survive fork(): open it in the child");
}

static bool read_urls(PyObject *urls, struct receiver_options *options)
{
	if (PyTuple_Size(urls) > RECEIVER_MAX_QUEUES) {
		PyErr_Format(PyExc_ValueError, "a stream takes at most %d URLs, not %zd",
			     RECEIVER_MAX_QUEUES, PyTuple_Size(urls));
		return false;
	}
	for (; options->count < PyTuple_Size(urls); options->count++)
		if (!PyArg_Parse(PyTuple_GetItem(urls, options->count), "y",
				 &options->urls[options->count]))
			return false;
	return true;
}

static bool read_packets(PyObject *packets, Py_buffer *view, struct receiver_options *options)
{
	if (packets == Py_None)
		return true;
	if (PyObject_GetBuffer(packets, view, PyBUF_STRIDES) < 0)
		return false;
	if (view->ndim != 2 || view->strides[0] < 0 ||
	    (view->shape[1] > 1 && view->strides[1] != view->itemsize)) {
		PyErr_SetString(
			PyExc_ValueError,
			"packets must be the rows of a two-dimensional array in C order, or "
			"lie back to back with packet_size given");
		return false;
	}
	options->fed.packets = view->buf;
	options->fed.count = view->shape[0];
	options->fed.size = view->shape[1] * view->itemsize;
	options->fed.stride = view->strides[0];
	return true;
}

static PyObject *describe_queues(struct receiver *receiver, unsigned count)
{
	autodecref PyObject *queues = PyTuple_New(count);

	for (unsigned i = 0; queues && i < count; i++) {
		struct gpudx_queue_info info = { .size = sizeof(info) };
		int r = receiver_get_info(receiver, i, &info);
		PyObject *queue;

		if (r < 0)
			return raise_status(r, gpudx_last_error());
		queue = Py_BuildValue("yiy", info.url, info.local.port, info.why);
		if (!queue || PyTuple_SetItem(queues, i, queue) < 0)
			return NULL;
	}
	return Py_XNewRef(queues);
}

static PyObject *stream_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	static char *names[] = {
		"urls",  "packets", "name",        "format",     "memory",     "convert",
		"steps", "window",  "deadline_ns", "pool_bytes", "ring_bytes", "slots",
		"flags", "idle_ns", "limit",       NULL,
	};
	struct receiver_options o = { .queue.size = sizeof(o.queue),
				      .stream.size = sizeof(o.stream) };
	autodecref PyObject *object = PyType_GenericAlloc(type, 0);
	struct stream *self = (struct stream *)object;
	PyObject *urls, *packets;
	PyThreadState *thread;
	int r;

	if (!self ||
	    !PyArg_ParseTupleAndKeywords(
		    args, keywords, "O!OzsIIIIKKKIIKK:open", names, &PyTuple_Type, &urls, &packets,
		    &o.name, &o.stream.format, &o.stream.memory, &o.stream.convert, &o.stream.steps,
		    &o.stream.window, &o.stream.deadline_ns, &o.stream.pool_bytes,
		    &o.queue.ring_bytes, &o.queue.slots, &o.queue.flags, &o.idle_ns, &o.limit) ||
	    !read_urls(urls, &o) || !read_packets(packets, &self->fed, &o))
		return NULL;
	o.queue.memory = o.stream.memory;
	self->generation = process_generation();
	if (!(self->receiver = receiver_new()))
		return PyErr_NoMemory();

	thread = PyEval_SaveThread();
	r = receiver_open(self->receiver, &o);
	PyEval_RestoreThread(thread);
	if (r < 0)
		return raise_status(r, gpudx_last_error());
	self->queues = describe_queues(self->receiver, o.count);
	return self->queues ? Py_NewRef(object) : NULL;
}

static void stream_dealloc(struct stream *self)
{
	PyTypeObject *type = Py_TYPE(&self->head);

	if (!is_inherited(self)) {
		PyThreadState *thread = PyEval_SaveThread();

		receiver_free(self->receiver);
		PyEval_RestoreThread(thread);
	}
	PyBuffer_Release(&self->fed);
	Py_XDECREF(self->queues);
	PyObject_Free(self);
	Py_DECREF(type);
}

static PyObject *stream_read(struct stream *self, PyObject *timeout)
{
	uint64_t left = timeout == Py_None ? UINT64_MAX : PyLong_AsUnsignedLongLong(timeout);

	if (PyErr_Occurred())
		return NULL;
	/* A signal handler may close the stream, or fork. */
	while (!is_inherited(self)) {
		PyThreadState *thread = PyEval_SaveThread();
		uint64_t start = gpudx_now(), spent;
		const struct gpudx_frame *frame;
		int r = receiver_next(self->receiver, &frame, MIN(left, SLICE_NS));

		PyEval_RestoreThread(thread);
		if (r >= 0)
			return frame_wrap(frame);
		if (r == -ENODATA)
			return none();
		if (r != -ETIMEDOUT)
			return raise_status(r, gpudx_last_error());
		if (PyErr_CheckSignals() < 0)
			return NULL;
		spent = gpudx_now() - start;
		if (spent >= left)
			return raise_status(r, "no frame came in time");
		left -= spent;
	}
	return refuse_fork();
}

/* clang-format off */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define COUNTER(part, name) { #name, offsetof(struct receiver_stats, part.name) }
/* clang-format on */

static const struct {
	const char *name;
	size_t offset;
} counters[] = {
	COUNTER(stream, packets),
	COUNTER(stream, bytes),
	COUNTER(stream, placed),
	COUNTER(stream, duplicate),
	COUNTER(stream, late),
	COUNTER(stream, ignored),
	COUNTER(stream, malformed),
	COUNTER(stream, frames),
	COUNTER(stream, missing),
	COUNTER(stream, restarts),
	COUNTER(stream, unknown_channel),
	COUNTER(stream, wild),
	COUNTER(queues, dropped),
	COUNTER(queues, dropped_ring_full),
	COUNTER(queues, dropped_kernel),
	COUNTER(queues, dropped_too_large),
	COUNTER(queues, dropped_truncated),
	COUNTER(queues, dropped_fragments),
	COUNTER(queues, dropped_malformed),
};

static PyObject *stream_stats(struct stream *self, PyObject *Py_UNUSED(args))
{
	autodecref PyObject *fields = NULL;
	struct receiver_stats stats;
	PyThreadState *thread;

	if (is_inherited(self))
		return refuse_fork();
	thread = PyEval_SaveThread();
	receiver_get_stats(self->receiver, &stats);
	PyEval_RestoreThread(thread);

	fields = Py_BuildValue("{sIssss}", "window", stats.stream.window, "format", stats.format,
			       "memory", stats.stream.memory == GPUDX_MEMORY_GPU ? "gpu" : "host");
	for (size_t i = 0; fields && i < ARRAY_SIZE(counters); i++) {
		const uint64_t *counter = (const uint64_t *)((char *)&stats + counters[i].offset);
		autodecref PyObject *value = PyLong_FromUnsignedLongLong(*counter);

		if (!value || PyDict_SetItemString(fields, counters[i].name, value) < 0)
			return NULL;
	}
	return Py_XNewRef(fields);
}

static PyObject *stream_queues(struct stream *self, PyObject *Py_UNUSED(args))
{
	return Py_NewRef(self->queues);
}

/* In the child of a fork it does nothing: the stream is still the parent's. */
static PyObject *stream_close(struct stream *self, PyObject *Py_UNUSED(args))
{
	if (!is_inherited(self)) {
		PyThreadState *thread = PyEval_SaveThread();

		receiver_close(self->receiver);
		PyEval_RestoreThread(thread);
		PyBuffer_Release(&self->fed);
	}
	return none();
}

int stream_setup(PyObject *module)
{
	static PyMethodDef methods[] = {
		{ "read", (PyCFunction)stream_read, METH_O, NULL },
		{ "stats", (PyCFunction)stream_stats, METH_NOARGS, NULL },
		{ "queues", (PyCFunction)stream_queues, METH_NOARGS, NULL },
		{ "close", (PyCFunction)stream_close, METH_NOARGS, NULL },
		{ 0 },
	};
	static PyType_Slot slots[] = {
		{ Py_tp_new, stream_new },
		{ Py_tp_dealloc, stream_dealloc },
		{ Py_tp_methods, methods },
		{ 0 },
	};
	static PyType_Spec spec = {
		.name = "gpudx._native.Stream",
		.basicsize = sizeof(struct stream),
		.flags = Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};
	autodecref PyObject *type = PyType_FromSpec(&spec);

	return type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
}
