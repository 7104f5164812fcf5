/* Laid out as a Go slice, so that the facade can use a table of them as it is: a count, then spans. */
typedef struct {
    void *data;
    Py_ssize_t length, capacity;
} Span;
