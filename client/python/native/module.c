#include "client/python/native/native.h"

#include <pthread.h>

static unsigned generation;

static void count_fork(void)
{
	generation++;
}

unsigned process_generation(void)
{
	return generation;
}

PyObject *raise_status(int status, const char *message)
{
	autodecref PyObject *text =
		PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace");
	autodecref PyObject *error = NULL;

	if (!text)
		return NULL;
	/* OSError's constructor picks the subclass. */
	error = status == -EINVAL ? PyObject_CallFunction(PyExc_ValueError, "O", text)
				  : PyObject_CallFunction(PyExc_OSError, "iO", -status, text);
	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	return NULL;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "gpudx._native",
					  .m_size = -1 };
	autodecref PyObject *module = PyModule_Create(&definition);

	if (!module || PyModule_AddStringConstant(module, "version", gpudx_version()) < 0 ||
	    frame_setup(module) < 0 || stream_setup(module) < 0 || packed_setup(module) < 0 ||
	    type_setup(module) < 0 || region_setup(module) < 0 || queue_setup(module) < 0)
		return NULL;
	if (pthread_atfork(NULL, NULL, count_fork))
		return PyErr_NoMemory();
	return Py_NewRef(module);
}
