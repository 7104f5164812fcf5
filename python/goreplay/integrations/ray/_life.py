"""How a shard starts, saves itself, and comes back after a death."""

import itertools
import os
import time
from typing import Any

import numpy as np

from ..._steps import copying
from ..._steps.table import StepTable, table_of
from ...buffer import ReplayBuffer
from . import _dealing, _ids
from ._arrivals import Arrivals
from ._kv_store import KeyValueStore
from ._plan import Plan
from ._removals import Removals

_RECORD_SECONDS = 1.0  # between two records of a shard's progress
_RETRY_SECONDS = (0.25, 0.5, 1.0)  # between a restart's attempts to read its checkpoint


class Life:
    """The part of a Shard that has its buffer and its ledger."""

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
        # The buffer's own number for each stream, by the name that `Shard` gives the stream.
        self._streams: dict[tuple[str, int], int] = {}
        self._epochs: list[int] = []
        self._next_stream = self._sampled = self._clears = 0
        self._cleared = (0, 0)
        self._arrivals, self._removed = Arrivals([0, 0], [0]), Removals(plan, index)
        self._started_from: str | None = None  # a file of the checkpoint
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
        if self._started_from:
            self._removed.started(self._started_from, self._table.added, self._epoch)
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
            "max_draws",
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
                removed = self._removed.since(files[0])
                if files == self.kv_store.get("dealt"):
                    self._take_share(files)
                else:
                    self._resume(files)
                self._buffer.remove(removed)
                self._started_from = files[0]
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
        rows = self._table.ids()
        self._arrivals = Arrivals(*ledger.get("arrivals", ([rows.start, rows.stop], [0])))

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
        self._cleared, self._arrivals = (table.added, 0), Arrivals([0, table.added], [0])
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
            "arrivals": self._arrivals.state(),
        }
        self._buffer.save(path)
        if files := self.kv_store.get("checkpoint"):
            self._removed.drop_before(files[0])
        self._removed.follow(path, self._table.added, [self._epoch])
        return self._unread()

    def _record_progress(self) -> None:
        """Record how many steps have been added, so that a restart can tell how many it lost."""
        record = self._restarts, self._lost, self._table.added, self._clears
        self.kv_store.put(f"shard/{self._index}/{self._life}", record)
        self._next_record = time.monotonic() + _RECORD_SECONDS

    @property
    def _table(self) -> StepTable:
        return table_of(self._buffer)

    def _empty(self, clears: int) -> None:
        self._table.clear()
        self._clears, self._cleared = clears, (self._table.added, self._sampled)
