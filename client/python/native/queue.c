/* gpudx._native.Queue: an RMA queue and its courier, called without the GIL. rma.py checks the
 * arguments. */
#include "client/python/native/region.h"

#include <gpudx/typed.h>

struct queue {
	PyObject head;
	struct home *home; /* NULL once closed */
	struct gpudx_queue *q;
	struct gpudx_courier *courier; /* made at first use, under rma.py's lock */
	PyObject *regions; /* a dict, which keeps them for as long as a call may use them */
	size_t window;
	unsigned calls; /* in other threads; the last one out closes the queue, if that was asked */
	bool is_closing;
};

/* A call's arguments and results, in the order that the library takes them. */
struct call {
	const char *name;
	unsigned long long n[5];
	struct gpudx_blob blob;
	struct gpudx_how how;
	struct gpudx_message *messages;
	size_t send_count, receive_count;
	long long results[2];
};

static void shut(struct queue *self)
{
	struct home *home = self->home;
	PyThreadState *thread;

	if (!home)
		return;
	self->home = NULL;
	thread = PyEval_SaveThread();
	if (home->generation == process_generation()) {
		home_await_gpu(home);
		gpudx_courier_destroy(self->courier);
		gpudx_queue_close(self->q);
	}
	home_drop(home);
	PyEval_RestoreThread(thread);
	PyDict_Clear(self->regions);
	Py_CLEAR(self->regions);
}

/* Raises if it returns false. */
static bool enter(struct queue *self)
{
	if (self->is_closing)
		PyErr_SetString(PyExc_ValueError, "the queue is closed");
	else if (self->home->generation != process_generation())
		PyErr_SetString(PyExc_RuntimeError,
				"a queue does not survive fork(): open another");
	else
		return ++self->calls;
	return false;
}

static PyObject *leave(struct queue *self, PyObject *result)
{
	if (--self->calls == 0 && self->is_closing)
		shut(self);
	return result;
}

static int open_queue(struct queue *self, const char *name, const char *url,
		      const struct gpudx_rma_options *options)
{
	struct gpudx_queue_info info = { .size = sizeof(info) };
	struct home *home = self->home;
	struct cuda_context *context;
	struct error error;
	int r;

	if ((r = gpudx_connect(name, &home->tenant)) < 0 ||
	    (r = gpudx_rma_open(home->tenant, url, options, &self->q)) < 0 ||
	    (r = gpudx_queue_get_info(self->q, &info)) < 0)
		return r;
	/* The library took the GPU of this thread's context, or else the first. */
	if (info.memory != GPUDX_MEMORY_GPU)
		return 0;
	if (cuda_load(&error) < 0 || cuda.cuCtxGetCurrent(&context) || !context ||
	    cuda.cuCtxGetDevice(&home->gpu))
		home->gpu = 0;
	return 0;
}

static PyObject *queue_new(PyTypeObject *class, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	autodecref PyObject *object = PyType_GenericAlloc(class, 0);
	struct gpudx_rma_options options = { .size = sizeof(options) };
	struct queue *self = (struct queue *)object;
	const char *name, *url;
	PyObject *regions;
	PyThreadState *thread;
	int r;

	if (!self ||
	    !PyArg_ParseTuple(args, "szIIIIkkO!", &url, &name, &options.memory, &options.flags,
			      &options.channels, &options.slots, &options.peer_timeout_ns,
			      &self->window, &PyDict_Type, &regions))
		return NULL;
	if (!(self->home = malloc(sizeof(*self->home))))
		return PyErr_NoMemory();
	*self->home = (struct home){ 1, process_generation(), NULL, NO_GPU };
	self->regions = Py_NewRef(regions);
	thread = PyEval_SaveThread();
	r = open_queue(self, name, url, &options);
	PyEval_RestoreThread(thread);
	return r < 0 ? raise_status(r, gpudx_last_error()) : Py_NewRef(object);
}

static void queue_dealloc(struct queue *self)
{
	PyTypeObject *class = Py_TYPE(&self->head);

	shut(self);
	PyObject_Free(self);
	Py_DECREF(class);
}

static PyObject *queue_close(struct queue *self, PyObject *Py_UNUSED(args))
{
	self->is_closing = true;
	if (self->calls == 0)
		shut(self);
	else if (self->home->generation == process_generation())
		gpudx_queue_stop(self->q);
	return none();
}

static PyObject *queue_info(struct queue *self, PyObject *Py_UNUSED(args))
{
	struct gpudx_queue_info info = { .size = sizeof(info) };

	if (!enter(self))
		return NULL;
	gpudx_queue_get_info(self->q, &info);
	return leave(self, Py_BuildValue("iyyy", self->home->gpu, info.url, info.driver, info.why));
}

