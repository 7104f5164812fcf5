"""Replaces the `replay_memory.py` that has ReplayMemory and two prioritized buffers.

Each class makes the same draws as its original and returns the same data, so a seeded run stays
the same run. docs/migration.md lists the differences. These faults are corrected as well:

- With `low_footprint`, the original saves nothing on the CPU, where each frame is a view of its
  whole stack, and lists the whole ring for each sample. Ours does neither.
- The original PrioritizedReplayBuffer fails when one step is stored. Ours returns it with weight 1.
- It also accepts an update of the index just past the last step. Ours raises.
- The original PrioritizedReplayBuffer_slow cannot sample until it is full. Ours can.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.hooks import StandIn, Uncalled
from .._base.types import Array
from .._native import constants, store
from .._records.rows import Gathered, Rows
from . import _draws, _footprint, _updates
from ._checkpoints import Checkpointed
from ._guards import Capacity
from ._transitions import NEXT_STATE, STATE, Transition, TransitionBatch, as_batch, as_list, joined
from ._views import HeapTree, StepList

__all__ = [
    "PrioritizedReplayBuffer",
    "PrioritizedReplayBuffer_slow",
    "ReplayMemory",
    "Transition",
    "TransitionBatch",
]


class ReplayMemory(Checkpointed, StandIn):
    """From goreplay.compat.replay_memory: a uniform memory. New code should use ReplayBuffer.

    Each frame is stored once, with or without `low_footprint`.

    Args:
        capacity: the most steps to keep. A new step then replaces the oldest.
        low_footprint: keep only the last frame of each state, and rebuild stacks of four from
            neighbouring steps when sampling.
        num_workers: only checked, since `low_footprint` needs the steps of one environment.
        compress: keep frames compressed, without loss.

    Raises:
        NotImplementedError: `low_footprint` is set with more than one worker.
        TypeError, ValueError: `capacity` is not a whole number, or is out of range.
        ValueError: `low_footprint` is no flag.
    """

    _KIND = f"{__name__}.ReplayMemory"
    _VALUES = Transition._fields
    capacity = Capacity()
    _get_transition = Uncalled("sample")

    def __init__(
        self,
        capacity: int,
        low_footprint: bool = False,
        num_workers: int = 1,
        *,
        compress: bool = False,
    ) -> None:
        if low_footprint and num_workers > 1:
            raise NotImplementedError("low_footprint works with one worker only")
        if low_footprint and low_footprint != 1:
            raise ValueError(
                f"ReplayMemory's second argument is `low_footprint`, and {low_footprint!r:.40} "
                "is not True or False. If your own class takes a seed or a device there, it is "
                "another class: run `goreplay check` on its file to see the edit that fits it."
            )
        self._rows = Rows(capacity, STATE, NEXT_STATE, compress=compress)
        self.low_footprint = low_footprint
        self.num_workers = num_workers

    @property
    def memory(self) -> Sequence[Transition]:
        """The stored steps, by slot. Read-only."""
        return StepList(self._rows, as_list)

    @property
    def position(self) -> int:
        """The slot of the next push."""
        return self._rows.head

    @property
    def index_list(self) -> list[int]:
        """The number of every slot, filled or not."""
        return list(range(self._rows.capacity))

    def __len__(self) -> int:
        return self._rows.size()

    def push(self, *args: Any) -> None:
        """Store a copy of a step.

        Args:
            *args: `state, action, next_state, reward`. `next_state` is None at an episode's end.

        Raises:
            TypeError: there are not four values.
            TypeError, ValueError: with `low_footprint`, a state is not a tensor with a shape like
                (1, 4, 84, 84).
        """
        if len(args) != 4:
            raise TypeError(f"push takes state, action, next_state, reward: got {len(args)} values")
        if self.low_footprint:
            state, action, next_state, reward = args
            if next_state is not None:
                next_state = _footprint.last_frame("next_state", next_state)
            args = _on_cpu(_footprint.last_frame("state", state), action, next_state, reward)
        self._rows.append(args)

    def sample(self, batch_size: int) -> list[Transition]:
        """Draw distinct steps, as one call of `random.sample` would.

        Args:
            batch_size: how many.

        Returns:
            A list of Transitions.

        Raises:
            ValueError: there are fewer steps than that to draw from.
        """
        steps = self._draw(checks.integer("batch_size", batch_size, 0, checks.MAX_BATCH))
        return steps if isinstance(steps, list) else as_list(self._rows, steps)

    def sample_batch(self, batch_size: int) -> TransitionBatch:
        """Draw as `sample` does, and join the steps into one batch, which is much faster.

        Args:
            batch_size: how many.

        Returns:
            A TransitionBatch with a row for each step.

        Raises:
            ValueError: as for `sample`, or the values cannot be joined. Each must be a scalar or
                have a leading axis of 1.
        """
        steps = self._draw(checks.integer("batch_size", batch_size, 1, checks.MAX_BATCH))
        return joined(steps) if isinstance(steps, list) else as_batch(self._rows, steps)

    def _draw(self, count: int) -> Gathered | list[Transition]:
        rows = self._rows
        if count == 0:
            return []
        if self.low_footprint:
            return _footprint.draw(rows, count)
        if count > (size := rows.size()):
            raise ValueError(f"cannot sample {count} steps from a memory of {size}")
        return rows.gather(store.Selection(_draws.distinct(size, count)))


class _Prioritized(Checkpointed):
    """The settings that both prioritized buffers have."""

    _VALUES = Transition._fields

    def __init__(self, T_max: float, learn_start: float) -> None:
        self.e = 0.01
        self.alpha = 0.5
        self.beta = 0.4
        self.beta_increment = (1 - self.beta) / (T_max - learn_start)
        self.abs_error_clipUpper = 1.0
        self.NORMALIZE_BY_BATCH = False

    def _raise_beta(self) -> float:
        self.beta = min(self.beta + self.beta_increment, 1.0)
        return self.beta


class PrioritizedReplayBuffer(_Prioritized):
    """From goreplay.compat.replay_memory: a prioritized memory. New code should use ReplayBuffer.

    A step's priority is `(error + e) ** alpha`. The attributes `e`, `alpha` and `beta` can be
    assigned.

    Args:
        size: the most steps to keep. A new step then replaces the oldest.
        T_max, learn_start: `beta` rises to 1 over `T_max - learn_start` samples.
        compress: keep frames compressed, without loss.

    Raises:
        TypeError, ValueError: `size` is not a whole number, or is out of range.
    """

    _KIND = f"{__name__}.PrioritizedReplayBuffer"

    def __init__(
        self, size: int, T_max: float, learn_start: float, *, compress: bool = False
    ) -> None:
        super().__init__(T_max, learn_start)
        self._rows = Rows(size, STATE, NEXT_STATE, prioritized=True, compress=compress)
        self._max_priority = 1.0

    def __len__(self) -> int:
        return self._rows.size()

    def push(self, state: Any, action: Any, next_state: Any, reward: Any) -> None:
        """Store a copy of a step on the CPU, with the highest priority ever seen.

        Args:
            state, action, reward: the step's values, usually tensors.
            next_state: as `state`, or None at an episode's end.
        """
        priority = self._max_priority**self.alpha
        self._rows.append(_on_cpu(state, action, next_state, reward), priority)

    def sample(self, batch_size: int) -> tuple[list[Transition], list[int], list[float]]:
        """Draw steps in proportion to their priorities, and raise `beta`.

        Args:
            batch_size: how many.

        Returns:
            Three lists: the Transitions, their indices and their importance weights.

        Raises:
            ValueError: the memory is empty, or every priority is 0.
        """
        steps, indices, weights = self._draw(batch_size)
        return as_list(self._rows, steps), indices, weights

    def sample_batch(self, batch_size: int) -> tuple[TransitionBatch, list[int], list[float]]:
        """Draw as `sample` does, and join the steps into one batch, which is much faster.

        Args:
            batch_size: how many.

        Returns:
            As `sample`, with a TransitionBatch in place of the first list.

        Raises:
            ValueError: as for `sample`, or the values cannot be joined. Each must be a scalar or
                have a leading axis of 1.
        """
        steps, indices, weights = self._draw(batch_size)
        return as_batch(self._rows, steps), indices, weights

    def _draw(self, batch_size: int) -> tuple[Gathered, list[int], list[float]]:
        count = _updates.check_sample(self._rows, batch_size)
        drawn = store.in_segments(_draws.uniforms(count), constants.SEGMENTS_WITHOUT_LAST_SLOT)
        steps, exponent = self._rows.gather(drawn), -self._raise_beta()
        masses = drawn.masses()
        # The original leaves the last filled slot out of its total, and so divides by 0 when only
        # one step is stored. In that case this uses the whole total.
        total, size = masses.before_last or masses.total, masses.size
        # The powers are computed with Python floats, as in the original, because Go's and NumPy's
        # can differ from them in the last bit.
        largest = (masses.smallest / masses.total * size) ** exponent
        shares = (drawn.priorities / total * size).tolist()
        return steps, drawn.slots.tolist(), [share**exponent / largest for share in shares]

    def update_priority_on_tree(self, tree_idx: Any, abs_TD_errors: Any) -> None:
        """Set the priorities of sampled steps.

        Args:
            tree_idx: indices, from `sample`.
            abs_TD_errors: an error for each index. A NaN counts as 0.

        Raises:
            IndexError: an index holds no step.
            ValueError: the lengths differ, or an error plus `e` is not above 0.
        """
        indices, errors = _updates.paired(tree_idx, abs_TD_errors)
        priorities = (_finite(errors) + self.e).tolist()
        if not priorities:
            return
        if not min(priorities) > 0:
            raise _updates.BadValueError(f"error + e must be above 0, not {min(priorities)}")
        alpha, highest = self.alpha, max(priorities)
        _updates.set_priorities(self._rows, indices, [priority**alpha for priority in priorities])
        if highest > self._max_priority:
            self._max_priority = highest


class _SumTree(HeapTree):
    get_leaf = HeapTree._leaf
    get_total_priority = HeapTree._total
    treeArr = property(HeapTree._nodes)


class PrioritizedReplayBuffer_slow(_Prioritized):
    """From goreplay.compat.replay_memory: a prioritized memory. New code should use ReplayBuffer.

    A step's priority is `min(error + e, abs_error_clipUpper) ** alpha`. Those attributes and `beta`
    can be assigned. Steps are named by tree indices: the slot plus `capacity - 1`.

    Args:
        capacity: the most steps to keep. A new step then replaces the oldest.
        T_max, learn_start: `beta` rises to 1 over `T_max - learn_start` samples.
        compress: keep frames compressed, without loss.

    Raises:
        TypeError, ValueError: `capacity` is not a whole number, or is out of range.
    """

    _KIND = f"{__name__}.PrioritizedReplayBuffer_slow"
    capacity = Capacity()

    def __init__(
        self, capacity: int, T_max: float, learn_start: float, *, compress: bool = False
    ) -> None:
        super().__init__(T_max, learn_start)
        self._rows = Rows(
            capacity, STATE, NEXT_STATE, prioritized=True, rotated=True, compress=compress
        )

    @property
    def count(self) -> int:
        """The number of stored steps."""
        return self._rows.size()

    @property
    def memory(self) -> _SumTree:
        """The sum tree. Read-only."""
        return _SumTree(self._rows, as_list)

    def push(self, state: Any, action: Any, next_state: Any, reward: Any) -> None:
        """Store a copy of a step on the CPU, with the highest priority now stored.

        Args:
            state, action, reward: the step's values, usually tensors.
            next_state: as `state`, or None at an episode's end.
        """
        step = _on_cpu(state, action, next_state, reward)
        self._rows.append(step, self.abs_error_clipUpper, highest=True)

    def sample(self, batch_size: int) -> tuple[list[Transition], Array, Array]:
        """Draw steps in proportion to their priorities, and raise `beta`.

        Args:
            batch_size: how many.

        Returns:
            A list of Transitions, an array of their tree indices, and an array of their importance
            weights.

        Raises:
            ValueError: the memory is empty, or a priority is 0.
        """
        steps, indices, weights = self._draw(batch_size)
        return as_list(self._rows, steps), indices, weights

    def sample_batch(self, batch_size: int) -> tuple[TransitionBatch, Array, Array]:
        """Draw as `sample` does, and join the steps into one batch, which is much faster.

        Args:
            batch_size: how many.

        Returns:
            As `sample`, with a TransitionBatch in place of the list.

        Raises:
            ValueError: as for `sample`, or the values cannot be joined. Each must be a scalar or
                have a leading axis of 1.
        """
        steps, indices, weights = self._draw(batch_size)
        return as_batch(self._rows, steps), indices, weights

    def _draw(self, batch_size: int) -> tuple[Gathered, Array, Array]:
        rows = self._rows
        count = _updates.check_sample(rows, batch_size, every_priority_positive=True)
        drawn = store.in_segments(np.random.random(count))
        steps = rows.gather(drawn)
        # Check again, because another thread may have set a priority to 0 since the first check.
        _updates.check_all_positive(masses := drawn.masses())
        exponent = -self._raise_beta()
        shares = (drawn.priorities / masses.total * count).tolist()
        weights = np.array([share**exponent for share in shares])
        largest = (masses.smallest / masses.total * count) ** exponent
        weights /= weights.max() if self.NORMALIZE_BY_BATCH else largest
        return steps, drawn.slots + rows.first_leaf, weights

    def update_priority_on_tree(self, tree_idx: Any, abs_TD_errors: Any) -> None:
        """Set the priorities of sampled steps.

        Args:
            tree_idx: tree indices, from `sample`.
            abs_TD_errors: an error for each index. A NaN counts as 0.

        Raises:
            IndexError: an index holds no step.
            ValueError: the lengths differ, or an error plus `e` is negative.
        """
        indices, errors = _updates.paired(tree_idx, abs_TD_errors)
        shifted = _finite(errors).astype(errors.dtype if errors.dtype.kind == "f" else np.float64)
        shifted += self.e
        _updates.check_not_negative(shifted)
        priorities = np.power(np.minimum(shifted, self.abs_error_clipUpper), self.alpha)
        _updates.set_priorities(self._rows, indices, priorities, self._rows.first_leaf)


def _on_cpu(*values: Any) -> tuple[Any, ...]:
    for value in values:
        if not getattr(value, "is_cpu", False) and hasattr(value, "cpu"):
            return tuple(x.cpu() if hasattr(x, "cpu") else x for x in values)
    return values


def _finite(errors: Array) -> Array:
    return errors if np.isfinite(errors).all() else np.nan_to_num(errors)
