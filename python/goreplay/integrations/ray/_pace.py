"""A RateLimit over all shards. One apiece would stall the writers of a shard seldom drawn."""

import time
from collections.abc import Iterable

from ... import _waits
from ..._waits import RateLimit
from ._link import Link
from ._messages import Status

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


def wait_to_add(link: Link) -> None:
    limit = link.plan.rate_limit
    assert limit

    def attempt() -> None:
        credit = _credit(limit, link.census().values())
        if credit is not None and credit > limit.slack:
            time.sleep(POLL_SECONDS)
            raise BlockingIOError

    _waits.in_turn(limit, True, attempt)