static PyObject *queue_region(struct queue *self, PyObject *args)
{
	autodecref PyObject *object = NULL;
	struct gpudx_region *region;
	unsigned long long size;
	PyThreadState *thread;
	gpudx_place place;
	int on_gpu, r;

	if (!PyArg_ParseTuple(args, "Kp", &size, &on_gpu) || !enter(self))
		return NULL;
	if (!(object = region_new(self->home, size, on_gpu, &region)))
		return leave(self, NULL);
	thread = PyEval_SaveThread();
	r = gpudx_rma_attach(self->q, region, &place);
	PyEval_RestoreThread(thread);
	return leave(self, r < 0 ? raise_status(r, gpudx_last_error())
				 : Py_BuildValue("OK", object, (unsigned long long)place));
}

static bool is(const struct call *c, const char *name)
{
	return strcmp(c->name, name) == 0;
}

static int data_call(struct queue *self, struct call *c)
{
	const unsigned long long *n = c->n;
	struct gpudx_completion completion = { 0 };
	struct gpudx_queue *q = self->q;
	int r;

	if (is(c, "put_signal"))
		return gpudx_put_signal(q, n[0], n[1], n[2], n[3], n[4], &c->how);
	if (is(c, "wait_signal"))
		return gpudx_wait_signal(q, n[0], n[1], &c->how);
	if (is(c, "put"))
		return gpudx_put(q, n[0], n[1], n[2], &c->how);
	if (is(c, "put_value"))
		return gpudx_put_value(q, n[0], n[1], (unsigned)MIN(n[2], UINT_MAX), &c->how);
	if (is(c, "get"))
		return gpudx_get(q, n[0], n[1], n[2], &c->how);
	if (is(c, "add"))
		return gpudx_add(q, n[0], n[1], &c->how);
	if (is(c, "flush"))
		return gpudx_rma_flush(q, &c->how);
	if (is(c, "notify"))
		return gpudx_notify(q, n[0], &c->how);
	r = gpudx_next_completion(q, &completion, &c->how);
	c->results[0] = (long long)completion.id;
	c->results[1] = completion.status;
	return r;
}

static int need_courier(struct queue *self)
{
	return self->courier ? 0 : gpudx_courier_create(self->q, self->window, &self->courier);
}

static int control_call(struct queue *self, struct call *c)
{
	uint32_t peer = (uint32_t)c->n[0];
	struct gpudx_queue *q = self->q;
	gpudx_place place = 0;
	int r;

	if (is(c, "offer"))
		r = gpudx_rma_offer(q, &peer, &c->blob);
	else if (is(c, "connect"))
		r = gpudx_rma_connect(q, peer, &c->blob);
	else if (is(c, "disconnect"))
		r = gpudx_rma_disconnect(q, peer);
	else if (is(c, "export"))
		r = gpudx_rma_export(q, c->n[1], peer, (uint32_t)c->n[2], &c->blob, NULL);
	else if (is(c, "import"))
		r = gpudx_rma_import(q, peer, &c->blob, &place);
	else if (is(c, "drop"))
		r = gpudx_rma_drop(q, c->n[0]);
	else if (is(c, "status"))
		r = gpudx_rma_status(q);
	else if (is(c, "recover"))
		r = gpudx_rma_recover(q, &peer);
	else if ((r = need_courier(self)) == 0)
		r = is(c, "courier_offer") ? gpudx_courier_offer(self->courier, peer, &c->blob)
					   : gpudx_courier_accept(self->courier, peer, &c->blob);
	c->results[0] = peer;
	c->results[1] = (long long)place;
	return r;
}

static int typed_call(struct queue *self, struct call *c)
{
	int r = need_courier(self);

	if (r < 0)
		return r;
	if (is(c, "put_typed"))
		return gpudx_put_typed(self->courier, c->n[0], &c->messages->view, &c->how);
	if (is(c, "get_typed"))
		return gpudx_get_typed(self->courier, &c->messages->view, c->n[0], &c->how);
	return gpudx_exchange(self->courier, c->messages, c->send_count,
			      c->messages + c->send_count, c->receive_count, &c->how);
}

/* Raises if it returns false. */
static bool run(struct queue *self, int (*function)(struct queue *, struct call *), struct call *c)
{
	PyThreadState *thread;
	bool is_views_fault;
	int r;

	if (!enter(self))
		return false;
	thread = PyEval_SaveThread();
	r = function(self, c);
	PyEval_RestoreThread(thread);
	is_views_fault = c->messages && (r == -ERANGE || r == -EOVERFLOW || r == -E2BIG) &&
			 gpudx_rma_status(self->q) == 0;
	if (r < 0)
		(is_views_fault ? raise_type_status : raise_status)(r, gpudx_last_error());
	leave(self, NULL);
	return r >= 0;
}

static int read_how(PyObject *how, void *to)
{
	unsigned long long timeout_ns, stream;
	struct gpudx_how *ret = to;

	if (!PyArg_ParseTuple(how, "IIKK", &ret->channel, &ret->flags, &timeout_ns, &stream))
		return 0;
	ret->timeout_ns = timeout_ns;
	ret->cuda_stream = (void *)(uintptr_t)stream;
	return 1;
}

