/* Packer: checks the values of a step against their dtypes and shapes, and lists their bytes for Go.
 *
 * It takes only what is already exactly right. Anything else goes to a converter in Python, which
 * makes it right or says why it cannot be.
 */
#include "bridge.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#define MAX_AXES 64
#define EXACT_IN_FLOAT32 (1 << 24)

typedef struct {
    Py_ssize_t place, bytes, axes, shape[MAX_AXES];
    const char *format;
    PyObject *absent; /* the value that stands for an empty span, or Ellipsis if none does */
    PyObject *dtype, *scalar_type, *convert;
} Entry;

typedef struct {
    PyObject_HEAD
    PyObject *source; /* which owns all that the entries refer to */
    PyObject *array_type;
    Py_ssize_t count;
    Entry *entries;
} Packer;

typedef struct {
    Py_buffer view; /* its obj is NULL if the value is in `array` or `number`, or absent */
    PyObject *array;
    union { float single; double wide; int64_t whole; char flag; } number;
} Held;

/* One block: the Helds, then the table of spans. It passes for the table's address. */
typedef struct {
    PyObject_VAR_HEAD
    Held held[];
} Packed;

static PyTypeObject *packed_type;

static Py_ssize_t *table_of(Packed *packed) { return (Py_ssize_t *)(packed->held + Py_SIZE((PyObject *)packed)); }

static PyObject *packed_address(Packed *packed) { return PyLong_FromVoidPtr(table_of(packed)); }

static void packed_dealloc(Packed *packed) {
    for (Py_ssize_t i = 0; i < Py_SIZE((PyObject *)packed); i++) {
        PyBuffer_Release(&packed->held[i].view);
        Py_XDECREF(packed->held[i].array);
    }
    PyObject_Free(packed);
    Py_DECREF(packed_type);
}

static int take_real(char code, double value, Held *held) {
    if (code == 'd') held->number.wide = value;
    if (code == 'f') held->number.single = (float)value;
    return code == 'd' || (code == 'f' && !isinf(held->number.single) == !isinf(value));
}

static int take_number(const Entry *entry, PyObject *value, Held *held) {
    char code = entry->format[0];
    if (PyBool_Check(value)) {
        held->number.flag = value == Py_True;
        return code == '?';
    }
    if (PyFloat_CheckExact(value)) return take_real(code, PyFloat_AsDouble(value), held);
    if (!PyLong_CheckExact(value)) return 0;
    int overflow;
    int64_t whole = held->number.whole = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) return 0;
    if (code == 'l' || code == 'q') return entry->bytes == sizeof whole;
    return -EXACT_IN_FLOAT32 <= whole && whole <= EXACT_IN_FLOAT32 && take_real(code, whole, held);
}

static int has_shape(const Entry *entry, Py_ssize_t rows, int axes, const Py_ssize_t *shape) {
    int leading = rows >= 0;
    int fits = axes == leading + entry->axes && (!leading || shape[0] == rows);
    for (Py_ssize_t axis = 0; fits && axis < entry->axes; axis++) fits = shape[leading + axis] == entry->shape[axis];
    return fits;
}

