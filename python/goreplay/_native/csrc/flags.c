/* Combines the flags of a vector environment. Beside a short step, NumPy's operators take too long. */
#include "bridge.h"

static int is_like(const Array *array, const Array *like) {
    return array && array->dtype == like->dtype && array->axes == 1 && array->shape[0] == like->shape[0];
}

static PyObject *ends_and_real(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    Array *resetting = count == 3 ? as_array(args[2]) : NULL;
    if (!resetting || resetting->axes != 1) return PyErr_Format(PyExc_TypeError, "ends_and_real takes three vectors of bools");
    Array *terminated = as_array(args[0]), *truncated = as_array(args[1]);
    if (!is_like(terminated, resetting) || !is_like(truncated, resetting)) Py_RETURN_NONE;
    Py_ssize_t rows = resetting->shape[0];
    Array *ended = new_array(resetting->dtype, 1, &rows), *real = ended ? new_array(resetting->dtype, 1, &rows) : NULL;
    if (real) {
        const char *first = terminated->data, *second = truncated->data, *resets = resetting->data;
        char *restrict ends = ended->data, *restrict steps = real->data;
        for (Py_ssize_t i = 0; i < rows; i++) ends[i] = (first[i] | second[i]) != 0, steps[i] = !resets[i];
    }
    PyObject *both = real ? PyTuple_Pack(2, ended, real) : NULL;
    Py_XDECREF((PyObject *)ended);
    Py_XDECREF((PyObject *)real);
    return both;
}

static PyMethodDef functions[] = {{"ends_and_real", (PyCFunction)(void (*)(void))ends_and_real, METH_FASTCALL, NULL}, {NULL}};

int add_flag_functions(PyObject *module) { return PyModule_AddFunctions(module, functions); }
