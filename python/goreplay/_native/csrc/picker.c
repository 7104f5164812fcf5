/* Picker: makes the arrays of a batch, takes the buffer's lock and has Go pick the steps, in one call.
 *
 * Go may leave the copying of frames to a job, which writes to the arrays after the lock is dropped.
 * So they belong to a Pending, which neither hands them out nor frees them before the job is over.
 */
#include "bridge.h"

#include <structmember.h>
#include <string.h>
#include <unistd.h>

/* What the facade's Read returns if it leaves no job. */
enum { FILLED, LACKED_ROOM };

typedef struct {
    PyObject_HEAD
    PyObject *handle, *call, *name, *outputs;
    Py_ssize_t span_count;
} Picker;

typedef struct {
    PyObject_HEAD
    PyObject *arrays; /* NULL once they have been handed out */
    /* These are set only while there is a job. The picker keeps the buffer from being collected. */
    Picker *picker;
    PyObject *job, *bindings;
    long process;
    char lacked_room;
} Pending;

static PyTypeObject *pending_type;

/* Returns 1 if the arrays are filled, 0 if they are worthless, and -1 on an error. */
static int finish_job(Pending *pending, int may_drop_gil) {
    PyObject *job = pending->job, *bindings = pending->bindings;
    Picker *picker = pending->picker;
    if (!job) return 1;
    pending->job = NULL;
    PyObject *result = Py_False;
    /* A forked child has neither the job's threads nor a runtime that it may enter. */
    if (pending->process == (long)getpid()) {
        const char *wait = "Wait";
        if (may_drop_gil) { /* but not for nothing, since getting it back can take milliseconds */
            PyObject *done = PyObject_CallMethod(bindings, "Done", "O", job);
            if (!done || !PyObject_IsTrue(done)) wait = "WaitLong";
            Py_XDECREF(done);
            PyErr_Clear();
        }
        result = PyObject_CallMethod(bindings, wait, "O", job);
    } else {
        Py_INCREF(result);
    }
    int filled = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    Py_DECREF(job);
    Py_DECREF(bindings);
    Py_DECREF((PyObject *)picker);
    return filled;
}

static PyObject *pending_wait(Pending *pending, PyObject *unused) {
    PyObject *arrays = pending->arrays;
    if (!arrays) Py_RETURN_NONE;
    pending->arrays = NULL;
    int filled = finish_job(pending, 1);
    if (filled == 1) return arrays;
    Py_DECREF(arrays);
    return filled ? NULL : Py_NewRef(Py_None);
}

static void pending_dealloc(Pending *pending) {
    if (pending->job) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        finish_job(pending, 0);
        PyErr_Restore(type, value, traceback);
    }
    Py_XDECREF(pending->arrays);
    PyObject_Free(pending);
    Py_DECREF(pending_type);
}

/* The span stays valid without its view, since an array that nobody else has cannot be resized. */
static int describe(PyObject *array, Span *span) {
    Array *plain = as_array(array);
    if (plain && plain->axes > 0) {
        Py_ssize_t size = plain->strides[plain->axes - 1];
        for (int axis = 0; axis < plain->axes; axis++) size *= plain->shape[axis];
        *span = (Span){plain->data, size, size};
        return 0;
    }
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) return -1;
    *span = (Span){view.buf, view.len, view.len};
    PyBuffer_Release(&view);
    return 0;
}

static PyObject *make_arrays(Picker *picker, Span *spans) {
    Py_ssize_t count = PyTuple_Size(picker->outputs);
    PyObject *arrays = list_of_nones(count);
    for (Py_ssize_t i = 0; arrays && i < count; i++) {
        PyObject *output = PyTuple_GetItem(picker->outputs, i);
        PyObject *array = PyObject_Call(PyTuple_GetItem(output, 1), PyTuple_GetItem(output, 2), NULL);
        if (!array || PyList_SetItem(arrays, i, array) < 0 || describe(array, &spans[PyLong_AsSsize_t(PyTuple_GetItem(output, 0))]) < 0) Py_CLEAR(arrays);
    }
    return arrays;
}

static int call_each(Picker *picker, PyObject *calls) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(calls); i++) {
        PyObject *result = PyObject_CallObject(picker->call, PyTuple_GetItem(calls, i));
        if (!result) return -1;
        Py_DECREF(result);
    }
    return PyErr_Occurred() ? -1 : 0;
}

