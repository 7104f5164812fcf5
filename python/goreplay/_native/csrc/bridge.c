/* The steps between Python and gopy's bindings that Python does slowly or cannot do. No Go here. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spans.h"

int add_packer_type(PyObject *module); /* packer.c */
int add_pool_type(PyObject *module); /* pool.c */
int add_lock_type(PyObject *module); /* lock.c */

#define MAX_SPANS 1024
#define FEW_SPANS 24

typedef struct {
    Py_ssize_t count;
    Span spans[MAX_SPANS];
} Table;

/* Describes one item. Returns 1 if it took `view`, 0 if it did not, and -1 on an error. */
static int describe(PyObject *item, Span *span, Py_buffer *view) {
    int took_view = 0;
    if (item == Py_None) {
        span->data = NULL;
        span->length = 0;
    } else if (PyTuple_CheckExact(item) && PyTuple_Size(item) == 3) {
        span->data = PyLong_AsVoidPtr(PyTuple_GetItem(item, 0));
        span->length = PyLong_AsSsize_t(PyTuple_GetItem(item, 1));
        if (PyErr_Occurred()) return -1;
    } else {
        if (PyObject_GetBuffer(item, view, PyBUF_SIMPLE) < 0) return -1;
        span->data = view->buf;
        span->length = view->len;
        took_view = 1;
    }
    span->capacity = span->length;
    return took_view;
}

static PyObject *call_with_table(PyObject *const *args, Py_ssize_t count, Table *table) {
    PyObject *arguments = PyTuple_New(count - 1);
    PyObject *address = PyLong_FromVoidPtr(table);
    PyObject *result = NULL;
    if (arguments && address) {
        PyTuple_SetItem(arguments, 0, Py_NewRef(address));
        for (Py_ssize_t i = 2; i < count; i++) PyTuple_SetItem(arguments, i - 1, Py_NewRef(args[i]));
        result = PyObject_Call(args[0], arguments, NULL);
    }
    Py_XDECREF(address);
    Py_XDECREF(arguments);
    return result;
}

static PyObject *call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count < 2 || !PyList_Check(args[1]) || PyList_Size(args[1]) > MAX_SPANS) {
        return PyErr_Format(PyExc_TypeError, "call takes a function and at most %d spans", MAX_SPANS);
    }
    Table table;
    table.count = PyList_Size(args[1]);
    Py_buffer few[FEW_SPANS];
    Py_buffer *views = table.count <= FEW_SPANS ? few : PyMem_Malloc(table.count * sizeof *views);
    if (!views) return PyErr_NoMemory();

    Py_ssize_t taken = 0;
    int status = 0;
    for (Py_ssize_t i = 0; i < table.count && status >= 0; i++) {
        status = describe(PyList_GetItem(args[1], i), &table.spans[i], &views[taken]);
        taken += status > 0;
    }
    PyObject *result = status < 0 ? NULL : call_with_table(args, count, &table);
    while (taken > 0) PyBuffer_Release(&views[--taken]);
    if (views != few) PyMem_Free(views);
    return result;
}

static PyObject *keeping_process_state(PyObject *module, PyObject *function) {
    struct sigaction on_broken_pipe;
    struct rlimit open_files;
    if (sigaction(SIGPIPE, NULL, &on_broken_pipe) < 0 || getrlimit(RLIMIT_NOFILE, &open_files) < 0) {
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    PyObject *result = PyObject_CallNoArgs(function);
    sigaction(SIGPIPE, &on_broken_pipe, NULL);
    setrlimit(RLIMIT_NOFILE, &open_files);
    return result;
}

static PyObject *memory_file(PyObject *module, PyObject *unused) {
#ifdef __linux__
    /* glibc has a wrapper and a name for the flag only from 2.27 on. */
    const unsigned close_on_exec = 1;
    int descriptor = syscall(SYS_memfd_create, "goreplay", close_on_exec);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
#else
    return PyErr_Format(PyExc_OSError, "goreplay can share a buffer, or be used after a fork, only on Linux");
#endif
}

static PyObject *release_locks(PyObject *module, PyObject *holder) {
    PyObject *locks = PyObject_GetAttrString(holder, "locks");
    if (locks && PyObject_DelAttrString(holder, "locks") == 0) {
        for (Py_ssize_t i = PyList_Size(locks); i-- > 0;) {
            Py_XDECREF(PyObject_CallMethod(PyList_GetItem(locks, i), "release", NULL));
            PyErr_Clear();
        }
    }
    Py_XDECREF(locks);
    PyErr_Clear();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"release_locks", release_locks, METH_O, NULL},
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {"keeping_process_state", keeping_process_state, METH_O, NULL},
    {"memory_file", memory_file, METH_NOARGS, NULL},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "goreplay._native._bridge", NULL, -1, functions};

__attribute__((visibility("default"))) PyObject *PyInit__bridge(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (add_packer_type(module) < 0 || add_pool_type(module) < 0 || add_lock_type(module) < 0)) Py_CLEAR(module);
    return module;
}