static int take_array(const Entry *entry, PyObject *value, Py_ssize_t rows, Py_buffer *view) {
    if (PyObject_GetBuffer(value, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) {
        PyErr_Clear();
        view->obj = NULL;
        return 0;
    }
    int fits = strcmp(view->format, entry->format) == 0 && has_shape(entry, rows, view->ndim, view->shape);
    if (!fits) PyBuffer_Release(view);
    return fits;
}

static int take(Packer *packer, const Entry *entry, PyObject *value, PyObject *rows_object, Py_ssize_t rows, Held *held, Span *span) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    if (value == entry->absent && value != Py_Ellipsis) return 0;
    if (rows < 0 && entry->axes == 0 && take_number(entry, value, held)) {
        *span = (Span){&held->number, entry->bytes, entry->bytes};
        return 0;
    }
    Array *array = as_array(value);
    if (array && array->dtype == entry->dtype && has_shape(entry, rows, array->axes, array->shape)) {
        Py_ssize_t size = entry->bytes * (rows < 0 ? 1 : rows);
        held->array = Py_NewRef(value);
        *span = (Span){array->data, size, size};
        return 0;
    }
    if ((type != packer->array_type && type != entry->scalar_type) || !take_array(entry, value, rows, &held->view)) {
        PyObject *converted = PyObject_CallFunctionObjArgs(entry->convert, value, rows_object, NULL);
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

static PyObject *packer_pack(Packer *packer, PyObject *const *args, Py_ssize_t count) {
    if (count != packer->count + 1) return PyErr_Format(PyExc_TypeError, "expected %zd values", packer->count);
    Py_ssize_t rows = args[0] == Py_None ? -1 : PyLong_AsSsize_t(args[0]);
    if (rows == -1 && PyErr_Occurred()) return NULL;
    Packed *packed = (Packed *)PyType_GenericAlloc(packed_type, packer->count);
    if (!packed) return NULL;
    *table_of(packed) = packer->count;
    Span *spans = (Span *)(table_of(packed) + 1);
    for (Py_ssize_t i = 0; i < packer->count; i++) {
        const Entry *entry = &packer->entries[i];
        if (take(packer, entry, args[i + 1], args[0], rows, &packed->held[i], &spans[entry->place]) < 0) {
            Py_DECREF(packed);
            return NULL;
        }
    }
    return (PyObject *)packed;
}

static int read_entry(PyObject *described, Entry *entry, Py_ssize_t count) {
    PyObject *shape;
    if (!PyArg_ParseTuple(described, "nsO!nOOOO", &entry->place, &entry->format, &PyTuple_Type, &shape, &entry->bytes,
                          &entry->absent, &entry->dtype, &entry->scalar_type, &entry->convert)) {
        return -1;
    }
    entry->axes = PyTuple_Size(shape);
    if (entry->axes > MAX_AXES || entry->place < 0 || entry->place >= count) {
        PyErr_Format(PyExc_ValueError, "an array can have %d axes, and needs a place among the spans", MAX_AXES);
        return -1;
    }
    for (Py_ssize_t axis = 0; axis < entry->axes; axis++) entry->shape[axis] = PyLong_AsSsize_t(PyTuple_GetItem(shape, axis));
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *packer_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *array_type, *entries;
    if (!PyArg_ParseTuple(args, "OO!", &array_type, &PyTuple_Type, &entries)) return NULL;
    Packer *packer = (Packer *)PyType_GenericAlloc(type, 0);
    if (!packer) return NULL;
    packer->source = Py_NewRef(args);
    packer->array_type = array_type;
    packer->count = PyTuple_Size(entries);
    packer->entries = PyMem_Calloc(packer->count + 1, sizeof(Entry));
    if (!packer->entries) PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < packer->count && !PyErr_Occurred(); i++) {
        read_entry(PyTuple_GetItem(entries, i), &packer->entries[i], packer->count);
    }
    if (PyErr_Occurred()) Py_CLEAR(packer);
    return (PyObject *)packer;
}

static void packer_dealloc(Packer *packer) {
    Py_DECREF(packer->source);
    PyMem_Free(packer->entries);
    free_object((PyObject *)packer);
}

static PyMethodDef packer_methods[] = {{"pack", (PyCFunction)(void (*)(void))packer_pack, METH_FASTCALL, NULL}, {NULL}};
static PyType_Slot packer_slots[] = {{Py_tp_new, packer_new}, {Py_tp_dealloc, packer_dealloc}, {Py_tp_methods, packer_methods}, {0}};
static PyType_Spec packer_spec = {"goreplay._native._bridge.Packer", sizeof(Packer), 0, Py_TPFLAGS_DEFAULT, packer_slots};

static PyType_Slot packed_slots[] = {{Py_nb_index, packed_address}, {Py_tp_dealloc, packed_dealloc}, {0}};
static PyType_Spec packed_spec = {"goreplay._native._bridge.Packed", sizeof(Packed) + sizeof(Py_ssize_t), sizeof(Held) + sizeof(Span),
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, packed_slots};

int add_packer_type(PyObject *module) {
    packed_type = (PyTypeObject *)PyType_FromSpec(&packed_spec);
    return packed_type ? add_type(module, &packer_spec) : -1;
}
