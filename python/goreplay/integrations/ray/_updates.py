"""Sends updates to the shards. In a learner's loop, priorities travel with the next draw."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.types import Array
from . import _ids
from ._connection import HOLD_SECONDS, Calls, Connection
from ._sampler import Draw, Sampler


class Updates:
    def __init__(self, connection: Connection, sampler: Sampler, may_hold: bool) -> None:
        self._connection, self._sampler, self._may_hold = connection, sampler, may_hold
        self._updated_at = self._hold_until = -math.inf
        self._writes = 0  # the writer's count of calls, at the last draw
        self._drawn = np.empty(0, np.int64), np.empty(0)  # its ids, and their priorities

    def after_draw(self, draw: Draw, writes: int) -> None:
        # Only a loop is sure to draw again soon, so the first update is never held.
        now = time.monotonic()
        loops = self._may_hold and now - self._updated_at < HOLD_SECONDS
        self._hold_until = now + HOLD_SECONDS if loops else -math.inf
        self._writes, self._drawn = writes, (draw.ids, draw.priorities)

    def priorities(self, ids: Array, errors: Array, writes: int) -> int:
        connection, settings = self._connection, self._connection.plan.settings
        ids, errors = ids[ids >= 0], errors[ids >= 0]
        # This raises, so that no shard takes its share of an update that another would refuse.
        priorities = settings.priorities("errors", errors)
        places = _ids.by_shard(ids, connection.plan.shards).items()
        calls = {shard: (ids[rows].tobytes(), errors[rows].tobytes()) for shard, rows in places}
        self._updated_at = time.monotonic()
        if settings.prioritized:
            self._expect(ids, priorities)
        if self._updated_at < self._hold_until and writes == self._writes:
            ages, sizes = ages_of(connection, ids)
            if (ages >= 0).all():
                if not settings.prioritized:
                    return 0
                connection.hold("update_priorities", calls)
                return int((ages < sizes).sum())
        return self._apply("update_priorities", calls)

    def _expect(self, ids: Array, priorities: Array) -> None:
        """Tell the sampler how the masses will change, as far as the last draw shows."""
        drawn, first = np.unique(self._drawn[0], return_index=True)
        if len(drawn):
            old, at = self._drawn[1][first], np.searchsorted(drawn, ids) % len(drawn)
            new, known = old.copy(), drawn[at] == ids
            new[at[known]] = priorities[known]
            self._drawn = drawn, new
            self._sampler.expect(drawn, new - old)

    def remove(self, ids: Array) -> int:
        """Every shard hears of it, so that any reply tells others to drop prefetched batches."""
        connection, places = self._connection, _ids.by_shard(ids, self._connection.plan.shards)
        self._hold_until = -math.inf  # a held update would count the removed steps as applied
        calls = {shard: (ids[places.get(shard, slice(0))],) for shard in connection.everyone}
        if (ages_of(connection, ids[ids >= 0])[0] < 0).any():
            # This raises, so that no shard takes its share of ids that another would refuse.
            connection.insist("priorities", {shard: calls[shard] for shard in places})
        replies = connection.ask("remove", calls)
        if down := {shard: calls[shard] for shard in places if shard not in replies}:
            replies |= connection.insist("remove", down)
        return sum(reply.value for reply in replies.values())

    def send(self, method: str, ids: Array, share: Callable[[Array], tuple[Any, ...]]) -> int:
        """Send each shard its ids, and its `share` of the other arguments."""
        places = _ids.by_shard(ids, self._connection.plan.shards).items()
        calls = {shard: (ids[rows], *share(rows)) for shard, rows in places}
        return self._apply(method, calls)

    def _apply(self, method: str, calls: Calls) -> int:
        """A shard that is down may only be cut off, so its share is kept for later."""
        replies = self._connection.ask(method, calls)
        if missed := {shard: args for shard, args in calls.items() if shard not in replies}:
            # The caller may reuse its arrays.
            self._connection.hold(method, copy.deepcopy(missed))
        return sum(reply.value for reply in replies.values())


def ages_of(connection: Connection, ids: Array) -> tuple[Array, Array]:
    """As last heard: how many steps each id's shard has had after it, and how many rows it has.

    An age is negative if the shard is down, has restarted, or had not given out the id.
    """
    shards, figures = connection.plan.shards, np.zeros((connection.plan.shards, 3), np.int64)
    for shard, status in connection.heard.copy().items():
        figures[shard] = status.epoch, status.added, status.rows
    epochs, added, sizes = figures[_ids.shards_of(ids, shards)].T
    local = _ids.decode(ids, shards, epochs)
    return np.where(local < 0, -1, added - 1 - local), sizes
