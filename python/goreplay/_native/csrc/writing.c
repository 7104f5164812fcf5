/* Stores an item that has the form of a recent one, or a row that has that of the first, as nearly all have.
 *
 * Python takes apart the others, and decides what can be copied. _native/records.py describes patterns.
 */
#include "items.h"

#include <pythread.h>

/* The values of an item, as Go takes them, and all that keeps their memory in place. */
typedef struct {
    Py_ssize_t count;
    Span spans[1 + MAX_VALUES];
    Number numbers[1 + MAX_VALUES];
    Py_buffer views[MAX_VALUES];
    PyObject *made[MAX_VALUES];
    Loan loans[MAX_VALUES];
    Py_ssize_t view_count, made_count, loan_count;
    char copies[FEW_SPANS][FEW_BYTES]; /* of the small tensors among the first values */
} Cells;

static PyObject *insert_name, *set_name, *going_name, *append_name, *zero;

static void drop_cells(Cells *cells) {
    while (cells->view_count > 0) PyBuffer_Release(&cells->views[--cells->view_count]);
    while (cells->made_count > 0) Py_DECREF(cells->made[--cells->made_count]);
    while (cells->loan_count > 0) Py_DECREF(cells->loans[--cells->loan_count].storage);
}

/* This and the next four return 1 if the value fits and has been added, 0 if it does not, and -1 on an error. */
static int add_bytes(Cells *cells, void *data, Py_ssize_t size) {
    cells->spans[cells->count++] = (Span){data, size, size};
    return 1;
}

static int add_buffer(Cells *cells, PyObject *buffer) {
    int took_view = describe_span(buffer, &cells->spans[cells->count++], &cells->views[cells->view_count]);
    cells->view_count += took_view > 0;
    return took_view < 0 ? -1 : 1;
}

static int add_number(Cells *cells, long kind, PyObject *value) {
    Number *number = &cells->numbers[cells->count];
    int overflow = 0;
    if (kind == PYTHON_BOOL && PyBool_Check(value)) {
        number->flag = value == Py_True;
    } else if (kind == PYTHON_FLOAT && PyFloat_CheckExact(value)) {
        number->real = PyFloat_AsDouble(value);
    } else if (kind == PYTHON_INT && PyLong_CheckExact(value)) {
        number->whole = PyLong_AsLongLongAndOverflow(value, &overflow);
    } else {
        return 0;
    }
    return overflow ? 0 : add_bytes(cells, number, kind == PYTHON_BOOL ? 1 : sizeof *number);
}

/* `kind` is torch's dtype, whether that is complex, and the field. */
static int borrow_as(PyObject *kind, PyObject *value, char *room, Span *span, Loan *loan) {
    Field *field = (Field *)PyBytes_AsString(PyTuple_GetItem(kind, 2));
    Wanted wanted = {PyTuple_GetItem(kind, 0), PyTuple_GetItem(kind, 1) == Py_True, field->axes, field->shape, field->size, .exactly = 1, .room = field->size <= FEW_BYTES ? room : NULL};
    return borrow(value, &wanted, span, loan);
}

static int add_tensor(Cells *cells, PyObject *kind, PyObject *value) {
    char *room = cells->count < FEW_SPANS ? cells->copies[cells->count] : NULL;
    Loan *loan = &cells->loans[cells->loan_count];
    int fits = borrow_as(kind, value, room, &cells->spans[cells->count++], loan);
    cells->loan_count += loan->storage != NULL;
    return fits;
}

PyObject *lend(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "lend takes a kind of tensor and a value");
    Span span;
    Loan loan;
    int fits = borrow_as(args[0], args[1], NULL, &span, &loan);
    return fits < 0 ? NULL : fits ? Py_BuildValue("Nnn", loan.storage, loan.offset, span.length) : Py_NewRef(Py_None);
}

static int add_item(Cells *cells, PyObject *pattern, PyObject *value) {
    long kind = PyLong_AsLong(PyTuple_GetItem(pattern, 0));
    PyObject *first = PyTuple_GetItem(pattern, 1), *second = PyTuple_GetItem(pattern, 2);
    int has_type = (PyObject *)Py_TYPE(value) == first;
    switch (kind) {
    case CONSTANT: return value == first;
    case SCALAR: return has_type ? add_buffer(cells, value) : 0;
    case TENSOR: return add_tensor(cells, first, value);
    case TUPLE: {
        Py_ssize_t count = PyTuple_Size(second);
        int fits = has_type && PyTuple_Size(value) == count;
        for (Py_ssize_t at = 0; fits > 0 && at < count; at++) fits = add_item(cells, PyTuple_GetItem(second, at), PyTuple_GetItem(value, at));
        return fits;
    }
    case ARRAY: {
        Array *array = as_array(value);
        Field *field = (Field *)PyBytes_AsString(second);
        int fits = array && array->dtype == first && array->axes == field->axes;
        fits = fits && (!field->axes || memcmp(array->shape, field->shape, field->axes * sizeof *field->shape) == 0);
        return fits ? add_bytes(cells, array->data, field->size) : 0;
    }
    case VALUE: {
        PyObject *buffer = PyObject_CallFunctionObjArgs(first, value, NULL);
        if (buffer) cells->made[cells->made_count++] = buffer;
        return !buffer ? -1 : buffer == Py_None ? 0 : add_buffer(cells, buffer);
    }
    default: return add_number(cells, kind, value);
    }
}

