"""Checks that a copy of a replay memory behaves as its goreplay replacement does."""

from . import _families, _verdict

__all__ = ["assert_parity"]


def assert_parity(their_class: type, goreplay_class: type) -> None:
    """Raise AssertionError at the first seeded operation on which the two classes differ.

    `goreplay_class` is a class from `goreplay.compat`. A fault of the original that goreplay
    corrects is printed, and is no failure. The global random generators are left as they were.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not isinstance(their_class, type):
        raise TypeError(f"their_class: expected a class, got {their_class!r}")
    verdict = _verdict.judge(_families.of(goreplay_class), their_class, goreplay_class)
    if verdict.difference:
        raise AssertionError(verdict.report())
    if verdict.faults or verdict.notes:
        print(verdict.report())
