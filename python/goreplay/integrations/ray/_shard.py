"""One shard: the calls that it serves on its ReplayBuffer.

Ray runs one of a shard's calls at a time. All come through `run`.
"""

import itertools
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._native.constants import NO_STREAM
from ..._native.replay import Among, Query, Steps
from ..._schema.layout import Layout
from ..._steps import copying, queries, writes
from ..._steps.first_step import choose_cuts
from ..._steps.table import StepTable
from ...hindsight import Hindsight
from . import _dealing, _ids, _shares
from ._life import Life
from ._messages import Parcel
from ._plan import Plan

_SLICE_BYTES = 4 << 20  # the most bytes of steps that are unpacked at once
# A parcel is stored in slices of at most 1/32 of the capacity. Within a slice the steps are grouped
# by stream, so they keep their order of arrival only from one slice to the next.
_SLICES = 32


class Shard(Life):
    def __init__(self, plan: Plan, index: int) -> None:
        super().__init__(plan, index)
        self._caught_up: dict[bytes, int] = {}  # the number of each process's last held call
        self._confirmed = 0  # that of the last one in the message that is being answered
        self._streams_kept = self._removals = self._waived = 0

    def run(self, message: bytes, pieces: int = 1) -> bytes | list[bytes]:
        """Make some calls, and reply with the status and the value of the last, in so many pieces.

        Ray passes bytes on as they are, which takes a fraction of the time of its own pickling.
        """
        self._confirmed = 0
        for method, arguments in pickle.loads(message):
            value = getattr(self, method)(*arguments)
        life, table = (self._epoch, self._restarts, self._lost, self._origin), self._table
        rows, removed = table.ids(), table.calls.removed() if table.layout else 0
        counts = table.size(), rows.stop, self._sampled, self._cleared
        status = *life, *counts, len(rows), len(rows) - removed, self._removals, self._waived
        reply = pickle.dumps((status, value, self._confirmed), 5)
        cuts = [len(reply) * x // pieces for x in range(pieces + 1)]
        return reply if pieces == 1 else [reply[a:b] for a, b in itertools.pairwise(cuts)]

    def catch_up(self, caller: bytes, calls: list[tuple[int, str, tuple[Any, ...]]]) -> None:
        """Make those of a process's held calls that have not come before."""
        for number, method, arguments in calls:
            if number > self._caught_up.get(caller, 0):
                self._caught_up[caller] = number
                getattr(self, method)(*arguments)
            self._confirmed = number

    def started(self) -> dict[str, Any] | None:
        """Raise whatever has spoilt the start, or return the parts of any loaded steps."""
        if self._failure:
            raise self._failure
        return self._table.layout.description()["parts"] if self._table.layout else None

    def status(self) -> None:
        pass

    def stats(self) -> dict[str, float]:
        return self._buffer.stats() | {"sampled": self._sampled, "rows": len(self._table.ids())}

    def ids(self) -> Array:
        return self._global(self._buffer.ids())

    def episodes(self) -> tuple[Array, Array, float]:
        """The ids episode by episode, where each episode ends, and the bytes of a step."""
        ids, ends = self._table.group_episodes()
        return self._global(ids), ends, self._buffer.stats()["bytes_per_step"]

    def piece(self, ids: Array) -> tuple[StepTable, Array] | None:
        """A copy of those of these steps that are still stored, and a flag for each that is."""
        if (local := self._local(ids)).min() < 0:
            return None
        return _dealing.piece(self._table, local), self._table.calls.stored(local)

    def arrivals(self, newest: int) -> bytes:
        return self._arrivals.of_last(newest)

    def waive(self, samples: int) -> None:
        self._waived = max(self._waived, samples)

    def remove(self, ids: Array) -> int:
        self._removals += 1
        local = self._removed.record(ids, self._local(ids))
        return self._table.remove(local) if (local >= 0).any() else 0

    def clear(self) -> None:
        self._empty(self._clears + 1)
        self._waived = 0
        self._record_progress()

    def _global(self, local: Array) -> Array:
        return _ids.encode(local, self._index, self._plan.shards, self._epoch)

    def _local(self, ids: Array) -> Array:
        local = _ids.decode(ids, self._plan.shards, self._epoch)
        if (unknown := local >= self._table.added).any():
            raise IndexError(f"step {ids[unknown][0]} was never added")
        return local

    def add(self, writer: str, settled: int, parcel: Parcel) -> bool | Exception:
        """Store a parcel, unless it has been stored already.

        It returns True, or False if an earlier parcel must come first, or else the error that
        stopped the storing.

        `settled` is the last parcel that the writer has had an answer to. It will not send those
        again, so the shard does not wait for them even if a restart has lost them.
        """
        self._need_buffer()
        last = self._batches.get(writer, 0)
        if parcel.number > max(last, settled) + 1:
            return False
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
            self._arrivals.note(self._table.added)
        if parcel.flushed or time.monotonic() >= self._next_record:
            self._record_progress()
        return outcome

    def _unpack(self, writer: str, parcel: Parcel) -> None:
        for stream in parcel.ends:
            if (number := self._streams.get(_name(writer, stream))) is not None:
                self._buffer.end_episode(number)
        if not parcel.steps:
            return
        staged: StepTable = pickle.loads(parcel.steps)
        try:
            if (self._table.added + len(staged.ids())) * self._plan.shards > _ids.MAX_PLACES:
                raise OverflowError("the shard has used up its ids")
            if len(parcel.streams):
                self._copy(staged, writer, parcel)
            else:
                self._extend(staged)
        finally:
            staged.engine.close()
        self._forget_streams()

    def _extend(self, source: StepTable) -> None:
        table = self._table
        if table.layout is None:  # its keys must be in the order that all shards have
            agreed = Layout.of_parts(self.kv_store.get("parts"), ()).parts
            table.open(copying.layout_for(replace(table.settings, spaces=agreed), source.filled()))
        copying.extend(table, source)

    def _copy(self, staged: StepTable, writer: str, parcel: Parcel) -> None:
        layout, table = staged.filled(), self._table
        assert staged.size() == len(parcel.streams)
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
                if table.layout is None:
                    first_layout = Layout(layout.parts, table.settings.history_length, layout.parts)
                    if table.settings.history_length is None:
                        choose_cuts(first_layout, x.obs, x.next_obs, run.shape, stream == NO_STREAM)
                    table.open(first_layout)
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

    def draw(
        self,
        among: Among,
        fractions: bytes,
        query: Query | None,
        hindsight: Hindsight | None,
        runs: list[tuple[int, bool]],
        seed: int = 0,
        distinct: tuple[float, Array] | None = None,
    ) -> tuple[Any, ...]:
        """The fields of Found, for the steps at these fractions of the shard's mass.

        With a query it makes a share of each run of them, which has a length and may be relabelled.
        If no step may come twice in a batch, `distinct` has the number of steps that the fractions
        were made for, and the batch of each. A negative `newest` leaves the shard out.
        """
        if self._table.layout is None or among.newest < 0:
            return 0.0, 0.0, b"", b"", []
        locate, seed = self._table.calls.locate, seed + self._index
        points = np.frombuffer(fractions)
        if distinct and 0 < (mass := locate(among, points[:0])[2][0]) != distinct[0]:
            points = _distinct_fractions(round(mass), distinct[1], seed)
        ids, priorities, (mass, least) = locate(among, points)
        if not mass:
            return 0.0, 0.0, b"", b"", []
        shares = self._shares(ids, query, hindsight, runs, seed) if query else []
        self._sampled += int(np.count_nonzero(ids >= 0))
        return mass, least, self._global(ids).tobytes(), priorities.tobytes(), shares

    def read_drawn(
        self,
        ids: Array,
        query: Query,
        hindsight: Hindsight | None,
        runs: list[tuple[int, bool]],
        seed: int,
        full: bool,
    ) -> list[Any] | None:
        """The shares of steps that `draw` has found without a query, or None if one is gone."""
        local = self._local(ids)
        if not self._stored(local).all():
            return None
        bare = query._replace(skip=queries.LARGE_PARTS)
        if full and not self._table.read(len(local), local, bare).valid.all():
            return None
        return self._shares(local, query, hindsight, runs, seed + self._index)

    def _shares(
        self,
        local: Array,
        query: Query,
        hindsight: Hindsight | None,
        runs: list[tuple[int, bool]],
        seed: int,
    ) -> list[Any]:
        if hindsight:  # its goals must not depend on draws that were thrown away, or on others'
            self._table.engine.seed(seed)
        ends = itertools.accumulate(length for length, _ in runs)
        return [
            self._share(local[end - length : end], query, hindsight if relabelled else None)
            for (length, relabelled), end in zip(runs, ends, strict=True)
        ]

    def take_back(self, ids: Array, episodes: bool) -> None:
        """These steps or episodes were drawn, and have been thrown away."""
        local = self._local(ids)
        if len(local := local[local >= 0]):
            self._sampled -= len(local)
            self._table.calls.take_back(local, episodes)

    def _stored(self, local: Array) -> Array:
        return self._table.calls.stored(local) if self._table.layout else np.zeros(len(local), bool)

    def get(self, ids: Array, query: Query) -> tuple[Any, ...] | None:
        local = self._local(ids)
        if not query.mask and (gone := ~self._stored(local)).any():
            why = "it has been overwritten, removed or cleared"
            if local[gone][0] < 0:
                why = "its id is from before a restart or a load, or from another buffer"
            raise IndexError(f"step {ids[gone][0]} is no longer stored: {why}")
        return self._share(local, query, None, drawn=False) if self._table.layout else None

    def _share(
        self, local: Array, query: Query, hindsight: Hindsight | None, drawn: bool = True
    ) -> tuple[Any, ...]:
        table = self._table
        plan, arrays = table.reader.arrays(local, query, hindsight)
        ids = arrays[plan.places["ids"]]
        # The learner works out a draw's weights, and has its ids, but not a sequence's later ones.
        arrays[plan.places["ids"]] = None if drawn and not query.length else self._global(ids)
        if drawn:
            arrays[plan.places["weights"]] = None
        return (*_shares.pack(plan, arrays, table.filled(), table.engine.empty),)

    def history(self, writer: str, streams: list[int], leaves: list[Any]) -> list[Any] | None:
        """The leaves of the stacks on a writer's streams."""
        numbers = np.array([self._stream_number(writer, stream) for stream in streams])
        return self._table.reader.stacks(leaves, numbers, None) if self._table.layout else None

    def update_priorities(self, ids: bytes, errors: bytes) -> int:
        update = self._table.update_priorities
        return self._update(np.frombuffer(ids, np.int64), update, np.frombuffer(errors))

    def update_extras(self, ids: Array, columns: list[Array | None]) -> int:
        return self._update(ids, self._table.update_extras, columns)

    def update_rewards(self, ids: Array, owners: Array, rewards: Array) -> int:
        return self._update(ids, self._table.update_rewards, owners, rewards)

    def priorities(self, ids: Array) -> Array | int:
        local = self._local(ids)
        return self._table.priorities(local) if local.max() >= 0 else 0

    def _update(self, ids: Array, write: Callable[..., int], *values: Any) -> int:
        local = self._local(ids)
        return write(local, *values) if local.max() >= 0 else 0


def _distinct_fractions(count: int, batches: Array, seed: int) -> Array:
    """The middles of random ones of `count` steps. A batch has none twice, if there are enough."""
    random, ranks = np.random.default_rng(seed), np.empty(len(batches))
    for _, rows in _ids.groups(batches):
        ranks[rows] = random.choice(count, len(rows), replace=len(rows) > count)
    return (ranks + 0.5) / count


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
