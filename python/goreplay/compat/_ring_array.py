"""One column of the ring, to be read like a NumPy array with a row for each slot."""

import math
import operator
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._base.types import Array
from .._native.store import Selection
from .._records.rows import Rows


def read_column(rows: Rows, number: int, selection: Selection) -> Array:
    column = rows.columns[number]
    array = rows.engine.empty((len(selection.slots), *column.shape), column.dtype)
    rows.gather_into(selection, [*[None] * number, array])
    return array


class RingArray(NDArrayOperatorsMixin):
    """A read-only view of a column.

    Indexing reads only the rows that it names. Any other use reads the whole column.
    """

    def __init__(self, rows: Rows, number: int) -> None:
        self._rows, self._number = rows, number
        self.shape = (rows.capacity, *rows.columns[number].shape)
        self.dtype = rows.columns[number].dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.itemsize, self.nbytes = self.dtype.itemsize, self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<read-only view of a replay memory: shape {self.shape}, {self.dtype}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A pickle or a copy is an ordinary NumPy array."""
        array: Array = self[:].copy()
        return array.__reduce_ex__(protocol)

    def _read(self, slots: Array) -> Array:
        # The result is a copy, so a write to it would never reach the memory. Making it read-only
        # turns such a write into an error.
        array = read_column(
            self._rows, self._number, Selection(np.ascontiguousarray(slots, np.int64))
        )
        array.flags.writeable = False
        return array

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if isinstance(first, slice):
            return self._read(np.arange(*first.indices(len(self))))[(slice(None), *rest)]
        index = np.asarray(first)
        if index.dtype.kind == "b" and index.shape == self.shape[:1]:
            index = index.nonzero()[0]
        if index.dtype.kind not in "iu":
            return self._read(np.arange(len(self)))[key]
        if index.size and not -len(self) <= index.min() <= index.max() < len(self):
            raise IndexError(f"index {first} is out of bounds for axis 0 with size {len(self)}")
        rows = self._read(index.astype(np.int64).ravel() % len(self))
        if index.ndim == 0:
            return rows[(0, *rest)]
        return rows[(np.arange(index.size).reshape(index.shape), *rest)]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ValueError("this view of the replay memory is read-only: write with `append`")

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        by_row = self.ndim == 1 if axis is None else operator.index(axis) in (0, -self.ndim)
        if out is not None or not by_row:
            return np.asarray(self).take(indices, axis, out, mode)
        slots = np.asarray(indices, np.int64)
        if mode != "raise":
            slots = slots % len(self) if mode == "wrap" else slots.clip(0, len(self) - 1)
        return self[slots].copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the rows of a replay memory cannot be viewed without a copy")
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(output, RingArray) for output in options.get("out", ())):
            self[:] = None  # raises the error for a write
        arrays = [value[:] if isinstance(value, RingArray) else value for value in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)
