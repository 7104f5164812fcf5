/* What the reader and the matcher of items share. _native/records.py explains plans and patterns. */
#include "watch.h"

enum { PYTHON_INT, PYTHON_FLOAT, PYTHON_BOOL, CONSTANT, OBJECT, VALUE, ARRAY, TENSOR, DEVICE_TENSOR, TUPLE, TUPLE_WITH_ATTRIBUTES, OPERATIONS };

typedef struct {
    int64_t size, kind, axes; /* the kind is ARRAY, PYTHON_INT, PYTHON_FLOAT or PYTHON_BOOL */
    Py_ssize_t shape[];
} Field;

typedef union { int64_t whole; double real; char flag; } Number;
