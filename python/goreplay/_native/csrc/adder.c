/* Adder: does all of a usual `add` or `add_vector` in one call, since for small steps Python takes longer than Go.
 *
 * It returns the ids or, for steps that are in any way unusual, adds nothing and returns None. Python
 * then goes the long way, which copes with them or says what is wrong.
 */
#include "bridge.h"

typedef struct {
    PyObject_HEAD
    PyObject *source; /* which owns the rest */
    PyObject *engine, *pack_one, *pack, *skeletons, *ids_dtype, *short_name, *long_name, *hearing, *heed, *mistakes, *table;
    PyObject *growth;
    Py_ssize_t most_rows, long_rows;
    int is_flat; /* whether each value of a step is its own leaf, and there are no extras */
} Adder;

/* The arguments of `add`. */
enum { ROWS, OBS, ACTION, REWARD, NEXT_OBS, TERMINATED, TRUNCATED, ERRORS, EXTRAS, STREAM, STRIDE, WHERE, UNLESS, ARGUMENTS };
enum { STEP_VALUES = EXTRAS - ROWS, FEW_VALUES = 32 };

static PyObject *zero, *add_name, *next_check_name;

/* A Marshaller's spans for the values of a step and some more, or NULL. `rows` is -1 for a single step.
 * There is an error only if the long way would not find it again. */
static PyObject *spans_of(Adder *adder, PyObject *const *step, Py_ssize_t rows, PyObject *const *more, int count) {
    PyObject *marshaller = PyCFunction_GetSelf(rows < 0 ? adder->pack_one : adder->pack), *spans = NULL;
    PyObject *first = rows < 0 ? Py_NewRef(Py_None) : PyLong_FromSsize_t(rows);
    PyObject *leaves = adder->is_flat ? NULL : PyList_New(0);
    int fits = first && (adder->is_flat ? step[STEP_VALUES - 1] == Py_None : leaves != NULL);
    for (int at = 0; leaves && fits && at < STEP_VALUES; at++) fits = collect_leaves(PyTuple_GetItem(adder->skeletons, at), step[at], rows, leaves) > 0;
    Py_ssize_t found = leaves ? PyList_Size(leaves) : STEP_VALUES - 1;
    PyObject *few[FEW_VALUES], **values = 1 + found + count <= FEW_VALUES ? few : PyMem_New(PyObject *, 1 + found + count);
    if (fits && values) {
        values[0] = first;
        for (Py_ssize_t at = 0; at < found; at++) values[1 + at] = leaves ? PyList_GetItem(leaves, at) : step[at];
        memcpy(values + 1 + found, more, count * sizeof *more);
        spans = marshal(marshaller, values, 1 + found + count);
    }
    if (values != few) PyMem_Free(values);
    Py_XDECREF(leaves);
    Py_XDECREF(first);
    if (!spans && (PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError))) PyErr_Clear();
    return spans;
}

/* Go's answer, or NULL. Whoever fills `unless` and then reads the buffer cannot miss these steps. */
static PyObject *call_go(Adder *adder, PyObject *name, PyObject *spans, PyObject *const *values, int count, PyObject *unless) {
    PyObject *release = lock_attached(adder->engine);
    if (!release) return NULL;
    PyObject *answer = unless == Py_None || PyDict_Size(unless) == 0 ? call_binding(adder->engine, name, spans, values, count) : NULL;
    unlock(release);
    if (!answer && PyErr_ExceptionMatches(PyExc_BlockingIOError)) PyErr_Clear(); /* the long way waits for a rate limit */
    return answer;
}

/* Raises for refused steps, and has the table do what is due now and then. */
static int follow_up(Adder *adder, PyObject *verdict, const int64_t *ids, Py_ssize_t rows) {
    if (PyObject_IsTrue(verdict)) {
        PyObject *heeded = PyObject_CallFunctionObjArgs(adder->heed, verdict, NULL);
        if (!heeded) return -1;
        Py_DECREF(heeded);
    }
    while (rows > 1 && ids[rows - 1] < 0) rows--;
    PyObject *limit = PyObject_GetAttr(adder->growth, next_check_name);
    int is_due = limit && (PyByteArray_AsString(adder->mistakes)[0] || ids[rows - 1] >= PyFloat_AsDouble(limit));
    Py_XDECREF(limit);
    if (is_due) Py_XDECREF(PyObject_CallMethod(adder->table, "after_adding", "L", (long long)ids[rows - 1]));
    return PyErr_Occurred() ? -1 : 0;
}

