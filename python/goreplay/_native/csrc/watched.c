/* Watched: one array, tensor, dict or list, and what it takes to tell whether it has changed. */
#include "watch.h"

#include <pythread.h>
#include <structmember.h>

/* Only a dict or a list can lead back to its container. The others have a type that the cycle collector
 * does not know, since it would run more often for them. */
static PyTypeObject *members_type, *numbers_type;
static PyObject *version_name, *checksums_name, *data_ptr_name;
/* By id, how many watches have a dict or list. One that two containers have would never be let go. */
static PyObject *watchers;

static Py_ssize_t count_watchers(PyObject *id, Py_ssize_t change) {
    PyObject *found = PyDict_GetItem(watchers, id);
    Py_ssize_t count = (found ? PyLong_AsSsize_t(found) : 0) + change;
    if (change == 0) return count;
    if (count <= 0) return found ? PyDict_DelItem(watchers, id) : 0;
    PyObject *number = PyLong_FromSsize_t(count);
    int status = number ? PyDict_SetItem(watchers, id, number) : -1;
    Py_XDECREF(number);
    return status;
}

/* Stands for what assigning `shape` or `dtype`, or `resize`, would change. */
static uint64_t layout_of(Array *array) {
    uint64_t mixed = (uintptr_t)array->data * 31 + (uintptr_t)array->dtype;
    for (int axis = 0; axis < array->axes; axis++) mixed = (mixed * 1000003 + array->shape[axis]) * 1000003 + array->strides[axis];
    return mixed;
}

/* Whether the array has another layout, or the tensor has been given other memory than the array's. */
static int has_moved(Watched *value) {
    if (value->array) return layout_of((Array *)value->array) != value->layout || (value->object && Py_REFCNT(value->array) == 1);
    if (!value->object) return 0;
    PyObject *tensor = Py_NewRef(value->object), *address = PyObject_CallMethodObjArgs(tensor, data_ptr_name, NULL);
    int moved = !address || PyLong_AsVoidPtr(address) != value->data;
    if (!address) PyErr_Clear(); /* it has no memory at all */
    Py_XDECREF(address);
    Py_DECREF(tensor);
    return moved;
}

static PyObject *get_bindings(void) {
    static PyObject *loader;
    if (!loader) loader = PyImport_ImportModule("goreplay._native.loader");
    return loader ? PyObject_CallMethod(loader, "bindings", NULL) : NULL;
}

