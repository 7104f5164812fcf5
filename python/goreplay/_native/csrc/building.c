/* Builds the Python item that a record was made from, and has what is in it watched.
 *
 * In Python that would take several times as long as the rest of a training loop's work on the item.
 */
#include "items.h"

static PyObject *dict_name, *version_name;
static newfunc new_tuple;

void drop_record(Record *record) {
    Py_CLEAR(record->plan);
    Py_CLEAR(record->objects);
    while (record->count > 0) Py_XDECREF(record->values[--record->count].object);
}

/* Moves the top of the stack into a tuple. */
static PyObject *pop_tuple(PyObject **stack, Py_ssize_t *depth, Py_ssize_t count) {
    if (count < 0 || count > *depth) return PyErr_Format(PyExc_ValueError, "a tuple has more parts than its record");
    PyObject *made = PyTuple_New(count);
    while (made && count > 0) PyTuple_SetItem(made, --count, stack[--*depth]);
    return made;
}

/* Takes over the reference to the source. A subclass of tuple is made without its own `__new__`. */
static PyObject *finish(PyObject *finisher, PyObject *source) {
    if (!source || finisher == Py_None) return source;
    PyObject *made, *arguments = NULL;
    if (PyType_Check(finisher) && PyType_GetFlags((PyTypeObject *)finisher) & Py_TPFLAGS_TUPLE_SUBCLASS) {
        made = (arguments = PyTuple_Pack(1, source)) ? new_tuple((PyTypeObject *)finisher, arguments, NULL) : NULL;
    } else {
        made = PyObject_CallFunctionObjArgs(finisher, source, NULL);
    }
    Py_XDECREF(arguments);
    Py_DECREF(source);
    return made;
}

/* A tensor that is made under inference_mode has no version, and is refused by autograd later. */
static PyObject *make_tensor(ItemList *list, PyObject *finisher, PyObject *array, PyObject **version) {
    PyObject *tensor = PyObject_CallFunctionObjArgs(finisher, array, NULL);
    if (!tensor || (*version = PyObject_GetAttr(tensor, version_name))) return tensor;
    Py_CLEAR(tensor);
    if (!PyErr_ExceptionMatches(PyExc_RuntimeError)) return NULL;
    PyErr_Clear();
    return PyObject_CallFunctionObjArgs(list->outside_modes, finisher, array, NULL);
}

static PyObject *build_tensor(ItemList *list, Record *record, Value *value, long operation, PyObject *finisher, int owned) {
    PyObject *version = NULL, *tensor = value->is_cut ? Py_NewRef(value->object) : make_tensor(list, finisher, value->object, &version);
    if (tensor && !owned && operation == DEVICE_TENSOR) {
        PyObject *done = PyObject_CallMethod(list->watch, "add_on_device", "LO", (long long)record->key, tensor);
        if (!done) Py_CLEAR(tensor);
        Py_XDECREF(done);
    } else if (tensor && !owned) {
        value->subject.object = tensor;
        if (!value->is_cut) value->subject.array = value->object, value->subject.version = version;
        if (watch_value(list->watch, record->key, &value->subject) < 0) Py_CLEAR(tensor);
    }
    Py_XDECREF(version);
    return tensor;
}

static PyObject *lend_array(ItemList *list, Record *record, Value *value) {
    const int writeable = 0x400;
    ((Array *)(value->subject.array = value->object))->flags &= ~writeable;
    return watch_value(list->watch, record->key, &value->subject) < 0 ? NULL : Py_NewRef(value->object);
}

/* Watches what the program can assign to: a list, or the attributes of anything else. */
static int watch_members(ItemList *list, Record *record, PyObject *made) {
    Subject subject = {.place = -1, .object = PyList_Check(made) ? Py_NewRef(made) : PyObject_GetAttr(made, dict_name)};
    if (!subject.object && PyErr_ExceptionMatches(PyExc_AttributeError)) {
        PyErr_Clear();
        if (PyDict_Check(made)) subject.object = Py_NewRef(made);
    }
    int status = subject.object ? watch_value(list->watch, record->key, &subject) : PyErr_Occurred() ? -1 : 0;
    Py_XDECREF(subject.object);
    return status;
}

static PyObject *run_step(ItemList *list, PyObject *step, Record *record, int owned, PyObject **stack, Py_ssize_t *depth) {
    PyObject *finisher = PyTuple_GetItem(step, 2);
    if (!finisher) return NULL;
    PyObject *argument = PyTuple_GetItem(step, 1);
    long operation = PyLong_AsLong(PyTuple_GetItem(step, 0));
    if (operation == CONSTANT) return Py_NewRef(argument);
    if (operation == OBJECT) return PyObject_GetItem(record->objects, argument);
    Py_ssize_t number = PyLong_AsSsize_t(argument);
    if (operation == TUPLE || operation == TUPLE_WITH_ATTRIBUTES) {
        PyObject *made = finish(finisher, pop_tuple(stack, depth, number));
        if (made && !owned && operation == TUPLE_WITH_ATTRIBUTES && watch_members(list, record, made) < 0) Py_CLEAR(made);
        return made;
    }
    if (number < 0 || number >= record->count) return NULL;
    Value *value = &record->values[number];
    if (operation == TENSOR || operation == DEVICE_TENSOR) return build_tensor(list, record, value, operation, finisher, owned);
    return operation == ARRAY && !owned ? lend_array(list, record, value) : finish(finisher, Py_NewRef(value->object));
}

PyObject *build(ItemList *list, Record *record, long purpose) {
    PyObject *program = PyTuple_GetItem(record->plan, purpose == OWNED ? OWNED_PROGRAM : PROGRAM), *stack[MAX_STEPS];
    int owned = purpose < LENT;
    Py_ssize_t steps = program ? PyTuple_Size(program) : -1, depth = 0, done = 0;
    while (done < steps && steps <= MAX_STEPS) {
        PyObject *made = run_step(list, PyTuple_GetItem(program, done), record, owned, stack, &depth);
        if (!made) break;
        stack[depth++] = made;
        done++;
    }
    if (done == steps && depth == 1) return stack[0];
    while (depth > 0) Py_DECREF(stack[--depth]);
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "a record's program makes no sense");
}

PyObject *zipped(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    PyObject *columns = count == 2 ? PySequence_Tuple(args[1]) : PyErr_Format(PyExc_TypeError, "zipped takes a finisher and columns");
    PyObject *first = columns ? PyTuple_GetItem(columns, 0) : NULL;
    Py_ssize_t length = first ? PySequence_Size(first) : -1, width = first ? PyTuple_Size(columns) : 0;
    PyObject *rows = length < 0 ? NULL : list_of_nones(length);
    for (Py_ssize_t at = 0; rows && at < length; at++) {
        PyObject *row = hidden_tuple(width);
        for (Py_ssize_t column = 0; row && column < width; column++) {
            PyObject *value = PySequence_GetItem(PyTuple_GetItem(columns, column), at);
            if (!value || PyTuple_SetItem(row, column, value) < 0) Py_CLEAR(row);
        }
        if (!(row = finish(args[0], row)) || PyList_SetItem(rows, at, row) < 0) Py_CLEAR(rows);
    }
    Py_XDECREF(columns);
    return rows;
}

int prepare_building(void) {
    new_tuple = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    dict_name = PyUnicode_InternFromString("__dict__");
    version_name = PyUnicode_InternFromString("_version");
    return new_tuple && dict_name && version_name ? 0 : -1;
}
