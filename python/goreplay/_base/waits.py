"""Waiting for other threads and processes. It polls: a peer that dies owes nobody a wake-up."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from . import checks
from .warnings import warn

_T = TypeVar("_T")
_FIRST_NAP, _LONGEST_NAP = 50e-6, 5e-3


@dataclass(frozen=True)
class RateLimit:
    """Holds sampling to `samples_per_insert` times the adds, by making the faster side wait.

    Nothing is sampled until `min_size` steps are stored. A call waits while its side is more than
    `slack` samples ahead, and raises TimeoutError after `timeout` seconds of that.
    """

    samples_per_insert: float
    min_size: int = 1
    slack: float = 1000.0
    timeout: float | None = None

    def __post_init__(self) -> None:
        checked = {
            "samples_per_insert": checks.real(
                "samples_per_insert", self.samples_per_insert, 1e-9, 1e9
            ),
            "min_size": checks.count("min_size", self.min_size, checks.MAX_CAPACITY),
            "slack": checks.real("slack", self.slack, 0),
            "timeout": seconds(self.timeout),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _spec(self) -> dict[str, Any]:
        """replay.Pace, in Go."""
        return {name: value for name, value in vars(self).items() if name != "timeout"}


def seconds(timeout: Any) -> float | None:
    return None if timeout is None or timeout == math.inf else checks.real("timeout", timeout, 0)


def naps(timeout: float | None) -> Iterator[None]:
    """Yield at once, and then after each of some ever longer sleeps, until the time is up."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    for count in itertools.count():
        yield
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(_FIRST_NAP * (1 + count), _LONGEST_NAP, left))


def check_reach(limit: RateLimit, size: int) -> None:
    """A learner that waits for more steps than adders may store before it samples would hang."""
    reach = limit.min_size + limit.slack // limit.samples_per_insert + 1
    if size > reach:
        warn(
            f"wait_for({size}) may never return: under {limit}, adding stops at {reach:.0f} steps "
            "until somebody samples. Raise min_size to the size that you wait for."
        )


def in_turn(limit: RateLimit | None, adding: bool, attempt: Callable[[], _T]) -> _T:
    """Repeat a call that the engine has held back. Hold no lock."""
    assert limit
    for _ in naps(limit.timeout):
        try:
            return attempt()
        except BlockingIOError:
            continue
    waiter, awaited = ("adding", "samples") if adding else ("sampling", "steps")
    raise TimeoutError(f"{waiter} waited {limit.timeout:g} s for more {awaited}, under {limit}")
