"""Puts each of TorchRL's trajectories on a stream, however its batches are cut or flattened."""

import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...buffer import ReplayBuffer
from .. import _api as api
from .._api import Array, StepTable, Stream, mistakes, stored, table_of
from . import _tensordicts
from ._tensordicts import COUNT, DONE, REWARD, TERMINATED, Columns, blanks, is_next

# An abandoned trajectory never ends, and would keep its stream for ever. So once this many are
# open, the one that has been idle longest gives up its stream.
_MAX_OPEN = 2**15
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
    """A trajectory that may go on."""

    row: int  # which of this process's streams it has
    count: int  # how many steps it has had
    last: Columns  # its last step's values for the keys that are only under "next"


@stored
class Trajectories:
    """Which stream each open trajectory has."""

    def __init__(self) -> None:
        self._open: dict[int, _Open] = {}  # by trajectory id, least recently used first
        self._free: list[int] = []

    def write(
        self, buffer: ReplayBuffer, columns: Columns, length: int, errors: Array | None
    ) -> Array:
        """Add steps, and return their ids. The columns hold rows of `length` steps, end to end."""
        with _locks.setdefault(self, api.new_lock()):
            # Work on a copy, so that a write that fails, or a fork during one, finds no trajectory
            # ahead of its stored steps.
            draft, table = Trajectories(), table_of(buffer)
            if layout := table.find_layout():
                if new := _tensordicts.check_like_stored(columns, layout):
                    table = _widened(table, layout, new)
                draft._open, draft._free = self._open.copy(), self._free.copy()
            runs = draft._advance(table, columns, length, errors)
            ids = api.add_runs(api.advised(table, _ADVICE), runs)
            vars(self).update(vars(draft))
            api.replace_table(buffer, table)
        table.after_adding(ids.item(-1))
        return ids

    def _advance(
        self, table: StepTable, columns: Columns, length: int, errors: Array | None
    ) -> list[tuple[int, api.Steps]]:
        """Move the trajectories past these steps, and return each run of them with its stream."""
        obs, next_obs, extras = _tensordicts.split(columns)
        terminated = columns.get(TERMINATED, columns[DONE]).reshape(-1)
        # "truncated" alone ends nothing: TorchRL's trainers set it on steps that go on.
        done = columns[DONE].reshape(-1) | terminated
        total = len(done)
        names = columns.get(("collector", "traj_ids"), np.arange(total) // length).reshape(total)
        # The engine sums this float32 copy for n-step returns. It may overflow without harm: with
        # an n_step of 1 samples take the reward from the extras, and otherwise it is float32
        # already.
        with np.errstate(over="ignore"):
            reward = columns.get(REWARD, np.zeros(total)).astype(np.float32)
        cuts = np.flatnonzero(done[:-1] | (names[:-1] != names[1:])) + 1
        runs = []
        for start, stop in itertools.pairwise([0, *cuts.tolist(), total]):
            run, name = slice(start, stop), int(names[start])
            before, after = _rows(obs, run), _rows(next_obs, run)
            state = self._resume(name, after)
            # The engine continues an episode only where `obs` repeats the last `next_obs`. So for a
            # key that is only under "next", `obs` gets the value of the step before.
            for key, last in state.last.items():
                before[key] = np.concatenate([last, after[key][:-1]])
            before[COUNT] = state.count + np.arange(stop - start)
            after[COUNT] = before[COUNT] + 1
            flags = terminated[run], done[run] & ~terminated[run]
            error = None if errors is None else errors[run]
            steps = api.Steps(before, {}, reward[run], after, *flags, error, _rows(extras, run))
            runs.append((Stream.of_row(table, state.row).number, steps))
            if done[stop - 1]:
                self._free.append(self._open.pop(name).row)
            else:
                ends = {key: after[key][-1:].copy() for key in state.last}
                self._open[name] = _Open(state.row, state.count + stop - start, ends)
        return runs

    def _resume(self, name: int, next_obs: Columns) -> _Open:
        """The state of a trajectory, which is given a stream if it is new."""
        state = self._open.pop(name, None)
        if state is None:
            if len(self._open) == _MAX_OPEN:
                self._free.append(self._open.pop(next(iter(self._open))).row)
            # The stream may have held another trajectory. This one cannot be taken to continue it:
            # its first `obs` has a COUNT of 0, which no `next_obs` has.
            last = {key: np.zeros_like(x[:1]) for key, x in next_obs.items() if is_next(key)}
            state = _Open(self._free.pop() if self._free else len(self._open), 0, last)
        self._open[name] = state
        return state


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


def _rows(columns: Columns, run: slice) -> Columns:
    return {key: column[run] for key, column in columns.items()}
