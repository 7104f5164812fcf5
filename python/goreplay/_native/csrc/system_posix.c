/* The bridge's calls to the operating system, on Linux and macOS. */
#include "bridge.h"

#ifndef _WIN32

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

void *map_pages(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE) madvise(start, size, MADV_HUGEPAGE);
#endif
    return start;
}

void unmap_pages(void *start, size_t size) { munmap(start, size); }

void *reserve_pages(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return NULL;
    avoid_huge_pages(start, size);
    return start;
}

void avoid_huge_pages(void *start, size_t size) {
#ifdef MADV_NOHUGEPAGE
    madvise(start, size, MADV_NOHUGEPAGE);
#endif
}

/* The system finds memory for a page when it is first written, so this cannot fail. */
int back_pages(void *start, size_t size) { return 1; }

void fill_pages(void *start, size_t size) {
#ifdef MADV_POPULATE_WRITE
    size_t before = (uintptr_t)start % sysconf(_SC_PAGESIZE);
    madvise((char *)start - before, before + size, MADV_POPULATE_WRITE);
#endif
}

void drop_pages(void *start, size_t size) {
#ifdef __linux__
    madvise(start, size, MADV_DONTNEED);
#else
    madvise(start, size, MADV_FREE);
#endif
}

static void *pass_through(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

PyObject *has_room_for_threads(PyObject *module, PyObject *count) {
    pthread_t threads[64];
    long wanted = PyLong_AsLong(count), started = 0;
    if (wanted < 0 || wanted > 64) return PyErr_Format(PyExc_ValueError, "expected up to 64 threads");
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&gate);
    while (started < wanted && pthread_create(&threads[started], NULL, pass_through, &gate) == 0) started++;
    pthread_mutex_unlock(&gate);
    for (long i = 0; i < started; i++) pthread_join(threads[i], NULL);
    return PyBool_FromLong(started == wanted);
}

/* Go takes over SIGPIPE and raises the limit on open files. Child programs would inherit both. */
PyObject *keeping_process_state(PyObject *module, PyObject *function) {
    struct sigaction on_broken_pipe;
    struct rlimit open_files;
    if (sigaction(SIGPIPE, NULL, &on_broken_pipe) < 0 || getrlimit(RLIMIT_NOFILE, &open_files) < 0) {
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    PyObject *result = PyObject_CallNoArgs(function);
    sigaction(SIGPIPE, &on_broken_pipe, NULL);
    setrlimit(RLIMIT_NOFILE, &open_files);
    return result;
}

PyObject *keeping_signal_action(int number, PyObject *set_handler, PyObject *handler) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *result = PyObject_CallFunction(set_handler, "iO", number, handler);
    if (result) sigaction(number, &action, NULL);
    return result;
}

#endif
