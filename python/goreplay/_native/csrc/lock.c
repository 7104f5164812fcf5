/* Lock: wraps a lock, and holds Python's signal handlers back while the main thread has it.
 *
 * A handler that ran under a lock, and waited for a thread or process that needs the lock, would wait
 * for ever. Blocking the signal would not stop it, since any other thread can take the signal for
 * Python. So for the time of the lock, each handler is replaced by a gate that only notes the signal.
 * Python's own handler for Ctrl-C needs no gate: it raises, which drops the lock.
 */
#include "bridge.h"

#include <signal.h>
#include <structmember.h>
#include <time.h>

#define MAX_SIGNALS 128

typedef struct {
    PyObject_HEAD
    PyObject *bare, *acquire, *release; /* the wrapped lock, and two of its methods */
    Py_ssize_t holds;                   /* how often the main thread has taken it, */
    long generation;                    /* and which main thread: a fork can make another one */
} Lock;

static PyObject *signal_module, *set_handler, *interrupter, *numbers[MAX_SIGNALS];
static PyCFunction get_handler; /* called directly, since each lock asks about every signal */
static int signal_count;
static unsigned long main_thread;
static long generation;

/* The locks that the main thread has, and those together with the ones that it waits for. Gates stand
 * while there are claims, and are shut while there are holds. So a handler can end a wait. */
static Py_ssize_t holds, claims;
static char gated[MAX_SIGNALS];
/* What is due once the last lock is dropped: handlers by signal, and an exception that one has raised. */
static PyObject *held[MAX_SIGNALS], *error_type, *error_value, *error_traceback;
static int is_due;
static time_t interrupted_at;

static PyObject *gate(PyObject *handler, PyObject *args) {
    int number;
    PyObject *frame;
    if (!holds) return PyObject_CallObject(handler, args);
    if (!PyArg_ParseTuple(args, "iO", &number, &frame)) return NULL;
    if (number < 1 || number >= signal_count) return PyObject_CallObject(handler, args);
    if (!held[number]) {
        held[number] = Py_NewRef(handler);
        is_due = 1;
        if (number == SIGINT) interrupted_at = time(NULL);
    } else if (number == SIGINT && time(NULL) - interrupted_at > 1) {
        /* The user has pressed Ctrl-C again. One that follows at once is a launcher's echo of the first. */
        return PyErr_Format(PyExc_KeyboardInterrupt, "Ctrl-C was pressed again");
    }
    Py_RETURN_NONE;
}

static PyMethodDef gate_definition = {"gate", gate, METH_VARARGS, NULL};

/* The handler behind a gate, as a borrowed reference, or NULL if this is no gate. */
static PyObject *behind(PyObject *handler) {
    return PyCFunction_Check(handler) && PyCFunction_GetFunction(handler) == gate ? PyCFunction_GetSelf(handler) : NULL;
}

/* Python first runs any handler that is pending. If that one installs another, its choice stands. */
static int replace_handler(int number, PyObject *expected, PyObject *wanted) {
    PyObject *found = keeping_signal_action(number, set_handler, wanted), *undone = Py_None;
    if (found && found != expected) Py_XDECREF(undone = PyObject_CallFunctionObjArgs(set_handler, numbers[number], found, NULL));
    Py_XDECREF(found);
    return found && undone ? 0 : -1;
}

static int put_up_gate(int number, PyObject *handler) {
    gated[number] = 1;
    if (behind(handler)) return 0;
    PyObject *made = PyCFunction_NewEx(&gate_definition, handler, NULL);
    int status = made ? replace_handler(number, handler, made) : -1;
    Py_XDECREF(made);
    return status;
}

static int put_up_gates(void) {
    PyObject *harmless = NULL; /* most signals have the same default, which then needs one look */
    for (int number = 1; number < signal_count; number++) {
        PyObject *handler = get_handler(signal_module, numbers[number]);
        if (!handler) return -1;
        int status = 0;
        if (handler != harmless && handler != interrupter) {
            if (PyCallable_Check(handler)) {
                status = put_up_gate(number, handler);
            } else {
                harmless = handler;
            }
        }
        Py_DECREF(handler);
        if (status < 0) return -1;
    }
    return 0;
}

