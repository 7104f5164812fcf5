"""Edits to the output of gopy v0.4.10. An edit that finds nothing to change fails the build."""

import re
from collections.abc import Callable

from .errors import BuildError

Patch = Callable[[str], str]

# On Windows the code is one of the system's, from which Python works out the errno.
_RAISE_OS_ERROR = """#include <stdlib.h>
static void raise_os_error(int code, const char *message) {
	PyObject *text = PyUnicode_DecodeFSDefault(message);
#ifdef _WIN32
	PyObject *arguments = Py_BuildValue("iNOi", 0, text, Py_None, code);
#else
	PyObject *arguments = Py_BuildValue("iN", code, text);
#endif
	if (arguments) PyErr_SetObject(PyExc_OSError, arguments);
	Py_XDECREF(arguments);
}
"""

_RAISE = """
func raise(err error, message *C.char) {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		C.raise_os_error(C.int(errno), message)
	} else {
		C.PyErr_SetString(exceptionFor(err), message)
	}
}

func exceptionFor(err error) *C.PyObject {
	switch {
	case errors.Is(err, fault.ErrCheckpoint):
		return ownException("CheckpointError")
	case errors.Is(err, fault.ErrValue):
		return C.PyExc_ValueError
	case errors.Is(err, fault.ErrIndex):
		return C.PyExc_IndexError
	case errors.Is(err, fault.ErrMemory):
		return C.PyExc_MemoryError
	case errors.Is(err, fault.ErrWait):
		return C.PyExc_BlockingIOError
	}
	return C.PyExc_RuntimeError
}

// ownException returns a borrowed reference, which its module keeps alive.
func ownException(name string) *C.PyObject {
	path, attribute := C.CString("goreplay._native.errors"), C.CString(name)
	defer C.free(unsafe.Pointer(path))
	defer C.free(unsafe.Pointer(attribute))
	if module := C.PyImport_ImportModule(path); module != nil {
		defer C.Py_DecRef(module)
		if class := C.PyObject_GetAttrString(module, attribute); class != nil {
			C.Py_DecRef(class)
			return class
		}
	}
	C.PyErr_Clear()
	return C.PyExc_RuntimeError
}
"""

_READ_INTEGER = """#include <stdint.h>
static int read_integer(PyObject *value, int64_t *place) {
	int overflow;
	*place = PyLong_AsLongLongAndOverflow(value, &overflow);
	if (overflow) PyErr_SetString(PyExc_OverflowError, "an integer does not fit in 64 bits");
	return *place != -1 || !PyErr_Occurred();
}
"""

# By the code of Python's formats. Each is C that is true unless it has raised.
_READERS = {
    "L": "read_integer({value}, {place})",
    "d": "((*{place} = PyFloat_AsDouble({value})) != -1 || !PyErr_Occurred())",
    "O": "(*{place} = {value})",
}
_PARSING = (
    r"const char \*keywords.*\s+if \(!PyArg_ParseTupleAndKeywords"
    r'\(args, kwargs, \(char \*\) "(\w+)", \(char \*\*\) keywords, (.*)\)\)'
)
_WRAPPER = r"(?ms)^//export goreplay_(\w+)\n.*?^}\n"


def patch_wrappers(source: str) -> str:
    """Patch the Go file that wraps each function of the facade."""
    source = _replace("drop gopy's compiler flags", r"(?m)^#cgo .*\n", "", source)
    source = _replace("add our C", r"#include <Python.h>\n", rf"\g<0>{_RAISE_OS_ERROR}", source)
    # The facade passes only numbers and strings, so gopy's helpers for other types can go. They
    # must, because some of them use functions outside Python's stable ABI.
    source = _replace("drop callbacks", r"(?ms)^static inline .*?^}\n", "", source)
    source = _replace("drop complex numbers", r"(?ms)^func complex\d+\w+\(.*?^}\n", "", source)
    source = _replace(
        "drop slice types",
        r"(?s)// ---- Package: go ---.*(?=// ---- Package: goreplay)",
        "",
        source,
    )
    source = _replace(
        "import the error kinds",
        r'\t"goreplay/goreplay"\n',
        r'\g<0>\t"goreplay/goreplay/internal/fault"\n',
        source,
    )
    source = _replace(
        "type the errors", r"C\.PyErr_SetString\(C\.PyExc_RuntimeError", "raise(__err", source
    )
    source = _replace("find the wrappers", _WRAPPER, _with_and_without_gil, source)
    return source + _RAISE


def _with_and_without_gil(wrapper: re.Match[str]) -> str:
    """gopy's wrapper releases the GIL. Its name gains Long, and a copy keeps the GIL."""
    name, source = wrapper[1], wrapper[0]
    kept = _replace(f"keep the GIL in {name}", r"(?m)^.*\b_saved_thread\b.*\n", "", source)
    twin = source.replace(f"goreplay_{name}", f"goreplay_{name}Long")
    return source if name.endswith("Long") else kept + twin


def patch_function_list(source: str) -> str:
    """Patch the pybindgen script."""
    listed = r"(?m)^(.*'goreplay_\w+)(?<!Long)('.*\n)"
    source = _replace("list the Long functions", listed, r"\g<0>\1Long\2", source)
    return _replace("drop slice functions", r"(?m)^mod\.add_function\('Slice_.*\n", "", source)


def patch_module(source: str) -> str:
    """Patch the C file that pybindgen writes."""
    # With cgo's own header, one `go build` is enough where gopy runs two.
    source = _replace("use cgo's header", r'"go_go\.h"', '"_cgo_export.h"', source)
    source = _replace("export PyInit", r"PyObject\* PyInit_", "PyMODINIT_FUNC PyInit_", source)
    source = _replace("keep to the stable ABI", r"typedef PyAsyncMethods\* cmpfunc;", "", source)
    # A tuple of arguments, parsed by a format, takes as long as entering Go does.
    source = _replace("add our reader", r"#include <Python.h>\n", rf"\g<0>{_READ_INTEGER}", source)
    source = _replace("flag fast calls", r"METH_KEYWORDS\|METH_VARARGS", "METH_FASTCALL", source)
    vector = "PyObject *const *args, Py_ssize_t nargs"
    source = _replace("take a vector", r"PyObject \*args, PyObject \*kwargs", vector, source)
    source = _replace("read each argument", _PARSING, _read_one_by_one, source)
    return _replace(
        "return integers", r'Py_BuildValue\(\(char \*\) "L", ', "PyLong_FromLongLong(", source
    )


def _read_one_by_one(parsing: re.Match[str]) -> str:
    codes, places = parsing[1], parsing[2].split(", ")
    refusal = f'return PyErr_Format(PyExc_TypeError, "expected {len(codes)} arguments");'
    reads = (
        _READERS.get(code, 'PyArg_Parse({value}, "{code}", {place})').format(
            value=f"args[{at}]", code=code, place=place
        )
        for at, (code, place) in enumerate(zip(codes, places, strict=True))
    )
    return f"if (nargs != {len(codes)}) {refusal}\n    if (!({' && '.join(reads)}))"


def _replace(
    purpose: str, pattern: str, replacement: str | Callable[[re.Match[str]], str], source: str
) -> str:
    patched, count = re.subn(pattern, replacement, source)
    if count == 0:
        raise BuildError(f"cannot {purpose}: gopy's output no longer matches {pattern!r}")
    return patched
