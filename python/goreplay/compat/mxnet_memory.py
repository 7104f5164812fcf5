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
from .._native._bridge import call
from .._records.columns import ArrayColumn
from .._records.rows import Rows
from .._schema.arrays import NUMERIC_KINDS
from ._checkpoints import Checkpointed
from ._guards import Capacity
from ._ring_array import RingArray, read_column
from ._updates import BadValueError

__all__ = ["ReplayMemory"]

_STATES, _ACTIONS, _REWARDS, _FLAGS = range(4)
_REJECT, _WALK_BACK, _CHAIN = range(3)  # store.Search, in Go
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
        self._rows.open(
            [
                _column("state", state_dim, state_dtype),
                _column("action", action_dim, action_dtype),
                _column("reward", (), np.float32),
                _column("terminate_flag", (), np.bool_),
            ]
        )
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
        return len(self._rows)

    @property
    def sample_enabled(self) -> bool:
        return self.size > self.replay_start_size

    def append(self, obs: Any, action: Any, reward: Any, terminate_flag: Any) -> None:
        """Store a copy of a step, cast and broadcast as by assignment into an array."""
        step = []
        values = (obs, action, reward, terminate_flag)
        for column, value in zip(self._rows.columns, values, strict=True):
            if column.span(value) is None:
                row = np.empty((1, *column.shape), column.dtype)
                row[0] = value
                value = row[0, ...]
            step.append(value)
        self._rows.append(step)

    def latest_slice(self) -> Array:
        """The last `history_length` states."""
        with self._rows.engine.lock:
            history, top = self._history(), self.top
            if self.size < history:
                raise BadValueError(f"a slice needs {history} states, and {self.size} are stored")
            slots = np.arange(top - history, top) % self._rows.capacity
            return read_column(self._rows, _STATES, slots)

    def clear(self) -> None:
        """Remove every step, and zero the content."""
        engine = self._rows.engine
        with engine.lock:
            engine.go.ClearLong(engine.root)

    def reset(self) -> None:
        """Remove every step, and leave the content to be overwritten."""
        engine = self._rows.engine
        with engine.lock:
            engine.go.Rewind(engine.root)

    def copy(self) -> Self:
        """A memory with its own copy of the stored steps, and the same `rng`."""
        twin = copy.copy(self)
        twin._rows = copy.deepcopy(self._rows)
        engine = twin._rows.engine
        with engine.lock:
            engine.go.TrimLong(engine.root)
        return twin

    def sample(self, batch_size: int) -> tuple[Array, Array, Array, Array, Array]:
        """States, actions, rewards, next states and terminate flags."""
        with self._rows.engine.lock:
            windows = self._draw(self._check(batch_size), _WALK_BACK, shift=1)
            # One read, which is then large enough for a second core to help with.
            both = np.array([windows[:, :-1], windows[:, 1:]])
            states, next_states = read_column(self._rows, _STATES, both)
            actions, rewards, flags = self._outcomes(windows)
        return states, actions, rewards, next_states, flags

    def sample_inplace(self, batch_size: int, states: Any, offset: int) -> tuple[Array, ...]:
        """Write random windows to `states[offset:]`. Returns actions, rewards, terminate flags."""
        with self._rows.engine.lock:
            count = self._check(batch_size, states, offset)
            return self._fill(self._draw(count, _REJECT, shift=1), states, offset)

    def sample_last(self, batch_size: int, states: Any, offset: int) -> tuple[Array, ...]:
        """As `sample_inplace`, with the newest windows."""
        with self._rows.engine.lock:
            count = self._check(batch_size, states, offset)
            windows = self._search(np.full(count, self.top - self._history() - 1), _CHAIN)
            if len(windows) < count:
                raise ValueError(f"cannot sample {count} windows: only {len(windows)} are valid")
            return self._fill(windows, states, offset)

    def sample_mix(
        self, batch_size: int, states: Any, offset: int, current_index: int
    ) -> tuple[Array, ...]:
        """As `sample_inplace`, but the first window ends at `top + current_index`, or before."""
        with self._rows.engine.lock:
            count = self._check(batch_size, states, offset)
            if count == 0:
                return self._outcomes(self._search(np.empty(0), _REJECT))
            index = checks.integer("current_index", current_index, -(2**62), 2**62)
            current = self._search(np.array([self.top - self._history() + index]), _WALK_BACK)
            if len(current) == 0:
                raise ValueError(f"current_index {index} leads to no window of stored steps")
            low, high = self._draw_range()
            windows = np.concatenate([current, self._draw(count - 1, _WALK_BACK, shift=0)])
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

    def _search(self, firsts: Array, search: int) -> Array:
        """The slots of the valid windows that a search from each first slot ends on."""
        engine, history = self._rows.engine, self._history()
        windows = np.empty((len(firsts), history + 1), np.int64)
        spans = [np.asarray(firsts, np.int64), windows]
        return windows[: call(engine.go.Windows, spans, engine.root, history, _FLAGS, search)]

    def _draw_range(self) -> tuple[int, int]:
        """The first slots that the original draws from. It leaves the newest window out."""
        top, history = self.top, self._history()
        low, high = top - self.size, top - history - 1
        if low >= high:
            raise ValueError(f"drawing a window needs at least {history + 2} stored steps")
        return low, high

    def _draw(self, count: int, search: int, shift: int) -> Array:
        """Random windows. The original draws each first slot plus `shift`."""
        if count == 0:
            return self._search(np.empty(0), search)
        low, high = self._draw_range()
        # Walking back from the last slot in range passes every window that a draw can reach.
        nearest = self._search(np.array([high - 1]), _WALK_BACK)
        if len(nearest) == 0 or (search == _REJECT and nearest[0, 0] == high % self._rows.capacity):
            raise ValueError("cannot sample: an episode ends inside every window")
        found = []
        while count:
            # Each window takes a draw or more, so this never draws past the original's last.
            firsts = self.rng.randint(low + shift, high + shift, count) - shift
            found.append(self._search(firsts, search))
            count -= len(found[-1])
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _outcomes(self, windows: Array) -> tuple[Array, Array, Array]:
        count = len(windows)
        actions = np.empty((count, *self.action_dim), self._rows.columns[_ACTIONS].dtype)
        rewards, flags = np.empty(count, np.float32), np.empty(count, np.bool_)
        self._rows.gather_into(windows[:, -1].copy(), [None, actions, rewards, flags])
        return actions, rewards, flags

    def _fill(self, windows: Array, states: Any, offset: int) -> tuple[Array, ...]:
        column = self._rows.columns[_STATES]
        if (
            type(states) is np.ndarray
            and states.dtype == column.dtype
            and states.shape[1:] == windows.shape[1:] + column.shape
            and states.flags.carray
            and offset >= 0
        ):
            read_column(self._rows, _STATES, windows, states[offset : offset + len(windows)])
        else:
            for row, window in enumerate(read_column(self._rows, _STATES, windows), offset):
                states[row] = window
        return self._outcomes(windows)


def _column(name: str, shape: tuple[int, ...], dtype: Any) -> ArrayColumn:
    if np.dtype(dtype).kind not in NUMERIC_KINDS:
        raise TypeError(f"{name}_dtype must be numeric, not {np.dtype(dtype)}")
    lengths = tuple(checks.integer(f"{name}_dim", n, 0, checks.MAX_CAPACITY) for n in shape)
    return ArrayColumn(lengths, np.dtype(dtype).str)
