/* What the files of the bridge share. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdlib.h> /* newer Pythons no longer include these two for the limited API */
#include <string.h>
#include <stdint.h>

/* Laid out as a Go slice, so that the facade can use a table of them as it is: a count, then spans. */
typedef struct {
    void *data;
    Py_ssize_t length, capacity;
} Span;

#define FEW_SPANS 24
#define MAX_AXES 64
#define FEW_BYTES 128

typedef struct {
    Py_ssize_t count;
    Span spans[FEW_SPANS];
} FewSpans;

/* Returns a table of so many empty spans, which lies in `room` if it fits. free_spans also takes the NULL of a failure. */
Py_ssize_t *new_spans(FewSpans *room, Py_ssize_t count);
void free_spans(FewSpans *room, Py_ssize_t *table);

/* A table of spans, with the buffers that keep their memory in place. */
typedef struct {
    Py_buffer few[FEW_SPANS], *views;
    Py_ssize_t view_count;
    Py_ssize_t *listed; /* the table proper */
    FewSpans room;
} Table;

/* Fills a table from a list or tuple, and returns its address as an int. Call close_table afterwards, even if it fails. */
PyObject *open_table(Table *table, PyObject *items);
void close_table(Table *table);
/* Describes one item of such a list: None, a buffer, or a Loan as (storage, offset, bytes).
 * Returns 1 if it took `view`, 0 if it did not, and -1 on an error. */
int describe_span(PyObject *item, Span *span, Py_buffer *view);

/* The start of a NumPy array, which every compiled user of NumPy 1 and 2 relies on too. The buffer
 * protocol would take longer than the copy of a small value does. */
typedef struct {
    PyObject_HEAD
    void *data;
    int axes;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} Array;

/* Returns NULL unless the value is a C-contiguous ndarray, and of no subclass. */
Array *as_array(PyObject *value);

/* What a tensor must be for its memory to be taken as it lies. */
typedef struct {
    PyObject *dtype; /* torch's */
    int is_complex, axes;
    const Py_ssize_t *shape;
    Py_ssize_t size; /* in bytes */
    int exactly; /* if not, it may require grad, and axes of length 1 may come and go */
    char *room;  /* NULL, or `size` bytes into which the tensor is copied */
} Wanted;

/* The bytes of a span, which start so many bytes into a tensor's storage. */
typedef struct {
    PyObject *storage;
    Py_ssize_t offset;
    Span *span;
} Loan;

/* In tensors.c. A subclass does not count as a tensor. */
int is_tensor(PyObject *value);
Py_ssize_t vector_length(PyObject *tensor); /* 0 unless it has one axis */
int has_wanted_shape(const Wanted *wanted, int axes, const int64_t *shape);
PyObject *torch_dtype(PyObject *numpy_dtype); /* or None */
/* Returns 1 if it has filled the span and the loan, 0 if the value does not fit, and -1 on an error.
 * The loan owns its storage, which is NULL if the bytes have been copied. */
int borrow(PyObject *value, const Wanted *wanted, Span *span, Loan *loan);
/* Points the span at where its bytes are now, so call it after any wait. Returns -1 if they are gone. */
int locate(const Loan *loan);
int prepare_tensors(PyObject *module);

/* Creates a type and adds it to the module. Returns -1 on an error. */
int add_type(PyObject *module, PyType_Spec *spec);

/* What handle.c offers to the other types that call Go. */
extern PyTypeObject *handle_type;
/* Takes the lock of an open buffer that has its bindings, and returns what to pass to `unlock`. */
PyObject *lock_attached(PyObject *handle);
void unlock(PyObject *release);
/* A borrowed reference. */
PyObject *bindings_of(PyObject *handle);
#define MAX_ARGUMENTS 18
/* The first NULL ends the arguments. */
PyObject *call_with(PyObject *function, PyObject *const arguments[MAX_ARGUMENTS]);
/* Under the lock, calls the binding with this name. It gets the spans unless they are NULL, the root, and then more. */
PyObject *call_binding(PyObject *handle, PyObject *name, PyObject *spans, PyObject *const *more, Py_ssize_t count);

