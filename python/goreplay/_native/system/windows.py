"""Windows. `system/__init__.py` says what each name is for."""

import contextlib
import ctypes
import errno
import math
import mmap
import msvcrt
import os
import re
import sys
from collections.abc import Callable, Iterator
from ctypes import wintypes
from typing import TypeVar

import numpy as np

from ..._base.waits import naps
from .._bridge import Descriptor

assert sys.platform == "win32"  # so that mypy skips the rest on other systems

_T = TypeVar("_T")

NAME, CAN_SHARE = "Windows", False

# Go would read an array of NumPy 1's default integers as half as many wrong ones.
if np.dtype(int).itemsize != 8:
    raise ImportError(
        f"on Windows, goreplay needs NumPy 2 or later, whose integers have 64 bits, and this is "
        f'NumPy {np.__version__}: run `pip install "numpy>=2"`'
    )

_GENERIC_WRITE, _CREATE_NEW, _NORMAL = 0x40000000, 1, 0x80
_SHARE_READ, _SHARE_DELETE = 1, 4
_INVALID_HANDLE = wintypes.HANDLE(-1).value
_LONGEST_PATH = 32768
# How long a save waits for other programs, such as a virus scanner, to close the old checkpoint.
_PATIENCE_SECONDS = 10.0

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = wintypes.HANDLE


class _MemoryStatus(ctypes.Structure):
    """MEMORYSTATUSEX."""

    _fields_ = (
        ("length", wintypes.DWORD),
        ("load", wintypes.DWORD),
        ("physical", ctypes.c_uint64),
        ("free_physical", ctypes.c_uint64),
        ("commit", ctypes.c_uint64),
        ("free_commit", ctypes.c_uint64),
        ("addresses", ctypes.c_uint64 * 3),
    )


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "")


def at_fork(**hooks: Callable[[], object]) -> None:
    """Windows has no fork, so the hooks would never run."""


def has_address_space(size: int) -> bool:
    """Windows has no limit like `ulimit -v`."""
    return True


def load_copy(image: mmap.mmap, number: int, load: Callable[[str], _T]) -> _T:
    raise AssertionError("only a forked child needs a copy, and Windows has no fork")


def memory_bounds() -> Iterator[tuple[float, str]]:
    status = _MemoryStatus(ctypes.sizeof(_MemoryStatus))
    if _kernel.GlobalMemoryStatusEx(ctypes.byref(status)):
        yield status.free_physical, "in memory"
        yield status.free_commit, "under Windows' commit limit"


def open_to_read(path: str | os.PathLike[str]) -> Descriptor:
    if os.path.isdir(path):  # Windows would say "Permission denied"
        raise IsADirectoryError(errno.EISDIR, "a checkpoint is one file", os.fspath(path))
    return Descriptor(os.open, path, os.O_RDONLY | os.O_BINARY)


def free_space(file: int) -> float:
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(file))
    path, free = ctypes.create_unicode_buffer(_LONGEST_PATH), ctypes.c_uint64()
    if _kernel.GetFinalPathNameByHandleW(handle, path, _LONGEST_PATH, 0):
        folder = os.path.join(os.path.dirname(path.value), "")
        if _kernel.GetDiskFreeSpaceExW(folder, ctypes.byref(free), None, None):
            return free.value
    return math.inf


def is_running(process: int) -> bool:
    from multiprocessing import active_children

    return any(child.pid == process for child in active_children())


@contextlib.contextmanager
def locked_file(file: int) -> Iterator[None]:
    for _ in naps(None):
        with contextlib.suppress(PermissionError):
            msvcrt.locking(file, msvcrt.LK_NBLCK, 1)
            break
    yield  # closing the file unlocks it


def create_held(path: str, mode: int | None) -> Descriptor:
    # To hold a file is to refuse other writers. Unlike `os.open`, this lets it be renamed while it
    # is open, so it is held for as long as it has its temporary name.
    access, sharing = wintypes.DWORD(_GENERIC_WRITE), _SHARE_READ | _SHARE_DELETE
    handle = _kernel.CreateFileW(path, access, sharing, None, _CREATE_NEW, _NORMAL, None)
    if handle == _INVALID_HANDLE:
        raise ctypes.WinError(ctypes.get_last_error())
    return Descriptor(msvcrt.open_osfhandle, handle, os.O_WRONLY | os.O_NOINHERIT)


def remove_unless_held(path: str, if_unknown: bool) -> None:
    try:
        Descriptor(os.open, path, os.O_WRONLY).close()
    except PermissionError:
        return
    os.unlink(path)


def replace_durably(file: int, name: str, target: str) -> None:
    os.fsync(file)
    # Windows cannot replace a file that is read-only, or that any program has open.
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file to be replaced is read-only", target)
    for _ in naps(_PATIENCE_SECONDS):
        with contextlib.suppress(PermissionError):
            os.replace(name, target)
            os.fsync(file)  # this also writes the file's new name to the disk
            return
    raise PermissionError(
        errno.EACCES, "the file to be replaced is open in another program, or is protected", target
    )


def shell_word(word: str) -> str:
    return word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"'


def end_process_tree(leader: int, mark: str) -> None:
    import subprocess  # only here, since it is slow to import

    subprocess.run(["taskkill", "/T", "/F", "/PID", str(leader)], capture_output=True, check=False)


def patch_command(folder: str | None) -> str:
    return "git apply" if folder is None else f"git -C {shell_word(folder)} apply"


def with_variable(name: str, value: str, command: str) -> list[str]:
    return [f'set "{name}={value}"    (in PowerShell: $env:{name}={value})', command]
