"""Read-only stand-ins for the containers that the originals show as attributes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._types import Array
from ._rows import Gathered, Rows

Decode = Callable[[Rows, Gathered], list[Any]]


class StepList(Sequence[Any]):
    """The stored steps in slot order, each read when it is asked for."""

    def __init__(self, rows: Rows, decode: Decode) -> None:
        self._rows, self._decode = rows, decode

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        slots = range(len(self))
        if isinstance(index, slice):
            return self._read(slots[index])
        if not -len(slots) <= operator.index(index) < len(slots):
            raise IndexError(f"index {index} is outside a memory of {len(slots)} steps")
        return self._read([slots[index]])[0]

    def _read(self, slots: Sequence[int]) -> list[Any]:
        return self._decode(self._rows, self._rows.gather(np.array(slots))) if slots else []


class HeapTree:
    """The priorities as a sum tree of 2 * capacity - 1 nodes, whose last nodes are the slots."""

    def __init__(self, rows: Rows, decode: Decode) -> None:
        self._rows, self._steps = rows, StepList(rows, decode)
        self.capacity = rows.capacity

    def _total(self) -> Any:
        return np.float64(self._rows.masses().total)

    def _leaf(self, mass: float) -> tuple[int, Any, Any]:
        with self._rows.engine.lock:
            if len(self._rows) == 0:
                raise ValueError("cannot search an empty memory")
            (slot,), (priority,) = self._rows.find(np.array([mass]))
            return int(slot) + self._rows.first_leaf, priority, self._steps[slot]

    def _nodes(self) -> Array:
        nodes = np.concatenate([np.zeros(self.capacity - 1), self._rows.priorities()])
        end = self.capacity - 1
        while end > 0:
            start = end // 2  # the first node whose children both lie at or past `end`
            nodes[start:end] = nodes[2 * start + 1 : 2 * end + 1].reshape(-1, 2).sum(axis=1)
            end = start
        nodes.flags.writeable = False
        return nodes
