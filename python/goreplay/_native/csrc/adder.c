/* Adder: does all of a usual `add_vector` in one call, since for small steps Python takes longer than Go.
 *
 * It returns the ids or, for steps that are in any way unusual, adds nothing and returns None. Python
 * then goes the long way, which copes with them or says what is wrong.
 */
#include "bridge.h"

typedef struct {
    PyObject_HEAD
    PyObject *source; /* which owns the rest */
    PyObject *engine, *pack, *keys, *ids_dtype, *short_name, *long_name, *hearing, *heed, *mistakes, *table;
    Py_ssize_t most_rows, long_rows;
} Adder;

/* The arguments of `add`. */
enum { ROWS, OBS, ACTION, REWARD, NEXT_OBS, TERMINATED, TRUNCATED, ERRORS, EXTRAS, STREAM, STRIDE, WHERE, UNLESS, ARGUMENTS };

static PyObject *zero, *growth_name, *next_check_name, *shape_name;

static void push(PyObject *tuple, Py_ssize_t *at, PyObject *value) { PyTuple_SetItem(tuple, (*at)++, Py_NewRef(value)); }

/* Returns 0 unless an observation with keys is a dict that has just those. */
static int push_observation(Adder *adder, PyObject *tuple, Py_ssize_t *at, PyObject *obs) {
    Py_ssize_t count = PyTuple_Size(adder->keys);
    if (!count) push(tuple, at, obs);
    if (count && !(PyDict_Check(obs) && PyDict_Size(obs) == count)) return 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *key = PyTuple_GetItem(adder->keys, i);
        PyObject *value = PyDict_Contains(obs, key) > 0 ? PyObject_GetItem(obs, key) : NULL;
        if (!value) return 0;
        PyTuple_SetItem(tuple, (*at)++, value);
    }
    return 1;
}

/* The Marshaller's spans, or NULL. There is then an error only if the long way would not find it again. */
static PyObject *spans_of(Adder *adder, PyObject *const *args, Py_ssize_t rows, PyObject *ids, PyObject *streams) {
    int has_extras = args[EXTRAS] != Py_None;
    Py_ssize_t at = 1, leaves = Py_MAX(PyTuple_Size(adder->keys), 1);
    PyObject *values = hidden_tuple(9 + 2 * leaves + has_extras), *spans = NULL;
    PyObject *count = values ? PyLong_FromSsize_t(rows) : NULL;
    int fits = count && PyTuple_SetItem(values, 0, count) == 0;
    for (int argument = OBS; fits && argument < EXTRAS + has_extras; argument++) {
        if (argument == OBS || argument == NEXT_OBS) {
            fits = push_observation(adder, values, &at, args[argument]);
        } else {
            push(values, &at, args[argument]);
        }
    }
    if (fits) {
        push(values, &at, ids);
        push(values, &at, args[WHERE]);
        push(values, &at, streams);
        spans = PyObject_Call(adder->pack, values, NULL);
    }
    Py_XDECREF(values);
    if (!spans && (PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError))) PyErr_Clear();
    return spans;
}

/* Go's verdict, or NULL. Whoever fills `unless` and then reads the buffer cannot miss these steps. */
static PyObject *call_go(Adder *adder, PyObject *spans, Py_ssize_t rows, PyObject *stream, PyObject *stride, PyObject *unless) {
    PyObject *arguments = hidden_tuple(5), *verdict = NULL;
    PyObject *release = arguments ? lock_attached(adder->engine) : NULL;
    if (release) {
        Py_ssize_t first = 0, after_root = 2;
        push(arguments, &first, spans);
        push(arguments, &after_root, stream);
        push(arguments, &after_root, stride);
        push(arguments, &after_root, adder->hearing);
        PyObject *name = rows > adder->long_rows ? adder->long_name : adder->short_name;
        if (unless == Py_None || PyDict_Size(unless) == 0) verdict = call_binding(adder->engine, name, arguments, 1);
        unlock(release);
    }
    if (!verdict && PyErr_ExceptionMatches(PyExc_BlockingIOError)) PyErr_Clear(); /* the long way waits for a rate limit */
    Py_XDECREF(arguments);
    return verdict;
}

/* Raises for refused steps, and has the table do what is due now and then. */
static int follow_up(Adder *adder, PyObject *verdict, const int64_t *ids, Py_ssize_t rows) {
    if (PyObject_IsTrue(verdict)) {
        PyObject *heeded = PyObject_CallFunctionObjArgs(adder->heed, verdict, NULL);
        if (!heeded) return -1;
        Py_DECREF(heeded);
    }
    while (rows > 1 && ids[rows - 1] < 0) rows--;
    PyObject *growth = PyObject_GetAttr(adder->table, growth_name);
    PyObject *limit = growth ? PyObject_GetAttr(growth, next_check_name) : NULL;
    int is_due = limit && (PyByteArray_AsString(adder->mistakes)[0] || ids[rows - 1] >= PyFloat_AsDouble(limit));
    Py_XDECREF(limit);
    Py_XDECREF(growth);
    if (is_due) Py_XDECREF(PyObject_CallMethod(adder->table, "after_adding", "L", (long long)ids[rows - 1]));
    return PyErr_Occurred() ? -1 : 0;
}

