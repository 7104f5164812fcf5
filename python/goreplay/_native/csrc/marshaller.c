/* Marshaller: checks the values of a step against their dtypes and shapes, and lists their bytes for Go.
 *
 * It takes only what is right, or plainly can be. Anything else goes to a converter in Python, which
 * makes it right or says why it cannot be.
 */
#include "bridge.h"

#include <math.h>

#define EXACT_IN_FLOAT32 (1 << 24)
#define COPIED_BYTES 8192 /* copying a tensor of this size takes less time than borrowing its storage */

typedef struct {
    Py_ssize_t place, bytes, axes, shape[MAX_AXES];
    const char *format;
    PyObject *absent; /* the value that stands for an empty span, or Ellipsis if none does */
    PyObject *dtype, *scalar_type, *convert;
    PyObject *tensor_dtype; /* NULL until a tensor has come, since torch may be imported late or never */
} Parameter;

typedef struct {
    PyObject_HEAD
    PyObject *source; /* which owns all that the parameters refer to */
    PyObject *array_type;
    Py_ssize_t count;
    Parameter *parameters;
} Marshaller;

typedef struct {
    Py_buffer view; /* its obj is NULL if the value is in `array`, `loan` or `number`, or absent */
    PyObject *array;
    Loan loan;
    union { float single; double wide; int64_t whole; char flag, few[FEW_BYTES]; } number;
} Held;

/* One block: the Helds, then the table of spans. It passes for the table's address. */
typedef struct {
    PyObject_VAR_HEAD
    Held held[];
} Spans;

static PyTypeObject *spans_type;
static Spans *unused; /* the last block, which is too large for Python's own quick allocator */

static Py_ssize_t *table_of(Spans *made) { return (Py_ssize_t *)(made->held + Py_SIZE((PyObject *)made)); }

static Spans *new_empty_spans(Py_ssize_t count) {
    Spans *made = unused;
    if (!made || Py_SIZE((PyObject *)made) != count) return (Spans *)PyType_GenericAlloc(spans_type, count);
    unused = NULL;
    PyObject_InitVar((PyVarObject *)made, spans_type, count);
    for (Held *held = made->held; held < made->held + count; held++) held->view.obj = held->array = held->loan.storage = NULL;
    memset(table_of(made) + 1, 0, count * sizeof(Span));
    return made;
}

/* A binding asks for this under the lock, just before it enters Go. */
static PyObject *spans_address(Spans *made) {
    for (Py_ssize_t i = 0; i < Py_SIZE((PyObject *)made); i++) {
        if (made->held[i].loan.storage && locate(&made->held[i].loan) < 0) return NULL;
    }
    return PyLong_FromVoidPtr(table_of(made));
}

int has_loans(PyObject *spans) {
    for (Py_ssize_t i = 0; Py_TYPE(spans) == spans_type && i < Py_SIZE(spans); i++) {
        if (((Spans *)spans)->held[i].loan.storage) return 1;
    }
    return 0;
}

static void let_go(Held *held) {
    if (held->view.obj) PyBuffer_Release(&held->view);
    Py_XDECREF(held->array);
    Py_XDECREF(held->loan.storage);
}

static void spans_dealloc(Spans *made) {
    for (Py_ssize_t i = 0; i < Py_SIZE((PyObject *)made); i++) let_go(&made->held[i]);
    PyObject_Free(unused);
    unused = made;
    Py_DECREF(spans_type);
}

static int take_real(char code, double value, Held *held) {
    if (code == 'd') held->number.wide = value;
    if (code == 'f') held->number.single = (float)value;
    return code == 'd' || (code == 'f' && !isinf(held->number.single) == !isinf(value));
}

static int take_number(const Parameter *parameter, PyObject *value, Held *held) {
    char code = parameter->format[0];
    if (PyBool_Check(value)) {
        held->number.flag = value == Py_True;
        return code == '?';
    }
    if (PyFloat_Check(value)) return take_real(code, PyFloat_AsDouble(value), held); /* as NumPy's float64 is */
    if (!PyLong_CheckExact(value)) return 0;
    int overflow;
    int64_t whole = held->number.whole = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) return 0;
    if (code == 'l' || code == 'q') return parameter->bytes == sizeof whole;
    return -EXACT_IN_FLOAT32 <= whole && whole <= EXACT_IN_FLOAT32 && take_real(code, whole, held);
}

static int has_shape(const Parameter *parameter, Py_ssize_t rows, int axes, const Py_ssize_t *shape) {
    int leading = rows >= 0;
    int fits = axes == leading + parameter->axes && (!leading || shape[0] == rows);
    for (Py_ssize_t axis = 0; fits && axis < parameter->axes; axis++) fits = shape[leading + axis] == parameter->shape[axis];
    return fits;
}