static PyObject *queue_data(struct queue *self, PyObject *args)
{
	struct call c = { 0 };

	if (!PyArg_ParseTuple(args, "sO&|KKKKK", &c.name, read_how, &c.how, &c.n[0], &c.n[1],
			      &c.n[2], &c.n[3], &c.n[4]) ||
	    !run(self, data_call, &c))
		return NULL;
	return Py_BuildValue("KL", (unsigned long long)c.results[0], c.results[1]);
}

static PyObject *queue_control(struct queue *self, PyObject *args)
{
	struct call c = { 0 };
	Py_ssize_t size = 0;
	const char *blob;

	if (!PyArg_ParseTuple(args, "sz#|KKK", &c.name, &blob, &size, &c.n[0], &c.n[1], &c.n[2]))
		return NULL;
	if (blob && size != sizeof(c.blob))
		return PyErr_Format(PyExc_ValueError, "an address or a key has %zu bytes, not %zd",
				    sizeof(c.blob), size);
	if (blob)
		memcpy(&c.blob, blob, sizeof(c.blob));
	if (!run(self, control_call, &c))
		return NULL;
	return Py_BuildValue("LLy#", c.results[0], c.results[1], &c.blob,
			     (Py_ssize_t)sizeof(c.blob));
}

static int commit(struct gpudx_type *type, int gpu, struct error *error)
{
	int r = gpu == NO_GPU ? 0 : context_enter(gpu, error);

	if (r < 0)
		return r;
	r = gpudx_type_commit(type, gpu == NO_GPU ? GPUDX_MEMORY_HOST : GPUDX_MEMORY_GPU);
	if (gpu != NO_GPU)
		context_leave();
	return r < 0 ? fail(error, -r, "%s", gpudx_last_error()) : 0;
}

/* From (peer, type, buffer, count, origin), with a count of None for all the bytes. */
static bool read_message(PyObject *item, int gpu, bool to_write, struct gpudx_message *ret)
{
	PyObject *type, *buffer, *count;
	struct memory memory;
	PyThreadState *thread;
	struct error error;
	long long origin;
	int r;

	if (!PyArg_ParseTuple(item, "IOOOL", &ret->peer, &type, &buffer, &count, &origin) ||
	    !memory_borrow(buffer, "buffer", to_write, &memory))
		return false;
	ret->view = (struct gpudx_view){ type_unwrap(type),
					 count == Py_None ? (int64_t)memory.size
							  : PyLong_AsLongLong(count),
					 memory.data, memory.size, origin };
	if (PyErr_Occurred())
		return false;
	thread = PyEval_SaveThread();
	if (gpu != NO_GPU && memory.gpu != NO_GPU && memory.gpu != gpu)
		r = fail(&error, EINVAL, "the buffer is on GPU %d, but the queue on GPU %d",
			 memory.gpu, gpu);
	else
		r = commit(type_unwrap(type), MAX(gpu, memory.gpu), &error);
	PyEval_RestoreThread(thread);
	if (r < 0)
		raise_type_status(r, error.message);
	return r == 0;
}

static PyObject *queue_typed(struct queue *self, PyObject *args)
{
	struct call c = { 0 };
	Py_ssize_t send_count;
	PyObject *items;
	bool ok = true;

	if (!PyArg_ParseTuple(args, "sO&O!nK", &c.name, read_how, &c.how, &PyTuple_Type, &items,
			      &send_count, &c.n[0]) ||
	    !enter(self))
		return NULL;
	c.send_count = (size_t)send_count;
	c.receive_count = (size_t)(PyTuple_Size(items) - send_count);
	c.messages = calloc((size_t)PyTuple_Size(items) + 1, sizeof(*c.messages));
	if (!c.messages)
		return leave(self, PyErr_NoMemory());
	for (Py_ssize_t i = 0; ok && i < PyTuple_Size(items); i++)
		ok = read_message(PyTuple_GetItem(items, i), self->home->gpu, i >= send_count,
				  &c.messages[i]);
	ok = ok && run(self, typed_call, &c);
	free(c.messages);
	return leave(self, ok ? none() : NULL);
}

static PyMethodDef methods[] = {
	{ "close", (PyCFunction)queue_close, METH_NOARGS, NULL },
	{ "control", (PyCFunction)queue_control, METH_VARARGS, NULL },
	{ "data", (PyCFunction)queue_data, METH_VARARGS, NULL },
	{ "info", (PyCFunction)queue_info, METH_NOARGS, NULL },
	{ "region", (PyCFunction)queue_region, METH_VARARGS, NULL },
	{ "typed", (PyCFunction)queue_typed, METH_VARARGS, NULL },
	{ 0 },
};

int queue_setup(PyObject *module)
{
	static PyType_Slot slots[] = {
		{ Py_tp_new, queue_new },
		{ Py_tp_dealloc, queue_dealloc },
		{ Py_tp_methods, methods },
		{ 0 },
	};
	static PyType_Spec spec = {
		.name = "gpudx._native.Queue",
		.basicsize = sizeof(struct queue),
		.flags = Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};
	autodecref PyObject *class = PyType_FromSpec(&spec);

	return class ? PyModule_AddType(module, (PyTypeObject *)class) : -1;
}
