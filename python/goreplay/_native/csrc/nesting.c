/* Takes apart nested values that are built exactly as their skeletons are, as nearly every step's are.
 *
 * _schema/splitting.py reads all other forms, and says what is wrong with a value that fits none.
 */
#include "bridge.h"

/* Takes over the reference to the member, which is NULL if it is missing. */
static int collect_member(PyObject *skeleton, PyObject *member, Py_ssize_t rows, PyObject *leaves) {
    int fits = member ? collect_leaves(skeleton, member, rows, leaves) : PyErr_Occurred() ? -1 : 0;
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

/* Stable-Baselines3 gives an OrderedDict. Other subclasses may have their own ways, and are left to Python. */
static PyObject *ordered_dict;

static int is_dict(PyObject *value) { return PyDict_CheckExact(value) || (PyObject *)Py_TYPE(value) == ordered_dict; }

int prepare_nesting(PyObject *module) {
    PyObject *collections = PyImport_ImportModule("collections");
    ordered_dict = collections ? PyObject_GetAttrString(collections, "OrderedDict") : NULL;
    Py_XDECREF(collections);
    return ordered_dict ? 0 : -1;
}

int collect_leaves(PyObject *skeleton, PyObject *value, Py_ssize_t rows, PyObject *leaves) {
    if (skeleton == Py_False) return value == Py_None;
    /* None stands for an absent agent, and a dict in a tuple may be the `info` of a reset. */
    if (skeleton == Py_None && (value == Py_None || is_dict(value))) return 0;
    if (skeleton == Py_None || skeleton == Py_Ellipsis) return PyList_Append(leaves, value) < 0 ? -1 : 1;
    if (is_sequence(skeleton)) { /* with an item for each row, the items may be steps and not parts */
        return is_sequence(value) && PySequence_Size(value) != rows ? collect_items(skeleton, value, rows, leaves) : 0;
    }
    int fits = PyDict_CheckExact(skeleton) && is_dict(value) && PyDict_Size(value) == PyDict_Size(skeleton);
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
