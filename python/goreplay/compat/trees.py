"""The priority trees that replay memories import, with their sums and searches in Go.

Each method also takes an array, list or tensor where it takes a number, for a whole batch in one
call. docs/containers.md lists how they differ from the trees that they replace.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base import checks
from .._base.hooks import StandIn, Uncalled
from .._base.types import Array
from .._native.trees import Tree
from .._schema.arrays import FLOAT64, cast, to_array, to_indices
from ..containers._checkpoints import Checkpointed
from ..containers.lists import List
from ._updates import BadIndexError, BadValueError

__all__ = ["MinSegmentTree", "SumSegmentTree", "SumTree"]

_FLOATS = (float, np.float64)
_ROUNDING = 1e-5  # how far past the total baselines' tree lets a mass lie


def _floats(name: str, value: Any) -> Array:
    return cast(name, to_array(name, value), FLOAT64)


def _pairs(indices: Any, values: Any) -> tuple[Array, Array]:
    """Two vectors of one length. A single value stands for all, and (B, 1) for (B,)."""
    places = to_indices("indices", to_array("indices", indices)).ravel()
    numbers = _floats("values", values).ravel()
    if len(numbers) == 1:
        return places, np.full(len(places), numbers[0])
    if len(numbers) != len(places):
        raise BadValueError(f"{len(places)} indices came with {len(numbers)} values")
    return places, numbers


class _Nodes(Checkpointed, StandIn):
    """The tree's array, which is all that a pickle has to hold."""

    _MINIMUM = False

    def _make(self, capacity: int) -> None:
        nodes = np.full(2 * capacity, math.inf) if self._MINIMUM else np.zeros(2 * capacity)
        self._tree = Tree(nodes, self._MINIMUM)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tree": self._tree.nodes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy, since `copy.copy` passes the source's own array, and a pickle's may be read-only.
        nodes = np.array(state["_tree"], FLOAT64)
        if nodes.ndim != 1 or len(nodes) % 2 or not len(nodes):
            raise ValueError(f"a tree cannot have nodes of shape {nodes.shape}")
        vars(self).update(state, _tree=Tree(nodes, self._MINIMUM))


class _SegmentTree(_Nodes):
    _reduce_helper = Uncalled("reduce")

    def __init__(self, capacity: int) -> None:
        """Make a tree of `capacity` leaves.

        Raises:
            ValueError: `capacity` is no power of two. The error is an AssertionError too.
        """
        capacity = operator.index(capacity)
        if not 0 < capacity <= checks.MAX_CAPACITY or capacity & (capacity - 1):
            raise BadValueError(f"capacity must be a positive power of 2, not {capacity}")
        self._capacity = capacity
        self._make(capacity)

    def __getitem__(self, idx: Any) -> Any:
        if type(idx) is int and 0 <= idx < self._capacity:
            return self._tree.floats[self._capacity + idx]
        leaves = self._checked(to_indices("idx", to_array("idx", idx)))
        values = self._tree.nodes[self._capacity + leaves]
        return values if leaves.ndim else float(values)

    def __setitem__(self, idx: Any, val: Any) -> None:
        if type(idx) is int and type(val) in _FLOATS and 0 <= idx < self._capacity:
            self._tree.set(idx, val)
        else:
            leaves, values = _pairs(idx, val)
            self._tree.set_many(self._checked(leaves), values)

    def _checked(self, leaves: Array) -> Array:
        if (outside := (leaves < 0) | (leaves >= self._capacity)).any():
            raise BadIndexError(f"index {leaves[outside][0]} is outside {self._capacity} leaves")
        return leaves

    def reduce(self, start: int = 0, end: int | None = None) -> float:
        """Combine a range of leaves.

        Args:
            start: the first leaf.
            end: the leaf after the last. A negative one counts from the end, and None is the end.

        Returns:
            Their sum or minimum. For an empty range that is 0 or infinity.

        Raises:
            IndexError: the range is not within the tree.
        """
        if end is None:
            if start == 0:
                return float(self._tree.floats[1])
            end = self._capacity
        return self._tree.reduce(start, end + self._capacity if end < 0 else end)


class SumSegmentTree(_SegmentTree):
    """OpenAI baselines' tree of sums. `tree[i] = x` sets a leaf, and every leaf starts at 0."""

    def sum(self, start: int = 0, end: int | None = None) -> float:
        """The sum of the leaves from `start` up to, but not including, `end`. See `reduce`."""
        return self.reduce(start, end)

    def find_prefixsum_idx(self, prefixsum: Any) -> Any:
        """Find the leaf at a mass, as when sampling by priority.

        Args:
            prefixsum: a number between 0 and the total, or an array of such.

        Returns:
            The highest index whose earlier leaves add up to at most `prefixsum`, or an array of
            them. It is never that of a leaf of 0.

        Raises:
            ValueError: a mass is out of range, or the total is 0.
        """
        tree = self._tree
        most = tree.floats[1] + _ROUNDING
        if type(prefixsum) in _FLOATS and 0 <= prefixsum <= most:
            return tree.find(prefixsum, False)
        masses = _floats("prefixsum", prefixsum)
        if not (inside := (masses >= 0) & (masses <= most)).all():
            raise BadValueError(
                f"{masses[~inside][0]} is not between 0 and the total, {self.sum()}"
            )
        leaves = tree.find_many(masses, False)
        return leaves if leaves.ndim else int(leaves)


