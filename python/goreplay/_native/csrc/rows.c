/* Assigns rows of tensors without torch's operators. _native/_bridge.pyi describes the functions. */
#include "bridge.h"

#define MAX_PAIRS 256
#define MAX_BYTES (1 << 24) /* of one value, since the GIL is held throughout */

/* A whole tensor, and the values for some of its rows. */
typedef struct {
    Span target, source;
    Loan loans[2];
    char few[FEW_BYTES];
} Pair;

/* One call of `assign_rows`. */
typedef struct {
    PyObject *group_type, *stored_type, *in_c_order, *written, *lent;
    Py_ssize_t rows, count;
    int64_t farthest; /* of the indices, each from the end that it counts from */
    int is_one;
    Pair *pairs[MAX_PAIRS];
} Assignment;

enum { DTYPE, SHAPE, ITEMSIZE, IS_COMPLEX, ENTRIES, OUTLINE, NAMES };
static PyObject *names[NAMES], *int64;

/* Fills in what it takes to borrow a tensor with the `dtype` and `shape` of an object. Returns 0 unless that has an axis. */
static int wanted_like(PyObject *like, Wanted *wanted, Py_ssize_t *shape) {
    PyObject *dtype = PyObject_GetAttr(like, names[DTYPE]);
    PyObject *sizes = dtype ? PyObject_GetAttr(like, names[SHAPE]) : NULL;
    PyObject *size = sizes ? PyObject_GetAttr(dtype, names[ITEMSIZE]) : NULL;
    PyObject *is_complex = size ? PyObject_GetAttr(dtype, names[IS_COMPLEX]) : NULL;
    int fits = is_complex && PyTuple_Size(sizes) > 0 && PyTuple_Size(sizes) <= MAX_AXES;
    if (fits) *wanted = (Wanted){dtype, is_complex == Py_True, PyTuple_Size(sizes), shape, PyLong_AsSsize_t(size), .exactly = 1};
    for (int axis = 0; fits && axis < wanted->axes; axis++) wanted->size *= shape[axis] = PyLong_AsSsize_t(PyTuple_GetItem(sizes, axis));
    Py_XDECREF(dtype); /* torch keeps its dtypes for ever */
    Py_XDECREF(sizes);
    Py_XDECREF(size);
    Py_XDECREF(is_complex);
    if (!PyErr_Occurred()) return fits;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    PyErr_Clear(); /* a nested tensor has no shape */
    return 0;
}

static PyObject *indices_within(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "indices_within takes a key, a start, a stop and NumPy's int64");
    Py_ssize_t shape[MAX_AXES], start = PyLong_AsSsize_t(args[1]), stop = PyLong_AsSsize_t(args[2]);
    if (PyErr_Occurred()) return NULL;
    int overflow = 0, fits = PyLong_CheckExact(args[0]);
    int64_t one = fits ? PyLong_AsLongLongAndOverflow(args[0], &overflow) : 0;
    Span span = {&one, sizeof one};
    Loan loan = {0};
    Wanted wanted;
    if (is_tensor(args[0]) && (fits = wanted_like(args[0], &wanted, shape)) > 0) {
        if (!int64) int64 = torch_dtype(args[3]);
        fits = wanted.dtype == int64 && wanted.axes == 1 ? borrow(args[0], &wanted, &span, &loan) : 0;
    }
    shape[0] = span.length / sizeof one;
    Array *indices = fits > 0 && !overflow ? new_array(args[3], 1, shape) : NULL;
    if (indices && loan.storage && locate(&loan) < 0) Py_CLEAR(indices);
    const int64_t *places = indices ? memcpy(indices->data, span.data, span.length) : NULL;
    for (Py_ssize_t i = 0; indices && i < shape[0]; i++) {
        if (places[i] < start || places[i] >= stop) Py_CLEAR(indices);
    }
    Py_XDECREF(loan.storage);
    return indices || PyErr_Occurred() ? (PyObject *)indices : Py_NewRef(Py_None);
}

/* This and the next two return as `borrow` does. */
static int borrow_value(Assignment *assignment, PyObject *value, const Wanted *wanted, Pair *pair) {
    int fits = borrow(value, wanted, &pair->source, &pair->loans[1]);
    if (fits) return fits;
    PyObject *copy = PyObject_CallFunctionObjArgs(assignment->in_c_order, value, NULL);
    fits = copy ? borrow(copy, wanted, &pair->source, &pair->loans[1]) : -1;
    Py_XDECREF(copy);
    return fits;
}

