"""Reads leaves whose size varies. The room that they need is known only after the draw."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from .._schema.arrays import INT64
from .._schema.leaves import VaryingLeaf

_BYTE = np.dtype(np.uint8)


class VaryingOutput:
    """One leaf of batches of one size. Go writes the sizes of its values, and then the values."""

    def __init__(self, place: int, leaf: VaryingLeaf, shape: Shape) -> None:
        self.place, self._leaf, self._shape = place, leaf, shape
        self._head = math.prod(shape) * INT64.itemsize
        self._room = 16 * self._head

    def empty(self, allocate: Callable[[Shape, np.dtype[Any]], Array]) -> Array:
        # Powers of two let the pool of output blocks give the same ones out again.
        return allocate((1 << (self._head + self._room).bit_length(),), _BYTE)

    def measure(self, block: Array) -> int:
        """The bytes of the values. Later blocks will have room for them, and shrink only slowly."""
        size = int(block[: self._head].view(INT64).sum())
        self._room = max(size + size // 4, self._room - self._room // 64)
        return size

    def unpacked(self, block: Array) -> Any:
        sizes = block[: self._head].view(INT64).reshape(self._shape)
        return self._leaf.unpacked(sizes, block[self._head :][: self.measure(block)])


def measure_all(varying: list[VaryingOutput], arrays: list[Any]) -> None:
    """Learn from outputs that lacked room how much the next ones need."""
    for output in varying:
        output.measure(arrays[output.place])


def unpack_all(varying: list[VaryingOutput], arrays: list[Any]) -> None:
    """Put the varying values in the places of their blocks."""
    for output in varying:
        arrays[output.place] = output.unpacked(arrays[output.place])


def fill_all(
    varying: list[VaryingOutput], arrays: list[Any], allocate: Any, fill: Callable[[], bool]
) -> None:
    """Call `fill` until it has had enough room, and put the varying values in their places."""
    while True:
        for output in varying:
            arrays[output.place] = output.empty(allocate)
        if not fill():
            return unpack_all(varying, arrays)
        measure_all(varying, arrays)
