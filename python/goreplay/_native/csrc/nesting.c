/* Takes apart nested values that are built exactly as their skeletons are, as nearly every step's are.
 *
 * _schema/splitting.py reads all other forms, and says what is wrong with a value that fits none.
 */
#include "bridge.h"

/* These return 1 if they have appended the value's leaves, 0 if it is built otherwise, and -1 on an error. */
static int collect(PyObject *skeleton, PyObject *value, Py_ssize_t rows, PyObject *leaves);

/* Takes over the reference to the member, which is NULL if it is missing. */
static int collect_member(PyObject *skeleton, PyObject *member, Py_ssize_t rows, PyObject *leaves) {
    int fits = member ? collect(skeleton, member, rows, leaves) : PyErr_Occurred() ? -1 : 0;
    Py_XDECREF(member);
    return fits;
}

static int collect_items(PyObject *skeleton, PyObject *value, Py_ssize_t rows, PyObject *leaves) {
    Py_ssize_t count = PySequence_Size(skeleton);
    int fits = PySequence_Size(value) == count;
    for (Py_ssize_t at = 0; fits > 0 && at < count; at++) {
        PyObject *child = PyList_CheckExact(skeleton) ? PyList_GetItem(skeleton, at) : PyTuple_GetItem(skeleton, at);
        fits = collect_member(child, PySequence_GetItem(value, at), rows, leaves);
    }
    return fits;
}

static int is_sequence(PyObject *value) { return PyTuple_CheckExact(value) || PyList_CheckExact(value); }

static int collect(PyObject *skeleton, PyObject *value, Py_ssize_t rows, PyObject *leaves) {
    if (skeleton == Py_False) return value == Py_None;
    /* None stands for an absent agent, and a dict in a tuple may be the `info` of a reset. */
    if (skeleton == Py_None && (value == Py_None || PyDict_CheckExact(value))) return 0;
    if (skeleton == Py_None || skeleton == Py_Ellipsis) return PyList_Append(leaves, value) < 0 ? -1 : 1;
    if (is_sequence(skeleton)) { /* with an item for each row, the items may be steps and not parts */
        return is_sequence(value) && PySequence_Size(value) != rows ? collect_items(skeleton, value, rows, leaves) : 0;
    }
    int fits = PyDict_CheckExact(skeleton) && PyDict_CheckExact(value) && PyDict_Size(value) == PyDict_Size(skeleton);
    PyObject *key, *child;
    for (Py_ssize_t at = 0; fits > 0 && PyDict_Next(skeleton, &at, &key, &child);) {
        fits = collect_member(child, Py_XNewRef(PyDict_GetItemWithError(value, key)), rows, leaves);
    }
    return fits;
}

PyObject *exact_leaves(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !PyTuple_CheckExact(args[0]) || !PyTuple_CheckExact(args[1])) {
        return PyErr_Format(PyExc_TypeError, "exact_leaves takes a tuple of skeletons, a tuple of values and rows");
    }
    Py_ssize_t rows = args[2] == Py_None ? -1 : PyLong_AsSsize_t(args[2]);
    PyObject *leaves = rows == -1 && PyErr_Occurred() ? NULL : PyList_New(0);
    int fits = leaves ? collect_items(args[0], args[1], rows, leaves) : -1;
    if (fits > 0) return leaves;
    Py_XDECREF(leaves);
    return fits < 0 ? NULL : Py_NewRef(Py_None);
}
