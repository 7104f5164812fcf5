"""This process's adds: checked at once, and handed to the outbox of their stream's shard."""

import functools
import math
import os
import threading
from typing import Any

import numpy as np

from ..._base import checks
from ..._base.types import Array, Shape
from ..._native._bridge import call
from ..._schema.arrays import BOOL, FLOAT64, conform, to_array, to_vector
from ..._schema.inputs import Steps
from ..._schema.layout import Layout
from ..._schema.parts import Part
from ..._steps import writes
from ..._steps.table import StepTable
from . import _ids, _pace
from ._connection import Connection
from ._outbox import Outbox

OWN_STREAM, FIRST_ROW = -1, -2  # further rows count down
_WHERE, _ERRORS = 0, 3  # among _columns


class Writer:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._name = connection, os.urandom(12).hex()
        self._lock = threading.RLock()
        self._outboxes: dict[int, Outbox] = {}
        self._layout: Layout | None = None
        self._unpaced = math.inf  # steps since the rate limit was consulted

    def layout(self) -> Layout | None:
        """That of the first step which any process has added."""
        if self._layout is None and (parts := self._connection.kv_store.get("parts")):
            self._parts = {name: Part.of_description(part) for name, part in parts.items()}
            self._layout = Layout(self._connection.plan.staging(1), self._parts)
        return self._layout

    def _agree_on_layout(self, steps: Steps, rows: Shape, where: Any = None) -> Layout | None:
        """Offer that of these steps, unless they are invalid or none is kept."""
        if layout := self.layout():
            return layout
        trial = StepTable(self._connection.plan.staging(1))
        trial.warned, trial.engine.next_check = -1, math.inf  # it is the outboxes that warn
        if rows:
            writes.add_many(trial, steps, (0, 0), where)
        else:
            writes.add(trial, steps, 0)
        if trial.layout:
            self._connection.plan.settings.check_conversion(trial.layout.obs)
            self._connection.kv_store.claim("parts", trial.layout.description()["parts"])
        return self.layout()

    @functools.cached_property
    def _number(self) -> int:
        return self._connection.kv_store.take_number("writers")

    def _shard_of(self, stream: int) -> int:
        place = stream if stream >= 0 else self._number + max(FIRST_ROW - stream, 0)
        return place % self._connection.plan.shards

    def _outbox(self, shard: int) -> Outbox:
        if shard not in self._outboxes:
            self._outboxes[shard] = Outbox(self._connection, shard, self._name, self._parts)
        return self._outboxes[shard]

    def _wait_for_samples(self) -> None:
        """Hold no lock: the thread that is to sample may flush or save first."""
        plan = self._connection.plan
        if plan.rate_limit and self._unpaced >= plan.write_batch:
            _pace.wait_to_add(self._connection)
            self._unpaced = 0

    def _make_room(self, outboxes: list[Outbox], steps: int) -> None:
        """All waiting comes first, so that a call which times out has added nothing."""
        for outbox in outboxes:
            outbox.make_room()
        self._unpaced += steps

    def add(self, step: Steps, stream: int) -> None:
        error = math.nan if step[6] is None else float(conform("error", step[6], (), FLOAT64))
        self._wait_for_samples()
        with self._lock:
            self._agree_on_layout(step, ())
            outbox = self._outbox(self._shard_of(stream))
            self._make_room([outbox], 1)
            outbox.stage([stream], [error], lambda: writes.add(outbox.core, step, stream))
            outbox.send_new()

    def add_many(self, steps: Steps, first: int, stride: int, where: Any) -> None:
        """Row i belongs to the stream `first + i * stride`."""
        rows = to_array("terminated", steps[4]).shape
        if len(rows) != 1:
            raise ValueError(f"terminated: expected one flag for each step, got shape {rows}")
        if stride and rows[0] > checks.MAX_STREAMS:
            raise ValueError(f"a call can have {checks.MAX_STREAMS} streams, not {rows[0]}")
        with self._lock:
            if not (layout := self._agree_on_layout(steps, rows, where)):
                return
            columns = _columns(layout, steps, rows, where)
            kept = np.arange(rows[0]) if where is None else np.flatnonzero(columns[_WHERE])
            if columns[_ERRORS] is not None:
                self._connection.plan.check_errors("error", columns[_ERRORS][kept])
            shards = (self._shard_of(first) + kept * abs(stride)) % self._connection.plan.shards
            shares = {self._outbox(shard): kept[at] for shard, at in _ids.groups(shards)}
        self._wait_for_samples()
        with self._lock:
            self._make_room([*shares], len(kept))
            for outbox, share in shares.items():
                for start in range(0, len(share), outbox.most):
                    _stage(outbox, columns, share[start : start + outbox.most], first, stride)
            for outbox in shares:
                outbox.send_new()
                writes._warn(outbox.core)

    def end_episode(self, stream: int) -> None:
        with self._lock:
            if self.layout():
                self._outbox(self._shard_of(stream)).end_episode(stream)

    def push(self) -> None:
        """Send what has gathered, ahead of a read. Do not wait for a thread held up adding."""
        if self._outboxes and self._lock.acquire(timeout=0.01):
            try:
                for outbox in self._outboxes.values():
                    outbox.push()
            finally:
                self._lock.release()

    def flush(self) -> None:
        with self._lock:
            for outbox in self._outboxes.values():
                outbox.push(flush=True)
            for outbox in self._outboxes.values():
                outbox.drain()


def _columns(layout: Layout, steps: Steps, rows: Shape, where: Any) -> list[Any]:
    """The spans of the facade's AddMany after its ids, as arrays for outboxes to slice."""
    obs, action, reward, next_obs, terminated, truncated, error, extras = steps
    obs_columns = layout.obs.columns("obs", obs, rows)
    layout.check_extras(extras)
    return [
        None if where is None else conform("where", where, rows, BOOL),
        conform("terminated", terminated, rows, BOOL),
        np.zeros(rows, BOOL) if truncated is False else conform("truncated", truncated, rows, BOOL),
        None if error is None else conform("error", to_vector("error", error), rows, FLOAT64),
        *layout.obs.columns("next_obs", next_obs, rows),
        *obs_columns,
        *layout.action.columns("action", action, rows),
        *([] if extras is None else layout.extras.columns("extras", extras, rows)),
        conform("reward", reward, rows + layout.reward.shape, layout.reward.dtype),
    ]


def _stage(outbox: Outbox, columns: list[Any], rows: Array, first: int, stride: int) -> None:
    start, stop = int(rows[0]), int(rows[-1]) + 1
    spans = [None if column is None else column[start:stop] for column in columns]
    spans[_WHERE] = where = np.zeros(stop - start, bool)
    where[rows - start] = True
    errors = np.full(len(rows), np.nan) if columns[_ERRORS] is None else columns[_ERRORS][rows]
    engine, ids = outbox.core.engine, np.empty(stop - start, np.int64)

    def write() -> None:
        with engine.lock:
            call(engine.go.AddMany, [ids, *spans], engine.root, first + start * stride, stride)

    outbox.stage((first + rows * stride).tolist(), errors.tolist(), write)
