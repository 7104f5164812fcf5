"""What Linux and macOS do alike. `system/__init__.py` says what each name is for."""

import contextlib
import errno
import fcntl
import math
import mmap
import os
import shlex
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from .._bridge import Descriptor

assert sys.platform != "win32"  # so that mypy skips the rest on other systems

_T = TypeVar("_T")

at_fork = os.register_at_fork
shell_word = shlex.quote


def host_name() -> str:
    return os.uname().nodename


def patch_command(folder: str | None) -> str:
    return "patch -p1" if folder is None else f"patch -p1 -d {shell_word(folder)}"


def with_variable(name: str, value: str, command: str) -> list[str]:
    return [f"{name}={value} {command}"]


def has_address_space(size: int) -> bool:
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True


def load_copy(image: mmap.mmap, number: int, load: Callable[[str], _T]) -> _T:
    import tempfile  # only here, since it is slow to import

    # A library stays loaded after its file is removed.
    with tempfile.NamedTemporaryFile(prefix="goreplay-", suffix=".so") as copy:
        copy.write(image)
        copy.flush()
        return load(copy.name)


def open_to_read(path: str | os.PathLike[str]) -> Descriptor:
    return Descriptor(os.open, path, os.O_RDONLY | os.O_NONBLOCK)


def free_space(file: int) -> float:
    space = os.fstatvfs(file)
    return space.f_bfree * space.f_frsize if space.f_blocks else math.inf


def is_running(process: int) -> bool:
    from multiprocessing import active_children

    active_children()  # collects those that have ended, which would otherwise still answer
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


_SIGKILL = 9  # on every POSIX system. Importing `signal` would slow down `import goreplay`.


def end_process_tree(leader: int, mark: str) -> None:
    # Where there is a /proc, those that have left the process group are found too: by their
    # parent or, if that has ended, by the variable.
    found, children = [leader], defaultdict[int, list[int]](list)
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(folder.name))
            if b"_PROCESS_TREE=%s\0" % os.fsencode(mark) in (folder / "environ").read_bytes():
                found.append(int(folder.name))
    for process in found:
        found += children.pop(process, [])
    for process in set(found) - {leader}:
        with contextlib.suppress(OSError):
            os.kill(process, _SIGKILL)
    with contextlib.suppress(OSError):
        os.killpg(leader, _SIGKILL)


@contextlib.contextmanager
def locked_file(file: int) -> Iterator[None]:
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
    except OSError as error:
        # These errors mean that the file system has no locks. The caller goes ahead without.
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
            raise
    try:
        yield
    finally:
        # Closing would not do: a child that was forked meanwhile has the file open too.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def create_held(path: str, mode: int | None) -> Descriptor:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    file = Descriptor(os.open, path, flags, 0o666 if mode is None else mode)
    # Some file systems have no locks, and some no modes.
    with contextlib.suppress(OSError):
        fcntl.flock(file.fileno(), fcntl.LOCK_EX)
    if mode is not None:
        with contextlib.suppress(OSError):
            os.fchmod(file.fileno(), mode)
    return file


def remove_unless_held(path: str, if_unknown: bool) -> None:
    with Descriptor(os.open, path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError) or not if_unknown:
                return
        # Under the lock, so that a creator who has yet to take its own finds the file gone.
        os.unlink(path)


def replace_durably(file: int, name: str, target: str, sync: Callable[[int], None]) -> None:
    sync(file)
    os.replace(name, target)
    with Descriptor(os.open, os.path.dirname(target), os.O_RDONLY | os.O_DIRECTORY) as folder:
        try:
            sync(folder)
        except OSError as error:
            # These errors mean that the file system cannot sync a folder.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
