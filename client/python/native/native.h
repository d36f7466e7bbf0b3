/* The extension module gpudx._native. It keeps to Python's limited API, so one build serves all. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string.h>

#include <gpudx/frames.h>

#include "common/util.h"

/* For a method that takes keywords. */
#define WITH_KEYWORDS(function) ((PyCFunction)(void (*)(void))(function))

#define autodecref __attribute__((cleanup(decref_pointee)))

static inline void decref_pointee(PyObject **object)
{
	Py_XDECREF(*object);
}

/* From Python 3.12's headers on, Py_RETURN_NONE may omit a reference that 3.11 needs. */
static inline PyObject *none(void)
{
	return Py_NewRef(Py_None);
}

/* Raises ValueError or an OSError for a library call's result, and returns NULL. */
PyObject *raise_status(int status, const char *message);

/* For types, whose bad sizes and limits are the arguments' fault and not the system's. */
PyObject *raise_type_status(int status, const char *message);

/* Changes in the child of a fork, where the library's handles are void. Needs no GIL. */
unsigned process_generation(void);

/* Each part adds its types to the module. */
int frame_setup(PyObject *module);
int stream_setup(PyObject *module);
int packed_setup(PyObject *module);
int type_setup(PyObject *module);
int region_setup(PyObject *module);
int queue_setup(PyObject *module);

/* The handle in a gpudx._native.Type. */
struct gpudx_type *type_unwrap(PyObject *type);

/* Makes a Frame, which takes over the loan even on failure. */
PyObject *frame_wrap(const struct gpudx_frame *frame);
