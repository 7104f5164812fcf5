"""Replaces the ReplayMemory of MXNet's DQN example. It needs NumPy only.

A sample is a window of `history_length + 1` neighbouring steps. Each sampler makes the original's
draws and follows its search, round the ring too. If that ends on a window of stored, consecutive
steps, the result is the original's. If not, the sampler draws again, or raises ValueError where
there is nothing to draw. docs/migration.md lists every difference.
"""

import copy
from typing import Any, Self

import numpy as np

from .._base import checks
from .._base.types import Array
from .._native import store
from .._native.constants import SEARCH_CONSECUTIVE, SEARCH_REJECT, SEARCH_WALK_BACK
from .._records.columns import ArrayColumn
from .._records.rows import Rows
from .._schema.arrays import NUMERIC_KINDS
from ._checkpoints import Checkpointed
from ._guards import Capacity
from ._ring_array import RingArray, read_column
from ._updates import BadValueError

__all__ = ["ReplayMemory"]

_STATES, _ACTIONS, _REWARDS, _FLAGS = range(4)
_NO_WINDOWS = np.empty(0, np.int64)
_SHARED_RNG = np.random.RandomState(123456)


class ReplayMemory(Checkpointed):
    """From goreplay.compat.mxnet_memory: single frames in, stacks of `history_length` out.

    `ctx` is ignored and not saved. Memories draw from one shared `rng` until given their own.
    """

    _KIND = f"{__name__}.ReplayMemory"
    _VALUES = ("states", "actions", "rewards", "terminate_flags")
    memory_size = Capacity()

    def __init__(
        self,
        history_length: int,
        memory_size: int = 1000000,
        replay_start_size: int = 100,
        state_dim: tuple[int, ...] = (),
        action_dim: tuple[int, ...] = (),
        state_dtype: Any = "uint8",
        action_dtype: Any = "uint8",
        ctx: Any = None,
    ) -> None:
        if type(state_dim) is not tuple or type(action_dim) is not tuple:
            raise BadValueError(f"dims must be tuples, not {state_dim!r} and {action_dim!r}")
        self._rows = Rows(memory_size, _STATES, None)
        columns = [
            _column("state", state_dim, state_dtype),
            _column("action", action_dim, action_dtype),
            _column("reward", (), np.float32),
            _column("terminate_flag", (), np.bool_),
        ]
        self._rows.open(self._rows.layout_of(columns))
        self.rng = _SHARED_RNG
        self.ctx = ctx
        self.state_dim = state_dim
        self.action_dim = () if action_dim == (1,) else action_dim
        self.replay_start_size = replay_start_size
        self.history_length = history_length

    @property
    def states(self) -> RingArray:
        return RingArray(self._rows, _STATES)

    @property
    def actions(self) -> RingArray:
        return RingArray(self._rows, _ACTIONS)

    @property
    def rewards(self) -> RingArray:
        return RingArray(self._rows, _REWARDS)

    @property
    def terminate_flags(self) -> RingArray:
        return RingArray(self._rows, _FLAGS)

    @property
    def top(self) -> int:
        """The slot of the next step."""
        return self._rows.head

    @property
    def size(self) -> int:
        """The number of stored steps."""
        return self._rows.size()

    @property
    def sample_enabled(self) -> bool:
        return self.size > self.replay_start_size

    def append(self, obs: Any, action: Any, reward: Any, terminate_flag: Any) -> None:
        """Store a copy of a step, cast and broadcast as by assignment into an array."""
        step = []
        values = (obs, action, reward, terminate_flag)
        for column, value in zip(self._rows.columns, values, strict=True):
            if column.bytes_of(value) is None:
                row = np.empty((1, *column.shape), column.dtype)
                row[0] = value
                value = row[0, ...]
            step.append(value)
        self._rows.append(step)

    def latest_slice(self) -> Array:
        """The last `history_length` states."""
        history, size = self._history(), self.size
        if size < history:
            raise BadValueError(f"a slice needs {history} states, and {size} are stored")
        return read_column(self._rows, _STATES, store.newest(history))

    def clear(self) -> None:
        """Remove every step, and zero the content."""
        self._rows.clear()

    def reset(self) -> None:
        """Remove every step, and leave the content to be overwritten."""
        store.rewind(self._rows.engine)

    def copy(self) -> Self:
        """A memory with its own copy of the stored steps, and the same `rng`."""
        twin = copy.copy(self)
        twin._rows = copy.deepcopy(self._rows)
        store.trim(twin._rows.engine)
        return twin

    def sample(self, batch_size: int) -> tuple[Array, Array, Array, Array, Array]:
        """States, actions, rewards, next states and terminate flags."""
        windows = self._draw(self._check(batch_size), SEARCH_WALK_BACK, shift=1)
        both = self._empty_states(2, len(windows), self._history())
        actions, rewards, flags = self._read(windows, both, split=True)
        return both[0], actions, rewards, both[1], flags

    def sample_inplace(self, batch_size: int, states: Any, offset: int) -> tuple[Array, ...]:
        """Write random windows to `states[offset:]`. Returns actions, rewards, terminate flags."""
        count = self._check(batch_size, states, offset)
        return self._fill(self._draw(count, SEARCH_REJECT, shift=1), states, offset)

    def sample_last(self, batch_size: int, states: Any, offset: int) -> tuple[Array, ...]:
        """As `sample_inplace`, with the newest windows."""
        count = self._check(batch_size, states, offset)
        windows = self._search(np.full(count, -self._history() - 1), SEARCH_CONSECUTIVE)
        if len(windows) < count:
            raise ValueError(f"cannot sample {count} windows: only {len(windows)} are valid")
        return self._fill(windows, states, offset)

    def sample_mix(
        self, batch_size: int, states: Any, offset: int, current_index: int
    ) -> tuple[Array, ...]:
        """As `sample_inplace`, but the first window ends at `top + current_index`, or before."""
        count = self._check(batch_size, states, offset)
        if count == 0:
            return self._read(_NO_WINDOWS, self._empty_states(0))
        index = checks.integer("current_index", current_index, -(2**62), 2**62)
        current = self._search(np.array([index - self._history()]), SEARCH_WALK_BACK)
        if len(current) == 0:
            raise ValueError(f"current_index {index} leads to no window of stored steps")
        low, high = self._draw_range()
        windows = np.concatenate([current, self._draw(count - 1, SEARCH_WALK_BACK, shift=0)])
        self.rng.randint(low, high)  # the original draws once more than it uses
        return self._fill(windows, states, offset)

    def _attributes(self) -> dict[str, Any]:
        return {**super()._attributes(), "ctx": None}

    def _history(self) -> int:
        return checks.integer("history_length", self.history_length, 0, checks.MAX_CAPACITY)

    def _check(self, batch_size: int, states: Any = None, offset: int = 0) -> int:
        count, size = checks.integer("batch_size", batch_size, 0, checks.MAX_BATCH), self.size
        start, history = self.replay_start_size, self._history()
        if size < count:
            raise BadValueError(f"cannot sample {count} steps from a memory of {size}")
        if start < history:
            raise BadValueError(f"replay_start_size {start} is below history_length {history}")
        if size <= start:
            raise ValueError(f"sampling needs more than {start} steps, and {size} are stored")
        if states is not None and count and not -len(states) <= offset <= len(states) - count:
            raise IndexError(f"{count} windows from row {offset} do not fit {len(states)} rows")
        return count

    # Below, a window is named by how far its first step lies from `top`: -1 is the newest step.

    def _search(self, starts: Array, search: int) -> Array:
        """The valid windows that a search from each of these ends on."""
        return store.find_windows(self._rows.engine, starts, self._history(), _FLAGS, search)

    def _draw_range(self) -> tuple[int, int]:
        """The windows that the original draws from. It leaves the newest one out."""
        history = self._history()
        low, high = -self.size, -history - 1
        if low >= high:
            raise ValueError(f"drawing a window needs at least {history + 2} stored steps")
        return low, high

    def _check_drawable(self, search: int) -> tuple[int, int]:
        """The range to draw from, unless no draw from it could ever find a valid window."""
        low, high = self._draw_range()
        # Walking back from the last window in range passes every one that a draw can reach.
        nearest = self._search(np.array([high - 1]), SEARCH_WALK_BACK)
        if len(nearest) == 0 or (search == SEARCH_REJECT and nearest[0] == high):
            raise ValueError("cannot sample: an episode ends inside every window")
        return low, high

    def _draw(self, count: int, search: int, shift: int) -> Array:
        """Random windows. The original draws each one's start plus `shift`."""
        found = [_NO_WINDOWS]
        while count:
            if len(found[-1]) == 0:  # at first, and again in case another thread has cleared it
                low, high = self._check_drawable(search)
            # Each window takes at least one draw, so this never draws more than the original.
            starts = self.rng.randint(low + shift, high + shift, count) - shift
            found.append(self._search(starts, search))
            count -= len(found[-1])
        return found[-1] if len(found) <= 2 else np.concatenate(found)

    def _empty_states(self, *leading: int) -> Array:
        column = self._rows.columns[_STATES]
        return self._rows.engine.empty(leading + column.shape, column.dtype)

    def _read(self, windows: Array, states: Array, split: bool = False) -> tuple[Array, ...]:
        """Fill `states`, and return the action, reward and flag of each window's last step."""
        count, rows = len(windows), self._rows
        actions = np.empty((count, *self.action_dim), rows.columns[_ACTIONS].dtype)
        outcomes = actions, np.empty(count, np.float32), np.empty(count, np.bool_)
        history = self._history()
        store.gather_windows(rows.engine, windows, history, _FLAGS, states, outcomes, split=split)
        return outcomes

    def _fill(self, windows: Array, states: Any, offset: int) -> tuple[Array, ...]:
        column, length = self._rows.columns[_STATES], self._history() + 1
        if (
            type(states) is np.ndarray
            and states.dtype == column.dtype
            and states.shape[1:] == (length, *column.shape)
            and states.flags.carray
            and offset >= 0
        ):
            return self._read(windows, states[offset : offset + len(windows)])
        outcomes = self._read(windows, read := self._empty_states(len(windows), length))
        for row, window in enumerate(read, offset):
            states[row] = window
        return outcomes


def _column(name: str, shape: tuple[int, ...], dtype: Any) -> ArrayColumn:
    if np.dtype(dtype).kind not in NUMERIC_KINDS:
        raise TypeError(f"{name}_dtype must be numeric, not {np.dtype(dtype)}")
    lengths = tuple(checks.integer(f"{name}_dim", n, 0, checks.MAX_CAPACITY) for n in shape)
    return ArrayColumn(lengths, np.dtype(dtype).str)
