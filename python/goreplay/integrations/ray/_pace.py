"""One RateLimit over all shards together.

A separate limit in each shard would stall the writers of a shard that is seldom drawn from.
"""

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
    """How many steps are stored, and how many have been added and sampled."""
    added, sampled = sum(shard.added for shard in shards), sum(shard.sampled for shard in shards)
    return sum(shard.size for shard in shards), added, sampled


def held_back(limit: RateLimit, adding: bool, shards: Collection[Status]) -> bool:
    """Whether adding, or else sampling, must wait."""
    return pacing.held_back(limit, adding, *totals(shards))


def wait_to_add(connection: Connection) -> None:
    limit = connection.plan.rate_limit
    assert limit

    def attempt() -> None:
        census = connection.census()
        if held_back(limit, True, census.values()):
            raise BlockingIOError(why_few(census))

    in_turn(limit, True, attempt)


def in_turn(limit: RateLimit, adding: bool, attempt: Callable[[], _T]) -> _T:
    """Repeat a call while it raises BlockingIOError. A timeout includes that error's message."""
    advice = ""

    def poll() -> _T:
        nonlocal advice
        advice = ""
        try:
            return attempt()
        except BlockingIOError as error:
            advice = str(error)
            time.sleep(POLL_SECONDS)
            raise

    try:
        return pacing.in_turn(limit, adding, poll, lambda: True)  # any task may have a handle
    except TimeoutError as error:
        if not advice:  # this timeout is a shard's, not the rate limit's
            raise
        raise TimeoutError(f"{error}. {advice}") from None
