/* What watch.c, watched.c and the reader of items share. A function that returns an int gives -1 on an error. */
#include "bridge.h"

/* An array is compared with a copy of up to this many bytes, and beyond that by its checksum. Go has
 * the same number as records.LargestUnsummed. */
#define COPIED_BYTES 1024
#define SUMS_AT_ONCE 64

/* What there is to watch. It has an array, an object or both. */
typedef struct {
    PyObject *array; /* contiguous, with `size` bytes */
    Py_ssize_t size;
    PyObject *object; /* a tensor, a dict or a list */
    Py_ssize_t place;
    /* If the caller knows these, they need not be found again. */
    const uint64_t *checksum;
    PyObject *version;
} Subject;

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

/* In watched.c. */
Watched *new_watched(PyObject *key, const Subject *subject);
/* Whether the program still has the value or a view of it. It may err towards yes. */
int is_held(Watched *value);
/* Unless it looks `fully`, it makes only the quickest comparison. It trusts a checksum from this `round`. */
int has_changed(Watched *value, int fully, size_t round);
/* Sets `checksum_now` of up to SUMS_AT_ONCE values, in one call into Go. */
int take_checksums(Watched **values, Py_ssize_t count);
/* Takes a Watched's present state for the right one. Returns 0 if it can no longer be compared. */
int renew(PyObject *value);
int add_watched_types(PyObject *module);

/* In watch.c. */
extern PyTypeObject *watch_type;
int check_before_reading(PyObject *watch, PyObject *key, int in_a_loop);
int watch_value(PyObject *watch, PyObject *key, const Subject *subject);