/* Calls Go under the lock, and leaves its answer in `pending`. Returns -1 on an error. */
static int call_go(Picker *picker, Pending *pending, PyObject *earlier, PyObject *arguments) {
    PyObject *release = lock_attached(picker->handle);
    if (!release) return -1;
    PyObject *result = earlier && call_each(picker, earlier) < 0 ? NULL : call_binding(picker->handle, picker->name, arguments, 1);
    long long answer = result ? PyLong_AsLongLong(result) : FILLED;
    pending->lacked_room = answer == LACKED_ROOM;
    if (answer > LACKED_ROOM) {
        pending->job = Py_NewRef(result);
        pending->bindings = Py_NewRef(bindings_of(picker->handle));
        pending->picker = (Picker *)Py_NewRef((PyObject *)picker);
        pending->process = getpid();
    }
    unlock(release);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *picker_pick(Picker *picker, PyObject *const *args, Py_ssize_t count) {
    if (count < 3 || !PyTuple_Check(args[1])) return PyErr_Format(PyExc_TypeError, "pick takes ids, a query and when");
    PyObject *ids = args[0], *query = args[1], *when = args[2], *earlier = count > 3 ? args[3] : NULL;
    /* While Go starts a helper, a Ctrl-C goes to some other thread. Python would then not notice it
     * before it next dropped the GIL, which a loop of reads may never do. */
    if (PyErr_CheckSignals() < 0) return NULL;
    Py_buffer wanted = {0};
    if (ids != Py_None && PyObject_GetBuffer(ids, &wanted, PyBUF_SIMPLE) < 0) return NULL;
    FewSpans room;
    Py_ssize_t *table = new_spans(&room, picker->span_count);
    if (table) *(Span *)(table + 1) = (Span){wanted.buf, wanted.len, wanted.len};

    Py_ssize_t scalars = PyTuple_Size(query);
    PyObject *arguments = table ? hidden_tuple(3 + scalars) : NULL, *address = arguments ? PyLong_FromVoidPtr(table) : NULL;
    Pending *pending = NULL;
    if (address) {
        PyTuple_SetItem(arguments, 0, address);
        PyTuple_SetItem(arguments, 2, Py_NewRef(when));
        for (Py_ssize_t i = 0; i < scalars; i++) PyTuple_SetItem(arguments, 3 + i, Py_NewRef(PyTuple_GetItem(query, i)));
        pending = (Pending *)PyType_GenericAlloc(pending_type, 0);
    }
    if (pending && (!(pending->arrays = make_arrays(picker, (Span *)(table + 1))) || call_go(picker, pending, earlier, arguments) < 0)) {
        Py_CLEAR(pending);
    }
    Py_XDECREF(arguments);
    PyBuffer_Release(&wanted);
    free_spans(&room, table);
    return (PyObject *)pending;
}

static PyObject *picker_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *handle, *name, *outputs, *make, *with;
    Py_ssize_t span_count, place;
    if (!PyArg_ParseTuple(args, "O!UnO!", handle_type, &handle, &name, &span_count, &PyTuple_Type, &outputs)) {
        return NULL;
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(outputs); i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(outputs, i), "nOO!", &place, &make, &PyTuple_Type, &with)) return NULL;
        if (place < 1 || place >= span_count) span_count = 0;
    }
    if (span_count < 1) return PyErr_Format(PyExc_ValueError, "an output lies outside the spans");
    PyObject *call = PyObject_GetAttrString(handle, "call");
    Picker *picker = call ? (Picker *)PyType_GenericAlloc(type, 0) : NULL;
    if (!picker) {
        Py_XDECREF(call);
        return NULL;
    }
    picker->call = call;
    picker->handle = Py_NewRef(handle);
    picker->name = Py_NewRef(name);
    picker->outputs = Py_NewRef(outputs);
    picker->span_count = span_count;
    return (PyObject *)picker;
}

static void picker_dealloc(Picker *picker) {
    Py_DECREF(picker->outputs);
    Py_DECREF(picker->name);
    Py_DECREF(picker->call);
    Py_DECREF(picker->handle);
    free_object((PyObject *)picker);
}

static PyMethodDef picker_methods[] = {{"pick", (PyCFunction)(void (*)(void))picker_pick, METH_FASTCALL, NULL}, {NULL}};
static PyType_Slot picker_slots[] = {{Py_tp_new, picker_new}, {Py_tp_dealloc, picker_dealloc}, {Py_tp_methods, picker_methods}, {0}};
static PyType_Spec picker_spec = {"goreplay._native._bridge.Picker", sizeof(Picker), 0, Py_TPFLAGS_DEFAULT, picker_slots};

static PyMethodDef pending_methods[] = {{"wait", (PyCFunction)pending_wait, METH_NOARGS, NULL}, {NULL}};
static PyMemberDef pending_members[] = {{"lacked_room", T_BOOL, offsetof(Pending, lacked_room), READONLY, NULL}, {NULL}};
static PyType_Slot pending_slots[] = {
    {Py_tp_dealloc, pending_dealloc}, {Py_tp_methods, pending_methods}, {Py_tp_members, pending_members}, {0},
};
static PyType_Spec pending_spec = {
    "goreplay._native._bridge.Pending", sizeof(Pending), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, pending_slots,
};

int add_picker_type(PyObject *module) {
    pending_type = (PyTypeObject *)PyType_FromSpec(&pending_spec);
    return pending_type && PyModule_AddType(module, pending_type) == 0 ? add_type(module, &picker_spec) : -1;
}