static int take_array(const Parameter *parameter, PyObject *value, Py_ssize_t rows, Py_buffer *view) {
    if (PyObject_GetBuffer(value, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) {
        PyErr_Clear();
        view->obj = NULL;
        return 0;
    }
    int fits = strcmp(view->format, parameter->format) == 0 && has_shape(parameter, rows, view->ndim, view->shape);
    if (!fits) PyBuffer_Release(view);
    return fits;
}

/* The result refers to `shape`, which needs room for one axis more than the parameter has. */
static Wanted wanted_by(const Parameter *parameter, Py_ssize_t rows, Py_ssize_t *shape) {
    shape[0] = rows < 0 ? 1 : rows;
    memcpy(shape + 1, parameter->shape, parameter->axes * sizeof *shape);
    int is_complex = parameter->format[0] == 'Z';
    return (Wanted){parameter->tensor_dtype, is_complex, 1 + parameter->axes, shape, shape[0] * parameter->bytes};
}

/* Environments often give an array with other axes of length 1, or float64 for float32. */
static int take_near_array(const Parameter *parameter, Array *array, Py_ssize_t rows, Held *held, Span *span) {
    Py_ssize_t shape[1 + MAX_AXES];
    Wanted wanted = wanted_by(parameter, rows, shape);
    if (!has_wanted_shape(&wanted, array->axes, (const int64_t *)array->shape)) return 0;
    if (array->dtype == parameter->dtype) {
        held->array = Py_NewRef((PyObject *)array);
    } else if (strcmp(parameter->format, "f") == 0) {
        held->array = (PyObject *)narrowed(array, parameter->dtype, wanted.size / sizeof(float));
    }
    if (!held->array) return PyErr_Occurred() ? -1 : 0;
    *span = (Span){((Array *)held->array)->data, wanted.size, wanted.size};
    return 1;
}

static int take_tensor(Parameter *parameter, PyObject *value, Py_ssize_t rows, Held *held, Span *span) {
    if (!parameter->tensor_dtype) parameter->tensor_dtype = torch_dtype(parameter->dtype);
    Py_ssize_t shape[1 + MAX_AXES];
    Wanted wanted = wanted_by(parameter, rows, shape);
    if (wanted.size <= FEW_BYTES) {
        wanted.room = held->number.few;
    } else if (wanted.size <= COPIED_BYTES) {
        if (!(held->array = PyBytes_FromStringAndSize(NULL, wanted.size))) return -1;
        wanted.room = PyBytes_AsString(held->array);
    }
    return borrow(value, &wanted, span, &held->loan);
}

static int take(Marshaller *marshaller, Parameter *parameter, PyObject *value, PyObject *rows_object, Py_ssize_t rows, Held *held, Span *span) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    if (value == parameter->absent && value != Py_Ellipsis) return 0;
    if (rows < 0 && parameter->axes == 0 && take_number(parameter, value, held)) {
        *span = (Span){&held->number, parameter->bytes, parameter->bytes};
        return 0;
    }
    Array *array = as_array(value);
    if (array && array->dtype == parameter->dtype && has_shape(parameter, rows, array->axes, array->shape)) {
        Py_ssize_t size = parameter->bytes * (rows < 0 ? 1 : rows);
        held->array = Py_NewRef(value);
        *span = (Span){array->data, size, size};
        return 0;
    }
    int taken = array ? take_near_array(parameter, array, rows, held, span) : type != parameter->scalar_type && is_tensor(value) ? take_tensor(parameter, value, rows, held, span) : 0;
    if (taken) return taken;
    if ((type != marshaller->array_type && type != parameter->scalar_type) || !take_array(parameter, value, rows, &held->view)) {
        PyObject *converted = PyObject_CallFunctionObjArgs(parameter->convert, value, rows_object, NULL);
        int status = converted ? PyObject_GetBuffer(converted, &held->view, PyBUF_SIMPLE) : -1;
        Py_XDECREF(converted);
        if (status < 0) {
            held->view.obj = NULL;
            return -1;
        }
    }
    *span = (Span){held->view.buf, held->view.len, held->view.len};
    return 0;
}

PyObject *marshal(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    Marshaller *marshaller = (Marshaller *)self;
    if (count != marshaller->count + 1) return PyErr_Format(PyExc_TypeError, "expected %zd values", marshaller->count);
    Py_ssize_t rows = args[0] == Py_None ? -1 : PyLong_AsSsize_t(args[0]);
    if (rows == -1 && PyErr_Occurred()) return NULL;
    Spans *made = new_empty_spans(marshaller->count);
    if (!made) return NULL;
    *table_of(made) = marshaller->count;
    Span *spans = (Span *)(table_of(made) + 1);
    for (Py_ssize_t i = 0; i < marshaller->count; i++) {
        Parameter *parameter = &marshaller->parameters[i];
        if (take(marshaller, parameter, args[i + 1], args[0], rows, &made->held[i], &spans[parameter->place]) < 0) {
            Py_DECREF(made);
            return NULL;
        }
    }
    return (PyObject *)made;
}

/* The two usual sizes, of a flag and of a reward, are spelt out so that each copy is one instruction. */
static void spread(char *to, Py_ssize_t stride, const char *from, Py_ssize_t bytes, Py_ssize_t rows) {
    for (; rows-- > 0; to += stride, from += bytes) {
        bytes == 1 ? memcpy(to, from, 1) : bytes == 4 ? memcpy(to, from, 4) : memcpy(to, from, bytes);
    }
}