/* It is 0 unless they are a vector. */
static Py_ssize_t count_flags(PyObject *flags) {
    Array *array = as_array(flags);
    if (array) return array->axes == 1 ? array->shape[0] : 0;
    PyObject *shape = is_tensor(flags) ? PyObject_GetAttr(flags, shape_name) : NULL;
    Py_ssize_t count = shape && PyTuple_Size(shape) == 1 ? PyLong_AsSsize_t(PyTuple_GetItem(shape, 0)) : 0;
    Py_XDECREF(shape);
    return count;
}

static PyObject *adder_add(Adder *adder, PyObject *const *args, Py_ssize_t count) {
    if (count != ARGUMENTS) return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENTS);
    Py_ssize_t rows = args[ROWS] == Py_None ? count_flags(args[TERMINATED]) : PyLong_AsSsize_t(args[ROWS]);
    int is_listed = !PyLong_CheckExact(args[STREAM]);
    Array *ids = 0 < rows && rows <= adder->most_rows ? new_array(adder->ids_dtype, 1, &rows) : NULL;
    PyObject *spans = ids ? spans_of(adder, args, rows, (PyObject *)ids, is_listed ? args[STREAM] : Py_None) : NULL;
    PyObject *verdict = spans ? call_go(adder, spans, rows, is_listed ? zero : args[STREAM], args[STRIDE], args[UNLESS]) : NULL;
    Py_XDECREF(spans);
    if (!verdict || follow_up(adder, verdict, ids->data, rows) < 0) Py_CLEAR(ids);
    Py_XDECREF(verdict);
    return ids || PyErr_Occurred() ? (PyObject *)ids : Py_NewRef(Py_None);
}

static PyObject *adder_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Adder *adder = (Adder *)PyType_GenericAlloc(type, 0);
    if (!adder) return NULL;
    adder->source = Py_NewRef(args);
    if (!PyArg_ParseTuple(args, "O!OO!OUUOOYOnn", handle_type, &adder->engine, &adder->pack, &PyTuple_Type, &adder->keys, &adder->ids_dtype,
                          &adder->short_name, &adder->long_name, &adder->hearing, &adder->heed, &adder->mistakes, &adder->table,
                          &adder->most_rows, &adder->long_rows)) {
        Py_CLEAR(adder);
    }
    return (PyObject *)adder;
}

static void adder_dealloc(Adder *adder) { free_with_fields((PyObject *)adder, &adder->source, 1); }

static PyObject *flags_at(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "expected a key, NumPy's False and True, and dicts");
    PyObject *key = args[0], *no = args[1], *yes = args[2], *dicts = args[3];
    if (!PyList_CheckExact(dicts)) Py_RETURN_NONE;
    Py_ssize_t length = PyList_Size(dicts);
    PyObject *flags = PyBytes_FromStringAndSize(NULL, length);
    char *bytes = flags ? PyBytes_AsString(flags) : NULL;
    for (Py_ssize_t i = 0; flags && i < length; i++) {
        PyObject *dict = PyList_GetItem(dicts, i);
        int is_dict = dict && PyDict_CheckExact(dict);
        PyObject *value = is_dict ? PyDict_GetItemWithError(dict, key) : NULL;
        bytes[i] = value == Py_True || value == yes;
        if (!is_dict || (value ? !bytes[i] && value != Py_False && value != no : PyErr_Occurred() != NULL)) Py_CLEAR(flags);
    }
    return flags || PyErr_Occurred() ? flags : Py_NewRef(Py_None);
}

static PyMethodDef adder_methods[] = {{"add", (PyCFunction)(void (*)(void))adder_add, METH_FASTCALL, NULL}, {NULL}};
static PyType_Slot adder_slots[] = {{Py_tp_new, adder_new}, {Py_tp_dealloc, adder_dealloc}, {Py_tp_methods, adder_methods}, {0}};
static PyType_Spec adder_spec = {"goreplay._native._bridge.Adder", sizeof(Adder), 0, Py_TPFLAGS_DEFAULT, adder_slots};
static PyMethodDef functions[] = {{"flags_at", (PyCFunction)(void (*)(void))flags_at, METH_FASTCALL, NULL}, {NULL}};

int add_adder_type(PyObject *module) {
    zero = PyLong_FromLong(0);
    growth_name = PyUnicode_InternFromString("growth");
    next_check_name = PyUnicode_InternFromString("next_check");
    shape_name = PyUnicode_InternFromString("shape");
    return PyErr_Occurred() || PyModule_AddFunctions(module, functions) < 0 ? -1 : add_type(module, &adder_spec);
}
