/* ItemReader: reads a record from Go, and builds the Python item that it was made from.
 *
 * A container hands out items one at a time, to code such as random.sample. Building each in Python
 * would take several times as long as the rest of a training loop's work on it.
 * _native/records.py describes the plans that it follows.
 */
#include "items.h"

static const char *const operation_names[] = {
    "INT", "FLOAT", "BOOL", "CONSTANT", "OBJECT", "VALUE", "ARRAY", "TENSOR", "DEVICE_TENSOR", "TUPLE", "TUPLE_WITH_ATTRIBUTES",
};
enum { FIELDS, DTYPES, PROGRAM, OWNED_PROGRAM };

#define MAX_STEPS 1024
#define MAX_VALUES 256

typedef struct {
    PyObject_HEAD
    PyObject *handle, *plans, *objects, *watch, *outside_modes;
    int64_t list;
    int64_t last_form; /* most lists have one form, so the next record is likely to have it too */
    PyObject *last_plan;
    Py_ssize_t last_site;
} Reader;

/* A record as it was under the lock. `values` has an array or a number for each field. */
typedef struct {
    PyObject *plan, *values, *objects, *key;
    const uint64_t *checksums; /* of its large values, or NULL */
} Fetched;

/* Where Go writes a record: the table of spans first, and then what some of them point to. */
typedef struct {
    Py_ssize_t count;
    Span spans[2 + MAX_VALUES];
    struct { int64_t list, index, remove, form, token, key; } call; /* readCall, in Go */
    uint64_t checksums[MAX_VALUES];
    Number numbers[MAX_VALUES];
} Outputs;

static PyObject *list_read_name, *dict_name, *version_name;

static void drop(Fetched *fetched) {
    Py_CLEAR(fetched->plan);
    Py_CLEAR(fetched->values);
    Py_CLEAR(fetched->objects);
    Py_CLEAR(fetched->key);
}

static PyObject *look_up(PyObject *mapping, int64_t number) {
    PyObject *key = PyLong_FromLongLong(number);
    PyObject *value = key ? PyObject_GetItem(mapping, key) : NULL;
    Py_XDECREF(key);
    return value;
}

static Field *field_of(PyObject *plan, Py_ssize_t index) {
    return (Field *)PyBytes_AsString(PyTuple_GetItem(PyTuple_GetItem(plan, FIELDS), index));
}

/* Each value gets memory of its own, so that keeping one does not keep the others. */
static PyObject *make_room(PyObject *plan, Outputs *outputs) {
    PyObject *dtypes = PyTuple_GetItem(plan, DTYPES);
    Py_ssize_t count = PyTuple_Size(dtypes);
    if (count < 0 || count > MAX_VALUES) return PyErr_Format(PyExc_ValueError, "a record has too many values");
    PyObject *values = list_of_nones(count);
    outputs->count = 2 + count;
    outputs->spans[0] = (Span){&outputs->call, sizeof outputs->call, sizeof outputs->call};
    outputs->spans[1] = (Span){outputs->checksums, sizeof outputs->checksums, sizeof outputs->checksums};
    for (Py_ssize_t at = 0; values && at < count; at++) {
        Field *field = field_of(plan, at);
        PyObject *value = field->kind == ARRAY ? (PyObject *)new_array(PyTuple_GetItem(dtypes, at), field->axes, field->shape) : Py_NewRef(Py_None);
        void *bytes = value && field->kind == ARRAY ? ((Array *)value)->data : &outputs->numbers[at];
        outputs->spans[2 + at] = (Span){bytes, field->size, field->size};
        if (!value || PyList_SetItem(values, at, value) < 0) Py_CLEAR(values);
    }
    return values;
}

static int make_numbers(PyObject *plan, Outputs *outputs, PyObject *values) {
    for (Py_ssize_t at = 0; at < outputs->count - 2; at++) {
        if (outputs->spans[2 + at].data != &outputs->numbers[at]) continue;
        int64_t kind = field_of(plan, at)->kind;
        Number number = outputs->numbers[at];
        PyObject *made = kind == PYTHON_BOOL ? PyBool_FromLong(number.flag) : kind == PYTHON_INT ? PyLong_FromLongLong(number.whole) : PyFloat_FromDouble(number.real);
        if (!made || PyList_SetItem(values, at, made) < 0) return -1;
    }
    return 0;
}

