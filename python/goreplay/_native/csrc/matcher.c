/* match: takes an item apart if it has a known form, as nearly every item has that of the one before.
 *
 * Python takes apart the others, and decides what can be copied. _native/records.py describes patterns.
 */
#include "items.h"

#include <string.h>

static PyObject *bytes_of_number(long kind, PyObject *value) {
    Number number;
    int overflow = 0;
    if (kind == PYTHON_BOOL && PyBool_Check(value)) {
        number.flag = value == Py_True;
    } else if (kind == PYTHON_FLOAT && PyFloat_CheckExact(value)) {
        number.real = PyFloat_AsDouble(value);
    } else if (kind == PYTHON_INT && PyLong_CheckExact(value)) {
        number.whole = PyLong_AsLongLongAndOverflow(value, &overflow);
    } else {
        overflow = 1;
    }
    return overflow ? Py_NewRef(Py_None) : PyBytes_FromStringAndSize((char *)&number, kind == PYTHON_BOOL ? 1 : sizeof number);
}

static int is_array_like(PyObject *value, PyObject *dtype, Field *field) {
    Array *array = as_array(value);
    return array && array->dtype == dtype && array->axes == field->axes &&
           (!field->axes || memcmp(array->shape, field->shape, field->axes * sizeof *field->shape) == 0);
}

/* Returns 1 if the value fits, having added its buffers to `cells`, 0 if it does not, and -1 on an error. */
static int fits(PyObject *pattern, PyObject *value, PyObject *cells) {
    long kind = PyLong_AsLong(PyTuple_GetItem(pattern, 0));
    PyObject *first = PyTuple_GetItem(pattern, 1), *second = PyTuple_GetItem(pattern, 2), *cell;
    switch (kind) {
    case CONSTANT: return value == first;
    case TUPLE: {
        int found = (PyObject *)Py_TYPE(value) == first && PyTuple_Size(value) == PyTuple_Size(second);
        for (Py_ssize_t at = 0; found > 0 && at < PyTuple_Size(second); at++) {
            found = fits(PyTuple_GetItem(second, at), PyTuple_GetItem(value, at), cells);
        }
        return found;
    }
    case ARRAY: cell = Py_NewRef(is_array_like(value, first, (Field *)PyBytes_AsString(second)) ? value : Py_None); break;
    case VALUE: cell = PyObject_CallFunctionObjArgs(first, value, NULL); break;
    default: cell = bytes_of_number(kind, value);
    }
    int found = !cell ? -1 : cell == Py_None ? 0 : PyList_Append(cells, cell) < 0 ? -1 : 1;
    Py_XDECREF(cell);
    return found;
}

PyObject *match(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "match takes a pattern and an item");
    PyObject *cells = PyList_New(0);
    int found = cells ? fits(args[0], args[1], cells) : -1;
    if (found > 0) return cells;
    Py_XDECREF(cells);
    return found < 0 ? NULL : Py_NewRef(Py_None);
}
