"""Warns, while there is time to act, of a buffer that will outgrow the memory or the disk."""

import math
import os

from .._base.sizes import size_text
from .._base.warnings import warn
from . import free_memory, system
from .handle import Engine

_FEWEST_STEPS, _CHECKS_PER_LAP = 64, 32
_NEGLIGIBLE_BYTES = 16 << 20
_USE_A_DIRECTORY = (
    "Lower the capacity, or keep frames in files with ReplayBuffer's `directory=`."
    if system.CAN_SHARE
    else "Lower the capacity, or pass `compress=True`."
)


class GrowthWatch:
    """Measures how fast a buffer grows. Call `check` when a step's id has reached `next_check`."""

    def __init__(self, noun: str = "buffer", advice: str = _USE_A_DIRECTORY) -> None:
        self._noun, self._advice = noun, advice
        self.next_check: float = _FEWEST_STEPS - 1
        self._last = (0, 0, 0)  # the steps, bytes in memory and bytes on disk at the last check

    def stop(self) -> None:
        self.next_check = math.inf

    def check(self, engine: Engine, capacity: int, limited: bool = True) -> None:
        """Warn if the rest of the capacity will not fit, at the rate since the last check.

        Unless the capacity is `limited`, the engine is expected to grow by a quarter at least.
        """
        state = engine.state()
        if not limited:
            capacity = max(capacity, state.size + state.size // 4)
        size, on_disk = state.size, 0 if engine.disk is None else state.heap_bytes
        now = (size, state.bytes - on_disk, on_disk)
        steps, in_memory, in_files = (a - b for a, b in zip(now, self._last, strict=True))
        self._last = now
        # Compressed frames take memory in large pieces, and one of those shows no rate.
        if engine.disk is None:
            in_memory -= state.slack
        else:
            in_files -= state.slack
        pause = capacity if size == capacity else min(size, capacity // _CHECKS_PER_LAP)
        self.next_check = state.added + max(pause, _FEWEST_STEPS)
        # A stream's first step brings a whole stack of new frames. While there are few steps for
        # each stream, those would make the rate look several times higher than it is.
        if steps <= 0 or (steps == size and size < _FEWEST_STEPS * state.streams):
            return
        left, advice = capacity - size, "Lower the capacity, or make room."
        problem = _shortfall(in_memory / steps, left, None)
        if engine.disk is None:
            advice = self._advice
        else:
            problem = problem or _shortfall(in_files / steps, left, engine.disk)
        if problem:
            self.stop()
            if engine.first_to_warn():
                held = (
                    f"of its {capacity:,} steps"
                    if limited
                    else f"steps, on its way to {capacity:,}"
                )
                warn(f"this {self._noun} holds {size:,} {held}. {problem} {advice}")


def _shortfall(step_bytes: float, steps: int, disk: int | None) -> str | None:
    """A sentence that says why these steps will not fit, or None if they will.

    `disk` is the descriptor of a file on the disk to check, or None to check the memory.
    """
    needed = step_bytes * steps
    if needed < _NEGLIGIBLE_BYTES:
        return None
    if disk is None:
        room, where = free_memory.available()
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
    """Warn if a checkpoint of this many bytes will not fit in memory."""
    if size >= _NEGLIGIBLE_BYTES:
        room, where = free_memory.available()
        if size > room:
            advice = " ReplayBuffer.load can keep frames in files, with `directory=`."
            warn(
                f"this checkpoint will take about {size_text(size)}, and {size_text(room)} is "
                f"available {where}.{advice if system.CAN_SHARE else ''}"
            )
