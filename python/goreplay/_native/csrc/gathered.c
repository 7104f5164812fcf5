/* Gathered: many records as they were at one moment, which can be iterated for their items.
 *
 * Their values lie in lanes. A lane is one array with a row for each record that has a certain kind of
 * value in a certain place, whatever else the record has. So a batch is often the lanes as they are.
 */
#include "items.h"

#include <structmember.h>

/* As in _native/handle.py. */
#define LONG_CALL_BYTES (16 << 20)
#define POOLED_BYTES (64 << 10)
/* Keeping one tensor keeps its whole block, so blocks are small. */
#define BLOCK_BYTES 4096
#define BLOCK_TENSORS 64

typedef struct { int64_t index, key, form, token, route; } Entry; /* records.Entry, in Go */

typedef struct {
    PyObject *name, *dtype, *splitter; /* these and `field` are borrowed from a plan */
    Field *field;
    Py_ssize_t rows, taken, checksums_at;
    Array *array;
    PyObject *pieces;                    /* a buffer for each row, once those are needed */
    PyObject *block, *tensors, *version; /* of the rows from `block_start` on */
    Py_ssize_t block_start;
} Lane;

typedef struct {
    PyObject_HEAD
    ItemList *list;
    long purpose;
    Py_ssize_t count, done, lane_count;
    Entry *entries;
    int64_t *routes; /* from an entry's `route` on, the lane of each of its fields */
    Lane *lanes;
    uint64_t *checksums;
    PyObject *forms;   /* a tuple of their numbers, in order */
    PyObject *arrays;  /* by the name of a lane */
    PyObject *objects; /* by token */
} Gathered;

static PyTypeObject *gathered_type;
static PyObject *survey_name, *deal_name, *deal_long_name, *version_name;

static Span span_of(void *data, Py_ssize_t size) { return (Span){data, size, size}; }

static void *allocate(Py_ssize_t count, size_t size) {
    void *memory = PyMem_Calloc(count, size);
    return memory ? memory : PyErr_NoMemory();
}

/* Returns the value for a number in a dict, which it borrows, or NULL. */
static PyObject *find(PyObject *dict, int64_t number) {
    PyObject *key = PyLong_FromLongLong(number), *value = key ? PyDict_GetItemWithError(dict, key) : NULL;
    Py_XDECREF(key);
    return value || PyErr_Occurred() ? value : PyErr_Format(PyExc_KeyError, "%lld", (long long)number);
}

/* Takes over the reference to the value. */
static int enter(PyObject *dict, int64_t number, PyObject *value) {
    PyObject *key = value ? PyLong_FromLongLong(number) : NULL;
    int status = key ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return status;
}

static Py_ssize_t fields_in(PyObject *plan) { return PyTuple_Size(PyTuple_GetItem(plan, FIELDS)); }

/* Finds the forms, and keeps the objects, which another thread may forget once the lock is dropped. */
static int list_forms(Gathered *self, PyObject *routes) {
    for (Entry *entry = self->entries; entry < self->entries + self->count; entry++) {
        if ((entry == self->entries || entry->form != entry[-1].form) && enter(routes, entry->form, Py_NewRef(Py_None)) < 0) return -1;
        if (entry->token && !self->objects && !(self->objects = PyDict_New())) return -1;
        if (entry->token && enter(self->objects, entry->token, look_up(self->list->objects, entry->token)) < 0) return -1;
    }
    PyObject *numbers = PyDict_Keys(routes);
    if (numbers && PyList_Sort(numbers) == 0) self->forms = PyList_AsTuple(numbers);
    Py_XDECREF(numbers);
    return self->forms ? 0 : -1;
}

/* Gives each form its route in `routes`. Until the arrays are made, `arrays` has the number of each lane. */
static Py_ssize_t plan_routes(Gathered *self, PyObject *routes) {
    Py_ssize_t length = 0, forms = PyTuple_Size(self->forms);
    for (Py_ssize_t at = 0; at < forms; at++) {
        PyObject *plan = find(self->list->plans, PyLong_AsLongLong(PyTuple_GetItem(self->forms, at)));
        if (!plan) return -1;
        length += fields_in(plan);
    }
    if (!(self->routes = allocate(length, sizeof *self->routes)) || !(self->lanes = allocate(length, sizeof *self->lanes))) return -1;
    for (Py_ssize_t at = 0, route = 0; at < forms; at++) {
        int64_t form = PyLong_AsLongLong(PyTuple_GetItem(self->forms, at));
        PyObject *plan = find(self->list->plans, form);
        if (!plan || enter(routes, form, Py_BuildValue("nn", route, fields_in(plan))) < 0) return -1;
        for (Py_ssize_t field = 0; field < fields_in(plan); field++) {
            PyObject *name = PyTuple_GetItem(PyTuple_GetItem(plan, LANES), field), *known = PyDict_GetItem(self->arrays, name);
            self->routes[route++] = known ? PyLong_AsSsize_t(known) : self->lane_count;
            if (known) continue;
            PyObject *number = PyLong_FromSsize_t(self->lane_count);
            int status = number ? PyDict_SetItem(self->arrays, name, number) : -1;
            Py_XDECREF(number);
            if (status < 0) return -1;
            PyObject *dtype = PyTuple_GetItem(PyTuple_GetItem(plan, DTYPES), field), *splitter = PyTuple_GetItem(PyTuple_GetItem(plan, SPLITTERS), field);
            self->lanes[self->lane_count++] = (Lane){name, dtype, splitter, field_of(plan, field)};
        }
    }
    return length;
}

