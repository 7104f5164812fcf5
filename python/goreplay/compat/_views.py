"""Read-only stand-ins for the containers that the originals show as attributes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .._base.types import Array
from .._native import store
from .._records.rows import Gathered, Rows

Decode = Callable[[Rows, Gathered], list[Any]]


class StepList(Sequence[Any]):
    """The stored steps in slot order, each read when it is asked for."""

    def __init__(self, rows: Rows, decode: Decode) -> None:
        self._rows, self._decode = rows, decode

    def __len__(self) -> int:
        return self._rows.size()

    def __getitem__(self, index: Any) -> Any:
        slots = range(len(self))
        if isinstance(index, slice):
            return self._read(slots[index])
        if not -len(slots) <= operator.index(index) < len(slots):
            raise IndexError(f"index {index} is outside a memory of {len(slots)} steps")
        return self._read([slots[index]])[0]

    def _read(self, slots: Sequence[int]) -> list[Any]:
        if not slots:
            return []
        return self._gather(store.Selection(np.array(slots)))

    def _gather(self, selection: store.Selection) -> list[Any]:
        # Each tensor gets a storage of its own. If they shared one, a pickle of these steps would
        # write that whole storage again for every tensor.
        gathered, watch = self._rows.gather(selection)._replace(apart=True), self._rows.watch
        steps = self._decode(self._rows, gathered)
        for at, (slot, step) in enumerate(zip(selection.slots.tolist(), steps, strict=True)):
            values = [x if id(x) in gathered.references else watch.lend(slot, x) for x in step]
            if type(step) is list:
                watch.add(slot, values)
            steps[at] = values if type(step) is list else step._make(values)
        return steps

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is an ordinary list."""
        return list, (self[:],)


class Tree:
    """A view of a memory's priorities."""

    _ties_go_left = True

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @property
    def capacity(self) -> int:
        return self._rows.capacity

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif not (hasattr(self, name) and np.array_equal(getattr(self, name), value)):
            raise AttributeError(f"cannot set {name}: the tree is a read-only view of its memory")

    def __reduce__(self) -> NoReturn:
        raise TypeError("the tree is only a view of its memory: pickle or copy the memory itself")

    def _total(self) -> Any:
        return np.float64(self._rows.masses().total)

    def _at(self, mass: float) -> store.Drawn:
        # When a mass falls exactly between two slots, Go picks the later one. To get the earlier
        # one, ask for the next smaller float.
        return store.at_mass(
            float(np.nextafter(np.float64(mass), 0) if self._ties_go_left else mass)
        )

    def _find(self, mass: float) -> tuple[int, Any]:
        """The slot at which the running sum of priorities reaches `mass`, and its priority."""
        self._rows.gather_into(drawn := self._at(mass), [])
        return int(drawn.slots[0]), drawn.priorities[0]


class HeapTree(Tree):
    """The priorities as a sum tree of 2 * capacity - 1 nodes, whose last nodes are the slots."""

    def __init__(self, rows: Rows, decode: Decode) -> None:
        super().__init__(rows)
        self._steps = StepList(rows, decode)

    def _leaf(self, mass: float) -> tuple[int, Any, Any]:
        """The tree index, the priority and the step of the slot at `mass`."""
        if self._rows.size() == 0:
            raise ValueError("cannot search an empty memory")
        (step,) = self._steps._gather(drawn := self._at(mass))
        return int(drawn.slots[0]) + self._rows.first_leaf, drawn.priorities[0], step

    def _nodes(self) -> Array:
        """Every node of the tree, in the order of the originals' array."""
        nodes = np.concatenate([np.zeros(self.capacity - 1), self._rows.priorities()])
        end = self.capacity - 1
        while end > 0:
            start = end // 2  # the first node whose children both lie at or past `end`
            nodes[start:end] = nodes[2 * start + 1 : 2 * end + 1].reshape(-1, 2).sum(axis=1)
            end = start
        nodes.flags.writeable = False
        return nodes
