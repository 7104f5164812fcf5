"""The waits for steps, and for a RateLimit. Go raises BlockingIOError to say who must wait."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .._base import waits
from .._base.deadlocks import Wait
from .._native import replay
from ..rate_limit import RateLimit

if TYPE_CHECKING:
    from .table import StepTable

_T = TypeVar("_T")

# A process that could sample cannot be told from one that only adds. So it gets this long to start.
FIRST_SAMPLE_SECONDS = 60.0
_NOBODY = "no other thread or process is left that could"
_IF_WRONG = "If they come from a signal handler or from C code, set a timeout"


def in_turn(
    limit: RateLimit | None, adding: bool, attempt: Callable[[], _T], has_peers: Callable[[], bool]
) -> _T:
    """Repeat a call for as long as the limit holds it back, unless that is too long or for ever."""
    assert limit
    waiter, awaited = ("adding", "samples") if adding else ("sampling", "steps")
    wait = Wait(has_peers) if limit.timeout is None else None
    for _ in waits.naps(limit.timeout):
        try:
            return attempt()
        except BlockingIOError:
            pass
        if wait and wait.is_hopeless():
            raise RuntimeError(
                f"{waiter} would wait for ever for more {awaited}, under {limit}: {_NOBODY} "
                f"{'sample' if adding else 'add'}. Start one first, or do without the limit: "
                f"`ReplayBuffer.load(path, rate_limit=None)` drops a checkpoint's. {_IF_WRONG}"
            )
    raise TimeoutError(f"{waiter} waited {limit.timeout:g} s for more {awaited}, under {limit}")


def held_back(limit: RateLimit, adding: bool, size: int, added: int, sampled: int) -> bool:
    """Whether adding, or else sampling, must wait when several buffers' counts add up to these."""
    return replay.held_back(limit._spec(), adding, size, added, sampled)


class Warmup:
    """Watches a `wait_for` that asks for more steps than can be added before the first sample."""

    def __init__(self, limit: RateLimit | None, size: int, timeout: float | None) -> None:
        self._limit, self._size, self._is_endless = limit, size, timeout is None
        self._stored, self._since = -1, 0.0
        self.advice = ""  # for the message, once adding has stopped

    def check(self, stored: int, sampled: int) -> None:
        """Call this with the buffer's counts after each poll that has failed."""
        if stored != self._stored:
            self._stored, self._since = stored, time.monotonic()
        self.advice = ""
        if sampled or not self._limit or not held_back(self._limit, True, stored, stored, 0):
            return
        self.advice = (
            f" Under {self._limit}, adding has stopped at {stored} steps until somebody samples. "
            "Raise min_size to the size that you wait for."
        )
        if self._is_endless and time.monotonic() - self._since >= FIRST_SAMPLE_SECONDS:
            raise RuntimeError(
                f"wait_for({self._size}) gives up.{self.advice} If another process is to take the "
                "first sample, set a timeout"
            )


def wait_for(table: "StepTable", size: int, timeout: float | None) -> None:
    limit = table.settings.rate_limit
    warmup, engine, before = Warmup(limit, size, timeout), table.engine, -1
    hint = "" if engine.shared else " Other processes can add only with shared=True."
    for _ in waits.naps(timeout):
        if (stored := table.size()) >= size:
            return
        if limit:
            warmup.check(stored, table.state().sampled)
        if timeout is None:
            if stored != before:  # so somebody is adding, whether or not we can see who
                wait, before = Wait(engine.has_peers), stored
            if wait.is_hopeless():
                raise RuntimeError(
                    f"wait_for({size}) would wait for ever: the buffer has {stored} steps, and "
                    f"{_NOBODY} add more.{warmup.advice or hint} {_IF_WRONG}"
                )
    raise TimeoutError(
        f"the buffer has {stored} of {size} steps after {timeout:g} s.{warmup.advice or hint}"
    )