static int count_rows(Gathered *self, PyObject *routes) {
    Py_ssize_t route = 0, fields = 0;
    for (Entry *entry = self->entries; entry < self->entries + self->count; entry++) {
        if (entry == self->entries || entry->form != entry[-1].form) {
            PyObject *pair = find(routes, entry->form);
            if (!pair) return -1;
            route = PyLong_AsSsize_t(PyTuple_GetItem(pair, 0)), fields = PyLong_AsSsize_t(PyTuple_GetItem(pair, 1));
        }
        entry->route = route;
        for (Py_ssize_t at = 0; at < fields; at++) self->lanes[self->routes[route + at]].rows++;
    }
    return 0;
}

/* A large one reuses the memory of an earlier one, since fresh pages cost more than filling them. */
static int make_array(Gathered *self, Lane *lane) {
    Field *field = lane->field;
    Py_ssize_t shape[1 + MAX_AXES] = {lane->rows}, size = lane->rows * field->size;
    memcpy(shape + 1, field->shape, Py_MIN(field->axes, MAX_AXES) * sizeof *shape);
    if (size < POOLED_BYTES) {
        lane->array = new_array(lane->dtype, 1 + field->axes, shape);
    } else {
        PyObject *pool = PyObject_GetAttrString(self->list->handle, "_pool");
        PyObject *block = pool ? PyObject_CallMethod(pool, "take", "n", size) : NULL;
        lane->array = block ? new_array_on(block, lane->dtype, 1 + field->axes, shape) : NULL;
        Py_XDECREF(block);
        Py_XDECREF(pool);
    }
    return lane->array ? PyDict_SetItem(self->arrays, lane->name, (PyObject *)lane->array) : -1;
}

