"""Asks each operating system how much memory this process has, and what it has loaded."""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

from support.platforms import MACOS, WINDOWS


def memory(kind="resident"):
    """Bytes that are "resident", were at the "peak", are "mapped", or on Windows "committed"."""
    if WINDOWS:
        return _windows_memory(kind)
    if MACOS:
        return _macos_memory(kind)
    name = {"resident": "VmRSS:", "peak": "VmHWM:", "mapped": "VmSize:"}[kind]
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


@contextlib.contextmanager
def address_space(room):
    """Limit the process to so many more bytes of addresses."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory("mapped") + room, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def _macos_memory(kind):
    if kind == "peak":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    column = {"resident": "rss=", "mapped": "vsz="}[kind]
    return int(subprocess.check_output(["ps", "-o", column, "-p", str(os.getpid())])) * 1024


def _windows_memory(kind):
    kernel = ctypes.WinDLL("kernel32")
    if kind in ("resident", "peak"):
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        assert kernel.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, 72)
        return counters[1 if kind == "peak" else 2]
    states = {"committed": [0x1000], "mapped": [0x1000, 0x2000]}[kind]
    pages, at, total = (ctypes.c_size_t * 6)(), 0, 0  # MEMORY_BASIC_INFORMATION
    while kernel.VirtualQuery(ctypes.c_void_p(at), pages, ctypes.c_size_t(48)):
        size, state = pages[3], pages[4] & 0xFFFFFFFF
        at, total = at + size, total + size * (state in states)
    return total


def runtimes():
    """How many copies of the Go extension this process has loaded."""
    if WINDOWS:
        find = ctypes.WinDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        return int(find("_go.pyd") is not None)
    if MACOS:
        loader = ctypes.CDLL(None)
        loader._dyld_get_image_name.restype = ctypes.c_char_p
        names = map(loader._dyld_get_image_name, range(loader._dyld_image_count()))
        code = list(map(os.fsdecode, names))
    else:
        rows = map(str.split, Path("/proc/self/maps").read_text().splitlines())
        code = [" ".join(row[5:]) for row in rows if "x" in row[1]]
    return sum(
        "goreplay/_native/_go." in name
        or "memfd:goreplay" in name
        or os.path.basename(name).startswith("goreplay-")
        for name in code
    )
