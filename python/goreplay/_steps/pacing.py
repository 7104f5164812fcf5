"""The waits that a RateLimit causes. Go decides who waits, and raises BlockingIOError to say so."""

from collections.abc import Callable
from typing import TypeVar

from .._base import waits
from .._base.warnings import warn
from .._native import replay
from ..rate_limit import RateLimit

_T = TypeVar("_T")


def in_turn(limit: RateLimit | None, adding: bool, attempt: Callable[[], _T]) -> _T:
    """Repeat a call for as long as the limit holds it back, or until its timeout."""
    assert limit
    for _ in waits.naps(limit.timeout):
        try:
            return attempt()
        except BlockingIOError:
            continue
    waiter, awaited = ("adding", "samples") if adding else ("sampling", "steps")
    raise TimeoutError(f"{waiter} waited {limit.timeout:g} s for more {awaited}, under {limit}")


def held_back(limit: RateLimit, adding: bool, size: int, added: int, sampled: int) -> bool:
    """Whether adding, or else sampling, must wait when several buffers' counts add up to these."""
    return replay.held_back(limit._spec(), adding, size, added, sampled)


def check_reach(limit: RateLimit, size: int) -> None:
    """Warn a learner that waits for more steps than can be added before its first sample."""
    reach = limit.min_size + limit.slack // limit.samples_per_insert + 1
    if size > reach:
        warn(
            f"wait_for({size}) may never return: under {limit}, adding stops at {reach:.0f} steps "
            "until somebody samples. Raise min_size to the size that you wait for."
        )
