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

typedef struct {
    PyObject_HEAD
    PyObject *items;  /* by key, a list of Watched */
    PyObject *by_id;  /* the Watched of each dict and list */
    PyObject *newest, *second_newest; /* the keys that were added to last */
    Py_ssize_t cost, unseen_cost, credit; /* of all, and of those added since all were compared */
    Py_ssize_t latest_cost;               /* of those added since the last call */
    Py_ssize_t cursor, most_items;
    int has_large;
    size_t round; /* changes whenever the checksums that were taken ahead may be out of date */
} Watch;

PyTypeObject *watch_type;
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
enum { NOT_AT_ALL, QUICKLY, FULLY };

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
        if (!held || closeness != NOT_AT_ALL) differs = has_changed(value, !held || closeness == FULLY, watch->round);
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
        if (count > 0) status = take_checksums(large, count);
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
        status = look_at_item(watch, watch->newest, in_a_loop ? QUICKLY : FULLY, changed);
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
    PyObject *values = PyDict_GetItem(watch->items, value->key), *fresh = values ? NULL : PyList_New(0);
    if (fresh) values = PyDict_GetItem(watch->items, value->key); /* making it may have run other threads */
    int status = values || fresh ? PyList_Append(values ? values : fresh, (PyObject *)value) : -1;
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

int watch_value(PyObject *self, PyObject *key, const Subject *subject) {
    Watch *watch = (Watch *)self;
    Watched *value = new_watched(key, subject);
    if (!value) return -1;
    /* A dict that is in many items is watched for the oldest and the newest, one of which goes last. */
    Watched *earlier = value->id ? (Watched *)Py_XNewRef(PyDict_GetItem(watch->by_id, value->id)) : NULL;
    if (earlier) {
        value->has_older = 1;
        if (earlier->has_older) take_out(watch, earlier);
        Py_DECREF(earlier);
    }
    int status = put_in(watch, value);
    Py_DECREF(value);
    return status;
}

static PyObject *watch_add(PyObject *self, PyObject *args) {
    PyObject *key;
    Subject subject = {.array = Py_None};
    if (!PyArg_ParseTuple(args, "O!O|Onn", &PyLong_Type, &key, &subject.object, &subject.array, &subject.size, &subject.place)) return NULL;
    if (subject.object == Py_None) subject.object = NULL;
    if (subject.array == Py_None) subject.array = NULL;
    if (subject.array ? !as_array(subject.array) : !subject.object) return PyErr_Format(PyExc_TypeError, "expected an object or a contiguous array");
    return watch_value(self, key, &subject) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *watch_changes(Watch *watch, PyObject *keys) {
    PyObject *changed = NULL;
    int status = keys == Py_None ? look_at_all(watch, &changed) : look_around(watch, 0, &changed);
    for (Py_ssize_t at = 0; status == 0 && keys != Py_None && at < PyList_Size(keys); at++) {
        status = look_at_item(watch, PyList_GetItem(keys, at), FULLY, &changed);
    }
    if (status == 0 && !PyErr_Occurred()) return changed ? changed : Py_NewRef(Py_None);
    Py_XDECREF(changed);
    return NULL;
}

static PyObject *watch_forget(Watch *watch, PyObject *key) {
    PyObject *values = Py_XNewRef(PyDict_GetItem(watch->items, key));
    if (values) PyDict_DelItem(watch->items, key);
    for (Py_ssize_t at = 0; values && at < PyList_Size(values); at++) count_off(watch, (Watched *)PyList_GetItem(values, at));
    Py_XDECREF(values);
    Py_RETURN_NONE;
}

static PyObject *watch_renew(Watch *watch, PyObject *argument) {
    int is_renewed = renew(argument);
    if (is_renewed == 0) take_out(watch, (Watched *)argument);
    return is_renewed < 0 ? NULL : Py_NewRef(Py_None);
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
    if (!(watch->items = PyDict_New()) || !(watch->by_id = PyDict_New())) Py_CLEAR(watch);
    return (PyObject *)watch;
}

/* A dict that was appended may refer back to its container, so the collector must see these. */
static int watch_traverse(Watch *watch, visitproc visit, void *arg) {
    Py_VISIT(watch->items);
    Py_VISIT(watch->by_id);
    Py_VISIT(Py_TYPE((PyObject *)watch));
    return 0;
}

static void watch_dealloc(Watch *watch) {
    PyObject_GC_UnTrack(watch);
    free_with_fields((PyObject *)watch, (PyObject *[]){watch->items, watch->by_id, watch->newest, watch->second_newest}, 4);
}

static PyMethodDef watch_methods[] = {
    {"add", watch_add, METH_VARARGS, NULL},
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
    if (add_watched_types(module) < 0 || add_type(module, &watch_spec) < 0) return -1;
    return (watch_type = (PyTypeObject *)PyObject_GetAttrString(module, "Watch")) ? 0 : -1;
}
