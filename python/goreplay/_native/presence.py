"""Tells whether anyone else has a shared buffer, or is about to get it. Only Linux needs this.

Each opening of the control file carries a read lock, which the system keeps until the last copy of
that descriptor is gone: in a forked child, in a process that is starting, or in a pipe.
"""

import contextlib
import os
import struct

from ._bridge import Descriptor

_ASK, _SET = 36, 37  # F_OFD_GETLK and F_OFD_SETLK, which some builds of Python do not name
_FLOCK = struct.Struct("hhqqi4x")


def _lock(file: int, command: int, for_writing: bool) -> bool:
    """Returns whether the file turns out to be free."""
    import fcntl  # Windows has no such module

    request = _FLOCK.pack(fcntl.F_WRLCK if for_writing else fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
    return bool(_FLOCK.unpack(fcntl.fcntl(file, command, request))[0] == fcntl.F_UNLCK)


def announce(file: int) -> None:
    with contextlib.suppress(OSError):  # then `is_alone` fails too
        _lock(file, _SET, for_writing=False)


def reopened(file: int) -> Descriptor:
    """An opening of its own where there is a /proc, and otherwise a copy of the descriptor."""
    try:
        return _reopen(file)
    except OSError:
        return Descriptor(os.dup, file)


def _reopen(file: int) -> Descriptor:
    return Descriptor(os.open, f"/proc/self/fd/{file}", os.O_RDWR)


def is_alone(file: int) -> bool:
    """Move the descriptor to a new opening, and see if any other is left. False if in doubt."""
    try:
        with _reopen(file) as fresh:
            _lock(fresh, _SET, for_writing=False)
            os.dup2(fresh, file, inheritable=False)
        return _lock(file, _ASK, for_writing=True)
    except OSError:
        return False
