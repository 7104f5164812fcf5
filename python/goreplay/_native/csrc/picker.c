/* Picker: makes the arrays of a batch, takes the buffer's lock and has Go pick the steps, in one call.
 *
 * Go may leave the copying of frames to a job, which writes to the arrays after the lock is dropped.
 * So they belong to a Pending, which neither hands them out nor frees them before the job is over.
 */
#include "bridge.h"

#include <structmember.h>
#include <unistd.h>

/* What the facade's Read returns if it leaves no job. */
enum { FILLED, LACKED_ROOM };

typedef struct {
    Py_ssize_t place;
    PyObject *make, *arguments;
} Output;

typedef struct {
    PyObject_HEAD
    PyObject *source; /* which owns the handle, the name and all that the outputs refer to */
    PyObject *handle, *call, *name;
    Py_ssize_t span_count, output_count;
    Output *outputs;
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
static PyObject *done_name, *wait_name, *wait_long_name;
static PyObject *empty_like; /* NumPy's, whose arguments take longer to parse than a small array does to make */

/* Returns 1 if the arrays are filled, 0 if they are worthless, and -1 on an error. */
static int finish_job(Pending *pending, int may_drop_gil) {
    PyObject *job = pending->job, *bindings = pending->bindings;
    Picker *picker = pending->picker;
    if (!job) return 1;
    pending->job = NULL;
    PyObject *result = Py_False;
    /* A forked child has neither the job's threads nor a runtime that it may enter. */
    if (pending->process == (long)getpid()) {
        PyObject *wait = wait_name;
        if (may_drop_gil) { /* but not for nothing, since getting it back can take milliseconds */
            PyObject *done = PyObject_CallMethodObjArgs(bindings, done_name, job, NULL);
            if (!done || !PyObject_IsTrue(done)) wait = wait_long_name;
            Py_XDECREF(done);
            PyErr_Clear();
        }
        result = PyObject_CallMethodObjArgs(bindings, wait, job, NULL);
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

static PyObject *make_array(PyObject *make, PyObject *arguments) {
    Array *like = make == empty_like ? as_array(PyTuple_GetItem(arguments, 0)) : NULL;
    return like ? (PyObject *)new_array(like->dtype, like->axes, like->shape) : PyObject_Call(make, arguments, NULL);
}

static PyObject *make_arrays(Picker *picker, Span *spans) {
    PyObject *arrays = list_of_nones(picker->output_count);
    for (Py_ssize_t i = 0; arrays && i < picker->output_count; i++) {
        const Output *output = &picker->outputs[i];
        PyObject *array = make_array(output->make, output->arguments);
        Py_buffer view;
        int took_view = array && PyList_SetItem(arrays, i, array) == 0 ? describe_span(array, &spans[output->place], &view) : -1;
        /* The span stays valid without its view, since an array that nobody else has cannot be resized. */
        if (took_view > 0) PyBuffer_Release(&view);
        if (took_view < 0) Py_CLEAR(arrays);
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
static int call_go(Picker *picker, Pending *pending, PyObject *earlier, PyObject *address, PyObject *const *values, Py_ssize_t count) {
    PyObject *release = lock_attached(picker->handle);
    if (!release) return -1;
    PyObject *result = earlier && call_each(picker, earlier) < 0 ? NULL : call_binding(picker->handle, picker->name, address, values, count);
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
    Py_ssize_t scalars = count >= 3 && PyTuple_Check(args[1]) ? PyTuple_Size(args[1]) : MAX_ARGUMENTS;
    if (scalars >= MAX_ARGUMENTS) return PyErr_Format(PyExc_TypeError, "pick takes ids, a query and when");
    PyObject *ids = args[0], *query = args[1], *when = args[2], *earlier = count > 3 ? args[3] : NULL;
    /* While Go starts a helper, a Ctrl-C goes to some other thread. Python would then not notice it
     * before it next dropped the GIL, which a loop of reads may never do. */
    if (PyErr_CheckSignals() < 0) return NULL;
    Py_buffer wanted = {0};
    if (ids != Py_None && PyObject_GetBuffer(ids, &wanted, PyBUF_SIMPLE) < 0) return NULL;
    FewSpans room;
    Py_ssize_t *table = new_spans(&room, picker->span_count);
    if (table) *(Span *)(table + 1) = (Span){wanted.buf, wanted.len, wanted.len};

    PyObject *address = table ? PyLong_FromVoidPtr(table) : NULL, *values[MAX_ARGUMENTS] = {when};
    for (Py_ssize_t i = 0; i < scalars; i++) values[1 + i] = PyTuple_GetItem(query, i);
    Pending *pending = address ? (Pending *)PyType_GenericAlloc(pending_type, 0) : NULL;
    if (pending && (!(pending->arrays = make_arrays(picker, (Span *)(table + 1))) || call_go(picker, pending, earlier, address, values, 1 + scalars) < 0)) {
        Py_CLEAR(pending);
    }
    Py_XDECREF(address);
    PyBuffer_Release(&wanted);
    free_spans(&room, table);
    return (PyObject *)pending;
}

static PyObject *picker_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *outputs;
    Picker *picker = (Picker *)PyType_GenericAlloc(type, 0);
    if (!picker) return NULL;
    picker->source = Py_NewRef(args);
    if (PyArg_ParseTuple(args, "O!UnO!", handle_type, &picker->handle, &picker->name, &picker->span_count, &PyTuple_Type, &outputs) &&
        (picker->call = PyObject_GetAttrString(picker->handle, "call"))) {
        picker->output_count = PyTuple_Size(outputs);
        if (!(picker->outputs = PyMem_Calloc(picker->output_count + 1, sizeof(Output)))) PyErr_NoMemory();
    }
    int fits = picker->span_count >= 1;
    for (Py_ssize_t i = 0; i < picker->output_count && !PyErr_Occurred(); i++) {
        Output *output = &picker->outputs[i];
        PyArg_ParseTuple(PyTuple_GetItem(outputs, i), "nOO!", &output->place, &output->make, &PyTuple_Type, &output->arguments);
        fits = fits && output->place >= 1 && output->place < picker->span_count;
    }
    if (!fits && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "an output lies outside the spans");
    if (PyErr_Occurred()) Py_CLEAR(picker);
    return (PyObject *)picker;
}

static void picker_dealloc(Picker *picker) {
    PyMem_Free(picker->outputs);
    free_with_fields((PyObject *)picker, (PyObject *[]){picker->source, picker->call}, 2);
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
    PyObject *numpy = PyImport_ImportModule("numpy");
    empty_like = numpy ? PyObject_GetAttrString(numpy, "empty_like") : NULL;
    Py_XDECREF(numpy);
    if (!empty_like || !(done_name = PyUnicode_InternFromString("Done")) || !(wait_name = PyUnicode_InternFromString("Wait")) ||
        !(wait_long_name = PyUnicode_InternFromString("WaitLong"))) {
        return -1;
    }
    pending_type = (PyTypeObject *)PyType_FromSpec(&pending_spec);
    return pending_type && PyModule_AddType(module, pending_type) == 0 ? add_type(module, &picker_spec) : -1;
}
