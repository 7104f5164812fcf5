/* ItemReader: reads a record from Go, and builds the Python item that it was made from.
 *
 * A container hands out items one at a time, to code such as random.sample. Building each in Python
 * would take several times as long as the rest of a training loop's work on it.
 */
#include "bridge.h"

#include <stdint.h>
#include <string.h>

/* A program is a tuple of steps for a stack machine, each (operation, argument, finisher or None). */
enum { CONSTANT, OBJECT, INT, FLOAT, BOOL, ARRAY, READ_ONLY_ARRAY, TUPLE };
static const char *const operation_names[] = {"CONSTANT", "OBJECT", "INT", "FLOAT", "BOOL", "ARRAY", "READ_ONLY_ARRAY", "TUPLE"};

#define MAX_STEPS 1024

typedef struct {
    PyObject_HEAD
    PyObject *handle, *list, *programs, *objects, *array_type;
    Py_ssize_t last_size; /* most lists have one form, so the next block is likely to be as long */
} Reader;

/* A record as it was under the lock. */
typedef struct {
    PyObject *programs, *block, *objects;
} Fetched;

static PyObject *list_read_name, *setflags_name;

static void drop(Fetched *fetched) {
    Py_XDECREF(fetched->programs);
    Py_XDECREF(fetched->block);
    Py_XDECREF(fetched->objects);
}

static PyObject *look_up(PyObject *mapping, int64_t number) {
    PyObject *key = PyLong_FromLongLong(number);
    PyObject *value = key ? PyObject_GetItem(mapping, key) : NULL;
    Py_XDECREF(key);
    return value;
}

/* Returns the size that the block must have, or -1. If it had that, the record is in `fetched`. */
static Py_ssize_t try_fetch(Reader *reader, PyObject *index, int remove, Fetched *fetched) {
    int64_t head[2]; /* the form and the token */
    Py_ssize_t room = PyByteArray_Size(fetched->block), size = -1;
    struct {
        Py_ssize_t count;
        Span spans[2];
    } table = {2, {{head, sizeof head, sizeof head}, {PyByteArray_AsString(fetched->block), room, room}}};
    PyObject *arguments = Py_BuildValue("NOOOO", PyLong_FromVoidPtr(&table), Py_None, reader->list, index, remove ? Py_True : Py_False);
    PyObject *release = arguments ? lock_attached(reader->handle) : NULL;
    if (release) {
        PyObject *result = call_binding(reader->handle, list_read_name, arguments, 1);
        size = result ? PyLong_AsSsize_t(result) : -1;
        Py_XDECREF(result);
        /* Once the lock is dropped, another thread may overwrite the record and forget its objects. */
        if (size >= 0 && size <= room) {
            fetched->programs = look_up(reader->programs, head[0]);
            if (fetched->programs) fetched->objects = head[1] ? look_up(reader->objects, head[1]) : Py_NewRef(Py_None);
            if (!fetched->objects) size = -1;
        }
        unlock(release);
    }
    Py_XDECREF(arguments);
    return size;
}

static int fetch(Reader *reader, PyObject *index, int remove, Fetched *fetched) {
    *fetched = (Fetched){NULL, PyByteArray_FromStringAndSize(NULL, reader->last_size), NULL};
    while (fetched->block) {
        Py_ssize_t size = try_fetch(reader, index, remove, fetched);
        if (size < 0 || (size != PyByteArray_Size(fetched->block) && PyByteArray_Resize(fetched->block, size) < 0)) break;
        if (size > 0) reader->last_size = size;
        if (fetched->programs) return 0;
    }
    drop(fetched);
    return -1;
}

static PyObject *number(long operation, PyObject *block, Py_ssize_t offset) {
    union { int64_t whole; double real; char flag; } value;
    Py_ssize_t size = operation == BOOL ? 1 : 8;
    if (offset < 0 || offset > PyByteArray_Size(block) - size) return PyErr_Format(PyExc_ValueError, "a number lies outside its record");
    memcpy(&value, PyByteArray_AsString(block) + offset, size);
    if (operation == BOOL) return PyBool_FromLong(value.flag);
    return operation == INT ? PyLong_FromLongLong(value.whole) : PyFloat_FromDouble(value.real);
}

/* `place` is (shape, dtype, offset). NumPy checks it against the block. */
static PyObject *array(Reader *reader, PyObject *place, PyObject *block, int read_only) {
    PyObject *shape = PyTuple_GetItem(place, 0), *dtype = PyTuple_GetItem(place, 1), *offset = PyTuple_GetItem(place, 2);
    PyObject *made = offset ? PyObject_CallFunctionObjArgs(reader->array_type, shape, dtype, block, offset, NULL) : NULL;
    if (made && read_only) {
        PyObject *nothing = PyObject_CallMethodObjArgs(made, setflags_name, Py_False, NULL);
        if (!nothing) Py_CLEAR(made);
        Py_XDECREF(nothing);
    }
    return made;
}

/* Moves the top of the stack into a tuple. */
static PyObject *gather(PyObject **stack, Py_ssize_t *depth, Py_ssize_t count) {
    if (count < 0 || count > *depth) return PyErr_Format(PyExc_ValueError, "a tuple has more parts than its record");
    PyObject *made = PyTuple_New(count);
    while (made && count > 0) PyTuple_SetItem(made, --count, stack[--*depth]);
    return made;
}