static int add_pair(Assignment *assignment, PyObject *target, PyObject *value) {
    int is_stored = (PyObject *)Py_TYPE(target) == assignment->stored_type;
    if (!(is_stored || is_tensor(target)) || assignment->count == MAX_PAIRS) return 0;
    Pair *pair = PyMem_Calloc(1, sizeof *pair);
    if (!pair) return PyErr_NoMemory(), -1;
    assignment->pairs[assignment->count++] = pair;
    Py_ssize_t shape[MAX_AXES];
    Wanted wanted;
    PyObject *like = is_stored ? PyObject_GetAttr(target, names[OUTLINE]) : Py_NewRef(target);
    int fits = like ? wanted_like(like, &wanted, shape) : -1;
    Py_XDECREF(like);
    if (fits > 0 && assignment->farthest >= shape[0]) { /* torch would first write the rows before it */
        return PyErr_Format(PyExc_IndexError, "an index is out of bounds for a length of %zd", shape[0]), -1;
    }
    if (fits > 0 && !is_stored) fits = borrow(target, &wanted, &pair->target, &pair->loans[0]);
    if (fits <= 0) return fits;

    wanted.size = wanted.size / shape[0] * assignment->rows;
    shape[0] = assignment->rows;
    wanted.axes -= assignment->is_one;
    wanted.shape += assignment->is_one;
    wanted.room = !is_stored && wanted.size <= FEW_BYTES ? pair->few : NULL;
    if ((fits = wanted.size <= MAX_BYTES ? borrow_value(assignment, value, &wanted, pair) : 0) <= 0) return fits;
    PyObject *entry = is_stored ? Py_BuildValue("OO(Onn)", target, value, pair->loans[1].storage, pair->loans[1].offset, wanted.size) : Py_NewRef(target);
    fits = entry && PyList_Append(is_stored ? assignment->lent : assignment->written, entry) == 0 ? 1 : -1;
    Py_XDECREF(entry);
    return fits;
}

static int add_pairs(Assignment *assignment, PyObject *targets, PyObject *values, int depth) {
    int is_dict = PyDict_CheckExact(targets);
    if (!is_dict && (PyObject *)Py_TYPE(targets) != assignment->group_type) return add_pair(assignment, targets, values);
    if (Py_TYPE(values) != Py_TYPE(targets) || depth == MAX_AXES) return 0;
    PyObject *ours = is_dict ? Py_NewRef(targets) : PyObject_GetAttr(targets, names[ENTRIES]), *key, *target;
    PyObject *theirs = !ours ? NULL : is_dict ? Py_NewRef(values) : PyObject_GetAttr(values, names[ENTRIES]);
    int fits = theirs ? PyDict_Check(ours) && PyDict_Check(theirs) && PyDict_Size(ours) == PyDict_Size(theirs) && PyDict_Size(ours) : -1;
    for (Py_ssize_t at = 0; fits > 0 && PyDict_Next(ours, &at, &key, &target);) {
        Py_INCREF(key);
        Py_INCREF(target);
        PyObject *value = Py_XNewRef(PyDict_GetItemWithError(theirs, key));
        fits = value ? add_pairs(assignment, target, value, depth + 1) : PyErr_Occurred() ? -1 : 0;
        Py_XDECREF(value);
        Py_DECREF(target);
        Py_DECREF(key);
    }
    Py_XDECREF(ours);
    Py_XDECREF(theirs);
    return fits;
}

static int copy_pair(Pair *pair, const int64_t *places, Py_ssize_t rows) {
    if (locate(&pair->loans[0]) < 0 || (pair->loans[1].storage && locate(&pair->loans[1]) < 0)) return -1;
    char *to = pair->target.data, *from = pair->source.data, *copy = NULL;
    if (from < to + pair->target.length && to < from + pair->source.length) {
        if (!(copy = PyMem_Malloc(pair->source.length))) return PyErr_NoMemory(), -1;
        from = memcpy(copy, from, pair->source.length);
    }
    Py_ssize_t size = pair->source.length / rows;
    for (Py_ssize_t start = 0, end = 1; start < rows; start = end++) {
        while (end < rows && places[end] && places[end] == places[end - 1] + 1) end++;
        memcpy(to + (places[start] < 0) * pair->target.length + places[start] * size, from + start * size, (end - start) * size);
    }
    PyMem_Free(copy);
    return 1;
}

static PyObject *assign_rows(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    Array *indices = count == 7 ? as_array(args[2]) : NULL;
    if (!indices || indices->axes != 1 || indices->shape[0] < 1) return PyErr_Format(PyExc_TypeError, "assign_rows takes seven arguments, with a vector of indices");
    Assignment assignment = {args[4], args[5], args[6], PyList_New(0), PyList_New(0), indices->shape[0], .is_one = args[3] == Py_True};
    const int64_t *places = indices->data;
    for (Py_ssize_t i = 0; i < assignment.rows; i++) assignment.farthest = Py_MAX(assignment.farthest, places[i] < 0 ? ~places[i] : places[i]);
    int fits = assignment.written && assignment.lent ? add_pairs(&assignment, args[0], args[1], 0) : -1;
    for (Py_ssize_t at = 0; at < assignment.count; at++) {
        Pair *pair = assignment.pairs[at];
        if (fits > 0 && pair->loans[0].storage) fits = copy_pair(pair, places, assignment.rows);
        Py_XDECREF(pair->loans[0].storage);
        Py_XDECREF(pair->loans[1].storage);
        PyMem_Free(pair);
    }
    PyObject *result = fits > 0 ? PyTuple_Pack(2, assignment.written, assignment.lent) : fits ? NULL : Py_NewRef(Py_None);
    Py_XDECREF(assignment.written);
    Py_XDECREF(assignment.lent);
    return result;
}

static PyMethodDef functions[] = {
    {"indices_within", (PyCFunction)(void (*)(void))indices_within, METH_FASTCALL, NULL},
    {"assign_rows", (PyCFunction)(void (*)(void))assign_rows, METH_FASTCALL, NULL},
    {NULL},
};

int add_row_functions(PyObject *module) {
    const char *texts[NAMES] = {"dtype", "shape", "itemsize", "is_complex", "_tensordict", "outline"};
    for (int at = 0; at < NAMES; at++) {
        if (!(names[at] = PyUnicode_InternFromString(texts[at]))) return -1;
    }
    return PyModule_AddFunctions(module, functions);
}
