/* The steps between Python and gopy's bindings that Python does slowly or cannot do. No Go here. */
#include "bridge.h"

#include <math.h>
#include <unistd.h>

static PyTypeObject *array_type;
static PyObject *float64;

Array *as_array(PyObject *value) {
    const int c_contiguous = 1;
    return Py_TYPE(value) == array_type && ((Array *)value)->flags & c_contiguous ? (Array *)value : NULL;
}

/* PyArray_NewFromDescr, from the table of functions that NumPy 1 and 2 publish for compiled users. */
typedef PyObject *NewArray(PyTypeObject *, PyObject *, int, const Py_ssize_t *, const Py_ssize_t *, void *, int, PyObject *);
#define NEW_ARRAY_ENTRY 94
static NewArray *numpy_new_array;

static Array *make_array(PyObject *dtype, int axes, const Py_ssize_t *shape, void *data) {
    const int writeable = 0x400;
    if (!numpy_new_array) return (Array *)PyErr_Format(PyExc_RuntimeError, "this NumPy lays out its arrays in a new way: upgrade goreplay");
    return (Array *)numpy_new_array(array_type, Py_NewRef(dtype), axes, shape, NULL, data, data ? writeable : 0, NULL);
}

Array *new_array(PyObject *dtype, int axes, const Py_ssize_t *shape) { return make_array(dtype, axes, shape, NULL); }

Array *narrowed(const Array *array, PyObject *float32, Py_ssize_t count) {
    const int aligned = 0x100;
    Array *made = array->dtype == float64 && array->flags & aligned ? new_array(float32, 1, &count) : NULL;
    if (!made) return NULL;
    const double *wide = array->data;
    float *narrow = made->data;
    int overflows = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        narrow[i] = (float)wide[i];
        overflows |= (fabsf(narrow[i]) == INFINITY) & (fabs(wide[i]) != INFINITY);
    }
    if (overflows) Py_CLEAR(made);
    return made;
}

Array *new_array_on(PyObject *buffer, PyObject *dtype, int axes, const Py_ssize_t *shape) {
    Py_buffer view;
    if (PyObject_GetBuffer(buffer, &view, PyBUF_WRITABLE) < 0) return NULL;
    Array *array = make_array(dtype, axes, shape, view.buf);
    if (array) array->base = Py_NewRef(buffer);
    PyBuffer_Release(&view);
    return array;
}

static void find_new_array(PyObject *numpy) {
    PyObject *empty = PyObject_GetAttrString(numpy, "empty");
    PyObject *compiled = empty ? PyObject_GetAttrString(empty, "__self__") : NULL; /* its module, whose name varies */
    PyObject *capsule = compiled ? PyObject_GetAttrString(compiled, "_ARRAY_API") : NULL;
    void **functions = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    if (functions) numpy_new_array = (NewArray *)functions[NEW_ARRAY_ENTRY];
    PyErr_Clear();
    Py_XDECREF(capsule);
    Py_XDECREF(compiled);
    Py_XDECREF(empty);
}

/* A later NumPy may lay its arrays out otherwise. Then `as_array` finds none, which is only slower, and
 * `new_array` refuses. */
static int find_array_type(PyObject *module) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *probe = numpy ? PyObject_CallMethod(numpy, "empty", "((ii))", 2, 3) : NULL;
    PyObject *dtype = probe ? PyObject_GetAttrString(probe, "dtype") : NULL;
    Array *array = (Array *)probe;
    if (dtype && array->dtype == dtype && array->axes == 2 && array->shape[1] == 3 && array->strides[0] == 24) {
        array_type = Py_TYPE(probe);
        float64 = Py_NewRef(dtype);
        find_new_array(numpy);
    }
    Py_XDECREF(dtype);
    Py_XDECREF(probe);
    Py_XDECREF(numpy);
    return dtype ? 0 : -1;
}

int describe_span(PyObject *item, Span *span, Py_buffer *view) {
    int took_view = 0;
    Array *array = as_array(item);
    if (item == Py_None) {
        span->data = NULL;
        span->length = 0;
    } else if (array && array->axes > 0 && array->shape[array->axes - 1] > 1) { /* a shorter axis may have any stride */
        span->data = array->data;
        span->length = array->strides[array->axes - 1];
        for (int axis = 0; axis < array->axes; axis++) span->length *= array->shape[axis];
    } else if (PyTuple_CheckExact(item) && PyTuple_Size(item) == 3) {
        Loan loan = {PyTuple_GetItem(item, 0), PyLong_AsSsize_t(PyTuple_GetItem(item, 1)), span};
        span->length = PyLong_AsSsize_t(PyTuple_GetItem(item, 2));
        if (PyErr_Occurred() || locate(&loan) < 0) return -1;
    } else {
        if (PyObject_GetBuffer(item, view, PyBUF_SIMPLE) < 0) return -1;
        span->data = view->buf;
        span->length = view->len;
        took_view = 1;
    }
    span->capacity = span->length;
    return took_view;
}

