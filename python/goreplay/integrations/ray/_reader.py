"""Draws steps from all shards as if they were one buffer."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..._base import waits
from ..._base.devices import usable_device
from ..._base.types import Array
from ..._native.handle import Engine
from ..._schema.parts import Part
from ..._schema.skeletons import map_leaves
from ..._steps.conversion import Conversion
from ..._steps.lookahead import Finish, Lookahead
from ..._steps.outputs import Outputs, outputs_for
from ..._steps.queries import Query, check_size, skips, with_both_observations
from ...batch import Batch
from ...samplers import Prioritized
from . import _ids, _pace, _shares
from ._connection import Connection, why_few


class _Interrupted(Exception):
    """A shard that the draw needs is down."""


class Reader:
    """Samples and reads for one process.

    Until `_deliver`, a batch holds NumPy arrays, and its `weights` are float64 for a beta of 1.
    That lets a prefetched batch serve a call with any beta.
    """

    def __init__(self, connection: Connection, creator: bool) -> None:
        self._connection, self._creator = connection, creator
        self._settings = connection.plan.settings
        self._ahead = Lookahead(connection.plan.prefetch)
        self._request: tuple[int, Query] | None = None  # the latest, and the only one worth drawing
        self._thread = ThreadPoolExecutor(1, "goreplay-prefetch")

    @functools.cached_property
    def _outputs(self) -> Outputs:
        """Made on first use, since a process that only adds need not have the device."""
        device = self._settings.device
        return outputs_for(Engine(), device and usable_device(device))

    @functools.cached_property
    def _random(self) -> np.random.Generator:
        number = 0 if self._creator else 1 + self._connection.kv_store.take_number("samplers")
        return np.random.default_rng([number, self._connection.plan.seed])

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._ahead.close()

    def sample(self, count: int, query: Query, beta: float) -> Batch:
        check_size(count, query)
        # Make them now, so that a warning about the device comes in the caller's thread.
        _ = self._outputs
        request = self._request = count, with_both_observations(query)
        batch = self._ahead.take(
            request, lambda: self._wait_and_draw(*request), lambda: self._start(request)
        )
        return self._deliver(batch, query, beta)

    def _start(self, request: tuple[int, Query]) -> Finish:
        future = self._thread.submit(
            lambda: self._draw(*request) if self._request == request else None
        )
        # If it has failed, the caller draws for itself, and so either waits or gets the error.
        return lambda: None if future.cancelled() or future.exception() else future.result()

    def _wait_and_draw(self, count: int, query: Query) -> Batch:
        plan = self._connection.plan

        def attempt() -> Batch:
            for _ in waits.naps(plan.timeout):
                try:
                    return self._draw(count, query)
                except _Interrupted:
                    continue
            raise TimeoutError(
                f"waited {plan.timeout:g} s to sample: the shards with steps are down"
            )

        return _pace.in_turn(plan.rate_limit, False, attempt) if plan.rate_limit else attempt()

    def _draw(self, count: int, query: Query) -> Batch:
        connection, sampler = self._connection, self._settings.sampler
        census = connection.census()
        if (limit := connection.plan.rate_limit) and _pace.held_back(limit, False, census.values()):
            raise BlockingIOError(why_few(census))
        shards = [shard for shard, status in census.items() if status.mass]
        if not shards:
            if len(census) < connection.plan.shards:
                raise _Interrupted
            if size := sum(status.size for status in census.values()):
                raise ValueError(
                    f"cannot sample: none of the {size} stored steps has a priority above 0"
                )
            raise ValueError("cannot sample from an empty buffer: have the writers flushed?")

        points = self._random.random(count)
        if isinstance(sampler, Prioritized) and sampler.stratified:
            points = (self._random.permutation(count) + points) / count
        owners, fractions = _locate(points, np.array([census[shard].mass for shard in shards]))
        places = {shards[owner]: rows for owner, rows in _ids.groups(owners)}
        replies = connection.ask(
            "draw", {x: (fractions[rows], query) for x, rows in places.items()}
        )
        if len(replies) < len(places) or any(x.value is None for x in replies.values()):
            raise _Interrupted

        batch = self._join(count, [(rows, replies[x].value) for x, rows in places.items()])
        priorities, batch.weights = batch.weights, np.ones(count)
        if isinstance(sampler, Prioritized):
            least = {shard: census[shard].least for shard in shards}
            for shard, rows in places.items():
                # The shard's share of the batch came from its mass in the census, which adds and
                # updates may have changed since. Scaling its priorities makes the weights follow
                # the chance that each step really had.
                now = replies[shard].status
                priorities[rows] *= (scale := census[shard].mass / now.mass)
                least[shard] = now.least * scale
            smallest = min(least.values()) if sampler.normalize == "buffer" else priorities.min()
            batch.weights = smallest / priorities
        return batch

    def get(self, ids: Array, query: Query) -> Batch:
        check_size(len(ids), query)
        if (ids < (-1 if query.mask else 0)).any():
            raise IndexError(f"step {ids.min()} was never added")
        _ids.checked(ids)
        connection, asked = self._connection, with_both_observations(query)
        places = _ids.by_shard(ids, connection.plan.shards)
        replies = connection.insist("get", {x: (ids[rows], asked) for x, rows in places.items()})
        shares = [(places[x], reply.value) for x, reply in replies.items() if reply.value]
        unanswered = [places[x] for x, reply in replies.items() if not reply.value]
        left = np.concatenate([np.flatnonzero(ids < 0), *unanswered])
        if len(left) or not shares:
            # Masked rows, and an empty batch, get their shapes from a shard that has had a step.
            blanks = dict.fromkeys(connection.everyone, (np.full(len(left), -1), asked))
            found = (x.value for x in connection.insist("get", blanks).values() if x.value)
            if not (blank := next(found, None)):
                raise IndexError("no step was ever added: the buffer is empty")
            shares.append((left, blank))
        return self._deliver(self._join(len(ids), shares), query, 1.0)

    def _join(self, count: int, shares: list[tuple[Array, Batch]]) -> Batch:
        places, batches = map(list, zip(*shares, strict=True))
        return _shares.join(count, places, batches, self._outputs.empty)

    def _deliver(self, batch: Batch, query: Query, beta: float) -> Batch:
        """Apply beta and the conversion of pixels, and move the batch to its device."""
        outputs = self._outputs
        # The two travel as differences from each other, which is less than either would be alone.
        for name in ("obs", "next_obs"):
            if skips(query, name):
                setattr(batch, name, None)
        batch.weights = (batch.weights**beta).astype(np.float32)
        if not self._settings.conversion:
            return Batch(**outputs.deliver_nested(vars(batch)))

        def convert(array: Any, conversion: Conversion | None) -> Any:
            if conversion and not outputs.converts_on_device:
                floats = outputs.empty(array.shape, conversion.dtype)
                array = np.divide(array, conversion.divisor, out=floats, dtype=floats.dtype)
            delivered = outputs.deliver_nested(array)
            on_device = conversion if outputs.converts_on_device else None
            return on_device.apply(delivered) if on_device else delivered

        delivered = outputs.deliver_nested(vars(batch) | {"obs": None, "next_obs": None})
        for name in ("obs", "next_obs"):
            delivered[name] = map_leaves(convert, getattr(batch, name), self._conversions)
        return Batch(**delivered)

    @functools.cached_property
    def _conversions(self) -> Any:
        """Nested as an observation is. A batch has been read, so its parts are known."""
        obs = Part.of_description(self._connection.kv_store.get("parts")["obs"])
        return obs.build(iter(self._settings.conversions(obs)))


def _locate(points: Array, masses: Array) -> tuple[Array, Array]:
    """Lay the masses end to end over [0, 1): which one each point is in, and how far along it."""
    edges = np.concatenate([[0], np.cumsum(masses)])
    targets = np.minimum(points * edges[-1], math.nextafter(edges[-1], 0))
    owners = np.searchsorted(edges, targets, side="right") - 1
    return owners, (targets - edges[owners]) / masses[owners]
