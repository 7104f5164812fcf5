/* Watch: notices a change to something of which a container has stored a copy.
 *
 * That is an array or a tensor that was read from it, or a dict that was appended. The watch keeps a
 * reference to each until its own is the last, and meanwhile compares it with how it first was.
 * _records/watching.py judges what it finds. This is in C because every call of a container comes here.
 */
#include "watch.h"

/* Comparing everything at every call would be quadratic in what the program holds. So each call earns
 * credit, and compares everything if that pays for it, or if there is little. These are rough nanoseconds. */
#define MOST_CREDIT 8000000
#define CREDIT_A_CALL 100
#define CREDIT_IN_A_LOOP 10
#define LITTLE_COST 2000
#define COST_OF_A_VALUE 20
#define COST_OF_A_VERSION 40
#define BYTES_A_NANOSECOND 64

#define LEAST_ROOM 16
/* Enough for a few copies of one item. A program that holds thousands must not compare them all at each read. */
#define VALUES_OF_AN_ITEM 512

typedef struct {
    PyObject_HEAD
    Watched **values, **buckets; /* `room` of each. A bucket lists values by their key, the newest first. */
    Py_ssize_t count, room, cursor;
    PyObject *by_id;               /* the Watched of each dict and list */
    int64_t newest, second_newest; /* the keys that were added to last */
    Py_ssize_t cost, unseen_cost, credit; /* of all, and of those added since all were compared */
    Py_ssize_t latest_cost;               /* of those added since the last call */
} Watch;

PyTypeObject *watch_type;

int is_watching(PyObject *watch) { return ((Watch *)watch)->count > 0; }

static Watched **bucket_of(Watch *watch, int64_t key) {
    return &watch->buckets[((uint64_t)key * 0x9e3779b97f4a7c15u >> 24) & (watch->room - 1)];
}

static void link_in(Watch *watch, Watched *value) {
    value->link = bucket_of(watch, value->key);
    if ((value->next = *value->link)) value->next->link = &value->next;
    *value->link = value;
}

static int resize(Watch *watch, Py_ssize_t room) {
    Watched **values = PyMem_Calloc(2 * room, sizeof *values), **old = watch->values, **old_buckets = watch->buckets;
    if (!values) return PyErr_NoMemory(), -1;
    Py_ssize_t old_room = watch->room;
    for (Py_ssize_t at = 0; at < watch->count; at++) values[at] = old[at];
    watch->values = values, watch->buckets = values + room, watch->room = room;
    for (Py_ssize_t bucket = 0; bucket < old_room; bucket++) {
        Py_ssize_t length = 0; /* each goes to the front, so the oldest must go first */
        for (Watched *value = old_buckets[bucket]; value; value = value->next) old[length++] = value;
        while (length > 0) link_in(watch, old[--length]);
    }
    PyMem_Free(old);
    return 0;
}

/* Dropping a value can run Python code, and with it other threads, so that comes last. */
static void take_out(Watch *watch, Watched *value) {
    if (!value->link) return;
    if ((*value->link = value->next)) value->next->link = value->link;
    value->link = NULL;
    (watch->values[value->at] = watch->values[--watch->count])->at = value->at;
    watch->cost -= value->cost;
    if (value->id && PyDict_GetItem(watch->by_id, value->id) == (PyObject *)value) PyDict_DelItem(watch->by_id, value->id);
    Py_DECREF(value);
}

/* How closely to look at a value that the program still holds. One that it has dropped gets a last, full look. */
enum { NOT_AT_ALL, QUICKLY, FULLY };

/* Adds the value to `*changed` if it has, and lets go of it if it is done with. The caller has a reference. */
static int look_at(Watch *watch, Watched *value, int closeness, PyObject **changed) {
    if (!value->link) return 0;
    int held = is_held(value), differs = held && closeness == NOT_AT_ALL ? 0 : has_changed(value, !held || closeness == FULLY);
    if (differs) return differs > 0 && (*changed || (*changed = PyList_New(0))) ? PyList_Append(*changed, (PyObject *)value) : -1;
    if (!held && value->object && value->data) {
        /* Only once the tensor has gone does the array's count tell whether its storage has other users. */
        drop_object(value);
        held = is_held(value);
    }
    if (!held) take_out(watch, value);
    return 0;
}

/* Takes over a reference to each value. */
static int look_at_each(Watch *watch, Watched **values, Py_ssize_t count, int closeness, PyObject **changed) {
    int status = 0;
    for (Py_ssize_t start = 0; status == 0 && start < count; start += SUMS_AT_ONCE) {
        /* A call into Go for each checksum would take longer than they do. */
        Watched *large[SUMS_AT_ONCE];
        Py_ssize_t stop = Py_MIN(start + SUMS_AT_ONCE, count), sums = 0;
        for (Py_ssize_t at = start; closeness == FULLY && at < stop; at++) {
            if (values[at]->size > COPIED_BYTES) large[sums++] = values[at];
        }
        if (sums > 0) status = take_checksums(large, sums);
        for (Py_ssize_t at = start; status == 0 && at < stop; at++) {
            values[at]->is_summed = closeness == FULLY;
            status = look_at(watch, values[at], closeness, changed);
            values[at]->is_summed = 0;
        }
    }
    for (Py_ssize_t at = 0; at < count; at++) {
        /* A block is free only once all its tensors have gone. */
        Watched *value = values[at];
        if (status == 0 && !*changed && value->block && !value->object) status = look_at(watch, value, NOT_AT_ALL, changed);
        Py_DECREF(value);
    }
    return status;
}