static PyObject *call_locked(PyObject *handle, PyObject *name, Cells *cells, PyObject *const *more, Py_ssize_t count) {
    PyObject *release = lock_attached(handle);
    int ready = release != NULL;
    for (Py_ssize_t at = 0; ready && cells && at < cells->loan_count; at++) ready = locate(&cells->loans[at]) == 0;
    PyObject *result = ready ? call_with_table(handle, name, cells, more, count) : NULL;
    if (release) unlock(release);
    return result;
}

/* Finds the key of the item that the write removes, if that may be watched. A change to one that is
 * being replaced is harmless, and is the way to store one. */
static int check_before_writing(ItemList *list, PyObject *index, PyObject *limit, int64_t *going) {
    PyObject *changed = NULL;
    int status = look_around(list->watch, 0, &changed), replaces = limit == Py_None;
    if (status == 0 && is_watching(list->watch)) {
        PyObject *key = call_locked(list->handle, going_name, NULL, (PyObject *[]){list->number, index, replaces ? zero : limit, replaces ? Py_True : Py_False}, 4);
        if (key) *going = PyLong_AsLongLong(key);
        status = key ? look_at_item(list->watch, *going, &changed) : -1;
        Py_XDECREF(key);
    }
    return judge(list->watch, status, changed, replaces ? going : NULL);
}

static PyObject *write_cells(ItemList *list, Cells *cells, PyObject *form, PyObject *index, PyObject *limit) {
    int64_t going = 0;
    if (check_before_writing(list, index, limit, &going) < 0) return NULL;
    PyObject *more[] = {list->number, form, zero, index, limit};
    PyObject *made = limit == Py_None ? call_locked(list->handle, set_name, cells, more, 3) : call_locked(list->handle, insert_name, cells, more, 5);
    list->revision++;
    if (made && going) forget_item(list->watch, going);
    if (!made || PyLong_AsLongLong(made) > list->quiet_until || PyThread_get_thread_ident() != list->quiet_thread) return made;
    Py_DECREF(made);
    return Py_NewRef(zero);
}

PyObject *list_put(ItemList *list, PyObject *const *args, Py_ssize_t count) {
    if (count != 4 || !PyList_Check(args[0])) return PyErr_Format(PyExc_TypeError, "put takes forms, an index, an item and a limit");
    PyObject *forms = args[0], *index = args[1], *item = args[2], *limit = args[3];
    Cells cells;
    cells.view_count = cells.made_count = cells.loan_count = 0;
    if ((cells.numbers[0].whole = PyLong_AsLongLong(index)) == -1 && PyErr_Occurred()) return NULL;
    for (Py_ssize_t at = 0; at < PyList_Size(forms); at++) {
        PyObject *form = Py_NewRef(PyList_GetItem(forms, at));
        cells.count = 0;
        if (limit == Py_None) add_bytes(&cells, &cells.numbers[0], sizeof(Number)); /* ListSet's first span is the index */
        int fits = add_item(&cells, PyTuple_GetItem(form, 1), item);
        PyObject *made = fits > 0 ? write_cells(list, &cells, PyTuple_GetItem(form, 0), index, limit) : NULL;
        drop_cells(&cells);
        if (made && at > 0 && at < PyList_Size(forms)) { /* the next item is likely to have this form too */
            PyObject *first = Py_NewRef(PyList_GetItem(forms, 0));
            PyList_SetItem(forms, 0, Py_NewRef(PyList_GetItem(forms, at)));
            PyList_SetItem(forms, at, first);
        }
        Py_DECREF(form);
        if (fits) return made;
    }
    Py_RETURN_NONE;
}

PyObject *put_row(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 5 || !PyObject_TypeCheck(args[0], handle_type) || !PyTuple_Check(args[1]) || !PyTuple_Check(args[2])) {
        return PyErr_Format(PyExc_TypeError, "put_row takes a handle, patterns, values, a priority and a flag");
    }
    PyObject *patterns = args[1], *values = args[2];
    Cells cells;
    cells.count = cells.view_count = cells.made_count = cells.loan_count = 0;
    uint8_t absent = 0;
    Py_ssize_t width = PyTuple_Size(patterns);
    int fits = width <= 8 && PyTuple_Size(values) == width;
    for (Py_ssize_t at = 0; fits > 0 && at < width; at++) {
        PyObject *value = PyTuple_GetItem(values, at);
        absent |= (value == Py_None) << at;
        fits = value == Py_None ? add_bytes(&cells, NULL, 0) : add_item(&cells, PyTuple_GetItem(patterns, at), value);
    }
    add_bytes(&cells, &absent, 1);
    PyObject *made = fits > 0 ? call_locked(args[0], append_name, &cells, args + 3, 2) : NULL;
    drop_cells(&cells);
    return fits ? made : Py_NewRef(Py_None);
}

int prepare_writing(void) {
    PyObject **names[] = {&insert_name, &set_name, &going_name, &append_name};
    const char *texts[] = {"ListInsert", "ListSet", "ListGoing", "Append"};
    for (size_t at = 0; at < sizeof names / sizeof *names; at++) {
        if (!(*names[at] = PyUnicode_InternFromString(texts[at]))) return -1;
    }
    return (zero = PyLong_FromLong(0)) ? 0 : -1;
}
