/* Watch: notices a change to something of which a container has stored a copy.
 *
 * That is an array or a tensor that was read from it, or a dict that was appended. The watch keeps a
 * reference to each until its own is the last, and meanwhile compares it with how it first was.
 * _records/watching.py judges what it finds. This is in C because every call of a container comes here.
 */
#include "bridge.h"

#include <pythread.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>

/* Comparing everything at every call would be quadratic in what the program holds. So each call earns
 * credit, and compares everything if that pays for it, or if there is little. These are rough nanoseconds. */
#define MOST_CREDIT 8000000
#define CREDIT_A_CALL 100
#define CREDIT_IN_A_LOOP 10
#define LITTLE_COST 2000
#define COST_OF_A_VALUE 20
#define COST_OF_A_VERSION 40
#define BYTES_A_NANOSECOND 64

/* One value that is being watched. */
typedef struct {
    PyObject_VAR_HEAD
    PyObject *key;    /* names the stored item */
    PyObject *array;  /* the base of every view of its bytes, or NULL */
    PyObject *object; /* a tensor, a dict, a list or NULL */
    PyObject *was;    /* the tensor's version, or a shallow copy of the dict or list */
    PyObject *id;     /* of the dict or list, and otherwise NULL */
    uint64_t layout, checksum, checksum_now;
    size_t summed_in; /* the round in which `checksum_now` was taken ahead of need */
    Py_ssize_t size, cost;
    unsigned long thread;
    Py_ssize_t place; /* of a dict, among those of its item */
    char has_older;   /* whether an older item has this dict too */
    char bytes[];
} Watched;

typedef struct {
    PyObject_HEAD
    PyObject *items;  /* by key, a list of Watched */
    PyObject *by_id;  /* the Watched of each dict and list */
    PyObject *get_bindings;
    PyObject *newest, *second_newest; /* the keys that were added to last */
    Py_ssize_t cost, unseen_cost, credit; /* of all, and of those added since all were compared */
    Py_ssize_t latest_cost;               /* of those added since the last call */
    Py_ssize_t cursor, most_items;
    int has_large;
    size_t round; /* changes whenever the checksums that were taken ahead may be out of date */
} Watch;

static PyTypeObject *watched_type;
PyTypeObject *watch_type;
static PyObject *version_name, *checksums_name;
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

#define SUMS_AT_ONCE 64