static int look_at_key(Watch *watch, int64_t key, int closeness, PyObject **changed) {
    Watched *values[VALUES_OF_AN_ITEM];
    Py_ssize_t count = 0;
    for (Watched *value = watch->count ? *bucket_of(watch, key) : NULL; value && count < VALUES_OF_AN_ITEM; value = value->next) {
        if (value->key == key) values[count++] = (Watched *)Py_NewRef((PyObject *)value);
    }
    return count ? look_at_each(watch, values, count, closeness, changed) : 0;
}

int look_at_item(PyObject *watch, int64_t key, PyObject **changed) { return look_at_key((Watch *)watch, key, FULLY, changed); }

/* Goes on from where it last stopped, until it has met so many values that stay, or the end. */
static int look_on(Watch *watch, Py_ssize_t most, PyObject **changed) {
    int status = 0;
    while (status == 0 && most > 0 && watch->cursor < watch->count) {
        Watched *value = (Watched *)Py_NewRef((PyObject *)watch->values[watch->cursor]);
        status = look_at(watch, value, NOT_AT_ALL, changed);
        if (value->link) most--, watch->cursor++; /* or else another has taken its place */
        Py_DECREF(value);
    }
    if (most > 0) watch->cursor = 0;
    return status;
}

/* The newest values come first, as they are the likeliest to be in the cache. */
static int look_at_all(Watch *watch, PyObject **changed) {
    Py_ssize_t count = watch->count;
    Watched **values = PyMem_Malloc(count * sizeof *values);
    if (!values) return PyErr_NoMemory(), -1;
    for (Py_ssize_t at = 0; at < count; at++) values[at] = (Watched *)Py_NewRef((PyObject *)watch->values[count - 1 - at]);
    watch->unseen_cost = 0;
    int status = look_at_each(watch, values, count, FULLY, changed);
    PyMem_Free(values);
    return status;
}

int look_around(PyObject *self, int in_a_loop, PyObject **changed) {
    Watch *watch = (Watch *)self;
    if ((watch->credit += in_a_loop ? CREDIT_IN_A_LOOP : CREDIT_A_CALL) > MOST_CREDIT) watch->credit = MOST_CREDIT;
    if (watch->count == 0) return 0;
    int status;
    if (watch->credit - watch->cost >= (in_a_loop ? MOST_CREDIT / 2 : 0)) { /* loops leave half for other calls */
        status = look_at_all(watch, changed);
        watch->credit -= watch->cost;
    } else if (!in_a_loop && watch->cost <= LITTLE_COST + 2 * watch->unseen_cost) { /* making the new ones took longer */
        status = look_at_all(watch, changed);
    } else {
        status = look_at_key(watch, watch->newest, in_a_loop ? QUICKLY : FULLY, changed);
        /* A loop's variable still has the newest item, and has just let go of the one before. */
        if (status == 0) status = look_at_key(watch, watch->second_newest, NOT_AT_ALL, changed);
        /* The larger the values that come, the sooner dropped ones must be found. */
        if (status == 0) status = look_on(watch, (in_a_loop ? 2 : 32) + watch->latest_cost / (10 * COST_OF_A_VALUE), changed);
    }
    watch->latest_cost = 0;
    return status == 0 && watch->room > 4096 && watch->count < watch->room / 16 ? resize(watch, watch->room / 4) : status;
}

int judge(PyObject *watch, int status, PyObject *changed, const int64_t *replaced) {
    if (status == 0 && changed) {
        PyObject *nothing = replaced ? PyObject_CallMethod(watch, "judge", "O(L)", changed, (long long)*replaced) : PyObject_CallMethod(watch, "judge", "(O)", changed);
        status = nothing ? 0 : -1;
        Py_XDECREF(nothing);
    }
    Py_XDECREF(changed);
    return status;
}

int check_before_reading(PyObject *watch, int64_t key, int in_a_loop) {
    PyObject *changed = NULL;
    int status = look_around(watch, in_a_loop, &changed);
    if (status == 0) status = look_at_item(watch, key, &changed);
    return judge(watch, status, changed, NULL);
}

static int put_in(Watch *watch, Watched *value) {
    if (value->id && PyDict_SetItem(watch->by_id, value->id, (PyObject *)value) < 0) return -1;
    if (watch->count == watch->room && resize(watch, Py_MAX(2 * watch->room, LEAST_ROOM)) < 0) return -1;
    watch->values[value->at = watch->count++] = (Watched *)Py_NewRef((PyObject *)value);
    link_in(watch, value);
    Py_ssize_t members = !value->id ? 0 : PyDict_Check(value->was) ? PyDict_Size(value->was) : PyList_Size(value->was);
    value->cost = COST_OF_A_VALUE * (1 + members) + COST_OF_A_VERSION * (value->object != NULL) + value->size / BYTES_A_NANOSECOND;
    watch->cost += value->cost;
    watch->unseen_cost += value->cost;
    watch->latest_cost += value->cost;
    if (value->key != watch->newest) watch->second_newest = watch->newest, watch->newest = value->key;
    return 0;
}

