"""macOS. `system/__init__.py` says what each name is for."""

import errno
import fcntl
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

from . import posix
from .posix import at_fork as at_fork
from .posix import create_held as create_held
from .posix import end_process_tree as end_process_tree
from .posix import has_address_space as has_address_space
from .posix import host_name as host_name
from .posix import is_running as is_running
from .posix import locked_file as locked_file
from .posix import open_to_read as open_to_read
from .posix import patch_command as patch_command
from .posix import remove_unless_held as remove_unless_held
from .posix import shell_word as shell_word
from .posix import with_variable as with_variable

assert sys.platform != "win32"  # so that mypy skips the rest on other systems

_T = TypeVar("_T")

NAME, CAN_SHARE = "macOS", False

_F_FULLFSYNC = 51  # Python has a name for it only on macOS, and this module is tested on Linux too


def load_copy(image: mmap.mmap, number: int, load: Callable[[str], _T]) -> _T:
    # On x86-64, every Go runtime finds its goroutine in the same slot of a thread's storage. A new
    # runtime would take its parent's goroutine for its own, and hang or crash.
    if os.uname().machine == "x86_64":
        raise RuntimeError(
            "on macOS with an Intel Python, a forked child cannot use goreplay once its parent "
            'has: start the child with multiprocessing\'s "spawn" method'
        )
    return posix.load_copy(image, number, load)


def memory_bounds() -> Iterator[tuple[float, str]]:
    # macOS compresses and swaps to make room, so what is free now is no bound.
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "in all of this Mac's memory"


def free_space(file: int) -> float:
    # Before Python 3.13, the count of blocks wraps round at 32 bits here. A large disk could seem
    # full, and refuse a save that fits.
    return posix.free_space(file) if sys.version_info >= (3, 13) else float("inf")


def replace_durably(file: int, name: str, target: str) -> None:
    posix.replace_durably(file, name, target, _sync)


def _sync(file: int) -> None:
    """`fsync` alone leaves the data in the drive's cache, which may write the rename first."""
    try:
        fcntl.fcntl(file, _F_FULLFSYNC)
    except OSError as error:
        # These errors mean that the file system lacks the call, as network ones do.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY):
            raise
        os.fsync(file)