class MinSegmentTree(_SegmentTree):
    """OpenAI baselines' tree of minima. `tree[i] = x` sets a leaf, and each starts at infinity."""

    _MINIMUM = True

    def min(self, start: int = 0, end: int | None = None) -> float:
        """The smallest leaf from `start` up to, but not including, `end`. See `reduce`."""
        return self.reduce(start, end)


class SumTree(_Nodes):
    """A ring of items with a priority each, as a tree of `2 * capacity - 1` nodes.

    The root has the index 0, and the item in slot i has the index `capacity - 1 + i`. It has the
    interface of rlcode/per's SumTree, and that of the one which replay_memory.py imports.

    Args:
        capacity: the most items to keep. A new one then replaces the oldest.
        compress: keep the items' frames compressed, without loss.
        by_value: further types to take apart and copy, such as `list` or a class of your own.

    Attributes:
        data: the items by slot, in a `goreplay.List`. A slot that has none holds None.
        write: the slot of the next item.
        n_entries: how many are stored.
    """

    _propagate, _retrieve = Uncalled("update"), Uncalled("get")

    def __init__(
        self, capacity: int, *, compress: bool = False, by_value: Iterable[type] = ()
    ) -> None:
        self.capacity = checks.count("capacity", capacity, checks.MAX_CAPACITY)
        self.data: List[Any] = List([None] * self.capacity, compress=compress, by_value=by_value)
        self.write = self.n_entries = 0
        self._make(self.capacity)

    @property
    def tree(self) -> Array:
        """Every node, as a view. It is read-only, since only `update` keeps the sums right."""
        nodes = self._tree.nodes[1:]
        nodes.flags.writeable = False
        return nodes

    def total(self) -> np.float64:
        """The sum of all priorities."""
        total: np.float64 = self._tree.nodes[1]
        return total

    def add(self, p: Any, data: Any) -> None:
        """Store an item, or several.

        Args:
            p: its priority, or an array with one for each item.
            data: the item, or a list or an object array of them.

        Raises:
            TypeError: there are several priorities, and `data` is neither.
            ValueError: a priority is negative or not finite, or the lengths differ.
        """
        is_overridden = type(self).update is not SumTree.update  # the original's `add` calls it
        if type(p) in _FLOATS and 0 <= p < math.inf and not is_overridden:
            self.data[self.write] = data
            self._tree.set(self.write, p)
            self._advance(1)
            return
        priorities = _floats("p", p)
        # A model's error for one step often has the shape (1,), so that alone is no batch.
        listed = type(data) is list or getattr(data, "dtype", None) == np.dtype(object)
        single = priorities.size == 1 and not (priorities.ndim and listed and len(data) == 1)
        if not (single or listed):
            raise TypeError(f"several items must come as a list, not a {type(data).__name__}")
        items, priorities = [data] if single else list(data), _priorities(priorities.ravel())
        if len(items) != len(priorities):
            raise BadValueError(f"{len(items)} items came with {len(priorities)} priorities")
        slots = (self.write + np.arange(len(items))) % self.capacity
        self.data[slots] = items
        if is_overridden:
            for slot, priority in zip(slots.tolist(), priorities.tolist(), strict=True):
                self.update(slot + self.capacity - 1, priority)
        else:
            self._tree.set_many(slots, priorities)
        self._advance(len(items))

    def _advance(self, count: int) -> None:
        self.write = (self.write + count) % self.capacity
        self.n_entries = min(self.n_entries + count, self.capacity)

    def update(self, idx: Any, p: Any) -> None:
        """Set priorities.

        Args:
            idx: an index from `get`, or an array of them. Where one comes twice, the last wins.
            p: the priority, or an array with one for each index.

        Raises:
            IndexError: an index is not that of a slot.
            ValueError: a priority is negative or not finite, or the lengths differ.
        """
        first = self.capacity - 1
        if type(idx) is int and type(p) in _FLOATS and p >= 0 and first <= idx <= 2 * first:
            self._tree.set(idx - first, p)
            return
        indices, priorities = _pairs(idx, p)
        if (outside := (indices < first) | (indices > 2 * first)).any():
            raise BadIndexError(f"index {indices[outside][0]} is not from {first} to {2 * first}")
        self._tree.set_many(indices - first, _priorities(priorities))

    def get(self, s: Any) -> tuple[Any, Any, Any]:
        """Find the item at a mass, as when sampling by priority.

        Args:
            s: a number between 0 and the total, or a vector of such.

        Returns:
            The index, the priority and the item. For a vector, two arrays and a list. The priority
            is never 0, and a mass past the total finds the last item.

        Raises:
            ValueError: a mass is negative, or the total is 0.
        """
        tree, capacity = self._tree, self.capacity
        if type(s) not in _FLOATS:
            if (masses := _floats("s", s)).ndim:
                slots = tree.find_many(masses.ravel(), True)
                return slots + capacity - 1, tree.nodes[capacity + slots], list(self.data[slots])
            s = float(masses)
        slot = tree.find(s, True)
        return slot + capacity - 1, tree.nodes[capacity + slot], self.data[slot]

    # The same, under the names that replay_memory.py uses.
    push, get_leaf, get_total_priority, treeArr = add, get, total, tree


def _priorities(values: Array) -> Array:
    if not (sound := (values >= 0) & (values < math.inf)).all():
        raise BadValueError(f"a priority cannot be {values[~sound][0]}")
    return values