/* Returns 1 once it has read the record, -1 on an error, and 0 if its form is not the last one. */
static int try_fetch(Reader *reader, Outputs *outputs, Fetched *fetched) {
    int64_t form = outputs->call.form = reader->last_form;
    fetched->plan = Py_NewRef(reader->last_plan);
    if (!(fetched->values = make_room(fetched->plan, outputs))) return -1;
    PyObject *address = PyLong_FromVoidPtr(outputs), *arguments = address ? hidden_tuple(2) : NULL;
    if (arguments) PyTuple_SetItem(arguments, 0, Py_NewRef(address));
    PyObject *release = arguments ? lock_attached(reader->handle) : NULL;
    int status = -1;
    if (release) {
        PyObject *result = call_binding(reader->handle, list_read_name, arguments, 1);
        if (result) status = PyObject_IsTrue(result);
        Py_XDECREF(result);
        /* Once the lock is dropped, another thread may overwrite the record and forget its objects. */
        if (status > 0) fetched->objects = outputs->call.token ? look_up(reader->objects, outputs->call.token) : Py_NewRef(Py_None);
        if (status > 0 && !fetched->objects) status = -1;
        unlock(release);
    }
    Py_XDECREF(address);
    Py_XDECREF(arguments);
    if (status <= 0) return status;
    if (!(fetched->key = PyLong_FromLongLong(outputs->call.key))) return -1;
    if (outputs->call.form == form) return make_numbers(fetched->plan, outputs, fetched->values) < 0 ? -1 : 1;
    Py_CLEAR(fetched->plan); /* it is a blank, which Go reads whatever was expected */
    return (fetched->plan = look_up(reader->plans, 0)) ? 1 : -1;
}

static int fetch(Reader *reader, PyObject *index, int remove, Outputs *outputs, Fetched *fetched) {
    *fetched = (Fetched){.checksums = outputs->checksums};
    outputs->call.list = reader->list;
    outputs->call.remove = remove;
    if ((outputs->call.index = PyLong_AsLongLong(index)) == -1 && PyErr_Occurred()) return -1;
    for (;;) {
        int status = try_fetch(reader, outputs, fetched);
        if (status > 0) return 0;
        drop(fetched);
        PyObject *old = reader->last_plan, *plan = status == 0 ? look_up(reader->plans, outputs->call.form) : NULL;
        if (!plan) return -1;
        reader->last_form = outputs->call.form;
        reader->last_plan = plan;
        Py_DECREF(old);
    }
}

/* Moves the top of the stack into a tuple. */
static PyObject *gather(PyObject **stack, Py_ssize_t *depth, Py_ssize_t count) {
    if (count < 0 || count > *depth) return PyErr_Format(PyExc_ValueError, "a tuple has more parts than its record");
    PyObject *made = PyTuple_New(count);
    while (made && count > 0) PyTuple_SetItem(made, --count, stack[--*depth]);
    return made;
}

/* A tensor that is made under inference_mode has no version, and is refused by autograd later. */
static PyObject *make_tensor(Reader *reader, PyObject *finisher, PyObject *array, PyObject **version) {
    PyObject *tensor = PyObject_CallFunctionObjArgs(finisher, array, NULL);
    if (!tensor || (*version = PyObject_GetAttr(tensor, version_name))) return tensor;
    Py_CLEAR(tensor);
    if (!PyErr_ExceptionMatches(PyExc_RuntimeError)) return NULL;
    PyErr_Clear();
    return PyObject_CallFunctionObjArgs(reader->outside_modes, finisher, array, NULL);
}

