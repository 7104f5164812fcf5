"""Replaces the ReplayMemory of MXNet's DQN example. It needs NumPy only.

A sample is a window of `history_length + 1` neighbouring steps. The original draws a start and, if
an episode ends inside that window, searches for another, wrapping round the ring. Each method here
makes the same draws and the same search. If that finds a window of stored, consecutive steps, the
result is the original's. If not, the method draws again, or raises ValueError where there is
nothing to draw.

docs/migration.md lists the differences. These faults are corrected as well:

- The original hangs when no window is valid. This class raises ValueError.
- It cannot sample with `action_dim=(1,)`. This class returns actions of shape (B,).
- It cannot `copy()` with `state_dim=()`. This class can.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.types import Array, Self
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
_SHARED_RNG = np.random.RandomState(123456)


class _Outputs(NamedTuple):
    """Arrays with a row for each window, as `store.read_windows` takes them."""

    states: tuple[Array, ...]
    outcomes: tuple[Array, ...]  # the action, reward and flag of each window's last step

    def rows(self, start: int, stop: int | None = None) -> "_Outputs":
        return _Outputs(*(tuple(array[start:stop] for array in group) for group in self))


class ReplayMemory(Checkpointed):
    """From goreplay.compat.mxnet_memory: single frames in, stacks of `history_length` out.

    All memories draw from one shared generator, unless you assign another to `rng`.

    Args:
        history_length: how many consecutive states make a stack.
        memory_size: the most steps to keep. A new step then replaces the oldest.
        replay_start_size: sampling needs more steps than this.
        state_dim, action_dim: the shape of one state and of one action, as tuples.
        state_dtype, action_dtype: the numeric dtypes that they are cast to.
        ctx: ignored, and not saved.
        compress: keep frames compressed, without loss.

    Raises:
        TypeError: a dtype is not numeric, or a size is not an integer.
        ValueError: a shape is not a tuple, or a size is out of range.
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
        *,
        compress: bool = False,
    ) -> None:
        if type(state_dim) is not tuple or type(action_dim) is not tuple:
            raise BadValueError(f"dims must be tuples, not {state_dim!r} and {action_dim!r}")
        self._rows = Rows(memory_size, _STATES, None, compress=compress)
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
        """The state in each slot. Read-only."""
        return RingArray(self._rows, _STATES)

    @property
    def actions(self) -> RingArray:
        """The action in each slot. Read-only."""
        return RingArray(self._rows, _ACTIONS)

    @property
    def rewards(self) -> RingArray:
        """The reward in each slot. Read-only."""
        return RingArray(self._rows, _REWARDS)

    @property
    def terminate_flags(self) -> RingArray:
        """Whether the step in each slot ends an episode. Read-only."""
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
        """Whether more than `replay_start_size` steps are stored."""
        return self.size > self.replay_start_size

    def append(self, obs: Any, action: Any, reward: Any, terminate_flag: Any) -> None:
        """Store a copy of a step. Values are cast and broadcast as by assignment into an array.

        Args:
            obs: one state, not a stack.
            action: of the shape `action_dim`.
            reward: a number. It is stored as float32.
            terminate_flag: whether the episode ends with this step.

        Raises:
            TypeError, ValueError, OverflowError: NumPy cannot assign a value to its array.
        """
        step = []
        values = (obs, action, reward, terminate_flag)
        for column, value in zip(self._rows.columns, values, strict=True):
            if column.bytes_of(value) is None:
                row = np.empty((1, *column.shape), column.dtype)
                row[0] = value
                value = row[0, ...]
            step.append(value)
        self._rows.append(tuple(step))

    def latest_slice(self) -> Array:
        """The stack to act on.

        Returns:
            The last `history_length` states, oldest first.

        Raises:
            ValueError: fewer than that are stored.
        """
        history, size = self._history(), self.size
        if size < history:
            raise BadValueError(f"a slice needs {history} states, and {size} are stored")
        return read_column(self._rows, _STATES, store.newest(history))

    def clear(self) -> None:
        """Remove every step, and fill `states` and the other arrays with zeros."""
        self._rows.clear()

    def reset(self) -> None:
        """Remove every step, but leave its values in `states` and the other arrays."""
        store.rewind(self._rows.engine)

    def copy(self) -> Self:
        """Copy the memory.

        Returns:
            A memory with its own copy of the stored steps, which shares this one's `rng`.
        """
        twin = copy.copy(self)
        twin._rows = copy.deepcopy(self._rows)
        store.trim(twin._rows.engine)
        return twin

    def sample(self, batch_size: int) -> tuple[Array, Array, Array, Array, Array]:
        """Draw windows of `history_length + 1` steps, with replacement.

        Args:
            batch_size: how many.

        Returns:
            Arrays of states, actions, rewards, next states and terminate flags. The states are a
            window without its last step, and the next states are the window without its first. The
            other values are those of its last step.

        Raises:
            ValueError: too few steps are stored, `replay_start_size` is below `history_length`, or
                an episode ends inside every window.
        """
        count = self._check(batch_size)
        both = self._empty_states(2, count, self._history())
        outputs = self._outputs(both[0], both[1])
        self._draw(outputs, SEARCH_WALK_BACK, shift=1)
        (states, next_states), (actions, rewards, flags) = outputs
        return states, actions, rewards, next_states, flags

    def sample_inplace(self, batch_size: int, states: Any, offset: int) -> tuple[Array, ...]:
        """Draw windows, and write their states into an array of yours.

        Args:
            batch_size: how many.
            states: an array whose rows each hold `history_length + 1` states.
            offset: the first row to write.

        Returns:
            Arrays of the action, reward and terminate flag of each window's last step.

        Raises:
            IndexError: the windows do not fit in `states` from that row on.
            ValueError: as for `sample`.
        """
        count = self._check(batch_size, states, offset)
        with self._filling(states, offset, count) as outputs:
            self._draw(outputs, SEARCH_REJECT, shift=1)
        return outputs.outcomes

    def sample_last(self, batch_size: int, states: Any, offset: int) -> tuple[Array, ...]:
        """Write the newest windows into an array of yours, newest first.

        Args:
            batch_size, states, offset: as for `sample_inplace`.

        Returns:
            As `sample_inplace`.

        Raises:
            IndexError, ValueError: as for `sample_inplace`, or too few windows are valid.
        """
        count = self._check(batch_size, states, offset)
        with self._filling(states, offset, count) as outputs:
            found = self._read(np.full(count, -self._history() - 1), SEARCH_CONSECUTIVE, outputs)
            if found < count:
                raise ValueError(f"cannot sample {count} windows: only {found} are valid")
        return outputs.outcomes

    def sample_mix(
        self, batch_size: int, states: Any, offset: int, current_index: int
    ) -> tuple[Array, ...]:
        """Write one chosen window and then random ones into an array of yours.

        Args:
            batch_size, states, offset: as for `sample_inplace`.
            current_index: the chosen window ends at the slot `top + current_index`, so -1 is the
                newest. If an episode ends inside it, the nearest older window is taken.

        Returns:
            As `sample_inplace`.

        Raises:
            IndexError, ValueError: as for `sample_inplace`, or `current_index` leads to no window
                of stored steps.
        """
        count = self._check(batch_size, states, offset)
        if count == 0:
            return self._outputs(self._empty_states(0)).outcomes
        index = checks.integer("current_index", current_index, -(2**62), 2**62)
        current = np.array([index - self._history()])
        nowhere = f"current_index {index} leads to no window of stored steps"
        # Every check comes first, so that a call which fails leaves `states` as it was.
        if len(self._search(current, SEARCH_WALK_BACK)) == 0:
            raise ValueError(nowhere)
        low, high = self._check_drawable(SEARCH_WALK_BACK) if count > 1 else self._draw_range()
        with self._filling(states, offset, count) as outputs:
            if not self._read(current, SEARCH_WALK_BACK, outputs.rows(0, 1)):
                raise ValueError(nowhere)
            self._draw(outputs.rows(1), SEARCH_WALK_BACK, shift=0)
            self.rng.randint(low, high)  # the original draws once more than it uses
        return outputs.outcomes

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

    # In the methods below, a window is given as the offset of its first step from `top`. The newest
    # step has the offset -1. Another thread's append moves `top`, so what `_search` finds serves
    # only for checks. `_read` makes its own search, in the same call into Go as the reading.

    def _search(self, starts: Array, search: int) -> Array:
        """Search from each start as the original does, and return the valid windows found."""
        return store.find_windows(self._rows.engine, starts, self._history(), _FLAGS, search)

    def _draw_range(self) -> tuple[int, int]:
        """The range of offsets that the original draws from. It leaves out the newest window."""
        history = self._history()
        low, high = -self.size, -history - 1
        if low >= high:
            raise ValueError(f"drawing a window needs at least {history + 2} stored steps")
        return low, high

    def _check_drawable(self, search: int) -> tuple[int, int]:
        """Return the range to draw from, or raise if no draw could ever find a valid window."""
        low, high = self._draw_range()
        # A search backwards from the top of the range passes every window that a draw can reach, so
        # one search settles whether any of them is valid.
        nearest = self._search(np.array([high - 1]), SEARCH_WALK_BACK)
        if len(nearest) == 0 or (search == SEARCH_REJECT and nearest[0] == high):
            raise ValueError("cannot sample: an episode ends inside every window")
        return low, high

    def _draw(self, outputs: _Outputs, search: int, shift: int) -> None:
        """Fill every row with a window. The original's random number is the offset plus `shift`."""
        missing, found = len(outputs.states[0]), 0
        while missing:
            # Check before the first round, and after any round that found nothing: another thread
            # may have cleared the memory, and this loop would then never end.
            if found:
                outputs = outputs.rows(found)
            else:
                low, high = self._check_drawable(search)
            # The original draws at least once for each window, so drawing once for each window
            # still missing never uses a random number that it would not.
            starts = self.rng.randint(low + shift, high + shift, missing) - shift
            found = self._read(starts, search, outputs)
            missing -= found

    def _read(self, starts: Array, search: int, outputs: _Outputs) -> int:
        """As `_search`, but read the windows into the first rows, and return how many there are."""
        engine, history = self._rows.engine, self._history()
        return store.read_windows(engine, starts, history, _FLAGS, search, *outputs)

    def _empty_states(self, *leading: int) -> Array:
        column = self._rows.columns[_STATES]
        return self._rows.engine.empty(leading + column.shape, column.dtype)

    def _outputs(self, *states: Array) -> _Outputs:
        count = len(states[0])
        actions = np.empty((count, *self.action_dim), self._rows.columns[_ACTIONS].dtype)
        return _Outputs(states, (actions, np.empty(count, np.float32), np.empty(count, np.bool_)))

    @contextlib.contextmanager
    def _filling(self, states: Any, offset: int, count: int) -> Iterator[_Outputs]:
        """Outputs whose windows end up in the caller's `states`, directly if Go can write there."""
        column, length = self._rows.columns[_STATES], self._history() + 1
        if (
            type(states) is np.ndarray
            and states.dtype == column.dtype
            and states.shape[1:] == (length, *column.shape)
            and states.flags.carray
            and offset >= 0
        ):
            yield self._outputs(states[offset : offset + count])
            return
        yield self._outputs(read := self._empty_states(count, length))
        for row, window in enumerate(read, offset):
            states[row] = window


def _column(name: str, shape: tuple[int, ...], dtype: Any) -> ArrayColumn:
    if np.dtype(dtype).kind not in NUMERIC_KINDS:
        raise TypeError(f"{name}_dtype must be numeric, not {np.dtype(dtype)}")
    lengths = tuple(checks.integer(f"{name}_dim", n, 0, checks.MAX_CAPACITY) for n in shape)
    return ArrayColumn(lengths, np.dtype(dtype).str)
