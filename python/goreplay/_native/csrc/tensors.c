/* Borrows the memory of a torch tensor, without importing or linking torch.
 *
 * A loan names a place in a storage, and no address. While a call waits for its lock, another thread
 * may give the storage other memory, as `resize_` does, and as a multiprocessing queue does to what it sends.
 */
#include "bridge.h"

/* DLPack's DLTensor and DLPackExchangeAPI, in version 1 of that standard. */
typedef struct {
    void *data;
    int32_t device_type, device_number, axes;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Description;

typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_owned, *import_owned;
    int (*describe)(void *tensor, Description *description);
} Exchange;

enum { DLPACK_CPU = 1 };

enum { TORCH, TENSOR_CLASS, BOOL_DTYPE, DTYPE, SHAPE, IS_CPU, REQUIRES_GRAD, IS_CONTIGUOUS, IS_NEG, IS_CONJ, STORAGE, DATA_PTR, NAMES };
static PyObject *names[NAMES];
static PyTypeObject *tensor_type;
static PyObject *bool_dtype;
static const Exchange *exchange; /* NULL before torch 2.10 */

/* Functions of torch's stable C interface, in the order of `stable_functions` in _native/marshalling.py. Each returns 0 unless it fails. */
static struct {
    int32_t (*open)(PyObject *tensor, void **handle), (*close)(void *handle);
    int32_t (*has_storage)(void *handle, _Bool *), (*is_neg)(void *handle, _Bool *), (*is_conj)(void *handle, _Bool *);
    int32_t (*storage_bytes)(void *handle, int64_t *), (*storage_offset)(void *handle, int64_t *), (*dtype_code)(void *handle, int32_t *);
} stable; /* all NULL before torch 2.16 */
static PyObject *dtypes_by_code; /* NULL until those have been sought */

static int find_stable_functions(void) {
    PyObject *module = PyImport_ImportModule("goreplay._native.marshalling"), *addresses, *dtypes;
    PyObject *found = module ? PyObject_CallMethod(module, "stable_functions", NULL) : NULL;
    if (found && PyArg_ParseTuple(found, "SO!", &addresses, &PyDict_Type, &dtypes)) {
        if (PyBytes_Size(addresses) == sizeof stable) memcpy(&stable, PyBytes_AsString(addresses), sizeof stable);
        dtypes_by_code = Py_NewRef(dtypes);
    }
    Py_XDECREF(found);
    Py_XDECREF(module);
    return dtypes_by_code != NULL;
}

static PyObject *torch_attribute(PyObject *name) {
    PyObject *torch = PyDict_GetItem(PyImport_GetModuleDict(), names[TORCH]);
    PyObject *found = torch && name ? PyObject_GetAttr(torch, name) : NULL;
    PyErr_Clear();
    return found;
}

int is_tensor(PyObject *value) {
    if (tensor_type) return Py_TYPE(value) == tensor_type;
    PyObject *type = torch_attribute(names[TENSOR_CLASS]);
    if (type == (PyObject *)Py_TYPE(value)) {
        PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
        const Exchange *offered = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
        if (offered && offered->major == 1 && offered->describe) exchange = offered;
        PyErr_Clear();
        Py_XDECREF(capsule);
        bool_dtype = torch_attribute(names[BOOL_DTYPE]);
        tensor_type = (PyTypeObject *)Py_NewRef(type);
    }
    Py_XDECREF(type);
    return Py_TYPE(value) == tensor_type;
}

PyObject *torch_dtype(PyObject *dtype) {
    PyObject *name = PyObject_Str(dtype), *found = torch_attribute(name);
    Py_XDECREF(name);
    return found ? found : Py_NewRef(Py_None);
}

static PyObject *call(PyObject *object, int name) { return PyObject_CallMethodObjArgs(object, names[name], NULL); }

/* Drops the answer, which is NULL after an error. */
static int is(PyObject *answer, PyObject *wanted) {
    Py_XDECREF(answer);
    return answer == wanted;
}

