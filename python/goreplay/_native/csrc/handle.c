/* Handle: calls Go on one buffer, and takes and drops that buffer's lock around the call.
 *
 * No bytecode runs in between, and so no signal handler. That spares these calls the cost of holding
 * the handlers back, as lock.c does for Python code.
 */
#include "bridge.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    PyObject *lock, *acquire, *release; /* a Lock, and two methods of the bare lock inside it */
    PyObject *bindings; /* None while this process's Go runtime has no view of the buffer */
    PyObject *root;
    char closed;
} Handle;

PyTypeObject *handle_type;
static PyObject *len_name, *long_ending;

/* Calls `release` and drops the reference to it. Any exception that is being raised survives. */
void unlock(PyObject *release) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallNoArgs(release));
    PyErr_Restore(type, value, traceback);
    Py_DECREF(release);
}

/* Takes the lock of an open buffer. It returns what to pass to `unlock`, since `close` and a fork
 * give the handle another lock. */
static PyObject *lock(Handle *handle) {
    PyObject *acquire = Py_NewRef(handle->acquire), *release = Py_NewRef(handle->release);
    PyObject *acquired = PyObject_CallNoArgs(acquire);
    Py_DECREF(acquire);
    if (!acquired) {
        Py_DECREF(release);
        return NULL;
    }
    Py_DECREF(acquired);
    if (!handle->closed) return release;
    unlock(release);
    return PyErr_Format(PyExc_ValueError, "the buffer is closed");
}

/* As `lock`, and the bindings are there. Loading a runtime is slow Python, so it happens unlocked. */
PyObject *lock_attached(PyObject *self) {
    Handle *handle = (Handle *)self;
    for (;;) {
        PyObject *release = lock(handle);
        if (!release || handle->bindings != Py_None) return release;
        unlock(release);
        PyObject *attached = PyObject_CallMethod(self, "attach", NULL);
        if (!attached) return NULL;
        Py_DECREF(attached);
    }
}

PyObject *bindings_of(PyObject *handle) { return ((Handle *)handle)->bindings; }

/* Python 3.10's stable interface has no other call that spares a tuple. */
PyObject *call_with(PyObject *function, PyObject *const a[MAX_ARGUMENTS]) {
    return PyObject_CallFunctionObjArgs(function, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12],
                                        a[13], a[14], a[15], a[16], a[17], NULL);
}

PyObject *call_binding(PyObject *self, PyObject *name, PyObject *spans, PyObject *const *more, Py_ssize_t count) {
    Handle *handle = (Handle *)self;
    if (count > MAX_ARGUMENTS - 2) return PyErr_Format(PyExc_TypeError, "no binding takes so many arguments");
    /* A binding whose name ends in "Long" drops the GIL. Another thread could then free a tensor's memory under
     * it, as a multiprocessing queue does to what it sends. So its twin without that ending takes any loans. */
    int keeps_gil = spans && has_loans(spans) && PyUnicode_Tailmatch(name, long_ending, 0, PY_SSIZE_T_MAX, 1) > 0;
    name = keeps_gil ? PyObject_CallMethod(name, "removesuffix", "O", long_ending) : Py_NewRef(name);
    PyObject *function = name ? PyObject_GetAttr(handle->bindings, name) : NULL;
    Py_XDECREF(name);
    if (!function) return NULL;
    PyObject *root = Py_NewRef(handle->root), *arguments[MAX_ARGUMENTS + 1] = {spans, root};
    for (Py_ssize_t i = 0; i < count; i++) arguments[2 + i] = more[i];
    PyObject *result = call_with(function, arguments + !spans);
    Py_DECREF(root);
    Py_DECREF(function);
    return result;
}

