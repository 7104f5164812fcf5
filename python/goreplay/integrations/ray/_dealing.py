"""Deals stored steps out to shards, for `extend_from` and for a `load` whose files do not fit them.

The steps are laid end to end, episode by episode, and each shard takes a stretch of them.
"""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._checkpoint import storing, typed_json
from ..._steps import copying
from ..._steps.table import StepTable
from ._messages import Status
from ._plan import Plan

_PIECE_BYTES = 256 << 20  # about the most that is copied and sent at once


class Deal:
    def __init__(self, plan: Plan, total: int, census: Sequence[Status] = ()) -> None:
        """`total` counts the steps of all the tables. Without a census, the shards are empty."""
        self._total, self._kept = max(total, 1), min(max(total, 1), plan.capacity)
        # An episode over several stretches goes to the last, which is the least used shard.
        used = [x.added - x.cleared[0] for x in census] or [0] * plan.shards
        order = sorted(range(plan.shards), key=lambda shard: -used[shard])
        self._places: list[int] = np.argsort(order).tolist()
        rooms = np.array([*map(plan.capacity_of, order)])
        free = rooms - ([census[shard].rows for shard in order] if census else 0)
        # The free room is used up before any step is overwritten.
        over = max(self._kept - int(free.sum()), 0)
        shares = divided(self._kept - over, free) + divided(over, rooms - free)
        self._edges = [0, *np.cumsum(shares).tolist()]
        self._slack = int(((free if free.any() else rooms) - shares)[shares > 0].min().clip(0))
        self._edges[-1] = plan.capacity  # the tables may have grown since they were counted

    def _stretch(self, offset: int, size: int) -> tuple[int, int]:
        """Where a table's steps lie among those that are kept. `offset` counts those before it."""
        return offset * self._kept // self._total, (offset + size) * self._kept // self._total

    def concerns(self, shard: int, offset: int, size: int) -> bool:
        start, stop = self._stretch(offset, size)
        place = self._places[shard]
        return start < stop and start <= self._edges[place + 1] and self._edges[place] < stop

    def shares(self, table: StepTable, offset: int) -> list[tuple[Array, Array]]:
        """For each shard, its ids of a table and where their episodes end among them.

        If not all steps fit, each table gives up its oldest. An episode is cut in two only if a
        shard could not otherwise hold its share.
        """
        ids, ends = table.group_episodes()
        start, stop = self._stretch(offset, len(ids))
        kept = np.ones(len(ids), bool)
        kept[np.argsort(ids, kind="stable")[: max(len(ids) - (stop - start), 0)]] = False
        ids, ends = ids[kept], np.concatenate([[0], np.cumsum(kept)[ends - 1]])
        cuts = np.clip(np.subtract(self._edges, start), 0, len(ids))
        whole = ends[np.searchsorted(ends, cuts, "right") - 1]
        cuts = np.where(cuts - whole <= self._slack, whole, cuts)
        stretches = (cuts[place : place + 2] for place in self._places)
        return [(ids[a:b], ends[(a < ends) & (ends < b)] - a) for a, b in stretches]


def divided(count: int, parts: Array) -> Array:
    """Whole numbers that add up to `count`, in the proportions of `parts`."""
    whole = max(int(parts.sum()), 1)
    return np.diff([0, *(x * count // whole for x in itertools.accumulate(parts.tolist()))])


def is_needed(plan: Plan, files: list[str], capacity: int) -> bool:
    """Whether to deal a checkpoint of this capacity, or else give each shard its own file."""
    if len(files) != plan.shards:
        return True
    if plan.capacity >= capacity:
        return False
    spare = [plan.capacity_of(shard) - counts(file)[0] for shard, file in enumerate(files)]
    return min(spare) < 0 < max(spare)


def portions(ids: Array, ends: Array, step_bytes: float) -> Iterator[Array]:
    """Cut ids where episodes end, into sorted portions that are small enough to send."""
    most, ends = math.ceil(_PIECE_BYTES / max(step_bytes, 1)), np.append(ends, len(ids))
    cuts = np.unique(ends[np.searchsorted(ends, np.arange(most, len(ids), most))])
    return (np.sort(portion) for portion in np.split(ids, cuts) if len(portion))


def piece(table: StepTable, ids: Array) -> StepTable:
    """A small copy of those of these steps that are still stored."""
    unset: dict[str, Any] = dict.fromkeys(["device", "conversion", "rate_limit"])
    copy = StepTable(dataclasses.replace(table.settings, capacity=len(ids), compress=True, **unset))
    copy.growth.stop()
    copying.extend(copy, table, ids)
    return copy


def counts(path: str) -> tuple[int, int, dict[str, Any]]:
    """The steps that a shard's checkpoint holds and has had, and its ledger, from the header."""
    with open(path, "rb") as file:
        header = file.read(min(int.from_bytes(file.read(8), "little"), os.path.getsize(path)))
    with storing.as_damage():
        metadata = json.loads(header)["__metadata__"]
        content = json.loads(metadata["content"])
        cursor = content.get("cursor") or {"size": 0, "added": 0}
        ledger = typed_json.loads(metadata["description"])["attributes"]["ledger"]
        return cursor["size"] - content.get("replay", {}).get("removed", 0), cursor["added"], ledger
