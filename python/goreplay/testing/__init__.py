"""Checks that your program gets from goreplay what it got from the code that goreplay replaces."""

from ..containers._verifying import verified
from . import _families, _verdict

__all__ = ["assert_parity", "verified"]


def assert_parity(their_class: type, goreplay_class: type) -> None:
    """Raise AssertionError at the first seeded operation on which the two classes differ.

    Both go through 40 seeded scenarios, with tiny capacities, rings that wrap, short episodes and
    changed settings. Named tuples are compared by their field names.

    A fault of the original that goreplay corrects is printed, and is no failure. The global random
    generators are left as they were.

    Args:
        their_class: your copy of a replay memory.
        goreplay_class: its replacement, from `goreplay.compat`.

    Raises:
        AssertionError: the two differ. The message has the operations that show it.
        TypeError: an argument is not such a class.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not isinstance(their_class, type):
        raise TypeError(f"their_class: expected a class, got {their_class!r}")
    verdict = _verdict.judge(_families.of(goreplay_class), their_class, goreplay_class)
    if verdict.difference:
        raise AssertionError(verdict.report())
    if verdict.faults or verdict.notes:
        print(verdict.report())