/* Through `gc.get_objects`, Python code can get hold of any tuple or list. It crashes on an empty place,
 * and a tuple that it holds can no longer be filled. So use these if Python can run before the last place
 * is filled, as it can in any call, wait or allocation. */
PyObject *hidden_tuple(Py_ssize_t count); /* which the collector does not know of */
PyObject *list_of_nones(Py_ssize_t count);

/* In marshaller.c. Whether this is a table of spans, of which one lies in a tensor's storage. */
int has_loans(PyObject *spans);
/* The method of a Marshaller, for callers in C. */
PyObject *marshal(PyObject *marshaller, PyObject *const *args, Py_ssize_t count);

/* In writing.c. */
PyObject *lend(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *put_row(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* In building.c. */
PyObject *zipped(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* In nesting.c. The first returns 1 if it has appended the value's leaves, 0 if that is built otherwise, and -1 on an error. */
int collect_leaves(PyObject *skeleton, PyObject *value, Py_ssize_t rows, PyObject *leaves);
int prepare_nesting(PyObject *module);
PyObject *exact_leaves(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* In draws.c. */
PyObject *distinct(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* Each ends the deallocation of an object, which the collector must no longer track. */
void free_object(PyObject *self);
void free_with_fields(PyObject *self, PyObject *const *fields, size_t count);

/* A new array, or NULL on an error. Its bytes are not set. */
Array *new_array(PyObject *dtype, int axes, const Py_ssize_t *shape);
/* A float64 array as a new one of `float32`. It is NULL for any other array, if a value is too large, or on an error. */
Array *narrowed(const Array *array, PyObject *float32, Py_ssize_t count);
/* As `new_array`, on the memory of a buffer that is large enough and never moves. */
Array *new_array_on(PyObject *buffer, PyObject *dtype, int axes, const Py_ssize_t *shape);

int add_adder_type(PyObject *module);
int add_item_types(PyObject *module);
int add_descriptor_type(PyObject *module);
int add_flag_functions(PyObject *module);
int add_handle_type(PyObject *module);
int add_lock_type(PyObject *module);
int add_marshaller_type(PyObject *module);
int add_picker_type(PyObject *module);
int add_pool_type(PyObject *module);
int add_reservation_type(PyObject *module);
int add_row_functions(PyObject *module);
int add_watch_types(PyObject *module);

/* What differs by system: system_posix.c and system_windows.c each define these. */
void *map_pages(size_t size); /* returns zeroed memory, or NULL */
void unmap_pages(void *start, size_t size);
void *reserve_pages(size_t size); /* as map_pages, but a page needs back_pages before it is touched */
int back_pages(void *start, size_t size); /* returns 0 if the system refuses */
void fill_pages(void *start, size_t size); /* hints that all are about to be written, which spares a fault for each */
void avoid_huge_pages(void *start, size_t size); /* which the system would put in the place of dropped ones */
void drop_pages(void *start, size_t size); /* frees their memory. Their content is then undefined. */
/* Calls the function that loads Go, and then puts back the settings of the process that Go changes. */
PyObject *keeping_process_state(PyObject *module, PyObject *function);
/* Calls `set_handler(number, handler)`, and then puts back how the system delivers that signal. Python
 * resets it, which would lose a handler that C code has installed, and the effect of `siginterrupt`. */
PyObject *keeping_signal_action(int number, PyObject *set_handler, PyObject *handler);

/* Whether the system would let this process start so many more threads. */
PyObject *has_room_for_threads(PyObject *module, PyObject *count);

/* In system_linux.c. No other system has shared buffers. */
int add_sharing(PyObject *module);

#define HUGE_PAGE ((size_t)2 << 20)
