"""Finds how much more memory this process may take: in the system, its cgroup and its rlimit."""

import math
import resource
from collections.abc import Iterator
from pathlib import Path

from .sizes import size_text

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


def available() -> tuple[float, str]:
    """The bytes that this process can still take, and what sets that bound."""
    bounds = [(math.inf, "")]
    for find in (_in_system, _under_cgroups, _in_address_space):
        try:
            bounds.extend(find())
        except (OSError, ValueError, LookupError):
            continue  # this system does not report that bound
    room, where = min(bounds)
    return max(room, 0), where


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
