"""Warns, while there is time to act, of a buffer that will outgrow the memory or the disk."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

from .._checkpoint.progress import size_text
from .._native.handle import Engine
from .warnings import warn

_FEWEST_STEPS, _CHECKS_PER_LAP = 64, 32
_NEGLIGIBLE_BYTES = 16 << 20
_PROC = Path("/proc")
# By the type of file system: a cgroup's limit, its use, and the cache that it could drop.
_CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def check_growth(engine: Engine, capacity: int) -> None:
    """Judge the steps since the last check, and set `engine.next_check`."""
    with engine.lock:
        state = engine.state()
        size, usage = state["cursor"]["size"], state["usage"]
        on_disk = 0 if engine.disk is None else usage["heap"]
        now = (size, usage["bytes"] - on_disk, on_disk)
        steps, in_memory, in_files = (a - b for a, b in zip(now, engine.last_check, strict=True))
        engine.last_check = now
        pause = capacity if size == capacity else min(size, capacity // _CHECKS_PER_LAP)
        engine.next_check = state["cursor"]["added"] + max(pause, _FEWEST_STEPS)
        # A stream's first step brings a whole stack, so many streams make a poor first measure.
        streams = (state.get("replay") or {}).get("streams", 0)
        if steps <= 0 or (steps == size and size < _FEWEST_STEPS * streams):
            return
        left, advice = capacity - size, "Lower the capacity, or make room."
        problem = _shortfall(in_memory / steps, left, None)
        if engine.disk is None:
            advice = "Lower the capacity, or keep frames in files with ReplayBuffer's `directory=`."
        else:
            problem = problem or _shortfall(in_files / steps, left, engine.disk)
        if not problem:
            return
        engine.next_check = math.inf
        first = engine.first_to_warn()
    if first:
        warn(f"this buffer holds {size:,} of its {capacity:,} steps. {problem} {advice}")


def _shortfall(step_bytes: float, steps: int, disk: int | None) -> str | None:
    needed = step_bytes * steps
    if needed < _NEGLIGIBLE_BYTES:
        return None
    if disk is None:
        room, where = available()
    else:
        space = os.fstatvfs(disk)
        room, where = space.f_bavail * space.f_frsize, "on the disk of its `directory`"
    if needed <= room:
        return None
    return (
        f"At {step_bytes:,.0f} bytes a step the rest will take {size_text(needed)}, and "
        f"{size_text(room)} is available {where}."
    )


def check_load(size: int) -> None:
    if size >= _NEGLIGIBLE_BYTES:
        room, where = available()
        if size > room:
            warn(
                f"this checkpoint will take about {size_text(size)}, and {size_text(room)} is "
                f"available {where}. ReplayBuffer.load can keep frames in files, with `directory=`."
            )


def available() -> tuple[float, str]:
    """The bytes that this process can still take, and what sets that bound."""
    bounds = [(math.inf, "")]
    for find in (_in_system, _under_cgroups, _in_address_space):
        try:
            bounds.extend(find())
        except (OSError, ValueError, LookupError):
            continue  # this system does not say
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
