"""Replaces a file so that its path always holds the old content or the new, whole."""

import contextlib
import errno
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator

from .._native import system

_TEMPORARY = re.compile(r"\.goreplay-([0-9a-f]{8})-[0-9a-f]{16}\.tmp")
_STALE_SECONDS = 3600
# How file systems refuse what they do not support.
_REFUSALS = (
    errno.EINVAL,
    errno.ESPIPE,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EPERM,
    errno.EXDEV,
)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[int]:
    """Yield the descriptor of an empty file, which takes the path if the block succeeds."""
    target = os.path.realpath(path)  # replace a symbolic link's target, not the link
    mode = _mode_to_keep(path)
    folder = os.path.dirname(target)
    _remove_strays(folder)
    _check_folder(folder)
    with contextlib.ExitStack() as stack:
        file, name = _create(folder, stack, mode)
        yield file
        system.replace_durably(file, name, target)


def _mode_to_keep(path: str) -> int | None:
    """The permissions of the file to be replaced, or None if there is no such file yet."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        if not os.path.basename(path):
            raise
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(
            errno.EISDIR, "a checkpoint is one file, and this is a folder", path
        )
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "a checkpoint can replace only a regular file", path)
    return stat.S_IMODE(mode)


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(system.host_name())):08x}"


def _temporary_name(folder: str) -> str:
    return os.path.join(folder, f".goreplay-{_host()}-{os.urandom(8).hex()}.tmp")


def _check_folder(folder: str) -> None:
    """Try with a few bytes what a save would otherwise find forbidden only after gigabytes."""
    first, second = names = [_temporary_name(folder) for _ in range(2)]
    try:
        for name in names:
            with system.create_held(name, None) as file, _advising("writing out of order"):
                for offset in (1, 0):
                    os.lseek(file, offset, os.SEEK_SET)
                    os.write(file, b"0")
        with _advising("renaming a file over another"):
            try:
                os.replace(first, second)
            except OSError as error:
                # Nothing holds the files by now. So another save may have removed them, or on
                # Windows a virus scanner may have them open.
                if error.errno not in (errno.ENOENT, errno.EACCES):
                    raise
    finally:
        _remove(first)
        _remove(second)


@contextlib.contextmanager
def _advising(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise OSError(error.errno, f"cannot write the checkpoint: {error.strerror}") from None
        raise OSError(
            error.errno,
            f"this folder forbids {action} ({error.strerror}), as mounted object storage often "
            "does. Save to a local disk, and copy the file",
        ) from None


def _create(folder: str, stack: contextlib.ExitStack, mode: int | None) -> tuple[int, str]:
    """Create a temporary file, and hold it so that other saves can tell that it is in use."""
    while True:
        name = _temporary_name(folder)
        stack.callback(_remove, name)
        file = stack.enter_context(system.create_held(name, mode))
        # Another save may have removed the file as abandoned just before it was held. If so, make
        # a new one.
        if os.path.lexists(name):
            return file, name


def _remove(name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name)


def _remove_strays(folder: str) -> None:
    """Remove the temporary files that killed saves have left in this folder, for any path."""
    for match in filter(None, map(_TEMPORARY.fullmatch, os.listdir(folder))):
        name = os.path.join(folder, match[0])
        with contextlib.suppress(OSError):
            stale = time.time() - os.lstat(name).st_mtime > _STALE_SECONDS
            # Some network file systems do not show what other hosts hold, so a file from another
            # host must also be old. So must any file where there are no locks.
            if stale or match[1] == _host():
                system.remove_unless_held(name, if_unknown=stale)
