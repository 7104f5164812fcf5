"""Draws steps from all shards as if they were one buffer, with one call to each.

A draw lays the shards' masses (their total priorities) end to end, and has each find the random
points that fall on it. Asking for the masses first would take a second call. So a draw goes by
those of the last replies, corrected for this process's updates, and each reply says what the mass
really was. If the guess was too far off, the steps are thrown away and the points are used again.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..._base import waits
from ..._base.checks import MAX_CAPACITY
from ..._base.types import Array
from ..._native.replay import Among, Query
from ..._schema.arrays import FLOAT64
from ...hindsight import Hindsight
from ...samplers import Prioritized
from . import _arrivals, _ids, _pace
from ._connection import Connection, why_few
from ._messages import Found, Status
from ._shares import Share

# How far the guess of a shard's part of the total mass may be off, relative to that part.
# A seed must repeat its draws whatever other processes have added, so it allows only for rounding.
# A prefetched batch is out of date anyway, and more updates fall between its guess and its reply.
_TOLERANCE, _ROUNDING, _AHEAD = 0.01, 1e-12, 0.05


class Request(NamedTuple):
    count: int  # type: ignore[assignment]
    among: Among
    query: Query | None = None  # how to read the steps by their ids, if they are to be read
    batches: int = 1
    hindsight: Hindsight | None = None  # as a shard gets it, with the ratio 1
    ratio: float = 0.0
    newest: tuple[int, ...] = ()  # how many of `among.newest` each shard has, once that is known


class Draw(NamedTuple):
    """The answer to one request. Its rows count along all `batches`."""

    ids: Array
    priorities: Array  # or the lengths of episodes
    weights: Array  # for a beta of 1
    shares: list[tuple[Array, Share]]


class Sampler:
    def __init__(self, connection: Connection, creator: bool) -> None:
        self._connection, self._creator, self._plan = connection, creator, connection.plan
        self._sampler = connection.plan.settings.sampler
        self._among, self._masses = Among(), np.zeros(self._plan.shards)
        # For each call that is on its way, how later updates will change the masses that it brings.
        self._shifts: dict[object, Array] = {}
        self._row_bytes = 0.0  # in the last replies
        self._guesses = False  # whether the masses have lately been as expected

    @functools.cached_property
    def random(self) -> np.random.Generator:
        number = 0 if self._creator else 1 + self._connection.kv_store.take_number("samplers")
        return np.random.default_rng([number, self._plan.seed])

    def expect(self, ids: Array, changes: Array) -> None:
        """The priorities of these steps are about to change by so much."""
        shards = self._plan.shards
        shift = np.bincount(_ids.shards_of(ids, shards), changes, shards)
        for masses in (self._masses, *self._shifts.copy().values()):
            masses += shift

    def draw(self, request: Request, times: int = 1, ahead: bool = False) -> list[Draw]:
        """Raises BlockingIOError if the rate limit holds it back."""
        connection, plan = self._connection, self._plan
        tolerance = _ROUNDING if plan.seeded and self._creator else _TOLERANCE
        if ahead or plan.prefetch:
            tolerance = _AHEAD
        request = self._dated(request)
        guess = np.maximum(self._masses, 0)
        known = (
            self._among == request.among and guess.sum() >= self._needed(request) and guess.any()
        )
        may_guess = known and self._guesses and not self._held_back(connection.heard.copy())
        if may_guess and (draws := self._attempt(request, times, guess, tolerance, True)):
            return draws
        for _ in waits.naps(connection.left()):
            masses = self._survey(request)
            self._guesses = not known or _alike(guess, masses, tolerance, self._needed(request))
            if masses is not None and (draws := self._attempt(request, times, masses, None, ahead)):
                return draws
            request = self._dated(request)
        raise connection.timed_out("a sample: the shards with steps are down")

    def _dated(self, request: Request) -> Request:
        """Find out which shards have the newest steps, if only those are wanted."""
        if not (newest := request.among.newest):
            return request
        calls = dict.fromkeys(self._connection.everyone, (newest,))
        found = {x: reply.value for x, reply in self._connection.ask("arrivals", calls).items()}
        counts = _arrivals.divide(newest, found, self._plan.shards)
        return request._replace(newest=tuple(counts.tolist()))

    def take_back(self, ids: Array, episodes: bool) -> None:
        """These steps or episodes were drawn, and nobody will get them."""
        places = _ids.by_shard(ids, self._plan.shards).items()
        self._connection.hold("take_back", {x: (ids[rows], episodes) for x, rows in places})

    def _held_back(self, census: dict[int, Status], but: int = 0) -> bool:
        limit = self._plan.rate_limit
        return limit is not None and _pace.held_back(limit, False, census.values(), but)

    def _needed(self, request: Request) -> int:
        """How many different steps a batch needs, or 0 if one may come twice."""
        return request.count * (
            request.among.episodes or not getattr(self._sampler, "replace", True)
        )

    def _ask(
        self, request: Request, calls: dict[int, tuple[Any, ...]]
    ) -> tuple[dict[int, Status], dict[int, Found], Array]:
        """Call every shard. Return the statuses and finds of those that are up, and all masses."""
        nothing: tuple[Any, ...] = (b"", None, None, [])
        among = request.among
        each = [among._replace(newest=x or -1) for x in request.newest]
        everyone = {
            x: (each[x] if each else among, *calls.get(x, nothing))
            for x in self._connection.everyone
        }
        rows = {shard: len(call[0]) // FLOAT64.itemsize for shard, call in calls.items()}
        shift = self._shifts[key := object()] = np.zeros(self._plan.shards)
        try:
            replies = self._connection.ask(
                "draw", everyone, {x: n * self._row_bytes for x, n in rows.items()}
            )
        finally:
            del self._shifts[key]
        if calls:
            self._row_bytes = sum(x.size for x in replies.values()) / sum(rows.values())
        found = {shard: Found(*reply.value) for shard, reply in replies.items()}
        masses = np.zeros(self._plan.shards)
        masses[[*found]] = [x.mass for x in found.values()]
        self._among, self._masses = among, masses + shift
        return self._connection.census(replies), found, masses

    def _survey(self, request: Request, begun: bool = False) -> Array | None:
        """The masses, or None if a draw needs a shard that is down. Raises if none is possible.

        A draw that has `begun` has passed the rate limit.
        """
        census, _, masses = self._ask(request, {})
        if not begun and self._held_back(census):
            self._guesses = False
            raise BlockingIOError(why_few(census))
        enough = masses.any() and masses.sum() >= self._needed(request)
        if (most := self._plan.settings.max_draws) and not begun:  # it would count draws in vain
            enough &= most * sum(x.size for x in census.values()) >= request.count * request.batches
        if enough:
            return masses
        if len(census) < self._plan.shards:
            return None
        raise self._lack(request, census, int(masses.sum()))

    def _lack(self, request: Request, census: dict[int, Status], found: int) -> Exception:
        """What to raise if only so many steps are fit for a draw, which needs more."""
        size = sum(status.size for status in census.values())
        return ValueError(_shortage(request, size, found, self._plan.settings.prioritized))

    def _attempt(
        self, request: Request, times: int, masses: Array, tolerance: float | None, paced: bool
    ) -> list[Draw]:
        """Draws by these masses, or none if that fails. With a `tolerance` they are a guess.

        `paced` checks the rate limit again by the replies, since other draws may have come first.
        """
        generator, rows = self.random.bit_generator, request.batches * request.count
        # A rate limit must allow each batch, with those before it counted as drawn.
        while times > 1 and self._held_back(self._connection.heard.copy(), -(times - 1) * rows):
            times -= 1
        before, needed = generator.state, self._needed(request)
        points = np.concatenate(
            [self._points(request, masses) for _ in range(times * request.batches)]
        )
        owners, fractions = _locate(points, masses)
        # A shard makes a run of rows for each time, and under hindsight another of relabelled ones.
        labels = 2 * (owners * times + np.arange(len(points)) // rows)
        if request.hindsight:
            labels += np.concatenate(
                [self._relabelled(request) for _ in range(times * request.batches)]
            )
        # The shards' own random numbers come from a point, so that a seed repeats them too.
        seed = int(points[0] * 2**62)
        after = generator.state
        runs = runs_of(labels, times)
        taken = {
            x: np.concatenate([places for places, _ in each]) if len(each) > 1 else each[0][0]
            for x, each in runs.items()
        }
        calls = {
            x: (
                fractions[taken[x]].tobytes(),
                request.query,
                request.hindsight,
                [(len(p), r) for p, r in each],
                seed,
                (masses[x], taken[x] // request.count) if needed else None,
            )
            for x, each in runs.items()
        }
        census, found, now = self._ask(request, calls)
        drawn = [found[shard].ids for shard in runs if now[shard]]
        good = len(drawn) == len(runs)
        if good and tolerance is not None:
            good = _alike(masses, now, tolerance, needed)
        good = good and not (paced and self._held_back(census, rows))
        if good:
            order = np.concatenate([*taken.values()])
            ids, priorities = np.empty(len(order), np.int64), np.empty(len(order))
            ids[order] = np.frombuffer(b"".join(drawn), np.int64)
            priorities[order] = np.frombuffer(b"".join(found[x].priorities for x in runs))
            # A shard that has shrunk meanwhile may have had too few steps.
            batches = ids.reshape(-1, request.count)
            good = not needed or bool(np.diff(np.sort(batches)).all() and ids.min() >= 0)
        if not good:
            self.take_back(np.frombuffer(b"".join(drawn), np.int64), request.among.episodes)
            if tolerance is not None and generator.state == after:  # no other thread has drawn
                generator.state = before
            return []
        weights = self._weights(priorities.reshape(-1, request.count), owners, masses, found)
        columns = (x.reshape(times, rows) for x in (ids, priorities, weights))
        draws = [Draw(a, b, c, []) for a, b, c in zip(*columns, strict=True)]
        for shard, each in runs.items():
            for (places, _), share in zip(each, found[shard].shares, strict=False):
                turn = places.item(0) // rows
                draws[turn].shares.append((places % rows if turn else places, Share(*share)))
        return draws

    def _points(self, request: Request, masses: Array) -> Array:
        """Those of one batch, in [0, 1)."""
        random, count = self.random, request.count
        if self._needed(request):  # each step then has the mass 1
            total = round(masses.sum())
            ranks: Array = random.choice(total, count, replace=False) + random.random()
            return np.asarray(ranks / total)
        points: Array = random.random(count)
        if isinstance(self._sampler, Prioritized) and self._sampler.stratified:
            points = (random.permutation(count) + points) / count
        return points

    def _relabelled(self, request: Request) -> Array:
        """Flags for one batch's rows. Their number is rounded up or down by chance, as in Go."""
        wanted = math.floor(request.ratio * request.count + self.random.random())
        return self.random.permutation(request.count) < wanted

    def _weights(
        self, priorities: Array, owners: Array, masses: Array, found: dict[int, Found]
    ) -> Array:
        """`priorities` has a row for each batch."""
        if not isinstance(self._sampler, Prioritized):
            return np.ones(priorities.shape)
        # A shard's share of the batch came from `masses`, and adds or updates may have changed its
        # mass since. Scaling its priorities makes the weights follow each step's real chance.
        scales, least = np.zeros(len(masses)), math.inf
        for shard, x in found.items():
            if x.mass and masses[shard]:
                scales[shard] = scale = masses[shard] / x.mass
                least = min(least, x.least * scale)
        chances = priorities * scales[owners].reshape(priorities.shape)
        by_buffer = self._sampler.normalize == "buffer"
        weights: Array = (least if by_buffer else chances.min(axis=1, keepdims=True)) / chances
        return weights


