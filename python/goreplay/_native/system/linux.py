"""Linux. `system/__init__.py` says what each name is for."""

import contextlib
import mmap
import os
import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from ..._base.sizes import size_text
from .. import _bridge
from . import posix
from .posix import at_fork as at_fork
from .posix import create_held as create_held
from .posix import end_process_tree as end_process_tree
from .posix import free_space as free_space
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

NAME, CAN_SHARE = "Linux", True

_PROC = Path("/proc")
# For cgroups v2 and v1: the file that has the limit, the file that has the usage, and the entries
# of memory.stat for cached pages, which count as used but can be dropped.
_CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def load_copy(image: mmap.mmap, number: int, load: Callable[[str], _T]) -> _T:
    # A file in memory comes first, since the temporary folder may be full or forbid programs.
    # A sandbox may have no such files, or no /proc to name one by.
    with (
        contextlib.suppress(OSError, ImportError),
        _bridge.Descriptor(_bridge.memory_file) as file,
        open(file, "wb", closefd=False) as copy,
    ):
        copy.write(image)
        copy.flush()
        # The system would hand back an ancestor's copy if that was loaded from the same path, so
        # each load spells the path differently.
        return load(f"/proc/self/fd/{'./' * number}{copy.fileno()}")
    return posix.load_copy(image, number, load)


def replace_durably(file: int, name: str, target: str) -> None:
    posix.replace_durably(file, name, target, os.fsync)


def memory_bounds() -> Iterator[tuple[float, str]]:
    for find in (_in_system, _under_cgroups, _in_address_space):
        with contextlib.suppress(OSError, ValueError, LookupError):  # this one is not reported
            yield from find()


def _figures(path: Path) -> dict[str, int]:
    lines = (line.split() for line in path.read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) for words in lines}


def _in_system() -> Iterator[tuple[float, str]]:
    yield _figures(_PROC / "meminfo")["MemAvailable"] * 1024, "in memory"


def _in_address_space() -> Iterator[tuple[float, str]]:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY:
        pages = int((_PROC / "self/statm").read_text().split()[0])
        yield limit - pages * resource.getpagesize(), "under `ulimit -v`"


def _under_cgroups() -> Iterator[tuple[float, str]]:
    for kind, folder in _cgroup_folders():
        limit_file, use_file, caches = _CGROUP_FILES[kind]
        try:
            limit = int((folder / limit_file).read_text())
        except (OSError, ValueError):
            continue  # no limit at this level
        figures = _figures(folder / "memory.stat")
        use = int((folder / use_file).read_text()) - sum(figures.get(name, 0) for name in caches)
        yield limit - use, f"under this job's cgroup limit of {size_text(limit)}"


def _cgroup_folders() -> Iterator[tuple[str, Path]]:
    """This process's memory cgroup and each one above it: any of them may have the limit."""
    groups = {}
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in (_PROC / "self/mountinfo").read_text().splitlines():
        mount, _, described = line.partition(" - ")
        (_, _, _, root, point, *_), (kind, *_, options) = mount.split(), described.split()
        if kind in groups and (kind == "cgroup2" or "memory" in options.split(",")):
            inside = groups[kind].is_relative_to(root)
            below = groups[kind].relative_to(root) if inside else Path()
            yield from ((kind, Path(point, level)) for level in (below, *below.parents))
