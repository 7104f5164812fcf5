"""This process's adds: checked at once, and handed to the outbox of their stream's shard."""

import dataclasses
import functools
import math
import os
from typing import Any

import numpy as np

from ..._base.types import Array, Shape
from ..._native.constants import MANY_DRAWS, MISTAKE_REFUSED, NO_STREAM
from ..._native.locks import new_lock
from ..._native.replay import Steps
from ..._schema.arrays import FLOAT64, conform
from ..._schema.layout import Layout
from ..._steps import mistakes, writes
from ..._steps.table import StepTable
from . import _ids, _pace
from ._connection import Connection
from ._outbox import Outbox

# A writer's own streams: that of `add`, and that of `add_vector`'s first row. Further rows have -3,
# -4 and so on.
OWN_STREAM, FIRST_ROW = -1, -2


class Writer:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._name = connection, os.urandom(12).hex()
        self._lock = new_lock()
        self._outboxes: dict[int, Outbox] = {}
        self._layout: Layout | None = None
        self._added_singly = False  # to OWN_STREAM
        self._numbered = False  # whether it has added to a stream that the caller numbered
        self._rows = 0  # how many unnamed rows it has added to
        self._asked_to_end: set[int] = set()
        self._late = False  # whether the run was found to be too long to end for a mistake
        self._unpaced = math.inf  # steps since the rate limit was consulted

    def layout(self) -> Layout | None:
        """The layout of the first step that any process has added, or None before there is one."""
        if self._layout is None and (parts := self._connection.kv_store.get("parts")):
            self._layout = Layout.of_parts(parts, self._connection.plan.settings.spaces)
        return self._layout

    def _agree_on_layout(self, steps: Steps, rows: Shape, where: Any = None) -> Layout | None:
        """The buffer's layout. If it has none, these steps propose theirs.

        The first proposal of any process wins. Invalid steps raise, and if `where` skips all of
        them, nothing is proposed.
        """
        if layout := self.layout():
            return layout
        trial = StepTable(self._connection.plan.staging(1))
        trial.growth.stop()
        if rows:
            writes.add_many(trial, steps, 0, 0, where)
        else:
            writes.add(trial, steps, 0)
        if trial.layout:
            self._connection.plan.settings.conversions(trial.layout.obs)
            self._connection.kv_store.claim("parts", trial.layout.description()["parts"])
        return self.layout()

    @functools.cached_property
    def _number(self) -> int:
        return self._connection.kv_store.take_number("writers")

    @functools.cached_property
    def _judge(self) -> StepTable:
        """Hears the steps for all shards before any is staged, and stores none."""
        plan = self._connection.plan
        table = StepTable(dataclasses.replace(plan.staging(1), check_wiring=True))
        table.linked = plan.settings.links_steps
        assert self._layout
        table.open(self._layout)
        return table

    def _check_wiring(
        self, steps: Steps, rows: int | None, first: Any, stride: int, where: Any
    ) -> None:
        if self._connection.plan.settings.check_wiring:
            verdict = self._judge.calls.hear(steps, rows, first, stride, where)
            if verdict & MISTAKE_REFUSED:
                self._refuse(verdict)
            elif verdict:
                self._judge.advisor.warn(verdict)

    def _refuse(self, bits: int) -> None:
        """Raise, unless this writer has joined a run that is well under way."""
        advisor = self._judge.advisor
        if not self._late:
            self._late = sum(x.sampled for x in self._connection.census().values()) >= MANY_DRAWS
        if not self._late:
            raise advisor.error(bits)
        advisor.warn(bits)

    def _shard_of(self, stream: int) -> int:
        stream = OWN_STREAM if stream == NO_STREAM else stream
        place = stream if stream >= 0 else self._number + max(FIRST_ROW - stream, 0)
        return place % self._connection.plan.shards

    def _outbox(self, shard: int) -> Outbox:
        if shard not in self._outboxes:
            assert self._layout
            self._outboxes[shard] = Outbox(self._connection, shard, self._name, self._layout)
        return self._outboxes[shard]

    def _wait_for_samples(self) -> None:
        """Wait for the rate limit.

        Call it without the lock, since the thread that will sample may need to flush or save first.
        """
        plan = self._connection.plan
        if plan.rate_limit and self._unpaced >= plan.write_batch:
            _pace.wait_to_add(self._connection)
            self._unpaced = 0

    def _make_room(self, outboxes: list[Outbox], steps: int) -> None:
        """Wait for the outboxes before staging, so that a call which times out adds nothing."""
        for outbox in outboxes:
            outbox.make_room()
        self._unpaced += steps

    def add(self, step: Steps, stream: int) -> None:
        error = math.nan if step.error is None else float(conform("error", step.error, (), FLOAT64))
        self._wait_for_samples()
        with self._lock:
            self._agree_on_layout(step, ())
            outbox = self._outbox(self._shard_of(stream))
            self._make_room([outbox], 1)
            self._check_wiring(step, None, stream, 0, None)
            outbox.stage([stream], [error], lambda: writes.add(outbox.table, step, stream))
            self._note_streams(stream, 1)
            outbox.send_new()

    def add_many(self, steps: Steps, first: Any, stride: int, where: Any) -> None:
        """Row i belongs to the stream `first + i * stride` or, of an array, `first[i]`."""
        rows = writes.count_rows(steps, stride)
        with self._lock:
            if not (layout := self._agree_on_layout(steps, (rows,), where)):
                return
            # Every row is checked before any is staged, so that a bad call adds nothing.
            columns = layout.inputs.columns(steps, rows)
            kept = np.arange(rows)
            if where is not None:
                kept = np.flatnonzero(layout.inputs.where.convert(where, rows))
            if (errors := layout.inputs.steps(columns).error) is not None:
                self._connection.plan.settings.check_errors("error", errors[kept])
            if isinstance(first, int):
                streams = first + np.arange(rows) * stride
                shards = self._shard_of(first) + kept * abs(stride)
            else:
                streams, first = layout.inputs.streams.convert(first, rows), 0
                shards = streams[kept]
            shards %= self._connection.plan.shards
            shares = {self._outbox(shard): kept[at] for shard, at in _ids.groups(shards)}
        self._wait_for_samples()
        with self._lock:
            self._make_room([*shares], len(kept))
            named = streams if stride == 1 else first
            self._check_wiring(layout.inputs.steps(columns), rows, named, stride, where)
            for outbox, share in shares.items():
                for start in range(0, len(share), outbox.most):
                    _stage(outbox, columns, share[start : start + outbox.most], streams, stride)
            self._note_streams(first, rows)
            for outbox in shares:
                outbox.send_new()

    def _note_streams(self, first: int, rows: int) -> None:
        self._added_singly |= first == OWN_STREAM
        self._numbered |= first >= 0
        if first == FIRST_ROW:
            self._rows = max(self._rows, rows)

    def end_episode(self, stream: int) -> None:
        means_rows = stream == OWN_STREAM and not self._added_singly
        # Once is normal for a numbered stream, just before its first step.
        means_row = stream in self._asked_to_end and self._rows and not self._numbered
        if stream >= 0 and not self._numbered:
            self._asked_to_end.add(stream)
        if (means_rows and self._numbered) or means_row:
            if self._connection.plan.settings.check_wiring:
                self._refuse(mistakes.ENDED_NOTHING)
            return
        with self._lock:
            streams = range(FIRST_ROW, FIRST_ROW - self._rows, -1) if means_rows else [stream]
            for each in streams if self.layout() else ():
                self._outbox(self._shard_of(each)).end_episode(each)
                self._judge.end_episode(each)

    def push(self) -> None:
        """Send the staged steps, unless an add is under way. A finalizer may interrupt one."""
        if self._outboxes and not self._lock._is_owned() and self._lock.acquire(timeout=0.01):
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


def _stage(outbox: Outbox, columns: list[Any], rows: Array, streams: Array, stride: int) -> None:
    """Add these rows of the columns to an outbox.

    It uses a slice and a mask, because indexing by `rows` would copy the frames.
    """
    table, start, stop = outbox.table, int(rows[0]), int(rows[-1]) + 1
    steps = table.filled().inputs.steps([None if x is None else x[start:stop] for x in columns])
    where = np.zeros(stop - start, bool)
    where[rows - start] = True
    errors = np.full(len(rows), np.nan) if steps.error is None else steps.error[where]
    named = streams[start:stop] if stride else streams.item(0)
    outbox.stage(
        streams[rows].tolist(),
        errors.tolist(),
        lambda: writes.add_many_quietly(table, steps, named, abs(stride), where),
    )
