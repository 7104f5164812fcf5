/* What a shared buffer needs and only Linux has: files in memory, and ProcessLock. That is a
 * re-entrant lock for the threads of many processes, which a dead holder gives up.
 */
#include "bridge.h"

#ifdef __linux__

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Most holders are gone within microseconds, sooner than a sleeper could be woken. */
#define SPINS 1000
/* How long a waiter sleeps between looks for Ctrl-C. */
#define NAP_NANOSECONDS 20000000

typedef struct {
    PyObject_HEAD
    pthread_mutex_t *mutex;
    Py_ssize_t users; /* holders and waiters in this process */
} Lock;

static int initialise(pthread_mutex_t *mutex) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    int failure = pthread_mutex_init(mutex, &kind);
    pthread_mutexattr_destroy(&kind);
    return failure;
}

static PyObject *raise_failure(int failure) {
    errno = failure;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *lock_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    int file, is_new;
    if (!PyArg_ParseTuple(args, "ip", &file, &is_new)) return NULL;
    pthread_mutex_t *mutex = mmap(NULL, sizeof *mutex, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mutex == MAP_FAILED) return errno == ENOMEM ? PyErr_NoMemory() : raise_failure(errno);
    int failure = is_new ? initialise(mutex) : 0;
    Lock *lock = failure ? (Lock *)raise_failure(failure) : (Lock *)PyType_GenericAlloc(type, 0);
    if (lock) {
        lock->mutex = mutex;
    } else {
        munmap(mutex, sizeof *mutex);
    }
    return (PyObject *)lock;
}

static void lock_dealloc(Lock *lock) {
    /* The kernel can free the mutex of a dying daemon thread only if it is still mapped. */
    if (lock->users == 0) munmap(lock->mutex, sizeof *lock->mutex);
    free_object((PyObject *)lock);
}

static int nap_on(pthread_mutex_t *mutex) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += NAP_NANOSECONDS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    int status;
    Py_BEGIN_ALLOW_THREADS
    status = pthread_mutex_timedlock(mutex, &until);
    Py_END_ALLOW_THREADS
    return status == ETIMEDOUT ? EBUSY : status;
}

static PyObject *lock_acquire(Lock *lock, PyObject *unused) {
    lock->users++;
    int status = pthread_mutex_trylock(lock->mutex);
    for (int spin = 0; status == EBUSY && spin < SPINS; spin++) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
        status = pthread_mutex_trylock(lock->mutex);
    }
    while (status == EBUSY && PyErr_CheckSignals() == 0) status = nap_on(lock->mutex);
    /* The engine finds the dead holder's undo log by itself. */
    if (status == EOWNERDEAD) status = pthread_mutex_consistent(lock->mutex);
    if (status == 0) Py_RETURN_NONE;
    lock->users--;
    return status == EBUSY ? NULL : raise_failure(status);
}

static PyObject *lock_release(Lock *lock, PyObject *unused) {
    /* This fails only in a child that was forked inside the block, and so never held the lock. */
    pthread_mutex_unlock(lock->mutex);
    lock->users--;
    Py_RETURN_NONE;
}

static PyMethodDef lock_methods[] = {
    {"acquire", (PyCFunction)lock_acquire, METH_NOARGS, NULL},
    {"release", (PyCFunction)lock_release, METH_NOARGS, NULL},
    {NULL},
};

static PyType_Slot lock_slots[] = {
    {Py_tp_new, lock_new},
    {Py_tp_dealloc, lock_dealloc},
    {Py_tp_methods, lock_methods},
    {0},
};

static PyType_Spec lock_spec = {"goreplay._native._bridge.ProcessLock", sizeof(Lock), 0, Py_TPFLAGS_DEFAULT, lock_slots};

static PyObject *memory_file(PyObject *module, PyObject *unused) {
    /* glibc has a wrapper and a name for the flag only from 2.27 on. */
    const unsigned close_on_exec = 1;
    int descriptor = syscall(SYS_memfd_create, "goreplay", close_on_exec);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyMethodDef functions[] = {{"memory_file", memory_file, METH_NOARGS, NULL}, {NULL}};

int add_sharing(PyObject *module) {
    return PyModule_AddFunctions(module, functions) < 0 ? -1 : add_type(module, &lock_spec);
}

#endif