/* This cannot fail. What a pending handler raises meanwhile is kept for `deliver`. */
static void take_down_gates(void) {
    for (char *next; (next = memchr(gated, 1, signal_count));) {
        int number = (int)(next - gated);
        PyObject *handler = get_handler(signal_module, numbers[number]);
        *next = 0;
        if (!handler || (behind(handler) && replace_handler(number, handler, behind(handler)) < 0)) {
            if (error_type) {
                PyErr_Clear(); /* the gate stays, and lets everything through */
            } else {
                PyErr_Fetch(&error_type, &error_value, &error_traceback);
                *next = is_due = 1;
            }
        }
        Py_XDECREF(handler);
    }
}

/* Runs the handlers that were held back, unless a lock is still held. Returns -1 if one raises. */
static int deliver(void *unused) {
    if (!is_due || holds) return 0;
    is_due = 0;
    int status = error_type ? -1 : 0;
    if (error_type) PyErr_Restore(error_type, error_value, error_traceback);
    error_type = error_value = error_traceback = NULL;
    for (int number = 1; status == 0 && number < signal_count; number++) {
        PyObject *handler = held[number];
        if (!handler) continue;
        held[number] = NULL;
        PyObject *frame = (PyObject *)PyEval_GetFrame();
        PyObject *result = PyObject_CallFunctionObjArgs(handler, numbers[number], frame ? frame : Py_None, NULL);
        status = result ? 0 : -1;
        Py_XDECREF(result);
        Py_DECREF(handler);
    }
    if (status < 0) {
        is_due = 1;
        Py_AddPendingCall(deliver, NULL); /* for the others */
    }
    return status;
}

/* Has the main thread deliver between two bytecodes, where Python runs handlers too. */
static void deliver_soon(void) {
    if (is_due && !holds) Py_AddPendingCall(deliver, NULL);
}

static Py_ssize_t *holds_of(Lock *lock) {
    if (lock->generation != generation) lock->holds = 0;
    lock->generation = generation;
    return &lock->holds;
}

static PyObject *lock_acquire(Lock *lock, PyObject *args, PyObject *keywords) {
    int is_main = PyThread_get_thread_ident() == main_thread;
    claims += is_main;
    PyObject *result = NULL;
    if (!is_main || holds || put_up_gates() == 0) {
        result = args ? PyObject_Call(lock->acquire, args, keywords) : PyObject_CallNoArgs(lock->acquire);
    }
    if (!is_main) return result;
    if (result && result != Py_False) {
        ++*holds_of(lock);
        holds++;
    } else if (--claims == 0) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        take_down_gates();
        deliver_soon();
        PyErr_Restore(type, value, traceback);
    }
    return result;
}

static PyObject *lock_enter(Lock *lock, PyObject *unused) { return lock_acquire(lock, NULL, NULL); }

/* Returns 1 if the main thread had the lock, 0 if another had, and -1 on an error. */
static int drop(Lock *lock) {
    int was_main = *holds_of(lock) > 0;
    PyObject *result = PyObject_CallNoArgs(lock->release);
    if (!result) return -1;
    Py_DECREF(result);
    if (!was_main) return 0;
    lock->holds--;
    holds--;
    if (--claims == 0) take_down_gates();
    return 1;
}

static PyObject *lock_exit(Lock *lock, PyObject *const *args, Py_ssize_t count) {
    int was_main = drop(lock);
    return was_main < 0 || (was_main && deliver(NULL) < 0) ? NULL : Py_NewRef(Py_None);
}

/* The hooks of a fork call this, and Python would swallow what a handler raised in there. */
static PyObject *lock_release(Lock *lock, PyObject *unused) {
    if (drop(lock) < 0) return NULL;
    deliver_soon();
    Py_RETURN_NONE;
}

static PyObject *lock_is_owned(Lock *lock, PyObject *unused) { return PyObject_CallMethod(lock->bare, "_is_owned", NULL); }

