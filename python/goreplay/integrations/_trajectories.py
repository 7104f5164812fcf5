"""Puts each of TorchRL's trajectories on a stream, however its batches are cut or flattened."""

import itertools
import os
import threading
from dataclasses import dataclass

import numpy as np

from .._base.types import Array
from .._steps.streams import Stream
from .._steps.table import table_of
from .._steps.writes import Steps
from ..buffer import ReplayBuffer
from ._tensordicts import COUNT, DONE, REWARD, TERMINATED, Columns, is_next, split

# An abandoned trajectory never ends, and would keep its stream for ever. So once this many are
# open, the one that has been idle longest gives up its stream.
_MAX_OPEN = 2**15

# One lock serves all buffers, since a lock in each would have to be kept out of its pickles. A fork
# waits for it, so that the child inherits no half-finished write.
WRITING = threading.RLock()
os.register_at_fork(
    before=WRITING.acquire,
    after_in_parent=WRITING.release,
    after_in_child=WRITING.release,
)


@dataclass
class _Open:
    """A trajectory that may go on."""

    row: int  # which of this process's streams it has
    count: int  # how many steps it has had
    last: Columns  # its last step's values for the keys that are only under "next"


class Trajectories:
    """Which stream each open trajectory has. Hold `WRITING` around every use.

    Stored pickles name this class and `_Open`, so both must stay in this module.
    """

    def __init__(self) -> None:
        self._open: dict[int, _Open] = {}  # by trajectory id, least recently used first
        self._free: list[int] = []

    def write(
        self, buffer: ReplayBuffer, columns: Columns, length: int, errors: Array | None
    ) -> Array:
        """Add steps, and return their ids. The columns hold rows of `length` steps, end to end."""
        obs, next_obs, extras = split(columns)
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
        ids = np.empty(total, np.int64)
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
            steps: Steps = (
                before,
                {},
                reward[run],
                after,
                *flags,
                error,
                _rows(extras, run),
            )
            ids[run] = Stream.of_row(table_of(buffer), state.row).extend(steps)
            if done[stop - 1]:
                self._free.append(self._open.pop(name).row)
            else:
                state.count += stop - start
                state.last = {key: after[key][-1:].copy() for key in state.last}
        return ids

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


def _rows(columns: Columns, run: slice) -> Columns:
    return {key: column[run] for key, column in columns.items()}
