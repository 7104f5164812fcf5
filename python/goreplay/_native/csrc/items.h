/* What the files that read and write items share. _native/records.py explains plans and patterns. */
#include "watch.h"

enum { PYTHON_INT, PYTHON_FLOAT, PYTHON_BOOL, CONSTANT, OBJECT, VALUE, SCALAR, ARRAY, TENSOR, DEVICE_TENSOR, TUPLE, TUPLE_WITH_ATTRIBUTES, OPERATIONS };
/* What items are read for. _native/_bridge.pyi explains each. */
enum { OWNED, STACKED, LENT, SAMPLED, LOOPED };
/* The members of a Plan. */
enum { FIELDS, DTYPES, PROGRAM, OWNED_PROGRAM, LANES, SPLITTERS };

#define MAX_STEPS 1024
#define MAX_VALUES 256

typedef struct {
    int64_t size, kind, axes; /* the kind is ARRAY, PYTHON_INT, PYTHON_FLOAT or PYTHON_BOOL */
    Py_ssize_t shape[];
} Field;

typedef union { int64_t whole; double real; char flag; } Number;

/* One list of an engine. */
typedef struct {
    PyObject_HEAD
    PyObject *handle, *number, *plans, *objects, *watch, *outside_modes;
    int64_t last_form; /* most lists have one form, so the next record is likely to have it too */
    PyObject *last_plan;
    Py_ssize_t last_site;
    int64_t revision, quiet_until; /* _native/_bridge.pyi explains these three */
    unsigned long quiet_thread;
} ItemList;

/* A field of a record that has been read. */
typedef struct {
    PyObject *object; /* an array, a number, or a tensor that `is_cut` from a block */
    int is_cut;
    Subject subject; /* all of it but the array and the object, and with borrowed references */
} Value;

/* A record as it was under the lock. */
typedef struct {
    PyObject *plan, *objects;
    int64_t key;
    Py_ssize_t count;
    Value values[MAX_VALUES];
} Record;

/* In items.c. */
PyObject *look_up(PyObject *mapping, int64_t number);
Field *field_of(PyObject *plan, Py_ssize_t index);
PyObject *make_number(int64_t kind, const void *bytes);
/* Calls a binding with a table of spans, the root and so many more arguments. The caller holds the lock. */
PyObject *call_with_table(PyObject *handle, PyObject *name, void *table, PyObject *const *more, Py_ssize_t count);

/* In building.c. `build` watches the item, unless it is OWNED or STACKED. */
PyObject *build(ItemList *list, Record *record, long purpose);
void drop_record(Record *record);
int prepare_building(void);

/* In gathered.c. */
PyObject *list_gather(ItemList *list, PyObject *const *args, Py_ssize_t count);
int add_gathered_type(PyObject *module);

/* In writing.c. */
PyObject *list_put(ItemList *list, PyObject *const *args, Py_ssize_t count);
int prepare_writing(void);