static PyObject *handle_call(PyObject *handle, PyObject *const *args, Py_ssize_t count) {
    if (count < 2) return PyErr_Format(PyExc_TypeError, "call takes a name and spans");
    PyObject *spans = args[1];
    int listed = PyList_Check(spans) || PyTuple_Check(spans);
    PyObject *release = lock_attached(handle);
    if (!release) return NULL;
    Table table; /* it is filled after the wait for the lock, during which a tensor's memory may move */
    PyObject *address = listed ? open_table(&table, spans) : Py_NewRef(spans);
    PyObject *result = address ? call_binding(handle, args[0], spans == Py_None ? NULL : address, args + 2, count - 2) : NULL;
    unlock(release);
    Py_XDECREF(address);
    if (listed) close_table(&table);
    return result;
}

/* Loops ask for it on every step, and a method in Python would add a tenth to its time. */
static PyObject *handle_size(PyObject *handle, PyObject *unused) { return handle_call(handle, (PyObject *[]){len_name, Py_None}, 2); }

static PyObject *handle_locked(Handle *handle, PyObject *iterable) {
    PyObject *release = lock(handle);
    if (!release) return NULL;
    PyObject *results = PySequence_List(iterable);
    unlock(release);
    return results;
}

static void replace(PyObject **place, PyObject *value) {
    PyObject *old = *place;
    *place = value;
    Py_XDECREF(old);
}

static PyObject *handle_get_lock(Handle *handle, void *unused) { return Py_NewRef(handle->lock); }

static int handle_set_lock(Handle *handle, PyObject *value, void *unused) {
    PyObject *bare = PyObject_GetAttrString(value ? value : Py_None, "bare");
    PyObject *acquire = bare ? PyObject_GetAttrString(bare, "acquire") : NULL;
    PyObject *release = acquire ? PyObject_GetAttrString(bare, "release") : NULL;
    Py_XDECREF(bare);
    if (!release) {
        Py_XDECREF(acquire);
        return -1;
    }
    replace(&handle->acquire, acquire);
    replace(&handle->release, release);
    replace(&handle->lock, Py_NewRef(value));
    return 0;
}

static PyObject *handle_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Handle *handle = (Handle *)PyType_GenericAlloc(type, 0);
    if (!handle) return NULL;
    PyObject **fields[] = {&handle->lock, &handle->acquire, &handle->release, &handle->bindings, &handle->root};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) *fields[i] = Py_NewRef(Py_None);
    return (PyObject *)handle;
}

static void handle_dealloc(Handle *handle) {
    PyObject *fields[] = {handle->lock, handle->acquire, handle->release, handle->bindings, handle->root};
    free_with_fields((PyObject *)handle, fields, sizeof fields / sizeof *fields);
}

static PyMethodDef handle_methods[] = {
    {"call", (PyCFunction)(void (*)(void))handle_call, METH_FASTCALL, NULL},
    {"size", handle_size, METH_NOARGS, NULL},
    {"locked", (PyCFunction)handle_locked, METH_O, NULL},
    {NULL},
};
static PyMemberDef handle_members[] = {
    {"bindings", T_OBJECT_EX, offsetof(Handle, bindings), 0, NULL},
    {"root", T_OBJECT_EX, offsetof(Handle, root), 0, NULL},
    {"closed", T_BOOL, offsetof(Handle, closed), 0, NULL},
    {NULL},
};
static PyGetSetDef handle_properties[] = {{"lock", (getter)handle_get_lock, (setter)handle_set_lock, NULL, NULL}, {NULL}};
static PyType_Slot handle_slots[] = {
    {Py_tp_new, handle_new},
    {Py_tp_dealloc, handle_dealloc},
    {Py_tp_methods, handle_methods},
    {Py_tp_members, handle_members},
    {Py_tp_getset, handle_properties},
    {0},
};
static PyType_Spec handle_spec = {
    "goreplay._native._bridge.Handle", sizeof(Handle), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, handle_slots,
};

int add_handle_type(PyObject *module) {
    if (!(len_name = PyUnicode_InternFromString("Len")) || !(long_ending = PyUnicode_InternFromString("Long"))) return -1;
    if (add_type(module, &handle_spec) == 0) handle_type = (PyTypeObject *)PyObject_GetAttrString(module, "Handle");
    return handle_type ? 0 : -1;
}
