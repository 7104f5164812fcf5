/* ItemList: the calls on a list of records that a container makes at every step.
 *
 * This file reads one item at a time. gathered.c reads many at once, and writing.c stores one.
 */
#include "items.h"

#include <structmember.h>

static const char *const operation_names[] = {
    "INT", "FLOAT", "BOOL", "CONSTANT", "OBJECT", "VALUE", "SCALAR", "ARRAY", "TENSOR", "DEVICE_TENSOR", "TUPLE", "TUPLE_WITH_ATTRIBUTES",
};

/* Where Go writes a record: the table of spans first, and then what some of them point to. */
typedef struct {
    Py_ssize_t count;
    Span spans[2 + MAX_VALUES];
    struct { int64_t list, index, remove, form, token, key; } call; /* readCall, in Go */
    uint64_t checksums[MAX_VALUES];
    Number numbers[MAX_VALUES];
} Outputs;

static PyObject *list_read_name, *list_len_name;

PyObject *look_up(PyObject *mapping, int64_t number) {
    PyObject *key = PyLong_FromLongLong(number);
    PyObject *value = key ? PyObject_GetItem(mapping, key) : NULL;
    Py_XDECREF(key);
    return value;
}

Field *field_of(PyObject *plan, Py_ssize_t index) {
    return (Field *)PyBytes_AsString(PyTuple_GetItem(PyTuple_GetItem(plan, FIELDS), index));
}

PyObject *make_number(int64_t kind, const void *bytes) {
    if (kind == PYTHON_BOOL) return PyBool_FromLong(*(const char *)bytes);
    Number number;
    memcpy(&number, bytes, sizeof number);
    return kind == PYTHON_INT ? PyLong_FromLongLong(number.whole) : PyFloat_FromDouble(number.real);
}

PyObject *call_with_table(PyObject *handle, PyObject *name, void *table, PyObject *const *more, Py_ssize_t count) {
    PyObject *address = table ? PyLong_FromVoidPtr(table) : NULL;
    PyObject *result = address || !table ? call_binding(handle, name, address, more, count) : NULL;
    Py_XDECREF(address);
    return result;
}

/* Each value gets memory of its own, so that keeping one does not keep the others. */
static int make_room(Record *record, Outputs *outputs) {
    PyObject *dtypes = PyTuple_GetItem(record->plan, DTYPES);
    Py_ssize_t count = PyTuple_Size(dtypes);
    if (count < 0 || count > MAX_VALUES) return PyErr_Format(PyExc_ValueError, "a record has too many values"), -1;
    outputs->count = 2 + count;
    outputs->spans[0] = (Span){&outputs->call, sizeof outputs->call, sizeof outputs->call};
    outputs->spans[1] = (Span){outputs->checksums, sizeof outputs->checksums, sizeof outputs->checksums};
    for (Py_ssize_t at = 0; at < count; at++) {
        Field *field = field_of(record->plan, at);
        Array *array = field->kind == ARRAY ? new_array(PyTuple_GetItem(dtypes, at), field->axes, field->shape) : NULL;
        if (field->kind == ARRAY && !array) return -1;
        record->values[record->count++] = (Value){(PyObject *)array, 0, {.size = field->size, .checksum = &outputs->checksums[at]}};
        outputs->spans[2 + at] = (Span){array ? array->data : &outputs->numbers[at], field->size, field->size};
    }
    return 0;
}

/* Returns 1 once it has read the record, -1 on an error, and 0 if its form is not the last one. */
static int try_fetch(ItemList *list, Outputs *outputs, Record *record) {
    int64_t form = outputs->call.form = list->last_form;
    record->plan = Py_NewRef(list->last_plan);
    PyObject *release = make_room(record, outputs) == 0 ? lock_attached(list->handle) : NULL;
    if (!release) return -1;
    PyObject *result = call_with_table(list->handle, list_read_name, outputs, NULL, 0);
    int status = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    /* Once the lock is dropped, another thread may overwrite the record and forget its objects. */
    if (status > 0 && !(record->objects = outputs->call.token ? look_up(list->objects, outputs->call.token) : Py_NewRef(Py_None))) status = -1;
    unlock(release);
    if (status <= 0) return status;
    record->key = outputs->call.key;
    if (outputs->call.form != form) { /* it is a blank, which Go reads whatever was expected */
        drop_record(record);
        record->objects = Py_NewRef(Py_None);
        return (record->plan = look_up(list->plans, 0)) ? 1 : -1;
    }
    for (Py_ssize_t at = 0; at < record->count; at++) {
        PyObject **object = &record->values[at].object;
        if (!*object && !(*object = make_number(field_of(record->plan, at)->kind, &outputs->numbers[at]))) return -1;
    }
    return 1;
}

static int fetch(ItemList *list, PyObject *index, int remove, Outputs *outputs, Record *record) {
    record->plan = record->objects = NULL;
    record->count = 0;
    outputs->call.list = PyLong_AsLongLong(list->number);
    outputs->call.remove = remove;
    if ((outputs->call.index = PyLong_AsLongLong(index)) == -1 && PyErr_Occurred()) return -1;
    for (;;) {
        int status = try_fetch(list, outputs, record);
        if (status > 0) return 0;
        drop_record(record);
        PyObject *old = list->last_plan, *plan = status == 0 ? look_up(list->plans, outputs->call.form) : NULL;
        if (!plan) return -1;
        list->last_form = outputs->call.form;
        list->last_plan = plan;
        Py_DECREF(old);
    }
}