static int watch_attributes(Reader *reader, Fetched *fetched, PyObject *tuple) {
    Subject subject = {.object = PyObject_GetAttr(tuple, dict_name)};
    if (!subject.object && PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
    int status = subject.object ? watch_value(reader->watch, fetched->key, &subject) : PyErr_Occurred() ? -1 : 0;
    Py_XDECREF(subject.object);
    return status;
}

/* Watches the array of a field, the tensor that has been made from it, or both. */
static int watch_field(Reader *reader, Fetched *fetched, long operation, Py_ssize_t at, PyObject *made, PyObject *version) {
    const int writeable = 0x400;
    Subject subject = {.object = operation == ARRAY ? NULL : made, .version = version};
    if (operation == DEVICE_TENSOR) {
        PyObject *done = PyObject_CallMethod(reader->watch, "add_on_device", "OO", fetched->key, made);
        Py_XDECREF(done);
        return done ? 0 : -1;
    }
    subject.array = PyList_GetItem(fetched->values, at);
    subject.size = field_of(fetched->plan, at)->size;
    subject.checksum = fetched->checksums ? &fetched->checksums[at] : NULL;
    if (operation == ARRAY) ((Array *)subject.array)->flags &= ~writeable;
    return watch_value(reader->watch, fetched->key, &subject);
}

static PyObject *run_step(Reader *reader, PyObject *step, Fetched *fetched, int owned, PyObject **stack, Py_ssize_t *depth) {
    PyObject *finisher = PyTuple_GetItem(step, 2), *source, *made, *version = NULL;
    if (!finisher) return NULL;
    PyObject *argument = PyTuple_GetItem(step, 1);
    long operation = PyLong_AsLong(PyTuple_GetItem(step, 0));
    switch (operation) {
    case CONSTANT: source = Py_NewRef(argument); break;
    case OBJECT: source = PyObject_GetItem(fetched->objects, argument); break;
    case TUPLE:
    case TUPLE_WITH_ATTRIBUTES: source = gather(stack, depth, PyLong_AsSsize_t(argument)); break;
    default: source = Py_XNewRef(PyList_GetItem(fetched->values, PyLong_AsSsize_t(argument)));
    }
    if (!source) return NULL;
    int is_tensor = operation == TENSOR || operation == DEVICE_TENSOR, status = 0;
    if (is_tensor) {
        made = make_tensor(reader, finisher, source, &version);
    } else {
        made = finisher == Py_None ? Py_NewRef(source) : PyObject_CallFunctionObjArgs(finisher, source, NULL);
    }
    if (made && !owned && operation == TUPLE_WITH_ATTRIBUTES) status = watch_attributes(reader, fetched, made);
    if (made && !owned && (is_tensor || operation == ARRAY)) status = watch_field(reader, fetched, operation, PyLong_AsSsize_t(argument), made, version);
    if (status < 0) Py_CLEAR(made);
    Py_XDECREF(version);
    Py_DECREF(source);
    return made;
}

static PyObject *build(Reader *reader, Fetched *fetched, int owned) {
    PyObject *program = PyTuple_GetItem(fetched->plan, owned ? OWNED_PROGRAM : PROGRAM), *stack[MAX_STEPS];
    Py_ssize_t steps = program ? PyTuple_Size(program) : -1, depth = 0, done = 0;
    while (done < steps && steps <= MAX_STEPS) {
        PyObject *made = run_step(reader, PyTuple_GetItem(program, done), fetched, owned, stack, &depth);
        if (!made) break;
        stack[depth++] = made;
        done++;
    }
    if (done == steps && depth == 1) return stack[0];
    while (depth > 0) Py_DECREF(stack[--depth]);
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "a record's program makes no sense");
}

static PyObject *reader_read(Reader *reader, PyObject *const *args, Py_ssize_t count) {
    if (count < 1 || count > 2) return PyErr_Format(PyExc_TypeError, "read takes an index and a site");
    Py_ssize_t site = count == 2 ? PyLong_AsSsize_t(args[1]) : reader->last_site;
    int in_a_loop = site == reader->last_site;
    Outputs outputs;
    Fetched fetched;
    if (PyErr_Occurred() || fetch(reader, args[0], 0, &outputs, &fetched) < 0) return NULL;
    reader->last_site = site;
    PyObject *item = check_before_reading(reader->watch, fetched.key, in_a_loop) < 0 ? NULL : build(reader, &fetched, 0);
    drop(&fetched);
    return item;
}