Py_ssize_t *new_spans(FewSpans *room, Py_ssize_t count) {
    size_t size = sizeof count + count * sizeof(Span);
    Py_ssize_t *table = count <= FEW_SPANS ? (void *)room : PyMem_Malloc(size);
    if (!table) return (Py_ssize_t *)PyErr_NoMemory();
    memset(table, 0, size);
    *table = count;
    return table;
}

void free_spans(FewSpans *room, Py_ssize_t *table) {
    if (table != (void *)room) PyMem_Free(table);
}

PyObject *open_table(Table *table, PyObject *items) {
    int is_list = PyList_Check(items);
    table->views = table->few;
    table->view_count = 0;
    Py_ssize_t count = is_list ? PyList_Size(items) : PyTuple_Size(items);
    table->listed = count < 0 ? NULL : new_spans(&table->room, count);
    if (!table->listed) return count < 0 ? PyErr_Format(PyExc_TypeError, "a call takes a list of spans") : NULL;
    if (count > FEW_SPANS) table->views = PyMem_Malloc(count * sizeof *table->views);
    if (!table->views) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = is_list ? PyList_GetItem(items, i) : PyTuple_GetItem(items, i);
        int took_view = describe_span(item, (Span *)(table->listed + 1) + i, &table->views[table->view_count]);
        if (took_view < 0) return NULL;
        table->view_count += took_view;
    }
    return PyLong_FromVoidPtr(table->listed);
}

void close_table(Table *table) {
    while (table->view_count > 0) PyBuffer_Release(&table->views[--table->view_count]);
    if (table->views != table->few) PyMem_Free(table->views);
    free_spans(&table->room, table->listed);
}

PyObject *hidden_tuple(Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    if (tuple) PyObject_GC_UnTrack(tuple);
    return tuple;
}

PyObject *list_of_nones(Py_ssize_t count) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) PyList_SetItem(list, i, Py_NewRef(Py_None));
    return list;
}

static PyObject *call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count < 2) return PyErr_Format(PyExc_TypeError, "call takes a function and spans");
    if (count > MAX_ARGUMENTS) return PyErr_Format(PyExc_TypeError, "no binding takes so many arguments");
    Table table;
    PyObject *arguments[MAX_ARGUMENTS] = {open_table(&table, args[1])};
    memcpy(arguments + 1, args + 2, (count - 2) * sizeof *args);
    PyObject *result = arguments[0] ? call_with(args[0], arguments) : NULL;
    Py_XDECREF(arguments[0]);
    close_table(&table);
    return result;
}

int add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return status;
}

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

void free_with_fields(PyObject *self, PyObject *const *fields, size_t count) {
    for (size_t i = 0; i < count; i++) Py_XDECREF(fields[i]);
    free_object(self);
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

/* The count lies here since this library, unlike a Python module, is never loaded a second time. */
static PyObject *count_load(PyObject *module, PyObject *unused) {
    static long loads, first_process;
    if (loads++ == 0) first_process = getpid();
    return Py_BuildValue("lN", loads, PyBool_FromLong(first_process != (long)getpid()));
}

static PyObject *is_bare_tensor(PyObject *module, PyObject *value) { return PyBool_FromLong(is_tensor(value)); }

static PyMethodDef functions[] = {
    {"count_load", count_load, METH_NOARGS, NULL},
    {"has_room_for_threads", has_room_for_threads, METH_O, NULL},
    {"release_locks", release_locks, METH_O, NULL},
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {"distinct", (PyCFunction)(void (*)(void))distinct, METH_FASTCALL, NULL},
    {"is_bare_tensor", is_bare_tensor, METH_O, NULL},
    {"lend", (PyCFunction)(void (*)(void))lend, METH_FASTCALL, NULL},
    {"put_row", (PyCFunction)(void (*)(void))put_row, METH_FASTCALL, NULL},
    {"zipped", (PyCFunction)(void (*)(void))zipped, METH_FASTCALL, NULL},
    {"exact_leaves", (PyCFunction)(void (*)(void))exact_leaves, METH_FASTCALL, NULL},
    {"keeping_process_state", keeping_process_state, METH_O, NULL},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "goreplay._native._bridge", NULL, -1, functions};

PyMODINIT_FUNC PyInit__bridge(void) {
    PyObject *module = PyModule_Create(&definition);
    int (*const adders[])(PyObject *) = {
        find_array_type, prepare_nesting, prepare_tensors, add_descriptor_type, add_flag_functions,
        add_handle_type, add_item_types, add_lock_type, add_marshaller_type, add_picker_type, add_pool_type,
        add_adder_type, add_reservation_type, add_row_functions, add_watch_types,
#ifdef __linux__
        add_sharing,
#endif
    };
    for (size_t i = 0; module && i < sizeof adders / sizeof *adders; i++) {
        if (adders[i](module) < 0) Py_CLEAR(module);
    }
    return module;
}
