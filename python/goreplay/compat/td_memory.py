"""Replaces the ReplayMemory that has `add_memory`, `get_memory` and `update_memory`.

docs/migration.md lists the differences. As in the original, a lookup of a mass that falls exactly
between two steps finds the later one. In the other drop-in classes it finds the earlier.
"""

from typing import Any

from .._native import store
from .._native.records import zipped
from .._records.rows import Gathered, Rows
from . import _draws, _updates
from ._checkpoints import Checkpointed
from ._guards import Capacity
from ._views import HeapTree

__all__ = ["ReplayMemory"]


def _as_lists(rows: Rows, gathered: Gathered) -> list[list[Any]]:
    return zipped(list, rows.values(gathered))


class _SegmentTree(HeapTree):
    _ties_go_left = False
    get = HeapTree._leaf
    total = property(HeapTree._total)


class ReplayMemory(Checkpointed):
    """From goreplay.compat.td_memory: steps drawn in proportion to their raw TD errors.

    Args:
        max_memory: the most steps to keep. A new step then replaces the oldest.
        compress: keep frames compressed, without loss.

    Raises:
        TypeError, ValueError: `max_memory` is not a whole number, or is out of range.
    """

    _KIND = f"{__name__}.ReplayMemory"
    _VALUES = ("state_input", "best_action", "reward", "done", "next_state_input")
    max_memory = Capacity()

    def __init__(self, max_memory: int = 1000, *, compress: bool = False) -> None:
        self._rows = Rows(
            max_memory, state=0, next_state=4, prioritized=True, rotated=True, compress=compress
        )

    @property
    def count(self) -> int:
        """The number of stored steps."""
        return self._rows.size()

    @property
    def memory(self) -> _SegmentTree:
        """The sum tree. Read-only."""
        return _SegmentTree(self._rows, _as_lists)

    def add_memory(
        self,
        state_input: Any,
        best_action: Any,
        reward: Any,
        done: Any,
        next_state_input: Any,
        td: Any,
    ) -> None:
        """Store a copy of a step.

        Args:
            state_input, best_action, reward, done, next_state_input: the step's values.
            td: its priority, as one number.

        Raises:
            ValueError: `td` is not one number, or is negative or not finite.
        """
        step = (state_input, best_action, reward, done, next_state_input)
        self._rows.append(step, _updates.scalar("td", td))

    def get_memory(self, batch_size: int) -> tuple[list[int], list[Any], list[list[Any]]]:
        """Draw steps in proportion to their priorities.

        Args:
            batch_size: how many.

        Returns:
            Three lists: the tree indices, the priorities and the steps. Each step is a list of five
            values, in the order of `add_memory`.

        Raises:
            ValueError: the memory is empty, or every priority is 0.
        """
        rows = self._rows
        drawn = store.in_segments(_draws.uniforms(_updates.check_sample(rows, batch_size)))
        steps = _as_lists(rows, rows.gather(drawn))
        return (drawn.slots + rows.first_leaf).tolist(), list(drawn.priorities), steps

    def update_memory(self, tree_indexes: Any, tds: Any) -> None:
        """Set the priorities of sampled steps.

        Args:
            tree_indexes: from `get_memory`.
            tds: the new priority of each.

        Raises:
            IndexError: an index holds no step.
            ValueError: the lengths differ, or a priority is negative or not finite.
        """
        indices, priorities = _updates.paired(tree_indexes, tds)
        _updates.set_priorities(self._rows, indices, priorities, self._rows.first_leaf)