int take_checksums(Watched **values, Py_ssize_t count) {
    uint64_t sums[SUMS_AT_ONCE];
    struct {
        Py_ssize_t count;
        Span spans[1 + SUMS_AT_ONCE];
    } table;
    /* This comes first since it can run other threads, which must not free an array whose address is listed. */
    PyObject *bindings = get_bindings();
    PyObject *address = bindings ? PyLong_FromVoidPtr(&table) : NULL;
    table.count = 1 + count;
    table.spans[0] = (Span){sums, sizeof sums, sizeof sums};
    for (Py_ssize_t at = 0; at < count; at++) {
        Array *array = (Array *)values[at]->array;
        Py_ssize_t size = array && layout_of(array) == values[at]->layout ? values[at]->size : 0;
        table.spans[1 + at] = (Span){size ? array->data : NULL, size, size};
    }
    PyObject *done = address ? PyObject_CallMethodObjArgs(bindings, checksums_name, address, NULL) : NULL;
    for (Py_ssize_t at = 0; done && at < count; at++) values[at]->checksum_now = sums[at];
    Py_XDECREF(bindings);
    Py_XDECREF(address);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

/* Takes the value's present state for the right one. Its checksum and version may be NULL. */
static int remember(Watched *value, const uint64_t *checksum, PyObject *version) {
    PyObject *object = value->object;
    if (object) {
        PyObject *was;
        if (value->id) {
            was = PyDict_Check(object) ? PyDict_Copy(object) : PySequence_List(object);
        } else {
            was = version ? Py_NewRef(version) : PyObject_GetAttr(object, version_name);
        }
        if (!was) return -1;
        PyObject *old = value->was;
        value->was = was;
        Py_XDECREF(old);
    }
    if (!value->data) return 0;
    if (value->size <= COPIED_BYTES) {
        memcpy(value->bytes, value->data, value->size);
        return 0;
    }
    if (!checksum && take_checksums(&value, 1) < 0) return -1;
    value->checksum = checksum ? *checksum : value->checksum_now;
    return 0;
}

static int has_other_members(PyObject *now, PyObject *was) {
    if (PyList_Check(now)) {
        int differs = PyList_Size(now) != PyList_Size(was);
        for (Py_ssize_t at = 0; !differs && at < PyList_Size(now); at++) differs = PyList_GetItem(now, at) != PyList_GetItem(was, at);
        return differs;
    }
    PyObject *keys[2], *members[2];
    Py_ssize_t places[2] = {0, 0};
    int differs = PyDict_Size(now) != PyDict_Size(was);
    while (!differs && PyDict_Next(now, &places[0], &keys[0], &members[0]) && PyDict_Next(was, &places[1], &keys[1], &members[1])) {
        differs = keys[0] != keys[1] || members[0] != members[1];
    }
    return differs;
}

int is_held(Watched *value) {
    if (value->id) return Py_REFCNT(value->object) > count_watchers(value->id, 0);
    if (value->object && Py_REFCNT(value->object) > 1) return 1;
    /* A tensor on the CPU has a reference to the array, through its storage. */
    if (value->block) return !value->object && Py_REFCNT(PyTuple_GetItem(value->block, 0)) > 1;
    if (value->array) return Py_REFCNT(value->array) > 1 + (value->object != NULL);
    PyObject *users = PyObject_CallMethod(value->object, "_use_count", NULL); /* which counts its views */
    int held = users && PyLong_AsLong(users) > 1;
    Py_XDECREF(users);
    PyErr_Clear();
    return held;
}

int has_changed(Watched *value, int fully) {
    if (value->id) return has_other_members(value->object, value->was);
    if (value->object && (fully || !value->data || value->size > COPIED_BYTES)) {
        PyObject *tensor = Py_NewRef(value->object), *version = PyObject_GetAttr(tensor, version_name);
        int differs = version ? PyObject_RichCompareBool(version, value->was, Py_NE) : -1;
        Py_XDECREF(version);
        Py_DECREF(tensor);
        if (differs) return differs;
    }
    if (value->data && has_moved(value)) return 1;
    if (!value->data) return 0;
    if (value->size <= COPIED_BYTES) return memcmp(value->bytes, value->data, value->size) != 0;
    if (!fully) return 0;
    if (!value->is_summed && take_checksums(&value, 1) < 0) return -1;
    return value->checksum_now != value->checksum;
}

int renew(PyObject *argument) {
    if (Py_TYPE(argument) != members_type && Py_TYPE(argument) != numbers_type) {
        PyErr_Format(PyExc_TypeError, "expected a watched value");
        return -1;
    }
    Watched *value = (Watched *)argument;
    if (value->data && has_moved(value)) {
        if (!value->object) return 0; /* its size may have changed too */
        value->data = NULL;
        Py_CLEAR(value->array);
        Py_CLEAR(value->block);
    }
    return remember(value, NULL, NULL) < 0 ? -1 : 1;
}

Watched *new_watched(int64_t key, const Subject *subject) {
    PyObject *object = subject->object;
    int has_members = object && (PyDict_Check(object) || PyList_Check(object));
    Watched *value = (Watched *)PyType_GenericAlloc(has_members ? members_type : numbers_type, subject->size <= COPIED_BYTES ? subject->size : 0);
    if (!value) return NULL;
    value->key = key;
    value->block = Py_XNewRef(subject->block);
    value->data = subject->array ? ((Array *)subject->array)->data : subject->data;
    value->array = Py_XNewRef(subject->array);
    value->object = Py_XNewRef(object);
    value->layout = value->array ? layout_of((Array *)value->array) : 0;
    value->size = subject->size;
    value->place = subject->place;
    value->thread = PyThread_get_thread_ident();
    int is_counted = !has_members || ((value->id = PyLong_FromVoidPtr(object)) && count_watchers(value->id, 1) == 0);
    /* The collector cannot free a tensor while the watch has it. Seeing thousands in each sample would
     * only bring on full collections, which take tens of milliseconds once torch is loaded. */
    value->is_hidden = object && value->data && PyObject_GC_IsTracked(object);
    if (value->is_hidden) PyObject_GC_UnTrack(object);
    if (!is_counted || remember(value, subject->checksum, subject->version) < 0) Py_CLEAR(value);
    return value;
}

void drop_object(Watched *value) {
    if (value->is_hidden && value->object && !PyObject_GC_IsTracked(value->object)) PyObject_GC_Track(value->object);
    Py_CLEAR(value->object);
}

static int watched_traverse(Watched *value, visitproc visit, void *arg) {
    Py_VISIT(value->object);
    Py_VISIT(value->was);
    Py_VISIT(members_type);
    return 0;
}

static void watched_dealloc(Watched *value) {
    if (Py_TYPE((PyObject *)value) == members_type) PyObject_GC_UnTrack(value);
    if (value->id) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        count_watchers(value->id, -1);
        PyErr_Restore(type, error, traceback);
    }
    drop_object(value);
    free_with_fields((PyObject *)value, (PyObject *[]){value->block, value->array, value->was, value->id}, 4);
}

static PyObject *watched_is_held(Watched *value, void *unused) { return PyBool_FromLong(is_held(value)); }

static PyMemberDef watched_members[] = {
    {"key", T_LONGLONG, offsetof(Watched, key), READONLY, NULL},
    {"array", T_OBJECT, offsetof(Watched, array), READONLY, NULL},
    {"object", T_OBJECT, offsetof(Watched, object), READONLY, NULL},
    {"was", T_OBJECT, offsetof(Watched, was), READONLY, NULL},
    {"thread", T_ULONG, offsetof(Watched, thread), READONLY, NULL},
    {"place", T_PYSSIZET, offsetof(Watched, place), READONLY, NULL},
    {NULL},
};
static PyGetSetDef watched_properties[] = {{"is_held", (getter)watched_is_held, NULL, NULL, NULL}, {NULL}};
static PyType_Slot watched_slots[] = {
    {Py_tp_traverse, watched_traverse},
    {Py_tp_dealloc, watched_dealloc},
    {Py_tp_members, watched_members},
    {Py_tp_getset, watched_properties},
    {0},
};
static PyType_Spec members_spec = {
    "goreplay._native._bridge.WatchedMembers", sizeof(Watched), 1,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, watched_slots,
};
static PyType_Spec numbers_spec = {
    "goreplay._native._bridge.Watched", sizeof(Watched), 1, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, watched_slots,
};

int add_watched_types(PyObject *module) {
    version_name = PyUnicode_InternFromString("_version");
    checksums_name = PyUnicode_InternFromString("Checksums");
    data_ptr_name = PyUnicode_InternFromString("data_ptr");
    if (!version_name || !checksums_name || !data_ptr_name || !(watchers = PyDict_New())) return -1;
    members_type = (PyTypeObject *)PyType_FromSpec(&members_spec);
    numbers_type = members_type ? (PyTypeObject *)PyType_FromSpec(&numbers_spec) : NULL;
    return numbers_type ? PyModule_AddType(module, numbers_type) : -1;
}
