"""Draws from all shards under `max_draws`, as Go's `drawLimited` does from one buffer.

Each round has the shards count a draw for each open place of a batch. A place whose step has none
left stays open. Once all are filled, one more call reads the steps. A draw that fails on the way
takes back what it has counted.
"""

import numpy as np

from ..._base import waits
from ..._base.types import Array
from ...samplers import Prioritized
from . import _ids, _pace
from ._messages import Status
from ._sampler import Draw, Request, Sampler, runs_of
from ._shares import Share


class LimitedSampler(Sampler):
    def draw(self, request: Request, times: int = 1, ahead: bool = False) -> list[Draw]:
        connection = self._connection
        for _ in waits.naps(connection.left()):
            rounds: list[Draw] = []
            try:
                if draw := self._try(self._dated(request), rounds):
                    rounds.clear()
                    return [draw]
            finally:
                if rounds:
                    self.take_back(np.concatenate([x.ids for x in rounds]), request.among.episodes)
                    connection.send_held()  # others may be waiting for these steps
        raise connection.timed_out("a sample: the shards with steps are down")

    def _try(self, request: Request, rounds: list[Draw]) -> Draw | None:
        """None if a shard is down, or a step has gone. `rounds` gets all that has been counted."""
        weights = []
        for _ in range(request.batches):
            first, left = len(rounds), request.count
            while left:
                masses = self._survey(request, begun=bool(rounds))
                part = Request(left, request.among, newest=request.newest)
                if masses is None or not (found := self._attempt(part, 1, masses, None, False)):
                    return None
                ids, priorities, shown, _ = found[0]
                kept = ids >= 0
                rounds.append(Draw(ids[kept], priorities[kept], shown[kept], []))
                left -= int(kept.sum())
            weights.append(self._reweighed(rounds[first:]))
        ids, priorities = map(np.concatenate, zip(*(x[:2] for x in rounds), strict=True))
        shares = self._read(request, ids) if request.query else []
        return None if shares is None else Draw(ids, priorities, np.concatenate(weights), shares)

    def _lack(self, request: Request, census: dict[int, Status], found: int) -> Exception:
        plan, among, places = self._plan, request.among, request.count * request.batches
        room, most = min(plan.capacity, among.newest or plan.capacity), plan.settings.max_draws or 0
        if plan.rate_limit and places <= room * most and self._needed(request) <= room:
            return _pace.starved(self._connection, self._connection.census())
        if not any(x.rows for x in census.values()):
            return super()._lack(request, census, found)
        what = f"{places} {'full sequences' if among.length else 'steps'}: too few of the steps"
        if among.episodes:
            what = f"{places} episodes: only {found} are finished and stored whole, and"
        return ValueError(f"cannot sample {what} have draws left under max_draws={most}")

    def _reweighed(self, rounds: list[Draw]) -> Array:
        """The weights of one batch."""
        priorities = np.concatenate([x.priorities for x in rounds])
        if not isinstance(self._sampler, Prioritized):
            return np.ones(len(priorities))
        least = priorities.min()
        if self._sampler.normalize == "buffer":  # the first round's weights tell the buffer's
            least = min(least, rounds[0].weights[0] * rounds[0].priorities[0])
        weights: Array = least / priorities
        return weights

    def _read(self, request: Request, ids: Array) -> list[tuple[Array, Share]] | None:
        labels, seed = 2 * _ids.shards_of(ids, self._plan.shards), int(self.random.integers(2**62))
        if request.hindsight:
            labels += np.concatenate([self._relabelled(request) for _ in range(request.batches)])
        runs = runs_of(labels, 1)
        calls = {
            shard: (
                ids[np.concatenate([places for places, _ in each])],
                request.query,
                request.hindsight,
                [(len(places), relabelled) for places, relabelled in each],
                seed,
                request.among.length > 0,
            )
            for shard, each in runs.items()
        }
        replies = self._connection.ask("read_drawn", calls)
        if not all(shard in replies and replies[shard].value for shard in runs):
            return None
        return [
            (places, Share(*share))
            for shard, each in runs.items()
            for (places, _), share in zip(each, replies[shard].value, strict=True)
        ]
