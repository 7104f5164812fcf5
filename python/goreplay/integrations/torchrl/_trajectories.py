"""Puts each of TorchRL's trajectories on a stream, however its batches are cut or flattened."""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...buffer import ReplayBuffer
from .. import _api as api
from .._api import Array, StepTable, mistakes, stored, table_of
from . import _tensordicts
from ._runs import Runs
from ._tensordicts import (
    COUNT,
    DONE,
    REWARD,
    TERMINATED,
    TRAJECTORY,
    Columns,
    Key,
    Structure,
    blanks,
)

# An abandoned trajectory never ends, and would keep its stream for ever. So once this many are
# open, the one that has been idle longest gives up its stream.
_MAX_OPEN = 2**15
_STEP = _MAX_OPEN  # more than any row
_FILLED_AT_ONCE = 4096
_ADVICE = mistakes.ADVICE | {
    mistakes.BREAKS: (
        "Add each trajectory's steps in order, with its ('collector', 'traj_ids'), and several "
        "with `extend`. Normalise after sampling. Unrelated steps need n_step=1."
    ),
    mistakes.IN_PLACE: "Clone each tensordict that the environment returns.",
}

# The lock that a buffer's writing threads take turns with. It is kept here to stay out of pickles.
# A forked child makes new ones, since it lacks the threads that would release its parent's.
_locks: weakref.WeakKeyDictionary["Trajectories", Any] = weakref.WeakKeyDictionary()
api.at_fork(after_in_child=_locks.clear)


@stored
@dataclass
class _Open:
    """A trajectory that may go on, as pickles have it."""

    row: int  # which of this process's streams it has
    count: int  # how many steps it has had
    last: Columns  # its last step's values for the keys that are only under "next"