/* It is 0 unless they are a vector. */
static Py_ssize_t count_flags(PyObject *flags) {
    Array *array = as_array(flags);
    if (array) return array->axes == 1 ? array->shape[0] : 0;
    return is_tensor(flags) ? vector_length(flags) : 0;
}

static PyObject *adder_add(Adder *adder, PyObject *const *args, Py_ssize_t count) {
    if (count != ARGUMENTS) return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENTS);
    Py_ssize_t rows = args[ROWS] == Py_None ? count_flags(args[TERMINATED]) : PyLong_AsSsize_t(args[ROWS]);
    int is_listed = !PyLong_CheckExact(args[STREAM]);
    Array *ids = 0 < rows && rows <= adder->most_rows ? new_array(adder->ids_dtype, 1, &rows) : NULL;
    PyObject *more[] = {(PyObject *)ids, args[WHERE], is_listed ? args[STREAM] : Py_None};
    PyObject *spans = ids ? spans_of(adder, args + OBS, rows, more, 3) : NULL;
    PyObject *values[] = {is_listed ? zero : args[STREAM], args[STRIDE], adder->hearing};
    PyObject *verdict = spans ? call_go(adder, rows > adder->long_rows ? adder->long_name : adder->short_name, spans, values, 3, args[UNLESS]) : NULL;
    Py_XDECREF(spans);
    if (!verdict || follow_up(adder, verdict, ids->data, rows) < 0) Py_CLEAR(ids);
    Py_XDECREF(verdict);
    return ids || PyErr_Occurred() ? (PyObject *)ids : Py_NewRef(Py_None);
}

static PyObject *adder_add_one(Adder *adder, PyObject *const *args, Py_ssize_t count) {
    if (count != STEP_VALUES + 1) return PyErr_Format(PyExc_TypeError, "expected a step's values and its stream");
    PyObject *spans = spans_of(adder, args, -1, &adder->mistakes, 1);
    PyObject *answer = spans ? call_go(adder, add_name, spans, args + STEP_VALUES, 1, Py_None) : NULL;
    Py_XDECREF(spans);
    if (!answer) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    int64_t id = PyLong_AsSsize_t(answer);
    PyObject *verdict = PyLong_FromLongLong(id < 0 ? -id : 0); /* Go answers a refusal with the negative of its verdict */
    if (!verdict || follow_up(adder, verdict, &id, 1) < 0) Py_CLEAR(answer);
    Py_XDECREF(verdict);
    return answer;
}

static PyObject *adder_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Adder *adder = (Adder *)PyType_GenericAlloc(type, 0);
    if (!adder) return NULL;
    adder->source = Py_NewRef(args);
    if (!PyArg_ParseTuple(args, "O!OOO!OUUOOYOOnnp", handle_type, &adder->engine, &adder->pack_one, &adder->pack, &PyTuple_Type, &adder->skeletons, &adder->ids_dtype,
                          &adder->short_name, &adder->long_name, &adder->hearing, &adder->heed, &adder->mistakes, &adder->table,
                          &adder->growth, &adder->most_rows, &adder->long_rows, &adder->is_flat)) {
        Py_CLEAR(adder);
    } else if (PyTuple_Size(adder->skeletons) != STEP_VALUES) {
        Py_CLEAR(adder);
        PyErr_SetString(PyExc_ValueError, "csrc/adder.c needs an argument for each value of Steps");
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

static PyMethodDef adder_methods[] = {
    {"add", (PyCFunction)(void (*)(void))adder_add, METH_FASTCALL, NULL},
    {"add_one", (PyCFunction)(void (*)(void))adder_add_one, METH_FASTCALL, NULL},
    {NULL},
};
static PyType_Slot adder_slots[] = {{Py_tp_new, adder_new}, {Py_tp_dealloc, adder_dealloc}, {Py_tp_methods, adder_methods}, {0}};
static PyType_Spec adder_spec = {"goreplay._native._bridge.Adder", sizeof(Adder), 0, Py_TPFLAGS_DEFAULT, adder_slots};
static PyMethodDef functions[] = {{"flags_at", (PyCFunction)(void (*)(void))flags_at, METH_FASTCALL, NULL}, {NULL}};

int add_adder_type(PyObject *module) {
    zero = PyLong_FromLong(0);
    add_name = PyUnicode_InternFromString("Add");
    next_check_name = PyUnicode_InternFromString("next_check");
    return PyErr_Occurred() || PyModule_AddFunctions(module, functions) < 0 ? -1 : add_type(module, &adder_spec);
}
