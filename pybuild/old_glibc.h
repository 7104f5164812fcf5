/* Included ahead of the bridge's sources. glibc wraps memfd_create only from 2.27 on. */
#ifdef __linux__
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define memfd_create(name, flags) syscall(SYS_memfd_create, name, flags)
#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 1U
#endif
#endif