def runs_of(labels: Array, times: int) -> dict[int, list[tuple[Array, bool]]]:
    """By shard, the places of each run of rows, and whether those are relabelled.

    A row's label is `2 * (shard * times + its time)`, and 1 more if it is relabelled.
    """
    runs: dict[int, list[tuple[Array, bool]]] = {}
    for label, places in _ids.groups(labels):
        runs.setdefault(label // (2 * times), []).append((places, label % 2 == 1))
    return runs


def _alike(guess: Array, masses: Array | None, tolerance: float, counts: int) -> bool:
    if masses is None or not masses.any():
        return False
    if counts:  # how a batch without replacement divides depends on more than the proportions
        return bool((abs(guess - masses) <= tolerance * masses).all())
    parts = masses / masses.sum()
    return bool((abs(guess / guess.sum() - parts) <= tolerance * parts).all())


def _locate(points: Array, masses: Array) -> tuple[Array, Array]:
    """Lay the masses end to end over [0, 1): which one each point is in, and how far along it."""
    edges = np.concatenate([[0], np.cumsum(masses)])
    targets = np.minimum(points * edges[-1], math.nextafter(edges[-1], 0))
    owners = np.searchsorted(edges, targets, side="right") - 1
    return owners, (targets - edges[owners]) / masses[owners]


def _shortage(request: Request, size: int, found: int, prioritized: bool) -> str:
    """Why nothing can be drawn from `size` steps, of which so many were `found` fit."""
    count, among = request.count, request.among
    steps = f"{among.newest} newest steps" if among.newest else f"{size} stored steps"
    if not size:
        return "cannot sample from an empty buffer: have the writers flushed?"
    if among.episodes:
        short = f" among the {steps}" * bool(among.newest)
        short += ", and no longer than max_length" * (among.length < MAX_CAPACITY)
        return f"cannot sample {count} episodes: only {found} are finished and stored whole{short}"
    if found:
        kind = "full sequences" if among.length else "steps"
        return f"cannot sample {count} of {found} {kind} without replacement"
    if not among.length and not prioritized:
        return f"cannot sample: the {steps} have all been removed"
    if not among.length:
        return f"cannot sample: none of the {steps} has a priority above 0"
    return (
        f"cannot sample full sequences: among the {steps}, no "
        f"{among.burn_in + among.length} follow each other in one "
        f"{'stream' if among.cross_episodes else 'episode'}"
        f"{', around a step whose priority is above 0' * prioritized}"
    )