static int fill_lanes(Gathered *self, Py_ssize_t route_length) {
    Py_ssize_t bytes = 0, sums = 0, count = self->lane_count;
    struct { Py_ssize_t count; Span spans[]; } *table = NULL;
    for (Lane *lane = self->lanes; lane < self->lanes + count; lane++) {
        if (make_array(self, lane) < 0) return -1;
        bytes += lane->rows * lane->field->size;
        lane->checksums_at = sums;
        if (self->purpose >= LENT && lane->field->size > COPIED_BYTES) sums += lane->rows;
    }
    if (!(self->checksums = allocate(sums, sizeof *self->checksums)) || !(table = allocate(3 + 2 * count, sizeof(Span)))) return -1;
    table->count = 2 + 2 * count;
    table->spans[0] = span_of(self->entries, self->count * sizeof(Entry));
    table->spans[1] = span_of(self->routes, route_length * sizeof *self->routes);
    for (Py_ssize_t at = 0; at < count; at++) {
        Lane *lane = &self->lanes[at];
        Py_ssize_t end = at + 1 < count ? lane[1].checksums_at : sums;
        table->spans[2 + at] = span_of(lane->array->data, lane->rows * lane->field->size);
        table->spans[2 + count + at] = span_of(self->checksums + lane->checksums_at, (end - lane->checksums_at) * sizeof *self->checksums);
    }
    PyObject *done = call_with_table(self->list->handle, bytes > LONG_CALL_BYTES ? deal_long_name : deal_name, table, &self->list->number, 1);
    PyMem_Free(table);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

/* No bytecode runs under the lock, and so no signal handler. */
static int read_records(Gathered *self) {
    struct { Py_ssize_t count; Span entries; } table = {1, span_of(self->entries, self->count * sizeof(Entry))};
    PyObject *routes = PyDict_New(), *release = routes ? lock_attached(self->list->handle) : NULL;
    PyObject *surveyed = release ? call_with_table(self->list->handle, survey_name, &table, &self->list->number, 1) : NULL;
    Py_ssize_t length = surveyed && list_forms(self, routes) == 0 ? plan_routes(self, routes) : -1;
    int status = length >= 0 && count_rows(self, routes) == 0 ? fill_lanes(self, length) : -1;
    if (release) unlock(release);
    Py_XDECREF(surveyed);
    Py_XDECREF(routes);
    return status;
}

/* Looking around comes first, so that the memory of the last batch is free for this one. */
static int read_and_check(Gathered *self, int checks) {
    PyObject *watch = self->list->watch, *changed = NULL;
    int status = checks ? look_around(watch, 0, &changed) : 0;
    if (judge(watch, status, changed, NULL) < 0 || read_records(self) < 0) return -1;
    changed = NULL;
    for (Py_ssize_t at = 0; checks && status == 0 && at < self->count && is_watching(watch); at++) {
        status = look_at_item(watch, self->entries[at].key, &changed);
    }
    return judge(watch, status, changed, NULL);
}

PyObject *list_gather(ItemList *list, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "gather_items takes indices and a purpose");
    long purpose = PyLong_AsLong(args[1]);
    Py_buffer indices;
    if (PyErr_Occurred() || PyObject_GetBuffer(args[0], &indices, PyBUF_SIMPLE) < 0) return NULL;
    Gathered *self = (Gathered *)PyType_GenericAlloc(gathered_type, 0);
    if (self) {
        self->list = (ItemList *)Py_NewRef((PyObject *)list);
        self->purpose = purpose;
        self->count = indices.len / sizeof(int64_t);
        if (!(self->entries = allocate(self->count, sizeof(Entry))) || !(self->arrays = PyDict_New())) Py_CLEAR(self);
    }
    for (Py_ssize_t at = 0; self && at < self->count; at++) memcpy(&self->entries[at].index, (int64_t *)indices.buf + at, sizeof(int64_t));
    PyBuffer_Release(&indices);
    if (self && read_and_check(self, purpose != LOOPED) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static void drop_block(Lane *lane) {
    Py_CLEAR(lane->tensors);
    Py_CLEAR(lane->version);
    Py_CLEAR(lane->block);
}

/* Cutting tensors from a block takes half as long as making each from an array. */
static int cut_block(Lane *lane, const char *row) {
    Field *field = lane->field;
    Py_ssize_t count = Py_MIN(Py_MIN(BLOCK_TENSORS, BLOCK_BYTES / field->size), lane->rows - lane->taken), shape[MAX_AXES];
    memcpy(shape, field->shape, field->axes * sizeof *shape);
    shape[0] *= count;
    drop_block(lane);
    Array *array = new_array(lane->dtype, field->axes, shape);
    if (!array || !(lane->block = Py_BuildValue("(N)", array))) return -1;
    memcpy(array->data, row, count * field->size);
    lane->block_start = lane->taken;
    if (!(lane->tensors = PyObject_CallFunction(lane->splitter, "On", array, count))) return -1;
    PyObject *last = PyTuple_GetItem(lane->tensors, count - 1);
    return last && (lane->version = PyObject_GetAttr(last, version_name)) ? 0 : -1;
}

/* Keeping a row must not keep the others, so it is a copy, or a piece whose neighbours' pages can be freed. */
static PyObject *row_array(Lane *lane, const char *row) {
    Field *field = lane->field;
    if (field->size <= COPIED_BYTES || !lane->array->base) {
        Array *array = new_array(lane->dtype, field->axes, field->shape);
        if (array) memcpy(array->data, row, field->size);
        return (PyObject *)array;
    }
    if (!lane->pieces && !(lane->pieces = PyObject_CallMethod(lane->array->base, "pieces", "nn", lane->rows, (Py_ssize_t)field->size))) return NULL;
    PyObject *piece = PyList_GetItem(lane->pieces, lane->taken);
    return piece ? (PyObject *)new_array_on(piece, lane->dtype, field->axes, field->shape) : NULL;
}

static int take_row(Gathered *self, Lane *lane, Value *value) {
    Field *field = lane->field;
    char *row = (char *)lane->array->data + lane->taken * field->size;
    *value = (Value){.subject.size = field->size};
    if (field->kind != ARRAY) {
        value->object = make_number(field->kind, row);
    } else if (self->purpose == SAMPLED && lane->splitter != Py_None && field->size <= COPIED_BYTES) {
        if ((!lane->version || lane->taken - lane->block_start == PyTuple_Size(lane->tensors)) && cut_block(lane, row) < 0) return -1;
        Py_ssize_t at = lane->taken - lane->block_start;
        value->object = Py_XNewRef(PyTuple_GetItem(lane->tensors, at));
        value->is_cut = 1;
        value->subject.block = lane->block;
        value->subject.version = lane->version;
        value->subject.data = (char *)((Array *)PyTuple_GetItem(lane->block, 0))->data + at * field->size;
    } else {
        value->object = row_array(lane, row);
        if (self->purpose >= LENT && field->size > COPIED_BYTES) value->subject.checksum = &self->checksums[lane->checksums_at + lane->taken];
    }
    lane->taken++;
    return value->object ? 0 : -1;
}

static PyObject *gathered_next(Gathered *self) {
    if (self->done == self->count) return NULL;
    Entry *entry = &self->entries[self->done++];
    Record record;
    record.count = 0;
    record.key = entry->key;
    record.plan = Py_XNewRef(find(self->list->plans, entry->form));
    record.objects = record.plan ? Py_XNewRef(entry->token ? find(self->objects, entry->token) : Py_None) : NULL;
    int status = record.objects && (self->purpose != LOOPED || check_before_reading(self->list->watch, entry->key, 1) == 0) ? 0 : -1;
    for (Py_ssize_t fields = status == 0 ? fields_in(record.plan) : 0; status == 0 && record.count < fields; record.count++) {
        status = take_row(self, &self->lanes[self->routes[entry->route + record.count]], &record.values[record.count]);
    }
    PyObject *item = status == 0 ? build(self->list, &record, self->purpose) : NULL;
    drop_record(&record);
    if (!item) self->done = self->count; /* the lanes are out of step */
    return item;
}

static PyObject *gathered_has(Gathered *self, PyObject *forms) {
    static PyObject *bool_dtype;
    if (!bool_dtype) {
        PyObject *numpy = PyImport_ImportModule("numpy");
        bool_dtype = numpy ? PyObject_CallMethod(numpy, "dtype", "s", "bool") : NULL;
        Py_XDECREF(numpy);
    }
    Py_ssize_t count = bool_dtype ? PyTuple_Size(forms) : -1;
    Array *mask = count < 0 ? NULL : new_array(bool_dtype, 1, &self->count);
    if (mask) memset(mask->data, 0, self->count);
    for (Py_ssize_t at = 0; mask && at < count; at++) {
        int64_t form = PyLong_AsLongLong(PyTuple_GetItem(forms, at));
        for (Py_ssize_t row = 0; row < self->count; row++) ((char *)mask->data)[row] |= self->entries[row].form == form;
    }
    return (PyObject *)mask;
}

/* A loop that a stored object keeps may refer back to the container, so the collector must see these. */
static int gathered_traverse(Gathered *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)self->list);
    Py_VISIT(self->objects);
    Py_VISIT(gathered_type);
    return 0;
}

