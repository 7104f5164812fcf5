"""One shard: a ReplayBuffer, and the records that let it restart after a death.

Ray runs one of a shard's calls at a time. All come through `run`.
"""

import itertools
import os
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
from ..._steps.first_step import cut_sliding_windows
from ..._steps.table import StepTable, table_of
from ...buffer import ReplayBuffer
from ...hindsight import Hindsight
from . import _dealing, _ids, _shares
from ._kv_store import KeyValueStore
from ._messages import Parcel
from ._plan import Plan

_SLICE_BYTES = 4 << 20  # the most bytes of steps that are unpacked at once
# A parcel is stored in slices of at most 1/32 of the capacity. Within a slice the steps are grouped
# by stream, so they keep their order of arrival only from one slice to the next.
_SLICES = 32
_RECORD_SECONDS = 1.0  # between two records of a shard's progress
_RETRY_SECONDS = (0.25, 0.5, 1.0)  # between a restart's attempts to read its checkpoint


class Shard:
    def __init__(self, plan: Plan, index: int) -> None:
        self._plan, self._index, self.kv_store = plan, index, KeyValueStore(plan.name)
        # Each life has a record of its own. A shard that was cut off, and given up for dead, may
        # still write to its record once the network is back.
        self._life = self.kv_store.take_number(f"lives/{index}")
        records = (self.kv_store.get(f"shard/{index}/{x}") for x in reversed(range(self._life)))
        before = next(filter(None, records), None)
        self._seed = (plan.seed + index) % 2**128
        self._failure: Exception | None = None
        self._origin = "empty, since there is no checkpoint"
        self._batches: dict[str, int] = {}  # the number of the last parcel from each writer
        # The buffer's own number for each stream, by the name that `_name` gives the stream.
        self._streams: dict[tuple[str, int], int] = {}
        self._caught_up: dict[bytes, int] = {}  # the number of each process's last held call
        self._confirmed = 0  # that of the last one in the message that is being answered
        self._epochs: list[int] = []
        self._next_stream = self._sampled = self._streams_kept = self._clears = 0
        self._cleared = (0, 0)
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
            restarts, lost, added, clears = before
            if self._clears < clears:  # the checkpoint has steps that have been cleared since
                self._empty(clears)
            self._restarts, self._lost = restarts + 1, lost + max(added - self._table.added, 0)
            # Steps may have been lost, so no stream may go on from its last saved step, even if the
            # next `obs` happens to match. Forgetting the names starts each one anew.
            self._streams.clear()
        self._record_progress()

    def _need_buffer(self) -> None:
        if self._buffer is self._stand_in:
            self._buffer = self._new_buffer()

    def _new_buffer(self) -> ReplayBuffer:
        plan, settings = self._plan, self._plan.settings
        shared = (
            "sampler",
            "n_step",
            "gamma",
            "history_length",
            "padding",
            "compress",
            "check_wiring",
        )
        return ReplayBuffer(
            plan.capacity_of(self._index),
            directory=plan.directory,
            seed=self._seed,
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
            ours = files if files == self.kv_store.get("dealt") else [files[self._index]]
            self.kv_store.put(f"unread/{self._index}", self._unread() | {*ours})

    def _unread(self) -> set[str]:
        """The checkpoint files that this shard has ever failed to read. They may still be good."""
        return set(self.kv_store.get(f"unread/{self._index}", ()))

    def _restore(self) -> None:
        while files := self.kv_store.get("checkpoint"):
            try:
                if files == self.kv_store.get("dealt"):
                    self._take_share(files)
                else:
                    self._resume(files)
                return
            except FileNotFoundError:
                if self.kv_store.get("checkpoint") == files:  # or else a save has just replaced it
                    raise

    def _load(self, files: list[str], index: int, **changes: Any) -> ReplayBuffer:
        path, plan = files[index], self._plan
        buffer = ReplayBuffer.load(path, shared=False, directory=plan.directory, **changes)
        if vars(buffer).get("ledger", {}).get("shard") != [index, len(files)]:
            raise ValueError(f"{path!r} is not shard {index} of {len(files)}")
        return buffer

    def _resume(self, files: list[str]) -> None:
        plan, index = self._plan, self._index
        changes = {name: getattr(plan.settings, name) for name in ("compress", "check_wiring")}
        buffer = self._load(
            files, index, capacity=plan.capacity_of(index), seed=self._seed, **changes
        )
        ledger = vars(buffer)["ledger"]
        self._buffer, self._origin = buffer, f"from {files[index]!r}"
        self._batches, self._streams = ledger["batches"], ledger["streams"]
        self._epochs, self._next_stream = ledger["epochs"], ledger["next_stream"]
        self._sampled = ledger["sampled"]
        self._clears, self._cleared = ledger.get("clears", 0), ledger.get("cleared", (0, 0))

    def _take_share(self, files: list[str]) -> None:
        """Start from a checkpoint whose steps are dealt out anew."""
        sizes, added, ledgers = zip(*map(_dealing.counts, files), strict=True)
        deal, table = _dealing.Deal(self._plan, sum(sizes)), table_of(buffer := self._new_buffer())
        for at, offset in enumerate(itertools.accumulate(sizes[:-1], initial=0)):
            if deal.concerns(self._index, offset, sizes[at]):
                with self._load(files, at) as old:
                    ids, _ = deal.shares(table_of(old), offset)[self._index]
                    copying.extend(table, table_of(old), np.sort(ids))
        self._buffer, self._origin = buffer, f"from {os.path.dirname(files[0])!r}"
        self._epochs = [epoch for ledger in ledgers for epoch in ledger["epochs"]]
        self._cleared = table.added, 0
        if self._index == 0:  # it keeps the old shards' counts, so that a rate limit goes on
            cleared = [*map(sum, zip(*(x.get("cleared", (0, 0)) for x in ledgers), strict=True))]
            self._sampled = sum(ledger["sampled"] for ledger in ledgers)
            self._cleared = table.added - (sum(added) - cleared[0]), cleared[1]

    def save(self, path: str) -> set[str]:
        """Write a checkpoint, and return the older files that must not be removed."""
        self._need_buffer()
        # Checkpoints store this attribute, so its name and its keys must stay.
        vars(self._buffer)["ledger"] = {
            "shard": [self._index, self._plan.shards],
            "batches": self._batches,
            "streams": self._streams,
            "epochs": self._epochs,
            "next_stream": self._next_stream,
            "sampled": self._sampled,
            "clears": self._clears,
            "cleared": self._cleared,
        }
        self._buffer.save(path)
        return self._unread()

    def _record_progress(self) -> None:
        """Record how many steps have been added, so that a restart can tell how many it lost."""
        record = self._restarts, self._lost, self._table.added, self._clears
        self.kv_store.put(f"shard/{self._index}/{self._life}", record)
        self._next_record = time.monotonic() + _RECORD_SECONDS

    @property
    def _table(self) -> StepTable:
        return table_of(self._buffer)

    def run(self, message: bytes, pieces: int = 1) -> bytes | list[bytes]:
        """Make some calls, and reply with the status and the value of the last, in so many pieces.

        Ray passes bytes on as they are, which takes a fraction of the time of its own pickling.
        """
        self._confirmed = 0
        for method, arguments in pickle.loads(message):
            value = getattr(self, method)(*arguments)
        life, table = (self._epoch, self._restarts, self._lost, self._origin), self._table
        status = *life, table.size(), table.added, self._sampled, self._cleared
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
        return self._buffer.stats() | {"sampled": self._sampled}

    def ids(self) -> Array:
        return self._global(self._buffer.ids())

    def episodes(self) -> tuple[Array, Array, float]:
        """The ids episode by episode, where each episode ends, and the bytes of a step."""
        ids, ends = self._table.group_episodes()
        return self._global(ids), ends, self._buffer.stats()["bytes_per_step"]

    def piece(self, ids: Array) -> StepTable | None:
        local = self._local(ids)
        return _dealing.piece(self._table, local) if local.min() >= 0 else None

    def clear(self) -> None:
        self._empty(self._clears + 1)
        self._record_progress()

    def _empty(self, clears: int) -> None:
        self._table.clear()
        self._clears, self._cleared = clears, (self._table.added, self._sampled)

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
            if (self._table.added + staged.size()) * self._plan.shards > _ids.MAX_PLACES:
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
                        cut_sliding_windows(first_layout, x.obs, x.next_obs, run.shape)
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
        were made for, and the batch of each.
        """
        if self._table.layout is None:
            return 0.0, 0.0, b"", b"", []
        locate, seed = self._table.calls.locate, seed + self._index
        ids, priorities, (mass, least) = locate(among, np.frombuffer(fractions))
        if not mass:
            return 0.0, 0.0, b"", b"", []
        if distinct and distinct[0] != mass:
            ids, priorities, _ = locate(among, _distinct_fractions(round(mass), distinct[1], seed))
        if hindsight:  # its goals must not depend on draws that were thrown away, or on others'
            self._table.engine.seed(seed)
        shares, at = [], 0
        for length, relabelled in runs if query else ():
            assert query
            shares.append(
                self._share(ids[at : at + length], query, hindsight if relabelled else None)
            )
            at += length
        self._sampled += len(ids)
        return mass, least, self._global(ids).tobytes(), priorities.tobytes(), shares

    def take_back(self, epoch: int, count: int) -> None:
        """So many of the steps that were drawn have been thrown away."""
        self._sampled -= count * (epoch == self._epoch)

    def get(self, ids: Array, query: Query) -> tuple[Any, ...] | None:
        local = self._local(ids)
        if not query.mask and (gone := local < self._table.added - len(self._buffer)).any():
            why = "it has been overwritten or cleared"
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
