"""A RateLimit over all shards. One apiece would stall the writers of a shard seldom drawn."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from ..._base import waits
from ..._base.waits import RateLimit
from ._connection import Connection, why_few
from ._messages import Status

_T = TypeVar("_T")
POLL_SECONDS = 0.02  # each poll is a call to every shard


def _credit(limit: RateLimit, shards: Iterable[Status]) -> float | None:
    """The samples that adds have earned and nobody has drawn, or None below `min_size`."""
    size = added = sampled = 0
    for shard in shards:
        size, added, sampled = size + shard.size, added + shard.added, sampled + shard.sampled
    if size < limit.min_size:
        return None
    return (added - limit.min_size) * limit.samples_per_insert - sampled


def may_sample(limit: RateLimit, shards: Iterable[Status]) -> bool:
    credit = _credit(limit, shards)
    return credit is not None and credit >= -limit.slack


def wait_to_add(connection: Connection) -> None:
    limit = connection.plan.rate_limit
    assert limit

    def attempt() -> None:
        census = connection.census()
        credit = _credit(limit, census.values())
        if credit is not None and credit > limit.slack:
            raise BlockingIOError(why_few(census))

    in_turn(limit, True, attempt)


def in_turn(limit: RateLimit, adding: bool, attempt: Callable[[], _T]) -> _T:
    """Repeat a call while it raises BlockingIOError, whose message a timeout passes on."""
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
        return waits.in_turn(limit, adding, poll)
    except TimeoutError as error:
        if not advice:  # it was a shard that took too long
            raise
        raise TimeoutError(f"{error}. {advice}") from None
