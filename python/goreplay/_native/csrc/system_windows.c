/* The bridge's calls to the operating system, on Windows. */
#include "bridge.h"

#ifdef _WIN32

#include <signal.h>
#include <windows.h>

void *map_pages(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void unmap_pages(void *start, size_t size) { VirtualFree(start, 0, MEM_RELEASE); }

void *reserve_pages(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_READWRITE); }

void avoid_huge_pages(void *start, size_t size) {}

void fill_pages(void *start, size_t size) {}

int back_pages(void *start, size_t size) { return VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE) != NULL; }

/* The pages stay committed, since torch reads the gaps of a stepped view when it saves one. Unlocking
 * pages that are not locked takes them out of the working set. */
void drop_pages(void *start, size_t size) {
    VirtualAlloc(start, size, MEM_RESET, PAGE_READWRITE);
    VirtualUnlock(start, size);
}

/* Windows has no limit like `ulimit -u`. */
PyObject *has_room_for_threads(PyObject *module, PyObject *count) { Py_RETURN_TRUE; }

/* Go turns off the system's reports of crashes. Child programs would inherit that. */
PyObject *keeping_process_state(PyObject *module, PyObject *function) {
    UINT error_mode = GetErrorMode();
    PyObject *result = PyObject_CallNoArgs(function);
    SetErrorMode(error_mode);
    return result;
}

PyObject *keeping_signal_action(int number, PyObject *set_handler, PyObject *handler) {
    void (*action)(int) = signal(number, SIG_GET);
    PyObject *result = PyObject_CallFunction(set_handler, "iO", number, handler);
    /* Windows shows the default while a signal is being handled, and that must not stay. */
    if (result && action != SIG_ERR && action != SIG_DFL) signal(number, action);
    return result;
}

#endif