/* Sets `checksum_now` of up to SUMS_AT_ONCE values, in one call into Go. */
static int take_checksums(Watch *watch, Watched **values, Py_ssize_t count) {
    uint64_t sums[SUMS_AT_ONCE];
    struct {
        Py_ssize_t count;
        Span spans[1 + SUMS_AT_ONCE];
    } table;
    /* This comes first since it can run other threads, which must not free an array whose address is listed. */
    PyObject *bindings = PyObject_CallNoArgs(watch->get_bindings);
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

/* Takes the value's present state for the right one. `checksum` is that of its bytes, or NULL. */
static int remember(Watch *watch, Watched *value, const uint64_t *checksum) {
    PyObject *object = value->object;
    if (object) {
        PyObject *was = !value->id ? PyObject_GetAttr(object, version_name) : PyDict_Check(object) ? PyDict_Copy(object) : PySequence_List(object);
        if (!was) return -1;
        PyObject *old = value->was;
        value->was = was;
        Py_XDECREF(old);
    }
    if (!value->array) return 0;
    if (value->size <= COPIED_BYTES) {
        memcpy(value->bytes, ((Array *)value->array)->data, value->size);
        return 0;
    }
    if (!checksum && take_checksums(watch, &value, 1) < 0) return -1;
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

/* Whether the program still has the value or a view of it. It may err towards yes. */
static int is_held(Watched *value) {
    if (value->id) return Py_REFCNT(value->object) > count_watchers(value->id, 0);
    if (value->object && Py_REFCNT(value->object) > 1) return 1;
    /* A tensor on the CPU has a reference to the array, through its storage. */
    if (value->array) return Py_REFCNT(value->array) > 1 + (value->object != NULL);
    PyObject *users = PyObject_CallMethod(value->object, "_use_count", NULL); /* which counts its views */
    int held = users && PyLong_AsLong(users) > 1;
    Py_XDECREF(users);
    PyErr_Clear();
    return held;
}

/* Returns 1 if it has changed, 0 if not, and -1 on an error. */
static int has_changed(Watch *watch, Watched *value, int with_checksum) {
    if (value->id) return has_other_members(value->object, value->was);
    if (value->object) {
        PyObject *version = PyObject_GetAttr(value->object, version_name);
        int differs = version ? PyObject_RichCompareBool(version, value->was, Py_NE) : -1;
        Py_XDECREF(version);
        if (differs) return differs;
    }
    if (!value->array) return 0;
    if (value->object && Py_REFCNT(value->array) == 1) return 1; /* the tensor has been given other memory */
    if (layout_of((Array *)value->array) != value->layout) return 1;
    if (value->size <= COPIED_BYTES) return memcmp(value->bytes, ((Array *)value->array)->data, value->size) != 0;
    if (!with_checksum) return 0;
    if (value->summed_in != watch->round && take_checksums(watch, &value, 1) < 0) return -1;
    return value->checksum_now != value->checksum;
}

/* Does what is left to do once a value is out of `items`. */
static void count_off(Watch *watch, Watched *value) {
    watch->cost -= value->cost;
    value->cost = 0;
    if (value->id && PyDict_GetItem(watch->by_id, value->id) == (PyObject *)value) PyDict_DelItem(watch->by_id, value->id);
}

static void take_out(Watch *watch, Watched *value) {
    PyObject *values = Py_XNewRef(PyDict_GetItem(watch->items, value->key));
    Py_ssize_t at = values ? PyList_Size(values) : 0;
    while (at-- > 0 && PyList_GetItem(values, at) != (PyObject *)value) {}
    if (at >= 0 && PyList_Size(values) == 1) {
        PyDict_DelItem(watch->items, value->key);
    } else if (at >= 0) {
        PyList_SetSlice(values, at, at + 1, NULL);
    }
    count_off(watch, value);
    Py_XDECREF(values);
}

/* How closely to look at a value that the program still holds. One that it has dropped gets a last, full look. */
enum { NOT_AT_ALL, WITHOUT_CHECKSUM, FULLY };

/* Looks at up to so many of an item's newest values, adds those that have changed to `*changed`, and
 * lets go of those that are done with. Returns how many are left of them, or -1 on an error.
 *
 * Comparing can run Python code, and with it other threads, so nothing here is borrowed across that. */
static Py_ssize_t look_at(Watch *watch, PyObject *values, int closeness, Py_ssize_t most, PyObject **changed) {
    Py_ssize_t left = 0;
    Py_INCREF(values);
    for (Py_ssize_t at = PyList_Size(values); left >= 0 && left < most && at-- > 0;) {
        if (at >= PyList_Size(values)) continue;
        Watched *value = (Watched *)Py_NewRef(PyList_GetItem(values, at));
        int held = is_held(value), differs = 0;
        if (!held || closeness != NOT_AT_ALL) differs = has_changed(watch, value, !held || closeness == FULLY);
        if (differs > 0 && (*changed || (*changed = PyList_New(0)))) differs = PyList_Append(*changed, (PyObject *)value) < 0 ? -1 : 1;
        if (!held && !differs && value->object && value->array) {
            /* Only once the tensor has gone does the array's count tell whether its storage has other users. */
            PyObject *tensor = value->object;
            value->object = NULL;
            Py_DECREF(tensor);
            held = is_held(value);
        }
        if (!held && !differs) take_out(watch, value);
        left = differs < 0 || (differs && !*changed) ? -1 : left + (held || differs);
        Py_DECREF(value);
    }
    Py_DECREF(values);
    return left;
}

/* Enough for a few copies of one item. A program that holds thousands must not compare them all at each read. */
#define VALUES_OF_AN_ITEM 512

static int look_at_item(Watch *watch, PyObject *key, int closeness, PyObject **changed) {
    PyObject *values = PyDict_GetItem(watch->items, key);
    return values && look_at(watch, values, closeness, VALUES_OF_AN_ITEM, changed) < 0 ? -1 : 0;
}

/* Goes on from a place among the items, until it has met so many values that stay, or the end. */
static int look_on(Watch *watch, Py_ssize_t *place, int closeness, Py_ssize_t most, PyObject **changed) {
    PyObject *values;
    while (most > 0 && PyDict_Next(watch->items, place, NULL, &values)) {
        Py_ssize_t left = look_at(watch, values, closeness, most, changed);
        if (left < 0) return -1;
        most -= left;
    }
    if (most > 0) *place = 0;
    return 0;
}

/* Takes the checksums that comparing everything needs, since a call into Go for each would take longer
 * than they do. The newest values come first, as they are the likeliest to be in the cache. */
static int sum_ahead(Watch *watch) {
    PyObject *items = PyDict_Values(watch->items);
    int status = items ? 0 : -1;
    for (Py_ssize_t item = items ? PyList_Size(items) : 0; status == 0 && item > 0;) {
        Watched *large[SUMS_AT_ONCE];
        Py_ssize_t count = 0;
        while (count < SUMS_AT_ONCE / 2 && item > 0) {
            PyObject *values = PyList_GetItem(items, --item);
            for (Py_ssize_t at = PyList_Size(values); at-- > 0 && count < SUMS_AT_ONCE;) {
                Watched *value = (Watched *)PyList_GetItem(values, at);
                if (value->size > COPIED_BYTES) large[count++] = (Watched *)Py_NewRef((PyObject *)value);
            }
        }
        if (count > 0) status = take_checksums(watch, large, count);
        for (Py_ssize_t at = 0; at < count; at++) {
            if (status == 0) large[at]->summed_in = watch->round;
            Py_DECREF(large[at]);
        }
    }
    Py_XDECREF(items);
    return status;
}

static int look_at_all(Watch *watch, PyObject **changed) {
    Py_ssize_t place = watch->unseen_cost = 0;
    int status = watch->has_large ? sum_ahead(watch) : 0;
    if (status == 0) status = look_on(watch, &place, FULLY, PY_SSIZE_T_MAX, changed);
    watch->round++;
    return status;
}

/* A dict keeps its size when it loses entries, and going through it would take as long as ever. */
static int shrink(Watch *watch) {
    Py_ssize_t count = PyDict_Size(watch->items);
    if (count > watch->most_items) watch->most_items = count;
    if (watch->most_items <= 4096 || count > watch->most_items / 8) return 0;
    PyObject *old = watch->items, *copy = PyDict_Copy(old);
    if (!copy) return -1;
    watch->items = copy;
    watch->most_items = watch->cursor = 0;
    Py_DECREF(old);
    return 0;
}

/* What a call of the container does. It is `in_a_loop` if it is one of many reads in a row. */
static int look_around(Watch *watch, int in_a_loop, PyObject **changed) {
    if ((watch->credit += in_a_loop ? CREDIT_IN_A_LOOP : CREDIT_A_CALL) > MOST_CREDIT) watch->credit = MOST_CREDIT;
    if (PyDict_Size(watch->items) == 0) return 0;
    int status;
    if (watch->credit - watch->cost >= (in_a_loop ? MOST_CREDIT / 2 : 0)) { /* loops leave half for other calls */
        status = look_at_all(watch, changed);
        watch->credit -= watch->cost;
    } else if (!in_a_loop && watch->cost <= LITTLE_COST + 2 * watch->unseen_cost) { /* making the new ones took longer */
        status = look_at_all(watch, changed);
    } else {
        status = look_at_item(watch, watch->newest, in_a_loop ? WITHOUT_CHECKSUM : FULLY, changed);
        /* A loop's variable still has the newest item, and has just let go of the one before. */
        if (status == 0) status = look_at_item(watch, watch->second_newest, NOT_AT_ALL, changed);
        /* The larger the values that come, the sooner dropped ones must be found. */
        Py_ssize_t most = (in_a_loop ? 2 : 32) + watch->latest_cost / (10 * COST_OF_A_VALUE);
        if (status == 0) status = look_on(watch, &watch->cursor, NOT_AT_ALL, most, changed);
    }
    watch->latest_cost = 0;
    return status < 0 ? -1 : shrink(watch);
}

int check_before_reading(PyObject *self, PyObject *key, int in_a_loop) {
    Watch *watch = (Watch *)self;
    PyObject *changed = NULL;
    int status = look_around(watch, in_a_loop, &changed);
    if (status == 0) status = look_at_item(watch, key, FULLY, &changed);
    if (status == 0 && changed) {
        PyObject *nothing = PyObject_CallMethod(self, "judge", "(O)", changed);
        status = nothing ? 0 : -1;
        Py_XDECREF(nothing);
    }
    Py_XDECREF(changed);
    return status;
}

static int put_in(Watch *watch, Watched *value) {
    PyObject *fresh = PyList_New(0);
    PyObject *values = fresh ? PyDict_GetItem(watch->items, value->key) : NULL;
    int status = fresh ? PyList_Append(values ? values : fresh, (PyObject *)value) : -1;
    if (status == 0 && !values) status = PyDict_SetItem(watch->items, value->key, fresh);
    if (status == 0 && value->id) status = PyDict_SetItem(watch->by_id, value->id, (PyObject *)value);
    Py_XDECREF(fresh);
    Py_ssize_t members = value->id ? PyObject_Size(value->object) : 0;
    value->cost = COST_OF_A_VALUE * (1 + members) + COST_OF_A_VERSION * (value->object != NULL) + value->size / BYTES_A_NANOSECOND;
    watch->cost += value->cost;
    watch->unseen_cost += value->cost;
    watch->has_large |= value->size > COPIED_BYTES;
    watch->latest_cost += value->cost;
    if (value->key != watch->newest) {
        Py_DECREF(watch->second_newest);
        watch->second_newest = watch->newest;
        watch->newest = Py_NewRef(value->key);
    }
    return status;
}

static int add_value(Watch *watch, PyObject *key, PyObject *array, Py_ssize_t size, const uint64_t *checksum, PyObject *object, Py_ssize_t place) {
    Watched *value = (Watched *)PyType_GenericAlloc(watched_type, size <= COPIED_BYTES ? size : 0);
    if (!value) return -1;
    value->key = Py_NewRef(key);
    value->array = Py_XNewRef(array);
    value->object = Py_XNewRef(object);
    value->layout = array ? layout_of((Array *)array) : 0;
    value->size = size;
    value->place = place;
    value->thread = PyThread_get_thread_ident();
    int status = 0;
    if (object && (PyDict_Check(object) || PyList_Check(object))) {
        status = (value->id = PyLong_FromVoidPtr(object)) ? (int)count_watchers(value->id, 1) : -1;
        /* A dict that is in many items is watched for the oldest and the newest, one of which goes last. */
        Watched *earlier = status < 0 ? NULL : (Watched *)Py_XNewRef(PyDict_GetItem(watch->by_id, value->id));
        if (earlier) {
            value->has_older = 1;
            if (earlier->has_older) take_out(watch, earlier);
            Py_DECREF(earlier);
        }
    } else {
        PyObject_GC_UnTrack(value); /* only a dict or a list can lead back to the container */
    }
    if (status == 0) status = remember(watch, value, checksum);
    if (status == 0) status = put_in(watch, value);
    Py_DECREF(value);
    return status;
}

int watch_value(PyObject *watch, PyObject *key, PyObject *array, Py_ssize_t size, const uint64_t *checksum, PyObject *object) {
    return add_value((Watch *)watch, key, array, size, checksum, object, 0);
}

static PyObject *watch_add(Watch *watch, PyObject *args) {
    PyObject *key, *object, *array = Py_None;
    Py_ssize_t size = 0, place = 0;
    if (!PyArg_ParseTuple(args, "O!O|Onn", &PyLong_Type, &key, &object, &array, &size, &place)) return NULL;
    if (array == Py_None ? object == Py_None : !as_array(array)) return PyErr_Format(PyExc_TypeError, "expected an object or a contiguous array");
    if (add_value(watch, key, array == Py_None ? NULL : array, size, NULL, object == Py_None ? NULL : object, place) < 0) return NULL;
    Py_RETURN_NONE;
}

static PyObject *found(int status, PyObject *changed) {
    if (status == 0) return changed ? changed : Py_NewRef(Py_None);
    Py_XDECREF(changed);
    return NULL;
}

static PyObject *watch_changes(Watch *watch, PyObject *keys) {
    PyObject *changed = NULL;
    int status = keys == Py_None ? look_at_all(watch, &changed) : look_around(watch, 0, &changed);
    for (Py_ssize_t at = 0; status == 0 && keys != Py_None && at < PyList_Size(keys); at++) {
        status = look_at_item(watch, PyList_GetItem(keys, at), FULLY, &changed);
    }
    return found(PyErr_Occurred() ? -1 : status, changed);
}

static PyObject *watch_forget(Watch *watch, PyObject *key) {
    PyObject *values = Py_XNewRef(PyDict_GetItem(watch->items, key));
    if (values) PyDict_DelItem(watch->items, key);
    for (Py_ssize_t at = 0; values && at < PyList_Size(values); at++) count_off(watch, (Watched *)PyList_GetItem(values, at));
    Py_XDECREF(values);
    Py_RETURN_NONE;
}

static PyObject *watch_renew(Watch *watch, PyObject *argument) {
    if (Py_TYPE(argument) != watched_type) return PyErr_Format(PyExc_TypeError, "expected a watched value");
    Watched *value = (Watched *)argument;
    int has_moved = value->array && (layout_of((Array *)value->array) != value->layout || (value->object && Py_REFCNT(value->array) == 1));
    if (has_moved && value->object) Py_CLEAR(value->array);
    if (has_moved && value->array) { /* its size may have changed too */
        take_out(watch, value);
        Py_RETURN_NONE;
    }
    return remember(watch, value, NULL) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *watch_keys(Watch *watch, PyObject *unused) { return PyDict_Keys(watch->items); }

static Py_ssize_t watch_length(Watch *watch) { return PyDict_Size(watch->items); }

static PyObject *watch_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Watch *watch = (Watch *)PyType_GenericAlloc(type, 0);
    if (!watch) return NULL;
    watch->newest = Py_NewRef(Py_None);
    watch->second_newest = Py_NewRef(Py_None);
    watch->credit = MOST_CREDIT;
    watch->round = 1;
    watch->get_bindings = PyObject_GetAttrString((PyObject *)type, "_bindings");
    if (!watch->get_bindings || !(watch->items = PyDict_New()) || !(watch->by_id = PyDict_New())) Py_CLEAR(watch);
    return (PyObject *)watch;
}

/* A dict that was appended may refer back to its container, so the collector must see these. */
static int watch_traverse(Watch *watch, visitproc visit, void *arg) {
    Py_VISIT(watch->items);
    Py_VISIT(watch->by_id);
    Py_VISIT(Py_TYPE((PyObject *)watch));
    return 0;
}

static int watched_traverse(Watched *value, visitproc visit, void *arg) {
    Py_VISIT(value->object);
    Py_VISIT(value->was);
    Py_VISIT(watched_type);
    return 0;
}

static void watch_dealloc(Watch *watch) {
    PyObject_GC_UnTrack(watch);
    free_with_fields((PyObject *)watch, (PyObject *[]){watch->items, watch->by_id, watch->newest, watch->second_newest, watch->get_bindings}, 5);
}

static void watched_dealloc(Watched *value) {
    PyObject_GC_UnTrack(value);
    if (value->id) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        count_watchers(value->id, -1);
        PyErr_Restore(type, error, traceback);
    }
    free_with_fields((PyObject *)value, (PyObject *[]){value->key, value->object, value->array, value->was, value->id}, 5);
}

static PyObject *watched_is_held(Watched *value, void *unused) { return PyBool_FromLong(is_held(value)); }

static PyMemberDef watched_members[] = {
    {"key", T_OBJECT, offsetof(Watched, key), READONLY, NULL},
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
static PyType_Spec watched_spec = {
    "goreplay._native._bridge.Watched", sizeof(Watched), 1,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, watched_slots,
};

static PyMethodDef watch_methods[] = {
    {"add", (PyCFunction)watch_add, METH_VARARGS, NULL},
    {"changes", (PyCFunction)watch_changes, METH_O, NULL},
    {"forget", (PyCFunction)watch_forget, METH_O, NULL},
    {"renew", (PyCFunction)watch_renew, METH_O, NULL},
    {"keys", (PyCFunction)watch_keys, METH_NOARGS, NULL},
    {NULL},
};
static PyType_Slot watch_slots[] = {
    {Py_tp_new, watch_new},
    {Py_tp_traverse, watch_traverse},
    {Py_tp_dealloc, watch_dealloc},
    {Py_tp_methods, watch_methods},
    {Py_sq_length, watch_length},
    {0},
};
static PyType_Spec watch_spec = {
    "goreplay._native._bridge.Watch", sizeof(Watch), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, watch_slots,
};

int add_watch_types(PyObject *module) {
    version_name = PyUnicode_InternFromString("_version");
    checksums_name = PyUnicode_InternFromString("Checksums");
    if (!version_name || !checksums_name || !(watchers = PyDict_New())) return -1;
    if (add_type(module, &watched_spec) < 0 || add_type(module, &watch_spec) < 0) return -1;
    watched_type = (PyTypeObject *)PyObject_GetAttrString(module, "Watched");
    watch_type = (PyTypeObject *)PyObject_GetAttrString(module, "Watch");
    return watched_type && watch_type ? 0 : -1;
}