static PyObject *lock_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *bare;
    Lock *lock = PyArg_ParseTuple(args, "O", &bare) ? (Lock *)PyType_GenericAlloc(type, 0) : NULL;
    if (!lock) return NULL;
    lock->bare = Py_NewRef(bare);
    if (!(lock->acquire = PyObject_GetAttrString(bare, "acquire")) || !(lock->release = PyObject_GetAttrString(bare, "release"))) Py_CLEAR(lock);
    return (PyObject *)lock;
}

static void lock_dealloc(Lock *lock) {
    /* Ctrl-C can make Python code skip a release, which must not silence the handlers for good. */
    Py_ssize_t left = *holds_of(lock);
    holds -= left;
    claims -= left;
    if (left) deliver_soon();
    PyObject *fields[] = {lock->bare, lock->acquire, lock->release};
    free_with_fields((PyObject *)lock, fields, sizeof fields / sizeof *fields);
}

static int note_main_thread(void *unused) {
    main_thread = PyThread_get_thread_ident();
    return 0;
}

static PyObject *after_fork(PyObject *module, PyObject *unused) {
    for (int number = 1; number < signal_count; number++) Py_CLEAR(held[number]); /* they were sent to the parent */
    if (main_thread == PyThread_get_thread_ident()) Py_RETURN_NONE;
    /* The thread that forked is the main one now, and the old one will never drop its locks. */
    note_main_thread(NULL);
    generation++;
    holds = claims = 0;
    take_down_gates();
    deliver_soon();
    Py_RETURN_NONE;
}

static PyMethodDef lock_methods[] = {
    {"__enter__", (PyCFunction)lock_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))lock_exit, METH_FASTCALL, NULL},
    {"acquire", (PyCFunction)(void (*)(void))lock_acquire, METH_VARARGS | METH_KEYWORDS, NULL},
    {"release", (PyCFunction)lock_release, METH_NOARGS, NULL},
    {"_is_owned", (PyCFunction)lock_is_owned, METH_NOARGS, NULL},
    {NULL},
};
static PyMemberDef lock_members[] = {{"bare", T_OBJECT_EX, offsetof(Lock, bare), READONLY, NULL}, {NULL}};
static PyType_Slot lock_slots[] = {
    {Py_tp_new, lock_new}, {Py_tp_dealloc, lock_dealloc}, {Py_tp_methods, lock_methods}, {Py_tp_members, lock_members}, {0},
};
static PyType_Spec lock_spec = {"goreplay._native._bridge.Lock", sizeof(Lock), 0, Py_TPFLAGS_DEFAULT, lock_slots};
static PyMethodDef functions[] = {{"after_fork", after_fork, METH_NOARGS, NULL}, {NULL}};

static int find_signal_functions(void) {
    if (!(signal_module = PyImport_ImportModule("_signal"))) return -1;
    PyObject *get = PyObject_GetAttrString(signal_module, "getsignal");
    if (get && PyCFunction_GetFlags(get) == METH_O) get_handler = PyCFunction_GetFunction(get);
    Py_XDECREF(get);
    if (!get_handler) {
        PyErr_SetString(PyExc_ImportError, "this Python's signal module works in a new way: upgrade goreplay");
        return -1;
    }
    if (!(set_handler = PyObject_GetAttrString(signal_module, "signal"))) return -1;
    if (!(interrupter = PyObject_GetAttrString(signal_module, "default_int_handler"))) return -1;
    PyObject *count = PyObject_GetAttrString(signal_module, "NSIG");
    long most = count ? PyLong_AsLong(count) : -1;
    Py_XDECREF(count);
    if (most < 0) return -1;
    for (; signal_count < most && signal_count < MAX_SIGNALS; signal_count++) {
        if (!(numbers[signal_count] = PyLong_FromLong(signal_count))) return -1;
    }
    return 0;
}

int add_lock_type(PyObject *module) {
    /* Any thread may import us, but only the one that runs handlers makes pending calls. */
    Py_AddPendingCall(note_main_thread, NULL);
    return find_signal_functions() < 0 || PyModule_AddFunctions(module, functions) < 0 ? -1 : add_type(module, &lock_spec);
}
