"""Replaces a file so that its path always holds the old content or the new, whole."""

import contextlib
import errno
import fcntl
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator

_TEMPORARY = re.compile(r"\.goreplay-([0-9a-f]{8})-[0-9a-f]{16}\.tmp")
_STALE_SECONDS = 3600


@contextlib.contextmanager
def replacing(path: str) -> Iterator[int]:
    """Yield the descriptor of an empty file, which takes the path if the block succeeds."""
    target = os.path.realpath(path)  # replace a symbolic link's target, not the link
    mode = _mode_to_keep(path)
    with contextlib.ExitStack() as stack:
        folder = os.open(os.path.dirname(target), os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        _remove_strays(folder)
        file, name = _create(folder, stack, 0o666 if mode is None else mode)
        if mode is not None:
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.fchmod(file, mode)
        yield file
        os.fsync(file)
        os.replace(name, os.path.basename(target), src_dir_fd=folder, dst_dir_fd=folder)
        _sync_folder(folder)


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
    return f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"


def _create(folder: int, stack: contextlib.ExitStack, mode: int) -> tuple[int, str]:
    """Create a temporary file, and lock it so that other saves can tell that it is in use."""
    while True:
        name = f".goreplay-{_host()}-{os.urandom(8).hex()}.tmp"
        stack.callback(_remove, name, folder)
        file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        stack.callback(os.close, file)
        # On a file system without locks, abandoned files are recognised by their age instead.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        # Another save may have removed the file as abandoned just before it was locked. If so, make
        # a new one.
        if os.fstat(file).st_nlink:
            return file, name


def _remove(name: str, folder: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)


def _remove_strays(folder: int) -> None:
    """Remove the temporary files that killed saves have left in this folder, for any path."""
    for name in os.listdir(folder):
        if not (match := _TEMPORARY.fullmatch(name)):
            continue
        with contextlib.suppress(OSError):
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                if _is_stray(file, match[1] == _host()):
                    os.unlink(name, dir_fd=folder)
            finally:
                os.close(file)


def _is_stray(file: int, from_this_host: bool) -> bool:
    """Whether a temporary file's writer has died."""
    stale = time.time() - os.fstat(file).st_mtime > _STALE_SECONDS
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return stale
    # Nobody holds its lock. But some network file systems do not show other hosts' locks, so a file
    # from another host must also be old.
    return from_this_host or stale


def _sync_folder(folder: int) -> None:
    try:
        os.fsync(folder)
    except OSError as error:
        # These errors mean that the file system cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