static PyObject *join(Marshaller *marshaller, PyObject *const *args, Py_ssize_t count) {
    Parameter *parameters = marshaller->parameters;
    if (count != 3 || !marshaller->count || PyList_Size(args[2]) != marshaller->count) {
        return PyErr_Format(PyExc_TypeError, "join takes a width, rows and a list of %zd values", marshaller->count);
    }
    int leading = args[1] != Py_None;
    Py_ssize_t shape[] = {leading ? PyLong_AsSsize_t(args[1]) : 1, PyLong_AsSsize_t(args[0])}, offset = 0;
    Array *joined = PyErr_Occurred() ? NULL : new_array(parameters->dtype, 1 + leading, shape + !leading);
    Py_ssize_t stride = joined ? shape[1] * joined->strides[leading] : 0;
    for (Py_ssize_t i = 0; joined && i < marshaller->count; offset += parameters[i++].bytes) {
        Held held = {0};
        Span span = {0};
        PyObject *value = Py_XNewRef(PyList_GetItem(args[2], i));
        int status = value ? take(marshaller, &parameters[i], value, args[1], leading ? shape[0] : -1, &held, &span) : -1;
        if (status >= 0 && (span.length != shape[0] * parameters[i].bytes || (span.length && offset + parameters[i].bytes > stride))) {
            PyErr_SetString(PyExc_ValueError, "a value does not fit its place in a row");
            status = -1;
        }
        if (status >= 0 && span.length) spread((char *)joined->data + offset, stride, span.data, parameters[i].bytes, shape[0]);
        if (status < 0) Py_CLEAR(joined);
        let_go(&held);
        Py_XDECREF(value);
    }
    return (PyObject *)joined;
}

static int read_parameter(PyObject *described, Parameter *parameter, Py_ssize_t count) {
    PyObject *shape;
    if (!PyArg_ParseTuple(described, "sO!nOOOOn", &parameter->format, &PyTuple_Type, &shape, &parameter->bytes, &parameter->absent,
                          &parameter->dtype, &parameter->scalar_type, &parameter->convert, &parameter->place)) {
        return -1;
    }
    parameter->axes = PyTuple_Size(shape);
    if (parameter->axes > MAX_AXES || parameter->place < 0 || parameter->place >= count) {
        PyErr_Format(PyExc_ValueError, "an array can have %d axes, and needs a place among the spans", MAX_AXES);
        return -1;
    }
    for (Py_ssize_t axis = 0; axis < parameter->axes; axis++) parameter->shape[axis] = PyLong_AsSsize_t(PyTuple_GetItem(shape, axis));
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *marshaller_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *array_type, *parameters;
    if (!PyArg_ParseTuple(args, "OO!", &array_type, &PyTuple_Type, &parameters)) return NULL;
    Marshaller *marshaller = (Marshaller *)PyType_GenericAlloc(type, 0);
    if (!marshaller) return NULL;
    marshaller->source = Py_NewRef(args);
    marshaller->array_type = array_type;
    marshaller->count = PyTuple_Size(parameters);
    marshaller->parameters = PyMem_Calloc(marshaller->count + 1, sizeof(Parameter));
    if (!marshaller->parameters) PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < marshaller->count && !PyErr_Occurred(); i++) {
        read_parameter(PyTuple_GetItem(parameters, i), &marshaller->parameters[i], marshaller->count);
    }
    if (PyErr_Occurred()) Py_CLEAR(marshaller);
    return (PyObject *)marshaller;
}

static void marshaller_dealloc(Marshaller *marshaller) {
    Py_DECREF(marshaller->source);
    for (Py_ssize_t i = 0; marshaller->parameters && i < marshaller->count; i++) Py_XDECREF(marshaller->parameters[i].tensor_dtype);
    PyMem_Free(marshaller->parameters);
    free_object((PyObject *)marshaller);
}

static PyMethodDef marshaller_methods[] = {
    {"marshal", (PyCFunction)(void (*)(void))marshal, METH_FASTCALL, NULL},
    {"join", (PyCFunction)(void (*)(void))join, METH_FASTCALL, NULL},
    {NULL},
};
static PyType_Slot marshaller_slots[] = {{Py_tp_new, marshaller_new}, {Py_tp_dealloc, marshaller_dealloc}, {Py_tp_methods, marshaller_methods}, {0}};
static PyType_Spec marshaller_spec = {"goreplay._native._bridge.Marshaller", sizeof(Marshaller), 0, Py_TPFLAGS_DEFAULT, marshaller_slots};

static PyType_Slot spans_slots[] = {{Py_nb_index, spans_address}, {Py_tp_dealloc, spans_dealloc}, {0}};
static PyType_Spec spans_spec = {"goreplay._native._bridge.Spans", sizeof(Spans) + sizeof(Py_ssize_t), sizeof(Held) + sizeof(Span),
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, spans_slots};

int add_marshaller_type(PyObject *module) {
    spans_type = (PyTypeObject *)PyType_FromSpec(&spans_spec);
    return spans_type ? add_type(module, &marshaller_spec) : -1;
}