@stored
class Trajectories:
    """Which stream each open trajectory has."""

    def __init__(self) -> None:
        # By trajectory id, least recently used first: `count * _STEP + row`, as `_Open` has those.
        # A loop over such numbers takes half as long as one over pairs.
        self._open: dict[int, int] = {}
        self._free: list[int] = []
        # Each row's last values for the keys that are only under "next", and then a row of zeros.
        self._last: Columns = {}
        # The layout and the kinds of columns that have last passed the checks, and their structure.
        self._passed: tuple[api.Layout | None, list[Any], Structure] | None = None

    def __getstate__(self) -> dict[str, Any]:
        with _locks.setdefault(self, api.new_lock()):
            states = {}
            for name, state in self._open.items():
                count, row = divmod(state, _STEP)
                states[name] = _Open(row, count, {key: x[[row]] for key, x in self._last.items()})
            return {"_open": states, "_free": self._free}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Trajectories()), _free=state["_free"])
        self._open = {name: x.count * _STEP + x.row for name, x in state["_open"].items()}
        for each in state["_open"].values():
            for key, value in each.last.items():
                self._lasts(key, value)[each.row] = value[0]

    def write(
        self,
        buffer: ReplayBuffer,
        entries: Columns,
        batch: torch.Size,
        length: int,
        errors: Array | None,
    ) -> Array:
        """Add steps, and return their ids. The batch holds rows of `length` steps, end to end."""
        with _locks.get(self) or _locks.setdefault(self, api.new_lock()):
            # Work on a copy, so that a write that fails, or a fork during one, finds no trajectory
            # ahead of its stored steps.
            draft = Trajectories()
            draft._open, draft._free = self._open.copy(), self._free.copy()
            draft._last = self._last.copy()
            table, columns, structure = self._checked(table_of(buffer), entries, batch)
            ids = draft._add(api.advised(table, _ADVICE), columns, structure, length, errors)
            vars(self).update(_open=draft._open, _free=draft._free, _last=draft._last)
            api.replace_table(buffer, table)
        table.after_adding(ids.item(-1))
        return ids

    def _checked(
        self, table: StepTable, entries: Columns, batch: torch.Size
    ) -> tuple[StepTable, Columns, Structure]:
        """A table and columns that fit each other."""
        layout, kinds = table.find_layout(), _tensordicts.kinds_of(entries, len(batch))
        if (passed := self._passed) and passed[0] is layout and passed[1] == kinds:
            return table, passed[2].columns(entries, batch), passed[2]
        given = _tensordicts.checked_columns(entries, batch, table.settings.n_step)
        columns = given.copy()
        new = _tensordicts.check_like_stored(columns, layout) if layout else {}
        structure = Structure(columns)
        if layout and new:
            table = _widened(table, layout, new)
        elif layout and _tensordicts.kinds_of(columns, 1) == _tensordicts.kinds_of(given, 1):
            self._passed = layout, kinds, structure
        return table, columns, structure

    def _add(
        self,
        table: StepTable,
        columns: Columns,
        structure: Structure,
        length: int,
        errors: Array | None,
    ) -> Array:
        """Move the trajectories past these steps, and store them all in one call."""
        terminated = columns[TERMINATED if TERMINATED in columns else DONE].ravel()
        # "truncated" alone ends nothing: TorchRL's trainers set it on steps that go on.
        done, places = columns[DONE].ravel() | terminated, np.arange(len(terminated))
        names = (
            columns[TRAJECTORY].reshape(len(done)) if TRAJECTORY in columns else places // length
        )
        rows, counts = self._resume(runs := Runs(names, done))
        obs = {key: columns[key] for key, _ in structure.paired}
        next_obs = {key: columns[later] for key, later in structure.paired}
        # The engine continues an episode only where `obs` repeats the last `next_obs`. So for a
        # key that is only under "next", `obs` gets the value of the step before.
        for key in structure.only_next:
            column = next_obs[key] = columns[key]
            obs[key] = runs.shifted(column, self._lasts(key, column))
        obs[COUNT] = runs.for_each_step(counts - runs.starts) + places
        next_obs[COUNT] = obs[COUNT] + 1
        extras = {key: columns[key] for key in structure.extras}
        reward, truncated = _summed_reward(columns), done ^ terminated
        steps = api.Steps(obs, {}, reward, next_obs, terminated, truncated, errors, extras)
        first, stride = table.streams.rows(None)
        streams = runs.for_each_step(first + stride * rows)
        is_vector = runs.are_single and len(done) <= api.checks.MAX_STREAMS
        ids = table.add_many_quietly(steps, streams, int(is_vector), None)
        # The copy shares these arrays, so they change only now. Of a row's runs, the last wins.
        for key in structure.only_next:
            self._last[key][rows] = runs.at_ends(next_obs[key])
        return ids

    def _resume(self, runs: Runs) -> tuple[Array, Array]:
        """Each run's row and count. A new trajectory is given a stream."""
        states, found = self._open, list[int]()
        for name, advance in zip(runs.names, (runs.advances * _STEP).tolist(), strict=True):
            state = states.pop(name, 0) or self._unused_row()
            found.append(state)
            if advance:
                states[name] = state + advance
            else:
                self._free.append(state % _STEP)
        counts, rows = np.divmod(np.fromiter(found, np.int64, len(found)), _STEP)
        runs.place(rows, counts)
        return rows, counts

    def _unused_row(self) -> int:
        """Its stream may have held another trajectory, which the new one will not seem to continue.

        That is because a first `obs` has a COUNT of 0, which no `next_obs` has.
        """
        if len(self._open) == _MAX_OPEN:
            return self._open.pop(next(iter(self._open))) % _STEP
        return self._free.pop() if self._free else len(self._open)

    def _lasts(self, key: Key, column: Array) -> Array:
        """The array in `_last`, with room for every row."""
        rows, old = len(self._open) + len(self._free), self._last.get(key, column[:0])
        if len(old) <= rows:
            self._last[key] = np.zeros((2 * rows, *column.shape[1:]), column.dtype)
            self._last[key][: len(old)] = old
        lasts: Array = self._last[key]
        return lasts


def _summed_reward(columns: Columns) -> Any:
    """The float32 copy of the reward that the engine sums for n-step returns.

    It may overflow without harm: with an n_step of 1 samples take the reward from the extras, and
    otherwise it is float32 already.
    """
    if REWARD not in columns:
        return np.zeros(len(columns[DONE]), np.float32)
    if columns[REWARD].dtype is torch.float32:
        return columns[REWARD]
    with np.errstate(over="ignore"):
        return columns[REWARD].astype(np.float32)


def _widened(table: StepTable, layout: api.Layout, new: Columns) -> StepTable:
    """A copy of the table that has room for more keys, which are NaN in the steps so far."""
    if api.is_shared(table):
        raise ValueError(
            f"expected the keys of the first steps, and got the new {[*new]}. With `shared` or "
            "`directory` they are fixed: give the first steps these too, as NaN"
        )
    leaves = {key: api.Leaf(column.shape[1:], column.dtype) for key, column in new.items()}
    wider = api.with_extras(table, layout, leaves)
    held = wider.ids()
    for start in held[::_FILLED_AT_ONCE]:
        ids = np.arange(start, min(start + _FILLED_AT_ONCE, held.stop))
        marks = [blanks(key, len(ids), leaf) for key, leaf in leaves.items()]
        wider.update_extras(ids, [*[None] * len(layout.extras.leaves), *marks])
    return wider
