"""Typed calls on a binary tree whose nodes are a NumPy array: Go's package segment."""

from typing import Any

import numpy as np

from .._base.types import Array
from . import _bridge, loader
from .marshalling import Parameter

_NODES = _bridge.Marshaller(np.ndarray, (Parameter("d", shape=(), size=8),))


class Tree:
    """Node 1 is the root, and leaf i is node `capacity + i`. The GIL stands in for a lock."""

    def __init__(self, nodes: Array, minimum: bool) -> None:
        """`nodes` is a C-contiguous float64 vector. An inner one is a sum, or else a minimum."""
        self.nodes, self._minimum = nodes, minimum
        self.floats: Any = nodes.data  # the same nodes, faster to read one at a time
        self._spans = _NODES.marshal(len(nodes), nodes)

    def set(self, leaf: int, value: float) -> None:
        loader.bindings().TreeSet(self._spans, self._minimum, leaf, value)

    def set_many(self, leaves: Array, values: Array) -> None:
        _bridge.call(loader.bindings().TreeSetMany, [self.nodes, leaves, values], self._minimum)

    def reduce(self, start: int, stop: int) -> float:
        result: float = loader.bindings().TreeReduce(self._spans, self._minimum, start, stop)
        return result

    def find(self, mass: float, ties_go_left: bool) -> int:
        leaf: int = loader.bindings().TreeFind(self._spans, mass, ties_go_left)
        return leaf

    def find_many(self, masses: Array, ties_go_left: bool) -> Array:
        leaves = np.empty(masses.shape, np.int64)
        _bridge.call(loader.bindings().TreeFindMany, [self.nodes, masses, leaves], ties_go_left)
        return leaves