static PyObject *run_step(Reader *reader, PyObject *step, Fetched *fetched, PyObject **stack, Py_ssize_t *depth) {
    PyObject *finisher = PyTuple_GetItem(step, 2), *made;
    if (!finisher) return NULL;
    PyObject *argument = PyTuple_GetItem(step, 1);
    long operation = PyLong_AsLong(PyTuple_GetItem(step, 0));
    switch (operation) {
    case CONSTANT: made = Py_NewRef(argument); break;
    case OBJECT: made = PyObject_GetItem(fetched->objects, argument); break;
    case ARRAY:
    case READ_ONLY_ARRAY: made = array(reader, argument, fetched->block, operation == READ_ONLY_ARRAY); break;
    case TUPLE: made = gather(stack, depth, PyLong_AsSsize_t(argument)); break;
    default: made = number(operation, fetched->block, PyLong_AsSsize_t(argument));
    }
    if (!made || finisher == Py_None) return made;
    PyObject *finished = PyObject_CallFunctionObjArgs(finisher, made, NULL);
    Py_DECREF(made);
    return finished;
}

/* A form has two programs: for an item that stays in its list, and for one that is the caller's own. */
static PyObject *build(Reader *reader, Fetched *fetched, int owned) {
    PyObject *program = PyTuple_GetItem(fetched->programs, owned), *stack[MAX_STEPS];
    Py_ssize_t steps = program ? PyTuple_Size(program) : -1, depth = 0, done = 0;
    while (done < steps && steps <= MAX_STEPS) {
        PyObject *made = run_step(reader, PyTuple_GetItem(program, done), fetched, stack, &depth);
        if (!made) break;
        stack[depth++] = made;
        done++;
    }
    if (done == steps && depth == 1) return stack[0];
    while (depth > 0) Py_DECREF(stack[--depth]);
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "a record's program makes no sense");
}

static PyObject *fetch_and_build(Reader *reader, PyObject *index, int remove) {
    Fetched fetched;
    if (fetch(reader, index, remove, &fetched) < 0) return NULL;
    PyObject *item = build(reader, &fetched, remove);
    drop(&fetched);
    return item;
}

static PyObject *reader_read(Reader *reader, PyObject *index) { return fetch_and_build(reader, index, 0); }

static PyObject *reader_take(Reader *reader, PyObject *index) { return fetch_and_build(reader, index, 1); }

static PyObject *reader_fetch(Reader *reader, PyObject *index) {
    Fetched fetched;
    if (fetch(reader, index, 0, &fetched) < 0) return NULL;
    return Py_BuildValue("NNN", fetched.programs, fetched.block, fetched.objects);
}

static PyObject *reader_build(Reader *reader, PyObject *args) {
    Fetched fetched;
    int owned;
    if (!PyArg_ParseTuple(args, "(OYO)p", &fetched.programs, &fetched.block, &fetched.objects, &owned)) return NULL;
    return build(reader, &fetched, owned);
}

static PyObject *reader_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *given[5];
    if (!PyArg_ParseTuple(args, "O!OOOO", handle_type, &given[0], &given[1], &given[2], &given[3], &given[4])) return NULL;
    Reader *reader = (Reader *)PyType_GenericAlloc(type, 0);
    if (!reader) return NULL;
    reader->handle = Py_NewRef(given[0]);
    reader->list = Py_NewRef(given[1]);
    reader->programs = Py_NewRef(given[2]);
    reader->objects = Py_NewRef(given[3]);
    reader->array_type = Py_NewRef(given[4]);
    return (PyObject *)reader;
}

/* An object that is kept by reference may refer back to its container, so the collector must see these. */
static int reader_traverse(Reader *reader, visitproc visit, void *arg) {
    Py_VISIT(reader->handle);
    Py_VISIT(reader->programs);
    Py_VISIT(reader->objects);
    Py_VISIT(Py_TYPE((PyObject *)reader));
    return 0;
}

static void reader_dealloc(Reader *reader) {
    PyTypeObject *type = Py_TYPE((PyObject *)reader);
    PyObject_GC_UnTrack(reader);
    PyObject *fields[] = {reader->handle, reader->list, reader->programs, reader->objects, reader->array_type};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) Py_XDECREF(fields[i]);
    PyObject_GC_Del(reader);
    Py_DECREF(type);
}

static PyMethodDef reader_methods[] = {
    {"read", (PyCFunction)reader_read, METH_O, NULL},
    {"take", (PyCFunction)reader_take, METH_O, NULL},
    {"fetch", (PyCFunction)reader_fetch, METH_O, NULL},
    {"build", (PyCFunction)reader_build, METH_VARARGS, NULL},
    {NULL},
};
static PyType_Slot reader_slots[] = {
    {Py_tp_new, reader_new},
    {Py_tp_traverse, reader_traverse},
    {Py_tp_dealloc, reader_dealloc},
    {Py_tp_methods, reader_methods},
    {0},
};
static PyType_Spec reader_spec = {
    "goreplay._native._bridge.ItemReader", sizeof(Reader), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, reader_slots,
};

int add_item_reader_type(PyObject *module) {
    list_read_name = PyUnicode_InternFromString("ListRead");
    setflags_name = PyUnicode_InternFromString("setflags");
    if (!list_read_name || !setflags_name) return -1;
    for (long operation = CONSTANT; operation <= TUPLE; operation++) {
        if (PyModule_AddIntConstant(module, operation_names[operation], operation) < 0) return -1;
    }
    if (PyModule_AddIntConstant(module, "MAX_STEPS", MAX_STEPS) < 0) return -1;
    return add_type(module, &reader_spec);
}