static PyObject *list_read(ItemList *list, PyObject *const *args, Py_ssize_t count) {
    if (count < 1 || count > 2) return PyErr_Format(PyExc_TypeError, "read takes an index and a site");
    Py_ssize_t site = count == 2 ? PyLong_AsSsize_t(args[1]) : list->last_site;
    int in_a_loop = site == list->last_site;
    Outputs outputs;
    Record record;
    if (PyErr_Occurred() || fetch(list, args[0], 0, &outputs, &record) < 0) return NULL;
    list->last_site = site;
    PyObject *item = check_before_reading(list->watch, record.key, in_a_loop) < 0 ? NULL : build(list, &record, LENT);
    drop_record(&record);
    return item;
}

static PyObject *list_take(ItemList *list, PyObject *index) {
    Outputs outputs;
    Record record;
    int status = fetch(list, index, 1, &outputs, &record);
    list->revision++;
    if (status < 0) return NULL;
    PyObject *item = build(list, &record, OWNED);
    drop_record(&record);
    return item;
}

static PyObject *list_checked_length(ItemList *list, PyObject *unused) {
    PyObject *changed = NULL;
    int status = look_around(list->watch, 0, &changed);
    PyObject *release = judge(list->watch, status, changed, NULL) < 0 ? NULL : lock_attached(list->handle);
    if (!release) return NULL;
    PyObject *length = call_with_table(list->handle, list_len_name, NULL, &list->number, 1);
    unlock(release);
    return length;
}

static PyObject *list_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *given[6];
    if (!PyArg_ParseTuple(args, "O!O!OOO!O", handle_type, &given[0], &PyLong_Type, &given[1], &given[2], &given[3], watch_type, &given[4], &given[5])) return NULL;
    ItemList *list = (ItemList *)PyType_GenericAlloc(type, 0);
    if (!list) return NULL;
    PyObject **fields[] = {&list->handle, &list->number, &list->plans, &list->objects, &list->watch, &list->outside_modes};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) *fields[i] = Py_NewRef(given[i]);
    if (!(list->last_plan = look_up(list->plans, 0))) Py_CLEAR(list);
    return (PyObject *)list;
}

/* An object that is kept by reference may refer back to its container, so the collector must see these. */
static int list_traverse(ItemList *list, visitproc visit, void *arg) {
    Py_VISIT(list->handle);
    Py_VISIT(list->plans);
    Py_VISIT(list->last_plan);
    Py_VISIT(list->objects);
    Py_VISIT(list->watch);
    Py_VISIT(Py_TYPE((PyObject *)list));
    return 0;
}

static void list_dealloc(ItemList *list) {
    PyObject_GC_UnTrack(list);
    PyObject *fields[] = {list->handle, list->number, list->last_plan, list->plans, list->objects, list->watch, list->outside_modes};
    free_with_fields((PyObject *)list, fields, sizeof fields / sizeof *fields);
}

static PyMethodDef list_methods[] = {
    {"read", (PyCFunction)(void (*)(void))list_read, METH_FASTCALL, NULL},
    {"gather_items", (PyCFunction)(void (*)(void))list_gather, METH_FASTCALL, NULL},
    {"put", (PyCFunction)(void (*)(void))list_put, METH_FASTCALL, NULL},
    {"take", (PyCFunction)list_take, METH_O, NULL},
    {"checked_length", (PyCFunction)list_checked_length, METH_NOARGS, NULL},
    {NULL},
};
static PyMemberDef list_members[] = {
    {"revision", T_LONGLONG, offsetof(ItemList, revision), 0, NULL},
    {"quiet_until", T_LONGLONG, offsetof(ItemList, quiet_until), 0, NULL},
    {"quiet_thread", T_ULONG, offsetof(ItemList, quiet_thread), 0, NULL},
    {NULL},
};
static PyType_Slot list_slots[] = {
    {Py_tp_members, list_members},
    {Py_tp_new, list_new},
    {Py_tp_traverse, list_traverse},
    {Py_tp_dealloc, list_dealloc},
    {Py_tp_methods, list_methods},
    {0},
};
static PyType_Spec list_spec = {
    "goreplay._native._bridge.ItemList", sizeof(ItemList), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, list_slots,
};

int add_item_types(PyObject *module) {
    list_read_name = PyUnicode_InternFromString("ListRead");
    list_len_name = PyUnicode_InternFromString("ListLen");
    if (!list_read_name || !list_len_name || prepare_building() < 0 || prepare_writing() < 0) return -1;
    for (long operation = 0; operation < OPERATIONS; operation++) {
        if (PyModule_AddIntConstant(module, operation_names[operation], operation) < 0) return -1;
    }
    if (PyModule_AddIntMacro(module, MAX_STEPS) < 0 || PyModule_AddIntMacro(module, MAX_VALUES) < 0) return -1;
    return add_gathered_type(module) < 0 ? -1 : add_type(module, &list_spec);
}
