"""One RateLimit over all shards together.

A separate limit in each shard would stall the writers of a shard that is seldom drawn from.
"""

import math
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from ..._steps import pacing
from ...rate_limit import RateLimit
from ._connection import Connection, why_few
from ._messages import Status

_T = TypeVar("_T")
POLL_SECONDS = 0.02  # each poll is a call to every shard


def totals(shards: Collection[Status]) -> tuple[int, int, int]:
    """How many steps are stored, and how many have been added and sampled since any `clear`."""
    added = sum(shard.added - shard.cleared[0] for shard in shards)
    sampled = sum(shard.sampled - shard.cleared[1] for shard in shards)
    return sum(shard.size for shard in shards), added, sampled


def held_back(limit: RateLimit, adding: bool, shards: Collection[Status], but: int = 0) -> bool:
    """Whether adding, or else sampling, must wait, `but` for so many of the latest samples."""
    size, added, sampled = totals(shards)
    return pacing.held_back(limit, adding, size, added, sampled + _waived(shards) - but)


def _waived(shards: Collection[Status]) -> int:
    return max((shard.waived for shard in shards), default=0)


def starved(connection: Connection, census: dict[int, Status]) -> BlockingIOError:
    """For a draw that must wait for steps under `max_draws`. It lets the writers go on."""
    limit = connection.plan.rate_limit
    assert limit
    if held_back(limit, True, census.values()):
        _, added, sampled = totals(census.values())
        unused = math.ceil((added - limit.min_size) * limit.samples_per_insert) - sampled
        connection.ask("waive", dict.fromkeys(census, (unused,)))
    return BlockingIOError(why_few(census))


def wait_to_add(connection: Connection) -> None:
    limit = connection.plan.rate_limit
    assert limit

    def attempt() -> None:
        census = connection.census()
        if held_back(limit, True, census.values()):
            raise BlockingIOError(why_few(census))

    in_turn(connection, True, attempt)


def in_turn(connection: Connection, adding: bool, attempt: Callable[[], _T]) -> _T:
    """Repeat a call while it raises BlockingIOError. A timeout includes that error's message.

    The rate limit has a timeout of its own, so the buffer's starts anew with each attempt.
    """
    advice = ""

    def poll() -> _T:
        nonlocal advice
        if advice:
            connection.begin()
        advice = ""
        try:
            return attempt()
        except BlockingIOError as error:
            advice = str(error)
            time.sleep(POLL_SECONDS)
            raise

    try:
        # Any task may have a handle, so somebody could always end the wait.
        return pacing.in_turn(connection.plan.rate_limit, adding, poll, lambda: True)
    except TimeoutError as error:
        if not advice:  # this timeout is a shard's, not the rate limit's
            raise
        raise TimeoutError(f"{error}. {advice}") from None
