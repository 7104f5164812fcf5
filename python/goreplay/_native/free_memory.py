"""Finds how much more memory this process may take."""

import math

from . import system


def available() -> tuple[float, str]:
    """The bytes that this process can still take, and what sets that bound."""
    room, where = min(system.memory_bounds(), default=(math.inf, ""))
    return max(room, 0), where
