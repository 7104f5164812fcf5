/* What watch.c, watched.c and the reader of items share. A function that returns an int gives -1 on an error. */
#include "bridge.h"

/* An array is compared with a copy of up to this many bytes, and beyond that by its checksum. Go has
 * the same number as records.LargestUnsummed. */
#define COPIED_BYTES 1024
#define SUMS_AT_ONCE 64

/* What there is to watch. It has an array, an object, or an object with an array or a block. */
typedef struct {
    PyObject *array; /* contiguous, with `size` bytes */
    PyObject *block; /* a tuple with the only reference of ours to an array that several tensors were cut from */
    char *data;      /* where in that array its `size` bytes lie */
    Py_ssize_t size;
    PyObject *object; /* a tensor, a dict or a list */
    Py_ssize_t place;
    /* If the caller knows these, they need not be found again. */
    const uint64_t *checksum;
    PyObject *version;
} Subject;

/* One value that is being watched. */
typedef struct Watched {
    PyObject_VAR_HEAD
    int64_t key;                  /* names the stored item */
    struct Watched *next, **link; /* in a bucket of its watch. `link` points at this value, or is NULL once it is out. */
    Py_ssize_t at;                /* among the values of its watch */
    char *data;                   /* its bytes, or NULL */
    PyObject *block;              /* as in Subject */
    PyObject *array;  /* the base of every view of its bytes, or NULL */
    PyObject *object; /* a tensor, a dict, a list or NULL */
    PyObject *was;    /* the tensor's version, or a shallow copy of the dict or list */
    PyObject *id;     /* of the dict or list, and otherwise NULL */
    uint64_t layout, checksum, checksum_now;
    Py_ssize_t size, cost;
    unsigned long thread;
    Py_ssize_t place; /* of a dict, among those of its item */
    char has_older;   /* whether an older item has this dict too */
    char is_summed;   /* whether `checksum_now` has just been taken, ahead of need */
    char is_hidden;   /* whether the cycle collector has been told to pass over the tensor */
    char bytes[];
} Watched;

/* In watched.c. */
Watched *new_watched(int64_t key, const Subject *subject);
void drop_object(Watched *value);
/* Whether the program still has the value or a view of it. It may err towards yes. */
int is_held(Watched *value);
/* Unless it looks `fully`, it makes only the quickest comparison. */
int has_changed(Watched *value, int fully);
/* Sets `checksum_now` of up to SUMS_AT_ONCE values, in one call into Go. */
int take_checksums(Watched **values, Py_ssize_t count);
/* Takes a Watched's present state for the right one. Returns 0 if it can no longer be compared. */
int renew(PyObject *value);
int add_watched_types(PyObject *module);

/* In watch.c. */
extern PyTypeObject *watch_type;
int is_watching(PyObject *watch);
int watch_value(PyObject *watch, int64_t key, const Subject *subject);
void forget_item(PyObject *watch, int64_t key);
/* A call of a container looks around, then at the items that it uses, and has what has changed judged.
 * `*changed` starts as NULL. The call is `in_a_loop` if it is one of many reads in a row. */
int look_around(PyObject *watch, int in_a_loop, PyObject **changed);
int look_at_item(PyObject *watch, int64_t key, PyObject **changed);
/* Takes the status so far, and drops `changed`. `replaced` is the key of an item that is being assigned, or NULL. */
int judge(PyObject *watch, int status, PyObject *changed, const int64_t *replaced);
int check_before_reading(PyObject *watch, int64_t key, int in_a_loop);