static PyObject *reader_take(Reader *reader, PyObject *index) {
    Outputs outputs;
    Fetched fetched;
    if (fetch(reader, index, 1, &outputs, &fetched) < 0) return NULL;
    PyObject *item = build(reader, &fetched, 1);
    drop(&fetched);
    return item;
}

static PyObject *reader_fetch(Reader *reader, PyObject *index) {
    Outputs outputs;
    Fetched fetched;
    if (fetch(reader, index, 0, &outputs, &fetched) < 0) return NULL;
    return Py_BuildValue("NNNN", fetched.plan, fetched.values, fetched.objects, fetched.key);
}

static PyObject *reader_build(Reader *reader, PyObject *args) {
    Fetched fetched = {NULL};
    int owned;
    if (!PyArg_ParseTuple(args, "(OOOO)p", &fetched.plan, &fetched.values, &fetched.objects, &fetched.key, &owned)) return NULL;
    return build(reader, &fetched, owned);
}

static PyObject *reader_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *given[5];
    long long list;
    if (!PyArg_ParseTuple(args, "O!LOOO!O", handle_type, &given[0], &list, &given[1], &given[2], watch_type, &given[3], &given[4])) return NULL;
    Reader *reader = (Reader *)PyType_GenericAlloc(type, 0);
    if (!reader) return NULL;
    PyObject **fields[] = {&reader->handle, &reader->plans, &reader->objects, &reader->watch, &reader->outside_modes};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) *fields[i] = Py_NewRef(given[i]);
    reader->list = list;
    if (!(reader->last_plan = look_up(reader->plans, 0))) Py_CLEAR(reader);
    return (PyObject *)reader;
}

/* An object that is kept by reference may refer back to its container, so the collector must see these. */
static int reader_traverse(Reader *reader, visitproc visit, void *arg) {
    Py_VISIT(reader->handle);
    Py_VISIT(reader->plans);
    Py_VISIT(reader->last_plan);
    Py_VISIT(reader->objects);
    Py_VISIT(reader->watch);
    Py_VISIT(Py_TYPE((PyObject *)reader));
    return 0;
}

static void reader_dealloc(Reader *reader) {
    PyObject_GC_UnTrack(reader);
    PyObject *fields[] = {reader->handle, reader->last_plan, reader->plans, reader->objects, reader->watch, reader->outside_modes};
    free_with_fields((PyObject *)reader, fields, 6);
}

static PyMethodDef reader_methods[] = {
    {"read", (PyCFunction)(void (*)(void))reader_read, METH_FASTCALL, NULL},
    {"take", (PyCFunction)reader_take, METH_O, NULL},
    {"fetch", (PyCFunction)reader_fetch, METH_O, NULL},
    {"build", (PyCFunction)reader_build, METH_VARARGS, NULL},
    {NULL},
};
static PyType_Slot reader_slots[] = {
    {Py_tp_new, reader_new},
    {Py_tp_traverse, reader_traverse},
    {Py_tp_dealloc, reader_dealloc},
    {Py_tp_methods, reader_methods},
    {0},
};
static PyType_Spec reader_spec = {
    "goreplay._native._bridge.ItemReader", sizeof(Reader), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, reader_slots,
};

int add_item_reader_type(PyObject *module) {
    list_read_name = PyUnicode_InternFromString("ListRead");
    dict_name = PyUnicode_InternFromString("__dict__");
    version_name = PyUnicode_InternFromString("_version");
    if (!list_read_name || !dict_name || !version_name) return -1;
    for (long operation = 0; operation < OPERATIONS; operation++) {
        if (PyModule_AddIntConstant(module, operation_names[operation], operation) < 0) return -1;
    }
    if (PyModule_AddIntMacro(module, MAX_STEPS) < 0 || PyModule_AddIntMacro(module, MAX_VALUES) < 0) return -1;
    return add_type(module, &reader_spec);
}
