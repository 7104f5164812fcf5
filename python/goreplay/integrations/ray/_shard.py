"""One shard: a ReplayBuffer, and the records that let it restart after a death.

Ray runs one of a shard's calls at a time. Each returns a Reply, whose value its docstring gives.
"""

import itertools
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._native.constants import NO_STREAM
from ..._native.replay import OPTIONAL_PARTS, Steps
from ..._steps import queries, writes
from ..._steps.queries import Query
from ..._steps.table import StepTable, table_of
from ...batch import Batch
from ...buffer import ReplayBuffer
from . import _ids, _shares
from ._kv_store import KeyValueStore
from ._messages import Parcel, Reply, Status
from ._plan import Plan

_SLICE_BYTES = 4 << 20  # the most bytes of steps that are unpacked at once
# A parcel is stored in slices of at most 1/32 of the capacity. Within a slice the steps are grouped
# by stream, so they keep their order of arrival only from one slice to the next.
_SLICES = 32
_RECORD_SECONDS = 1.0  # between two records of a shard's progress
_RETRY_SECONDS = (0.25, 0.5, 1.0)  # between a restart's attempts to read its checkpoint

_DECLARABLE = ("obs", "action", *OPTIONAL_PARTS)


class Shard:
    def __init__(self, plan: Plan, index: int) -> None:
        self._plan, self._index, self.kv_store = plan, index, KeyValueStore(plan.name)
        before = self.kv_store.get(f"shard/{index}")
        self._failure: Exception | None = None
        self._origin = "empty, since there is no checkpoint"
        self._batches: dict[str, int] = {}  # the number of the last parcel from each writer
        # The buffer's own number for each stream, by the name that `_name` gives the stream.
        self._streams: dict[tuple[str, int], int] = {}
        self._epochs: list[int] = []
        self._next_stream = self._sampled = self._streams_kept = 0
        # If the real buffer cannot be made, this empty one lets the shard still reply and report
        # why. It never gets a step.
        self._buffer = self._stand_in = ReplayBuffer(1, sampler=plan.settings.sampler)
        # Errors are kept for `started` to raise. Ray never restarts an actor whose constructor has
        # raised.
        self._try_to_restore(_RETRY_SECONDS if before else ())
        try:
            self._need_buffer()
        except Exception as error:
            self._failure = self._failure or error
            self._origin += f", and takes no steps until it can make a buffer ({error})"
        self._epoch = _ids.new_epoch(self._epochs)
        self._epochs.append(self._epoch)
        self._restarts = self._lost = 0
        if before:
            restarts, lost, added = before
            self._restarts, self._lost = restarts + 1, lost + max(added - self._table.added, 0)
            # Steps may have been lost, so no stream may go on from its last saved step, even if the
            # next `obs` happens to match. Forgetting the names starts each one anew.
            self._streams.clear()
        self._record_progress()

    def _need_buffer(self) -> None:
        if self._buffer is not self._stand_in:
            return
        plan, settings = self._plan, self._plan.settings
        shared = ("sampler", "n_step", "gamma", "history_length", "padding", "compress")
        self._buffer = ReplayBuffer(
            plan.capacity_of(self._index),
            directory=plan.directory,
            check_wiring=settings.check_wiring,
            **{name: getattr(settings, name) for name in shared},
        )

    def _try_to_restore(self, pauses: tuple[float, ...]) -> None:
        for pause in (0, *pauses):
            time.sleep(pause)
            try:
                self._restore()
            except Exception as error:
                # The traceback is dropped because its frames keep a half-read buffer alive.
                self._failure = error.with_traceback(None)
            else:
                self._failure = None
                return
        why = f"{type(self._failure).__name__}: {self._failure}"
        self._origin = f"empty, since its checkpoint is unreadable ({why})"
        if files := self.kv_store.get("checkpoint"):
            self.kv_store.put(f"unread/{self._index}", self._unread() | {files[self._index]})

    def _unread(self) -> set[str]:
        """The checkpoint files that this shard has ever failed to read. They may still be good."""
        return set(self.kv_store.get(f"unread/{self._index}", ()))

    def _restore(self) -> None:
        while files := self.kv_store.get("checkpoint"):
            path = files[self._index]
            try:
                buffer = ReplayBuffer.load(path, shared=False, directory=self._plan.directory)
            except FileNotFoundError:
                if self.kv_store.get("checkpoint") != files:  # a save has just replaced it
                    continue
                raise
            ledger = vars(buffer).get("ledger", {})
            if ledger.get("shard") != [self._index, self._plan.shards]:
                raise ValueError(f"{path!r} is not shard {self._index} of {self._plan.shards}")
            self._buffer, self._origin = buffer, f"from {path!r}"
            self._batches, self._streams = ledger["batches"], ledger["streams"]
            self._epochs, self._next_stream = ledger["epochs"], ledger["next_stream"]
            self._sampled = ledger["sampled"]
            return

    def save(self, path: str) -> Reply:
        """Write a checkpoint. The value is the older files that must not be removed."""
        self._need_buffer()
        # Checkpoints store this attribute, so its name and its keys must stay.
        vars(self._buffer)["ledger"] = {
            "shard": [self._index, self._plan.shards],
            "batches": self._batches,
            "streams": self._streams,
            "epochs": self._epochs,
            "next_stream": self._next_stream,
            "sampled": self._sampled,
        }
        self._buffer.save(path)
        return self.status(self._unread())

    def _record_progress(self) -> None:
        """Record how many steps have been added, so that a restart can tell how many it lost."""
        self.kv_store.put(f"shard/{self._index}", (self._restarts, self._lost, self._table.added))
        self._next_record = time.monotonic() + _RECORD_SECONDS

    @property
    def _table(self) -> StepTable:
        return table_of(self._buffer)

    def started(self) -> Reply:
        if self._failure:
            raise self._failure
        return self.status()

    def status(self, value: Any = None) -> Reply:
        masses, life = self._table.masses(), (self._epoch, self._restarts, self._lost, self._origin)
        counts = int(masses.size), self._table.added, self._sampled
        return Reply(Status(*life, *counts, float(masses.total), masses.smallest), value)

    def stats(self) -> Reply:
        return self.status(self._buffer.stats() | {"sampled": self._sampled})

    def ids(self) -> Reply:
        return self.status(self._global(self._buffer.ids()))

    def _global(self, local: Array) -> Array:
        return _ids.encode(local, self._index, self._plan.shards, self._epoch)

    def _local(self, ids: Array) -> Array:
        local = _ids.decode(ids, self._plan.shards, self._epoch)
        if (unknown := local >= self._table.added).any():
            raise IndexError(f"step {ids[unknown][0]} was never added")
        return local

    def add(self, writer: str, settled: int, parcel: Parcel) -> Reply:
        """Store a parcel, unless it has been stored already.

        The value is True, or False if an earlier parcel must come first, or else the error that
        stopped the storing.

        `settled` is the last parcel that the writer has had an answer to. It will not send those
        again, so the shard does not wait for them even if a restart has lost them.
        """
        self._need_buffer()
        last = self._batches.get(writer, 0)
        if parcel.number > max(last, settled) + 1:
            return self.status(False)
        outcome: bool | Exception = True
        if parcel.number > last:
            self._batches[writer] = parcel.number
            try:
                self._unpack(writer, parcel)
            except Exception as error:
                # These streams are now missing steps, so each must start anew.
                for stream in {*parcel.ends, *parcel.streams.tolist()}:
                    self._streams.pop(_name(writer, stream), None)
                outcome = error
        if parcel.flushed or time.monotonic() >= self._next_record:
            self._record_progress()
        return self.status(outcome)

    def _unpack(self, writer: str, parcel: Parcel) -> None:
        for stream in parcel.ends:
            if (number := self._streams.get(_name(writer, stream))) is not None:
                self._buffer.end_episode(number)
        if not len(parcel.streams):
            return
        if (self._table.added + len(parcel.streams)) * self._plan.shards > _ids.MAX_PLACES:
            raise OverflowError("the shard has used up its ids")
        staged: StepTable = pickle.loads(parcel.steps)
        try:
            self._copy(staged, writer, parcel)
        finally:
            staged.engine.close()
        self._forget_streams()

    def _copy(self, staged: StepTable, writer: str, parcel: Parcel) -> None:
        layout, table = staged.filled(), self._table
        assert staged.size() == len(parcel.streams)
        # Declare the structure of a step. Guessed from columns, a nested value can be misread.
        if table.layout is None:
            table.settings.spaces = {k: x for k, x in layout.parts.items() if k in _DECLARABLE}
        # Read into the shard's own outputs, which reuse their memory. The parcel's would be fresh
        # pages, which are slow to touch.
        staged.reader.outputs = table.outputs
        first = staged.ids().start
        most = max(_SLICE_BYTES // layout.step_bytes, 1)
        for stream, rows in _runs(parcel.streams, max(table.settings.capacity // _SLICES, 1)):
            number = NO_STREAM if stream == NO_STREAM else self._stream_number(writer, stream)
            no_error = np.isnan(parcel.errors[rows])
            cuts = {*range(0, len(rows), most), *(np.flatnonzero(np.diff(no_error)) + 1).tolist()}
            for start, stop in itertools.pairwise([*sorted(cuts), len(rows)]):
                run = rows[start:stop]
                x = staged.read(len(run), first + run, queries.transitions(staged.settings, 1, 1.0))
                error = None if no_error[start] else parcel.errors[run]
                values = vars(x) | {"error": error}
                steps = Steps(**{field.name: values[field.name] for field in fields(Steps)})
                writes.add_accepted(table, steps, number)

    def _stream_number(self, writer: str, stream: int) -> int:
        name = _name(writer, stream)
        if name not in self._streams:
            self._streams[name] = self._next_stream
            self._next_stream += 1
        return self._streams[name]

    def _forget_streams(self) -> None:
        """Now and then, drop the names of the streams that the engine has forgotten."""
        if len(self._streams) > 2 * self._streams_kept + 64:
            knows = self._table.knows
            self._streams = {name: x for name, x in self._streams.items() if knows(x)}
            self._streams_kept = len(self._streams)

    def draw(self, fractions: Array, query: Query) -> Reply:
        """The steps at these fractions of the shard's mass, with their priorities as weights."""
        if not self._table.masses().total:
            return self.status()
        batch = self._packed(self._table.read_at(fractions, query))
        self._sampled += len(fractions)
        return self.status(batch)

    def get(self, ids: Array, query: Query) -> Reply:
        local = self._local(ids)
        if not query.mask and (gone := local < self._table.added - len(self._buffer)).any():
            why = "it has been overwritten"
            if local[gone][0] < 0:
                why = "its id is from before a restart or a load, or from another buffer"
            raise IndexError(f"step {ids[gone][0]} is no longer stored: {why}")
        if self._table.layout is None:
            return self.status()
        return self.status(self._packed(self._table.read(len(local), local, query)))

    def _packed(self, batch: Batch) -> Batch:
        batch.ids = self._global(batch.ids)
        return _shares.pack(batch, self._table.filled(), self._table.engine.empty)

    def update_priorities(self, ids: Array, errors: Array) -> Reply:
        return self._update(ids, lambda local: self._buffer.update_priorities(local, errors))

    def update_extras(self, ids: Array, columns: list[Array | None]) -> Reply:
        return self._update(ids, lambda local: self._table.update_extras(local, columns))

    def update_rewards(self, ids: Array, owners: Array, rewards: Array) -> Reply:
        return self._update(ids, lambda x: self._table.calls.update_rewards(x, owners, rewards))

    def priorities(self, ids: Array) -> Reply:
        local = self._local(ids)
        return self.status(self._buffer.priorities(local) if (local >= 0).any() else 0.0)

    def _update(self, ids: Array, write: Callable[[Array], int]) -> Reply:
        local = self._local(ids)
        return self.status(write(local) if (local >= 0).any() else 0)


def _runs(streams: Array, length: int) -> Iterator[tuple[int, Array]]:
    """Cut a parcel into slices of `length` rows, and yield each stream's rows in each slice.

    If a large parcel were stored stream by stream, the last could overwrite all of the first.
    """
    if (streams == streams[0]).all():
        length = len(streams)
    for start in range(0, len(streams), length):
        for stream, rows in _ids.groups(streams[start : start + length]):
            yield stream, start + rows


def _name(writer: str, stream: int) -> tuple[str, int]:
    """A numbered stream is common to all writers, and a negative one belongs to its writer."""
    return writer if stream < 0 else "", stream
