"""Replaces PrioritizedReplayMemory, which takes NumPy steps and returns batches of tensors.

docs/migration.md lists the differences. The original also hangs when every priority is 0,
where this class raises ValueError.
"""

from typing import Any, NamedTuple

import numpy as np

from .._base.devices import import_torch
from .._base.hooks import StandIn, Uncalled
from .._base.types import Array
from .._native import store
from .._records.columns import concatenated
from .._records.comparing import is_tensor
from .._records.rows import Gathered, Rows
from .._schema.arrays import to_array
from . import _updates
from ._checkpoints import Checkpointed
from ._guards import Capacity
from ._views import HeapTree

__all__ = ["PrioritizedReplayMemory", "device"]

_torch = import_torch(__name__)

device = _torch.device("cuda:0" if _torch.cuda.is_available() else "cpu")
"""Where samples go. Assign to it to choose another device."""

_DTYPES = [np.float32, np.int64, np.float32, np.float32, np.float32]
_REAL = (int, float, np.integer, np.floating, np.bool_)


class Experience(NamedTuple):
    """One step, as `tree.get` returns it."""

    state: Any
    action: Any
    reward: Any
    next_state: Any
    done: Any


def _as_experiences(rows: Rows, gathered: Gathered) -> list[Experience]:
    return list(map(Experience, *rows.values(gathered)))


class _SegmentTree(HeapTree):
    total = HeapTree._total

    def __init__(self, memory: "PrioritizedReplayMemory") -> None:
        super().__init__(memory._rows, _as_experiences)
        self._memory = memory

    @property
    def max(self) -> float:
        return self._memory._highest

    @property
    def index(self) -> int:
        return self._rows.head

    @property
    def full(self) -> bool:
        return self._rows.size() == self.capacity

    def __len__(self) -> int:
        return self._rows.size()

    def find(self, value: float) -> tuple[Any, int, int]:
        node, priority, _ = self._leaf(value)
        return priority, node - self._rows.first_leaf, node

    def get(self, data_index: int) -> Any:
        return self._steps[data_index]


class PrioritizedReplayMemory(Checkpointed, StandIn):
    """From goreplay.compat.prioritized_memory: a prioritized memory for vector states.

    Args:
        args: an object with the attributes `gamma`, `priority_weight` (beta, which rises to 1 over
            `capacity` calls of `sample`), `priority_exponent` (alpha) and `absolute_error_upper`.
        capacity: the most steps to keep. A new step then replaces the oldest.
        compress: keep frames compressed, without loss.

    Raises:
        TypeError, ValueError: `capacity` is not a whole number, or is out of range.
    """

    _KIND = f"{__name__}.PrioritizedReplayMemory"
    _VALUES = Experience._fields
    capacity = Capacity()
    _get_sample_from_segment = Uncalled("sample")

    def __init__(self, args: Any, capacity: int, *, compress: bool = False) -> None:
        self._rows = Rows(
            capacity, state=0, next_state=3, prioritized=True, rotated=True, compress=compress
        )
        self._highest = 1.0
        self.discount = args.gamma
        self.priority_weight = args.priority_weight
        self.priority_exponent = args.priority_exponent
        self.absolute_error_upper = args.absolute_error_upper
        self.priority_weight_increase = (1 - args.priority_weight) / capacity
        self.t = 0

    @property
    def tree(self) -> _SegmentTree:
        """The sum tree. Read-only."""
        return _SegmentTree(self)

    def __len__(self) -> int:
        return self._rows.size()

    def append(self, state: Any, action: Any, reward: Any, next_state: Any, done: Any) -> None:
        """Store a copy of a step, with the highest priority ever seen.

        Args:
            state, next_state: arrays.
            action, reward: numbers.
            done: whether the episode has ended.
        """
        ended = bool(done)
        # An environment may return an int reward now and a float later, and a value whose type
        # differs from the first would be kept by reference. So each scalar gets one type here,
        # which changes no sample: `sample` casts them all anyway.
        step = (
            state,
            int(action) if isinstance(action, np.integer) else action,
            float(reward) if isinstance(reward, _REAL) else reward,
            next_state,
            float(done) if isinstance(done, _REAL) else done,
        )
        self._rows.append(step, self._highest)
        self.t = 0 if ended else self.t + 1

    def sample(self, batch_size: int) -> tuple[Any, ...]:
        """Draw steps in proportion to their priorities, and raise `priority_weight`.

        Args:
            batch_size: how many.

        Returns:
            A tuple of tree indices, then tensors on this module's `device`: states, actions,
            rewards, next states, dones and importance weights.

        Raises:
            ValueError: the memory is empty, or every priority is 0.
        """
        rows = self._rows
        drawn = store.in_segments(np.random.random(_updates.check_sample(rows, batch_size)))
        gathered, slots, priorities = rows.gather(drawn), drawn.slots, drawn.priorities
        beta = self.priority_weight = min(self.priority_weight + self.priority_weight_increase, 1)
        found = zip(self._stacked(gathered), _DTYPES, strict=True)
        arrays = [array.astype(dtype, copy=False) for array, dtype in found]
        weights = (priorities / priorities.min()) ** -beta
        arrays.append((weights / weights.max()).astype(np.float32))
        tensors = list(map(_torch.from_numpy, arrays))
        if str(device) != "cpu":
            tensors = [tensor.to(device) for tensor in tensors]
        return tuple((slots + rows.first_leaf).tolist()), *tensors

    def _stacked(self, gathered: Gathered) -> list[Array]:
        """Each column as `np.vstack` would join its values."""
        if gathered.absent.any() or any(column.disguised for column in self._rows.columns):
            return [
                np.vstack([to_array(name, x) if is_tensor(x) else x for x in values])
                for name, values in zip(self._VALUES, self._rows.values(gathered), strict=True)
            ]
        return [
            concatenated(array) if array.ndim > 2 else array if array.ndim == 2 else array[:, None]
            for array in gathered.arrays
        ]

    def update_priorities(self, idxs: Any, priorities: Any) -> None:
        """Set priorities to `min(error, absolute_error_upper) ** priority_exponent`.

        Args:
            idxs: tree indices, from `sample`.
            priorities: an error for each index.

        Raises:
            IndexError: an index holds no step.
            ValueError: the lengths differ, or an error is negative or NaN.
        """
        indices, errors = _updates.paired(idxs, priorities)
        _updates.check_not_negative(errors)
        powers = np.power(np.minimum(errors, self.absolute_error_upper), self.priority_exponent)
        _updates.set_priorities(self._rows, indices, powers, self._rows.first_leaf)
        if (highest := float(powers.max(initial=0))) > self._highest:
            self._highest = highest