static void gathered_dealloc(Gathered *self) {
    PyObject_GC_UnTrack(self);
    for (Lane *lane = self->lanes; lane < self->lanes + self->lane_count; lane++) {
        drop_block(lane);
        Py_XDECREF(lane->pieces);
        Py_XDECREF((PyObject *)lane->array);
    }
    void *tables[] = {self->entries, self->routes, self->lanes, self->checksums};
    for (size_t at = 0; at < sizeof tables / sizeof *tables; at++) PyMem_Free(tables[at]);
    free_with_fields((PyObject *)self, (PyObject *[]){self->forms, self->arrays, self->objects, (PyObject *)self->list}, 4);
}

static PyMethodDef gathered_methods[] = {{"has", (PyCFunction)gathered_has, METH_O, NULL}, {NULL}};
static PyMemberDef gathered_members[] = {
    {"forms", T_OBJECT, offsetof(Gathered, forms), READONLY, NULL},
    {"arrays", T_OBJECT, offsetof(Gathered, arrays), READONLY, NULL},
    {"count", T_PYSSIZET, offsetof(Gathered, count), READONLY, NULL},
    {NULL},
};
static PyType_Slot gathered_slots[] = {
    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, gathered_next},
    {Py_tp_traverse, gathered_traverse},
    {Py_tp_dealloc, gathered_dealloc},
    {Py_tp_methods, gathered_methods},
    {Py_tp_members, gathered_members},
    {0},
};
static PyType_Spec gathered_spec = {
    "goreplay._native._bridge.Gathered", sizeof(Gathered), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, gathered_slots,
};

int add_gathered_type(PyObject *module) {
    survey_name = PyUnicode_InternFromString("ListSurvey");
    deal_name = PyUnicode_InternFromString("ListDeal");
    deal_long_name = PyUnicode_InternFromString("ListDealLong");
    version_name = PyUnicode_InternFromString("_version");
    if (!survey_name || !deal_name || !deal_long_name || !version_name) return -1;
    if (PyModule_AddIntMacro(module, OWNED) < 0 || PyModule_AddIntMacro(module, STACKED) < 0 || PyModule_AddIntMacro(module, LENT) < 0) return -1;
    if (PyModule_AddIntMacro(module, SAMPLED) < 0 || PyModule_AddIntMacro(module, LOOPED) < 0) return -1;
    return (gathered_type = (PyTypeObject *)PyType_FromSpec(&gathered_spec)) ? PyModule_AddType(module, gathered_type) : -1;
}
