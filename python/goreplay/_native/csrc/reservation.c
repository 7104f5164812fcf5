/* Reservation: address space for a whole array, of which only the pages in use take memory. */
#include "bridge.h"

typedef struct {
    PyObject_HEAD
    char *start;
    Py_ssize_t size;
} Reservation;

static PyObject *reservation_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "n", &size)) return NULL;
    Reservation *self = (Reservation *)PyType_GenericAlloc(type, 0);
    if (self && (size <= 0 || !(self->start = reserve_pages(self->size = size)))) {
        Py_DECREF(self);
        return PyErr_Format(PyExc_MemoryError, "cannot reserve %zd bytes of address space", size);
    }
    return (PyObject *)self;
}

static void reservation_dealloc(Reservation *self) {
    if (self->start) unmap_pages(self->start, self->size);
    free_object((PyObject *)self);
}

/* Reads two offsets, and cuts them to the reservation. */
static int read_range(Reservation *self, PyObject *args, Py_ssize_t *start, Py_ssize_t *stop) {
    if (!PyArg_ParseTuple(args, "nn", start, stop)) return -1;
    if (*start < 0) *start = 0;
    if (*stop > self->size) *stop = self->size;
    return 0;
}

static PyObject *reservation_back(Reservation *self, PyObject *args) {
    Py_ssize_t start, stop;
    if (read_range(self, args, &start, &stop) < 0) return NULL;
    if (start < stop && !back_pages(self->start + start, stop - start)) {
        return PyErr_Format(PyExc_MemoryError, "cannot get %zd bytes of memory", stop - start);
    }
    Py_RETURN_NONE;
}

static PyObject *reservation_fill(Reservation *self, PyObject *args) {
    Py_ssize_t start, stop;
    if (read_range(self, args, &start, &stop) < 0) return NULL;
    if (start < stop) fill_pages(self->start + start, stop - start);
    Py_RETURN_NONE;
}

static PyObject *reservation_give_back(Reservation *self, PyObject *args) {
    Py_ssize_t start, stop;
    if (read_range(self, args, &start, &stop) < 0) return NULL;
    if (start < stop) drop_pages(self->start + start, stop - start);
    Py_RETURN_NONE;
}

static int reservation_get_buffer(Reservation *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->start, self->size, 0, flags);
}

static PyMethodDef reservation_methods[] = {
    {"back", (PyCFunction)reservation_back, METH_VARARGS, NULL},
    {"fill", (PyCFunction)reservation_fill, METH_VARARGS, NULL},
    {"give_back", (PyCFunction)reservation_give_back, METH_VARARGS, NULL},
    {NULL},
};
static PyType_Slot reservation_slots[] = {
    {Py_tp_new, reservation_new},
    {Py_tp_dealloc, reservation_dealloc},
    {Py_tp_methods, reservation_methods},
    {Py_bf_getbuffer, reservation_get_buffer},
    {0},
};
static PyType_Spec reservation_spec = {
    "goreplay._native._bridge.Reservation", sizeof(Reservation), 0, Py_TPFLAGS_DEFAULT, reservation_slots,
};

int add_reservation_type(PyObject *module) { return add_type(module, &reservation_spec); }