int has_wanted_shape(const Wanted *wanted, int axes, const int64_t *shape) {
    if (wanted->exactly && axes != wanted->axes) return 0;
    for (int theirs = 0, ours = 0;; theirs++, ours++) {
        while (!wanted->exactly && theirs < axes && shape[theirs] == 1) theirs++;
        while (!wanted->exactly && ours < wanted->axes && wanted->shape[ours] == 1) ours++;
        if (theirs == axes || ours == wanted->axes) return theirs == axes && ours == wanted->axes;
        if (shape[theirs] != wanted->shape[ours]) return 0;
    }
}

Py_ssize_t vector_length(PyObject *tensor) {
    Description found;
    if (exchange && exchange->describe(tensor, &found) == 0) return found.axes == 1 ? found.shape[0] : 0;
    PyErr_Clear();
    PyObject *shape = PyObject_GetAttr(tensor, names[SHAPE]);
    Py_ssize_t length = shape && PyTuple_Size(shape) == 1 ? PyLong_AsSsize_t(PyTuple_GetItem(shape, 0)) : 0;
    Py_XDECREF(shape);
    if (PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear(); /* Python says what is wrong with such a tensor */
    return length;
}

static char *data_of(PyObject *tensor_or_storage) {
    PyObject *answer = call(tensor_or_storage, DATA_PTR);
    char *address = answer ? PyLong_AsVoidPtr(answer) : NULL;
    Py_XDECREF(answer);
    return address;
}

/* This and the next return NULL unless the tensor lies in C order on the CPU, with the wanted shape. */
static char *address_by_attributes(PyObject *tensor, const Wanted *wanted) {
    if (!is(PyObject_GetAttr(tensor, names[IS_CPU]), Py_True) || !is(call(tensor, IS_CONTIGUOUS), Py_True)) return NULL;
    PyObject *sizes = PyObject_GetAttr(tensor, names[SHAPE]);
    Py_ssize_t axes = sizes ? PyTuple_Size(sizes) : -1;
    int64_t shape[MAX_AXES];
    for (int axis = 0; axis < Py_MIN(axes, MAX_AXES); axis++) shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(sizes, axis));
    Py_XDECREF(sizes);
    return !PyErr_Occurred() && axes <= MAX_AXES && has_wanted_shape(wanted, axes, shape) ? data_of(tensor) : NULL;
}

/* One call of DLPack's tells as much as those four do. But it lacks some dtypes and devices. */
static char *address_of(PyObject *tensor, const Wanted *wanted) {
    Description found;
    if (!exchange || exchange->describe(tensor, &found) != 0) {
        PyErr_Clear();
        return address_by_attributes(tensor, wanted);
    }
    if (!found.data || found.device_type != DLPACK_CPU || !has_wanted_shape(wanted, found.axes, found.shape)) return NULL;
    int64_t stride = 1;
    for (int axis = found.axes; found.strides && axis-- > 0; stride *= found.shape[axis]) {
        if (found.shape[axis] != 1 && found.strides[axis] != stride) return NULL;
    }
    return (char *)found.data + found.byte_offset;
}

/* A tensor keeps its shape when its storage is freed or shrunk, and would then be read out of bounds. */
static int lies_within(const Loan *loan) {
    return loan->offset >= 0 && loan->offset <= PyObject_Size(loan->storage) - loan->span->length;
}

int locate(const Loan *loan) {
    char *start = data_of(loan->storage);
    if (start && lies_within(loan)) {
        loan->span->data = start + loan->offset;
        return 0;
    }
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "a tensor's storage was freed or shrunk during the call");
    return -1;
}

/* Asking a tensor for its dtype takes longer than asking for that dtype's code. */
static int has_dtype(PyObject *tensor, void *handle, PyObject *dtype) {
    int32_t code;
    PyObject *key = stable.dtype_code(handle, &code) == 0 ? PyLong_FromLong(code) : NULL;
    PyObject *known = key ? PyDict_GetItemWithError(dtypes_by_code, key) : NULL;
    Py_XDECREF(key);
    return known ? known == dtype : key && is(PyObject_GetAttr(tensor, names[DTYPE]), dtype);
}

