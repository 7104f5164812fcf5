/* Descriptor: an open file that closes when nothing refers to it.
 *
 * Ctrl-C can come between any two bytecodes, such as the one that opens a file and the one that
 * would arrange to close it. Here the file has an owner from the moment that it is open.
 */
#include "bridge.h"

typedef struct {
    PyObject_HEAD
    PyObject *number; /* NULL once it is closed */
} Descriptor;

/* os.close, since on Windows this module may have another C library than Python does. */
static PyObject *close_file;

static PyObject *descriptor_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *opener = PyTuple_GetItem(args, 0);
    PyObject *rest = opener ? PyTuple_GetSlice(args, 1, PyTuple_Size(args)) : NULL;
    Descriptor *file = rest ? (Descriptor *)PyType_GenericAlloc(type, 0) : NULL;
    if (file && !(file->number = PyObject_Call(opener, rest, NULL))) Py_CLEAR(file);
    Py_XDECREF(rest);
    return (PyObject *)file;
}

static PyObject *descriptor_close(Descriptor *file, PyObject *unused) {
    PyObject *number = file->number;
    if (!number) Py_RETURN_NONE;
    file->number = NULL;
    PyObject *result = PyObject_CallFunctionObjArgs(close_file, number, NULL);
    Py_DECREF(number);
    return result;
}

static PyObject *descriptor_number(Descriptor *file) {
    return file->number ? Py_NewRef(file->number) : PyErr_Format(PyExc_ValueError, "the file is closed");
}

static PyObject *descriptor_enter(Descriptor *file, PyObject *unused) { return descriptor_number(file); }

static void descriptor_dealloc(Descriptor *file) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(descriptor_close(file, NULL));
    PyErr_Restore(type, value, traceback);
    free_object((PyObject *)file);
}

static PyMethodDef methods[] = {
    {"close", (PyCFunction)descriptor_close, METH_NOARGS, NULL},
    {"fileno", (PyCFunction)descriptor_enter, METH_NOARGS, NULL},
    {"__enter__", (PyCFunction)descriptor_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)descriptor_close, METH_VARARGS, NULL},
    {NULL},
};
static PyType_Slot slots[] = {{Py_tp_new, descriptor_new}, {Py_tp_dealloc, descriptor_dealloc}, {Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"goreplay._native._bridge.Descriptor", sizeof(Descriptor), 0, Py_TPFLAGS_DEFAULT, slots};

int add_descriptor_type(PyObject *module) {
    PyObject *os = PyImport_ImportModule("os");
    close_file = os ? PyObject_GetAttrString(os, "close") : NULL;
    Py_XDECREF(os);
    return close_file ? add_type(module, &spec) : -1;
}
