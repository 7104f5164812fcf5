"""This process's adds: checked at once, and handed to the outbox of their stream's shard."""

import collections
import functools
import math
import os
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._native.constants import MANY_DRAWS, MISTAKE_REFUSED, NO_STREAM, ONLY_ADD
from ..._native.locks import new_lock
from ..._native.replay import Steps, Unpaired
from ..._schema.arrays import FLOAT64, conform
from ..._schema.layout import Layout
from ..._schema.unpaired import paired
from ..._steps import mistakes, writes
from ..._steps.table import StepTable
from . import _ids, _pace
from ._connection import Connection
from ._front import Front
from ._outbox import Outbox

# A writer's own streams: that of `add`, and that of `add_vector`'s first row. Further rows have -3,
# -4 and so on.
OWN_STREAM, FIRST_ROW = -1, -2


class Writer:
    def __init__(self, connection: Connection, front: Front) -> None:
        self._connection, self.name, self._front = connection, os.urandom(12).hex(), front
        self._judge = front.table  # hears the steps for all shards before any is staged
        self._lock = new_lock()
        self._outboxes: dict[int, Outbox] = {}
        self.calls = 0  # how many have added steps
        # For each stream, the steps that it has had since another process could have changed it.
        self._runs: collections.Counter[int] = collections.Counter()
        self._resets = 0  # the connection's, when those were last forgotten
        self._added_singly = False  # to OWN_STREAM
        self._numbered = False  # whether it has added to a stream that the caller numbered
        self._rows = 0  # how many unnamed rows it has added to
        self._asked_to_end: set[int] = set()
        self._late = False  # whether the run was found to be too long to end for a mistake
        self._unpaced = math.inf  # steps since the rate limit was consulted

    @functools.cached_property
    def _number(self) -> int:
        return self._connection.kv_store.take_number("writers")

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

    def shard_of(self, stream: int) -> int:
        stream = OWN_STREAM if stream == NO_STREAM else stream
        place = stream if stream >= 0 else self._number + max(FIRST_ROW - stream, 0)
        return place % self._connection.plan.shards

    def _outbox(self, shard: int) -> Outbox:
        if shard not in self._outboxes:
            layout = Layout(self._judge.filled().parts, None, self._connection.plan.settings.spaces)
            self._outboxes[shard] = Outbox(self._connection, shard, self.name, layout)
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
        self._connection.acquire(self._lock)  # `holding` would take a tenth of the time
        try:
            if self._judge.layout is None:
                self._front.layout_for(step, ())
            outbox = self._outbox(self.shard_of(stream))
            self._make_room([outbox], 1)
            self._check_wiring(step, None, stream, 0, None)
            outbox.stage([stream], [error], lambda: outbox.table.calls.add(step, stream))
            self._note_streams(stream, 1)
            if self._judge.settings.history_length:
                self._remember(step, None, stream, 0, None, [stream])
            outbox.send_new()
        finally:
            self._lock.release()

    def add_many(self, steps: Steps, first: Any, stride: int, where: Any) -> None:
        """Row i belongs to the stream `first + i * stride` or, of an array, `first[i]`."""
        rows, unpaired = writes.count_rows(steps, stride), isinstance(steps, Unpaired)
        with self._connection.holding(self._lock):
            if not (layout := self._front.layout_for(steps, (rows,), where)):
                return
            # Every row is checked before any is staged, so that a bad call adds nothing.
            if unpaired:
                columns, where = paired(layout.inputs, steps, rows)
            else:
                columns = layout.inputs.columns(steps, rows)
            kept = np.arange(rows)
            if where is not None:
                kept = np.flatnonzero(layout.inputs.where.convert(where, rows))
            if (errors := layout.inputs.steps(columns).error) is not None:
                self._connection.plan.settings.priorities("error", errors[kept])
            if isinstance(first, int):
                streams = first + np.arange(rows) * stride
                shards = self.shard_of(first) + kept * abs(stride)
            else:
                streams, first = layout.inputs.streams.convert(first, rows), 0
                shards = streams[kept]
            shards %= self._connection.plan.shards
            shares = {self._outbox(shard): kept[at] for shard, at in _ids.groups(shards)}
        self._wait_for_samples()
        with self._connection.holding(self._lock):
            self._make_room([*shares], len(kept))
            named, steps = streams if stride == 1 else first, layout.inputs.steps(columns)
            if not unpaired:
                self._check_wiring(steps, rows, named, stride, where)
            elif rows and not where[0]:  # the step before it came in an earlier call
                self._outbox(self.shard_of(first)).end_episode(first)
            for outbox, share in shares.items():
                for start in range(0, len(share), outbox.most):
                    _stage(outbox, columns, share[start : start + outbox.most], streams, stride)
            self._note_streams(first, rows)
            if unpaired and rows:  # its last episode is over, so `history` needs none of its frames
                self._judge.end_episode(first)
            elif self._judge.settings.history_length:
                self._remember(steps, rows, named, stride, where, streams[kept].tolist())
            for outbox in shares:
                outbox.send_new()

    def _remember(
        self,
        steps: Steps,
        rows: int | None,
        first: Any,
        stride: int,
        where: Any,
        streams: list[int],
    ) -> None:
        """Keep the last frames of the steps' streams, for `history`."""
        self._judge.calls.hear(steps, rows, first, stride, where, ONLY_ADD)
        runs, enough = self._runs, self._judge.settings.history_length or 0
        for stream in streams:
            # A writer's own stream has had no step that it does not know of.
            runs[stream] = runs.get(stream, enough if stream < 0 else 0) + 1

    def unsure(self, streams: list[int]) -> dict[int, list[int]]:
        """By shard, the places of the streams whose last frames may not be those that were heard.

        Another process may have added to the stream or cleared it, or its shard may have restarted.
        """
        connection = self._connection
        used = [(at, x) for at, x in enumerate(streams) if x >= 0 or x in self._runs]
        connection.refresh(self.shard_of(x) for _, x in used)
        if self._resets != connection.resets:
            self._resets = connection.resets
            self._forget_runs(own=True)
        earlier = (self._judge.settings.history_length or 1) - 1
        places: dict[int, list[int]] = {}
        for at, stream in used:
            if self._runs[stream] < earlier:
                places.setdefault(self.shard_of(stream), []).append(at)
        return places

    def _forget_runs(self, own: bool) -> None:
        runs = self._runs.copy().items()
        self._runs = collections.Counter({x: 0 if own else n for x, n in runs if x < 0})

    def hand_over(self) -> None:
        """From now on, another process may go on with this one's numbered streams."""
        self._forget_runs(own=False)

    def send_table(self, shard: int, table: StepTable) -> None:
        """Have a shard copy a table's steps, and wait until it has."""
        with self._connection.holding(self._lock):
            self.calls += 1
            (outbox := self._outbox(shard)).enclose(table)
            outbox.drain()

    def _note_streams(self, first: int, rows: int) -> None:
        self.calls += 1
        self._added_singly |= first == OWN_STREAM
        self._numbered |= first >= 0
        if first == FIRST_ROW:
            self._rows = max(self._rows, rows)

    def end_asked(self, stream: int) -> None:
        means_rows = stream == OWN_STREAM and not self._added_singly
        # Once is normal for a numbered stream, just before its first step.
        means_row = stream in self._asked_to_end and self._rows and not self._numbered
        if stream >= 0 and not self._numbered:
            self._asked_to_end.add(stream)
        if (means_rows and self._numbered) or means_row:
            if self._connection.plan.settings.check_wiring:
                self._refuse(mistakes.ENDED_NOTHING)
            return
        for each in range(FIRST_ROW, FIRST_ROW - self._rows, -1) if means_rows else [stream]:
            self.end_episode(each)

    def end_episode(self, stream: int) -> None:
        with self._connection.holding(self._lock):
            if self._front.layout():
                self._outbox(self.shard_of(stream)).end_episode(stream)
                self._judge.end_episode(stream)

    def push(self) -> None:
        """Send the staged steps, unless an add is under way. A finalizer may interrupt one."""
        if self._outboxes and not self._lock._is_owned() and self._lock.acquire(timeout=0.01):
            try:
                for outbox in self._outboxes.values():
                    outbox.push()
            finally:
                self._lock.release()

    def flush(self) -> None:
        with self._connection.holding(self._lock):
            for outbox in self._outboxes.values():
                outbox.push(flush=True)
            for outbox in self._outboxes.values():
                outbox.drain()
            self.hand_over()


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