/* This and the next fill the loan and its span, unless the tensor's bytes are not its values. This one needs no storage unless it `keeps` one. */
static int ask_in_c(PyObject *tensor, const Wanted *wanted, Loan *loan, int keeps) {
    void *handle;
    if (stable.open(tensor, &handle) != 0) return 0;
    _Bool has_storage, is_neg, is_conj;
    int fits = has_dtype(tensor, handle, wanted->dtype) && !stable.has_storage(handle, &has_storage) && has_storage;
    fits = fits && (!keeps || (loan->storage = call(tensor, STORAGE)));
    fits = fits && !stable.is_neg(handle, &is_neg) && !is_neg && (!wanted->is_complex || (!stable.is_conj(handle, &is_conj) && !is_conj));
    char *address = fits ? address_of(tensor, wanted) : NULL;
    int64_t bytes, items_before, items = 1;
    fits = address && !stable.storage_bytes(handle, &bytes) && !stable.storage_offset(handle, &items_before);
    stable.close(handle);
    if (!fits) return 0;
    for (int axis = 0; axis < wanted->axes; axis++) items *= wanted->shape[axis];
    *loan->span = (Span){address, wanted->size, wanted->size};
    loan->offset = items_before * (wanted->size / items);
    /* A tensor with no memory at all has its offset for an address. */
    return (uintptr_t)address != (uintptr_t)loan->offset && loan->offset >= 0 && loan->offset <= bytes - wanted->size;
}

static int ask_in_python(PyObject *tensor, const Wanted *wanted, Loan *loan) {
    if (!is(PyObject_GetAttr(tensor, names[DTYPE]), wanted->dtype)) return 0;
    /* These two let other threads run, so they come before all that describes the memory. A bool has no negative. */
    if (wanted->dtype != bool_dtype && !is(call(tensor, IS_NEG), Py_False)) return 0;
    if (wanted->is_complex && !is(call(tensor, IS_CONJ), Py_False)) return 0;
    /* This fails for a sparse tensor or one of torch.func, far sooner than DLPack would. */
    if (!(loan->storage = call(tensor, STORAGE))) return 0;
    char *address = address_of(tensor, wanted), *start = address ? data_of(loan->storage) : NULL;
    *loan->span = (Span){address, wanted->size, wanted->size};
    loan->offset = (uintptr_t)address - (uintptr_t)start;
    return start && lies_within(loan);
}

static int try_to_borrow(PyObject *tensor, const Wanted *wanted, Loan *loan) {
    if (wanted->exactly && !is(PyObject_GetAttr(tensor, names[REQUIRES_GRAD]), Py_False)) return 0;
    if (!dtypes_by_code && !find_stable_functions()) return 0;
    int copies = wanted->room != NULL;
    int fits = stable.open ? ask_in_c(tensor, wanted, loan, !copies) : ask_in_python(tensor, wanted, loan);
    if (fits && copies) {
        loan->span->data = memcpy(wanted->room, loan->span->data, wanted->size);
        Py_CLEAR(loan->storage);
    }
    return fits;
}

int borrow(PyObject *value, const Wanted *wanted, Span *span, Loan *loan) {
    *loan = (Loan){.span = span};
    if (!wanted->size || !is_tensor(value)) return 0;
    if (try_to_borrow(value, wanted, loan)) return 1;
    Py_CLEAR(loan->storage);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    PyErr_Clear(); /* Python copes with such a tensor, or says what is wrong with it */
    return 0;
}

int prepare_tensors(PyObject *module) {
    const char *texts[NAMES] = {
        "torch", "Tensor", "bool", "dtype", "shape", "is_cpu", "requires_grad", "is_contiguous", "is_neg", "is_conj", "untyped_storage", "data_ptr",
    };
    for (int at = 0; at < NAMES; at++) {
        if (!(names[at] = PyUnicode_InternFromString(texts[at]))) return -1;
    }
    return 0;
}