int watch_value(PyObject *self, int64_t key, const Subject *subject) {
    Watch *watch = (Watch *)self;
    Watched *value = new_watched(key, subject);
    if (!value) return -1;
    /* A dict that is in many items is watched for the oldest and the newest, one of which goes last. */
    Watched *earlier = value->id ? (Watched *)PyDict_GetItem(watch->by_id, value->id) : NULL;
    value->has_older = earlier != NULL;
    if (earlier && earlier->has_older) take_out(watch, earlier);
    int status = put_in(watch, value);
    Py_DECREF(value);
    return status;
}

void forget_item(PyObject *self, int64_t key) {
    Watch *watch = (Watch *)self;
    while (watch->count > 0) { /* from the start each time, since taking one out can run other threads */
        Watched *value = *bucket_of(watch, key);
        while (value && value->key != key) value = value->next;
        if (!value) return;
        take_out(watch, value);
    }
}

static PyObject *watch_add(PyObject *self, PyObject *args) {
    long long key;
    Subject subject = {.array = Py_None};
    if (!PyArg_ParseTuple(args, "LO|Onn", &key, &subject.object, &subject.array, &subject.size, &subject.place)) return NULL;
    if (subject.object == Py_None) subject.object = NULL;
    if (subject.array == Py_None) subject.array = NULL;
    if (subject.array ? !as_array(subject.array) : !subject.object) return PyErr_Format(PyExc_TypeError, "expected an object or a contiguous array");
    return watch_value(self, key, &subject) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *watch_changes(PyObject *watch, PyObject *keys) {
    PyObject *changed = NULL;
    int status = keys == Py_None ? look_at_all((Watch *)watch, &changed) : look_around(watch, 0, &changed);
    for (Py_ssize_t at = 0; status == 0 && keys != Py_None && at < PyList_Size(keys); at++) {
        int64_t key = PyLong_AsLongLong(PyList_GetItem(keys, at));
        status = key == -1 && PyErr_Occurred() ? -1 : look_at_item(watch, key, &changed);
    }
    if (status == 0 && !PyErr_Occurred()) return changed ? changed : Py_NewRef(Py_None);
    Py_XDECREF(changed);
    return NULL;
}

static PyObject *watch_forget(PyObject *watch, PyObject *argument) {
    int64_t key = PyLong_AsLongLong(argument);
    if (key == -1 && PyErr_Occurred()) return NULL;
    forget_item(watch, key);
    Py_RETURN_NONE;
}

static PyObject *watch_renew(Watch *watch, PyObject *argument) {
    int is_renewed = renew(argument);
    if (is_renewed == 0) take_out(watch, (Watched *)argument);
    return is_renewed < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *watch_keys(Watch *watch, PyObject *unused) {
    PyObject *keys = PySet_New(NULL);
    for (Py_ssize_t at = 0; keys && at < watch->count; at++) {
        PyObject *key = PyLong_FromLongLong(watch->values[at]->key);
        if (!key || PySet_Add(keys, key) < 0) Py_CLEAR(keys);
        Py_XDECREF(key);
    }
    return keys;
}

static Py_ssize_t watch_length(Watch *watch) { return watch->count; }

static PyObject *watch_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Watch *watch = (Watch *)PyType_GenericAlloc(type, 0);
    if (!watch) return NULL;
    watch->credit = MOST_CREDIT;
    if (!(watch->by_id = PyDict_New())) Py_CLEAR(watch);
    return (PyObject *)watch;
}

/* A dict that was appended may refer back to its container, so the collector must see these. */
static int watch_traverse(Watch *watch, visitproc visit, void *arg) {
    for (Py_ssize_t at = 0; at < watch->count; at++) {
        if (watch->values[at]->id) Py_VISIT((PyObject *)watch->values[at]);
    }
    Py_VISIT(watch->by_id);
    Py_VISIT(Py_TYPE((PyObject *)watch));
    return 0;
}

static void watch_dealloc(Watch *watch) {
    PyObject_GC_UnTrack(watch);
    while (watch->count > 0) take_out(watch, watch->values[watch->count - 1]);
    PyMem_Free(watch->values);
    free_with_fields((PyObject *)watch, &watch->by_id, 1);
}

static PyMethodDef watch_methods[] = {
    {"add", watch_add, METH_VARARGS, NULL},
    {"changes", watch_changes, METH_O, NULL},
    {"forget", watch_forget, METH_O, NULL},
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
    if (add_watched_types(module) < 0 || add_type(module, &watch_spec) < 0) return -1;
    return (watch_type = (PyTypeObject *)PyObject_GetAttrString(module, "Watch")) ? 0 : -1;
}
